"""Calls the user's whole function, eagerly and compiled, from the same state each time."""

from __future__ import annotations

import inspect
import random
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch

from dynascope.numerics import Incomparable, fresh, timing
from dynascope.numerics.call import RandomState, Results
from dynascope.numerics.code import Code, cursor
from dynascope.numerics.facts import RESULT, Facts, facts_of, is_result
from dynascope.numerics.failures import excuse
from dynascope.numerics.operators import kernels_in
from dynascope.numerics.reach import Scene
from dynascope.numerics.stages import Subject
from dynascope.numerics.state import Arguments, State
from dynascope.numerics.traits import Traits, traits_of
from dynascope.numerics.watch import Host
from dynascope.recording.model import CallBenchmark
from dynascope.text.signals import raise_if_signalled, tolerating
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import Lens, foreign

GRADIENT = "the gradient of "
_WARMUP, _REPEATS, _SECONDS = 2, 50, 2.0

Observing = Callable[[Scene], AbstractContextManager[Any]]
"""Is given all that the call can reach, and stays open while the function runs."""


@dataclass
class Outcome:
    """All that a caller can observe of one call."""

    results: Results = field(default_factory=dict)
    facts: Facts = field(default_factory=dict)
    kernel_facts: Facts = field(default_factory=dict)  # Of what the user's custom operators can reach.
    traits: dict[str, Traits] = field(default_factory=dict)
    error: Exception | None = None
    backward_error: Exception | None = None
    has_gradients: bool = False
    unseen: str = ""  # Why there are no gradients, where the call is not to blame.
    random_end: RandomState = field(default_factory=RandomState)


class WholeCall:
    def __init__(self, eager: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function = eager
        self.arguments = Arguments(args, kwargs)
        hooks = {
            f"nn.Module.{k}": v for k, v in vars(torch.nn.modules.module).items() if k.startswith("_global_")
        }
        self.state = State(self._roots(args, kwargs) | hooks)
        # Apart from the rest, since the checks of each graph run its operators again.
        self._kernel_roots = kernels_in(self.state.scene)
        self.kernels = State(self._kernel_roots)
        self._unchanged: Results = {}
        self.has_only_losses = False  # Whether to go back from the returned scalars alone, if there are any.

    def _roots(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        is_module = isinstance(self.function, torch.nn.Module)
        named = {f"argument {position}": value for position, value in enumerate(args)} | kwargs
        with tolerating(TypeError, ValueError):
            named = (
                inspect.signature(self.function.forward if is_module else self.function)
                .bind(*args, **kwargs)
                .arguments
            )
        named = {f"the argument {name}" if name == RESULT else name: value for name, value in named.items()}
        named["self" if is_module else "the function"] = self.function
        return named | {"Python's random generator": vars(random)["_inst"]}

    def unchanged(self) -> Results:
        """What stands for a tensor that one run changed and another did not, or gave no gradient."""
        return self._unchanged

    def outcome(
        self,
        function: Callable[..., Any],
        lenses: Sequence[Lens] = (),
        *,
        backward_lenses: Sequence[Lens] = (),
        observing: Observing = lambda _: nullcontext(),
        may_compile: bool = True,
    ) -> Outcome:
        try:
            args, kwargs = self.arguments.fresh()
            start, outcome, result = Scene(self._roots(args, kwargs)), Outcome(), None
            versions = {path: dispatch.version(tensor) for path, tensor in start.tensors().items()}
            first = dispatch.next_sequence_number()
            try:
                with _entered(lenses), observing(start):
                    result = foreign(function, *args, **kwargs)
            except Exception as error:
                raise_if_signalled(error)
                outcome.error = error
            made = range(first, dispatch.next_sequence_number())
            outcome.random_end = RandomState()
            outcome.kernel_facts = facts_of(Scene(self._kernel_roots), self.kernels.scene)
            end = Scene({**self._roots(args, kwargs), RESULT: result})
            returned = self._observe(outcome, result, start, end, versions)
            # A scalar that the call only stores, such as an auxiliary loss, is added to the loss later.
            stored = [tensor for tensor in end.tensors().values() if not tensor.dim()]
            reached = {id(t): t for t in returned + stored * (not self.has_only_losses)}
            outputs = [tensor for tensor in reached.values() if dispatch.made_in(tensor, made)]
            outputs = [tensor for tensor in outputs if self.has_only_losses and not tensor.dim()] or outputs
            with (
                nullcontext() if may_compile else dispatch.uncompiled_backward(outputs, made, _eagerly),
                _entered([*lenses, *backward_lenses]),
            ):
                self._go_back(outcome, outputs, made, start)
            return outcome
        finally:
            self._restore()

    def _restore(self) -> None:
        self.kernels.restore()
        self.state.restore()

    def _observe(
        self, outcome: Outcome, result: Any, start: Scene, end: Scene, versions: dict[str, int]
    ) -> list[Any]:
        """Gives the tensors that the call returned, in whatever objects."""
        outputs = {f"output {i}": value for i, value in enumerate(dispatch.leaves(result))}
        changed, before = {}, start.tensors()
        returned = set(map(id, outputs.values()))
        for path, tensor in end.tensors().items():
            if is_result(path):
                outputs |= {path: tensor} if id(tensor) not in returned else {}
                continue
            original = self.state.scene.values.get(path)
            is_as_before = tensor is before.get(path) and dispatch.version(tensor) == versions[path]
            # A change through `.data` leaves the version alone, so arguments are always looked at.
            if not is_as_before or tensor is not original or self.state.restores(tensor):
                changed[label := f"the new value of {path}"] = tensor
                if _is_dense(original) and path in before:
                    self._unchanged[label] = self.state.as_it_was(original)
        tensors = outputs | changed
        dense = {label: dispatch.local(t).detach() for label, t in tensors.items() if _is_dense(t)}
        older = set(map(dispatch.storage_id, filter(_is_dense, self.state.scene.tensors().values())))
        # What belongs to the program is about to be put back.
        outcome.results = {
            label: t.clone() if self.state.restores(t) or dispatch.storage_id(t) in older else t
            for label, t in dense.items()
        }
        outcome.facts, outcome.traits = facts_of(end, start), traits_of(outputs, before)
        return dispatch.tensors(outputs)

    def _go_back(self, outcome: Outcome, outputs: list[Any], made: range, start: Scene) -> None:
        """Stops at the edge of what the call made, so no older graph is freed."""
        edges = list({node.next_functions[index]: None for node, index in dispatch.exits(outputs, made)})
        gradients: Sequence[Any] = []
        try:
            if edges:
                with torch.autocast(outputs[0].device.type, enabled=False):
                    inputs = [torch.autograd.graph.GradientEdge(*edge) for edge in edges]
                    gradients = foreign(
                        torch.autograd.grad, outputs, inputs, _tangents(outputs), allow_unused=True
                    )
        except Incomparable as reason:
            outcome.unseen = str(reason)
            return
        except RuntimeError as error:
            raise_if_signalled(error)
            # With the first, the function has run its own backward pass, which was checked.
            outcome.backward_error = None if "a second time" in str(error) else error
            return
        outcome.has_gradients = True
        older = [tensor for tensor in start.tensors().values() if dispatch.made_in(tensor, range(made.start))]
        for (node, _), gradient in zip(edges, gradients, strict=True):
            owner = getattr(node, "variable", None)
            owners = [owner] if owner is not None else [t for t in older if t.grad_fn is node]
            if _is_dense(gradient) and len(owners) == 1 and (path := start.paths.get(id(owners[0]))):
                value = outcome.results[GRADIENT + path] = dispatch.local(gradient).detach()
                self._unchanged[GRADIENT + path] = value.new_zeros(()).expand(value.shape)

    def eager_outcome(self, lenses: Sequence[Lens] = (), **options: Any) -> Outcome:
        with torch.compiler.set_stance("force_eager"):
            return self.outcome(self.function, lenses, **options)

    def eager(self, lenses: Sequence[Lens] = (), wide: bool = False) -> Results:
        if wide:
            raise Incomparable("the function's parameters cannot be made float64")
        outcome = self.eager_outcome([self.state, *lenses])
        if self.state.refusal:
            raise ValueError(self.state.refusal)
        return {} if outcome.error and lenses[1:] else outcome.results  # Altered arithmetic may break it.

    def with_eager_graphs(self, compiled: Any, host: Host, lenses: Sequence[Lens] = ()) -> Outcome:
        """Dynamo's rewriting of the function, with each of its graphs run eagerly."""

        def run_eagerly(subject: Subject, args: Sequence[Any]) -> Any:
            with cursor.replaying(), _entered(lenses):
                return subject.captured.run(args)

        with host.running(run_eagerly):
            return self.outcome(compiled, backward_lenses=lenses)

    def time(self, compiled: Callable[..., Any], name: str) -> CallBenchmark:
        clock = timing.clock()

        def measure(function: Callable[..., Any], stance: str) -> float:
            self._restore()
            args, kwargs = self.arguments.fresh()
            with torch.compiler.set_stance(stance):
                start = clock()
                function(*args, **kwargs)
                return clock() - start

        def guards() -> float | None:
            self._restore()
            args, kwargs = self.arguments.fresh()
            return fresh.guard_seconds(lambda: compiled(*args, **kwargs))

        try:
            measures = [lambda: measure(self.function, "force_eager"), lambda: measure(compiled, "default")]
            eager, fast = timing.alternate(measures, _WARMUP, _REPEATS, _SECONDS)
            samples = [seconds for _ in range(timing.TURN) if (seconds := guards()) is not None]
        finally:
            self._restore()
        return CallBenchmark(name, eager, fast, timing.timing(samples).median if samples else None)


def _eagerly(backward: Any) -> Callable[..., Any]:
    def run(*args: Any) -> Any:
        try:
            return Code.of(backward, "backward").run(args)
        except Exception as error:  # That says nothing of its compiled form.
            raise Incomparable(f"its backward graph has not been compiled, and {excuse(error)}") from None

    return run


def _entered(lenses: Sequence[Lens]) -> ExitStack:
    stack = ExitStack()
    for lens in lenses:
        stack.enter_context(lens)
    return stack


def _is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and dispatch.is_plain(dispatch.local(value))


def _tangents(outputs: list[Any]) -> list[Any]:
    generator = torch.Generator().manual_seed(0)
    with dispatch.unobserved():
        parts = list(map(dispatch.local, outputs))
        has_loss, made = not all(part.dim() for part in parts), []
        for part in parts:
            noise = torch.randn(part.shape, generator=generator, device="cpu")
            # Logits that come with their loss must not drown its gradient.
            noise /= part.numel() if has_loss else 1
            made.append(noise.to(part) if part.dim() else torch.ones_like(part))
        return list(map(dispatch.like, made, outputs))
