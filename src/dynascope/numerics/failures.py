"""Tells a replay that failed from a fault of ours. Only the first may end as "not compared"."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable
from typing import Any

import torch

import dynascope
from dynascope.numerics import Incomparable
from dynascope.text.signals import raise_if_signalled

_OURS = os.path.dirname(dynascope.__file__) + os.sep


def foreign(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call an operator, a compiler or compiled code, which may fail in any way."""
    return function(*args, **kwargs)


def excuse(error: Exception) -> str:
    """Why a replay could not go on. Raises `error` again if it is ours or a signal handler's.

    Our dispatch modes run inside foreign code, so what counts is the innermost frame of ours.
    """
    raise_if_signalled(error)
    message = str(error).strip().partition("\n")[0][:300]
    if isinstance(error, Incomparable):
        return message
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    innermost = next(code for code in reversed(codes) if code.co_filename.startswith(_OURS))
    is_memory = isinstance(error, (MemoryError, torch.OutOfMemoryError)) or "t allocate memory" in message
    if innermost is not foreign.__code__ and not is_memory:
        raise error
    return f"running it again failed with {type(error).__name__}: {message}"
