"""Records what torch's caches answered, and how a missing key differs from the last run's in the folder."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path

from dynascope.analysis.caches import CACHES, identities, keys_of, line_of
from dynascope.analysis.parts import Part
from dynascope.builder import events
from dynascope.capture.observer import Observer, TraceRecord
from dynascope.parsers import caches
from dynascope.recording import Dump, DumpError, load
from dynascope.recording.model import CacheLookup, Compilation
from dynascope.text.names import identifier
from dynascope.text.signals import tolerating

_MOST_CHANGES = 8


class EarlierKeys(dict[tuple[object, ...], list[list[str]]]):
    """By a compilation's identity and the cache."""


class _Asked(Counter[tuple[str, str]]):
    pass


def read_keys(root: Path) -> EarlierKeys:
    """To be called before the folder is cleared."""
    keys = EarlierKeys()
    with tolerating(DumpError):
        part = Part(load(root, details=False))
        asked = {lookup.compilation for lookup in part.recording.cache_lookups}
        for compilation, identity in identities(part).items():
            keys.update(
                {(identity, c): keys_of(part, compilation, c) for c in CACHES if compilation in asked}
            )
    return keys


class CacheKeys(Observer):
    TRACE_KINDS = caches.RECORDS

    def on_trace(self, record: TraceRecord) -> None:
        session, compilation = self.session, record.compilation
        if not session.options.use_cache:  # Every miss would be our own doing.
            return
        lookup = caches.read_lookup(record.kind, record.payload, compilation.id if compilation else "")
        if compilation:
            key = [session.writer.secrets.mask(each) for each in caches.components(record.payload)]
            name = f"records/{identifier(compilation.id)}.{record.kind}.{{}}.json"
            session.emit(
                events.FileMade(name, json.dumps({"components": key}, indent=0), "record", compilation.id)
            )
            self._explain(lookup, compilation, key)
        session.emit(events.CacheAsked(lookup))

    def _explain(self, lookup: CacheLookup, compilation: Compilation, key: list[str]) -> None:
        session, asked = self.session, self.session.shared(_Asked)
        position = asked[compilation.id, lookup.cache]
        asked[compilation.id, lookup.cache] += 1
        if lookup.outcome != "miss" or lookup.reason or not key or not session.shared(EarlierKeys):
            return
        part = Part(Dump(session.root, session.recording))
        earlier = session.shared(EarlierKeys).get((identities(part)[compilation.id], lookup.cache), [])
        if old := next(iter(earlier[position:]), None):
            changes = caches.key_changes(old, key)
            lookup.changes = [change.text for change in changes[:_MOST_CHANGES]]
            lookup.changes = lookup.changes or [
                "nothing changed: the cache does not hold what that run compiled"
            ]
            if changes and changes[0].node:
                lookup.location = line_of(part, compilation, lookup.cache, changes[0], position)
