"""What capture needs from the decompiler: text with a source map, and code that a debugger can step in it."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from types import CodeType
from typing import Any

from dynascope import _core
from dynascope.decompiler.api import read_code, require_whole
from dynascope.decompiler.mapped import remember
from dynascope.decompiler.recompile import recompile
from dynascope.text.syntax import without_syntax_warnings


class _Constant(bytearray):
    """What mapped code has among its constants for a debugger's sake, so it must behave like one.

    Using it runs no Python code, it hashes, and marshal and pickle store it as plain bytes.
    """

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __reduce_ex__(self, protocol: object) -> tuple[type[bytes], tuple[()]]:
        return bytes, ()

    def __repr__(self) -> str:
        return "<for dynascope.debug()>"


_KEEP_TEMPORARIES = _Constant()  # True while it is not empty.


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


@dataclass
class Source:
    """The text of a code object, as one `def`."""

    code: CodeType
    native: _core.Code
    decompiled: _core.Decompiled
    imported: Mapping[str, object] = field(default_factory=dict)  # Names that it shows and the globals lack.

    @cached_property
    def text(self) -> str:
        return self.decompiled.text

    @cached_property
    def lines(self) -> list[tuple[int, int]]:
        """Each instruction's offset and line, from 1."""
        return _core.source_map(self.native, self.decompiled)

    def map_onto_file(self, filename: str, first_line: int) -> CodeType:
        """The same instructions, with their lines in a file that holds the text from `first_line` on."""
        code, imported = self.code, self.imported
        remapped = _core.remap(self.native, self.decompiled, first_line, list(imported))
        changes: dict[str, Any] = {
            "co_filename": filename,
            "co_firstlineno": remapped.first_line,
            "co_linetable": remapped.line_table,
            "co_code": remapped.instructions,
        }
        if sys.version_info >= (3, 11):
            changes["co_exceptiontable"] = remapped.exception_table
        if remapped.has_copies:
            holder, new_locals = _Constant(), remapped.new_locals
            vars(holder).update(imported)
            changes["co_varnames"] = (*code.co_varnames, *new_locals)
            changes["co_nlocals"] = code.co_nlocals + len(new_locals)
            changes["co_names"] = (*code.co_names, *imported)
            changes["co_consts"] = (*code.co_consts, _KEEP_TEMPORARIES, holder, *range(remapped.item_count))
            changes["co_stacksize"] = code.co_stacksize + 2
        mapped = code.replace(**changes)
        remember(mapped, code)
        return mapped


def render(code: CodeType, *, name: str = "", rename: Mapping[str, str] | None = None) -> Source:
    """A `def` called `name`, in which each global in `rename` has its other spelling."""
    native, renamed = read_code(code), list(rename.items()) if rename else []
    return Source(code, native, require_whole(_core.decompile(native, name, renamed_globals=renamed)))


def compile_back(code: CodeType) -> CodeType:
    """The code that the decompiled text compiles to. It is for reading, never for running in its place."""
    source = render(code)
    native = source.native
    with without_syntax_warnings():
        return recompile(source.decompiled.utf8, native.name, native.flags, native.free_variables)


def listing(code: CodeType) -> list[tuple[int, str]]:
    """The offset and text of each instruction, matching `Source.lines`."""
    return _core.listing(read_code(code))
