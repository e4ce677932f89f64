"""Handles what autotuning tried and chose, and writes the code that Triton built."""

from __future__ import annotations

from dynascope.builder import events
from dynascope.builder.draft import Draft


def set_tuning(draft: Draft, event: events.KernelTuned) -> None:
    graph, tuning = draft.changing(draft.graphs[event.graph]), event.tuning
    stem = tuning.file.removesuffix(".py")
    tuning.assembly = [
        draft.write(f"{stem}.{language}", text, "assembly", graph=graph.name).path
        for language, text in event.assembly.items()
    ]
    graph.tunings = [each for each in graph.tunings if not each.file or each.file != tuning.file]
    graph.tunings.append(tuning)
