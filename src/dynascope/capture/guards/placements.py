"""Tells a change of a DTensor's placements from what it brings about, such as another local shape."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dynascope.capture.guards import static
from dynascope.capture.guards.expressions import Evaluator
from dynascope.recording.model import GuardFailure
from dynascope.text.spelling import spell
from dynascope.torch_internals.dispatch import is_distributed

Layout = tuple[str, list[int]]
"""The placements, and the shape of the whole tensor."""


def of_inputs(gm: Any, inputs: list[Any]) -> dict[str, Layout]:
    """By torch's name for each input that is a DTensor."""
    found = {}
    for node, value in zip(gm.graph.find_nodes(op="placeholder"), inputs, strict=False):
        if is_distributed(value) and (source := getattr(node.meta.get("grapharg"), "source", None)):
            found[source.name() if callable(source.name) else source.name] = _layout(value)
    return found


def restate(
    failures: list[GuardFailure], before: Mapping[str, Layout], manager: Any, scope: Mapping[str, object]
) -> list[GuardFailure]:
    changes = []
    for source, (old, old_shape) in before.items():
        try:
            value = Evaluator({**manager.global_scope, "L": dict(scope)})(source)
        except (static.Unread, AttributeError, LookupError):
            continue
        if not is_distributed(value) or _layout(value)[0] == old:
            continue
        (new, shape), subject = _layout(value), spell(source)
        own = [
            each
            for each in failures
            if source in each.source + each.guard or f"{subject}._spec" in each.subject
        ]
        first = next(iter(own), GuardFailure(f"{source}.placements"))
        changes.append(
            GuardFailure(first.guard, first.entry, "placement", subject, old, new, first.location, source)
        )
        kept = ("dtype", "requires_grad", *("shape", "dimensions") * (shape != old_shape))
        tensors = (subject, f"{subject}._local_tensor")
        failures = [
            each for each in failures if each not in own or (each.kind in kept and each.subject in tensors)
        ]
    return [*changes, *failures]


def _layout(tensor: Any) -> Layout:
    return ", ".join(map(repr, tensor.placements)), list(tensor.shape)
