"""Records a run as a flat graph of operators, forward and backward, and finds where two runs part."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import fx

from dynascope.numerics.call import copy_all
from dynascope.numerics.code import Excerpt, Node, Site, ancestors, cursor, needs
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import Lens, Tensor, foreign

Fingerprint = tuple[float, float, float]
"""Sums that stay the same when a tensor is laid out or shaped in another way."""


class Trace(Lens):
    def __init__(self, locate: Callable[[], Site] | None = None, keep: Collection[str] = ()) -> None:
        """Operators with a name in `keep` get an `excerpt`, with a copy of their inputs, in their meta."""
        super().__init__()
        self.graph = fx.Graph()
        self._locate = locate or cursor.site
        self._keep = keep
        self._values: dict[Node, Tensor] = {}  # Of the placeholders.
        # Autograd wraps saved tensors in new objects, so a tensor is known by the memory that it shows.
        self._nodes: dict[tuple[Any, ...], Node] = {}
        self._writers: dict[int, Node] = {}
        self._storages: list[Any] = []  # Kept alive, so that no identity is used twice.
        self._fingerprints: dict[int, list[Fingerprint]] = {}  # By number of elements.
        self._tolerance = 1e-5

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        inputs = dispatch.tensors((args, kwargs))
        if not dispatch.is_operator(op) or not all(map(dispatch.is_plain, inputs)):
            return foreign(op, *args, **kwargs)  # Its results will enter as inputs.
        arguments, keywords = dispatch.map_leaves(torch.Tensor, self.node_of, (args, kwargs))
        node = self.graph.call_function(op, tuple(arguments), keywords)
        storages = {dispatch.storage_id(t) for t in inputs}
        node.meta.update(
            site=self._locate(), after=[self._writers[s] for s in storages & self._writers.keys()]
        )
        if any(tensor.requires_grad for tensor in inputs):
            node.meta["grad_mode"] = torch.is_grad_enabled()
        if dispatch.base_name(op).startswith("as_strided"):  # Its result depends on them.
            node.meta["strides"] = inputs[0].stride(), inputs[0].storage_offset()
        for tensor in inputs:
            self._look_at_whole(tensor)
        if dispatch.base_name(op).rstrip("_") in self._keep:
            excerpt = node.meta["excerpt"] = Excerpt.of_call(op, args, kwargs, node.meta["site"])
            excerpt.inputs = copy_all(excerpt.inputs)
        result = foreign(op, *args, **kwargs)
        written = {dispatch.storage_id(t) for t in dispatch.written_by(op, args, kwargs)}
        self._writers.update(dict.fromkeys(written, node))
        several = isinstance(result, (tuple, list))
        for index, tensor in enumerate(result if several else [result]):
            if isinstance(tensor, torch.Tensor) and dispatch.is_plain(tensor):
                item = self.graph.call_function(operator.getitem, (node, index)) if several else node
                item.meta["site"] = node.meta["site"]
                self._remember(tensor, item)
                if dispatch.storage_id(tensor) not in storages - written:
                    self._fingerprint(tensor, item)
        return result

    def node_of(self, tensor: Tensor) -> Node:
        if dispatch.identity(tensor) not in self._nodes:
            node = self.graph.placeholder(f"arg{len(self._values)}")
            self._values[node] = copy_all([tensor])[0]
            self._remember(tensor, node)
        return self._nodes[dispatch.identity(tensor)]

    def _remember(self, tensor: Tensor, node: Node) -> None:
        self._nodes[dispatch.identity(tensor)] = node
        self._storages.append(tensor.untyped_storage())

    def _look_at_whole(self, tensor: Tensor) -> None:
        """A write through a view also decides what the next reader of the whole tensor gets."""
        writer = self._writers.get(dispatch.storage_id(tensor))
        if writer is None or "whole" in writer.meta or "fingerprint" not in writer.meta:
            return
        is_whole = tensor.numel() * tensor.itemsize == tensor.untyped_storage().nbytes()
        if is_whole and writer.meta["fingerprint"][0] != tensor.numel():
            writer.meta["whole"] = self._sums(tensor)

    def _fingerprint(self, tensor: Tensor, node: Node) -> None:
        node.meta["dtype"] = tensor.dtype
        if tensor.is_floating_point() and tensor.itemsize < 4:
            self._tolerance = 4e-3
        node.meta["fingerprint"] = self._sums(tensor)

    def _sums(self, tensor: Tensor) -> tuple[int, Fingerprint]:
        values = (tensor.abs() if tensor.is_complex() else tensor).double().nan_to_num(1e3, 1e3, -1e3)
        values = values.clamp(-1e30, 1e30)
        sums = float(values.sum()), float(values.abs().sum()), float(values.square().sum())
        self._fingerprints.setdefault(tensor.numel(), []).append(sums)
        return tensor.numel(), sums

    def computed(self, count: int, sums: Fingerprint) -> bool:
        scales = sums[1], sums[1], 2 * sums[2]
        return any(
            all(
                abs(a - b) <= self._tolerance * scale for a, b, scale in zip(sums, other, scales, strict=True)
            )
            for other in self._fingerprints.get(count, ())
        )

    def _ends(self, result: Tensor) -> list[Node]:
        writer = self._writers.get(dispatch.storage_id(result))
        return [self.node_of(result), *([writer] if writer else [])]

    def leading_to(self, result: Tensor) -> list[Node]:
        wanted = ancestors(self._ends(result))
        return [node for node in self.graph.nodes if node in wanted and node.op != "placeholder"]

    def excerpt(self, result: Tensor) -> Excerpt:
        """All that `result` depends on."""
        return Excerpt.of_nodes(self.leading_to(result), [self.node_of(result)], self._values)

    def departure(self, result: Tensor, other: Trace) -> Node | None:
        """The operator that begins the longest chain, up to `result`, of values that `other` never had."""
        lengths = dict.fromkeys(self._ends(result), 0)
        first, longest = None, 0
        for node in reversed(self.leading_to(result)):
            if node not in lengths:
                continue
            length = lengths[node]
            if "fingerprint" in node.meta:
                values = filter(None, map(node.meta.get, ("fingerprint", "whole")))
                if all(other.computed(*each) for each in values):
                    continue
                length += 1
                if length >= longest:
                    first, longest = node, length
            for earlier in needs(node):
                lengths[earlier] = max(lengths.get(earlier, 0), length)
        return first.args[0] if first and first.target is operator.getitem else first
