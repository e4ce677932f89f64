"""Records graph breaks, the frames that Dynamo gave up on, and the compiler's errors.

They share one observer because an exception's meaning shows only later: the same `Unsupported` may end as a
break that resumes, as a frame that runs eagerly, or as an error in the user's hands.
"""

from __future__ import annotations

import re
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from torch._dynamo import exc
from torch._guards import TracingContext

from dynascope.builder import events
from dynascope.capture.callers import call_path, is_machinery, torch_caller
from dynascope.capture.dynamo.skips import skip_reason
from dynascope.capture.observer import Observer, TraceRecord
from dynascope.parsers.breaks import parse_break
from dynascope.recording import Location
from dynascope.recording.model import CompilerError, GraphBreak, SkippedFrame
from dynascope.recording.stacks import outside_torch
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call

_MAX_TEXT = 20_000
_TASK = "record a graph break or a skipped frame"


class _Attempt(threading.local):
    """What this thread's present compilation has met."""

    unsupported: tuple[str, list[Any]] | None = None  # The latest complaint and its stack, until it is used.
    last_break: GraphBreak | None = None
    error: CompilerError | None = None
    failed = ""  # The id of the function that `error` is about.
    soft = False  # Whether `error` is one that Dynamo swallows unless it is told to make a single graph.
    at_limit = False


class Breaks(Observer):
    TRACE_KINDS = frozenset({"dynamo_start", "compilation_metrics", "bwd_compilation_metrics"})

    def start(self) -> None:
        self._attempt = _Attempt()
        self.session.around(hooks.LOG_BREAK, self._follow_logging)
        self.session.after(hooks.UNSUPPORTED, _TASK, self._raised)
        self.session.after(hooks.RESTART, _TASK, self._restarted)
        self.session.after(hooks.FRAME_RETURNED, _TASK, self._returned)

    def on_trace(self, record: TraceRecord) -> None:
        if record.kind == "dynamo_start":
            vars(self._attempt).clear()
        elif record.data.get("fail_type"):
            self._failed(record)

    def _follow_logging(self, call: Call) -> Iterator[None]:
        if getattr(call["exc"], "logged", False):  # torch logs an exception only once.
            return
        yield
        with self.session.lock, self.session.attempt(_TASK):
            self._logged(call, torch_caller())

    def _raised(self, call: Call) -> None:
        error, cause = call["self"], sys.exc_info()[1]
        message = error.msg
        if (
            isinstance(cause, exc.Unsupported)
            and "GenericContextWrappingVariable" in message.partition("\n")[0]
        ):
            error, message = cause, f"{cause.msg}\n{message}"  # Older releases drop the break itself.
        self._attempt.unsupported = (message, list(error.real_stack or ()))

    def _logged(self, call: Call, caller: FrameType) -> None:
        message = call["reason"] or ""
        stack = call["user_stack"] or getattr(call["exc"], "real_stack", None)
        if message.startswith("STORE_ATTR-caused") and self._attempt.unsupported:
            message, stack = self._attempt.unsupported
        effects = {hooks.STEPPING: "rest_eager", hooks.RUNNING: "frame_eager"}
        effect = next((effect for place, effect in effects.items() if place.matches(caller)), "resumed")
        self._record(message, stack or TracingContext.extract_stack(), effect)

    def _restarted(self, call: Call) -> None:
        """Older releases do not log a break after which the rest of the function runs eagerly."""
        above = torch_caller().f_back
        stepping = above and hooks.STEPPING.matches(above)
        if (
            stepping
            and isinstance(call["self"], exc.SpeculationRestartAnalysis)
            and self._attempt.unsupported
        ):
            self._record(*self._attempt.unsupported, "rest_eager")

    def _failed(self, record: TraceRecord) -> None:
        attempt, error = self._attempt, sys.exc_info()[1]
        forward = record.kind == "compilation_metrics"
        message = self.session.shorten(str(record.data.get("fail_reason") or ""))
        stack = list(getattr(error, "real_stack", None) or ())
        attempt.at_limit = forward and bool(re.match(r"\w+_limit reached|Dynamo \w+ limit exceeded", message))
        attempt.soft = forward and isinstance(error, (exc.Unsupported, exc.UserError))
        if attempt.soft and not attempt.at_limit:
            if not getattr(error, "logged", False) and (attempt.unsupported or not attempt.last_break):
                self._record(*(attempt.unsupported or (message, stack)), "error")
            if attempt.last_break:
                self._worsen("error")
                message = attempt.last_break.reason
        compilation = record.compilation
        function = self.session.draft.functions[compilation.function] if compilation else None
        attempt.failed = function.id if function else ""
        attempt.error = CompilerError(
            type=record.data["fail_type"],
            message=message.partition("\nfrom user code:")[0].partition("\nSet TORCH")[0].strip()[:_MAX_TEXT],
            compilation=compilation.id if compilation else "",
            location=outside_torch(self._locations(stack)) or (function.location if function else None),
            traceback=self.session.shorten("".join(traceback.format_exception(error)))[-_MAX_TEXT:]
            if error
            else "",
        )
        attempt.error.location = attempt.error.location or next(iter(call_path(self.session, "")), None)
        self.session.emit(events.CompilerFailed(attempt.error))
        self.session.save()

    def _returned(self, call: Call) -> None:
        """Dynamo hands a frame back, with new code or without."""
        attempt = self._attempt
        if call["guarded_code"] is not None:
            return
        scope = (
            torch_caller().f_locals
        )  # One of hooks.SWALLOWING, SCREENING and SCREENING_CALLER, or their like.
        code = scope["frame"].f_code if "frame" in scope else scope.get("code")
        if code is None:
            return
        session, error = self.session, attempt.error
        if (
            error
            and "soft_fail" in scope
            and session.knows(code)
            and attempt.failed == session.function_for(code).id
        ):
            compilation = error.compilation
            kind, reason = self._swallowed(error)
            vars(attempt).clear()
        else:
            compilation = session.current_id()
            kind, reason = skip_reason(code, scope, call["skip_reason"] or "", sys.exc_info()[1])
            if kind == "graph_break" and attempt.last_break:
                self._worsen("frame_eager", "loop")
        if kind:
            location = session.locate(code.co_filename, code.co_firstlineno, code.co_name)
            session.emit(events.FrameSkipped(SkippedFrame(code.co_name, reason, kind, compilation, location)))
        if kind in ("graph_break", "error", "recompile_limit"):
            self.session.save()

    def _swallowed(self, error: CompilerError) -> tuple[str, str]:
        attempt = self._attempt
        self.session.emit(events.ErrorSwallowed(error.compilation, is_routine=attempt.soft))
        if not attempt.soft:
            return "error", f"the compiler failed with {error.type}"
        if attempt.at_limit:
            return "recompile_limit", "it hit the recompile limit; calls that fit no cache entry run eagerly"
        if attempt.last_break:
            self._worsen("frame_eager")
            if attempt.last_break.obstacle == "loop":
                return "graph_break", "it has a graph break inside a loop"
        return "graph_break", "it has a graph break that Dynamo cannot resume from"

    def _worsen(self, effect: str, obstacle: str = "") -> None:
        assert self._attempt.last_break
        self.session.emit(events.BreakWorsened(self._attempt.last_break.compilation, effect, obstacle))

    def _record(self, message: str, stack: Iterable[Any], effect: str) -> None:
        attempt, session = self._attempt, self.session
        compilation = session.current_compilation()
        function = session.draft.functions[compilation.function] if compilation else None
        found = parse_break(session.shorten(message[:_MAX_TEXT]))
        found.compilation, found.effect = compilation.id if compilation else "", effect
        traced = self._locations(stack) or ([function.location] if function and function.location else [])
        found.stack = [*call_path(session, function.name if function else ""), *traced]
        own = [at for at in found.stack if not is_machinery(at.file)]
        found.location = next(reversed(own or found.stack), None)
        found.stack = own if own[-1:] == found.stack[-1:] else own + found.stack[-1:]
        session.emit(events.BreakMet(found))
        attempt.last_break, attempt.unsupported = found, None

    def _locations(self, stack: Iterable[Any]) -> list[Location]:
        return [self.session.locate(frame.filename, frame.lineno or 0, frame.name) for frame in stack]
