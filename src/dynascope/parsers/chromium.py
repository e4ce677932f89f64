"""Pairs the beginnings and ends in torch's chromium events into spans."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from dynascope.recording.model import Span

_MOST_DETAILS = 8  # An event with more repeats the metrics, or a cache's record.
_LONGEST_DETAIL = 200


class Phases:
    def __init__(self, shortest: float = 0.0) -> None:
        """A phase of fewer seconds than `shortest` gives no span."""
        self._shortest = shortest
        self._starts: dict[str, list[float]] = {}
        self._latest = 0.0

    def read(self, event: Mapping[str, Any]) -> Span | None:
        """The span that this event ends, or is."""
        name, time = str(event["name"]), float(event["ts"]) / 1e6
        if not math.isfinite(time):
            raise ValueError(f"{name} has no time")
        self._latest = time
        if event["ph"] == "B":
            self._starts.setdefault(name, []).append(time)
        elif event["ph"] != "E":
            return _span(name, time, time, event.get("args") or {})
        elif self._starts.get(name) and time - (start := self._starts[name].pop()) >= self._shortest:
            return _span(name, start, time, event.get("args") or {})
        return None

    def unfinished(self) -> Iterator[Span]:
        """A job that hung or was killed leaves the phases that it was in."""
        for name, starts in self._starts.items():
            yield from (
                _span(name, start, self._latest, {"unfinished": "the log stops here"}) for start in starts
            )


def _span(name: str, start: float, end: float, facts: Mapping[str, Any]) -> Span:
    texts = {key: str(value) for key, value in facts.items()} if len(facts) <= _MOST_DETAILS else {}
    details = {
        key: text for key, text in texts.items() if key != "compile_id" and len(text) <= _LONGEST_DETAIL
    }
    return Span(name, round(start, 6), round(max(end - start, 0.0), 6), "", details)
