"""What got slower between two profiled runs, beyond the noise."""

from __future__ import annotations

from collections.abc import Iterator

from dynascope.analysis.costs import Cost, FunctionCost, function_costs, spread
from dynascope.analysis.difference import Difference, pair_up
from dynascope.analysis.parts import Part
from dynascope.recording.model import Timing

_LEAST_SLOWER = 1.1
_LEAST_SHARE = 0.02


def slower(a: Part, b: Part) -> Iterator[Difference]:
    """What takes a tenth longer in B, where the middle halves of the two runs' calls do not overlap."""
    for old, new in pair_up(function_costs([a]), function_costs([b]), lambda each: each.function):
        if not (old and new):
            continue
        whole = [_whole(part, each) for part, each in ((a, old), (b, new))]
        least = _LEAST_SHARE * new.seconds / max(new.calls, 1)
        pairs = pair_up(
            [whole[0], *old.parts, *old.kernels],
            [whole[1], *new.parts, *new.kernels],
            lambda cost: (cost.kind, _unnumbered(cost), cost.place and cost.place.source),
        )
        is_slower = _is_slower(whole[0].timing, whole[1].timing, least)
        for x, y in pairs:
            if (
                y
                and y.timing
                and (_is_slower(x.timing, y.timing, least) if x else is_slower and y.timing.low > least)
            ):
                times = [spread(each.timing) if each and each.timing else "" for each in (x, y)]
                ratio = f"{y.timing.median / x.timing.median:.1f}x slower" if x and x.timing else "new"
                message = f"{y.what} is {ratio}"
                yield Difference(
                    "time", new.function, message, times[0], times[1], x.place if x else None, y.place
                )


def _unnumbered(cost: Cost) -> str:
    """Graphs are numbered as they come, so they are paired in order."""
    return cost.what.rpartition(" ")[2] + "".join(cost.compilations) if cost.kind == "graph" else cost.what


def _whole(part: Part, function: FunctionCost) -> Cost:
    profile = next(each for each in part.recording.profiles if each.function == function.function)
    timings = [each for each in (profile.timing, profile.backward) if each]
    median, low, high = (sum(getattr(each, name) for each in timings) for name in ("median", "low", "high"))
    return Cost("call", "a call", timing=Timing(median, low, high, timings[0].repeats) if timings else None)


def _is_slower(old: Timing | None, new: Timing | None, least: float) -> bool:
    if not (old and new) or min(old.repeats, new.repeats) < 5 or old.median <= 0:
        return False
    return new.low > old.high and new.median > max(_LEAST_SLOWER * old.median, old.median + least)
