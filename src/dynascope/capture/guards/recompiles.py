"""Records each recompile with the guards that failed, while the call's arguments are still at hand."""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType
from typing import Any

import torch
from torch._dynamo import convert_frame, eval_frame

from dynascope.capture.callers import call_number, call_path
from dynascope.capture.guards import global_state
from dynascope.capture.guards.check import Rejection, check
from dynascope.capture.observer import Observer, TraceEvent
from dynascope.recording.model import Compilation, GuardFailure, Recompile
from dynascope.text.spelling import spell

MAX_FAILURES = 12
MAX_ENTRIES = 16
"""How many of a function's latest cache entries are held against the call."""


class _Memory:
    """Kept from block to block."""

    def __init__(self) -> None:
        self.settings: dict[str, dict[str, str]] = {}  # The global ones, by compilation.
        self.calls = {0: 0}  # Our numbers for calls, which unlike the process's are the same in every run.


class Recompiles(Observer):
    def start(self) -> None:
        self._memory = self.session.shared(_Memory)
        self.session.patch(convert_frame, "get_and_maybe_log_recompilation_reasons", self._wrap_reasons)
        self.session.patch(convert_frame, "exceeds_recompile_limit", self._wrap_limit)

    def on_trace(self, event: TraceEvent) -> None:
        if event.kind == "dynamo_start" and event.compilation:
            self._memory.settings[event.compilation.id] = global_state.snapshot()

    def _wrap_reasons(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(entries: Any, frame: Any, *args: Any, **kwargs: Any) -> Any:
            with self.session.lock, self.session.attempt("explain a recompile"):
                self._record(entries, frame)
            return original(entries, frame, *args, **kwargs)

        return wrapper

    def _wrap_limit(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            with self.session.lock, self.session.attempt("record a recompile limit"):
                exceeded, setting = result
                if exceeded:
                    self._note_limit(setting)
            return result

        return wrapper

    def _note_limit(self, setting: str) -> None:
        compilation = self.session.current_compilation()
        for recompile in self.session.recording.recompiles[-1:]:
            if compilation and recompile.compilation == compilation.id:
                recompile.hit_limit = True
                recompile.limit = f"{setting} = {getattr(torch._dynamo.config, setting)}"

    def _record(self, entries: Any, frame: Any) -> None:
        session, code, calls = self.session, frame.f_code, self._memory.calls
        compilation = session.current_compilation()
        recompile = Recompile(compilation.id if compilation else "", session.function_for(code).id)
        session.recording.recompiles.append(recompile)
        recompile.call = calls.setdefault(call_number(), len(calls))
        recompile.caller = next(iter(call_path(session, code.co_name)), None)
        if not isinstance(entries, list):  # Older releases pass the head of a linked list.
            entries = eval_frame._debug_get_cache_entry_list(code)
        newest = sorted(entries, key=lambda entry: -(entry.compile_id.frame_compile_id or 0))[:MAX_ENTRIES]
        if newest:
            # The other entries differ from the call for older reasons too.
            scope = frame.f_locals
            held = ((self._reject(entry, code, scope), entry) for entry in newest)
            closest, entry = min(held, key=lambda pair: pair[0].distance)
            recompile.failures = closest.failures[:MAX_FAILURES]
            self._tie_to_recording(recompile.failures, session.compilation_for(entry.compile_id))

    def _reject(self, entry: Any, code: CodeType, scope: dict[str, object]) -> Rejection:
        compilation = self.session.compilation_for(entry.compile_id)
        rejection = check(
            entry, code, scope, self._memory.settings.get(compilation.id) if compilation else None
        )
        # If its guards pass, the backend is all else that torch looks at.
        return rejection or Rejection([GuardFailure("BACKEND_MATCH", str(entry.compile_id), "backend")], 0)

    def _tie_to_recording(self, failures: list[GuardFailure], entry: Compilation | None) -> None:
        """The recorded guards have their lines even where torch itself keeps none."""
        guards = [guard for guard in entry.guards if guard.location] if entry else []
        for failure in failures:
            failure.entry = entry.id if entry else failure.entry
            failure.guard, failure.subject = map(self.session.shorten, (failure.guard, failure.subject))
            if failure.kind == "global_state":
                continue
            same = (guard for guard in guards if guard.code == failure.guard)
            owners = (failure.subject.partition(" and ")[0], failure.subject.rpartition(".")[0])
            alike = (g for owner in owners for g in guards if owner and spell(g.subject).startswith(owner))
            at = next((g.location for g in same), failure.location) or next((g.location for g in alike), None)
            failure.location = at and self.session.locate(at.file, at.line, at.function)
