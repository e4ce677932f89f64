"""`prepare_debug` and `debug`. Importing this module does not import torch."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ContextDecorator, contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dynascope.capture.options import Options
from dynascope.torch_internals.presence import require_torch

if TYPE_CHECKING:
    from dynascope.capture.blocks import Block

Folder = str | os.PathLike[str]


class _Capture(ContextDecorator, AbstractContextManager[None]):
    """Not a generator, so `prepare_debug(...).__enter__()` keeps capturing once the object is dropped."""

    def __init__(self, folder: Folder, options: Options) -> None:
        self._folder, self._options = folder, options
        self._blocks: list[Block] = []

    def __enter__(self) -> None:
        require_torch()
        from dynascope.capture.blocks import open_block
        from dynascope.capture.inductor.interpreter import require_triton
        from dynascope.live.observers import OBSERVERS

        if self._options.triton_on_cpu:
            require_triton()
        self._blocks.append(open_block(Path(os.path.abspath(self._folder)), self._options, OBSERVERS))

    def __exit__(self, kind: object = None, error: BaseException | None = None, *_: object) -> None:
        from dynascope.capture.blocks import close_block

        if self._blocks:
            if error is not None:
                self._blocks[-1].session.notify("on_exception", error)
            close_block(self._blocks.pop())


def prepare_debug(
    *args: Folder | Callable[..., Any] | bool,
    dump_src_dir: Folder | None = None,
    clean_wild_fx_code: bool = True,
    log_bytecode: bool = False,
    log: bool = False,
    use_cache: bool = False,
    debug_kernels: bool = False,
    numerics: bool = False,
    numerics_calls: int = Options.numerics_calls,
    passes: bool = False,
    profile: bool = False,
    triton_on_cpu: bool = False,
) -> _Capture:
    """A context manager that writes all that torch.compile does inside it to `dump_src_dir`.

    Call it as `prepare_debug(dump_src_dir, clean_wild_fx_code=True, log_bytecode=False)`, or with the
    compiled function before those arguments. docs/api.md describes the options.
    """
    names_function = bool(args) and callable(args[0]) and not isinstance(args[0], (str, os.PathLike))
    positional: list[Any] = list(args[names_function:])
    if len(positional) > 3 or bool(positional) == (dump_src_dir is not None):
        raise TypeError("call it as prepare_debug(dump_src_dir, clean_wild_fx_code=True, log_bytecode=False)")
    defaults = [dump_src_dir, clean_wild_fx_code, log_bytecode]
    folder, clean_wild_fx_code, log_bytecode = positional + defaults[len(positional) :]
    if not isinstance(folder, (str, os.PathLike)):
        raise TypeError(f"dump_src_dir must be a str or a path, not {type(folder).__name__}")
    if not isinstance(numerics_calls, int) or numerics_calls < 1:
        raise ValueError(f"numerics_calls must be a whole number from 1 up, not {numerics_calls!r}")
    options = Options(
        clean_wild_fx_code=clean_wild_fx_code,
        log_bytecode=log_bytecode,
        log=log,
        use_cache=use_cache,
        debug_kernels=debug_kernels,
        triton_on_cpu=triton_on_cpu,
        passes=passes,
        profile=profile,
        numerics=numerics,
        numerics_calls=numerics_calls,
        include_earlier=names_function,
    )
    return _Capture(folder, options)


@contextmanager
def debug() -> Iterator[None]:
    """Say where the dumped files are, pause once, then run the block with breakpoints in them live."""
    require_torch()
    from dynascope.capture.debugger.debugging import debugging, describe_files
    from dynascope.capture.debugger.late_backward import following_backward

    with debugging(), following_backward():
        print(describe_files(), flush=True)
        breakpoint()
        yield  # Set breakpoints in the files named above, then continue.


def install() -> None:
    """With TORCH_LOGS="+bytecode", log source code after each of Dynamo's modified bytecodes."""
    require_torch()
    import_module("dynascope.capture.dynamo.bytecode_log").install()


def uninstall() -> None:
    """Undo `install()`, if it was called."""
    if find_spec("torch") is not None:
        import_module("dynascope.capture.dynamo.bytecode_log").uninstall()
