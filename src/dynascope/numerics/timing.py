"""Times calls so that the figures hold on a machine that is doing other things too."""

from __future__ import annotations

import gc
import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from dynascope.recording.model import Timing

Clock = Callable[[], float]
Measure = Callable[[], float]
"""Prepares one run, performs it, and returns the seconds of the performing alone."""

_PROMPT_SECONDS = 50e-6
TURN = 5  # Timed runs of one side in a row.


def accelerator() -> Any:
    """The module of the accelerator, if it has started."""
    kind = torch.accelerator.current_accelerator()
    module = kind and torch.get_device_module(kind)
    return module if module and getattr(module, "is_initialized", module.is_available)() else None


def is_capturing() -> bool:
    """Whether the current stream is being recorded into a CUDA graph."""
    return bool(getattr(accelerator(), "is_current_stream_capturing", bool)())


def keeps_up(lags: Sequence[float]) -> bool:
    """Whether a device mostly waits for the host, given how long after each launch it got there."""
    least = min(lags, default=0.0)
    return sum(lag - least < _PROMPT_SECONDS for lag in lags) >= 0.8 * len(lags) > 0


def clock(*, cpu_time: bool = False) -> Clock:
    """Seconds, read once the accelerator has finished what it was given. That may start later."""
    read = time.process_time if cpu_time else time.perf_counter
    if torch.accelerator.current_accelerator() is None:
        return read

    def synchronised() -> float:
        if (module := accelerator()) and not is_capturing():  # A capture forbids waiting.
            module.synchronize()
        return read()

    return synchronised


class Stopwatch:
    """Times stretches of one run. On an accelerator it marks them with events, and waits only at the end."""

    def __init__(self, *, cpu_time: bool = False) -> None:
        self._read = time.process_time if cpu_time else time.perf_counter
        self._marks: list[tuple[str, float, Any]] = []
        self._device: Any = None
        self.is_launch_bound = False

    def reset(self) -> None:
        self._marks, self._device = [], accelerator()

    def mark(self, name: str = "") -> None:
        """A stretch begins with a mark that has its name, and ends with the next."""
        event = self._device and self._device.Event(enable_timing=True)
        if event:
            event.record()
        self._marks.append((name, self._read(), event))

    def seconds(self) -> dict[str, float]:
        times = [time for _, time, _ in self._marks]
        if self._device and self._marks:
            self._device.synchronize()
            host, times = times, [self._marks[0][2].elapsed_time(event) / 1e3 for *_, event in self._marks]
            self.is_launch_bound = keeps_up([device - own for device, own in zip(times, host, strict=True)])
        found: dict[str, float] = {}
        for (name, *_), (start, end) in zip(self._marks, itertools.pairwise(times), strict=False):
            found[name] = found.get(name, 0.0) + end - start
        return found


def alternate(measures: Sequence[Measure], warmup: int, repeats: int, budget: float) -> list[Timing]:
    """Takes turns, so that a change in the machine's load falls on all alike.

    After `budget` seconds it stops early, once each has had a turn.
    """
    for _ in range(warmup):
        for measure in measures:
            measure()
    samples: list[list[float]] = [[] for _ in measures]
    deadline, collecting = time.monotonic() + budget, gc.isenabled()
    gc.disable()
    try:
        for done in range(0, repeats if measures else 0, TURN):
            if done and time.monotonic() > deadline:
                break
            for measure, taken in zip(measures, samples, strict=True):
                measure()  # This one pays for the caches and the heap as the last turn left them.
                taken += [measure() for _ in range(min(TURN, repeats - done))]
            gc.collect(0)
    finally:
        if collecting:
            gc.enable()
    return [timing(taken) for taken in samples]


def timing(samples: Sequence[float]) -> Timing:
    low, median, high = statistics.quantiles(samples, method="inclusive") if samples[1:] else [samples[0]] * 3
    return Timing(median, low, high, len(samples))
