"""The recordings of one run: a single process's, or one for each rank."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path

from dynascope.analysis.places import Places
from dynascope.recording import Dump, Location
from dynascope.recording.labels import function_labels, origin
from dynascope.recording.model import Compilation, Function, Graph, Recompile, SkippedFrame
from dynascope.text.names import function_label


class Part:
    """One process's dump, indexed. `label` is its folder within the run, or "" if it is the only one."""

    def __init__(self, dump: Dump, label: str = "") -> None:
        self.dump = dump
        self.recording = dump.recording
        self.label = label

    @cached_property
    def places(self) -> Places:
        return Places(self.dump)

    @cached_property
    def functions(self) -> dict[str, Function]:
        return {function.id: function for function in self.recording.functions}

    @cached_property
    def compilations(self) -> dict[str, Compilation]:
        return {compilation.id: compilation for compilation in self.recording.compilations}

    @cached_property
    def graphs(self) -> dict[str, Graph]:
        return {graph.name: graph for graph in self.recording.graphs}

    def function(self, id: str) -> Function:
        """The function of that id; a stand-in if a damaged manifest has lost it."""
        return self.functions.get(id) or Function(id, id)

    def origin(self, id: str) -> Function:
        """The user's function that the function of that id is, or continues."""
        return origin(self.functions, self.function(id))

    @cached_property
    def _labels(self) -> dict[str, str]:
        return function_labels(self.recording, numbered=False)

    def name(self, id: str) -> str:
        """What people call the function of that id."""
        return self._labels.get(id, id)

    def skipped_name(self, skip: SkippedFrame) -> str:
        compilation = self.compilations.get(skip.compilation)
        if compilation and self.function(compilation.function).name == skip.name:
            return self.name(compilation.function)
        return function_label(skip.name)

    def raised_at_limit(self, recompile: Recompile) -> bool:
        errors = self.recording.errors if recompile.hit_limit else ()
        return any(error.compilation == recompile.compilation and not error.suppressed for error in errors)

    def in_torch(self, location: Location) -> bool:
        return self.places.name(location.file).startswith("torch/")

    def innermost(self, stack: Sequence[Location]) -> Location | None:
        """The last line of a stack that is not torch's own."""
        outside = (at for at in reversed(stack) if not self.in_torch(at))
        return next(outside, stack[-1] if stack else None)

    def function_of(self, graph: Graph) -> Function:
        compilation = self.compilations.get(graph.compilation)
        return self.function(compilation.function if compilation else "")


def as_parts(dumps: Sequence[Dump]) -> list[Part]:
    if len(dumps) == 1:
        return [Part(dumps[0])]
    top = Path(os.path.commonpath([dump.root.absolute() for dump in dumps]))
    return [Part(d, "/".join(d.root.absolute().relative_to(top).parts) or "main") for d in dumps]


def name_ranks(labels: Sequence[str]) -> str:
    """Such as "ranks 0-3, 7" for the labels of those ranks' folders."""
    numbers = sorted(int(label[5:]) for label in labels if label[:5] == "rank_" and label[5:].isdecimal())
    if not labels or len(numbers) < len(labels):
        return ", ".join(labels[:8]) + (f" and {len(labels) - 8} more" if len(labels) > 8 else "")
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    spans = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    more = f" and {sum(map(len, runs[8:]))} more" if len(runs) > 8 else ""
    return f"{'ranks' if len(numbers) > 1 else 'rank'} {', '.join(spans[:8])}{more}"
