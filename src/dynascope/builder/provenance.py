"""Ties user lines, captured nodes, post-grad nodes and kernels together, both ways."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from dynascope.builder.events import KernelCall
from dynascope.recording.model import Graph, Kernel, Location, Provenance, Stage
from dynascope.recording.stacks import is_torchs, outside_torch

T = TypeVar("T")


def link(graph: Graph, stage: Stage, kernels: list[Kernel], calls: list[KernelCall]) -> None:
    """Fill in where each kernel came from, and add to `graph` what became of each line."""
    nodes = {node.name: node for node in stage.nodes}
    lines = _Lines(stage)
    for node in stage.nodes:
        if node.op == "call_function":
            for entry in lines.of(node.stack):
                entry.post_grad_nodes.append(node.name)
                entry.captured_nodes += node.origins

    for kernel, call in zip(kernels, calls, strict=True):
        fused = {node.name: node for group in call.groups for node in group}
        own = [nodes[name] for name in ([call.enclosing] if call.enclosing else fused) if name in nodes]
        stacks = [node.stack for node in (*fused.values(), *call.captured)]
        kernel.stage = stage.file
        kernel.nodes = [node.name for node in own]
        kernel.operators = [node.target for node in own]
        if len(call.groups) > 1 and not call.enclosing:
            kernel.loops = [[node.name for node in group] for group in call.groups]
        kernel.captured_nodes = _once(
            [*(name for node in own for name in node.origins), *(n.name for n in call.captured if n.name)]
        )
        kernel.locations = innermost_lines(stacks)
        kernel.operations, kernel.reads, kernel.writes = call.operations, call.reads, call.writes
        for stack in [*stacks, *(node.stack for node in own)]:
            for entry in lines.of(stack):
                entry.kernels.append(kernel.name)

    # A line whose operators were all optimised away keeps an entry, with no kernel.
    captured = graph.stage("captured")
    if captured and stage.direction == "forward" and not any(entry.stage for entry in graph.provenance):
        for node in captured.nodes:
            if node.op.startswith("call_"):
                for entry in lines.of(node.stack):
                    entry.captured_nodes.append(node.name)

    for _, entry in sorted(lines.entries.items()):
        entry.captured_nodes, entry.kernels = _once(entry.captured_nodes), _once(entry.kernels)
        graph.provenance.append(entry)


def innermost_lines(stacks: Iterable[list[Location]]) -> list[Location]:
    return _once(filter(None, map(outside_torch, stacks)))


class _Lines:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self.entries: dict[tuple[str, int], Provenance] = {}

    def of(self, stack: list[Location]) -> list[Provenance]:
        """An entry for each line of `stack` outside torch; for the innermost if all are torch's."""
        places = [place for place in stack if not is_torchs(place.file)] or stack[-1:]
        found = {(place.file, place.line): place for place in places}
        for key, place in found.items():
            if key not in self.entries:
                self.entries[key] = Provenance(place, self._stage.direction, self._stage.file)
        return [self.entries[key] for key in found]


def _once(items: Iterable[T]) -> list[T]:
    return list(dict.fromkeys(items))
