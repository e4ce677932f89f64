"""Code objects and callables back to Python source."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.util import MAGIC_NUMBER
from types import CodeType

from dynascope import _core
from dynascope.decompiler.callables import function_of
from dynascope.decompiler.mapped import unmapped
from dynascope.decompiler.values import describe, describe_by_repr, spell_defaults

__all__ = ["DecompilationError", "Decompiler", "decompile"]


class DecompilationError(Exception):
    """The code called `name` has no source that we can vouch for, because of the instruction at `offset`."""

    def __init__(self, name: str, offset: int, cause: str) -> None:
        super().__init__(name, offset, cause)
        self.name = name
        self.offset = offset
        self.cause = cause

    def __str__(self) -> str:
        return f"cannot decompile {self.name} at offset {self.offset}: {self.cause}"


def decompile(obj: object) -> str:
    """The source of a code object or a callable: one `def` for a function, a module for a module's code.

    Raises TypeError for what has no bytecode, and DecompilationError for what cannot be decompiled.
    """
    if isinstance(obj, CodeType):
        return require_whole(_core.decompile(read_code(unmapped(obj), describe_by_repr))).text
    function = function_of(obj)
    defaults, keyword_defaults = spell_defaults(function)
    code = read_code(unmapped(function.__code__), describe_by_repr)
    return require_whole(_core.decompile(code, "", defaults, keyword_defaults)).text


class Decompiler:
    """The form of `decompile` that depyf documents."""

    def __init__(self, code: object) -> None:
        self.code = code

    def decompile(self) -> str:
        return decompile(self.code)


def read_code(code: CodeType, describe: Callable[[object], str] = describe) -> _core.Code:
    try:
        version = _core.version_of_magic(MAGIC_NUMBER)
    except _core.FormatError as error:
        running = sys.version.split()[0]
        cause = f"this release of dynascope does not know the running Python, {running} ({error})"
        raise DecompilationError(code.co_name, 0, cause) from None
    try:
        return _core.read_live_code(code, version, describe)
    except _core.FormatError as error:
        raise DecompilationError(code.co_name, 0, str(error)) from None


def require_whole(source: _core.Decompiled) -> _core.Decompiled:
    if failures := source.failures:
        raise DecompilationError(*failures[0])
    return source
