"""Tells a replay that failed from a fault of ours. Only the first may end as "not compared"."""

from __future__ import annotations

import torch

from dynascope.numerics import Incomparable
from dynascope.text.signals import raise_if_signalled
from dynascope.torch_internals.dispatch import is_foreign


def excuse(error: Exception) -> str:
    """Why a replay could not go on. Raises `error` again if it is ours or a signal handler's."""
    raise_if_signalled(error)
    if isinstance(cause := error.__cause__ or error.__context__, Incomparable):
        error = cause
    message = str(error).strip().partition("\n")[0][:300]
    if isinstance(error, Incomparable):
        return message
    is_memory = isinstance(error, (MemoryError, torch.OutOfMemoryError)) or "t allocate memory" in message
    if not (is_foreign(error) or is_memory):
        raise error
    return f"running it again failed with {type(error).__name__}: {message}"
