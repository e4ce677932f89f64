"""Draws a graph's fusion: a box for each kernel call, an arrow for each buffer."""

from __future__ import annotations

import textwrap
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath

from dynascope.builder import graphviz
from dynascope.builder.draft import Draft
from dynascope.builder.events import Schedule
from dynascope.builder.graphviz import escape
from dynascope.recording.model import Graph, Kernel, Stage

_WIDTH = 64
_MOST_ITEMS = 12
_GENERATED, _EXTERN, _PLAIN = "#cfe3ff", "#e6e6e6", "#ffffff"
# The limits cut Graphviz's search for the prettiest layout short, which takes minutes on a large model.
_STYLE = """nslimit=2; nslimit1=2; mclimit=0.2; labelloc=t; fontname="Courier"; fontsize=12;
node [shape=plain, fontname="Courier", fontsize=10];
edge [fontname="Courier", fontsize=9, color="#666666"];"""
_LONGEST_ARROW = 8  # In calls. Longer ones, such as a mask's to every layer, tangle and slow the layout.


@dataclass
class _Picture:
    graph: Graph
    direction: str
    name: str
    dot: str
    svg: str = ""
    failure: str = "Graphviz was not run"


class _Studio:
    """Lays pictures out on a thread of its own, which ends whenever there are none left."""

    def __init__(self) -> None:
        self._pictures: list[_Picture] = []
        self._waiting: list[_Picture] = []
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, picture: _Picture) -> None:
        with self._lock:
            self._pictures.append(picture)
            self._waiting.append(picture)
            if self._thread is None:
                thread = threading.Thread(target=self._work, name="dynascope pictures", daemon=True)
                thread.start()
                self._thread = thread

    def take_all(self) -> list[_Picture]:
        if thread := self._thread:
            thread.join()
        pictures, self._pictures = self._pictures, []
        return pictures

    def _work(self) -> None:
        while picture := self._next():
            try:
                (picture.svg,) = graphviz.render([picture.dot])
            except Exception as error:  # Nobody could catch it on this thread.
                picture.failure = str(error)

    def _next(self) -> _Picture | None:
        with self._lock:
            if not self._waiting:
                self._thread = None
            return self._waiting.pop(0) if self._waiting else None


def lay_out(
    draft: Draft, graph: Graph, direction: str, number: int, kernels: list[Kernel], schedule: Schedule
) -> None:
    dot = _describe(f"Fusion in the {direction} graph of {graph.name}", kernels, schedule)
    draft.state(_Studio).add(_Picture(graph, direction, f"{graph.name}.fusion.{number}.svg", dot))


def write_pictures(draft: Draft) -> None:
    """At the end, so that the manifest's order does not depend on how long Graphviz took."""
    for picture in draft.state(_Studio).take_all():
        graph = draft.changing(picture.graph)
        if draft.graphs.get(graph.name) is not graph:
            continue  # Dynamo has discarded it.
        if picture.svg:
            file = draft.write(picture.name, picture.svg, "fusion", graph=graph.name)
            graph.stages.append(Stage("fusion", picture.direction, file.path))
        else:
            graph.unseen.append(f"The picture of the {picture.direction} graph's fusion: {picture.failure}.")


def _describe(title: str, kernels: list[Kernel], schedule: Schedule) -> str:
    """The picture in the DOT language. `kernels` are the schedule's calls, in order."""

    def typed(names: Iterable[str]) -> list[str]:
        return _at_most([f"{name} {schedule.types.get(name, '')}".strip() for name in names])

    writers = {name: index for index, kernel in enumerate(kernels) for name in kernel.writes}
    outputs = set(schedule.outputs)
    lines = [f"digraph fusion {{ label=<{escape(title)}>; {_STYLE}"]
    for index, (kernel, call) in enumerate(zip(kernels, schedule.calls, strict=True)):
        # Inputs and outputs are listed in the box. As arrows, saved tensors would bury a training graph.
        inputs = typed(name for name in kernel.reads if name not in writers)
        passed = defaultdict(list)
        for name in kernel.reads:
            if name in writers:
                passed[writers[name]].append(name)
        # The nearest source keeps its arrow, which holds the picture in order.
        for source in sorted(passed)[:-1]:
            if index - source > _LONGEST_ARROW:
                inputs += [f"{text} from call {source + 1}" for text in typed(passed.pop(source))]
        results = typed(name for name in kernel.writes if name in outputs)
        places = [f"{PurePath(place.file).name}:{place.line}" for place in kernel.locations]
        rows = [
            _row(
                textwrap.wrap(f"{index + 1}. {kernel.name}", _WIDTH), _EXTERN if call.extern else _GENERATED
            ),
            *(_row(_wrapped(_counted(node.operator for node in group))) for group in call.groups),
            _row([f"in: {text}" for text in inputs] + [f"out: {text}" for text in results]),
            _row(_wrapped(_at_most(places))),
        ]
        lines.append(f'k{index} [label=<<table border="0" cellborder="1" cellspacing="0" cellpadding="4">')
        lines.append(f"{''.join(rows)}</table>>];")
        for source, names in passed.items():
            lines.append(f"k{source} -> k{index} [label=<{_text(f' {text}' for text in typed(names))}>];")
    return "\n".join([*lines, "}"])


def _counted(names: Iterable[str]) -> list[str]:
    short = (name.removeprefix("aten.").removesuffix(".default") for name in names)
    return [name if count == 1 else f"{name} x{count}" for name, count in Counter(short).items()]


def _at_most(items: list[str]) -> list[str]:
    more = len(items) - _MOST_ITEMS
    return items if more <= 1 else [*items[:_MOST_ITEMS], f"and {more} more"]


def _wrapped(items: list[str]) -> list[str]:
    return textwrap.wrap(", ".join(items), _WIDTH)


def _row(lines: list[str], colour: str = _PLAIN) -> str:
    return f'<tr><td align="left" bgcolor="{colour}">{_text(lines)}</td></tr>' if lines else ""


def _text(lines: Iterable[str]) -> str:
    return "".join(f'{escape(line)}<br align="left"/>' for line in lines)
