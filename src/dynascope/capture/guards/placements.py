"""Tells a change of a DTensor's placements from what it brings about, such as another local shape."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dynascope.capture.guards import static
from dynascope.capture.guards.expressions import Evaluator
from dynascope.recording.model import GuardFailure
from dynascope.text.spelling import spell
from dynascope.torch_internals.dispatch import is_distributed


def of_inputs(gm: Any, inputs: list[Any]) -> dict[str, str]:
    """By torch's name for each input that is a DTensor."""
    found = {}
    for node, value in zip(gm.graph.find_nodes(op="placeholder"), inputs, strict=False):
        if is_distributed(value) and (source := getattr(node.meta.get("grapharg"), "source", None)):
            found[source.name() if callable(source.name) else source.name] = _spelt(value)
    return found


def restate(
    failures: list[GuardFailure], before: Mapping[str, str], manager: Any, scope: Mapping[str, object]
) -> list[GuardFailure]:
    changes = []
    for source, old in before.items():
        try:
            value = Evaluator({**manager.global_scope, "L": dict(scope)})(source)
        except (static.Unread, AttributeError, LookupError):
            continue
        if is_distributed(value) and (new := _spelt(value)) != old:
            own = [each for each in failures if source in each.source or source in each.guard]
            first = next(iter(own), GuardFailure(f"{source}.placements"))
            changes.append(GuardFailure(first.guard, first.entry, "placement", spell(source), old, new))
            changes[-1].source, changes[-1].location = source, first.location
            failures = [
                each for each in failures if each not in own or each.kind in ("dtype", "requires_grad")
            ]
    return [*changes, *failures]


def _spelt(tensor: Any) -> str:
    return ", ".join(map(repr, tensor.placements))
