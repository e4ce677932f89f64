"""What capture needs from the decompiler: text with a source map, and code that a debugger can step in it."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import CodeType
from typing import Any, NamedTuple

from dynascope import _core
from dynascope.decompiler.api import read_code, require_whole
from dynascope.decompiler.mapped import remember
from dynascope.decompiler.recompile import recompile


class Source(NamedTuple):
    text: str
    lines: list[tuple[int, int]]  # each instruction's offset and line, from 1


class _Flag(bytearray):
    """True while it is not empty. It sits among a code object's constants, so it must behave like one.

    Testing it runs no Python code, it hashes, and marshal and pickle store it as plain bytes.
    """

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __reduce_ex__(self, protocol: object) -> tuple[type[bytes], tuple[()]]:
        return bytes, ()

    def __repr__(self) -> str:
        return "<whether dynascope.debug() is active>"


_KEEP_TEMPORARIES = _Flag()


@contextmanager
def keeping_temporaries() -> Iterator[None]:
    """Have mapped code store the text's temporaries in locals, where a debugger can print them.

    At other times it does not, since a local would keep a tensor alive for longer than the stack does.
    """
    _KEEP_TEMPORARIES.append(1)
    try:
        yield
    finally:
        _KEEP_TEMPORARIES.pop()


def _decompile(
    code: CodeType, name: str | None, rename: Mapping[str, str] | None
) -> tuple[_core.Code, _core.Decompiled]:
    native = read_code(code)
    renamed = list(rename.items()) if rename else []
    return native, require_whole(_core.decompile(native, name or "", renamed_globals=renamed))


def render(code: CodeType, *, name: str | None = None, rename: Mapping[str, str] | None = None) -> Source:
    """One `def`, called `name`, in which each global in `rename` has its other spelling."""
    native, source = _decompile(code, name, rename)
    return Source(source.text, _core.source_map(native, source))


def map_onto_file(
    code: CodeType,
    filename: str,
    first_line: int,
    *,
    name: str | None = None,
    rename: Mapping[str, str] | None = None,
) -> CodeType:
    """The same instructions, with their lines in a file that holds `render`'s text from `first_line` on."""
    remapped = _core.remap(*_decompile(code, name, rename), first_line)
    changes: dict[str, Any] = {
        "co_filename": filename,
        "co_firstlineno": remapped.first_line,
        "co_linetable": remapped.line_table,
        "co_code": remapped.instructions,
    }
    if sys.version_info >= (3, 11):
        changes["co_exceptiontable"] = remapped.exception_table
    if new_locals := remapped.new_locals:
        changes["co_varnames"] = (*code.co_varnames, *new_locals)
        changes["co_nlocals"] = code.co_nlocals + len(new_locals)
        changes["co_consts"] = (*code.co_consts, _KEEP_TEMPORARIES)
        changes["co_stacksize"] = code.co_stacksize + 1
    mapped = code.replace(**changes)
    remember(mapped, code)
    return mapped


def compile_back(code: CodeType) -> CodeType:
    """The code that the decompiled text compiles to. It is for reading, never for running in its place."""
    native, source = _decompile(code, None, None)
    return recompile(source.utf8, native.name, native.flags, native.free_variables)


def listing(code: CodeType) -> list[tuple[int, str]]:
    """The offset and text of each instruction, matching `Source.lines`."""
    return _core.listing(read_code(code))
