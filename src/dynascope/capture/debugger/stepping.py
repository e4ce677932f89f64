"""Points running code at a dumped file, so that a debugger stops there."""

from __future__ import annotations

import os
import weakref
from types import CodeType, FunctionType
from typing import Any

from dynascope.capture import blocks

_before_relocation: weakref.WeakKeyDictionary[FunctionType, CodeType] = weakref.WeakKeyDictionary()


def relocate(function: Any, filename: str | os.PathLike[str], line_shift: int = 0) -> None:
    """Point a function at a dumped copy of its source, which lies `line_shift` lines lower in that file."""
    function, filename = getattr(function, "__func__", function), os.fspath(filename)
    *outer, innermost = [f"{session.root}{os.sep}" for session in blocks.listeners()] or [""]
    if not filename.startswith(tuple(outer)) or os.path.dirname(filename) + os.sep == innermost:
        code = _before_relocation.setdefault(function, function.__code__)
        function.__code__ = _moved(code, filename, line_shift)


def _moved(code: CodeType, filename: str, shift: int) -> CodeType:
    constants = tuple(_moved(c, filename, shift) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_filename=filename, co_firstlineno=code.co_firstlineno + shift, co_consts=constants)


def adopt_lines(function: Any, annotated: CodeType) -> bool:
    """Give a function the file and lines of `annotated`, if that has the very same instructions."""
    function = getattr(function, "__func__", function)
    code = function.__code__
    parts = ("co_code", "co_names", "co_varnames", "co_argcount")
    if any(getattr(code, p) != getattr(annotated, p) for p in parts) or (
        repr(code.co_consts) != repr(annotated.co_consts)  # Equality would confuse 1 with 1.0.
    ):
        return False
    function.__code__ = code.replace(
        co_filename=annotated.co_filename,
        co_firstlineno=annotated.co_firstlineno,
        co_linetable=annotated.co_linetable,
    )
    return True
