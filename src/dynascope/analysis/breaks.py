"""Graph breaks, grouped by place and cause."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dynascope.analysis.break_advice import Fact, advise, costs, inside_torch
from dynascope.analysis.break_causes import break_cause
from dynascope.analysis.errors import raised_as
from dynascope.analysis.parts import Part
from dynascope.analysis.places import Place
from dynascope.recording.model import GraphBreak

_EFFECTS = ("resumed", "rest_eager", "frame_eager", "frame_eager_or_error", "error")  # From mildest to worst.


@dataclass
class BreakGroup:
    kind: str
    cause: str
    place: Place | None
    path: list[Place]  # The calls that lead to `place`, outermost first.
    inside: Place | None  # The line in torch or Python, if the break is in something that `place` calls.
    count: int  # How often Dynamo met it, on the rank that met it most.
    effect: str
    obstacle: str
    remedy: str
    reason: str  # This and the next are torch's own words.
    detail: str
    compilations: list[str]
    ranks: list[str]
    facts: list[Fact]
    costs: list[str]  # What ran eagerly because of it, beyond what `effect` says.
    link: str
    normal: bool
    explanation: str  # Why it is normal.
    fix: str  # The id of `remedy`.
    settings: list[str]  # Lines to paste, if they are the whole fix.
    is_error: bool  # Whether the diagnosis has it among its errors too.
    eager_seconds: float = 0.0  # Measured by a profile.
    share: str = ""  # The same in words.


def group_breaks(parts: Sequence[Part]) -> list[BreakGroup]:
    """Worst first; among equals, in the order they happened."""
    members: dict[object, list[tuple[Part, GraphBreak]]] = {}
    for part in parts:
        for found in part.recording.breaks:
            key = (part.places.key(found.location), break_cause(found).title)
            members.setdefault(key, []).append((part, found))
    groups = [_group(each) for each in members.values()]
    return sorted(
        groups, key=lambda group: (group.normal, -_severity(group.effect), not group.costs, -group.count)
    )


def _severity(effect: str) -> int:
    return _EFFECTS.index(effect) if effect in _EFFECTS else 0


def _group(members: list[tuple[Part, GraphBreak]]) -> BreakGroup:
    part, first = members[0]
    worst = max((found for _, found in members), key=lambda found: _severity(found.effect))
    counts = Counter(each.label for each, _ in members)
    cause = break_cause(first)
    advice = advise(part, replace(first, effect=worst.effect), cause)
    path = part.places.each(first.stack[:-1])
    place = part.places.maybe(first.location)
    return BreakGroup(
        kind=cause.kind,
        cause=cause.title,
        place=place,
        path=[step for step in path if str(step) != str(place)],
        inside=part.places.maybe(inside_torch(first)),
        count=max(counts.values()),
        effect=worst.effect,
        obstacle=worst.obstacle,
        remedy=advice.fix.text,
        reason=first.reason,
        detail=first.detail,
        compilations=list(dict.fromkeys(found.compilation for each, found in members if each is part)),
        ranks=[label for label in counts if label],
        facts=advice.facts,
        costs=costs(part, [found for each, found in members if each is part]),
        link=first.link,
        normal=bool(advice.normal),
        explanation=advice.normal,
        fix=advice.fix.id,
        settings=list(advice.fix.settings),
        is_error=all(
            any(raised_as(found, error) for error in each.recording.errors) for each, found in members
        ),
    )
