"""Compiles and parses text inside the user's process, without disturbing their warnings."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import CodeType
from typing import Any

from dynascope.text.signals import raise_if_signalled

FILENAME = "<dynascope>"
_IGNORE: Any = ("ignore", None, Warning, re.compile(re.escape(FILENAME)), 0)
_NO_LITERAL = re.compile(r"<(?<=[(\[ =]<)[a-zA-Z_]+[ .:]")
_INVALID = (SyntaxError, ValueError, RecursionError, MemoryError)


@contextmanager
def without_syntax_warnings() -> Iterator[None]:
    """Silences the compiler about text that is compiled as `FILENAME`.

    `warnings.catch_warnings` would make Python forget which warnings it has shown, and affects all threads.
    """
    filters: Any = warnings.filters
    filters.insert(0, _IGNORE)
    try:
        yield
    finally:
        with suppress(ValueError):  # Another thread has reset the filters.
            filters.remove(_IGNORE)


def try_compile(text: str | ast.Expression, mode: str = "exec") -> CodeType | None:
    """`text` compiled, never run; None if it is not valid Python."""
    code: CodeType | None = _try(text, mode, 0)
    return code


def try_parse(text: str, mode: str = "exec") -> Any:
    """The syntax tree; None if `text` is not valid Python."""
    return _try(text, mode, ast.PyCF_ONLY_AST)


def _try(text: Any, mode: str, flags: int) -> Any:
    with without_syntax_warnings():
        try:
            return compile(text, FILENAME, mode, flags, dont_inherit=True)
        except _INVALID as error:
            raise_if_signalled(error)
            return None


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def seems_python(text: str) -> bool:
    """For code that torch printed, when there is too much to compile it all.

    That fails to be Python only where it shows an object with no literal, such as `<function f>`.
    """
    return not _NO_LITERAL.search(text) or try_compile(text) is not None
