"""Calls the user's whole function, eagerly and compiled, from the same state each time."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch

import dynascope
from dynascope.capture.sources import TORCH_FOLDER
from dynascope.numerics import Incomparable, fresh, timing
from dynascope.numerics.call import RandomState, Results
from dynascope.numerics.code import Code, Site, cursor
from dynascope.numerics.discovery import Discovery
from dynascope.numerics.examine import departure
from dynascope.numerics.judge import Baseline
from dynascope.numerics.reproducer import Reproducer
from dynascope.numerics.state import Arguments, State
from dynascope.numerics.trace import Trace
from dynascope.numerics.watch import Host
from dynascope.recording.model import CallBenchmark
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import Lens

_NOT_THE_USERS = (TORCH_FOLDER, os.path.dirname(dynascope.__file__) + os.sep)
_WARMUP, _REPEATS, _SECONDS = 2, 50, 2.0


class WholeCall:
    def __init__(self, eager: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._eager = eager
        self._arguments = Arguments(args, kwargs)
        self.state = State(eager, args, kwargs)
        self._random_end: RandomState | None = None

    def _results(self, function: Callable[..., Any], lenses: Sequence[Lens] = ()) -> Results:
        args, kwargs = self._arguments.fresh()
        try:
            with ExitStack() as stack:
                for lens in lenses:
                    stack.enter_context(lens)
                outputs = dispatch.leaves(function(*args, **kwargs))
            self._random_end = RandomState()
            results = {f"output {i}": t.detach() for i, t in enumerate(outputs) if _is_dense(t)}
            # An output may be a buffer that is about to be put back.
            return {k: t.clone() if self.state.restores(t) else t for k, t in results.items()}
        finally:
            self.state.restore()

    def eager(self, lenses: Sequence[Lens] = (), wide: bool = False) -> Results:
        if wide:
            raise Incomparable("the function's parameters cannot be made float64")
        with torch.compiler.set_stance("force_eager"):
            return self._results(self._eager, [self.state, *lenses])

    def exercise(self, compiled: Callable[..., Any]) -> None:
        """One call for the watches to check, with a backward pass from its outputs if they have one."""
        args, kwargs = self._arguments.fresh()
        first = dispatch.next_sequence_number()
        try:
            outputs = dispatch.tensors(compiled(*args, **kwargs))
            _backward(outputs, range(first, dispatch.next_sequence_number()))
        finally:
            self.state.restore()

    def captured(self, compiled: Callable[..., Any], host: Host, baseline: Baseline) -> Discovery | None:
        """Holds Dynamo's rewriting, with each of its graphs run eagerly, against the function itself."""
        again, eager_end = self.eager(), self._random_end
        actual = self._with_eager_graphs(compiled, host)
        if baseline.eager.keys() != actual.keys():
            return Discovery(
                "divergence", "captured", "the compiled function returns other things than eager"
            )
        if not baseline.doubtful(actual):
            return None
        if eager_end != self._random_end:
            raise Incomparable("the compiled function draws other random numbers than eager does")
        if baseline.doubtful(baseline.defined(again)):
            raise Incomparable("the function gives other results each time, even without compiling")
        mismatches = baseline.mismatches(actual)
        if not mismatches:
            return None
        mismatch, eager, captured = mismatches[0], Trace(_python_site), Trace()
        result = self.eager([eager])[mismatch.label]
        self._with_eager_graphs(compiled, host, [captured])
        found = departure("captured", "the code that Dynamo captured", eager, result, captured, mismatch)
        found.reproducer = Reproducer(eager.excerpt(result), mismatch, result=actual[mismatch.label])
        return found

    def _with_eager_graphs(self, compiled: Any, host: Host, lenses: Sequence[Lens] = ()) -> Results:
        def run_eagerly(code: Code, args: Sequence[Any]) -> Any:
            with ExitStack() as stack:
                stack.enter_context(cursor.replaying())
                for lens in lenses:
                    stack.enter_context(lens)
                return code.run(args)

        host.stand_in = run_eagerly
        try:
            return self._results(compiled)
        finally:
            host.stand_in = None

    def time(self, compiled: Callable[..., Any], name: str) -> CallBenchmark:
        clock = timing.clock()

        def measure(function: Callable[..., Any], stance: str) -> float:
            self.state.restore()
            args, kwargs = self._arguments.fresh()
            with torch.compiler.set_stance(stance):
                start = clock()
                function(*args, **kwargs)
                return clock() - start

        def guards() -> float | None:
            self.state.restore()
            args, kwargs = self._arguments.fresh()
            return fresh.guard_seconds(lambda: compiled(*args, **kwargs))

        try:
            measures = [lambda: measure(self._eager, "force_eager"), lambda: measure(compiled, "default")]
            eager, fast = timing.alternate(measures, _WARMUP, _REPEATS, _SECONDS)
            samples = [seconds for _ in range(timing.TURN) if (seconds := guards()) is not None]
        finally:
            self.state.restore()
        return CallBenchmark(name, eager, fast, timing.timing(samples).median if samples else None)


def _is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and dispatch.is_plain(value)


def _backward(outputs: list[Any], made: range) -> None:
    """Stops at the edge of what the call made, so no `.grad` changes and no older graph is freed."""
    outputs = [output for output in outputs if dispatch.made_in(output, made)]
    # A loss that comes with its logits is all that a training step goes back from.
    outputs = [output for output in outputs if not output.dim()] or outputs
    edges = {node.next_functions[index] for node, index in dispatch.exits(outputs, made)}
    if not edges:
        return
    generator = torch.Generator().manual_seed(0)
    tangents = [
        torch.randn(t.shape, generator=generator, device="cpu").to(t) if t.dim() else torch.ones_like(t)
        for t in outputs
    ]
    try:
        with torch.autocast(outputs[0].device.type, enabled=False):
            torch.autograd.grad(
                outputs, [torch.autograd.graph.GradientEdge(*edge) for edge in edges], tangents
            )
    except RuntimeError as error:
        if "a second time" not in str(error) and "inplace operation" not in str(error):
            raise  # Otherwise the function has run its own backward pass, which was checked.


def _python_site() -> Site:
    stack = traceback.extract_stack()
    start = max(i for i, frame in enumerate(stack) if frame.filename == __file__ and frame.name == "_results")
    return Site(
        "".join(
            traceback.format_list([f for f in stack[start:] if not f.filename.startswith(_NOT_THE_USERS)])
        )
    )
