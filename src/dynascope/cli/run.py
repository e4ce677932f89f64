"""`dynascope run`: captures a program that knows nothing of dynascope."""

from __future__ import annotations

import argparse
import atexit
import multiprocessing.spawn
import os
import sys
import tempfile
import threading
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dynascope._alias import alias_depyf
from dynascope.capture.options import Options
from dynascope.cli import _program
from dynascope.cli._numbers import positive
from dynascope.cli._program import parse as parse
from dynascope.cli._trigger import WhenCompilerLoads
from dynascope.text.signals import raise_if_signalled
from dynascope.torch_internals.hooks import STAGES
from dynascope.torch_internals.presence import needs_torch, require_torch

if TYPE_CHECKING:
    from dynascope.capture.blocks import Block

DEFAULT_FOLDER = "dynascope_dump"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGS ...]"
    parser.epilog = "All that follows SCRIPT or MODULE goes to the program. The exit status is the program's."
    add = parser.add_argument
    add("-o", "--output", metavar="DIR", default=DEFAULT_FOLDER, help="the dump (default: %(default)s)")
    add("--debug", action="store_true", help="pause after each compilation, before its code first runs")
    add(
        "--break-at",
        metavar="STAGE",
        choices=list(STAGES),
        action="append",
        default=[],
        help="pause inside the compiler at one of: %(choices)s (may be repeated)",
    )
    add("--log", action="store_true", help="keep the compiler's debug logs in the dump")
    add("--passes", action="store_true", help="record what each of Inductor's passes changed")
    add("--profile", action="store_true", help="measure where the time of each compiled call goes")
    add("--numerics", action="store_true", help="check each compiled graph's results against eager")
    add(
        "--numerics-calls",
        metavar="N",
        type=positive,
        help=f"check the first N calls of each graph (default: {Options.numerics_calls}); implies --numerics",
    )
    caching = parser.add_mutually_exclusive_group().add_argument
    caching("--use-cache", action="store_true", help="let torch use its caches; a hit hides some stages")
    caching("--debug-kernels", action="store_true", help="build CPU kernels for gdb, without optimisation")


def _capture_options(args: argparse.Namespace) -> Options:
    return Options(
        log=args.log,
        use_cache=args.use_cache,
        debug_kernels=args.debug_kernels,
        passes=args.passes,
        profile=args.profile,
        numerics=args.numerics or args.numerics_calls is not None,
        numerics_calls=args.numerics_calls or Options.numerics_calls,
        break_at=tuple(args.break_at),
        pause_when_compiled=args.debug,
    )


def run(args: argparse.Namespace) -> int:
    folder = Path(os.path.abspath(args.output))  # The program may change directory.
    if problem := _obstacle(folder):
        print(f"dynascope: {problem}", file=sys.stderr)
        return 2
    alias_depyf()
    _alias_in_spawned_children()
    capture = _Capture(folder, _capture_options(args))
    try:
        _program.execute(args.program)
    except SystemExit:
        raise
    except BaseException as error:
        capture.note(error)
        _program.report_uncaught(error)
        if isinstance(error, KeyboardInterrupt):
            sys.excepthook = lambda *_: None  # Python must see it, to end by the signal, but not print it.
            raise
        return 1
    finally:
        capture.end_with_the_program()
    return 0


def _obstacle(folder: Path) -> str:
    """What would stop the capture, found before the program has spent any time."""
    if find_spec("torch") is None:
        return needs_torch("capturing torch.compile")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        return f"cannot write the dump to {folder}: {cause}"
    return ""


class _Capture:
    """Begins once the program has loaded torch's compiler, and lasts while any of its threads does."""

    def __init__(self, folder: Path, options: Options) -> None:
        self._folder, self._options = folder, options
        self._process = os.getpid()
        self._block: Block | None = None
        self._trigger = WhenCompilerLoads(self._begin)

    def note(self, error: BaseException) -> None:
        if self._block and os.getpid() == self._process:
            self._block.session.notify("on_exception", error)

    def end_with_the_program(self) -> None:
        if os.getpid() != self._process:
            return  # A child that the program forked.
        if self._trigger.cancel():
            self._begin()  # Nothing was compiled, and an earlier run's dump must not say otherwise.
        others = (thread for thread in threading.enumerate() if thread is not threading.current_thread())
        # An executor's idle workers end only at exit, and Inductor keeps some.
        if any(not (other.daemon or other.name.startswith("ThreadPoolExecutor")) for other in others):
            atexit.register(self._end)
        else:
            self._end()

    def _begin(self) -> None:
        if os.getpid() != self._process:
            return
        try:
            require_torch()
            from dynascope.capture.blocks import open_block
            from dynascope.live.observers import OBSERVERS

            self._block = open_block(self._folder, self._options, OBSERVERS)
        except Exception as error:  # This runs inside one of the program's imports.
            raise_if_signalled(error)
            if os.environ.get("DYNASCOPE_STRICT") == "1":
                raise
            _say(f"dynascope: the program runs without capture: {error}")

    def _end(self) -> None:
        if self._block is None:
            return
        from dynascope.analysis.why_text import closing_summary
        from dynascope.capture.blocks import close_block

        with suppress(OSError, ValueError, AttributeError):
            sys.stdout.flush()  # On one terminal or pipe, the program's output comes before ours.
        close_block(self._block)
        session = self._block.session
        if not (session.recording.compilations or session.recording.graphs or session.recording.unseen):
            _say("  Child processes are not captured: start each under `dynascope run`, as torchrun can.")
            return
        with session.attempt("summing up"):
            _say(closing_summary(session.root))


def _say(text: str) -> None:
    if text and sys.stderr:
        with suppress(OSError, ValueError):  # The program may have closed the stream.
            print(text.rstrip("\n"), file=sys.stderr)


class _AliasWhenUnpickled:
    def __reduce__(self) -> tuple[Any, ...]:
        return alias_depyf, ()


def _alias_in_spawned_children() -> None:
    """multiprocessing imports the script again in each child that it spawns, `import depyf` included."""
    prepare = multiprocessing.spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        return {**prepare(name), "dynascope": _AliasWhenUnpickled()}

    multiprocessing.spawn.get_preparation_data = get_preparation_data
