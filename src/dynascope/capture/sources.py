"""Makes locations, and copies each file that they name so the dump opens without the program."""

from __future__ import annotations

import linecache
import os
import re
import sysconfig
from collections.abc import Iterator
from types import CodeType
from typing import TYPE_CHECKING

import torch

from dynascope.builder.headers import try_compile
from dynascope.recording.model import Location, SourceFile
from dynascope.text.names import identifier

if TYPE_CHECKING:
    from dynascope.capture.session import Session

TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_TRACEBACK_LINE = re.compile(r'^ *File "(.*)", line (\d+), in (.*)$', re.MULTILINE)


def is_library(file: str) -> bool:
    return file.startswith((TORCH_FOLDER, _STANDARD_LIBRARY, "<frozen ")) or bool(
        {"site-packages", "dist-packages"} & set(file.split(os.sep))
    )


def outside_torch(stack: list[Location]) -> Location | None:
    """The innermost line that is not torch's own, or else the innermost."""
    lines = [place for place in stack if not place.file.startswith(TORCH_FOLDER)] or stack
    return lines[-1] if lines else None


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


class Sources:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.files: set[str] = set()
        self._stacks: dict[str, list[Location]] = {}
        self._editable: dict[str, tuple[str, str]] = {}  # The copy's path and text, for the user's own files.

    def follow_edits(self, code: CodeType) -> None:
        """Before `code` is compiled: a notebook's user edits a module, reloads it and compiles again."""
        for file, (path, copied) in self._editable.items():
            cached, text = linecache.cache.get(file), _current_text(file)
            if not text or text == copied:
                continue
            note = f"{file} changed during the run, so some lines may be quoted from the wrong version of it"
            if note not in self._session.recording.notes:
                self._session.recording.notes.append(note)
            if file != code.co_filename or _defines(text, code) or not _defines(copied, code):
                self._editable[file] = self._session.write(path, text, "source").path, text
            elif cached:  # The dump's comments quote this cache, which was right.
                linecache.cache[file] = cached

    def locate(self, file: str, line: int, function: str = "") -> Location:
        if file not in self.files:
            self.files.add(file)
            with self._session.attempt(f"copying {file}"):
                self._copy(file)
        return Location(file, line, function)

    def parse_stack(self, text: str | None) -> list[Location]:
        if not text:
            return []
        if text not in self._stacks:
            frames = _TRACEBACK_LINE.findall(text)
            self._stacks[text] = [self.locate(file, int(line), name) for file, line, name in frames]
        return list(self._stacks[text])

    def _copy(self, file: str) -> None:
        if text := _current_text(file):
            stem = identifier(os.path.splitext(os.path.basename(file))[0])
            # Not .py: a notebook's cell need not compile, and a copy must not be taken for the original.
            name = self._session.numbered(f"sources/{stem}.{{}}.txt")
            copy = self._session.write(name, text, "source")
            self._session.recording.sources.append(SourceFile(file, copy.path, is_library(file)))
            if not is_library(file):
                self._editable[file] = copy.path, text


def _current_text(file: str) -> str:
    if os.path.isfile(file):  # Otherwise the cache may hold the only text there is.
        linecache.checkcache(file)
    return "".join(linecache.getlines(file))


def _defines(text: str, code: CodeType) -> bool:
    module = try_compile(text)
    return module is not None and code in nested_codes(module)
