"""Lines of the user's program, named briefly and with their source."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from dynascope.recording import Dump, Location
from dynascope.text.names import plain_name
from dynascope.text.terminal import SOURCE_WIDTH, Line, clip


@dataclass(frozen=True)
class Place:
    file: str  # As the running process named it.
    line: int
    function: str = ""
    name: str = ""  # The shortest ending of `file` that tells it from the dump's other files.
    source: str = ""
    library: bool = False

    def __str__(self) -> str:
        return f"{self.name}:{self.line}"


def path_parts(file: str) -> tuple[str, ...]:
    """A path's components, whichever system it comes from."""
    return tuple(part for part in re.split(r"[/\\]", file) if part not in ("", "."))


def place_piece(place: Place | None) -> tuple[str, str]:
    return (clip(str(place), 200) if place else "(no line)", "cyan")


def place_line(indent: str, place: Place) -> Line:
    return [indent, place_piece(place), "  ", clip(place.source, SOURCE_WIDTH)]


class Places:
    """Makes the `Place`s of one dump."""

    def __init__(self, dump: Dump) -> None:
        self._dump = dump
        self._library = {source.file for source in dump.recording.sources if source.library}
        self._endings = Counter(
            parts[start:]
            for parts in {path_parts(source.file) for source in dump.recording.sources}
            for start in range(max(len(parts) - 8, 0), len(parts))
        )
        self._names: dict[str, str] = {}

    def name(self, file: str) -> str:
        if file not in self._names:
            parts = path_parts(file)
            packages = [i + 1 for i, part in enumerate(parts[:-1]) if part.endswith("-packages")]
            start = packages[-1] if packages else max(len(parts) - 1 - file.endswith("__init__.py"), 0)
            while start > 0 and self._endings[parts[start:]] > 1:
                start -= 1
            self._names[file] = "/".join(parts[start:]) or file
        return self._names[file]

    def key(self, location: Location | None) -> tuple[str, int]:
        """Identifies a line across ranks, without reading any source."""
        return (self.name(location.file), location.line) if location else ("", 0)

    def at(self, location: Location) -> Place:
        file = location.file
        source = self._dump.source_line(location)
        function = plain_name(location.function)
        return Place(file, location.line, function, self.name(file), source, file in self._library)

    def maybe(self, location: Location | None) -> Place | None:
        return self.at(location) if location else None

    def each(self, locations: Iterable[Location]) -> list[Place]:
        """The places of `locations`, in order and without repeats."""
        return [self.at(location) for location in {self.key(each): each for each in locations}.values()]
