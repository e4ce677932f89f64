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
    """Skips each cast to fewer bits that only other casts use."""

    def __init__(self, code: Code) -> None:
        super().__init__(code.graph, code.attributes)
        casts = filter(_is_cast, code.graph.nodes)
        self.undone = {node for node in casts if node.users and all(map(_is_cast, node.users))}
        self.skipped: dict[Node, Any] = {}  # With the dtype.

    def _evaluate(self, node: Node, args: Any, kwargs: Any) -> Any:
        value = super()._evaluate(node, args, kwargs)
        are_floats = node in self.undone and all(map(_is_float, (value, args[0])))
        if are_floats and value.itemsize < args[0].itemsize and value.device == args[0].device:
            self.skipped[node] = value.dtype
            return args[0]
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
