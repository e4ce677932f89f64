"""Remembers where each value that is known only at run time was made, for the failure that may need it."""

from __future__ import annotations

import sys
import threading
import traceback
from itertools import islice
from types import FrameType

import torch
from torch._guards import TracingContext

from dynascope.capture.callers import is_machinery, torch_caller
from dynascope.capture.observer import Observer
from dynascope.capture.session import Session
from dynascope.parsers.failures import FailureReader, runtime_value
from dynascope.recording.model import Location, RuntimeValue
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call

_MAKERS = 6
_MOST_STEPS = 20


class _Made(threading.local):
    """Each trace counts from u0 again, and so replaces the values of the one before."""

    def __init__(self) -> None:
        self.values: dict[str, RuntimeValue] = {}


class RuntimeValues(Observer):
    def start(self) -> None:
        self.session.before(hooks.UNBACKED_SYMBOL, "noting a value known only at run time", self._made)

    def _made(self, call: Call) -> None:
        caller, symbol = torch_caller(), str(call["symbol"])
        makers = [frame.f_code.co_name for frame, _ in islice(traceback.walk_stack(caller), _MAKERS)]
        self.session.shared(_Made).values[symbol] = runtime_value(symbol, traced_line(self.session), makers)


def traced_line(session: Session) -> Location | None:
    """The user's line that is being traced. A backend has none."""
    lines = [(at.filename, at.lineno or 0, at.name) for at in reversed(TracingContext.extract_stack())]
    if not lines and torch.compiler.is_exporting():  # Without Dynamo, the model itself runs.
        frames = traceback.walk_stack(torch_caller())
        lines = [(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in frames]
    return next((session.locate(*at) for at in lines if not is_machinery(at[0])), None)


def failure_reader(session: Session) -> FailureReader:
    def keep(at: Location, _: str) -> Location:
        return session.locate(at.file, at.line, at.function)

    return FailureReader(is_machinery, keep, session.shared(_Made).values)


def tested_tensor(session: Session) -> list[RuntimeValue]:
    """While Dynamo gives up on a branch: the line that computed the tensor which it tests."""
    frame: FrameType | None = hooks.BRANCHING.above(sys._getframe())
    value = frame.f_locals.get("value") if frame else None
    value = value.unwrap() if hasattr(type(value), "unwrap") else value  # type: ignore[union-attr]
    node = getattr(getattr(value, "__dict__", {}).get("proxy"), "node", None)
    branch = [(at.filename, at.lineno) for at in TracingContext.extract_stack()[-1:]]
    for _ in range(_MOST_STEPS):
        if node is None or not node.op.startswith("call_"):
            break
        own = [at for at in session.parse_stack(node.meta.get("stack_trace")) if not is_machinery(at.file)]
        if own and (own[-1].file, own[-1].line) not in branch:
            return [RuntimeValue("value", own[-1])]
        node = next(iter(node.all_input_nodes), None)
    return []
