"""Runs Inductor's Triton kernels in Triton's interpreter, from files in which a debugger can stop."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch._inductor import config

from dynascope.torch_internals import hooks, patching

# libdevice's names that torch spells otherwise.
_IN_TORCH = {
    "nearbyint": "round",
    "llrint": "round",
    "rint": "round",
    "finitef": "isfinite",
    "isfinited": "isfinite",
    "cyl_bessel_i0": "i0",
    "j0": "bessel_j0",
    "j1": "bessel_j1",
    "y0": "bessel_y0",
    "y1": "bessel_y1",
    "mul_rn": "mul",
    "div_rn": "div",
}


def require_triton() -> None:
    if missing := [name for name in ("triton", "numpy") if find_spec(name) is None]:
        raise ModuleNotFoundError(f"triton_on_cpu needs {missing[0]}: pip install {' '.join(missing)}")


@contextmanager
def triton_for_cpu() -> Iterator[None]:
    with ExitStack() as undo:
        undo.callback(setattr, config, "cpu_backend", config.cpu_backend)
        config.cpu_backend = "triton"
        undo.enter_context(patching.patch(hooks.TRITON_VERSION, lambda call: call.answer("interpreter")))
        undo.enter_context(patching.patch(hooks.FIND_CPU_DRIVER, lambda call: call.answer(None)))
        yield


def load(source: str, path: str, header_lines: int = 0) -> Any:
    """The kernel that `source` defines. The file at `path` holds that from below its header."""
    _allow_calls_of_helpers()
    _check_bounds()
    module = ModuleType("kernel")
    module.__file__ = path
    with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
        exec(compile("\n" * header_lines + source, path, "exec", dont_inherit=True), vars(module))
    vars(module)["libdevice"] = _Libdevice()
    return next(value for value in vars(module).values() if isinstance(value, hooks.TIME_LAUNCH.owner()))


def leave_uncompiled(call: patching.Call) -> None:
    kernels = hooks.TIME_LAUNCH.owner()
    scope = call["scope"].items()
    call["scope"] = {
        name: value for name, value in scope if not (isinstance(value, kernels) and value.triton_interpret)
    }


def _allow_calls_of_helpers() -> None:
    """Functions such as `tl.sum` were made for the compiler at import, and calling one only raises."""
    from triton.runtime.interpreter import InterpretedFunction
    from triton.runtime.jit import JITFunction

    def interpret(self: Any, *args: Any, **kwargs: Any) -> Any:
        return InterpretedFunction(self.fn)(*args, **kwargs)

    JITFunction.__call__ = interpret


def _check_bounds() -> None:
    """The interpreter skips `device_assert` unless it debugs, and would then read outside a tensor."""
    from triton.runtime.interpreter import interpreter_builder as builder

    builder.options = replace(builder.options, debug=True, sanitize_overflow=False)


class _Libdevice:
    """The interpreter's own functions of this library all return None. These are torch's."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name == "fma":
            return lambda a, b, c: a * b + c
        known = _IN_TORCH.get(name, name)
        function = getattr(torch, known, None) or getattr(torch.special, known)
        return lambda *args: _apply(function, args, as_integers=name == "llrint")


def _apply(function: Callable[..., Any], args: tuple[Any, ...], *, as_integers: bool) -> Any:
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    blocks = [arg for arg in args if isinstance(arg, tl.tensor)]
    values = [torch.tensor(arg.handle.data.copy() if isinstance(arg, tl.tensor) else arg) for arg in args]
    result = function(*values)
    result = result.long() if as_integers else result
    kind = tl.int1 if result.dtype == torch.bool else getattr(tl, str(result.dtype).removeprefix("torch."))
    is_block = any(block.shape for block in blocks)
    return tl.tensor(
        TensorHandle(result.numpy(), kind), tl.block_type(kind, list(result.shape)) if is_block else kind
    )
