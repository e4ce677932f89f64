"""Counts what a forward graph saves for its backward one, and what that computes again instead."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses import FakeTensor

from dynascope.builder import events
from dynascope.capture.fx.first_call import hint
from dynascope.capture.observer import Observer
from dynascope.recording.memory_use import by_line
from dynascope.recording.model import Graph, Held, Memory
from dynascope.recording.stacks import outside_torch
from dynascope.torch_internals import dispatch


@dataclass(eq=False)
class _Storage:
    maker: str  # The node that allocates it.
    held: Held
    is_input: bool
    is_parameter: bool


class Saved(Observer):
    def start(self) -> None:
        self._forward: dict[str, dict[str, list[_Storage]]] = {}  # By graph, then by node.
        self._parameters: dict[str, list[bool]] = {}

    def on_graph(self, graph: Graph, gm: Any, example_inputs: list[Any]) -> None:
        self._parameters[graph.name] = [
            issubclass(type(value), torch.nn.Parameter) for value in example_inputs
        ]

    def on_graph_compiled(self, graph: Graph, gm: Any, compiled: Any) -> None:
        self._parameters.pop(graph.name, None)
        self._forward.pop(graph.name, None)

    def on_aot_graph(self, graph: Graph, kind: str, gm: Any) -> None:
        if kind == "aot_forward_graph":
            self._forward[graph.name] = self._storages(gm, self._parameters.get(graph.name, []))
        elif kind == "aot_backward_graph" and (forward := self._forward.pop(graph.name, None)) is not None:
            given = (node.name for node in gm.graph.find_nodes(op="placeholder"))
            saved = list(dict.fromkeys(storage for name in given for storage in forward.get(name, ())))
            made = [storage.held for storage in saved if not storage.is_input]
            inputs = sum(s.held.bytes for s in saved if s.is_input and not s.is_parameter)
            self._count(graph, Memory("saved", input_bytes=inputs), made)
            again = {node.name for node in gm.graph.nodes if node.op == "call_function"} & forward.keys()
            own = self._storages(gm, [])
            if recomputed := [s.held for name in own if name in again for s in own[name] if s.maker == name]:
                self._count(graph, Memory("recomputed"), recomputed)

    def _count(self, graph: Graph, memory: Memory, tensors: list[Held]) -> None:
        memory.bytes, memory.lines = sum(held.bytes for held in tensors), by_line(tensors)
        self.session.emit(events.MemoryCounted(graph.name, memory))

    def _storages(self, gm: Any, parameters: list[bool]) -> dict[str, list[_Storage]]:
        inputs = gm.graph.find_nodes(op="placeholder")
        # A backend that splits the graph, or a tensor subclass, gives it other inputs.
        known = dict(zip(inputs, parameters, strict=True)) if len(inputs) == len(parameters) else {}
        storages: dict[int, _Storage] = {}
        found: dict[str, list[_Storage]] = {}
        for node in gm.graph.nodes:
            for tensor in _dense(node.meta.get("val")):
                if (key := dispatch.storage_id(tensor)) not in storages:
                    line = outside_torch(self.session.parse_stack(node.meta.get("stack_trace")))
                    held = Held(
                        hint(tensor.untyped_storage().nbytes()) or 0, line, 1, _describe(node, tensor)
                    )
                    storages[key] = _Storage(
                        node.name, held, node.op != "call_function", known.get(node, True)
                    )
                found.setdefault(node.name, []).append(storages[key])
        return found


def _dense(value: Any) -> Iterator[Any]:
    for each in value if isinstance(value, (tuple, list)) else [value]:
        if type(each) is FakeTensor and each.layout == torch.strided and not each.is_nested:
            yield each


def _describe(node: Any, tensor: Any) -> str:
    maker = node.args[0] if node.target is operator.getitem else node
    name = dispatch.base_name(maker.meta.get("original_aten") or maker.target).strip("_")
    return (
        f"{name} {str(tensor.dtype).removeprefix('torch.')}[{', '.join(str(hint(n)) for n in tensor.shape)}]"
    )
