"""When each phase of compilation ran."""

from __future__ import annotations

import json

from dynascope.builder import events
from dynascope.ingest.process import Depth, Process, handles
from dynascope.ingest.records import Record
from dynascope.parsers.chromium import Phases


@handles("chromium_event", depth=Depth.ALL)
def _note_event(process: Process, record: Record) -> None:
    if span := process.state(Phases).read(json.loads(record.payload)):
        compile = process.compiles.get(record.compile_id)
        span.compilation = compile.id if compile else ""
        process.emit(events.PhaseTimed(span))


def finish(process: Process) -> None:
    for span in process.state(Phases).unfinished():
        process.emit(events.PhaseTimed(span))
