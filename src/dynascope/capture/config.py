"""Records the compiler's settings for each compilation, so that no advice names one that is in force."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from typing import Any

import torch

from dynascope.capture.guards import static
from dynascope.parsers.config import SETTINGS, in_force


def snapshot() -> dict[str, str]:
    """A setting that this release lacks is left out."""
    values = {
        name: value
        for module, names in SETTINGS.items()
        for name in names
        if static.is_exactly(value := getattr(sys.modules.get(module), name, None), bool, int, str)
    }
    deferred = torch._dynamo.config.reorderable_logging_functions
    names = (static.optional(function, "__name__") for function in deferred)
    return in_force({**values, "reorderable_logging_functions": sorted(n for n in names if type(n) is str)})


def for_reproducer() -> dict[str, str]:
    """The backend's settings that were changed, where a literal spells them."""
    modules = filter(None, map(sys.modules.get, ("torch._functorch.config", "torch._inductor.config")))
    return {
        f"{module.__name__}.{name}": repr(value)
        for module in modules
        for name, entry in module._config.items()
        if static.is_exactly(value := _set_by_user(entry), bool, int, float, str) and value != entry.default
    }


def _set_by_user(entry: Any) -> Any:
    """Without reading the setting, which can have torch copy it or warn."""
    value = entry.user_override
    return value.get(None) if static.is_a(value, ContextVar) else value
