"""Whether one run did better than another, and the figures that show it."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from dynascope.analysis.diagnosis import Diagnosis
from dynascope.trials.launching import Run
from dynascope.trials.model import TimedCall


@dataclass
class Figures:
    failure: str
    calls: int
    breaks: int
    recompiles: int
    graphs: int
    given_up: int  # Breaks, limits and errors after which code ran eagerly.
    compile_seconds: float
    seconds_per_call: float | None


class _Trouble(NamedTuple):
    """Less is better, and each field outweighs the later ones. Times are too noisy to decide anything."""

    fails: bool
    given_up: int
    problems: int
    graphs: int


def _given_up(diagnosis: Diagnosis) -> int:
    breaks = sum(group.effect not in ("resumed", "error") for group in diagnosis.breaks)
    limits = sum(group.hit_limit for group in diagnosis.recompiles)
    return breaks + limits + sum(error.suppressed for error in diagnosis.errors)


def _trouble(run: Run) -> _Trouble:
    assert run.diagnosis
    totals = run.diagnosis.totals
    problems = totals.breaks + totals.recompiles
    return _Trouble(bool(run.failure), _given_up(run.diagnosis), problems, totals.graphs)


def shortfall(before: Run, after: Run) -> str:
    """Why `after`, which ran to its end, is no gain; empty if it is one."""
    assert before.diagnosis and after.diagnosis
    old, new = _trouble(before), _trouble(after)
    if old.fails:
        return ""
    if new.given_up > old.given_up or (old.graphs and not new.graphs):
        return "more of the program runs eagerly"
    if new >= old:
        return "it removes nothing" if new == old else "it adds more than it removes"
    calls = after.measured.calls
    is_compiling = any(call.compiled for call in calls[len(calls) * 3 // 4 :])
    if is_compiling and after.diagnosis.totals.recompiles > before.diagnosis.totals.recompiles:
        return "it recompiles more often, and had not stopped by the last calls"
    return ""


def figures(run: Run, other: Run) -> Figures | None:
    """Time for a call is taken over those that compiled in neither run, so that both have the same inputs."""
    if run.diagnosis is None:
        return None
    calls, totals = run.measured.calls, run.diagnosis.totals
    others = calls if other.failure else other.measured.calls
    steady = [call for call, twin in zip(calls, others, strict=False) if not (call.compiled or twin.compiled)]
    return Figures(
        failure=run.failure,
        calls=len(calls),
        breaks=totals.breaks,
        recompiles=totals.recompiles,
        graphs=totals.graphs,
        given_up=_given_up(run.diagnosis),
        compile_seconds=totals.seconds,
        seconds_per_call=None if run.failure else _per_call(steady),
    )


def _per_call(calls: list[TimedCall]) -> float | None:
    """Each function's median, weighted by its calls."""
    times: dict[str, list[float]] = {}
    for call in calls:
        times.setdefault(call.function, []).append(call.seconds)
    return sum(median(each) * len(each) for each in times.values()) / len(calls) if calls else None
