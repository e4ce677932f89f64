"""Finds where a stale entry's graph and a fresh one come from different ways through the program."""

from __future__ import annotations

import dis
import os
from collections.abc import Mapping
from types import CodeType

from dynascope.numerics.branches import Branch, Place
from dynascope.numerics.code import Site, places_of
from dynascope.numerics.python_lines import has_line, is_the_users, site_in


def fork(old: Site, new: Site, run: Mapping[Place, CodeType]) -> Branch | None:
    """`old` and `new` are the first operators that differ, and `run` has the lines that eager runs now."""
    olds, news = ([place for place in places_of(site) if is_the_users(place[0])] for site in (old, new))
    depth = next((at for at, place in enumerate(olds) if place not in run), None)
    if depth is None:
        return None
    file, line = olds[depth]
    tests = [
        place
        for place, code in run.items()
        if place[0] == file and place[1] < line and has_line(code, line) and _tests(code, place[1])
    ]
    if tests:
        text = f"The entry was compiled for line {line}, which this test no longer leads to."
        return Branch(site_in(run[max(tests)], max(tests)[1]), text)
    is_in_a_callee = not any(place[0] == file and has_line(code, line) for place, code in run.items())
    if depth and is_in_a_callee and olds[:depth] == news[:depth] and news[depth:]:
        then, now = (f"{os.path.basename(places[depth][0])}:{places[depth][1]}" for places in (olds, news))
        text = f"This line now calls other code: {now}, where the entry was compiled from {then}."
        return Branch(site_in(run[olds[depth - 1]], olds[depth - 1][1]), text)
    return None


def _tests(code: CodeType, line: int) -> bool:
    spans = [range(start, end) for start, end, each in code.co_lines() if each == line]
    jumps = (each.offset for each in dis.get_instructions(code) if "_IF_" in each.opname)
    return any(offset in span for offset in jumps for span in spans)
