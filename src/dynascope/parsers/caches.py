"""Reads torch's record of a look-up in one of its caches."""

from __future__ import annotations

import json

from dynascope.recording.model import CacheLookup

RECORDS = frozenset(
    f"{cache}_cache_{end}"
    for cache in ("fx_graph", "aotautograd")
    for end in ("hit", "miss", "bypass", "hash")
)


def read_lookup(name: str, payload: str, compilation: str) -> CacheLookup:
    """Older releases name every such record `_hash`, and say inside how it went."""
    facts, (cache, _, outcome) = json.loads(payload), name.partition("_cache_")
    key, reason = (str(facts.get(field) or "") for field in ("key", "cache_bypass_reason"))
    return CacheLookup(cache, str(facts.get("cache_state") or outcome), compilation, key, reason)
