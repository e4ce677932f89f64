"""Describes the nodes of an FX graph: what each computes, its shapes, and where it came from."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx.node import _get_qualified_name, map_arg

from dynascope.capture.fx.digests import digest
from dynascope.capture.session import Session
from dynascope.recording.model import Graph, Node, TensorInfo

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_SHORT_DTYPES = (
    ("bfloat", "bf"),
    ("float", "f"),
    ("uint", "u"),
    ("int", "i"),
    ("complex", "c"),
    ("bool", "b8"),
)
_GETATTR = re.compile(r"""getattr\(([^()]*), (['"])(.*?)\2\)""")
_PATH_STEP = re.compile(r"(?:\._modules)?\['?([^\]']*)'?\]")


class _SequenceNumbers(dict[tuple[str, int], list[str]]):
    """The captured nodes behind each autograd node, which is all that ties a gradient to its operator."""


class _FirstNames(dict[tuple[str, str], str]):
    """Captured nodes by the name that Dynamo first gave them, which outlasts the renaming in a split."""


class _Input:
    def __repr__(self) -> str:
        return "%"


def annotation(node: Any) -> str:
    """Such as `: "f32[8, s0]"`; empty for a value that is neither a tensor nor a symbol."""
    value = _value(node)
    if isinstance(value, _SYMBOLIC):
        return f': "Sym({value})"'
    if not isinstance(value, torch.Tensor):
        return ""
    with torch._C.DisableTorchFunction():  # A subclass's own code would run.
        dtype, shape = _dtype(value), _shape(value)
    short = next((dtype.replace(a, b, 1) for a, b in _SHORT_DTYPES if dtype.startswith(a)), dtype)
    return f': "{short}[{", ".join(shape)}]"'


def describe_nodes(session: Session, graph: Graph, gm: Any, kind: str) -> list[Node]:
    captured_stage = graph.stage("captured") if kind != "captured" else None
    captured = {node.name: node for node in captured_stage.nodes} if captured_stage else {}
    by_sequence = session.shared(_SequenceNumbers)
    by_first_name = session.shared(_FirstNames)
    nodes = []
    for node in gm.graph.nodes:
        inputs, arguments = _arguments(node)
        stack = session.parse_stack(node.meta.get("stack_trace"))
        # A node copied from another stage names that stage's node, which may share a captured one's name.
        origins = [
            name
            for name in dict.fromkeys(_first_sources(node.meta.get("from_node")))
            if name in captured and (not stack or captured[name].stack[-1:] == stack[-1:])
        ]
        if node.op.startswith("call_") and (sources := node.meta.get("source_fn_stack")):
            if kind == "captured":
                by_first_name.setdefault((graph.name, sources[0][0]), node.name)
            elif (
                origin := by_first_name.get((graph.name, sources[0][0]), "")
            ) in captured and origin not in origins:
                origins = [origin]  # DDP has split the graph, and named each part's nodes afresh.
        if (number := node.meta.get("seq_nr")) is not None and node.op == "call_function":
            if origins and kind == "joint":
                by_sequence[graph.name, number] = by_sequence.get((graph.name, number)) or origins
            origins = origins or list(by_sequence.get((graph.name, number), ()))
        described = Node(node.name, node.op, target_name(node.target), inputs, stack=stack, origins=origins)
        described.arguments = session.shorten(arguments)
        with torch._C.DisableTorchFunction():
            described.values = [_tensor_info(tensor) for tensor in _tensors(_value(node))]
        described.digest = digest(gm, node)
        described.module = module_path(node)
        nodes.append(described)
    return nodes


def _value(node: Any) -> Any:
    return node.meta.get("val", node.meta.get("example_value"))


def _arguments(node: Any) -> tuple[list[str], str]:
    """The names of the nodes that it reads, and all its arguments as text with % for each of those."""
    inputs = []

    def take(argument: Any) -> _Input:
        inputs.append(argument.name)
        return _Input()

    args, kwargs = map_arg((node.args, node.kwargs), take)
    return inputs, ", ".join([*map(_show, args), *(f"{key}={_show(value)}" for key, value in kwargs.items())])


def _show(argument: Any) -> str:
    return "tensor" if isinstance(argument, torch.Tensor) else repr(argument)


def target_name(target: Any) -> str:
    if isinstance(target, (str, torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return str(target)
    return str(_get_qualified_name(target)).removeprefix("_").removeprefix("builtins.")


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from _tensors(item)


def _dtype(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _shape(tensor: torch.Tensor) -> list[str]:
    # Printing a symbolic size adds no guard, whereas comparing or converting it would.
    return ["?"] if tensor.is_nested and tensor.layout is torch.strided else list(map(str, tensor.shape))


def _tensor_info(tensor: torch.Tensor) -> TensorInfo:
    strided = tensor.layout is torch.strided and not tensor.is_nested
    stride = list(map(str, tensor.stride())) if strided else []
    return TensorInfo(_shape(tensor), _dtype(tensor), str(tensor.device), stride, tensor.requires_grad)


def module_path(node: Any) -> str:
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    if not modules:
        return ""
    path, found = str(next(reversed(modules.values()))[0]), 1
    while found:  # torch spells a name that is no identifier this way.
        path, found = _GETATTR.subn(r"\1.\3", path)
    path = _PATH_STEP.sub(r".\1", path)
    return re.sub(r"^[LG]\.(self(\.|$))?", "", path)


def _first_sources(sources: Any) -> Iterator[str]:
    for source in sources or ():
        if source.from_node:
            yield from _first_sources(source.from_node)
        else:
            yield source.name
