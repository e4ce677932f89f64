"""Loads a dump's graphs and wrappers as things that can be called. This runs the dump's code."""

from __future__ import annotations

import ast
import math
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
import torch.utils.checkpoint

from dynascope.recording import Dump
from dynascope.recording.model import Argument, Node
from dynascope.torch_internals import dispatch

_CHECKPOINT = "torch.ops.higher_order.tag_activation_checkpoint("
_TIMED = """
_mark({name!r})
pass
_mark()
"""


class Unrunnable(Exception):
    """The dump lacks something that it takes to run a graph."""


class Program:
    """One dumped file. Given `spots`, lines by name, it calls `mark` before and after their statements."""

    def __init__(
        self,
        dump: Dump,
        path: str,
        spots: Mapping[int, str] | None = None,
        mark: Callable[..., None] | None = None,
    ):
        text = dump.read_text(path)
        if text is None:
            raise Unrunnable(f"{path} is missing")
        self.path = path
        self._tree = ast.parse(text.replace(_CHECKPOINT, "torch.utils.checkpoint.checkpoint("), path)
        self._tree = ast.fix_missing_locations(_Timers(spots or {}).visit(self._tree))
        module = types.ModuleType(f"dynascope_bench_{id(self)}")
        sys.modules[module.__name__] = module  # Triton looks its kernels' module up.
        self._names = vars(module)
        self._owner = _Owner(self._names)
        self._names.update({f"math_{name}": value for name, value in vars(math).items()})
        self._names.update(inf=math.inf, nan=math.nan, math=math, device=torch.device)
        self._names.update(__file__=str(dump.root / path), _mark=mark)
        try:
            exec(compile(self._tree, str(dump.root / path), "exec", dont_inherit=True), self._names)
        finally:
            del sys.modules[module.__name__]
        if not {"call", "forward"} & self._names.keys():
            raise Unrunnable(f"{path} holds no function to run")

    def __call__(self, args: list[Any]) -> list[Any]:
        """May empty `args`, as a wrapper does."""
        if "call" in self._names:
            return list(self._names["call"](args))
        forward, owner = self._names["forward"], self._owner
        boxed = forward.__code__.co_varnames[1:2] == ("args_list",)
        return dispatch.leaves(forward(owner, args) if boxed else forward(owner, *args))

    def evaluate(self, expression: ast.expr, values: Mapping[str, Any]) -> Any:
        """A part of the graph's `forward`."""
        code = compile(ast.Expression(expression), self.path, "eval", dont_inherit=True)
        return eval(code, self._names, {"self": self._owner, **values})

    def hold(self, attributes: Iterable[Node]) -> None:
        """Make up the tensors that a graph reads from `self`, as an optimizer's does."""
        for node in attributes:
            value = node.values[0]
            layout = [list(map(int, numbers)) for numbers in (value.shape, value.stride)]
            setattr(
                self._owner,
                node.target,
                *make_inputs([Argument(value.dtype, layout[0], layout[1], value.device)]),
            )

    def wrapper_inputs(self) -> dict[str, Any]:
        """By name, as the benchmark at the foot of one of Inductor's wrappers makes them."""
        functions = {node.name: node for node in self._tree.body if isinstance(node, ast.FunctionDef)}
        maker = functions.get("get_args") or functions.get("benchmark_compiled_module")
        if maker is None:
            raise Unrunnable(f"{self.path} does not say what its inputs are")
        end = next(
            i
            for i, s in enumerate(maker.body)
            if any(isinstance(n, (ast.Return, ast.Lambda)) for n in ast.walk(s))
        )
        listed = next(node for node in ast.walk(maker.body[end]) if isinstance(node, ast.List))
        made: dict[str, Any] = {}
        exec(compile(ast.Module(maker.body[:end], []), self.path, "exec"), self._names, made)
        return {name: tame(made[name]) for name in map(ast.unparse, listed.elts)}


def result_names(dump: Dump, path: str) -> list[str]:
    """What a graph's file returns. A backward graph's inputs have the same names."""
    tree = ast.parse(dump.read_text(path) or "")
    forward = next((n for n in tree.body if isinstance(n, ast.FunctionDef) and n.name == "forward"), None)
    returned = getattr(forward.body[-1], "value", None) if forward else None
    return [ast.unparse(item) for item in getattr(returned, "elts", ())]


class _Timers(ast.NodeTransformer):
    def __init__(self, spots: Mapping[int, str]) -> None:
        self._spots = dict(spots)

    def visit(self, node: ast.AST) -> Any:
        simple = isinstance(node, (ast.Expr, ast.Assign, ast.AnnAssign))
        if not simple or not any(isinstance(inner, ast.Call) for inner in ast.walk(node)):
            return self.generic_visit(node)
        name = self._spots.pop(getattr(node, "lineno", 0), None)
        if name is None:
            return node
        before, _, after = ast.parse(_TIMED.format(name=name)).body
        return [before, node, after]


class _Owner:
    """The `self` of a dumped graph, whose nested graphs are functions of the same file."""

    def __init__(self, names: dict[str, Any], prefix: str = "") -> None:
        self._names, self._prefix = names, prefix

    def __getattr__(self, attribute: str) -> Any:
        name = self._prefix + attribute
        if name not in self._names:
            raise Unrunnable(f"the graph uses {attribute}, which a dump does not hold")
        function, owner = self._names[name], _Owner(self._names, f"{name}_")

        def nested(*args: Any) -> Any:
            return function(owner, *args)

        graph = torch.fx.Graph()  # Higher-order operators take nothing but a graph module.
        inputs = [graph.placeholder(f"x{index}") for index in range(1, function.__code__.co_argcount)]
        graph.output(graph.call_function(nested, tuple(inputs)))
        vars(self)[attribute] = torch.fx.GraphModule({}, graph)
        return vars(self)[attribute]


def make_inputs(arguments: Iterable[Argument]) -> list[Any]:
    inputs = []
    for argument in arguments:
        if argument.type == "DTensor":
            raise Unrunnable("its inputs are DTensors, which need the job's process group: use run --profile")
        if not argument.dtype and not argument.value:
            raise Unrunnable("one of its inputs is neither a number nor a plain tensor")
        if argument.dtype:
            dtype = getattr(torch, argument.dtype)
            tensor = torch.empty_strided(argument.shape, argument.stride, dtype=dtype, device=argument.device)
            inputs.append(tame(tensor))
        else:
            inputs.append(ast.literal_eval(argument.value))
    return inputs


def tame(value: Any) -> Any:
    """Fills a tensor so that a deep model stays finite, since NaN and denormal numbers change timings.

    Integers are zero, the one index that is always in range, and masks let everything through.
    """
    if not isinstance(value, torch.Tensor) or not value.numel():
        return value
    whole = torch.empty(0, dtype=value.dtype, device=value.device).set_(value.untyped_storage())
    if not (value.is_floating_point() or value.is_complex()):
        whole.fill_(value.dtype == torch.bool)
    elif value.dim() < 2:
        whole.copy_(torch.rand(whole.shape) / 2 + 0.5)
    else:
        whole.copy_(torch.randn(whole.shape) / math.sqrt(value[0].numel()))
    return value
