"""Makes locations, and copies each file that they name so the dump opens without the program."""

from __future__ import annotations

import linecache
import os
import re
import sysconfig
import tokenize
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import CodeType
from typing import Any

import torch

from dynascope.builder import events
from dynascope.recording.model import Location
from dynascope.text.signals import tolerating
from dynascope.text.syntax import nested_codes, try_compile

TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_TRACEBACK_LINE = re.compile(r'^ *File "(.*)", line (\d+), in (.*)$', re.MULTILINE)


def is_library(file: str) -> bool:
    return file.startswith((TORCH_FOLDER, _STANDARD_LIBRARY, "<frozen ")) or bool(
        {"site-packages", "dist-packages"} & set(file.split(os.sep))
    )


class Sources:
    def __init__(
        self, emit: Callable[[events.Event[Any]], Any], attempt: Callable[[str], AbstractContextManager[None]]
    ) -> None:
        self._emit, self._attempt = emit, attempt
        self.files: set[str] = set()
        self._stacks: dict[str, list[Location]] = {}
        self._editable: dict[str, tuple[object, str]] = {}  # The version and text of the user's own files.

    def follow_edits(self, code: CodeType) -> None:
        """Before `code` is compiled: a notebook's user edits a module, reloads it and compiles again."""
        for file, (version, copied) in self._editable.items():
            if (now := _version(file)) == version:
                continue
            if (text := _current_text(file) or copied) != copied:
                note = (
                    f"{file} changed during the run, so some lines may be quoted from the wrong version of it"
                )
                self._emit(events.Noted(note))
                if file == code.co_filename and _defines(copied, code) and not _defines(text, code):
                    continue
                self._emit(events.SourceRead(file, text))
            self._editable[file] = now, text

    def locate(self, file: str, line: int, function: str = "") -> Location:
        if file not in self.files:
            self.files.add(file)
            with self._attempt(f"copying {file}"):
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
        version = _version(file)
        if text := _current_text(file):
            self._emit(events.SourceRead(file, text, is_library(file)))
            if not is_library(file):
                self._editable[file] = version, text


def _version(file: str) -> object:
    with tolerating(OSError, ValueError):
        status = os.stat(file)
        return status.st_mtime_ns, status.st_size, status.st_ino
    return linecache.cache.get(file)


def _current_text(file: str) -> str:
    with tolerating(OSError, ValueError, SyntaxError), tokenize.open(file) as source:
        return source.read()
    return "".join(linecache.getlines(file))  # Of a notebook's cell, or a module in an archive.


def _defines(text: str, code: CodeType) -> bool:
    module = try_compile(text)
    return module is not None and code in nested_codes(module)
