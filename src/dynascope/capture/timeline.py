"""Records when each phase of compilation ran."""

from __future__ import annotations

import threading

from dynascope.builder import events
from dynascope.capture.observer import Observer, TraceRecord
from dynascope.parsers.chromium import Phases

_SHORTEST_SECONDS = 0.005  # torch times dozens of phases in the smallest compilation.


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.phases = Phases(_SHORTEST_SECONDS)


class Timeline(Observer):
    TRACE_KINDS = frozenset({"chromium_event"})

    def start(self) -> None:
        self._thread = _PerThread()

    def on_trace(self, record: TraceRecord) -> None:
        session, compilation = self.session, record.compilation.id if record.compilation else ""
        if (span := self._thread.phases.read(record.payload)) and (span.seconds or session.options.use_cache):
            span.compilation = compilation
            session.emit(events.PhaseTimed(span))
