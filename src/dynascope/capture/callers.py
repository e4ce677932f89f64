"""The program's own frames above the compiler, read from the stack while Dynamo works on a frame."""

from __future__ import annotations

import itertools
import os
import sys
from types import FrameType

from torch._dynamo import convert_frame

import dynascope
from dynascope.capture.session import Session
from dynascope.capture.sources import TORCH_FOLDER, is_library
from dynascope.recording import Location
from dynascope.text.names import RESUME_PREFIX
from dynascope.torch_internals import hooks

_OUR_FOLDER = os.path.dirname(dynascope.__file__) + os.sep
_CALL_NUMBER = "__dynascope_call"
_call_numbers = itertools.count(1)


def is_machinery(file: str) -> bool:
    """Whether the file is torch's, Python's or ours, so that its lines tell the user little."""
    return file.startswith((TORCH_FOLDER, _OUR_FOLDER)) or (is_library(file) and "-packages" not in file)


def torch_caller() -> FrameType:
    """The frame that called the hooked function."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_OUR_FOLDER):
        frame = frame.f_back
    return frame


def call_path(session: Session, function: str) -> list[Location]:
    """From the line that called compiled code down to the caller of `function`, the frame being compiled."""
    frames = _stack()
    entry = _entry(frames)
    above = [frame for frame in frames[:entry] if not is_machinery(frame.f_code.co_filename)][-1:]
    running = itertools.takewhile(lambda frame: frame.f_globals is not vars(convert_frame), frames[entry:])
    within = [frame for frame in running if not is_machinery(frame.f_code.co_filename)]
    callees = [*(frame.f_code.co_name for frame in within[1:]), function]
    # A frame that hands over to its own resume function is no call of the user's.
    calls = [
        frame for frame, callee in zip(within, callees, strict=False) if not callee.startswith(RESUME_PREFIX)
    ]
    return [location for frame in (*above, *calls) if (location := user_line(session, frame, frame.f_lineno))]


def call_number() -> int:
    """The same number throughout one outermost call of compiled code; 0 outside any."""
    frames = _stack()
    entry = _entry(frames)
    if entry == len(frames):
        return 0
    # A frame cannot be held weakly, and holding it would keep the call's tensors alive; so it is marked.
    return int(frames[entry].f_locals.setdefault(_CALL_NUMBER, next(_call_numbers)))


def _stack() -> list[FrameType]:
    frames = []
    frame = sys._getframe(1).f_back
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def _entry(frames: list[FrameType]) -> int:
    """The position of torch.compile's outermost wrapper."""
    for position, frame in enumerate(frames):
        if hooks.COMPILED_CALL.matches(frame):
            return position
    return len(frames)


def user_line(session: Session, frame: FrameType, line: int | None) -> Location | None:
    """The user's line, also for a frame whose code has been mapped onto a file of the dump."""
    file, line = frame.f_code.co_filename, line or frame.f_code.co_firstlineno
    name = os.path.basename(file)
    if not name.startswith("__transformed_code_"):
        return session.locate(file, line, frame.f_code.co_name)
    for compilation in reversed(session.recording.compilations):
        if (code := compilation.transformed) and code.file == name:
            return next((link.location for link in code.links if link.line == line and link.location), None)
    return None
