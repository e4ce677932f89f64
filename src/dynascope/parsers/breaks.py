"""Reads torch's words on a graph break."""

import re

from dynascope.recording.model import GraphBreak

_FIELD = re.compile(
    r"^ +(Explanation|Hint|Developer debug context|For more details[^:\n]*|Higher Order Operator): ?", re.M
)
_SECOND_BREAK = re.compile(r"\n+(?:\*\*\* While handling this graph break|Graph break under GenericContext)")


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
    rest = message[len(first) :]
    if "GenericContextWrappingVariable" in rest:
        found.obstacle = "context_manager"
    elif "graph break in loop" in rest:
        found.obstacle = "loop"
    return found
