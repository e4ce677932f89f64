"""The difference between two snapshots, side by side. FX keeps a node's name, so names pair the rows."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from torch.fx.node import map_aggregate

from dynascope.capture.passes.snapshots import Name, Row


class Pair(NamedTuple):
    change: str  # As in `recording.model.DiffLine`.
    old: Row | None
    new: Row | None


def side_by_side(old: Sequence[Row], new: Sequence[Row]) -> Iterator[Pair]:
    before, after = ({row.name: at for at, row in enumerate(rows)} for rows in (old, new))
    i = j = 0
    for end in [*_longest_rising([before[row.name] for row in new if row.name in before]), len(old)]:
        new_end = after[old[end].name] if end < len(old) else len(new)
        gone, come = old[i:end], new[j:new_end]
        yield from (Pair("moved", row, None) for row in gone if row.name in after)
        removed, added = [r for r in gone if r.name not in after], [r for r in come if r.name not in before]
        for a, b in zip_longest(removed, added):
            yield Pair("rewritten" if a and b else "removed" if a else "added", a, b)
        for row in (row for row in come if row.name in before):
            change = _change(old[before[row.name]], row)
            yield Pair(change, old[before[row.name]], row) if change else Pair("moved", None, row)
        if end < len(old):
            yield Pair(_change(old[end], new[new_end]), old[end], new[new_end])
        i, j = end + 1, new_end + 1


def _change(old: Row, new: Row) -> str:
    if old is new or (old.call == new.call and old.target == new.target):
        return ""
    return "rewired" if old.target == new.target and _constants(old) == _constants(new) else "rewritten"


def _constants(row: Row) -> str:
    return repr(map_aggregate((row.args, row.kwargs), lambda each: "%" if isinstance(each, Name) else each))


def _longest_rising(numbers: list[int]) -> list[int]:
    """The rows that stayed where they were; all others have moved."""
    tails: list[int] = []
    previous: dict[int, int] = {}
    for number in numbers:
        at = bisect.bisect_left(tails, number)
        previous[number] = tails[at - 1] if at else -1
        tails[at : at + 1] = [number]
    run = tails[-1:]
    while run and previous[run[-1]] >= 0:
        run.append(previous[run[-1]])
    return run[::-1]
