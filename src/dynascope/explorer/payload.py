"""What the page knows of a run: the recordings, their files' text and the analysis, as JSON data.

js/run.js reads it. Long values sit in one table of strings, so that ranks share what they have in common
and the browser parses a graph only when it is shown.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dynascope.analysis.break_causes import break_cause
from dynascope.analysis.costs import classify
from dynascope.analysis.diagnosis import diagnose
from dynascope.analysis.diff_text import difference_lines
from dynascope.analysis.fusion import unfused
from dynascope.analysis.parts import Part, as_parts, name_ranks
from dynascope.analysis.passes import PHASES, title_of
from dynascope.analysis.ranks import group_ranks
from dynascope.analysis.recompile_advice import describe_failure
from dynascope.analysis.resources import memory_title
from dynascope.analysis.why_text import EFFECTS, OBSTACLES, STAGE_NAMES
from dynascope.explorer.labels import describe_tensor
from dynascope.parsers.assembly import kernel_lines
from dynascope.recording import Dump, Location
from dynascope.recording.codec import encode
from dynascope.recording.guards import group_guards
from dynascope.recording.labels import function_labels
from dynascope.recording.model import HARMLESS_SKIPS, Graph, Node, Pass, Profile, Spent
from dynascope.recording.stacks import outside_torch
from dynascope.text.terminal import plain

MAX_FILE_CHARACTERS = 16 * 2**20
MAX_TOTAL_CHARACTERS = 192 * 2**20  # Browsers refuse strings of about 512 Mi characters.
_SHOWN_SUFFIXES = (".py", ".cpp", ".cu", ".h", ".txt", ".gdb", ".json", ".jsonl", ".ttir", ".ttgir", ".ptx")
_LONGEST_RECORD = 2**16  # Of a log's records that are only kept. Longer ones are cache keys.


def payload(dumps: Sequence[Dump], title: str) -> dict[str, Any]:
    table = _Table()
    parts = as_parts(dumps)
    described = [_part(part, table) for part in parts]
    return {
        "title": title,
        "parts": described,
        "merged": encode(diagnose(dumps), defaults=True) if len(parts) > 1 else None,
        "rank_differences": _rank_differences(parts),
        "harmless_skips": HARMLESS_SKIPS,
        "wording": {"effects": EFFECTS, "obstacles": OBSTACLES, "stages": STAGE_NAMES, "phases": PHASES},
        "table": list(table.indexes),
    }


def _rank_differences(parts: Sequence[Part]) -> list[dict[str, str]]:
    groups = group_ranks(parts)
    return [
        {
            "title": f"{name_ranks(group.ranks)} compiled differently from {name_ranks(groups[0].ranks)}",
            "rank": group.ranks[0],
            "text": plain(
                line
                for each in (group.difference, *group.also)
                for line in difference_lines(each, groups[0].ranks[0], group.ranks[0])
            )
            if group.difference
            else "To see how, run dynascope diff on their folders.",
        }
        for group in groups[1:]
    ]


class _Table:
    def __init__(self) -> None:
        self.indexes: dict[str, int] = {}
        self._characters = 0

    def add(self, text: str) -> int:
        if text not in self.indexes:
            self.indexes[text] = len(self.indexes)
            self._characters += len(text)
        return self.indexes[text]

    def add_json(self, value: object) -> int:
        return self.add(json.dumps(value, separators=(",", ":")))

    def has_room(self, text: str) -> bool:
        room = min(MAX_FILE_CHARACTERS, MAX_TOTAL_CHARACTERS - self._characters)
        return len(text) <= room or text in self.indexes

    def add_bulk(self, record: object, field: str, items: list[Any]) -> Any:
        """A place in the table for the lists that the page reads on demand; any other list stays in line."""
        if field == "nodes":
            return self.add_json(_pack_nodes(items))
        if field == "passes":
            return self.add_json([_pack_pass(found) for found in items])
        data = encode(group_guards(items) if field == "guards" else items, defaults=True)
        return (
            self.add_json(data) if field in ("guards", "literal", "bytecode", "original_bytecode") else data
        )


def _part(part: Part, table: _Table) -> dict[str, Any]:
    recording = part.recording
    graphs = [_graph(part, graph, table) for graph in recording.graphs]
    files = [file for file in recording.files if file.kind not in ("details", "explorer")]
    texts, labels = _texts(part, table), function_labels(recording)
    return {
        "label": part.label,
        "recording": encode(
            replace(recording, graphs=[], files=files, spans=[], profiles=[]), table.add_bulk, defaults=True
        ),
        "graphs": graphs,
        "steps": table.add_json(
            [_step(part, profile) for profile in recording.profiles if profile.seconds > 0]
        ),
        "line_times": encode(_line_times(part)),
        "spans": table.add_json(encode(recording.spans, defaults=True)),
        "texts": texts,
        "file_names": [(source.file, part.places.name(source.file)) for source in recording.sources],
        "function_labels": [labels[function.id] for function in recording.functions],
        "break_causes": [break_cause(found).title for found in recording.breaks],
        "recompile_causes": [list(map(describe_failure, each.failures)) for each in recording.recompiles],
        "diagnosis": encode(diagnose([part.dump]), defaults=True),
    }


def _graph(part: Part, graph: Graph, table: _Table) -> int:
    # The page follows nodes' stacks and kernels' nodes, which say all that `provenance` does.
    data = encode(replace(graph, provenance=[], first_call=None), table.add_bulk, defaults=True)
    for kernel, described in zip(graph.kernels, data["kernels"], strict=True):
        described["unfused"] = [
            f"not fused with {each.neighbour}{f' ({each.place})' if each.place else ''}: {each.reason}"
            for each in unfused(part, kernel)
        ]
    for tuning, described in zip(graph.tunings, data["tunings"], strict=True):
        described["assembly"] = [
            (path, kernel_lines(text, path.rpartition(".")[2], part.dump.read_text(tuning.file) or ""))
            for path in tuning.assembly
            if (text := part.dump.read_text(path))
        ]
    for memory, described in zip(graph.memory, data["memory"], strict=True):
        described["title"] = memory_title(memory)
    return table.add_json(data)


def _step(part: Part, profile: Profile) -> list[object]:
    """Each segment's start, seconds, kind, words, kernel and line, and whether it is of backward."""
    rows: list[object] = []
    for span in profile.step:
        facts = span.details
        spent = Spent(facts.get("kind", ""), span.name, facts.get("direction", ""))
        kind, what, location, _ = classify(part, profile, spent)
        start = span.start - profile.step[0].start
        rows.append(
            encode([start, span.seconds, kind, what, facts.get("kernel", ""), location, "pass" in facts])
        )
    return rows


def _line_times(part: Part) -> list[tuple[Location, float]]:
    """Each line's share of all measured time. A kernel's is divided among its lines."""
    total = sum(profile.seconds for profile in part.recording.profiles)
    shares: defaultdict[tuple[str, int], float] = defaultdict(float)
    for profile in part.recording.profiles if total > 0 else ():
        for spent in profile.parts:
            lines = spent.locations or list(filter(None, [classify(part, profile, spent)[2]]))
            for at in lines:
                shares[at.file, at.line] += spent.seconds / total / len(lines)
    return [(Location(*line), share) for line, share in shares.items()]


def _texts(part: Part, table: _Table) -> list[tuple[str, int]]:
    """Each file that the page can show, with its place in the table; -1 if it is past the limits."""
    recording = part.recording
    paths = [source.copy for source in recording.sources]
    paths += [
        f.path
        for f in recording.files
        if f.path.endswith(_SHOWN_SUFFIXES) and f.kind not in ("log", "details", "guards")
    ]
    texts = ((path, part.dump.read_text(path)) for path in dict.fromkeys(paths))
    kept = {file.path for file in recording.files if file.kind == "record"}
    return [
        (path, table.add(text) if table.has_room(text) else -1)
        for path, text in texts
        if text is not None and not (path in kept and len(text) > _LONGEST_RECORD)
    ]


def _pack_pass(found: Pass) -> object:
    """Each line of its diff as a row, with the innermost place of either side."""
    rows = [
        (line.change, line.old, line.new, outside_torch(line.old_stack or line.new_stack))
        for line in found.lines
    ]
    return {**encode(replace(found, lines=[]), defaults=True), "title": title_of(found), "rows": encode(rows)}


def _pack_nodes(nodes: list[Node]) -> object:
    """Rows in place of records, and each call stack once: graphs are most of a large run."""
    stacks: dict[tuple[Location, ...], int] = {}
    shapes: dict[int, str] = {}  # These two go by the lists' identity, since nodes may share them.
    numbers: dict[int, int] = {}
    rows = []
    for node in nodes:
        if (shape := shapes.get(id(node.values))) is None:
            shape = shapes[id(node.values)] = ", ".join(map(describe_tensor, node.values))
        if (number := numbers.get(id(node.stack))) is None:
            number = numbers[id(node.stack)] = stacks.setdefault(tuple(node.stack), len(stacks))
        rows.append(
            (
                node.name,
                node.op,
                node.target,
                node.inputs,
                node.module,
                node.line,
                node.origins,
                shape,
                number,
            )
        )
    return {"rows": rows, "stacks": encode(list(stacks), defaults=True)}
