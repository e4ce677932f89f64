"""Tells the exceptions of the user's signal handlers from our own.

A handler runs in whichever frame is current, so its exception, often a timeout, can surface in our code.
"""

from __future__ import annotations

import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def tolerating(*kinds: type[BaseException]) -> Iterator[None]:
    """`contextlib.suppress`, except for what a signal handler raised."""
    try:
        yield
    except kinds as error:
        if is_signalled(error):
            raise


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
