"""Finds a cast to fewer bits and back that the compiled graph skips, as torch allows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from dynascope.numerics.call import Call, Results
from dynascope.numerics.code import Code, Node
from dynascope.numerics.discovery import Discovery
from dynascope.numerics.judge import Baseline
from dynascope.numerics.summary import dtype_name

_CASTS = ("to", "type", "type_as", "half", "bfloat16", "float", "double")


def _is_cast(node: Node) -> bool:
    return node.op == "call_method" and node.target in _CASTS


class _Unrounded(Code):
    """Where a cast widens what another has narrowed, it takes the numbers from before both."""

    def __init__(self, code: Code) -> None:
        super().__init__(code.graph, code.attributes)
        self.undone = {node for node in code.graph.nodes if _is_cast(node) and any(map(_is_cast, node.users))}
        self._sources: dict[Node, Any] = {}
        self.skipped: dict[Node, Any] = {}  # With the dtype.

    def _evaluate(self, node: Node, args: Any, kwargs: Any) -> Any:
        value = super()._evaluate(node, args, kwargs)
        if not (_is_cast(node) and _is_float(value) and _is_float(args[0])):
            return value
        if node in self.undone and value.itemsize < args[0].itemsize:
            self._sources[node] = args[0].clone()
        elif node.args[0] in self._sources and value.itemsize > args[0].itemsize:
            self.skipped[node.args[0]] = args[0].dtype
            return self._sources[node.args[0]].to(value, copy=True)
        return value


def _is_float(value: Any) -> bool:
    return torch.is_tensor(value) and bool(value.is_floating_point())


def skipped_rounding(
    captured: Code, call: Call, outputs: Sequence[Any], args: Sequence[Any]
) -> Discovery | None:
    """The outputs are within rounding of eager's, but the program may have asked for that very rounding."""
    altered = _Unrounded(captured)
    if not altered.undone or call.random_state:
        return None
    actual = call.results(outputs, args)

    def agrees(code: Code) -> bool:
        results: Results = call.run(code, backward=False)
        return not Baseline(lambda *_: results, call.unchanged).doubtful(actual)

    if agrees(captured) or not agrees(altered) or not altered.skipped:
        return None
    dtype = dtype_name(next(iter(altered.skipped.values())))
    message = f"the compiled graph skips a cast to {dtype} and back, so nothing is rounded"
    found = Discovery("divergence", "", message, lesser=True)
    found.blame(list(altered.skipped))
    found.details += [
        "torch allows it, but it breaks code that counts on the rounding, such as simulated quantization.",
        "Without that cast, eager gives the compiled results.",
    ]
    return found
