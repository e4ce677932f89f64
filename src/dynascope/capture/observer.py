"""The interface between a session and the parts that watch one aspect of the compiler each."""

from __future__ import annotations

from dataclasses import dataclass
from types import CodeType
from typing import TYPE_CHECKING, Any

from dynascope.recording.model import Compilation, Graph

if TYPE_CHECKING:
    from dynascope.capture.session import Session


@dataclass(frozen=True)
class TraceEvent:
    """One record of torch's structured trace."""

    kind: str  # For an artifact, its name.
    data: Any
    payload: str
    compilation: Compilation | None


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

    def __init__(self, session: Session) -> None:
        self.session = session

    def start(self) -> None:
        """Install hooks, through `session.patch`, `session.listen` or `session.undo`."""

    def on_trace(self, event: TraceEvent) -> None:
        """Called in the compiling thread, at the point where torch logs the record."""

    def on_graph(self, graph: Graph, gm: Any, example_inputs: list[Any]) -> None:
        """Dynamo is about to hand `gm` to the backend."""

    def on_graph_compiled(self, graph: Graph, gm: Any, compiled: Any) -> None:
        """The backend has returned `compiled`."""

    def on_bytecode(self, frame: Frame) -> None:
        """Dynamo has the frame's new code, and has not yet built its guards."""

    def on_compiled(self, compilation: Compilation) -> None:
        """Dynamo has finished with a frame, well or badly."""

    def finish(self) -> None:
        """The block is ending and the hooks are gone. The manifest is saved afterwards."""

    def summary(self) -> list[str]:
        """Lines for the closing message."""
        return []
