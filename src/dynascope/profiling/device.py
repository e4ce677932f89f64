"""Times some calls on an accelerator's clock, with events that are read only once they have passed."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any

from dynascope import _core
from dynascope.numerics.timing import is_capturing, keeps_up

Segment = tuple[int, int, int, int, bool]

_FIRST_SAMPLES = 8
_LATER_INTERVAL = 16  # Recording an event costs about as much as a launch.
_MOST_WAITING = 8


class DeviceSamples:
    def __init__(self, name: str, make_event: Callable[[], Any]) -> None:
        self.name, self._make_event = name, make_event
        self.tally = _core.Tally()
        self.samples: Counter[int] = Counter()  # This and the next are by function.
        self.launch_bound: Counter[int] = Counter()
        self._spare: list[Any] = []
        self._waiting: deque[tuple[int, bool, Sequence[Segment], list[Any], bool]] = deque()
        self._longest = 0
        self._calls: Counter[tuple[int, bool]] = Counter()
        self._wanted = 0  # How many of the next calls to time.

    def choose(self) -> list[Callable[[], object]] | None:
        """The stamps for the call that begins, if it is to be timed."""
        if not self._wanted or is_capturing():
            return None
        self.collect()
        if len(self._waiting) >= _MOST_WAITING:
            return None
        self._wanted -= 1
        events = (self._spare.pop() if self._spare else self._make_event() for _ in range(self._longest + 8))
        return [event.record for event in events]

    def take(self, function: int, is_backward: bool, length: int, segments: Any, stamps: Any) -> None:
        """A steady call has ended."""
        self._longest = max(self._longest, length)
        self._calls[function, is_backward] += 1
        count = self._calls[function, is_backward]
        if count <= _FIRST_SAMPLES or count % (_LATER_INTERVAL * len(self._calls)) == 0:
            self._wanted = len(self._calls)  # One of each kind, if they take turns.
        if stamps is not None:
            events = [stamp.__self__ for stamp in stamps]
            self._spare += events[length:]
            self._waiting.append((function, is_backward, segments, events[:length], events[0].query()))

    def collect(self, *, wait: bool = False) -> None:
        while self._waiting and not is_capturing() and (wait or self._waiting[0][3][-1].query()):
            function, is_backward, segments, events, had_begun = self._waiting.popleft()
            events[-1].synchronize()
            times = [round(events[0].elapsed_time(event) * 1e6) for event in events]
            pairs = list(zip(segments, times, strict=True))
            start = segments[0][3]
            self.tally.add_call(function, is_backward, [(*s[:3], start + time, s[4]) for s, time in pairs])
            self.samples[function] += 1
            lags = [(time - segment[3]) / 1e9 for segment, time in pairs]
            self.launch_bound[function] += had_begun and keeps_up(lags)
            self._spare += events
