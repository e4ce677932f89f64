"""Dumps what is left to see of functions that were compiled before the block."""

from __future__ import annotations

from types import CodeType
from typing import Any

from torch._dynamo import convert_frame
from torch._dynamo.eval_frame import _debug_get_cache_entry_list

from dynascope.builder.full_code import write_full_code
from dynascope.capture import blocks
from dynascope.capture.closing import some
from dynascope.capture.dynamo.frames import backend_name
from dynascope.capture.dynamo.transformed import record_frame
from dynascope.capture.fx.graphs import graph_module_behind
from dynascope.capture.fx.listing import write_stage
from dynascope.capture.guards.reading import read_guards
from dynascope.capture.observer import Frame, Observer, TraceEvent
from dynascope.capture.session import Session
from dynascope.decompiler.mapped import unmapped
from dynascope.recording.model import Compilation
from dynascope.text.names import GRAPH_PREFIX


class EarlierFunctions(Observer):
    """What another dump of this process holds is left out, unless this block shows an interest in it."""

    def start(self) -> None:
        self._names: dict[str, None] = {}
        self._held_elsewhere: list[Any] = []
        others = [] if self.session.options.include_earlier else blocks.sessions()
        for reference in list(convert_frame.input_codes.seen):
            if (code := reference()) is None:
                continue
            ids = [entry.compile_id for entry in _debug_get_cache_entry_list(code)]
            if ids and all(any(other.compilation_for(id) for other in others) for id in ids):
                self._held_elsewhere.append(reference)
            else:
                self._record(code)

    def on_trace(self, event: TraceEvent) -> None:
        # A recompile is explained by the older entries' guards.
        if event.kind == "recompile_reasons" and event.compilation:
            function = self.session.recording.function(event.compilation.function)
            for code in filter(None, (reference() for reference in self._held_elsewhere)):
                if function and code.co_name == function.name and self.session.knows(code):
                    self._record(code)

    def finish(self) -> None:
        if not self.session.recording.compilations and not self.session.recording.graphs:
            for code in filter(None, (reference() for reference in self._held_elsewhere)):
                self._record(code)

    def summary(self) -> list[str]:
        if not self._names:
            return []
        return [
            f"Compiled before the block, so only partly dumped: {some(list(self._names))}",
            "To make that steppable, call torch.compiler.reset() first, so that it compiles in the block.",
        ]

    def _record(self, code: CodeType) -> None:
        if record_entries(self.session, code) and not self.session.function_for(code).resume_of:
            self._names[code.co_name] = None


def record_entries(session: Session, code: CodeType) -> bool:
    """Record the code's cache entries that the session does not have. Says whether there were any."""
    entries = [
        entry
        for entry in _debug_get_cache_entry_list(code)
        # An entry that guarded a freed object by identity has lost its code.
        if isinstance(entry.code, CodeType) and not session.compilation_for(entry.compile_id)
    ]
    for entry in sorted(entries, key=lambda entry: entry.compile_id.frame_compile_id or 0):
        with session.attempt(f"dumping the earlier function {code.co_name}"):
            compilation = session.add_compilation(entry.compile_id, code)
            compilation.before_capture = True
            scope = entry.guard_manager.global_scope["G"]
            _record_graphs(session, compilation, entry, scope)
            compilation.guards = read_guards(session, entry.guard_manager)
            compilation.guard_count = len(compilation.guards)
            record_frame(session, Frame(compilation, code, unmapped(entry.code), scope, runs_later=False))
            # Oldest first, even if a recompile that is under way is what brought this entry up.
            session.recording.compilations.sort(key=lambda each: each.id in session.recording.in_progress)
            write_full_code(session, compilation)
    return bool(entries)


def _record_graphs(session: Session, compilation: Compilation, entry: Any, scope: dict[str, Any]) -> None:
    backend = getattr(entry, "backend", None)
    for name in entry.code.co_names:
        if not name.startswith(GRAPH_PREFIX):
            continue
        graph = session.add_graph(
            session.shorten(name), compilation, backend_name(backend) if backend else ""
        )
        gm = graph_module_behind(scope.get(name))
        if gm is None:
            # AOTAutograd's wrapper borrows this method from the captured graph, which keeps that alive.
            gm = graph_module_behind(getattr(scope.get(name), "zero_grad", None))
            lost = (
                "its stages are gone"
                if gm is None
                else "only its captured graph is left, as the backend left it"
            )
            graph.unseen.append(f"It was compiled outside a capture, so {lost}.")
        if gm is not None:
            write_stage(session, graph, gm, "captured", "", "Captured_Graph")
