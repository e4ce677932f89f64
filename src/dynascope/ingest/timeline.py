"""When each phase of compilation ran, from torch's chromium events."""

from __future__ import annotations

import json
import math
from typing import Any

from dynascope.builder import events
from dynascope.ingest.process import Depth, Process, handles
from dynascope.ingest.records import Record
from dynascope.recording.model import Span

_MOST_DETAILS = 8  # An event with more repeats the metrics, or a cache's record.
_LONGEST_DETAIL = 200


class _Phases:
    def __init__(self) -> None:
        self.open: dict[str, list[tuple[float, str]]] = {}  # The start and torch's compile id, by name.
        self.latest = 0.0


@handles("chromium_event", depth=Depth.ALL)
def _note_event(process: Process, record: Record) -> None:
    event, phases = json.loads(record.payload), process.state(_Phases)
    name, time = str(event["name"]), float(event["ts"]) / 1e6
    if not math.isfinite(time):
        raise ValueError(time)
    phases.latest = max(phases.latest, time)
    if event["ph"] == "B":
        phases.open.setdefault(name, []).append((time, record.compile_id))
    elif event["ph"] != "E":
        _emit(process, name, time, time, record.compile_id, event.get("args") or {})
    elif phases.open.get(name):
        start, torch_id = phases.open[name].pop()
        _emit(process, name, start, time, torch_id, event.get("args") or {})


def finish(process: Process) -> None:
    """A job that hung or was killed leaves the phases that it was in."""
    phases = process.state(_Phases)
    for name, starts in phases.open.items():
        for start, torch_id in starts:
            _emit(process, name, start, phases.latest, torch_id, {"unfinished": "the log stops here"})


def _emit(
    process: Process, name: str, start: float, end: float, torch_id: str, facts: dict[str, Any]
) -> None:
    compile = process.compiles.get(torch_id)
    texts = (
        (key, str(value))
        for key, value in facts.items()
        if key != "compile_id" and len(facts) <= _MOST_DETAILS
    )
    details = {key: text for key, text in texts if len(text) <= _LONGEST_DETAIL}
    span = Span(
        name, round(start, 6), round(max(end - start, 0.0), 6), compile.id if compile else "", details
    )
    process.emit(events.PhaseTimed(span))
