"""How each graph fared in torch's caches, and the keys that a dump holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dynascope.analysis.difference import Difference
from dynascope.analysis.parts import Part
from dynascope.analysis.places import Place, path_parts
from dynascope.parsers.caches import KeyChange, components, key_changes
from dynascope.recording.model import CacheLookup, Compilation, Location

CACHES = {"aotautograd": "AOTAutograd", "fx_graph": "Inductor"}
_WORST_FIRST = ("bypass", "miss", "hit")


@dataclass
class CacheAnswer:
    function: str
    compilation: str
    outcome: str  # The worst of its look-ups.
    outcomes: list[str]  # Each cache's, where they differ.
    reasons: list[str]
    changes: list[str]
    place: Place | None
    ranks: list[str]


def cache_answers(parts: Sequence[Part]) -> list[CacheAnswer]:
    answers: dict[object, CacheAnswer] = {}
    for part in parts:
        grouped: dict[str, list[CacheLookup]] = {}
        for lookup in part.recording.cache_lookups:
            grouped.setdefault(lookup.compilation, []).append(lookup)
        for answer in (_answer(part, *each) for each in grouped.items()):
            known = answers.setdefault((answer.compilation, answer.outcome, *answer.reasons), answer)
            known.ranks += [part.label] * bool(part.label)
    return sorted(answers.values(), key=lambda each: (not each.changes, _rank(each.outcome)))


def _rank(outcome: str) -> int:
    return _WORST_FIRST.index(outcome) if outcome in _WORST_FIRST else 0


def _answer(part: Part, id: str, lookups: list[CacheLookup]) -> CacheAnswer:
    function = part.function(part.compilations[id].function if id in part.compilations else "")
    outcomes = {f"{CACHES.get(each.cache, each.cache)} {each.outcome}": each.outcome for each in lookups}
    explained = sorted((each for each in lookups if each.changes), key=lambda each: each.cache != "fx_graph")
    return CacheAnswer(
        function=part.name(function.id) or "a graph of no function",
        compilation=id,
        outcome=min(outcomes.values(), key=_rank),
        outcomes=list(outcomes) if len(set(outcomes.values())) > 1 else [],
        reasons=list(dict.fromkeys(each.reason for each in lookups if each.reason)),
        changes=explained[0].changes if explained else [],
        place=part.places.maybe(
            next((each.location for each in explained if each.location), function.location)
        ),
        ranks=[],
    )


def identities(part: Part) -> dict[str, tuple[object, ...]]:
    """For each compilation, what it goes by in another run of the program."""
    seen: Counter[object] = Counter()
    found: dict[str, tuple[object, ...]] = {}
    for compilation in part.recording.compilations:
        function = part.origin(compilation.function)
        name = (
            compilation.label or function.name,
            path_parts(function.location.file)[-1:] if function.location else (),
        )
        seen[name] += 1
        found[compilation.id] = (*name, seen[name])
    return found


def keys_of(part: Part, compilation: str, cache: str) -> list[list[str]]:
    """The components of each look-up, in order."""
    files = (
        file for file in part.recording.files if file.kind == "record" and file.compilation == compilation
    )
    return [
        components(part.dump.read_text(file.path) or "") for file in files if f".{cache}_cache_" in file.path
    ]


def line_of(
    part: Part, compilation: Compilation, cache: str, change: KeyChange, position: int
) -> Location | None:
    """Inductor's keys are of the forward graph, then the backward; AOTAutograd's, of the captured one."""
    kinds = ["captured"] if cache == "aotautograd" else ["forward", "backward"][position : position + 1]
    graphs = (part.graphs[name] for name in compilation.graphs if name in part.graphs)
    stages = (stage for graph in graphs for stage in graph.stages if stage.kind in kinds)
    return next(
        (part.innermost(n.stack) for stage in stages for n in stage.nodes if n.name == change.node), None
    )


def compare_keys(function: str, a: Part, x: Compilation, b: Part, y: Compilation) -> Iterator[Difference]:
    """Those of the first cache in which they differ."""
    for cache in ("fx_graph", "aotautograd"):
        for position, (old, new) in enumerate(
            zip(keys_of(a, x.id, cache), keys_of(b, y.id, cache), strict=False)
        ):
            if changes := key_changes(old, new) if old and new else []:
                for change in changes:
                    place = b.places.maybe(line_of(b, y, cache, change, position))
                    yield Difference("caches", function, f"in its cache key, {change.text}", place_b=place)
                return
