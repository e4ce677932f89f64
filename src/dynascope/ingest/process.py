"""What the handlers of records share: one process's state, and the table that they enter themselves in."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Protocol, TypeVar

from dynascope.builder import events
from dynascope.builder.draft import State
from dynascope.ingest.records import Damage, Record
from dynascope.ingest.sources import Sources
from dynascope.recording.model import Function, GraphBreak, Location, Node

T = TypeVar("T")

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
"""What a record of an unexpected shape makes a handler raise."""


class Depth(IntEnum):
    """How much of a log is read."""

    VERDICT = 0  # Breaks, recompiles, errors and times.
    CODE = 1  # Also what tells ranks apart: captured graphs' text, kernels, collectives and cache hits.
    ALL = 2


class Emit(Protocol):
    def __call__(self, event: events.Event[T]) -> T: ...


@dataclass
class Compile:
    """One compile id. Its records wait here until it ends, since later ones say what earlier ones mean."""

    torch_id: str
    id: str = ""  # In the recording; empty for what happens outside any frame.
    function: Function | None = None
    is_open: bool = False
    callers: list[Location] = field(default_factory=list)
    breaks: list[GraphBreak] = field(default_factory=list)
    latest: dict[str, Record] = field(default_factory=dict)  # Of the kinds that come once, by role.
    inputs: list[Record] = field(default_factory=list)  # For a recompile: those that describe its call.
    symbols: list[Record] = field(default_factory=list)  # Those on symbolic sizes.
    stages: list[Record] = field(default_factory=list)
    others: list[Record] = field(default_factory=list)  # To be kept as files.
    graph: str = ""
    captured: list[Node] = field(default_factory=list)  # The nodes of that graph.
    used_aot: bool = False
    was_replayed: bool = False  # Whether one of torch's caches had the stages that are waiting.

    @property
    def start(self) -> Location | None:
        """The function's first line."""
        return self.function.location if self.function else None


class Process:
    def __init__(self, emit: Emit, depth: Depth, damage: Damage, *, is_oldest: bool) -> None:
        self.emit, self.depth, self._damage = emit, depth, damage
        self.sources = Sources()
        self.compiles: dict[str, Compile] = {}  # The latest of each id.
        self.waiting: dict[str, Compile] = {}  # Those with records that have not been used yet.
        self.rank: int | None = None
        self.torch_version = self.python_version = ""
        self.is_oldest = is_oldest  # Whether it may be torch 2.3, which logs no metrics and no function.
        self.has_open_recompile = False
        self.state = State()

    def compile_of(self, record: Record) -> Compile:
        key = record.compile_id
        if key not in self.compiles:
            self.compiles[key] = Compile(key)
        return self.waiting.setdefault(key, self.compiles[key])

    def stack(self, frames: list[dict[str, Any]]) -> list[Location]:
        """A stack as headers hold it, outermost first."""
        if any(frame["filename"] not in self.sources.interned for frame in frames):
            self._damage.has_lost_start = True
        return [
            self.sources.quote(
                Location(
                    self.sources.interned.get(frame["filename"], "<unknown>"),
                    line_number(frame["line"]),
                    str(frame["name"]),
                ),
                str(frame.get("loc") or ""),
            )
            for frame in frames
        ]

    @contextmanager
    def reading(self, record: Record) -> Iterator[None]:
        """A record that makes no sense costs only itself."""
        try:
            yield
        except MALFORMED:
            self.reject(record)

    def reject(self, record: Record) -> None:
        if not record.flaw:
            record.flaw = "unreadable"
            self._damage.note(record, record.flaw)


def line_number(value: Any) -> int:
    return min(max(int(value or 0), 0), 2**31)


Handler = Callable[[Process, Record], None]
HANDLERS: dict[str, tuple[Depth, Handler]] = {}


def handles(*labels: str, depth: Depth = Depth.VERDICT) -> Callable[[Handler], Handler]:
    """Call this for records of these kinds or names, when the log is read to `depth` or further."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(labels, (depth, handler)))
        return handler

    return register
