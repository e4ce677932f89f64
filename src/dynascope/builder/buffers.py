"""What the buffers between kernels show: the peak of memory, and why neighbours were not fused."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from dynascope.builder import events
from dynascope.builder.draft import Draft
from dynascope.builder.provenance import innermost_lines
from dynascope.recording.memory_use import by_line
from dynascope.recording.model import Graph, Held, Kernel, Location, Memory, Unfused

_MOST_NEIGHBOURS = 6


def _line(nodes: Sequence[events.FusedNode]) -> Location | None:
    """Of the last node, which makes the result."""
    return next(iter(innermost_lines(node.stack for node in reversed(nodes))), None)


def peak(direction: str, kernels: Sequence[Kernel], schedule: events.Schedule) -> Memory | None:
    """A buffer lives from the call that writes it to the last that reads it. Reuse in place is ignored."""
    calls, sizes = schedule.calls, schedule.sizes
    first = {
        name: at for at, call in reversed(list(enumerate(calls))) for name in call.writes if name in sizes
    }
    last = first | {name: at for at, call in enumerate(calls) for name in call.reads if name in first}
    last |= {name: len(calls) for name in schedule.outputs if name in first}
    changes = [0] * (len(calls) + 2)
    for name, start in first.items():
        changes[start] += sizes[name]
        changes[last[name] + 1] -= sizes[name]
    totals = list(itertools.accumulate(changes))
    if not max(totals):
        return None
    at = totals.index(max(totals))
    alive = (
        Held(sizes[name], _made_at(calls[start], name), 1, f"{name} {schedule.types.get(name, '')}".strip())
        for name, start in first.items()
        if start <= at <= last[name]
    )
    return Memory("peak", direction, totals[at], by_line(alive), kernel=kernels[at].name)


def _made_at(call: events.KernelCall, buffer: str) -> Location | None:
    return _line(call.groups[call.writers.get(buffer, -1)]) if call.groups else None


def explain_fusion(draft: Draft, graph: Graph, kernels: Sequence[Kernel], schedule: events.Schedule) -> None:
    loops = {
        leader: (kernel, call, group)
        for kernel, call in zip(kernels, schedule.calls, strict=True)
        for leader, group in zip(call.leaders, call.groups, strict=False)
    }
    for edge in schedule.edges:
        sides = [loops[name] for name in (edge.producer, edge.consumer) if name in loops]
        library = next((call.callee for _, call, _ in sides if call.extern), "")
        kind = "untried" if edge.refusal is None else "refused" if edge.refusal else "unexplained"
        for (kernel, call, own), (other, _, theirs) in zip(sides, reversed(sides), strict=True):
            if len(sides) == 2 and len(kernel.unfused) < _MOST_NEIGHBOURS * len(call.groups):
                nodes = [node.name for node in own] if len(call.groups) > 1 else []
                reason = library or edge.refusal or ""
                kernel.unfused.append(
                    Unfused("library" if library else kind, reason, nodes, other.name, _line(theirs))
                )
    if kernels and kernels[0].direction == "forward":
        _add_breaks(draft, graph, kernels)


def _add_breaks(draft: Draft, graph: Graph, kernels: Sequence[Kernel]) -> None:
    """To the first kernel after a graph break, and to the last before one."""
    compilation = draft.compilations.get(graph.compilation)
    if compilation is None:
        return
    makers = {each.id for each in draft.recording.compilations if compilation.function in each.resumes}
    for kernel, ids, side in ((kernels[0], makers, "before"), (kernels[-1], {compilation.id}, "after")):
        if found := next((b for b in reversed(draft.recording.breaks) if b.compilation in ids), None):
            kernel.unfused.append(Unfused("graph_break", side, location=found.location))
