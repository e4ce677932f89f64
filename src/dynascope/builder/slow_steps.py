"""Keeps the few passes and kernel builds that took longest."""

from __future__ import annotations

from dynascope.builder import events
from dynascope.builder.draft import Draft
from dynascope.recording.model import SlowStep

SHORTEST_SECONDS = 0.05
_MOST_OF_A_KIND = 5


class LatestKernels(list[tuple[str, SlowStep]]):
    """Those of the latest wrapper, each after its source."""


def add_pass(draft: Draft, event: events.PassTimed) -> None:
    _add(draft, SlowStep("pass", event.name, event.seconds, event.graph))


def add_build(draft: Draft, event: events.KernelBuilt) -> None:
    for source, step in draft.state(LatestKernels):
        if step.name == event.name or (source.strip() and source.strip() in event.text):
            _add(draft, SlowStep("kernel", step.name, event.seconds, step.graph, step.location))
            return


def _add(draft: Draft, step: SlowStep) -> None:
    steps = sorted([*draft.recording.slow_steps, step], key=lambda each: -each.seconds)
    kinds = ([each for each in steps if each.kind == kind] for kind in ("pass", "kernel"))
    if step.seconds >= SHORTEST_SECONDS:
        draft.recording.slow_steps = [each for alike in kinds for each in alike[:_MOST_OF_A_KIND]]
        draft.journal.reorder()
