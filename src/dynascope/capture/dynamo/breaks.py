"""Records graph breaks, the frames that Dynamo gave up on, and the compiler's errors.

They share one observer because an exception's meaning shows only later: the same `Unsupported` may end as a
break that resumes, as a frame that runs eagerly, or as an error in the user's hands.

Only functions that call nothing back are wrapped: Dynamo inspects the stack above its own entry points.
"""

from __future__ import annotations

import inspect
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from torch._dynamo import exc, symbolic_convert
from torch._dynamo import types as dynamo_types
from torch._guards import TracingContext

from dynascope.capture.callers import call_path, is_machinery, torch_caller
from dynascope.capture.dynamo.outcomes import parse_break, skip_reason
from dynascope.capture.observer import Observer, TraceEvent
from dynascope.capture.sources import outside_torch
from dynascope.recording import Location
from dynascope.recording.model import CompilerError, GraphBreak, SkippedFrame

_MAX_TEXT = 20_000


class _Attempt(threading.local):
    """What this thread's present compilation has met."""

    unsupported: tuple[str, list[Any]] | None = None  # The latest complaint and its stack, until it is used.
    last_break: GraphBreak | None = None
    error: CompilerError | None = None
    failed = ""  # The id of the function that `error` is about.
    soft = False  # Whether `error` is one that Dynamo swallows unless it is told to make a single graph.
    at_limit = False


class Breaks(Observer):
    def start(self) -> None:
        self._attempt = _Attempt()
        self._skipped: set[tuple[str, int, str, str]] = set()
        translator = symbolic_convert.InstructionTranslatorBase
        self._after(
            translator if hasattr(translator, "log_graph_break") else symbolic_convert,
            "log_graph_break",
            self._logged,
        )
        self._after(exc.Unsupported, "__init__", self._raised)
        self._after(exc.RestartAnalysis, "__init__", self._restarted)
        self._after(dynamo_types.ConvertFrameReturn, "__init__", self._returned)

    def _after(self, owner: object, name: str, callback: Callable[[dict[str, Any], FrameType], None]) -> None:
        """Call back with the arguments and the caller's frame whenever `owner.name` has run."""

        def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
            signature = inspect.signature(original)

            def wrapper(*args: Any, **kwargs: Any) -> Any:
                repeated = getattr(kwargs.get("exc"), "logged", False)  # torch logs an exception only once.
                result = original(*args, **kwargs)
                if not repeated:
                    with self.session.lock, self.session.attempt("record a graph break or a skipped frame"):
                        callback(signature.bind(*args, **kwargs).arguments, torch_caller())
                return result

            return wrapper

        with self.session.attempt(f"watch {name}"):
            self.session.patch(owner, name, wrap)

    def on_trace(self, event: TraceEvent) -> None:
        if event.kind == "dynamo_start":
            vars(self._attempt).clear()
        elif event.kind.endswith("compilation_metrics") and event.data.get("fail_type"):
            self._failed(event)

    def _raised(self, arguments: dict[str, Any], caller: FrameType) -> None:
        error, cause = arguments["self"], sys.exc_info()[1]
        message = error.msg
        if (
            isinstance(cause, exc.Unsupported)
            and "GenericContextWrappingVariable" in message.partition("\n")[0]
        ):
            error, message = cause, f"{cause.msg}\n{message}"  # Older releases drop the break itself.
        self._attempt.unsupported = (message, list(error.real_stack or ()))

    def _logged(self, arguments: dict[str, Any], caller: FrameType) -> None:
        message = arguments.get("reason", "")
        stack = arguments.get("user_stack") or getattr(arguments.get("exc"), "real_stack", None)
        if message.startswith("STORE_ATTR-caused") and self._attempt.unsupported:
            message, stack = self._attempt.unsupported
        effect = {"step": "rest_eager", "run": "frame_eager"}.get(caller.f_code.co_name, "resumed")
        self._record(message, stack or TracingContext.extract_stack(), effect)

    def _restarted(self, arguments: dict[str, Any], caller: FrameType) -> None:
        """Older releases do not log a break after which the rest of the function runs eagerly."""
        stepping = caller.f_back and caller.f_back.f_code.co_name == "step"
        if (
            stepping
            and isinstance(arguments["self"], exc.SpeculationRestartAnalysis)
            and self._attempt.unsupported
        ):
            self._record(*self._attempt.unsupported, "rest_eager")

    def _failed(self, event: TraceEvent) -> None:
        attempt, error = self._attempt, sys.exc_info()[1]
        forward = event.kind == "compilation_metrics"
        message = self.session.shorten(str(event.data.get("fail_reason") or ""))
        stack = list(getattr(error, "real_stack", None) or ())
        attempt.at_limit = forward and bool(re.match(r"\w+_limit reached|Dynamo \w+ limit exceeded", message))
        attempt.soft = forward and isinstance(error, (exc.Unsupported, exc.UserError))
        if attempt.soft and not attempt.at_limit:
            if not getattr(error, "logged", False) and (attempt.unsupported or not attempt.last_break):
                self._record(*(attempt.unsupported or (message, stack)), "error")
            if attempt.last_break:
                attempt.last_break.effect = "error"
                message = attempt.last_break.reason
        compilation = event.compilation
        function = self.session.recording.function(compilation.function) if compilation else None
        attempt.failed = function.id if function else ""
        attempt.error = CompilerError(
            type=event.data["fail_type"],
            message=message.partition("\nfrom user code:")[0].partition("\nSet TORCH")[0].strip()[:_MAX_TEXT],
            compilation=compilation.id if compilation else "",
            location=outside_torch(self._locations(stack)) or (function.location if function else None),
            traceback=self.session.shorten("".join(traceback.format_exception(error)))[-_MAX_TEXT:]
            if error
            else "",
        )
        attempt.error.location = attempt.error.location or next(iter(call_path(self.session, "")), None)
        self.session.recording.errors.append(attempt.error)
        self.session.save()

    def _returned(self, arguments: dict[str, Any], caller: FrameType) -> None:
        """Dynamo hands a frame back, with new code or without."""
        attempt = self._attempt
        if arguments.get("guarded_code") is not None:
            return
        scope = caller.f_locals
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
            current = session.current_compilation()
            compilation = current.id if current else ""
            kind, reason = skip_reason(code, scope, arguments.get("skip_reason") or "", sys.exc_info()[1])
            if kind == "graph_break" and attempt.last_break:
                attempt.last_break.effect, attempt.last_break.obstacle = "frame_eager", "loop"
        key = (code.co_filename, code.co_firstlineno, code.co_name, kind)
        if kind and key not in self._skipped:
            self._skipped.add(key)
            location = self.session.locate(code.co_filename, code.co_firstlineno, code.co_name)
            self.session.recording.skips.append(
                SkippedFrame(code.co_name, reason, kind, compilation, location)
            )
        if kind in ("graph_break", "error", "recompile_limit"):
            self.session.save()

    def _swallowed(self, error: CompilerError) -> tuple[str, str]:
        attempt, errors = self._attempt, self.session.recording.errors
        if not attempt.soft:
            error.suppressed = True
            return "error", f"the compiler failed with {error.type}"
        errors[:] = [other for other in errors if other is not error]
        if attempt.at_limit:
            return "recompile_limit", "it hit the recompile limit; calls that fit no cache entry run eagerly"
        if attempt.last_break:
            attempt.last_break.effect = "frame_eager"
            if attempt.last_break.obstacle == "loop":
                return "graph_break", "it has a graph break inside a loop"
        return "graph_break", "it has a graph break that Dynamo cannot resume from"

    def _record(self, message: str, stack: Iterable[Any], effect: str) -> None:
        attempt, session = self._attempt, self.session
        compilation = session.current_compilation()
        function = session.recording.function(compilation.function) if compilation else None
        found = parse_break(session.shorten(message[:_MAX_TEXT]))
        found.compilation, found.effect = compilation.id if compilation else "", effect
        traced = self._locations(stack) or ([function.location] if function and function.location else [])
        found.stack = [*call_path(session, function.name if function else ""), *traced]
        own = [at for at in found.stack if not is_machinery(at.file)]
        found.location = next(reversed(own or found.stack), None)
        found.stack = own if own[-1:] == found.stack[-1:] else own + found.stack[-1:]
        session.recording.breaks.append(found)
        attempt.last_break, attempt.unsupported = found, None

    def _locations(self, stack: Iterable[Any]) -> list[Location]:
        return [self.session.locate(frame.filename, frame.lineno or 0, frame.name) for frame in stack]
