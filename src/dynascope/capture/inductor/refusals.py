"""Hears the scheduler decline to fuse two nodes, and finds which of the final nodes feed each other."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dynascope.builder.events import Edge
from dynascope.torch_internals.patching import Call


def leader(node: Any) -> str:
    return str(node.get_nodes()[0].get_name())


class Refusals:
    """Of one scheduler. Its nodes change as they are fused, so a refusal is kept by their operations."""

    def __init__(self) -> None:
        self._said = ""
        self._reasons: dict[frozenset[str], str] = {}

    def note_reason(self, call: Call) -> None:
        reason, *arguments = call.args[1:]
        self._said = str(reason) % tuple(arguments) if arguments else str(reason)

    def follow_question(self, call: Call) -> Iterator[None]:
        self._said = ""
        yield
        if call.error is None and not call.result:
            pair = frozenset(leader(call[name]) for name in ("node1", "node2"))
            if self._said or pair not in self._reasons:
                self._reasons[pair] = self._said

    def edges(self, nodes: list[Any]) -> Iterator[Edge]:
        owners = {part.get_name(): leader(node) for node in nodes for part in node.get_nodes()}
        reasons: dict[frozenset[str | None], str] = {}
        for pair, reason in self._reasons.items():
            key = frozenset(map(owners.get, pair))
            reasons[key] = reason or reasons.get(key, "")
        writers = {name: node for node in nodes for name in node.get_buffer_names()}
        for node in nodes:
            for source in dict.fromkeys(map(leader, _producers(node, writers))):
                if source != leader(node):
                    yield Edge(source, leader(node), reasons.get(frozenset([source, leader(node)])))
        self._reasons.clear()


def _producers(node: Any, writers: dict[str, Any]) -> Iterator[Any]:
    """Past the nodes that only pick one result of a call."""
    for name in sorted({read.name for read in node.read_writes.reads if type(read).__name__ != "WeakDep"}):
        if (writer := writers.get(name)) is not None:
            picks = type(writer.node).__name__ == "MultiOutput" and writer is not node
            yield from _producers(writer, writers) if picks else [writer]
