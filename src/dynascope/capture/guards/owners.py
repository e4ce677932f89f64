"""Who changed a guarded value: one object, several that share code, or a scheduler."""

from __future__ import annotations

import gc
import re
import types
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler

from dynascope.capture.guards import static
from dynascope.capture.guards.expressions import Evaluator
from dynascope.capture.guards.values import describe, type_name
from dynascope.parsers.guards import SUBJECT
from dynascope.recording.model import GuardFailure

Owners = dict[str, "weakref.ref[Any]"]


def remember(variables: Mapping[str, object]) -> Owners:
    """The objects that a frame starts with. A weak reference to a tensor would stop `swap_tensors`."""
    objects = {name: _owner(value) for name, value in variables.items()}
    return {
        name: weakref.ref(value)
        for name, value in objects.items()
        if static.type_field(type(value), "__weakrefoffset__") and not static.is_a(value, torch.Tensor)
    }


def _owner(value: Any) -> object:
    return value.__self__ if static.is_exactly(value, types.MethodType) else value


def name_instances(failures: Sequence[GuardFailure], before: Owners, scope: Mapping[str, object]) -> None:
    def other(name: str) -> str:
        """The class of the layer or the like, if the entry's was another one that is still in use."""
        old, new = before[name]() if name in before else None, _owner(scope.get(name))
        if name != "self" and not static.is_a(new, (torch.nn.Module, torch.optim.Optimizer)):
            return ""  # Data, of which there may be no end.
        return type_name(type(new)) if old is not None and old is not new and type(old) is type(new) else ""

    for failure in failures:
        root = re.split(r"[.\[]", failure.subject)[0]
        if root != failure.subject:
            failure.instances_of = other(root)
            failure.same_object = root in before and before[root]() is _owner(scope.get(root))


def name_scheduler(failures: Sequence[GuardFailure], manager: Any, scope: Mapping[str, object]) -> None:
    """An optimizer has no link to its scheduler, so this searches the heap, and only for such a failure."""
    settings = [
        failure for failure in failures if failure.kind == "value" and ".param_groups[" in failure.source
    ]
    source = settings and SUBJECT.match(settings[0].source.partition(".param_groups[")[0])
    if not source:
        return
    try:
        optimizer = Evaluator({**manager.global_scope, "L": dict(scope)})(source[0])
    except (static.Unread, AttributeError, LookupError):
        return
    schedulers = (each for each in gc.get_objects() if issubclass(type(each), LRScheduler))
    own = [each for each in schedulers if static.optional(each, "optimizer") is optimizer]
    # One that has not set the present rates leaves the user's own code a suspect.
    rates = describe([group.get("lr") for group in static.optional(optimizer, "param_groups") or ()])
    names = {type_name(type(each)) for each in own if describe(static.optional(each, "_last_lr")) == rates}
    for failure in settings:
        failure.scheduler = " or ".join(sorted(names))
