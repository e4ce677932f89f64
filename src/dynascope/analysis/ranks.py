"""Which ranks compiled something different from the others.

Ranks are first sorted by a cheap fingerprint, so that only one of each sort is loaded in full and compared.
Guards are left out: they differ wherever the rank's number is used, whether or not the graphs do.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from dynascope.analysis.diff import compare
from dynascope.analysis.diff_graphs import code_lines
from dynascope.analysis.difference import Difference
from dynascope.analysis.parts import Part
from dynascope.recording import DumpError

MAX_EXPLAINED = 8


@dataclass
class RankGroup:
    ranks: list[str]
    difference: Difference | None = None  # The first, from the largest group (A) to this one (B).
    also: list[Difference] = field(default_factory=list)  # In collectives and cache hits, if not the first.


def group_ranks(parts: Sequence[Part]) -> list[RankGroup]:
    """Ranks that compiled the same, the largest group first. Empty for a single process."""
    if len(parts) < 2:
        return []
    digests: dict[str, bytes] = {}
    sorts: dict[object, list[Part]] = {}
    compiled = {part: _fingerprint(part, digests) for part in parts}
    for part in parts:
        sorts.setdefault((compiled[part], *_scheduled(part), *_lookups(part).items()), []).append(part)
    majority, *others = sorted(sorts.values(), key=lambda members: -len(members))
    groups = [RankGroup([part.label for part in majority])]
    reference: Part | None = None
    for index, members in enumerate(others):
        group = RankGroup([part.label for part in members])
        found = [*_collectives(majority[0], members[0]), *_cache_hits(majority[0], members[0])]
        if index < MAX_EXPLAINED and compiled[members[0]] != compiled[majority[0]]:
            reference = reference or _in_full(majority[0])
            found[:0] = compare(reference, _in_full(members[0]), guards=False)[:1]
        if not found and (index < MAX_EXPLAINED or compiled[members[0]] == compiled[majority[0]]):
            groups[0].ranks += group.ranks
            continue
        group.difference, group.also = next(iter(found), None), found[1:]
        groups.append(group)
    return groups


def _collectives(a: Part, b: Part) -> Iterator[Difference]:
    """The first that differs. Ranks that disagree here wait for each other for ever."""
    calls = zip_longest(*map(_scheduled, (a, b)), fillvalue=("", "no more collectives"))
    for number, ((function_a, x), (function_b, y)) in enumerate(calls, 1):
        if x != y:
            message = f"collective {number} is another one, which can hang the job"
            yield Difference("collectives", function_b or function_a, message, x, y)
            return


def _scheduled(part: Part) -> list[tuple[str, str]]:
    return [
        (part.name(part.function_of(graph).id), name.removeprefix("torch.ops."))
        for graph in part.recording.graphs
        for name in graph.collectives
    ]


def _cache_hits(a: Part, b: Part) -> Iterator[Difference]:
    """The first compilation that fared differently. A rank that misses keeps the others waiting."""
    old, new = _lookups(a), _lookups(b)
    differing = [key for key in old if key in new and old[key] != new[key]]
    for key in differing[:1]:
        function = b.name(b.compilations[key].function) if key in b.compilations else ""
        message = "torch's caches answered differently"
        yield Difference("caches", function, message, old[key], new[key], count=len(differing))


def _lookups(part: Part) -> dict[str, str]:
    outcomes: dict[str, list[str]] = {}
    for lookup in part.recording.cache_lookups:
        outcomes.setdefault(lookup.compilation, []).append(f"{lookup.cache} {lookup.outcome}")
    return {compilation: ", ".join(each) for compilation, each in outcomes.items()}


def _in_full(part: Part) -> Part:
    try:
        return Part(part.dump.in_full(), part.label)
    except DumpError:  # A running job may have replaced it since.
        return part


def _fingerprint(part: Part, digests: dict[str, bytes]) -> object:
    def digest(path: str) -> bytes:
        text = part.dump.read_text(path) or ""
        if text not in digests:
            digests[text] = hashlib.sha256("\n".join(code_lines(text)).encode()).digest()
        return digests[text]

    recording = part.recording
    return (
        tuple((error.type, part.places.key(error.location)) for error in recording.errors),
        tuple((found.reason, part.places.key(found.location)) for found in recording.breaks),
        tuple((r.function, *(f.subject for f in r.failures[:1])) for r in recording.recompiles),
        tuple(compilation.function for compilation in recording.compilations),
        tuple(digest(s.file) for graph in recording.graphs for s in graph.stages if s.kind == "captured"),
        tuple((s.kind, s.direction) for graph in recording.graphs for s in graph.stages),
        tuple(digest(file.path) for file in recording.files if file.kind == "kernel_source"),
    )
