"""A dump's captured graph as a list of statements, any part of which can be written as a script."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from dynascope.numerics.call import Modes
from dynascope.profiling.programs import Program, Unrunnable, make_inputs
from dynascope.recording import Dump
from dynascope.recording.model import FirstCall, Location, Stage
from dynascope.recording.stacks import outside_torch

_SCRIPT = """\
import math
from math import inf, nan

import torch
from torch import device

{settings}

def made_up(shape, stride, dtype, device, requires_grad=False):
    size = 1 + sum((length - 1) * step for length, step in zip(shape, stride)) if all(shape) else 0
    values = torch.rand(size) if dtype.is_floating_point or dtype.is_complex else torch.zeros(size)
    tensor = values.to(device, dtype).as_strided(shape, stride).detach()
    tensor.requires_grad_(bool(requires_grad))
    return tensor.clone() if requires_grad == "computed" else tensor


def crashes({parameters}):
{body}


inputs = [
{inputs}]
with {modes}:
    outputs = torch.compile(crashes, {options})(*inputs)
"""
_BACKWARD = (
    "sum(each.sum() for each in outputs if torch.is_tensor(each) and each.requires_grad).abs().backward()\n"
)


@dataclass(frozen=True)
class Statement:
    text: str
    target: str
    uses: tuple[str, ...]
    location: Location | None


class Statements:
    def __init__(self, dump: Dump, stage: Stage, call: FirstCall) -> None:
        """Runs the graph eagerly on made-up inputs, to learn what each of its values is like."""
        self._call = call
        tree = ast.parse(dump.read_text(stage.file) or "")
        forward = next((n for n in tree.body if isinstance(n, ast.FunctionDef) and n.name == "forward"), None)
        if forward is None:
            raise Unrunnable(f"{stage.file} holds no function to run")
        program = Program(dump, stage.file)
        program.hold(node for node in stage.nodes if node.op == "get_attr" and node.values)
        inputs = make_inputs(call.arguments)
        for value, argument in zip(inputs, call.arguments, strict=True):
            if argument.requires_grad:
                value.requires_grad_()
        values = dict(zip((each.arg for each in forward.args.args[1:]), inputs, strict=True))
        self._spelled = {name: _spell(value) for name, value in values.items()}
        lines = {node.line: outside_torch(node.stack) for node in stage.nodes}
        self.all: list[Statement] = []
        self._returned = {n.id for n in ast.walk(forward.body[-1]) if isinstance(n, ast.Name)}
        autocast = tuple((kind, True, getattr(torch, name)) for kind, name in call.autocast.items())
        with Modes(call.grad_enabled, autocast=autocast).applied():
            for statement in forward.body:
                target = getattr(statement, "target", None) or next(
                    iter(getattr(statement, "targets", ())), None
                )
                right = getattr(statement, "value", None)
                if not isinstance(target, ast.Name) or right is None or isinstance(right, ast.Constant):
                    continue
                uses = tuple(dict.fromkeys(n.id for n in ast.walk(right) if isinstance(n, ast.Name)))
                values[target.id] = program.evaluate(right, values)
                self._spelled[target.id] = _spell(values[target.id])
                if "self" not in uses and not isinstance(right, ast.Name):
                    text, own = (
                        f"{target.id} = {ast.unparse(right)}",
                        tuple(name for name in uses if name in values),
                    )
                    self.all.append(Statement(text, target.id, own, lines.get(statement.lineno)))

    def script(self, kept: Sequence[Statement], settings: str, options: str, *, backward: bool) -> str | None:
        """None if it would need an input that cannot be made up."""
        made = {statement.target for statement in kept}
        given = list(dict.fromkeys(name for statement in kept for name in statement.uses if name not in made))
        if not all(self._spelled[name] for name in given):
            return None
        inside = {name for statement in kept for name in statement.uses}
        outside = self._returned | {
            name for each in self.all if each.target not in made for name in each.uses
        }
        results = [
            s.target
            for s in kept
            if self._spelled[s.target] and (s.target in outside or s.target not in inside)
        ]
        body = [*(statement.text for statement in kept), f"return [{', '.join(results)}]"]
        return (
            _SCRIPT.format(
                settings=settings,
                parameters=", ".join(given),
                body=textwrap.indent("\n".join(body), "    "),
                inputs="".join(f"    {self._spelled[name]},\n" for name in given),
                modes=self._modes(),
                options=options,
            )
            + _BACKWARD * backward
        )

    def _modes(self) -> str:
        casts = (
            f"torch.autocast({kind!r}, {getattr(torch, name)})" for kind, name in self._call.autocast.items()
        )
        return ", ".join([f"torch.set_grad_enabled({bool(self._call.grad_enabled)})", *casts])


def _spell(value: Any) -> str:
    """An expression for a value like it; empty if there is none."""
    if isinstance(value, torch.Tensor):
        if value.layout != torch.strided or value.is_nested:
            return ""
        grad = "" if not value.requires_grad else ", True" if value.is_leaf else ', "computed"'
        layout = f"{list(value.shape)}, {list(value.stride())}"
        return f"made_up({layout}, {value.dtype}, {str(value.device)!r}{grad})"
    if isinstance(value, (tuple, list)):
        items = list(map(_spell, value))
        return f"({''.join(f'{item}, ' for item in items)})" if all(items) else ""
    return repr(value) if value is None or isinstance(value, (bool, int, float, torch.dtype)) else ""
