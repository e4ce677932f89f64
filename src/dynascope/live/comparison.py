"""`dynascope.compare`. Importing this module does not import torch."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dynascope.analysis.costs import spread
from dynascope.capture.options import Options
from dynascope.numerics.text import summary_lines
from dynascope.recording.checks import not_compared
from dynascope.recording.model import CallBenchmark, Finding, NumericsCheck, Timing
from dynascope.text.terminal import inert, short_time
from dynascope.torch_internals.presence import require_torch

if TYPE_CHECKING:
    from dynascope.capture.session import Session


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. It prints as a short report."""

    findings: list[Finding]
    checks: list[NumericsCheck]
    directory: Path
    _timings: CallBenchmark
    lesser_findings: list[Finding] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether there is no finding, and everything could be compared."""
        is_whole = all(check.compared for check in self.checks) and not not_compared(self.checks)
        return bool(self.checks) and not self.findings and is_whole

    @property
    def eager(self) -> Timing | None:
        return self._timings.eager

    @property
    def compiled(self) -> Timing | None:
        return self._timings.compiled

    @property
    def speedup(self) -> float | None:
        return self._timings.speedup

    @property
    def guard_seconds(self) -> float | None:
        return self._timings.guard_seconds

    def __repr__(self) -> str:
        lines = summary_lines(self.findings, self.lesser_findings, self.checks, self.directory)
        lines = (
            lines if self.findings or self.checks else ["Numerics: torch.compile made no graph of this call"]
        )
        if self.eager and self.compiled and self.speedup:
            lines.append(
                f"Speed-up {self.speedup:.2f}x: eager {spread(self.eager)}, compiled {spread(self.compiled)}"
            )
        if self.compiled and self.guard_seconds is not None:
            share = self.guard_seconds / self.compiled.median
            part = f"of each compiled call ({share:.1%})" if share < 1 else "under torch's profiler"
            lines.append(f"Guards take {short_time(self.guard_seconds)} {part}")
        return "\n".join([*lines, inert(f"The dump is in {self.directory}")])


def compare(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Comparison:
    """Hold `fn(*args, **kwargs)` compiled against eager, forward and backward, and time both.

    `fn` is a function or module, compiled or not. It is called many times, on copies of the arguments.
    Tensors and objects that it changes, gradients and the random state are put back; output is not.
    """
    if not callable(fn):
        raise TypeError(f"expected a function or nn.Module, not {type(fn).__name__}")
    require_torch("dynascope.compare")
    from dynascope.numerics.comparing import Comparing

    comparing = Comparing(fn, args, kwargs)
    with _session() as session, session.untimed():
        findings, lesser, checks, timings = comparing.run(session)
    return Comparison(findings, checks, session.root, timings, lesser)


@contextmanager
def _session() -> Iterator[Session]:
    """That of the enclosing `prepare_debug`, or else a new one in a temporary folder."""
    from dynascope.capture import blocks
    from dynascope.capture.listeners import listeners
    from dynascope.live.observers import OBSERVERS

    if sessions := listeners():
        yield sessions[-1]
        return
    block = blocks.open_block(Path(tempfile.mkdtemp(prefix="dynascope_compare_")), Options(), OBSERVERS)
    try:
        yield block.session
    finally:
        blocks.close_block(block, quiet=True)
