"""Tells the exceptions of the user's signal handlers from our own.

A handler runs in whichever frame is current, so its exception, often a timeout, can surface in our code.
"""

from __future__ import annotations

import signal
import traceback
from contextlib import AbstractContextManager
from itertools import pairwise
from types import CodeType, FrameType, FunctionType, MethodType


def is_signalled(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if len(frames) < 2:
        return False
    handlers = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
    # A handler may have removed itself by now, but it still holds the frame that it interrupted.
    return any(inner.f_code in handlers or _was_handed(inner, outer) for outer, inner in pairwise(frames))


def raise_if_signalled(error: BaseException) -> None:
    """The first line of any `except` in the user's process that would not pass the exception on."""
    if is_signalled(error):
        raise error


class tolerating(AbstractContextManager[None]):
    """`contextlib.suppress`, except for what a signal handler raised.

    As a generator, it would tie the exception into a cycle that keeps the program's frames alive.
    """

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return error is not None and isinstance(error, self._kinds) and not is_signalled(error)


def _code_of(handler: object) -> CodeType | None:
    function = handler.__func__ if type(handler) is MethodType else handler
    return function.__code__ if type(function) is FunctionType else None


def _was_handed(frame: FrameType, interrupted: FrameType) -> bool:
    """Whether it was called with a signal's number followed by the frame below it."""
    code, variables = frame.f_code, frame.f_locals
    named = code.co_argcount + code.co_kwonlyargcount
    rest = variables.get(code.co_varnames[named]) if len(code.co_varnames) > named else None
    arguments = [variables.get(name) for name in code.co_varnames[: code.co_argcount]]
    arguments += rest if type(rest) is tuple else ()
    return any(
        issubclass(type(first), int) and second is interrupted for first, second in pairwise(arguments)
    )
