"""Records each recompile with the guards that failed, while the call's arguments are still at hand."""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

import torch
from torch._dynamo import eval_frame

from dynascope.builder import events
from dynascope.capture.callers import call_number, call_path
from dynascope.capture.guards import global_state, owners, placements
from dynascope.capture.guards.check import Outcome, check
from dynascope.capture.observer import Observer, TraceRecord
from dynascope.capture.session import Session
from dynascope.recording.model import Compilation, Graph, GuardFailure, Recompile
from dynascope.text.literals import blanked
from dynascope.text.spelling import spell
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call

RETIRED = "dynascope.compare has ended"
MAX_FAILURES = 12
MAX_ENTRIES = 16
"""How many of a function's latest cache entries are held against the call."""


class _Memory:
    """Kept from block to block."""

    def __init__(self) -> None:
        self.calls = {0: 0}  # Our numbers for calls, which unlike the process's are the same in every run.
        self.owners: dict[str, owners.Owners] = {}  # By torch's id of the compilation.
        self.placements: dict[str, dict[str, placements.Layout]] = {}  # By ours.


class _Asking(threading.local):
    verdicts: dict[int, Any] | None = None  # By the id of the guards, while torch looks for its reasons.


class _OnRequest(threading.local):
    is_so = False


@contextmanager
def on_request(session: Session) -> Iterator[None]:
    """What this thread compiles inside was asked for by `compare`, and is no recompile of the program's."""
    state = session.shared(_OnRequest)
    outer, state.is_so = state.is_so, True
    try:
        yield
    finally:
        state.is_so = outer


def _varied(failures: list[GuardFailure]) -> list[GuardFailure]:
    """A change that shows in every layer must not crowd out the others. Two show its pattern."""
    seen: Counter[tuple[str, str]] = Counter()

    def is_repeat(failure: GuardFailure) -> bool:
        seen[key := (failure.kind, re.sub(r"\d+", "", failure.subject))] += 1
        return seen[key] > 2

    return sorted(failures, key=is_repeat)


class Recompiles(Observer):
    TRACE_KINDS = frozenset({"dynamo_start"})

    def start(self) -> None:
        self._memory = self.session.shared(_Memory)
        self._asking = _Asking()
        self.session.around(hooks.RECOMPILE_REASONS, self._follow_reasons)
        self.session.before(hooks.COMPILE_FRAME, "note a frame's objects", self._note_objects)
        self.session.after(hooks.CHECK_GUARDS, "keep torch's verdict", self._keep_verdict)
        self.session.after(hooks.RECOMPILE_LIMIT, "record a recompile limit", self._note_limit)

    def on_trace(self, record: TraceRecord) -> None:
        if record.compilation:
            self.session.emit(events.SettingsSeen(record.compilation.id, global_state.snapshot()))

    def on_graph(self, graph: Graph, gm: Any, example_inputs: list[Any]) -> None:
        self._memory.placements[graph.compilation] = placements.of_inputs(gm, example_inputs)

    def _note_objects(self, call: Call) -> None:
        self._memory.owners[str(call["compile_id"])] = owners.remember(call["locals"] or {})

    def _note_limit(self, call: Call) -> None:
        exceeded, setting = call.result
        if exceeded:
            limit = f"{setting} = {getattr(torch._dynamo.config, setting)}"
            self.session.emit(events.LimitHit(self.session.current_id(), limit))

    def _keep_verdict(self, call: Call) -> None:
        if self._asking.verdicts is not None:
            self._asking.verdicts[id(call.args[0])] = call.result

    def _follow_reasons(self, call: Call) -> Iterator[None]:
        outer, verdicts = self._asking.verdicts, dict[int, Any]()
        self._asking.verdicts = verdicts
        yield
        self._asking.verdicts = outer
        if self.session.shared(_OnRequest).is_so:
            return
        with self.session.lock, self.session.attempt("explain a recompile"):  # Also if torch forbids it.
            self._record(call, verdicts)

    def _record(self, call: Call, verdicts: dict[int, Any]) -> None:
        session, frame, calls = self.session, call["frame"], self._memory.calls
        recompile = Recompile(session.current_id(), session.function_for(frame.f_code).id)
        with session.attempt("explain a recompile"):
            recompile.call = calls.setdefault(call_number(), len(calls))
            recompile.caller = next(iter(call_path(session, frame.f_code.co_name)), None)
            if not self._explain(recompile, call.args[0], frame, verdicts):
                return
        session.emit(events.Recompiled(recompile))

    def _explain(self, recompile: Recompile, entries: Any, frame: Any, verdicts: dict[int, Any]) -> bool:
        """False if the frame's only entries were those of `compare`."""
        session, code = self.session, frame.f_code
        if not isinstance(entries, list):  # Older releases pass the head of a linked list.
            entries = eval_frame._debug_get_cache_entry_list(code)
        own = [
            entry for entry in entries if getattr(entry.guard_manager, "invalidation_reason", "") != RETIRED
        ]
        newest = sorted(own, key=lambda entry: -(entry.compile_id.frame_compile_id or 0))[:MAX_ENTRIES]
        if newest:
            # The other entries differ from the call for older reasons too.
            scope = frame.f_locals
            held = (
                (self._reject(entry, code, scope, verdicts.get(id(entry.guard_manager))), entry)
                for entry in newest
            )
            closest, entry = min(held, key=lambda pair: pair[0].distance)
            compilation = session.compilation_for(entry.compile_id)
            before = self._memory.placements.get(compilation.id, {}) if compilation else {}
            failures = placements.restate(closest.failures, before, entry.guard_manager, scope)
            recompile.failures = _varied(failures)[:MAX_FAILURES]
            owners.name_instances(
                recompile.failures, self._memory.owners.get(str(entry.compile_id), {}), scope
            )
            owners.name_scheduler(recompile.failures, entry.guard_manager, scope)
            self._tie_to_recording(recompile.failures, compilation)
        return bool(own or not entries)

    def _reject(self, entry: Any, code: CodeType, scope: dict[str, object], verdict: Any) -> Outcome:
        compilation = self.session.compilation_for(entry.compile_id)
        settings = compilation.settings if compilation else None
        outcome = check(entry, code, scope, settings, verdict)
        if outcome.failures:
            return outcome
        if outcome.unread:  # torch's own check has raised.
            return Outcome([GuardFailure("an exception", kind="unread", subject=" or ".join(outcome.unread))])
        # If its guards pass, the backend is all else that torch looks at.
        return Outcome([GuardFailure("BACKEND_MATCH", str(entry.compile_id), "backend")])

    def _tie_to_recording(self, failures: list[GuardFailure], entry: Compilation | None) -> None:
        """The recorded guards have their lines even where torch itself keeps none."""
        guards = [guard for guard in entry.guards if guard.location] if entry else []
        for failure in failures:
            failure.entry = entry.id if entry else failure.entry
            failure.guard, failure.subject = map(self.session.shorten, (failure.guard, failure.subject))
            if failure.kind == "global_state":
                continue
            same = (guard for guard in guards if guard.code == failure.guard)
            bare = blanked(failure.subject)
            owners = [
                failure.subject[: len(part)] for part in (bare.partition(" and ")[0], bare.rpartition(".")[0])
            ]
            alike = (g for owner in owners for g in guards if owner and spell(g.subject).startswith(owner))
            at = next((g.location for g in same), failure.location) or next((g.location for g in alike), None)
            failure.location = at and self.session.locate(at.file, at.line, at.function)
