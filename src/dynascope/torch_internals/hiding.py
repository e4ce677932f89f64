"""Keeps Dynamo from compiling dynascope's own code.

A hook can run while Dynamo intercepts frames: under compiled autograd, in a finalizer, or between two graphs.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FunctionType

from torch._C._dynamo.eval_frame import set_code_exec_strategy
from torch._dynamo.types import FrameAction, FrameExecStrategy

from dynascope.text.syntax import nested_codes

SKIP_WITH_CALLEES = FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP)
# The packages that torch or Python may call into. What these call in turn is skipped with them.
_PACKAGES = tuple(
    f"dynascope.{name}."
    for name in ("capture", "decompiler", "live", "numerics", "profiling", "torch_internals", "trials")
)
_hidden: set[str] = set()


def hide_our_code() -> None:
    """Covers the modules that have been imported so far."""
    for name in [name for name in list(sys.modules) if name.startswith(_PACKAGES) and name not in _hidden]:
        _hidden.add(name)
        for function in _functions(sys.modules[name], name):
            for code in nested_codes(function.__code__):
                set_code_exec_strategy(code, SKIP_WITH_CALLEES)


def _functions(namespace: object, module: str) -> Iterator[FunctionType]:
    for value in list(vars(namespace).values()):
        if isinstance(value, type) and value.__module__ == module:
            yield from _functions(value, module)
        while isinstance(value, (FunctionType, staticmethod, classmethod, property)):
            if isinstance(value, FunctionType) and value.__globals__.get("__name__") == module:
                yield value
            value = value.fget if isinstance(value, property) else getattr(value, "__wrapped__", None)
