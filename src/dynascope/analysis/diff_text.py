"""Differences between two runs, as text."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from itertools import groupby

from dynascope.analysis.difference import Difference
from dynascope.analysis.parts import name_ranks
from dynascope.analysis.places import place_line
from dynascope.text.literals import substitute
from dynascope.text.terminal import BLANK, Line, clip, contrast, heading, one_line

_WIDTH = 150


def diff_report(
    differences: Sequence[Difference], unseen: Sequence[str], *, everything: bool = False
) -> list[Line]:
    most = sys.maxsize if everything else 4
    lines: list[Line] = []
    for stage, group in groupby(differences, lambda difference: difference.stage):
        members = list(group)
        lines += [BLANK, heading(stage.capitalize())]
        for difference in members[:most]:
            lines += difference_lines(difference, "A", "B")
        if len(members) > most:
            lines.append([(f"  ... and {len(members) - most} more (--all lists them)", "dim")])
    if unseen:
        lines += [
            BLANK,
            heading("Not compared"),
            *([f"  {clip(text, 2 * _WIDTH)}"] for text in unseen[:most]),
        ]
        if len(unseen) > most:
            lines.append([(f"  ... and {len(unseen) - most} more (--all lists them)", "dim")])
    return lines


def difference_lines(difference: Difference, name_a: str, name_b: str) -> list[Line]:
    """What differs, then what each side has and where."""
    facts = [f"{difference.count} times"] if difference.count > 1 else []
    facts += [name_ranks(difference.ranks)] if difference.ranks else []
    message = one_line(difference.message, 2 * _WIDTH)
    if name_a != "A":  # Ranks are not a before and an after.
        message = re.sub(r"^(graph break|recompile) removed:", r"\1 only in A:", message)
        message = re.sub(r"^new (graph break|recompile):", r"\1 only in B:", message)
        message = substitute(r"(?<= in )[AB]\b", lambda match: name_a if match[0] == "A" else name_b, message)
    function = f"{clip(difference.function, 80)}: " if difference.function else ""
    lines: list[Line] = [["  ", function, (message, "yellow"), f" ({', '.join(facts)})" if facts else ""]]
    texts = contrast([difference.a, difference.b], _WIDTH)
    width = max(len(name_a), len(name_b))
    for name, text, place in zip(
        (name_a, name_b), texts, (difference.place_a, difference.place_b), strict=True
    ):
        label = f"      {name:<{width}}  "
        if place:
            lines.append(place_line(label, place))
        if text and difference.stage != "shapes":  # Its message has both.
            lines.append([" " * len(label) if place else label, text])
    return lines
