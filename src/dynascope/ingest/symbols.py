"""Symbolic sizes: where each came from, and the lines that put conditions on it."""

from __future__ import annotations

import re

from dynascope.builder import events
from dynascope.ingest import kept
from dynascope.ingest.process import Compile, Process, handles
from dynascope.ingest.records import Record
from dynascope.parsers.guards import SUBJECT
from dynascope.parsers.sizes import blame
from dynascope.recording.model import Condition, Location, Symbol
from dynascope.text.spelling import spell

_DUCK_SIZED = re.compile(r"GUARD: (\S+) == (\S+) +# duck sizing")


@handles("guard_added_fast", "symbolic_shape_specialization")
def _note(process: Process, record: Record) -> None:
    remember(process, record)
    kept.keep(process, record)


def remember(process: Process, record: Record) -> None:
    if (compile := process.compile_of(record)).is_open:
        compile.symbols.append(record)


def report(process: Process, compile: Compile) -> None:
    """Those of Dynamo's last attempt at the frame."""
    records, compile.symbols = compile.symbols, []
    guards = compile.latest.get("guards")
    symbols: dict[str, Symbol] = {}
    conditions = []
    for record in records:
        with process.reading(record):
            data = record.data
            if record.header.get("attempt") != (guards or records[-1]).header.get("attempt"):
                continue
            if record.kind == "guard_added_fast":
                conditions.append(Condition(str(data["expr"]), *_blame(process, record)))
            elif record.kind == "symbolic_shape_specialization":
                if symbol := symbols.get(data["symbol"]):
                    symbol.pinned = str(data["value"])
                    symbol.sources = list(dict.fromkeys([*symbol.sources, *map(spell, data["sources"])]))
            elif SUBJECT.search(data["source"]):
                name, line = str(data["symbol"]), _blame(process, record)[0]
                symbols.setdefault(name, Symbol(name, [spell(data["source"])], str(data["val"]), line))
    # A symbol's record names its first source only.
    by_source = {symbol.sources[0]: symbol for symbol in symbols.values()}
    for later, first in _DUCK_SIZED.findall(guards.payload) if guards and symbols else ():
        if symbol := by_source.get(spell(first)):
            symbol.sources.append(spell(later))
    process.emit(events.SymbolsSeen(compile.id, list(symbols.values()), conditions))


def _blame(process: Process, record: Record) -> tuple[Location | None, str]:
    traced, running = (process.stack(record.data.get(key) or []) for key in ("user_stack", "stack"))
    return blame(traced, running, process.sources.is_machinery)
