"""Tells when a custom operator returned something other than its fake kernel promised."""

from __future__ import annotations

import re
from collections.abc import Mapping
from types import FunctionType

import torch

from dynascope.capture.session import Session
from dynascope.recording.model import Location, Node, Stage, TensorInfo

_OPERATOR = re.compile(r"(?!(?:aten|prims|torch|operator|math|higher_order)\.)(\w+)\.(\w+)(?:\.\w+)?")
_CHECKED = re.compile(r"Error in op: torch\.ops\.(\S+)")
_DTYPES = re.compile(r"expected dtype torch\.(\w+) but got torch\.(\w+)")
_DIMENSION = re.compile(r"expected size (\d+)==(\d+), stride (\d+)==(\d+) at dim=(\d+)")


def mismatch_told(message: str) -> tuple[str, str] | None:
    """The operator and its difference, if this is Inductor's check of an operator's result failing."""
    checked = _CHECKED.search(message)
    if not checked and "incorrect fake" not in message and "dtype" not in message:
        return None
    operator = checked[1] if checked else ""
    if dimensions := _DIMENSION.findall(message):
        sized = [each for each in dimensions if each[0] != each[1]]
        what, real, fake = ("size", 0, 1) if sized else ("stride", 2, 3)
        said = (f"{what} {d[real]} in dimension {d[4]}, not {d[fake]}" for d in sized or dimensions)
        return operator, "; ".join(said)
    if dtypes := _DTYPES.search(message):
        return operator, f"dtype {dtypes[2]}, not {dtypes[1]}"
    first_line = message.partition("\n")[0]
    return (operator, f"something else ({first_line})") if checked else None


def mismatch_in(stage: Stage, failed: list[Node], variables: Mapping[str, object]) -> tuple[Node, str] | None:
    """The custom operator behind an input of the failed node, if that input is not as it was traced."""
    nodes = {node.name: node for node in stage.nodes}
    for name in (name for node in failed for name in node.inputs if name in nodes):
        maker, real = nodes[name], variables.get(name)
        if maker.target.endswith("getitem") and maker.inputs:
            maker = nodes.get(maker.inputs[0], maker)
        is_custom = maker.op == "call_function" and _OPERATOR.fullmatch(
            maker.target.removeprefix("torch.ops.")
        )
        if not is_custom or type(real) is not torch.Tensor or len(promised := nodes[name].values) != 1:
            continue
        if difference := _difference(real, promised[0]):
            return maker, difference
    return None


def _difference(real: torch.Tensor, fake: TensorInfo) -> str:
    def differ(numbers: tuple[int, ...], texts: list[str]) -> bool:
        pairs = zip(numbers, texts, strict=False)
        return len(numbers) != len(texts) or any(text.isdecimal() and int(text) != n for n, text in pairs)

    if real.layout is not torch.strided or real.is_nested:
        return ""
    if differ(real.shape, fake.shape):
        return f"shape {list(real.shape)}, not [{', '.join(fake.shape)}]"
    if (dtype := str(real.dtype).removeprefix("torch.")) != fake.dtype:
        return f"dtype {dtype}, not {fake.dtype}"
    if 1 not in real.shape and differ(real.stride(), fake.stride):
        return f"strides {list(real.stride())}, not [{', '.join(fake.stride)}]"
    return ""


def fake_kernel_of(session: Session, operator: str) -> Location | None:
    if not (match := _OPERATOR.fullmatch(operator.removeprefix("torch.ops."))):
        return None
    name = f"{match[1]}::{match[2]}"
    function = getattr(torch._library.custom_ops.OPDEFS.get(name), "_abstract_fn", None)
    if type(function) is FunctionType:
        code = function.__code__
        return session.locate(code.co_filename, code.co_firstlineno, code.co_name)
    entry = torch._library.simple_registry.singleton._data.get(name)
    file, _, line = getattr(entry and entry.fake_impl.kernel, "source", "").rpartition(":")
    return session.locate(file, int(line)) if line.isdecimal() else None
