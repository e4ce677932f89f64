"""Custom operators: the Python behind them, what they draw, and whether they keep to their fakes."""

from __future__ import annotations

import random
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS

from dynascope.capture.sources import is_library
from dynascope.numerics import Incomparable
from dynascope.numerics.call import Call
from dynascope.numerics.code import Code, Node, node_name
from dynascope.numerics.discovery import Discovery
from dynascope.numerics.failures import excuse
from dynascope.numerics.generators import Generator, generator_in
from dynascope.numerics.python_lines import is_the_users
from dynascope.numerics.reach import Scene
from dynascope.numerics.summary import dtype_name
from dynascope.text.syntax import nested_codes
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import Lens, Tensor, foreign

_PYTHONS, _NUMPYS = "Python's random generator", "NumPy's random generator"
_METHODS: tuple[Any, ...] = (types.MethodType, types.BuiltinMethodType)


def has_custom_operators(captured: Code) -> bool:
    return any(dispatch.is_custom(node.target) for code in captured.walk() for node in code.graph.nodes)


def _kernels(definition: Any) -> tuple[Any, ...]:
    """The functions behind a `custom_op` of the user's. Torch does not give out those of a `Library`."""
    code = getattr(definition and definition._init_fn, "__code__", None)
    if code is None or is_library(code.co_filename):
        return ()
    return definition._init_fn, definition._backward_fn, *definition._backend_fns.values()


def _names_in(scene: Scene) -> set[str]:
    functions = (value for value in scene.values.values() if type(value) is types.FunctionType)
    return {name for each in functions for code in nested_codes(each.__code__) for name in code.co_names}


def kernels_in(scene: Scene) -> dict[str, Any]:
    """Of the operators that the scene holds, or that its functions name under `torch.ops`."""
    names = _names_in(scene)
    return {
        name: kernels
        for name, definition in list(OPDEFS.items())
        if (id(definition) in scene.paths or names.issuperset(name.split("::")))
        and (kernels := _kernels(definition))
    }


def _shared_generators() -> dict[str, Generator]:
    shared = {_PYTHONS: vars(random)["_inst"], _NUMPYS: sys.modules.get("numpy.random")}
    return {name: generator for name, value in shared.items() if (generator := generator_in(value))}


def _generators_of(op: Any) -> dict[str, Generator]:
    """Only those that its code names, since another thread may be drawing from any other."""
    scene = Scene({"its kernels": _kernels(OPDEFS.get(op._schema.name))})
    reached = dict(scene.values)
    if id(random) in scene.paths:
        reached[_PYTHONS] = vars(random)["_inst"]
    numpy = sys.modules.get("numpy")
    if numpy and id(numpy) in scene.paths and "random" in _names_in(scene):
        reached[_NUMPYS] = numpy.random
    return {path: generator for path, value in reached.items() if (generator := generator_in(value))}


@contextmanager
def _noting_frames(ran: dict[types.CodeType, dict[str, Any]]) -> Iterator[None]:
    """`ran` gets the code that this thread runs, with its globals. A profiler's own function must stay."""
    if sys.getprofile():
        yield
        return
    sys.setprofile(lambda frame, *_: ran.setdefault(frame.f_code, frame.f_globals))
    try:
        yield
    finally:
        sys.setprofile(None)


def _may_draw(code: types.CodeType, scope: dict[str, Any]) -> bool:
    """Whether it names a `random` module, or a method of a generator."""
    methods = (scope[name] for name in code.co_names if type(scope.get(name)) in _METHODS)
    return is_the_users(code.co_filename) and (
        any("random" in name.split(".") for name in code.co_names)
        or any(generator_in(method.__self__) for method in methods)
    )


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
            self._known[op] = _generators_of(op)
        named, ran = self._known[op], dict[types.CodeType, dict[str, Any]]()
        generators = _shared_generators() | named
        states = {path: generator.read() for path, generator in generators.items()}
        try:
            with _noting_frames(ran):
                result = foreign(op, *args, **kwargs)
        finally:
            moved = [path for path in states if _marks(generators[path].read()) != _marks(states[path])]
            if moved and not any(_may_draw(*each) for each in ran.items()):
                moved = [path for path in moved if path in named]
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
        self.doubts: list[
            tuple[Node, Any, Tensor, str]
        ] = []  # With the fake's type, the result and its type.

    def _evaluate(self, node: Node, args: Any, kwargs: Any) -> Any:
        value = super()._evaluate(node, args, kwargs)
        for faked, real in zip(node.meta.get("faked", ()), dispatch.tensors(value), strict=False):
            if not _fits(real, *faked):
                self.doubts.append((node, faked, real, _type_text(real.dtype, real.shape)))
        return value


def _fits(real: Tensor, dtype: torch.dtype, shape: list[int | None]) -> bool:
    sizes = zip(shape, real.shape, strict=False)
    return (dtype, len(shape)) == (real.dtype, real.dim()) and all(a in (None, b) for a, b in sizes)


def _type_text(dtype: torch.dtype, shape: Any) -> str:
    return f"{dtype_name(dtype)}[{', '.join('?' if size is None else str(size) for size in shape)}]"


def wrong_fake(captured: Code, call: Call) -> Discovery | None:
    """Tracing has built the fake's answer into the graph, so the graph may agree with itself run eagerly."""
    check = _FakeCheck(captured)
    try:
        call.replay(check)
    except Incomparable:
        return None
    except Exception as error:  # What follows a wrong fake may not run.
        excuse(error)
    for node, faked, result, real in check.doubts:
        # An operator such as `unsqueeze_` has since reshaped both the fake's result and the real one.
        if not _fits(result, *faked):
            name, traced = node_name(node), _type_text(*faked)
            message = (
                f"the fake of the custom operator {name} gives {traced}, where the operator gives {real}"
            )
            found = Discovery("divergence", "captured", message, details=["The compiler goes by the fake."])
            found.blame([node])
            return found
    return None
