"""Recompiles, grouped by root cause.

One changed input recompiles a function and every frame after its graph breaks, each on its own guard.
Within one call, such a recompile is filed under the earlier one that explains it.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import NamedTuple

from dynascope.analysis.parts import Part
from dynascope.analysis.places import Place
from dynascope.analysis.recompile_advice import Evidence, advise, describe_failure, root_cause
from dynascope.recording.labels import wraps_module
from dynascope.recording.model import GuardFailure, Recompile
from dynascope.text.changes import describe_change

_SIZES = {"shape", "shape_condition", "dimensions", "stride"}
_OF_TENSORS = {*_SIZES, "dtype", "device", "requires_grad", "dispatch_keys"}
_REMEMBERED = 32
_UNKNOWN = GuardFailure("torch gave no reason")


@dataclass
class RecompileGroup:
    kind: str
    cause: str
    subject: str
    old: str
    new: str
    values: list[str]  # All that the subject took, oldest first.
    guard: str
    entry: str  # The compilation whose guard it is.
    place: Place | None  # The line that made the guard; for global state, the call.
    caller: Place | None
    other_changes: list[str]  # What else had changed at that call.
    functions: list[str]
    count: int  # This and `seconds` are those of the rank where they are highest.
    seconds: float
    hit_limit: bool
    raised: bool  # Whether the call at the limit raised, where it would otherwise run eagerly.
    limits: list[str]  # For each function that hit one: "name: recompile_limit = 8".
    origin: str  # As in `GuardFailure`.
    explanation: str
    normal: bool  # Whether it is to be expected, and needs no fix.
    fix: str  # Names the remedy; both are empty if there is none.
    remedy: str
    settings: list[str]  # Lines of Python, if they are the whole fix.
    changes_results: bool
    compilations: list[str]
    ranks: list[str]
    eager_seconds: float = 0.0  # Past the limit, as measured by a profile.
    share: str = ""  # The same in words.


class _Member(NamedTuple):
    part: Part
    recompile: Recompile
    follows: bool


def group_recompiles(parts: Sequence[Part]) -> list[RecompileGroup]:
    """Those that hit the limit first, then the costliest; normal ones last."""
    members: dict[object, list[_Member]] = {}
    for part in parts:
        for recompile, root in _roots(part.recording.recompiles):
            members.setdefault(_key(part, root), []).append(_Member(part, recompile, root is not recompile))
    groups = [_group(each) for each in members.values()]
    return sorted(groups, key=lambda group: (group.normal, not group.hit_limit, -group.seconds))


def _cause(recompile: Recompile) -> GuardFailure:
    return root_cause(recompile.failures) if recompile.failures else _UNKNOWN


def _key(part: Part, recompile: Recompile) -> object:
    failure = _cause(recompile)
    if failure.kind == "global_state":
        return failure.subject
    function = part.origin(recompile.function)
    where = (part.places.key(function.location), function.name)
    if failure.origin in ("zero_one", "shared_symbol"):
        return (*where, failure.origin)
    if failure.made_by and failure.origin in ("pinned", "condition"):
        return (*where, failure.origin, part.places.key(failure.location))
    condition = failure.old if failure.kind == "shape_condition" else ""
    return (*where, failure.kind, failure.subject, condition)


def _roots(recompiles: list[Recompile]) -> Iterator[tuple[Recompile, Recompile]]:
    """Each recompile with the one that explains it, which may be itself."""
    for call, during in groupby(recompiles, lambda recompile: recompile.call):
        leaders: list[Recompile] = []
        fresh, seen = list[Recompile](), set[str]()
        for recompile in during:
            # A frame that recompiles twice in one call is in a loop, where sizes change for new reasons.
            if recompile.function in seen:
                fresh, seen = [], set()
            seen.add(recompile.function)
            cause = _cause(recompile)
            repeated = (leader for leader in leaders[-_REMEMBERED:] if _repeats(cause, leader))
            derived = (leader for leader in fresh[-_REMEMBERED:] if _derives(cause, leader))
            # A line that pins a size would recompile its frame whatever became of the frames before.
            is_own = cause.origin == "pinned" and cause.made_by in ("python", "fake_kernel")
            root = next(chain(repeated, derived), recompile) if call and not is_own else recompile
            if root is recompile:
                leaders.append(root)
            fresh.append(root)
            yield recompile, root


def _repeats(later: GuardFailure, leader: Recompile) -> bool:
    """Whether it is the same change, seen again in another frame."""
    same = (f for f in leader.failures if (f.kind, f.old, f.new) == (later.kind, later.old, later.new))
    # Two flags or two counters often go through the same values, so there the names must agree too.
    named = later.kind in _OF_TENSORS or later.subject.startswith("___stack")
    return any(named or _last_name(f) == _last_name(later) for f in same)


def _last_name(failure: GuardFailure) -> list[str]:
    return re.findall(r"\w+", failure.subject)[-1:]


def _derives(later: GuardFailure, leader: Recompile) -> bool:
    if later.kind in _OF_TENSORS and later.subject.startswith("___stack"):
        return True  # An intermediate tensor has no cause but what came before it.
    for earlier in leader.failures:
        sizes = zip(*(text.strip("[]").split(", ") for text in (earlier.old, earlier.new)), strict=False)
        if earlier.kind in _SIZES and (later.kind in _SIZES or (later.old, later.new) in sizes):
            return True
    return False


def _group(members: list[_Member]) -> RecompileGroup:
    part, first, _ = members[0]
    own = [member for member in members if member.part is part]
    failure = _cause(first)
    values = [failure.old]
    for member in own:
        later = _cause(member.recompile)
        if not member.follows and later.subject == failure.subject and later.new not in values[1:]:
            values.append(later.new)
    seconds: dict[str, float] = {}
    for each, recompile, _ in members:
        compilation = None if recompile.hit_limit else each.compilations.get(recompile.compilation)
        cost = sum(compilation.seconds.values()) if compilation else 0.0
        seconds[each.label] = seconds.get(each.label, 0.0) + cost
    counts = Counter(member.part.label for member in members)
    limits = [f"{_name(m)}: {m.recompile.limit}" for m in members if m.recompile.hit_limit]
    created = failure.location if failure.location and not part.in_torch(failure.location) else None
    location = created or first.caller or failure.location or part.function(first.function).location
    advice = advise(_evidence(own, bool(limits)))
    others = [other for other in first.failures if other is not failure]
    if wraps_module(part.origin(first.function)):  # torch's wrapper calls the module `fn`.
        failure, *others = (
            replace(f, subject=re.sub(r"^fn\b", "self", f.subject)) for f in (failure, *others)
        )
    return RecompileGroup(
        kind=failure.kind,
        cause=describe_change(failure.kind, failure.subject, values, failure.guard),
        subject=failure.subject,
        old=failure.old,
        new=failure.new,
        values=values,
        guard=failure.guard,
        entry=failure.entry,
        place=part.places.maybe(location),
        caller=part.places.maybe(first.caller),
        other_changes=[*map(describe_failure, others)],
        functions=list(dict.fromkeys(map(_name, own))),
        count=max(counts.values()),
        seconds=max(seconds.values()),
        hit_limit=bool(limits),
        raised=any(m.part.raised_at_limit(m.recompile) for m in members),
        limits=list(dict.fromkeys(limits)),
        origin=failure.origin,
        explanation=advice.explanation,
        normal=advice.normal,
        fix=advice.fix,
        remedy=advice.remedy,
        settings=list(advice.settings),
        changes_results=advice.changes_results,
        compilations=[member.recompile.compilation for member in own],
        ranks=[label for label in counts if label],
    )


def _evidence(members: list[_Member], hit_limit: bool) -> Evidence:
    part, first, _ = members[0]
    failure, compilation = _cause(first), part.compilations.get(first.compilation)
    start = part.function(first.function).location
    return Evidence(
        failure,
        related=[each for member in members for each in member.recompile.failures],
        config=compilation.config if compilation else {},
        lines=part.dump.source_lines(failure.location.file) if failure.location else [],
        repeats=max(Counter(member.recompile.function for member in members).values()),
        hit_limit=hit_limit,
        in_optimizer=bool(start and part.places.name(start.file).startswith("torch/optim/")),
    )


def _name(member: _Member) -> str:
    return member.part.name(member.recompile.function)
