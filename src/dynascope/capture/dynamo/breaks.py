"""Records graph breaks, the frames that Dynamo gave up on, and the compiler's errors.

They share one observer because an exception's meaning shows only later: the same `Unsupported` may end as a
break that resumes, as a frame that runs eagerly, or as an error in the user's hands.
"""

from __future__ import annotations

import re
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

import torch
from torch._dynamo import exc
from torch._guards import TracingContext

from dynascope.builder import events
from dynascope.capture.callers import call_path, is_machinery, torch_caller
from dynascope.capture.dynamo.errors import LONGEST_TEXT, printed, record_error
from dynascope.capture.dynamo.skips import skip_reason
from dynascope.capture.dynamo.values import failure_reader, tested_tensor
from dynascope.capture.fx.digests import describe_globals
from dynascope.capture.guards import static
from dynascope.capture.observer import Observer, TraceRecord
from dynascope.parsers.breaks import DEPENDS_ON_DATA, parse_break
from dynascope.recording import Location
from dynascope.recording.model import CompilerError, GraphBreak, RuntimeValue, SkippedFrame
from dynascope.recording.stacks import outside_torch
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call

_TASK = "record a graph break or a skipped frame"
_GIVEN_UP = ("graph_break", "error", "recompile_limit")


class _Attempt(threading.local):
    """What this thread's present compilation has met."""

    unsupported: tuple[str, list[Any]] | None = None  # The latest complaint and its stack, until it is used.
    last_break: GraphBreak | None = None
    error: CompilerError | None = None
    failed = ""  # The id of the function that `error` is about.
    soft = False  # Whether `error` is one that Dynamo swallows unless it is told to make a single graph.
    at_limit = False
    enclosing = ""  # This and the next are of the latest complaint.
    tested: Sequence[RuntimeValue] = ()
    partial_graph = ""
    gradient_of: Sequence[str] = ()  # The stack of the operator whose gradient was traced last.


class Breaks(Observer):
    TRACE_KINDS = frozenset({"dynamo_start", "compilation_metrics", "bwd_compilation_metrics"})

    def start(self) -> None:
        self._attempt = _Attempt()
        self.session.around(hooks.LOG_BREAK, self._follow_logging)
        self.session.after(hooks.UNSUPPORTED, _TASK, self._raised)
        self.session.after(hooks.RESTART, _TASK, self._restarted)
        self.session.after(hooks.FRAME_RETURNED, _TASK, self._returned)
        self.session.before(hooks.DROP_GRAPH, "keeping a partial graph", self._dropping)
        self.session.around(hooks.TRACE_GRADIENT, self._follow_gradient)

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
        if whole := hooks.TRACING_WHOLE.above(sys._getframe()):
            self._attempt.enclosing = str(whole.f_locals["description"])
        elif not isinstance(cause, exc.Unsupported):  # Or else it only says why that one cannot resume.
            self._attempt.enclosing = ""
        self._attempt.enclosing = getattr(cause, "_hop_name", None) or self._attempt.enclosing
        if message.startswith("Data-dependent branching"):
            self._attempt.tested = tested_tensor(self.session)

    def _dropping(self, call: Call) -> None:
        output, error = call["self"], sys.exc_info()[1]
        if error is None or isinstance(error, (exc.RestartAnalysis, exc.SkipFrame, exc.ShortenTraceback)):
            return
        tracer = output.root_tx
        must_raise = tracer and (tracer.one_graph or getattr(tracer, "error_on_graph_break", False))
        if must_raise or not isinstance(error, (exc.Unsupported, exc.UserError)):
            graph = output.tracers[0].graph
            if any(node.op.startswith("call_") for node in graph.nodes):
                self._attempt.partial_graph = graph.python_code("self", verbose=True).src

    def _follow_gradient(self, call: Call) -> None:
        self._attempt.gradient_of = call["stack"]

    def _logged(self, call: Call, caller: FrameType) -> None:
        message = call["reason"] or ""
        stack = call["user_stack"] or getattr(call["exc"], "real_stack", None)
        self._attempt.enclosing = getattr(call["exc"], "_hop_name", None) or self._attempt.enclosing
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
        attempt.enclosing = getattr(error, "_hop_name", None) or attempt.enclosing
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
        text, traced = printed(error), self._locations(stack)
        if not traced and "in _engine_run_backward" in text:
            traced = self.session.parse_stack("".join(attempt.gradient_of))
        location = outside_torch(traced) or (function.location if function else None)
        location = location or next(iter(call_path(self.session, "")), None)
        attempt.error = CompilerError(
            record.data["fail_type"], message, compilation.id if compilation else ""
        )
        attempt.error.location, attempt.error.exporting = location, torch.compiler.is_exporting()
        record_error(self.session, attempt.error, text, traced, attempt.partial_graph)
        attempt.partial_graph = ""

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
            skip = SkippedFrame(code.co_name, reason, kind, compilation, location)
            if kind in _GIVEN_UP:
                skip.globals = describe_globals(
                    code, scope["frame"].f_globals if "frame" in scope else _globals()
                )
            session.emit(events.FrameSkipped(skip))
        if kind in _GIVEN_UP:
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
        found = parse_break(session.shorten(message[:LONGEST_TEXT]))
        found.compilation, found.effect = compilation.id if compilation else "", effect
        traced = self._locations(stack) or ([function.location] if function and function.location else [])
        found.stack = [*call_path(session, function.name if function else ""), *traced]
        own = [at for at in found.stack if not is_machinery(at.file)]
        found.location = next(reversed(own or found.stack), None)
        found.stack = own if own[-1:] == found.stack[-1:] else own + found.stack[-1:]
        found.enclosing, found.training = found.enclosing or attempt.enclosing, _is_training()
        if DEPENDS_ON_DATA.search(found.reason):
            failure_reader(session).explain_break(found, f"{message}\n{printed(sys.exc_info()[1])}")
        if found.reason.startswith("Data-dependent branching") and not found.condition:
            found.values = list(attempt.tested or tested_tensor(session))
        session.emit(events.BreakMet(found))
        attempt.last_break, attempt.unsupported, attempt.enclosing, attempt.tested = found, None, "", ()

    def _locations(self, stack: Iterable[Any]) -> list[Location]:
        return [self.session.locate(frame.filename, frame.lineno or 0, frame.name) for frame in stack]


def _globals() -> dict[str, object]:
    frame = hooks.COMPILING_FRAME.above(sys._getframe())
    return frame.f_locals["globals"] or {} if frame else {}


def _is_training() -> bool:
    frame = hooks.COMPILING_FRAME.above(sys._getframe())
    module = (frame.f_locals["locals"] or {}).get("self") if frame else None
    is_module = issubclass(type(module), torch.nn.Module)
    return is_module and static.optional(module, "training") is True and torch.is_grad_enabled()
