"""The sections of `why` on time, CUDA graphs, memory and torch's caches."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator, Sequence

from dynascope.analysis.caches import CacheAnswer
from dynascope.analysis.costs import Cost, FunctionCost
from dynascope.analysis.diagnosis import Diagnosis
from dynascope.analysis.parts import name_ranks
from dynascope.analysis.places import Place, place_piece
from dynascope.analysis.resources import Remark
from dynascope.analysis.screen import INDENT, Item, Section
from dynascope.text.terminal import Line, byte_size, clip, counted, listed, one_line, short_time

_MOST_PARTS = 6
_MOST_LINES = 3
_LEAST_SHARE = 0.1  # Of all measured time, for a further function to be shown.
_SLOW_SECONDS = 60
_PLURALS = {"hit": "hits", "miss": "misses", "bypass": "bypasses"}


def time_sections(functions: Sequence[FunctionCost], everything: bool) -> Iterator[Section]:
    total = sum(function.seconds for function in functions)
    for position, function in enumerate(functions):
        if (
            everything
            or not position
            or (position < _MOST_LINES and function.seconds >= _LEAST_SHARE * total)
        ):
            rank = f", on {name_ranks([function.rank])}, the slowest" if function.rank else ""
            title = f"Time in {clip(function.function, 80)}: {function.scope}{rank}"
            yield Section(title, [Item(line) for line in _time_lines(function, everything)])


def _time_lines(function: FunctionCost, everything: bool) -> Iterator[Line]:
    shown = (
        function.parts
        if everything or len(function.parts) <= _MOST_PARTS + 1
        else function.parts[:_MOST_PARTS]
    )
    yield from (_cost(function, cost) for cost in shown)
    if rest := function.parts[len(shown) :]:
        seconds, share = sum(cost.seconds for cost in rest), sum(cost.share for cost in rest)
        yield _cost(function, Cost("rest", f"{len(rest)} smaller parts", seconds, share))
    yield from (
        _cost(function, cost) for cost in function.kernels[: sys.maxsize if everything else _MOST_LINES]
    )
    frames = Counter(use.function for use in function.entries)
    for name in [name for name in frames if everything or frames[name] > 1][: None if everything else 1]:
        uses = [
            f"{use.compilation} {counted(use.runs, 'time')}"
            for use in function.entries
            if use.function == name
        ]
        yield [(f"  cache entries taken by {name}: {listed(uses, sys.maxsize if everything else 6)}", "dim")]
    yield from ([(f"  {note}", "dim")] for note in function.notes)


def _cost(function: FunctionCost, cost: Cost) -> Line:
    time = short_time(cost.seconds / max(function.calls, 1))
    what = f"of the graphs, {clip(cost.what, 60)}" if cost.kind == "kernel" else clip(cost.what, 100)
    what += f" ({cost.lines} lines)" * (cost.lines > 1)
    return [f"  {cost.share:4.0%} {time:>8}  ", (what, "yellow" * (cost.kind != "kernel")), *_at(cost.place)]


def _at(place: Place | None) -> Line:
    return ["  ", place_piece(place), ("  |  ", "dim"), clip(place.source, 50)] if place else []


def resource_sections(diagnosis: Diagnosis, everything: bool) -> Iterator[Section]:
    most = sys.maxsize if everything else _MOST_LINES
    yield Section("CUDA graphs", [*map(_remark, diagnosis.cuda_graphs)])
    if diagnosis.profile or everything:
        total = byte_size(int(sum(remark.amount for remark in diagnosis.saved)))
        yield Section(f"Saved for backward: {total}", [_remark(each) for each in diagnosis.saved[:most]])
    sizes = [each for each in diagnosis.compiling if each.kind not in ("pass", "kernel")]
    steps = [each for each in diagnosis.compiling if each.kind in ("pass", "kernel")]
    if sizes or everything or diagnosis.totals.seconds >= _SLOW_SECONDS:
        firsts = list({each.kind: each for each in reversed(steps)}.values())
        yield Section(
            "What compiling spends its time on",
            [*map(_remark, sizes[:most] + (steps if everything else firsts))],
        )
    counts = Counter(answer.outcome for answer in diagnosis.caches)
    tally = ", ".join(
        f"{n} {outcome if n == 1 else _PLURALS.get(outcome, outcome)}" for outcome, n in counts.items()
    )
    yield Section(f"torch's caches: {tally}", list(_cache_items(diagnosis, everything)))


def _remark(remark: Remark) -> Item:
    where: Line = [place_piece(remark.place), "  "] if remark.place else []
    item = Item(
        ["  ", *where, (clip(remark.text, 200), "yellow")], remark.place.source if remark.place else ""
    )
    item.brief = not remark.remedy
    item.details += [[INDENT, ("fix: ", "dim"), remark.remedy]] * bool(remark.remedy)
    return item


def _cache_items(diagnosis: Diagnosis, everything: bool) -> Iterator[Item]:
    plain: dict[str, list[str]] = {}
    for answer in diagnosis.caches:
        if everything or answer.reasons or answer.changes or answer.outcomes:
            yield _cache_item(answer, len(diagnosis.ranks), everything)
        else:
            plain.setdefault(answer.outcome, []).append(answer.function)
    yield from (
        Item([f"  {outcome}: {clip(listed(list(dict.fromkeys(names)), 6), 200)}"])
        for outcome, names in plain.items()
    )


def _cache_item(answer: CacheAnswer, ranks: int, everything: bool) -> Item:
    facts = [*answer.outcomes, *[f"only {name_ranks(answer.ranks)}"] * (len(answer.ranks) < ranks)]
    what = f"{answer.function}: {answer.outcome}" + f" ({', '.join(facts)})" * bool(facts)
    item = Item(["  ", place_piece(answer.place), "  ", (clip(what, 200), "yellow")])
    item.source = answer.place.source if answer.place and answer.changes else ""
    changes = answer.changes[: None if everything else _MOST_LINES]
    item.details += [[INDENT, ("torch: ", "dim"), one_line(reason, 300)] for reason in answer.reasons[:2]]
    item.details += [[INDENT, ("since the last run: ", "dim"), one_line(change, 300)] for change in changes]
    return item
