"""Says what differs in an operation itself, where two runs show it or an experiment bears it out."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import Any

import torch

from dynascope.numerics.call import same
from dynascope.numerics.code import Code, Node, ancestors, node_name, places_of, site_of
from dynascope.numerics.failures import excuse
from dynascope.numerics.summary import dtype_name
from dynascope.numerics.trace import Trace
from dynascope.torch_internals import dispatch

_MOST_EXPERIMENTS = 32
_CASTS = ("_to_copy", "convert_element_type")
Key = tuple[tuple[str, int], str]
"""A line and a direction."""


def _narrowest(nodes: Iterable[Node], among: Container[Key] | None = None) -> dict[Key, Node]:
    """For each line, the first operator that computes in its narrowest floating dtype.

    One run may know only the line that applies an autograd function, so the other's are taken `among` those.
    """
    found: dict[Key, Node] = {}
    for node in nodes:
        site, dtype = site_of(node), node.meta.get("dtype")
        keys = [(place, site.direction) for place in places_of(site)]
        keys = [key for key in keys if among is None or key in among]
        if dtype and dtype.is_floating_point and keys:
            known: Node = found.setdefault(keys[-1], node)
            if dtype.itemsize < known.meta["dtype"].itemsize:
                found[keys[-1]] = node
    return found


def other_precision(eager: list[Node], other: Trace, *, autocast: bool) -> tuple[list[Node], str] | None:
    """The first of eager's lines that the other run computes with fewer bits. More bits do no harm."""
    ours, nodes = _narrowest(eager), list(other.graph.nodes)
    # Casts count last, since the partitioner moves those of the backward pass into the forward.
    for counted in ([node for node in nodes if dispatch.base_name(node.target) not in _CASTS], nodes):
        theirs = _narrowest(counted, ours)
        for key, node in ours.items():
            wanted, used = (each.meta["dtype"] for each in (node, theirs.get(key) or node))
            if used != wanted and used.itemsize <= wanted.itemsize:
                kind = "backward pass of this line" if key[1] == "backward" else "line"
                text = f"the {kind} ran in {dtype_name(used)}, where eager uses {dtype_name(wanted)}"
                is_cast = autocast and used.itemsize == 2
                return [node, theirs[key]], text + ", under the autocast around the compiled call" * is_cast
    return None


def other_grad_mode(eager: Trace, other: Trace) -> tuple[Node, str] | None:
    """The first of eager's lines that autograd records in only one of two runs."""

    def lines(trace: Trace) -> dict[tuple[str, int], dict[bool, Node]]:
        found: dict[tuple[str, int], dict[bool, Node]] = {}
        for node in (node for node in trace.graph.nodes if "grad_mode" in node.meta):
            for place in places_of(site_of(node))[-1:] if site_of(node).direction != "backward" else ():
                found.setdefault(place, {}).setdefault(node.meta["grad_mode"], node)
        return found

    theirs = lines(other)
    for place, modes in lines(eager).items():
        if place in theirs and modes.keys().isdisjoint(theirs[place]):
            ((is_on, node),) = modes.items()
            here, there = ("on", "off") if is_on else ("off", "on")
            return node, f"Eager runs this line with gradients {here}, and Dynamo's graph with them {there}."
    return None


def at_departure(node: Node, other: Trace) -> str:
    """What else the two runs show of the first operator whose value differs."""
    if "whole" in node.meta and other.computed(*node.meta["fingerprint"]):
        return "whose write through a view does not reach the whole tensor as in eager"
    if "strides" in node.meta:
        twins = (twin for twin in _on_line(node, other) if "strides" in twin.meta)
        ours, theirs = node.meta["strides"], next(twins, node).meta["strides"]
        if ours != theirs:
            return (
                f"whose input has strides {theirs[0]} and offset {theirs[1]}, against {ours[0]} and {ours[1]}"
            )
    return ""


def other_number(node: Node, other: Trace) -> tuple[Any, Any] | None:
    """A Python number that eager passes to this operator, and what each of its twins gets instead.

    Only for Dynamo's graphs, since decompositions spell one dimension in several ways.
    """
    twins = (twin for twin in _on_line(node, other) if twin.target is node.target)
    ours, (theirs, *more) = _numbers(node), {_numbers(twin) for twin in twins} or {()}
    if more or len(theirs) != len(ours):
        return None
    return next(((a, b) for a, b in zip(ours, theirs, strict=True) if a != b and a == a), None)


def is_passed(number: float, node: Node, other: Trace) -> bool:
    """Whether any operator of the other run gets it on the node's line."""
    return any(number in _numbers(each) for each in _on_line(node, other))


def _numbers(node: Node) -> tuple[Any, ...]:
    return tuple(leaf for leaf in dispatch.leaves((node.args, node.kwargs)) if type(leaf) in (int, float))


def _on_line(node: Node, other: Trace) -> list[Node]:
    line = places_of(site_of(node))[-1:]
    return [each for each in other.graph.nodes if places_of(site_of(each))[-1:] == line]


class _Altered(Code):
    """A graph in which one node's value is swapped for another."""

    def __init__(self, code: Code, node: Node, swap: Callable[[Any, Any], Any]) -> None:
        super().__init__(code.graph, code.attributes)
        self._node, self._swap = node, swap

    def _evaluate(self, node: Node, args: Any, kwargs: Any) -> Any:
        value = super()._evaluate(node, args, kwargs)
        return self._swap(value, dispatch.tensors((args, kwargs))) if node is self._node else value


class _Surveyed(Code):
    """Notes the nodes that give an alias of an input, and those that give a mere copy of one."""

    def __init__(self, code: Code) -> None:
        super().__init__(code.graph, code.attributes)
        self.aliases: dict[Node, int] = {}  # With the storage.
        self.copies: dict[Node, tuple[int, int, int]] = {}  # With the input's position and both storages.
        self.written: set[int] = set()
        self._alive: list[Any] = []

    def _evaluate(self, node: Node, args: Any, kwargs: Any) -> Any:
        inputs = dispatch.tensors((args, kwargs))
        versions = list(map(dispatch.version, inputs))
        value = super()._evaluate(node, args, kwargs)
        changed = {
            dispatch.storage_id(t) for t, v in zip(inputs, versions, strict=True) if dispatch.version(t) != v
        }
        self.written |= changed
        if torch.is_tensor(value) and all(map(dispatch.is_plain, [value, *inputs])) and not changed:
            self._alive += [value, *inputs]
            storage, storages = dispatch.storage_id(value), list(map(dispatch.storage_id, inputs))
            if storage in storages:
                self.aliases[node] = storage
            elif equal := [i for i, t in enumerate(inputs) if t.dtype == value.dtype and same(t, value)]:
                self.copies[node] = equal[0], storage, storages[equal[0]]
        return value


def other_sharing(
    code: Code, run: Callable[[Code], object], matches: Callable[[Code], bool]
) -> tuple[Node, str] | None:
    """The node that, made a copy or an alias, has eager give the compiled results, which `matches` tests."""
    survey = _Surveyed(code)
    run(survey)
    trials: list[tuple[Node, Callable[[Any, Any], Any], str]] = [
        (node, lambda value, _: value.clone(), "a copy stands where eager has an alias")
        for node, storage in survey.aliases.items()
        if storage in survey.written
    ]
    for node, (position, *storages) in survey.copies.items():
        if survey.written.intersection(storages):
            trials.append((node, _taking(position), "an alias stands where eager has a copy"))
    for node, swap, text in trials[:_MOST_EXPERIMENTS]:
        try:
            if matches(_Altered(code, node, swap)):
                return node, f"at {node_name(node)}, {text}"
        except Exception as error:  # The altered program may not run at all.
            excuse(error)
    return None


def _taking(position: int) -> Callable[[Any, Any], Any]:
    return lambda _, inputs: inputs[position]


def views_behind(output: Node, values: dict[Node, Any]) -> list[Node]:
    """The operators that give this memory in eager, from `output` back to the one that made it."""
    chain = [output]
    for node in chain:
        storages = set(map(dispatch.storage_id, dispatch.tensors(values[node])))
        sources = (
            n
            for n in node.all_input_nodes
            for t in dispatch.tensors(values[n])
            if dispatch.storage_id(t) in storages
        )
        chain += list(sources)[:1]
    return [node for node in chain if node.op.startswith("call_")]


def first_other_layout(code: Code, output: Node, values: dict[Node, Any]) -> Node | None:
    """The first operator on the way to `output` whose real strides are not those that tracing gave it."""
    related = ancestors([output])
    for node in code.graph.nodes:
        value: Any = values.get(node)
        if (
            node in related
            and node.op.startswith("call_")
            and "layout" in node.meta
            and torch.is_tensor(value)
        ):
            shape, strides = node.meta["layout"]
            steps = zip(shape, strides, value.stride(), strict=True) if shape == list(value.shape) else ()
            if any(size > 1 and traced != real for size, traced, real in steps):
                return node
    return None
