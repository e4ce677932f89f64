"""Which call of compiled code a compilation happened in, and which line made that call."""

from __future__ import annotations

from typing import Any

from dynascope.ingest.process import Compile, Process
from dynascope.recording.model import Location
from dynascope.text.names import RESUME_PREFIX, plain_name

_WRAPPERS = ("compile_wrapper", "_fn", "__call__")


class _Calls:
    def __init__(self) -> None:
        self.number = 0
        self.caller: Location | None = None
        self.reached: set[tuple[str, str]] = set()  # The functions that the call's breaks lie in.


def code_of(at: Location | None) -> tuple[str, str]:
    """The same for every line of a function and of its resume functions."""
    return (at.file, plain_name(at.function)) if at else ("", "")


def is_wrapper(at: Location) -> bool:
    return at.function in _WRAPPERS and at.file.endswith("eval_frame.py")


def caller(process: Process, compile: Compile, metrics: dict[str, Any]) -> Location | None:
    """`dynamo_start` drops the innermost caller, which is torch's own.

    From the release whose metrics have a `stack_trace` it drops two, and so may lose the line that is wanted.
    """
    callers = compile.callers
    end = next((n for n, at in enumerate(callers) if is_wrapper(at)), None)
    if end is None and ("stack_trace" in metrics or not metrics):
        first = compile.breaks[0].stack[:1] if compile.breaks else []
        callers = [at for at in first if code_of(at) != code_of(compile.start)]
    return next((at for at in reversed(callers[:end]) if not process.sources.is_machinery(at.file)), None)


def number(process: Process, compile: Compile, called_at: Location | None) -> int:
    """A log does not number calls. A frame that a break leads to is taken to be in the same call."""
    calls, code = process.state(_Calls), code_of(compile.start)
    follows = code in calls.reached or (compile.start and compile.start.function.startswith(RESUME_PREFIX))
    if not (calls.number and follows) or (called_at and calls.caller and called_at != calls.caller):
        calls.number, calls.caller, calls.reached = calls.number + 1, called_at, set()
    for found in compile.breaks:
        stack = list(map(code_of, found.stack))
        calls.reached.update(stack[stack.index(code) + 1 :] if code in stack else ())
    calls.reached.discard(code)
    return calls.number
