"""The course of `dynascope.compare`: eager, the entry in use, a fresh compilation, then the timings."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from torch._dynamo.exc import TorchDynamoException

from dynascope.builder import events
from dynascope.capture.guards.recompiles import on_request
from dynascope.capture.listeners import unrecorded
from dynascope.capture.session import Session
from dynascope.numerics import Incomparable, fresh
from dynascope.numerics.branches import TracedLines
from dynascope.numerics.cached import LoadedGraphs
from dynascope.numerics.composition import composition_finding
from dynascope.numerics.discovery import Discovery
from dynascope.numerics.frozen import frozen_draws
from dynascope.numerics.observer import Numerics
from dynascope.numerics.reach import MOST_VALUES
from dynascope.numerics.reference import Reference
from dynascope.numerics.rewriting import rewriting_findings
from dynascope.numerics.stale import stale_cache_finding, stale_finding
from dynascope.numerics.watch import Host
from dynascope.numerics.whole_call import Outcome, WholeCall
from dynascope.recording.model import CallBenchmark, Finding, NumericsCheck


class Comparing:
    def __init__(self, given: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._given = given
        self._function, self._context = fresh.uncompiled(given)
        self._name = getattr(self._function, "__qualname__", type(self._function).__name__)
        self._reference = Reference(WholeCall(self._function, args, kwargs))
        self._whole = NumericsCheck("", calls=1)

    def run(
        self, session: Session
    ) -> tuple[list[Finding], list[Finding], list[NumericsCheck], CallBenchmark]:
        observer = next(each for each in session.observers if isinstance(each, Numerics))
        reference, call, marks = self._reference, self._reference.call, observer.so_far()
        report = partial(observer.report, check=self._whole, call=1)
        with observer.host.paused() if observer.host else nullcontext(), fresh.without_compiling() as missed:
            used = call.outcome(self._given, may_compile=False)
        entries, traced, lowered = fresh.latest_entries(), TracedLines(), LoadedGraphs()
        with on_request(session), fresh.compiled_afresh(self._function, self._context) as compiled:
            with nullcontext(observer.host) if observer.host else observer.checking() as host:
                with traced.noting(), lowered.noting():
                    new = call.outcome(compiled)
                self._raise_if_hopeless(new)
                stale = None
                with host.paused():
                    frozen = frozen_draws(reference, compiled, new)
                if frozen:  # Each compilation then keeps its own numbers, so no entry is staler than another.
                    report(frozen)
                else:
                    is_explained = any(found.stage == "captured" for found in observer.since(marks)[0])
                    with self._noting("its captured graphs"):
                        for found in rewriting_findings(reference, compiled, host, new, traced):
                            if not (is_explained and found.kind == "divergence"):
                                report(found)
                    stale = self._in_use(used, new, fresh.graph_pairs(entries))
                findings, _, checks = observer.since(marks)
                if not (stale or findings) and (odd := self._as_a_whole(compiled, host, new, checks)):
                    report(odd)
                self._file_notes(session)
            if reference.outcome.error and not (stale or observer.since(marks)[0]):
                raise reference.outcome.error
            timings = self._time(compiled, host, new, session)
        will_compile = (missed or not self._context) and not observer.since(marks)[0]
        if lowered and (will_compile or stale):
            stale = self._from_disk(new, lowered) or stale
        if stale:
            report(stale)
        session.save()
        return *observer.since(marks), timings

    def _in_use(self, used: Outcome, new: Outcome, graphs: list[tuple[Any, Any]]) -> Discovery | None:
        with self._noting("the cache entry in use"):
            stale = stale_finding(self._reference, used, new, graphs)
            if used.unseen and not stale:
                raise Incomparable(used.unseen)
            return stale
        return None

    def _as_a_whole(
        self, compiled: Callable[..., Any], host: Host, new: Outcome, checks: list[NumericsCheck]
    ) -> Discovery | None:
        if self._whole.notes:
            return None
        are_right = not any(check.notes for check in checks)
        with host.paused():
            return composition_finding(self._reference, compiled, host, new, graphs_are_right=are_right)

    def _file_notes(self, session: Session) -> None:
        if not self._reference.call.state.scene.is_whole:
            self._whole.notes.append(f"not compared: the objects in reach past the nearest {MOST_VALUES}")
        if self._whole.notes:
            session.emit(events.CheckBegan(self._whole))

    def _time(
        self, compiled: Callable[..., Any], host: Host, new: Outcome, session: Session
    ) -> CallBenchmark:
        if new.error or self._reference.outcome.error:
            return CallBenchmark(self._name)
        with host.paused():
            timings = self._reference.call.time(compiled, self._name)
        session.emit(events.CallTimed(timings))
        return timings

    def _from_disk(self, new: Outcome, lowered: LoadedGraphs) -> Discovery | None:
        """The program compiles, or has compiled, with torch's caches. A check goes past them."""
        with (
            unrecorded(),
            fresh.compiled_afresh(self._function, self._context) as compiled,
            (loaded := LoadedGraphs()).noting(),
            suppress(Incomparable),
        ):
            cached = self._reference.call.outcome(compiled)
            return stale_cache_finding(self._reference, cached, new, (loaded, lowered))
        return None

    def _raise_if_hopeless(self, new: Outcome) -> None:
        """What cannot be compiled fails as it would in the program, or as eager does."""
        for error in (new.error, new.backward_error):
            if isinstance(error, TorchDynamoException):
                raise self._reference.outcome.error or error

    @contextmanager
    def _noting(self, what: str) -> Iterator[None]:
        try:
            yield
        except Incomparable as reason:
            self._whole.notes.append(f"{self._name} was not compared with {what}: {reason}")
