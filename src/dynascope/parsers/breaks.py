"""Reads torch's words on a graph break."""

import re

from dynascope.recording.model import GraphBreak

_FIELD = re.compile(
    r"^ +(Explanation|Hint|Developer debug context|For more details[^:\n]*|Higher Order Operator): ?", re.M
)
_LINK = re.compile(r"https://(?:meta-)?pytorch(?:-labs)?\.github\.io/compile-graph-break-site/gb/gb\d+\.html")
_SECOND_BREAK = re.compile(r"\n+(?:\*\*\* While handling this graph break|Graph break under GenericContext)")
DEPENDS_ON_DATA = re.compile(r"[Dd]ata.dependent|Dynamic shape operator")
"""In the reason of a break whose traceback may tell more."""


def parse_break(message: str) -> GraphBreak:
    """The first break in `message`. Any that follow it say why Dynamo could not resume."""
    first = _SECOND_BREAK.split(message)[0]
    title, *fields = _FIELD.split(first)
    lines = title.strip().splitlines() or ["Graph break"]
    found = GraphBreak(lines[-1].strip())
    if not fields:  # Free text, perhaps after a sentence that introduces it.
        text = re.sub(r"\A[^\n]*:\n\n", "", title.strip())
        found.reason, _, found.detail = (part.strip() for part in text.partition("\n"))
    for label, text in zip(fields[::2], map(str.strip, fields[1::2]), strict=True):
        if label == "Explanation":
            found.detail = text
        elif label == "Hint":
            found.hints.append(text)
        elif label == "Developer debug context":
            found.context = text
        elif label == "Higher Order Operator":
            found.enclosing = text
    if link := _LINK.search(first):
        found.link = link[0]
    rest = message[len(first) :]
    if "GenericContextWrappingVariable" in rest:
        found.obstacle = "context_manager"
    elif "graph break in loop" in rest:
        found.obstacle = "loop"
    return found
