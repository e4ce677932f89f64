"""Points running code at a dumped file, so that a debugger stops there."""

from __future__ import annotations

import os
import weakref
from types import CodeType, FunctionType
from typing import Any

from dynascope.capture.stepping.places import keep_places

_before_relocation: weakref.WeakKeyDictionary[FunctionType, CodeType] = weakref.WeakKeyDictionary()


def relocate(function: Any, filename: str | os.PathLike[str], line_shift: int = 0) -> None:
    """Point a function at a dumped copy of its source, which lies `line_shift` lines lower in that file."""
    function = getattr(function, "__func__", function)
    code = _before_relocation.setdefault(function, function.__code__)
    _replace_code(function, code, _moved(code, os.fspath(filename), line_shift))


def _moved(code: CodeType, filename: str, shift: int) -> CodeType:
    constants = tuple(_moved(c, filename, shift) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_filename=filename, co_firstlineno=code.co_firstlineno + shift, co_consts=constants)


def is_same_code(function: Any, annotated: CodeType) -> bool:
    code = getattr(function, "__func__", function).__code__
    parts = ("co_code", "co_names", "co_varnames", "co_argcount")
    return all(getattr(code, part) == getattr(annotated, part) for part in parts) and (
        repr(code.co_consts) == repr(annotated.co_consts)  # Equality would confuse 1 with 1.0.
    )


def adopt_lines(
    function: Any, annotated: CodeType, filename: str | os.PathLike[str], line_shift: int
) -> None:
    """Give a function the lines of `annotated`, which has the very same instructions, in a dumped file."""
    function = getattr(function, "__func__", function)
    code = _before_relocation.setdefault(function, function.__code__)
    adopted = code.replace(
        co_filename=os.fspath(filename),
        co_firstlineno=annotated.co_firstlineno + line_shift,
        co_linetable=annotated.co_linetable,
    )
    _replace_code(function, code, adopted)


def line_table(code: CodeType) -> dict[int, int]:
    return {at: line for start, end, line in code.co_lines() if line for at in range(start, end, 2)}


def _replace_code(function: FunctionType, original: CodeType, moved: CodeType) -> None:
    keep_places(moved, original, lambda: line_table(original))
    function.__code__ = moved
