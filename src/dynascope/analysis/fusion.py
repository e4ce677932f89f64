"""Why a kernel was not fused with its neighbours, in words."""

from __future__ import annotations

from dataclasses import dataclass

from dynascope.analysis.parts import Part
from dynascope.analysis.places import Place
from dynascope.recording.model import Kernel, Unfused


@dataclass
class UnfusedAnswer:
    kind: str
    neighbour: str
    reason: str
    place: Place | None


def unfused(part: Part, kernel: Kernel, nodes: set[str] | None = None) -> list[UnfusedAnswer]:
    """With `nodes`, only for the loops that hold one of them."""
    found: dict[object, UnfusedAnswer] = {}
    for each in kernel.unfused:
        if nodes is None or not each.nodes or nodes.intersection(each.nodes):
            neighbour = "another loop of this kernel" if each.other == kernel.name else each.other
            neighbour = f"the code {each.reason} it" if each.kind == "graph_break" else neighbour
            answer = UnfusedAnswer(each.kind, neighbour, _reason(each), part.places.maybe(each.location))
            found.setdefault((answer.reason, answer.place), answer)
    return list(found.values())


def _reason(found: Unfused) -> str:
    return {
        "library": f"{found.reason} is a library call",
        "graph_break": "a graph break lies between them",
        "refused": f'the scheduler says "{found.reason}"',
        "unexplained": "the scheduler refused, and gave no reason",
    }.get(found.kind, "the scheduler did not try, and gave no reason")
