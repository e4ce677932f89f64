"""Has warnings from code that points at a dump come out as if it did not.

Python names a warning by its frame's file and line, and remembers by that line which ones it has shown.
"""

from __future__ import annotations

import sys
import warnings
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from types import CodeType, FrameType
from typing import Any

from dynascope.torch_internals.patching import Call, patch_attribute

_Lines = Callable[[], Mapping[int, int]]  # Gives each instruction's former line, by its present offset.

# By the id of the running code: the file that it named before, and its lines there.
_origins: dict[int, tuple[str, _Lines]] = {}
_hook = ExitStack()


def keep_warnings_at(code: CodeType, file: str, lines: _Lines) -> None:
    """For as long as `code` lives."""
    if not _origins:
        _hook.enter_context(patch_attribute(warnings, "_showwarnmsg", _show))
    _origins[id(code)] = file, lines
    weakref.finalize(code, _forget, id(code))


def _forget(key: int) -> None:
    _origins.pop(key, None)
    if not _origins:
        _hook.close()


def _show(call: Call) -> None:
    message: Any = call.args[0]
    frame: FrameType | None = sys._getframe()
    while frame and not (frame.f_code.co_filename == message.filename and id(frame.f_code) in _origins):
        frame = frame.f_back
    if frame is None:
        return
    file, lines = _origins[id(frame.f_code)]
    if (line := lines().get(frame.f_lasti)) is None:
        return
    shown = frame.f_globals.get("__warningregistry__") or {}
    # Python has just entered it, unless the filters say to show it always.
    for key in [key for key in shown if key[1:] == (message.category, message.lineno)]:
        if key[0] == str(message.message):
            del shown[key]
            if shown.get(original := (*key[:2], line)):
                call.answer(None)
            shown[original] = True
    message.filename, message.lineno = file, line
