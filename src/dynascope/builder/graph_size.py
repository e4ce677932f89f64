"""What made a captured graph large: lines, unrolled loops, and identical blocks."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from dynascope.builder import events
from dynascope.builder.draft import Draft
from dynascope.recording.model import Graph, Location, Node, SizeCause, Stage
from dynascope.recording.stacks import outside_torch

LARGE = 200  # Operators.
_MOST_OF_A_KIND = 3
_LEAST_SHARE = 0.1
_BLOCK = re.compile(r"((?:[^.]+\.)*?)\d+(?![^.])")


def _operators(stage: Stage) -> list[Node]:
    return [node for node in (*stage.nodes, *stage.inner_nodes) if node.op.startswith("call_")]


def explain(graph: Graph, stage: Stage) -> None:
    nodes = _operators(stage)
    if len(nodes) >= LARGE:
        graph.operators = len(nodes)
        lines = Counter(filter(None, (outside_torch(node.stack) for node in nodes)))
        causes = [
            *_blocks(nodes),
            *(SizeCause("line", n, at) for at, n in lines.most_common(_MOST_OF_A_KIND)),
        ]
        graph.size_causes = [cause for cause in causes if cause.operators >= _LEAST_SHARE * len(nodes)]


def add_loops(draft: Draft, event: events.LoopsUnrolled) -> None:
    graph = draft.graphs[event.graph]
    if not (graph.operators and (stage := graph.stage("captured"))):
        return
    stacks = Counter(tuple(node.stack) for node in _operators(stage))
    over_blocks = [cause for cause in graph.size_causes if cause.kind == "blocks"]
    found = []
    for loop in event.loops:
        inside = sum(count for stack, count in stacks.items() if any(_holds(loop, at) for at in stack))
        is_known = any(
            2 * each.count > loop.iterations and 2 * each.operators > inside for each in over_blocks
        )
        if loop.iterations > 2 and inside >= _LEAST_SHARE * graph.operators and not is_known:
            found.append(SizeCause("loop", inside, loop.location, loop.iterations))
    found.sort(key=lambda cause: (-cause.operators, -cause.count))
    draft.changing(graph).size_causes[:0] = found[:_MOST_OF_A_KIND]


def _holds(loop: events.Loop, at: Location) -> bool:
    return at.file == loop.location.file and at.line in loop.lines


def _blocks(nodes: Sequence[Node]) -> Iterator[SizeCause]:
    """Numbered children of one module that run the same operators on the same shapes."""
    members: defaultdict[tuple[str, str], list[Node]] = defaultdict(list)
    for node in nodes:
        if match := _BLOCK.match(node.module):
            members[match[1].rstrip("."), match[0]].append(node)
    alike: defaultdict[object, list[tuple[str, list[Node]]]] = defaultdict(list)
    for (parent, _), own in members.items():
        signature = tuple((n.target, n.arguments, *((v.dtype, *v.shape) for v in n.values)) for n in own)
        alike[parent, signature].append((parent, own))
    for group in sorted(alike.values(), key=lambda group: -len(group) * len(group[0][1]))[:_MOST_OF_A_KIND]:
        parent, own = group[0]
        if len(group) > 2 and len(own) > 2:
            yield SizeCause("blocks", len(group) * len(own), _caller(own), len(group), parent)


def _caller(nodes: Sequence[Node]) -> Location | None:
    """The last line that all the nodes' stacks share."""
    shared = []
    for frames in zip(*(node.stack for node in nodes), strict=False):
        if len(set(frames)) > 1:
            break
        shared.append(frames[0])
    return outside_torch(shared)
