"""A compiled function, or a whole dump, as a tree of items that unfold."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from itertools import dropwhile, groupby

from dynascope.analysis.parts import Part
from dynascope.analysis.recompile_advice import describe_failure
from dynascope.recording import Dump
from dynascope.recording.guards import GuardGroup, group_guards
from dynascope.recording.labels import function_labels, wraps_module
from dynascope.recording.model import Compilation, Function, Graph, Guard
from dynascope.text.changes import short_guard
from dynascope.text.terminal import counted

MAX_DEPTH = 50  # Resume functions within resume functions. Deeper ones continue at the top of the tree.
_NEEDS_CAPTURE = (
    "The joint, forward and backward graphs, Inductor's IR, its kernels, and the causes of breaks and "
    "recompiles need a capture: call torch.compiler.reset(), run the function inside "
    "dynascope.prepare_debug(DIR), then dynascope.explore(DIR)."
)
_NOT_COMPILED = (
    "It has no cache entry: call it first, since torch.compile works at the first call. If you did, Dynamo "
    "skipped it, and a capture with dynascope.prepare_debug(DIR) says why."
)


@dataclass
class Item:
    label: str
    note: str = ""
    code: str = ""  # Python, shown when the item unfolds.
    children: list[Item] = field(default_factory=list)
    open: bool = False  # Whether it starts unfolded in a notebook.
    minor: bool = False  # A terminal, where nothing unfolds, shows only its label.


@dataclass
class Snapshot:
    """What torch still holds of one compiled function."""

    name: str
    function: Function
    dump: Dump
    resume_sources: dict[str, str]  # Decompiled, by the function's id.


def live_outline(snapshot: Snapshot) -> Item:
    outliner = _Outliner(Part(snapshot.dump), snapshot.resume_sources)
    root = outliner.function(snapshot.function)
    root.label = snapshot.name
    root.children += outliner.postponed()
    recording = snapshot.dump.recording
    root.children += [Item("", f"dynascope failed at {f.task}: {f.message}") for f in recording.faults]
    root.children.append(Item("", _NEEDS_CAPTURE if recording.compilations else _NOT_COMPILED))
    return root


def dump_outline(title: str, parts: list[Part]) -> Item:
    """Only what each function holds, by name: a dump's code is in its files and on its page."""
    items = []
    for part in parts:
        outliner = _Outliner(part, None)
        roots = [f for f in part.recording.functions if not f.resume_of and part.recording.entries(f.id)]
        functions = [*map(outliner.function, roots), *outliner.postponed()]
        said = [*part.dump.problems, *(f"Not seen: {text}" for text in part.recording.unseen)]
        notes = [Item("", text) for text in said or ["Nothing was compiled."] * (not functions)]
        items += [Item(part.label, children=functions + notes)] if part.label else functions + notes
    return Item(title, children=items)


class _Outliner:
    def __init__(self, part: Part, resume_sources: dict[str, str] | None) -> None:
        self._part = part
        self._with_code = resume_sources is not None
        self._resume_sources = resume_sources or {}
        self._labels = function_labels(part.recording)
        self._recompiles = {recompile.compilation: recompile for recompile in part.recording.recompiles}
        self._shown: set[str] = set()
        self._postponed: list[Function] = []

    def postponed(self) -> list[Item]:
        return [self.function(function) for function in self._postponed]

    def function(self, function: Function, depth: int = 0) -> Item:
        label = self._labels.get(function.id, function.name)
        label = f"resume function {label}" if function.resume_of else label
        entries = self._part.recording.entries(function.id)
        if depth >= MAX_DEPTH and function.id not in self._shown:
            self._postponed.append(function)
            return Item(label, "shown further down")
        if function.id in self._shown:
            return Item(label, "shown above")
        self._shown.add(function.id)
        facts = [
            f"{len(entries)} cache {'entry' if len(entries) == 1 else 'entries'}"
            if entries
            else "not compiled"
        ]
        if function.location and not function.resume_of and not wraps_module(function):
            facts.insert(0, str(self._part.places.at(function.location)))
        children = [Item("source", code=source, minor=True)] if (source := self._source(function)) else []
        for number, entry in enumerate(entries):
            children.append(self._entry(entry, number, depth, open=len(entries) == 1))
        return Item(label, ", ".join(facts), children=children, open=depth == 0)

    def _source(self, function: Function) -> str:
        if not self._with_code or function.location is None or wraps_module(function):
            return ""
        if function.resume_of:
            return self._resume_sources.get(function.id, "")
        lines = self._part.dump.source_lines(function.location.file)
        return "\n".join(lines[function.location.line - 1 : function.last_line])

    def _entry(self, entry: Compilation, number: int, depth: int, open: bool) -> Item:
        assert entry.transformed
        recompile = self._recompiles.get(entry.id)
        cause = describe_failure(recompile.failures[0]) if recompile and recompile.failures else ""
        guards = _guard_items(group_guards(entry.guards)) if self._with_code else []
        problem = entry.transformed.error and f"could not be decompiled: {entry.transformed.error}"
        children = [
            Item(counted(entry.guard_count, "guard"), children=guards),
            self._file("transformed code", entry.transformed.file, problem),
            *(self._graph(self._part.graphs[name]) for name in entry.graphs if name in self._part.graphs),
            *(self.function(self._part.function(id), depth + 1) for id in entry.resumes),
        ]
        return Item(f"cache entry {number}", cause or f"torch's {entry.id}", children=children, open=open)

    def _graph(self, graph: Graph) -> Item:
        facts = [graph.backend, counted(len(graph.kernels), "kernel") if graph.kernels else ""]
        captured = graph.stage("captured")
        if captured is None:
            return Item(f"graph {graph.name}", " ".join(graph.unseen))
        facts.insert(0, counted(sum(node.op.startswith("call") for node in captured.nodes), "operator"))
        return self._file(f"graph {graph.name}", captured.file, ", ".join(filter(None, facts)))

    def _file(self, label: str, path: str, note: str) -> Item:
        if not self._with_code:
            return Item(label, note or path)
        # The header is about breakpoints in a file that the user does not have.
        lines = (self._part.dump.read_text(path) or "").split("\n")
        code = dropwhile(lambda line: line.startswith("#") or line in ("", "import torch"), lines)
        return Item(label, note, "\n".join(code).rstrip())


def _guard_items(groups: list[GuardGroup]) -> list[Item]:
    items, routine = [], []
    for root, members in groupby(groups, lambda group: group.root):
        alike = list(members)
        if not any(group.notable for group in alike):
            routine += [guard for group in alike for guard in group.routine]
        elif len(alike) == 1:
            items.append(_guard_group(alike[0]))
        else:
            count = sum(len(group.notable) + len(group.routine) for group in alike)
            items.append(
                Item(root, counted(count, "guard"), children=[*map(_guard_group, alike)], minor=True)
            )
    if routine:
        items.append(
            Item("routine checks of other objects", str(len(routine)), _conditions(routine), minor=True)
        )
    return items


def _guard_group(group: GuardGroup) -> Item:
    routine = Item(f"{len(group.routine)} routine", code=_conditions(group.routine), minor=True)
    brief = len(group.notable) <= 3 and all(len(short_guard(guard.code)) < 200 for guard in group.notable)
    return Item(
        group.owner,
        counted(len(group.notable) + len(group.routine), "guard"),
        _conditions(group.notable),
        [routine] if group.routine else [],
        open=brief and group.owner == group.root and bool(group.notable),
        minor=not brief,
    )


def _conditions(guards: list[Guard]) -> str:
    def line(guard: Guard) -> str:
        at = guard.location
        return short_guard(guard.code) + (f"  # {os.path.basename(at.file)}:{at.line}" if at else "")

    return "\n".join(map(line, guards))
