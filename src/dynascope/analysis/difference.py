"""One way in which two runs differ, and the pairing of their records."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from dynascope.analysis.places import Place

T = TypeVar("T")

STAGES = (
    "ranks",
    "errors",
    "breaks",
    "recompiles",
    "functions",
    "guards",
    "passes",
    "operators",
    "shapes",
    "fusions",
    "kernels",
    "code",
    "caches",
    "memory",
    "time",
    "unseen",
)
"""Earliest first: a difference tends to cause others in the stages after it.

One that is `unseen` is no difference, but says what could not be compared.
"""


@dataclass
class Difference:
    stage: str
    function: str
    message: str
    a: str = ""  # What the first run has; empty if it has nothing there.
    b: str = ""
    place_a: Place | None = None
    place_b: Place | None = None
    count: int = 1  # How often the same was found, as in each layer of a model.
    ranks: list[str] = field(default_factory=list)


def pair_up(
    old: Sequence[T], new: Sequence[T], *keys: Callable[[T], Hashable]
) -> list[tuple[T | None, T | None]]:
    """Pair the items that agree on the first key, then those left on the next. The rest stand alone."""
    partners: dict[int, int] = {}
    free = dict(enumerate(new))
    for key in keys:
        waiting: dict[Hashable, deque[int]] = {}
        for j, item in free.items():
            waiting.setdefault(key(item), deque()).append(j)
        for i, item in enumerate(old):
            if i not in partners and (candidates := waiting.get(key(item))):
                partners[i] = candidates.popleft()
                del free[partners[i]]
    pairs = [(item, new[partners[i]] if i in partners else None) for i, item in enumerate(old)]
    return [*pairs, *((None, item) for item in free.values())]


def only_in(a: object | None) -> str:
    """The run that has the one half of a pair, given the first run's half."""
    return "only in B" if a is None else "only in A"
