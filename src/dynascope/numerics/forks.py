"""Finds where a stale entry's graph and a fresh one come from different ways through the program."""

from __future__ import annotations

import ast
import linecache
import os
from collections.abc import Container, Iterator, Mapping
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
    ran = {place[1]: code for place, code in run.items() if place[0] == file and has_line(code, line)}
    if tests := [test for test in _controlling(file, line, ran) if test in ran]:
        text = f"The entry was compiled for line {line}, which this test no longer leads to."
        return Branch(site_in(ran[max(tests)], max(tests)), text)
    is_in_a_callee = not ran
    if depth and is_in_a_callee and olds[:depth] == news[:depth] and news[depth:]:
        then, now = (f"{os.path.basename(places[depth][0])}:{places[depth][1]}" for places in (olds, news))
        text = f"This line now calls other code: {now}, where the entry was compiled from {then}."
        return Branch(site_in(run[olds[depth - 1]], olds[depth - 1][1]), text)
    return None


def _controlling(file: str, line: int, ran: Container[int]) -> Iterator[int]:
    """The lines of the tests and loops that enclose `line`, or by which the run left before it."""
    try:
        nodes = list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
    except (SyntaxError, ValueError):  # The file has been edited since.
        return
    loops = [node for node in nodes if isinstance(node, (ast.For, ast.While))]

    def holds(node: ast.stmt, at: int) -> bool:
        return node.lineno < at <= (node.end_lineno or 0)

    def skips_line(node: ast.AST) -> bool:
        if isinstance(node, (ast.Break, ast.Continue)) and node.lineno in ran:
            return all(holds(loop, line) for loop in loops if holds(loop, node.lineno))
        return isinstance(node, (ast.Return, ast.Raise)) and node.lineno in ran

    for node in nodes:
        if not isinstance(node, (ast.If, ast.For, ast.While, ast.Match)) or node.lineno >= line:
            continue
        if holds(node, line) or any(map(skips_line, ast.walk(node))):
            header = next(getattr(node, name) for name in ("test", "iter", "subject") if hasattr(node, name))
            yield from range(node.lineno, header.end_lineno + 1)
