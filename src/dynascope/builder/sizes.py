"""Keeps each compilation's symbols, and traces a recompile on a size to the line that brought it about."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from dynascope.builder import events
from dynascope.builder.draft import Draft
from dynascope.parsers.sizes import SYMBOL, changed_numbers, holds, terms
from dynascope.recording.model import Condition, GuardFailure, Symbol

MOST_CONDITIONS = 64
"""For one symbol. The last is always kept, since that is the one that pins it."""

_EQUAL_SYMBOLS = re.compile(r"Eq\((s\d+), (s\d+)\)")


def set_symbols(draft: Draft, event: events.SymbolsSeen) -> None:
    compilation = draft.changing(draft.compilations[event.compilation])
    compilation.symbols = _with_histories(event.symbols, event.conditions)
    for recompile in draft.recording.recompiles[-1:]:
        if recompile.compilation == compilation.id and compilation.transformed:
            for failure in draft.changing(recompile).failures:
                entry = draft.compilations.get(failure.entry)
                _trace_to_successor(failure, entry.symbols if entry else [], compilation.symbols)


def _with_histories(symbols: Sequence[Symbol], conditions: Sequence[Condition]) -> list[Symbol]:
    by_name = {symbol.name: replace(symbol, conditions=[]) for symbol in symbols}
    for condition in conditions:
        for name in by_name.keys() & SYMBOL.findall(condition.text):
            if condition not in (history := by_name[name].conditions):
                history[MOST_CONDITIONS - 1 :] = [condition]
    # A symbol that was made equal to another goes by that one's name from then on, and shares its fate.
    for condition in reversed(conditions):
        pair = _EQUAL_SYMBOLS.fullmatch(condition.text)
        if pair and all(name in by_name for name in pair.groups()):
            merged, kept = sorted(
                map(by_name.__getitem__, pair.groups()), key=lambda s: s.conditions[-1] != condition
            )
            if merged.conditions[-1] == condition and kept.pinned and condition in kept.conditions[:-1]:
                merged.conditions.append(kept.conditions[-1])
                merged.pinned = kept.pinned
    return list(by_name.values())


def _symbols_of(names: Iterable[str], symbols: Sequence[Symbol]) -> list[Symbol]:
    wanted = set(names)
    return [symbol for symbol in symbols if wanted.intersection(symbol.sources)]


def _blame(failure: GuardFailure, origin: str, conditions: Sequence[Condition]) -> None:
    failure.origin = origin
    for condition in conditions[-1:]:
        if condition.location or condition.made_by == "backend":
            failure.location, failure.made_by = condition.location or failure.location, condition.made_by


def trace_to_entry(failure: GuardFailure, symbols: Sequence[Symbol]) -> None:
    """Fills in what the symbols of the entry that rejected the call tell of why it did."""
    if failure.location is None:  # torch's comment on an equality names no line.
        failure.location = next((s.location for s in _symbols_of(terms(failure), symbols)), None)
    if failure.origin == "condition":
        given = terms(failure)
        involved = _symbols_of(given, symbols)
        values = {s.name: given[source] for s in involved for source in s.sources if source in given}
        broken = [c for symbol in involved for c in symbol.conditions if holds(c.text, values) is False]
        _blame(failure, "condition", broken[:1])
    elif not failure.origin:
        for symbol in _symbols_of(changed_numbers(failure), symbols):
            if symbol.pinned:
                _blame(failure, "pinned", symbol.conditions)


def _excluding(symbols: Sequence[Symbol], changed: Mapping[str, tuple[str, str]]) -> list[Condition]:
    """The conditions on these symbols that the old sizes do not meet."""
    pairs = (
        (symbol.name, changed[name][0]) for symbol in symbols for name in symbol.sources if name in changed
    )
    values = {name: int(old) for name, old in pairs if old.isdecimal()}
    return [each for symbol in symbols for each in symbol.conditions if holds(each.text, values) is False]


def _trace_to_successor(failure: GuardFailure, before: Sequence[Symbol], after: Sequence[Symbol]) -> None:
    """The new compilation shows whether the size could be made dynamic."""
    changed = changed_numbers(failure)
    if not changed or failure.origin == "zero_one":
        return
    symbols = _symbols_of(changed, after)
    if pinned := [symbol for symbol in symbols if symbol.pinned]:
        _blame(failure, "pinned", pinned[0].conditions)
    elif failure.origin != "pinned" and (broken := _excluding(symbols, changed)):
        _blame(failure, "condition", broken[:1])  # Even if dynamic, the two calls could not share a graph.
    elif failure.origin != "pinned":
        failure.origin = "not_yet_dynamic" if symbols else "static"
    elif symbols and failure.made_by != "operator":
        failure.origin = "condition"  # A test for one value, which this call has not passed.
    elif symbols:
        shared = (name for symbol in _symbols_of(changed, before) for name in symbol.sources)
        is_shared = any(name not in changed and ".stride()" not in name for name in shared)
        failure.origin = "shared_symbol" if is_shared else "not_yet_dynamic"
