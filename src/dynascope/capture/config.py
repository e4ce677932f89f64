"""Records the compiler's settings for each compilation, so that no advice names one that is in force."""

from __future__ import annotations

import sys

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
