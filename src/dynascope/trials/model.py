"""What a trial's process is told, and what it tells. Both travel through a private folder."""

from __future__ import annotations

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

# The files in a trial's folder.
PLAN, MEASUREMENTS, VALUES, OUTPUT, DUMP = "plan", "measured", "values.pt", "output.txt", "dump"

COMPARED_CALLS = 100
"""Rounding grows as a model trains, so later calls would differ for no fault of a setting."""


@dataclass
class Plan:
    target: str
    is_module: bool = False
    arguments: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)  # Run as soon as the program has imported torch.
    calls: int | None = None
    reference: str = ""  # The values of the run to compare with.


@dataclass
class Agreement:
    verdict: str = "not_compared"  # Or agree, differ, random, not_repeatable.
    calls: int = 0  # How many calls were compared. At a difference, the call that showed it.
    detail: str = ""


@dataclass
class TimedCall:
    function: str
    seconds: float = 0.0
    compiled: bool = False  # Whether the compiler worked during it.


@dataclass
class Measurements:
    error: str = ""  # The exception that ended the program.
    cut_short: bool = False  # By the plan's number of calls.
    calls: list[TimedCall] = field(default_factory=list)
    options: dict[str, str] = field(default_factory=dict)  # torch's settings, as it last compiled.
    results: Agreement = field(default_factory=Agreement)
    gradients: Agreement = field(default_factory=Agreement)


def write(path: Path, record: Any) -> None:
    path.write_bytes(pickle.dumps(record))


def read(path: Path, kind: type[T]) -> T:
    record = pickle.loads(path.read_bytes())
    assert isinstance(record, kind)
    return record
