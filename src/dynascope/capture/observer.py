"""The interface between a session and the parts that watch one aspect of the compiler each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any, ClassVar

from dynascope.capture.session import Session
from dynascope.recording.model import Compilation, Graph


@dataclass
class TraceRecord:
    """One record of torch's structured trace."""

    kind: str  # For an artifact, its name.
    data: Any
    make_payload: Callable[[], Any] | None
    compilation: Compilation | None

    @cached_property
    def payload(self) -> Any:
        """Often slow to make, so it waits until it is asked for."""
        return (self.make_payload and self.make_payload()) or ""


@dataclass
class Frame:
    """A frame that Dynamo has rewritten. An observer may replace `code`."""

    compilation: Compilation
    original: CodeType
    code: CodeType
    globals: dict[str, Any]
    runs_later: bool  # Whether the program will run `code`, as opposed to an export or an old entry.


class Observer:
    """Lives for one block. The session calls each method under its lock and records what it raises."""

    TRACE_KINDS: ClassVar[frozenset[str]] = frozenset()
    """The records that `on_trace` is called for."""

    def __init__(self, session: Session) -> None:
        self.session = session

    def start(self) -> None:
        """Install hooks, through `session.before`, `after` and `around`."""

    def on_trace(self, record: TraceRecord) -> None:
        """Called in the compiling thread, at the point where torch logs the record."""

    def on_graph(self, graph: Graph, gm: Any, example_inputs: list[Any]) -> None:
        """Dynamo is about to hand `gm` to the backend."""

    def on_aot_graph(self, graph: Graph, kind: str, gm: Any) -> None:
        """AOTAutograd has made `gm`. `kind` is the name of its record in torch's trace."""

    def on_graph_compiled(self, graph: Graph, gm: Any, compiled: Any) -> None:
        """The backend has returned `compiled`."""

    def on_bytecode(self, frame: Frame) -> None:
        """Dynamo has the frame's new code, and has not yet built its guards."""

    def on_exception(self, error: BaseException) -> None:
        """The block is about to end because of `error`."""

    def finish(self) -> None:
        """The block is ending and the hooks are gone."""

    def publish(self) -> None:
        """Every observer has finished, and every file but the manifest is written."""

    def summary(self) -> list[str]:
        """Lines for the closing message."""
        return []
