"""Records what each graph was first called with, so that `dynascope bench` can call it again."""

from __future__ import annotations

from typing import Any

import torch

from dynascope.builder import events
from dynascope.capture.observer import Observer
from dynascope.recording.model import Argument, FirstCall, Graph


class FirstCalls(Observer):
    def on_graph(self, graph: Graph, gm: Any, example_inputs: list[Any]) -> None:
        arguments = [_argument(value) for value in example_inputs]
        kinds = {argument.device.partition(":")[0] for argument in arguments} - {""} or {"cpu"}
        autocast = {
            kind: _name(torch.get_autocast_dtype(kind))
            for kind in sorted(kinds)
            if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
        }
        self.session.emit(
            events.GraphCalled(graph.name, FirstCall(torch.is_grad_enabled(), autocast, arguments))
        )


def hint(number: Any) -> Any:
    """A symbolic number's value in the call being compiled, or None. Unlike `int()`, it adds no guard."""
    return number.node.hint if isinstance(number, (torch.SymInt, torch.SymFloat, torch.SymBool)) else number


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _argument(value: Any) -> Argument:
    if not isinstance(value, torch.Tensor):
        return Argument(value=repr(hint(value)) if isinstance(hint(value), (bool, int, float)) else "")
    if (
        type(value) not in (torch.Tensor, torch.nn.Parameter)
        or value.layout != torch.strided
        or value.is_nested
    ):
        return Argument(type=type(value).__name__)
    return Argument(
        _name(value.dtype), list(value.shape), list(value.stride()), str(value.device), value.requires_grad
    )
