"""Graphs as the checks keep and run them, knowing at every operator which user line is running."""

from __future__ import annotations

import bisect
import functools
import operator
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensor

from dynascope.capture.fx.first_call import hint
from dynascope.capture.fx.nodes import module_path
from dynascope.capture.passes.following import Phase
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import foreign

aten = torch.ops.aten
Node = Any


@dataclass(frozen=True)
class Site:
    """Where an operator stands."""

    stack_trace: str = ""
    direction: str = "forward"
    node: str = ""  # Its name in the AOT graph, if it is from there.
    part_of: str = ""  # The operator that was decomposed into it.
    module: str = ""  # Such as layers.3.norm, which tells apart the layers that share a line.


def places_of(site: Site) -> list[tuple[str, int]]:
    """The file and line of each frame, outermost first."""
    return [(file, int(line)) for file, line in re.findall(r'File "(.*)", line (\d+)', site.stack_trace)]


class Code:
    """A copy of an FX graph that later passes cannot change, without its fake tensors."""

    def __init__(self, graph: Any, attributes: dict[str, Any] | None = None) -> None:
        self.graph = graph
        self.attributes = attributes or {}
        self.last_uses: dict[Node, list[Node]] = {}
        seen = set()
        for node in reversed(graph.nodes):
            self.last_uses[node] = [n for n in node.all_input_nodes if n not in seen]
            seen.update(node.all_input_nodes)

    @classmethod
    def of(cls, module: Any, direction: str = "") -> Code:
        """`direction` is given for AOT's graphs."""
        graph, attributes = fx.Graph(), {}
        copies: dict[Node, Node] = {}
        for node in module.graph.nodes:
            copy = copies[node] = graph.node_copy(node, copies.__getitem__)
            part_of = str(node.meta.get("original_aten") or "")
            name, path = direction and node.name, module_path(node)
            copy.meta = {"site": Site(node.stack_trace or "", direction or "forward", name, part_of, path)}
            if not direction and (layout := _expected_layout(node)):
                copy.meta["layout"] = layout
            if not direction and dispatch.is_custom(node.target):
                copy.meta["faked"] = _faked_types(node)
            if node.op in ("get_attr", "call_module"):
                value = operator.attrgetter(node.target)(module)
                if isinstance(value, fx.GraphModule):
                    inner = cls.of(value, direction)
                    value = fx.GraphModule(inner.attributes, inner.graph)
                    value.meta["code"] = inner
                attributes[node.target] = value
        return cls(graph, attributes)

    def __call__(self, *args: Any) -> Any:
        return self.run(args)

    def run(self, args: Sequence[Any], keep: dict[Node, Any] | None = None) -> Any:
        """Run it an operator at a time. `keep` gets every node's value."""
        values = {} if keep is None else keep
        given = iter(args)
        for node in self.graph.nodes:
            if node.op == "placeholder":
                values[node] = next(given)
                continue
            arguments, keywords = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                return arguments[0]
            with cursor.at(node):
                values[node] = self._evaluate(node, arguments, keywords)
            del arguments, keywords
            if keep is None:
                for used in self.last_uses[node]:
                    del values[used]
        return None

    def _evaluate(self, node: Node, args: Any, kwargs: Any) -> Any:
        if node.op == "get_attr":
            return self.attributes[node.target]
        if node.op == "call_module":
            return foreign(self.attributes[node.target].forward, *args, **kwargs)
        if node.op == "call_method":
            return foreign(getattr(args[0], node.target), *args[1:], **kwargs)
        if dispatch.base_name(node.target) == "tag_activation_checkpoint":
            return args[0].meta["code"].run(args[1:])  # Recomputing changes memory use, not numbers.
        if is_loose_view(node):
            return foreign(args[0].reshape, args[1])
        return foreign(node.target, *args, **kwargs)

    @property
    def inputs(self) -> list[Node]:
        return list(self.graph.find_nodes(op="placeholder"))

    @property
    def outputs(self) -> list[Any]:
        return dispatch.leaves(self.graph.find_nodes(op="output")[0].args[0])

    def walk(self) -> Iterator[Code]:
        """This graph and those nested in it."""
        yield self
        for value in self.attributes.values():
            if isinstance(value, fx.GraphModule):
                yield from value.meta["code"].walk()


def _expected_layout(node: Node) -> tuple[list[int], list[int]] | None:
    """The shape and strides that tracing took a captured node to have."""
    value = node.meta.get("example_value")
    if type(value) is not FakeTensor or value.layout != torch.strided or value.is_nested:
        return None
    return list(map(hint, value.shape)), list(map(hint, value.stride()))


def _faked_types(node: Node) -> list[tuple[Any, list[int | None]]]:
    """The dtype and shape that tracing took each result to have, with None for a symbolic size."""
    results = dispatch.tensors(node.meta.get("example_value"))
    return [(t.dtype, [size if type(size) is int else None for size in t.shape]) for t in results]


def site_of(node: Node) -> Site:
    site: Site = node.meta.get("site", Site())
    return site


def node_name(node: Node) -> str:
    target = node.target
    is_named = isinstance(target, (str, torch._ops.OperatorBase, torch._ops.OpOverloadPacket))
    return str(target if is_named else getattr(target, "__name__", target))


def is_loose_view(node: Node) -> bool:
    """A view that may have to copy, since Inductor lays out what it saves for backward as it likes."""
    return node.target in (aten.view.default, aten._unsafe_view.default) and bool(site_of(node).node)


def ancestors(nodes: Iterable[Node]) -> set[Node]:
    """The nodes, with all that they depend on."""
    found: set[Node] = set()
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += needs(node)
    return found


def needs(node: Node) -> list[Node]:
    """A node's inputs, and the earlier nodes that changed them in place."""
    return [*node.all_input_nodes, *node.meta.get("after", ())]


@dataclass
class Piece:
    """A forward or backward graph that AOTAutograd handed to a compiler, and what became of it."""

    direction: str
    code: Code
    compiled: Any = None  # Takes a list of inputs, which it may empty.
    decompositions: dict[Any, Any] = field(default_factory=dict)
    source: str = ""  # Of Inductor's wrapper.
    constants: dict[str, Any] = field(default_factory=dict)  # The wrapper's globals.
    inductor_settings: dict[str, Any] | None = None  # None for any other compiler.
    phases: dict[str, Phase] = field(default_factory=dict)  # Inductor's joint and post-grad passes.


Route = Callable[[Piece, list[Any]], Any]


def interpret(piece: Piece, args: list[Any]) -> Any:
    return piece.code.run(args)


@dataclass
class _Cursor(threading.local):
    """What this thread is replaying."""

    busy: bool = False
    node: Node = None
    route: Route | None = None  # What runs in place of each piece's compiled code.
    numbers: list[int] = field(default_factory=list)  # Autograd's sequence number as each node began.
    sites: list[Site] = field(default_factory=list)

    @contextmanager
    def at(self, node: Node) -> Iterator[None]:
        outer, self.node = self.node, node
        self.numbers.append(dispatch.next_sequence_number())
        self.sites.append(site_of(node))
        try:
            yield
        finally:
            self.node = outer

    @contextmanager
    def replaying(self, route: Route | None = None) -> Iterator[None]:
        outer = dict(vars(self))
        vars(self).update(busy=True, node=None, route=route, numbers=[], sites=[])
        try:
            yield
        finally:
            vars(self).update(outer)

    def site(self) -> Site:
        """Where the running operator stands. In eager's backward, that is where its forward stood."""
        if self.node is not None:
            return site_of(self.node)
        number, name = dispatch.running_autograd_node()
        index = bisect.bisect_right(self.numbers, number) - 1
        return (
            replace(self.sites[index], direction="backward", node="", part_of=name) if index >= 0 else Site()
        )


cursor = _Cursor()


@dataclass
class Excerpt:
    """A few operators with the values that went into them: a graph that stands alone."""

    graph: Any
    inputs: list[Any]

    @classmethod
    def of_call(cls, op: Any, args: Any, kwargs: dict[str, Any], site: Site) -> Excerpt:
        excerpt = cls(fx.Graph(), [])
        names = {id(v): k for k, v in dispatch.named_arguments(op, args, kwargs).items()}
        arguments = dispatch.map_leaves(
            torch.Tensor, lambda t: excerpt.add_input(names.get(id(t), "item"), t), (args, kwargs)
        )
        node = excerpt.graph.call_function(op, tuple(arguments[0]), arguments[1])
        node.meta["site"] = site
        excerpt.graph.output((node,))
        return excerpt

    @classmethod
    def of_nodes(cls, nodes: Sequence[Node], results: Sequence[Node], values: dict[Node, Any]) -> Excerpt:
        """`nodes`, fed with the `values` of whatever else they use."""
        excerpt = cls(fx.Graph(), [])
        copies: dict[Node, Any] = {}
        members = set(nodes)
        wanted = [*(n for node in nodes for n in node.all_input_nodes), *results]
        for used in dict.fromkeys(n for n in wanted if n not in members):
            add = functools.partial(excerpt.add_input, used.name)
            copies[used] = dispatch.map_leaves(torch.Tensor, add, values[used])
        for node in nodes:
            copies[node] = excerpt.graph.node_copy(node, copies.__getitem__)
        excerpt.graph.output(tuple(copies[node] for node in results))
        return excerpt

    def add_input(self, name: str, value: Any) -> Node:
        self.inputs.append(value)
        node = self.graph.placeholder("x" if name == "self" else name)
        node.target = node.name  # FX has made this one a valid name that no other node has.
        return node

    @property
    def names(self) -> list[str]:
        return [node.name for node in self.graph.find_nodes(op="placeholder")]

    @property
    def operators(self) -> list[Node]:
        return [n for n in self.graph.nodes if n.op == "call_function" and n.target is not operator.getitem]
