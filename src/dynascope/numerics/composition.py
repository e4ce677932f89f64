"""Holds a whole compiled call against eager, for faults that none of its parts shows by itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from dynascope.numerics import facts
from dynascope.numerics.code import Site, site_of
from dynascope.numerics.discovery import Discovery
from dynascope.numerics.judge import Mismatch, relative_distance
from dynascope.numerics.python_lines import LineWatch, defined_at, site_of_caller
from dynascope.numerics.reference import ROUNDED, Reference
from dynascope.numerics.stages import Subject
from dynascope.numerics.watch import Host
from dynascope.numerics.whole_call import Outcome
from dynascope.torch_internals.dispatch import foreign

_PARTS = "Each graph is right by itself, and so is Dynamo's rewriting when the graphs run eagerly."
_HIDDEN = "A hook on a tensor that a compiled graph returned misses the gradient that flows inside the graph."
_TWICE = "So an in-place change to the shape or strides of one, as by resize_() or t_(), changes the other."
_VARYING = (
    "Each call began from the same state, so the compiled code keeps some of its own, "
    "or reads memory that was never written."
)


class _TensorHooks(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, *, are_idle: bool = False) -> None:
        super().__init__()
        self._are_idle = are_idle
        self.sites: list[Site] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.register_hook and not args[0].is_leaf:
            self.sites.append(site_of_caller())
            if self._are_idle:
                return function(args[0], lambda _: None)
        return function(*args, **kwargs or {})


class _Twins:
    """Runs a compiled graph, and gives a new view for each tensor object that it returns a second time."""

    def __init__(self) -> None:
        self.sites: list[Site] = []

    def __call__(self, subject: Subject, args: Sequence[Any]) -> Any:
        assert subject.compiled
        outputs, nodes = list(foreign(subject.compiled, *args)), subject.captured.outputs
        first: dict[int, int] = {}
        for index, output in enumerate(outputs):
            if torch.is_tensor(output) and (twin := first.setdefault(id(output), index)) != index:
                outputs[index] = output.view_as(output)
                self.sites.append(site_of(max(nodes[twin], nodes[index])))
        return outputs


def _far_off(reference: Reference, got: Outcome) -> Mismatch | None:
    """With no float64 run to go by, and each graph checked, only a large error counts."""
    if got.error or reference.outcome.error or got.random_end != reference.outcome.random_end:
        return None
    unchanged = reference.call.unchanged()
    eager, results = unchanged | reference.baseline.eager, unchanged | reference.results(got)
    far = {
        label: results[label]
        for label in eager.keys() & results.keys() - reference.shaky
        if relative_distance([(results[label], eager[label])]) > ROUNDED
    }
    mismatches = reference.baseline.mismatches(eager | far)
    return mismatches[0] if mismatches else None


def composition_finding(
    reference: Reference, compiled: Callable[..., Any], host: Host, first: Outcome, *, graphs_are_right: bool
) -> Discovery | None:
    """`first` is from the call that compiled the function."""
    call = reference.call
    later = call.outcome(compiled)
    wrong = [(each, mismatch) for each in (first, later) if (mismatch := _far_off(reference, each))]
    if not wrong:
        return _lost_effect(reference, later)
    (outcome, mismatch), hooks = wrong[0], _TensorHooks()
    call.eager_outcome(observing=lambda _: hooks)
    idle = call.eager_outcome(observing=lambda _: _TensorHooks(are_idle=True)) if hooks.sites else None
    found = Discovery("divergence", "", "the compiled call leaves eager", sites=[defined_at(call.function)])
    with host.running(twins := _Twins()):
        apart = call.outcome(compiled)
    if twins.sites and not apart.error and not _far_off(reference, apart):
        found.message = "a graph returns one tensor object twice, where eager has a tensor and a view of it"
        found.sites, found.details = twins.sites, [_TWICE, "With two objects, the compiled call is right."]
    elif _varies(first, later, mismatch.label):
        found.message, found.details = "only the compiled results change from call to call", [_VARYING]
    elif idle and not _varies(idle, outcome, mismatch.label):
        found.message, found.stage = "the hook on this tensor has no effect when compiled", "aot"
        found.sites, found.details = hooks.sites, [_HIDDEN, "Without it, eager gives the compiled results."]
    elif reference.baseline.is_coarse or not reference.outcome.random_end.is_current():
        return None  # Kernels keep more bits than eager, and draw other numbers, as the graphs' checks allow.
    else:
        found.details = [_PARTS] * graphs_are_right
    found.message += f": {mismatch.description}"
    return found


def _lost_effect(reference: Reference, got: Outcome) -> Discovery | None:
    call, wanted = reference.call, reference.outcome.kernel_facts
    paths = facts.differing(got.kernel_facts, wanted, ROUNDED, reference.unstable_in_kernels)
    # Numbers may differ by rounding or by the draws of dropout.
    path = next((each for each in paths if each not in wanted or wanted[each].numbers is None), None)
    if path is None or got.error:
        return None
    watch = LineWatch(path)
    call.eager_outcome(observing=lambda _: watch(call.kernels.scene))
    found = Discovery("state", "", facts.describe(path, got.kernel_facts, wanted), lesser=True)
    found.sites = [watch.changed_at or defined_at(call.function)]
    found.details = [
        "A custom operator changes it. The compiler may call that in another way, or not at all."
    ]
    return found


def _varies(a: Outcome, b: Outcome, label: str) -> bool:
    if label not in a.results or label not in b.results:
        return (label in a.results) != (label in b.results)
    return relative_distance([(a.results[label], b.results[label])]) > ROUNDED / 2
