"""Has warnings and log records from code that points at a dump come out as if it did not.

Python names a warning by its frame's file and line, and remembers by that line which ones it has shown.
"""

from __future__ import annotations

import logging
import re
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from types import CodeType, FrameType
from typing import Any

from dynascope.torch_internals.patching import Call, patch_attribute

_DUMPED = re.compile("__transformed_code_|__compiled_fn_")
_Lines = Callable[[], Mapping[int, int]]  # Gives each instruction's former line, by its present offset.

# By the id of the running code: the file and function that it named before, and its lines there.
_origins: dict[int, tuple[str, str, _Lines]] = {}
_hook = ExitStack()


def keep_places(code: CodeType, original: CodeType, lines: _Lines) -> None:
    """For as long as `code` lives."""
    if not _origins:
        _hook.enter_context(patch_attribute(warnings, "_showwarnmsg", _show))
        _hook.enter_context(patch_attribute(logging.Logger, "findCaller", _find_caller))
    _origins[id(code)] = original.co_filename, original.co_name, lines
    weakref.finalize(code, _forget, id(code))


def _forget(key: int) -> None:
    _origins.pop(key, None)
    if not _origins:
        _hook.close()


def _origin(file: str) -> tuple[FrameType, tuple[str, int, str]] | None:
    """The innermost frame that points at this file of a dump, with its former file, line and function."""
    frame: FrameType | None = sys._getframe() if _DUMPED.search(file) else None
    while frame and not (frame.f_code.co_filename == file and id(frame.f_code) in _origins):
        frame = frame.f_back
    if frame is None:
        return None
    former, name, lines = _origins[id(frame.f_code)]
    line = lines().get(frame.f_lasti)
    return None if line is None else (frame, (former, line, name))


def _find_caller(call: Call) -> Iterator[None]:
    yield
    if call.error is None and (found := _origin(call.result[0])):
        call.result = (*found[1], *call.result[3:])


def _show(call: Call) -> None:
    message: Any = call.args[0]
    if not (found := _origin(message.filename)):
        return
    frame, (file, line, _) = found
    shown = frame.f_globals.get("__warningregistry__") or {}
    # Python has just entered it, unless the filters say to show it always.
    for key in [key for key in shown if key[1:] == (message.category, message.lineno)]:
        if key[0] == str(message.message):
            del shown[key]
            if shown.get(original := (*key[:2], line)):
                call.answer(None)
            shown[original] = True
    message.filename, message.lineno = file, line
