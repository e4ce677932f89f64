"""Custom operators: the Python behind them, what they draw, and whether they keep to their fakes."""

from __future__ import annotations

from typing import Any

import torch
from torch._library.custom_ops import OPDEFS

from dynascope.capture.sources import is_library
from dynascope.numerics import Incomparable
from dynascope.numerics.call import Call
from dynascope.numerics.code import Code, Node, node_name
from dynascope.numerics.discovery import Discovery
from dynascope.numerics.failures import excuse
from dynascope.numerics.generators import Generator, generator_in, global_generators
from dynascope.numerics.reach import Scene
from dynascope.numerics.summary import dtype_name
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import Lens, foreign


def has_custom_operators(captured: Code) -> bool:
    return any(dispatch.is_custom(node.target) for code in captured.walk() for node in code.graph.nodes)


def users_kernels() -> dict[str, Any]:
    """The functions behind each `custom_op` of the user's. Torch does not give out those of a `Library`."""
    found = {}
    for name, definition in list(OPDEFS.items()):
        code = getattr(definition._init_fn, "__code__", None)
        if code and not is_library(code.co_filename):
            found[name] = (definition._init_fn, definition._backward_fn, *definition._backend_fns.values())
    return found


class OwnDraws(Lens):
    """Stops a replay at a custom operator that draws from a generator other than torch's default."""

    def __init__(self, known: dict[Any, dict[str, Generator]]) -> None:
        """`known` keeps each operator's generators from one replay to the next."""
        super().__init__()
        self._known = known

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not dispatch.is_custom(op):
            return foreign(op, *args, **kwargs)
        if op not in self._known:
            scene = Scene(global_generators() | {"its kernels": users_kernels().get(op._schema.name)})
            reached = ((path, generator_in(value)) for path, value in scene.values.items())
            self._known[op] = {path: generator for path, generator in reached if generator}
        generators = self._known[op]
        states = {path: generator.read() for path, generator in generators.items()}
        try:
            result = foreign(op, *args, **kwargs)
        finally:
            moved = [path for path in states if _marks(generators[path].read()) != _marks(states[path])]
            for path in moved:
                generators[path].write(states[path])
        if moved:
            raise Incomparable(f"the custom operator {op} draws from {moved[0]}")
        return result


def _marks(state: Any) -> list[Any]:
    return [leaf.tolist() if hasattr(leaf, "tolist") else leaf for leaf in dispatch.leaves(state)]


class _FakeCheck(Code):
    def __init__(self, code: Code) -> None:
        super().__init__(code.graph, code.attributes)
        self.wrong: list[tuple[Node, str, str]] = []

    def _evaluate(self, node: Node, args: Any, kwargs: Any) -> Any:
        value = super()._evaluate(node, args, kwargs)
        for (dtype, shape), real in zip(node.meta.get("faked", ()), dispatch.tensors(value), strict=False):
            sizes = zip(shape, real.shape, strict=False)
            if (dtype, len(shape)) != (real.dtype, real.dim()) or any(a not in (None, b) for a, b in sizes):
                self.wrong.append((node, _type_text(dtype, shape), _type_text(real.dtype, real.shape)))
        return value


def _type_text(dtype: torch.dtype, shape: Any) -> str:
    return f"{dtype_name(dtype)}[{', '.join('?' if size is None else str(size) for size in shape)}]"


def wrong_fake(captured: Code, call: Call) -> Discovery | None:
    """Tracing has built the fake's answer into the graph, so the graph may agree with itself run eagerly."""
    check = _FakeCheck(captured)
    try:
        call.replay(check)
    except Exception as error:  # What follows a wrong fake may not run.
        excuse(error)
    if not check.wrong:
        return None
    node, faked, real = check.wrong[0]
    message = (
        f"the fake of the custom operator {node_name(node)} gives {faked}, where the operator gives {real}"
    )
    found = Discovery("divergence", "captured", message, details=["The compiler goes by the fake."])
    found.blame([node])
    return found
