"""A recording in the making, with what the builder's handlers share."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from dynascope.recording.journal import Journal
from dynascope.recording.model import Compilation, File, Function, Graph, Location
from dynascope.recording.writer import Writer
from dynascope.text.syntax import seems_python, try_compile
from dynascope.text.terminal import inert

T = TypeVar("T")


class State:
    """Gives its one instance of a class, for what a handler must remember from one call to the next."""

    def __init__(self) -> None:
        self._instances: dict[Any, Any] = {}

    def __call__(self, kind: Callable[[], T]) -> T:
        if kind not in self._instances:
            self._instances[kind] = kind()
        instance: T = self._instances[kind]
        return instance


class Draft:
    """Others may read it, but only the handlers of events change it."""

    def __init__(self, writer: Writer) -> None:
        self.writer, self.recording = writer, writer.recording
        self.journal = Journal(writer)
        self.functions: dict[str, Function] = {}
        self.compilations: dict[str, Compilation] = {}
        self.graphs: dict[str, Graph] = {}
        self.entries: defaultdict[str, list[Compilation]] = defaultdict(list)  # Cache entries, by function.
        self.source_lines: dict[str, list[str]] = {}
        self._numbers: Counter[str] = Counter()
        self.state = State()

    def changing(self, record: T) -> T:
        """Marks a record of one of the recording's lists for the next save."""
        self.journal.touch(record)
        return record

    def numbered(self, pattern: str) -> str:
        """`pattern` with 0 for its `{}` on first use, then 1, and so on."""
        key = pattern.casefold()  # Some file systems cannot tell `Step` from `step`.
        self._numbers[key] += 1
        return pattern.replace("{}", str(self._numbers[key] - 1), 1)

    def write(
        self,
        name: str,
        content: str | bytes,
        kind: str,
        *,
        graph: str = "",
        compilation: str = "",
        steppable: bool = False,
    ) -> File:
        compilation = compilation or (self.graphs[graph].compilation if graph in self.graphs else "")
        file = self.writer.write(
            name, content, kind, graph=graph, compilation=compilation, steppable=steppable
        )
        return self.changing(file)

    def is_python(self, text: str) -> bool:
        return seems_python(text) if self.recording.log else try_compile(text) is not None

    def quote(self, location: Location) -> str:
        """A user's line for a comment: its place and its text."""
        lines = self.source_lines.get(location.file, [])
        source = lines[location.line - 1].strip() if 0 < location.line <= len(lines) else ""
        place = f"{os.path.basename(location.file)}:{location.line}"
        return inert(f"{place}: {self.writer.secrets.mask(source)[:200]}" if source else place)
