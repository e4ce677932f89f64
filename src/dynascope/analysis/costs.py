"""A profile in the user's terms: what each break, graph and kernel costs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from dynascope.analysis.parts import Part
from dynascope.analysis.places import Place
from dynascope.recording.model import HARMLESS_SKIPS, Location, Profile, SkippedFrame, Spent, Timing
from dynascope.text.terminal import short_time

LAUNCH_BOUND = "launches are the limit: the device finishes each kernel before the host has sent the next"


@dataclass
class Cost:
    kind: str  # graph, break, skip, fallback, guards, backward, rest; or kernel, which is part of a graph.
    what: str
    seconds: float = 0.0  # In all.
    share: float = 0.0  # Of the function's time, from 0 to 1.
    runs: int = 0
    place: Place | None = None
    compilations: list[str] = field(default_factory=list)
    timing: Timing | None = None  # Within one call.
    lines: int = 0  # How many a kernel computes. `place` is the first.


@dataclass
class EntryUse:
    compilation: str
    function: str
    runs: int


@dataclass
class FunctionCost:
    function: str
    rank: str
    calls: int
    seconds: float  # Of all calls and their backward passes.
    compiled_share: float | None  # None if some compiled code was not measured.
    headline: str
    scope: str  # What was measured, in words.
    parts: list[Cost]  # Largest first. They add up to `seconds`.
    kernels: list[Cost]
    entries: list[EntryUse]
    notes: list[str]


def function_costs(parts: Sequence[Part]) -> list[FunctionCost]:
    """Those of the rank that took longest, since the others wait for it."""
    part = max(parts, key=lambda each: sum(profile.seconds for profile in each.recording.profiles))
    return [_describe(part, profile) for profile in part.recording.profiles if profile.seconds > 0]


def classify(part: Part, profile: Profile, spent: Spent) -> tuple[str, str, Location | None, str]:
    """Its kind as a `Cost`, in words, its line, and its compilation."""
    if spent.kind in ("graph", "kernel"):
        graph = part.graphs.get(spent.name)
        return "graph", f"{spent.name} {spent.direction}", None, graph.compilation if graph else ""
    if spent.kind == "break":
        found = next((b for b in reversed(part.recording.breaks) if b.compilation == spent.name), None)
        return "break", "eager code at the graph break", found.location if found else None, spent.name
    if spent.kind == "fallback":
        what = f"{part.name(spent.name)} run eagerly, as no cache entry fits"
        limited = (
            each for each in part.recording.recompiles if each.function == spent.name and each.hit_limit
        )
        return (
            "fallback",
            what,
            part.function(spent.name).location,
            next((r.compilation for r in limited), ""),
        )
    if spent.kind == "call" and spent.name == profile.function and (skip := _skip_of(part, profile)):
        return "skip", f"{part.skipped_name(skip)} run eagerly", skip.location, skip.compilation
    words = {"guards": "guards", "backward": "backward of eager code, and autograd's own work"}
    if spent.kind in words:
        return spent.kind, words[spent.kind], None, ""
    return "rest", "the rest: Python around the graphs", None, ""


def _skip_of(part: Part, profile: Profile) -> SkippedFrame | None:
    skips = (skip for skip in part.recording.skips if skip.kind not in (*HARMLESS_SKIPS, "recompile_limit"))
    return next((skip for skip in skips if skip.location in profile.locations), None)


def _add(costs: dict[object, Cost], key: object, new: Cost, spent: Spent, profile: Profile) -> Cost:
    cost = costs.setdefault(key, new)
    cost.seconds += spent.seconds
    cost.share = cost.seconds / profile.seconds
    cost.runs += spent.runs if spent.kind != "kernel" or new.kind == "kernel" else 0
    if spent.timing and profile.calls:
        # A part that only some calls reach weighs less in the typical one.
        weight, old = min(spent.timing.repeats / profile.calls, 1), cost.timing or Timing()
        median, low, high = (
            getattr(old, n) + weight * getattr(spent.timing, n) for n in ("median", "low", "high")
        )
        cost.timing = Timing(median, low, high, max(old.repeats, spent.timing.repeats))
    return cost


def _describe(part: Part, profile: Profile) -> FunctionCost:
    parts: dict[object, Cost] = {}
    kernels: dict[object, Cost] = {}
    for spent in profile.parts:
        kind, what, location, compilation = classify(part, profile, spent)
        cost = _add(
            parts, (what, location), Cost(kind, what, place=part.places.maybe(location)), spent, profile
        )
        cost.compilations += [compilation] * (bool(compilation) and compilation not in cost.compilations)
        if spent.kind == "kernel":  # Like layers call one kernel from the same lines.
            what = spent.kernel.partition("#")[0] + " in backward" * (spent.direction == "backward")
            place = part.places.maybe(next(iter(spent.locations), None))
            _add(
                kernels,
                (what, *spent.locations),
                Cost("kernel", what, place=place, lines=len(spent.locations)),
                spent,
                profile,
            )
    is_partial = profile.partial or any(each.before_capture for each in part.recording.compilations)
    share = None if is_partial else sum(cost.share for cost in parts.values() if cost.kind == "graph")
    taken = (spent for spent in profile.parts if spent.kind == "frame" and spent.name in part.compilations)
    return FunctionCost(
        function=profile.function,
        rank=part.label,
        calls=profile.warm_up_calls if profile.only_warm_up else profile.calls,
        seconds=profile.seconds,
        compiled_share=share,
        headline=_headline(profile, share),
        scope=_scope(profile),
        parts=sorted(parts.values(), key=lambda cost: -cost.seconds),
        kernels=sorted(kernels.values(), key=lambda cost: -cost.seconds),
        entries=[EntryUse(s.name, part.name(part.compilations[s.name].function), s.runs) for s in taken],
        notes=list(_notes(profile, is_partial)),
    )


def _headline(profile: Profile, share: float | None) -> str:
    if share is None:
        return (
            f"{profile.function} was only partly measured: some of its code was compiled before the profile"
        )
    where = f"{1 - share:.0%} of {profile.function}'s time is outside"
    where = f"{share:.0%} of {profile.function}'s time is inside" if share >= 0.9 else where
    return f"{where} compiled graphs" + (", in warm-up calls" * profile.only_warm_up)


def _scope(profile: Profile) -> str:
    calls = max(profile.warm_up_calls if profile.only_warm_up else profile.calls, 1)
    has_backward = any(spent.kind == "backward" for spent in profile.parts)
    scope = f"{short_time(profile.seconds / calls)} a call{' with its backward pass' * has_backward}"
    return f"{scope}, over {calls} call{'s' * (calls > 1)}" + f", on the {profile.device} clock" * bool(
        profile.device
    )


def _notes(profile: Profile, is_partial: bool) -> Iterator[str]:
    if profile.launch_bound:
        yield LAUNCH_BOUND
    if is_partial:
        yield "code compiled before the profile counts under the rest: call torch.compiler.reset() first"
    apart = [f"compiling {short_time(profile.compile_seconds)}"] * bool(profile.compile_seconds)
    if profile.only_warm_up:
        yield "every call compiled something or ran a graph for the first time, so later calls may differ"
    else:
        apart += [f"warm-up {short_time(profile.warm_up_seconds)}"] * bool(profile.warm_up_seconds)
        if profile.calls > 1 and not profile.device:
            apart.append(
                f"the program between calls, {short_time(profile.between_seconds / profile.calls)} each"
            )
    if apart:
        yield f"not counted: {'; '.join(apart)}"


def eager_cost(
    costs: Sequence[FunctionCost], kinds: Sequence[str], compilations: Sequence[str]
) -> tuple[float, str]:
    """The seconds of the eager code that these compilations leave, and its largest share in words."""
    found = [
        (cost, function)
        for function in costs
        for cost in function.parts
        if cost.kind in kinds and set(cost.compilations) & set(compilations)
    ]
    if not found:
        return 0.0, ""
    largest = max(found, key=lambda pair: pair[0].seconds)[1]
    share = sum(cost.share for cost, function in found if function is largest)
    return sum(cost.seconds for cost, _ in found), f"{share:.0%} of {largest.function}'s time"


def spread(timing: Timing) -> str:
    """The median, then the range of the middle half."""
    return f"{short_time(timing.median)} ({short_time(timing.low)} to {short_time(timing.high)})"
