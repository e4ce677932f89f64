"""Lets a check use torch's compiler without a trace in the job's caches, counters or logs, or in the dump."""

from __future__ import annotations

import atexit
import copy
import functools
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch._dynamo import convert_frame, utils
from torch._inductor import config, metrics
from torch._logging import structured

from dynascope.capture.listeners import unrecorded
from dynascope.numerics.call import Modes, RandomState
from dynascope.numerics.quiet import without_logs

_CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"


@contextmanager
def aside() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(convert_frame.compile_lock)  # What follows is the whole process's.
        stack.callback(RandomState().restore)
        stack.callback(_refill, utils.counters, copy.deepcopy(utils.counters))
        stack.callback(_refill, utils.compilation_time_metrics, copy.deepcopy(utils.compilation_time_metrics))
        # TORCH_TRACE spells a file's name out only once, and that record would be lost.
        stack.callback(_refill, structured.INTERN_TABLE, dict(structured.INTERN_TABLE))
        counts = {
            name: copy.copy(value) for name, value in vars(metrics).items() if type(value) in (int, list)
        }
        stack.callback(vars(metrics).update, counts)
        for entry in config._config.values():  # After a patch, older releases take a setting for the user's.
            stack.callback(setattr, entry, "user_override", entry.user_override)
        for context in (_own_cache(), without_logs(), unrecorded(), Modes().applied()):
            stack.enter_context(context)
        yield


def _refill(table: dict[Any, Any], contents: dict[Any, Any]) -> None:
    table.clear()
    table.update(contents)


@functools.cache
def _folder() -> str:
    """It lasts as long as the process, since torch remembers the paths of what it has loaded."""
    folder = tempfile.mkdtemp(prefix="dynascope-kernels-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@contextmanager
def _own_cache() -> Iterator[None]:
    before = os.environ.get(_CACHE_VARIABLE)
    os.environ[_CACHE_VARIABLE] = _folder()
    try:
        yield
    finally:
        if before is None:
            del os.environ[_CACHE_VARIABLE]
        else:
            os.environ[_CACHE_VARIABLE] = before
