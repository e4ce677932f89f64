"""Adds up tensors by the line that made them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from dynascope.recording.model import Held, Location

_MOST_LINES = 100


def by_line(tensors: Iterable[Held]) -> list[Held]:
    """Largest first. Past the limit, the smallest are added up under no line."""
    lines: dict[Location | None, Held] = {}
    for held in sorted(tensors, key=lambda held: -held.bytes):
        at = held.location if held.location in lines or len(lines) < _MOST_LINES else None
        known = lines.setdefault(at, replace(held, bytes=0, tensors=0, location=at))
        known.bytes += held.bytes
        known.tensors += held.tensors
    return sorted(lines.values(), key=lambda held: -held.bytes)
