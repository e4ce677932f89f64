"""`dynascope.explore`, for a live function or a dump."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from dynascope.analysis.parts import as_parts
from dynascope.explorer.notebook import View
from dynascope.explorer.outline import dump_outline, live_outline
from dynascope.explorer.report import title_of_run
from dynascope.ingest.opening import open_run
from dynascope.torch_internals.presence import require_torch


def explore(target: Callable[..., Any] | str | os.PathLike[str]) -> View:
    """Show what torch.compile made of a function or module, or the explorer of a dump or a TORCH_TRACE log.

    A function must have been called, but needs no capture. Nothing is compiled or run.
    A dump or a log needs no torch.
    """
    # Only `callable` asks nothing of the object: `isinstance` would reach its `__getattribute__`.
    if not callable(target) and isinstance(target, (str, os.PathLike)):
        dumps = open_run(target)
        return View(dump_outline(title_of_run(target), as_parts(dumps)), dumps)
    if not callable(target):
        raise TypeError(f"expected a function, a module or a dump's folder, not {type(target).__name__}")
    require_torch("Exploring a function")
    from dynascope.live.snapshot import snapshot

    with snapshot(target) as taken:
        return View(live_outline(taken))
