"""Which passes rewrote a line's nodes, and at which pass two runs part."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import zip_longest

from dynascope.analysis.difference import Difference
from dynascope.analysis.parts import Part
from dynascope.analysis.places import Place
from dynascope.recording.model import DiffLine, Graph, Location, Pass

PHASES = {"pre_grad": "pre-grad", "joint": "joint", "post_grad": "post-grad"}
REWRITES = ("rewritten", "removed", "added")


@dataclass
class PassAnswer:
    name: str
    title: str
    phase: str
    direction: str
    place: Place | None  # The user's definition of it.
    patterns: list[str]  # Those that matched anywhere in the graph.
    old: list[str]  # The line's nodes before it and after it.
    new: list[str]


def pass_title(name: str, phase: str, slot: str, follows: str) -> str:
    phase = PHASES.get(phase, phase)
    if not name:
        return f"code between the {phase} passes, {f'after {follows}' if follows else 'before the first'}"
    if not slot:
        return f"the {phase} pass {name}"
    return f"your {phase} pass {name}" + (f" ({slot})" if slot != name else "")


def title_of(found: Pass) -> str:
    title = pass_title(found.name, found.phase, found.slot, found.follows)
    return f"{title}, in backward" if found.direction == "backward" else title


def _own_changes(found: Pass) -> Iterator[DiffLine]:
    """A node that only reads the successor of one that was replaced has not been rewritten itself."""
    replaced = {name for line in found.lines if line.change in REWRITES for name in _names(line.old)[:1]}
    for line in found.lines:
        lost = set(_names(line.old)) - set(_names(line.new))
        if line.change in REWRITES or (line.change == "rewired" and not lost & replaced):
            yield line


def _names(row: str) -> list[str]:
    return re.findall(r"\w+", row)


def passes_at(part: Part, graph: Graph, here: Callable[[Location], bool]) -> Iterator[PassAnswer]:
    for found in graph.passes:
        lines = list(_own_changes(found))
        old = [line.old for line in lines if any(map(here, line.old_stack))]
        # A node that a pass makes often has no line of its own.
        new = [line.new for line in lines if line.new and any(map(here, line.new_stack or line.old_stack))]
        if old or new:
            place, patterns = part.places.maybe(found.location), list(found.patterns)
            yield PassAnswer(
                found.name, title_of(found), found.phase, found.direction, place, patterns, old, new
            )


def first_parting(function: str, a: Part, old: Graph, b: Part, new: Graph) -> Iterator[Difference]:
    """Nothing if the graphs already differ when a phase begins, since then no pass is the cause."""
    if not (old.passes_run and new.passes_run):
        return
    for key in dict.fromkeys(
        (each.phase, each.direction) for each in sorted([*old.passes, *new.passes], key=_order)
    ):
        if key[1] and not all(graph.stage("post_grad", key[1]) for graph in (old, new)):
            continue
        xs, ys = (
            [each for each in graph.passes if (each.phase, each.direction) == key] for graph in (old, new)
        )
        for at, (x, y) in enumerate(zip_longest(xs, ys)):
            if x and y and x.before != y.before:
                return
            if x and y and x.after == y.after:
                continue
            if x and y and x.name != y.name:  # One that the other run also gets to is not yet due.
                x, y = _unless_in(x, ys[at:]), _unless_in(y, xs[at:])
                x = x if x or y else xs[at]
            yield _parting(function, a, x, b, y)
            return


def _order(found: Pass) -> tuple[int, bool]:
    return list(PHASES).index(found.phase) if found.phase in PHASES else 0, found.direction == "backward"


def _unless_in(found: Pass, others: list[Pass]) -> Pass | None:
    return None if any(other.name == found.name for other in others) else found


def _parting(function: str, a: Part, x: Pass | None, b: Part, y: Pass | None) -> Difference:
    if x and y and x.name == y.name:
        message = f"{title_of(y)} changes the graph in another way"
    else:
        sides = ((x, "A"), (y, "B"))
        message = "; ".join(
            f"{title_of(each)} changes the graph only in {side}" for each, side in sides if each
        )
    first, second = _first_own(x, y), _first_own(y, x)
    return Difference(
        "passes", function, message, _text(first), _text(second), _place(a, first), _place(b, second)
    )


def _first_own(found: Pass | None, other: Pass | None) -> DiffLine | None:
    shared = {(line.change, line.old, line.new) for line in other.lines} if other else set()
    own = [
        line
        for line in (found.lines if found else ())
        if line.change in (*REWRITES, "rewired", "moved") and (line.change, line.old, line.new) not in shared
    ]
    return min(own, key=lambda line: line.change not in REWRITES, default=None)


def _text(line: DiffLine | None) -> str:
    if line is None:
        return ""
    return (
        f"{line.old}  becomes  {line.new}"
        if line.old and line.new
        else f"{line.change}: {line.old or line.new}"
    )


def _place(part: Part, line: DiffLine | None) -> Place | None:
    return part.places.maybe(part.innermost(line.old_stack or line.new_stack)) if line else None
