"""A log as a stream of records, with an account of what was wrong with it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from dynascope import _core
from dynascope.ingest.files import UnreadableError, chunks
from dynascope.text.terminal import clip, counted, listed

_FLAWS = {
    "checksum": "edited or incomplete, by torch's checksum",
    "cut_off": "cut off",
    "too_large": f"larger than the limit of {_core.LARGEST_RECORD >> 20} MiB",
    "unreadable": "not in the form that torch writes, so left out",
}


@dataclass
class Record:
    line: int
    process: int
    kind: str  # The header's first key.
    name: str  # An artifact's or a chromium event's own name.
    header_text: str
    payload: str
    flaw: str

    @property
    def label(self) -> str:
        """What it is known by: its kind, or an artifact's name."""
        return self.name if self.kind == "artifact" else self.kind

    @cached_property
    def header(self) -> dict[str, Any]:
        return dict(json.loads(self.header_text))

    @property
    def data(self) -> Any:
        """The header's value for its kind."""
        return self.header[self.kind]

    @property
    def compile_id(self) -> str:
        """As torch prints it: 2/1, or !0/6/0 under compiled autograd. Empty outside any compilation."""
        autograd, frame = self.header.get("compiled_autograd_id"), self.header.get("frame_id")
        parts = [] if autograd is None else [f"!{int(autograd)}"]
        if frame is not None:
            parts.append(f"{int(frame)}/{int(self.header.get('frame_compile_id') or 0)}")
        return "/".join(parts)


@dataclass
class Damage:
    """What was wrong with one log."""

    flawed: dict[str, list[str]] = field(default_factory=dict)  # The records, by flaw.
    others: list[str] = field(default_factory=list)
    is_cut_off: bool = False
    has_lost_start: bool = False
    foreign_lines: int = 0

    def note(self, record: Record, flaw: str) -> None:
        label = f" ({clip(record.label, 60)})" if record.label else ""
        self.flawed.setdefault(flaw, []).append(f"line {record.line}{label}")

    def sentences(self) -> list[str]:
        flawed = (
            f"{counted(len(places), 'record')} of the log {'is' if len(places) == 1 else 'are'} "
            f"{_FLAWS[flaw]}: {listed(places, 3)}"
            for flaw, places in self.flawed.items()
        )
        lost = ["the log refers to files that it never names, so its beginning or some other part is missing"]
        return [*self.others, *lost * self.has_lost_start, *flawed]


def read_records(
    path: Path, wanted: set[str] | None, damage: Damage, on_progress: Callable[[int], None]
) -> Iterator[Record]:
    """Those of the `wanted` kinds or names, or all. Every payload is checked, wanted or not."""
    framer = _core.Framer(wanted)

    def framed() -> Iterator[Any]:
        try:
            for data, position in chunks(path):
                yield from framer.feed(data)
                on_progress(position)
        except UnreadableError as error:
            damage.others.append(f"the log cannot be read to its end: {error}")
            damage.is_cut_off = True
        yield from framer.finish()

    for fields in framed():
        record = Record(*fields)
        if record.flaw:
            damage.note(record, record.flaw)
            damage.is_cut_off |= record.flaw == "cut_off"
        if record.header_text and record.flaw in ("", "checksum"):
            yield record
    damage.foreign_lines = framer.foreign_lines
    if framer.first_remnant:
        damage.others.append(f"a record of the log has lost its header, at line {framer.first_remnant}")
