"""Dumps what is left to see of functions that were compiled before the block."""

from __future__ import annotations

from types import CodeType
from typing import Any

from torch._dynamo import convert_frame
from torch._dynamo.eval_frame import _debug_get_cache_entry_list
from torch._dynamo.utils import get_compilation_metrics

from dynascope.builder import events
from dynascope.capture import blocks
from dynascope.capture.closing import some
from dynascope.capture.dynamo.frames import backend_name
from dynascope.capture.dynamo.naming import frame_label
from dynascope.capture.dynamo.transformed import record_frame
from dynascope.capture.fx.graphs import captured_module_behind, graph_module_behind
from dynascope.capture.fx.stages import write_stage
from dynascope.capture.guards.reading import read_guards
from dynascope.capture.observer import Frame, Observer, TraceRecord
from dynascope.capture.session import Session
from dynascope.decompiler.mapped import unmapped
from dynascope.recording.model import Compilation
from dynascope.text.names import GRAPH_PREFIX, plain_name


class EarlierFunctions(Observer):
    """What another dump of this process holds is left out, unless this block shows an interest in it."""

    TRACE_KINDS = frozenset({"recompile_reasons"})

    def start(self) -> None:
        self._names: dict[str, None] = {}
        self._held_elsewhere: list[Any] = []
        others = [] if self.session.options.include_earlier else blocks.sessions()
        given_up = {
            (each.co_filename, each.co_firstlineno)
            for each in get_compilation_metrics()
            if each.fail_type or each.restart_reasons or not each.ir_count  # It was not traced to its end.
        }
        for reference in list(convert_frame.input_codes.seen):
            if (code := reference()) is None:
                continue
            ids = [entry.compile_id for entry in _debug_get_cache_entry_list(code)]
            if ids and all(any(other.compilation_for(id) for other in others) for id in ids):
                self._held_elsewhere.append(reference)
                if any(_has_break(other, id) for other in others for id in ids):
                    self._note_unseen(code)
            elif (
                not ids
                and (code.co_filename, code.co_firstlineno) in given_up
                and not self.session.knows(code)
            ):
                self._note_unseen(code)
            else:
                self._record(code)

    def _note_unseen(self, code: CodeType) -> None:
        what = (
            f"{plain_name(code.co_name)} met a graph break or an error before the capture, and may have run"
        )
        self.session.emit(events.RanUnseen(f"{what}: call torch.compiler.reset() first"))

    def on_trace(self, record: TraceRecord) -> None:
        # A recompile is explained by the older entries' guards.
        if record.compilation:
            function = self.session.recording.function(record.compilation.function)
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


def _has_break(session: Session, compile_id: Any) -> bool:
    compilation = session.compilation_for(compile_id)
    return compilation is not None and any(b.compilation == compilation.id for b in session.recording.breaks)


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
            _record_entry(session, code, entry)
    return bool(entries)


def _record_entry(session: Session, code: CodeType, entry: Any) -> None:
    compilation = session.begin_compilation(
        entry.compile_id, code, before_capture=True, label=frame_label(code, {})
    )
    try:
        scope = entry.guard_manager.global_scope["G"]
        with session.shorten.within(scope):
            _record_graphs(session, compilation, entry, scope)
            session.emit(events.GuardsBuilt(compilation.id, read_guards(session, entry.guard_manager)))
            record_frame(session, Frame(compilation, code, unmapped(entry.code), scope, runs_later=False))
    finally:
        session.emit(events.CompilationEnded(compilation.id))


def _record_graphs(session: Session, compilation: Compilation, entry: Any, scope: dict[str, Any]) -> None:
    backend = getattr(entry, "backend", None)
    for name in entry.code.co_names:
        if not name.startswith(GRAPH_PREFIX):
            continue
        short, backend_called = session.shorten.graph_name(name), backend_name(backend) if backend else ""
        graph = session.emit(events.GraphCaptured(short, compilation.id, backend_called))
        gm = graph_module_behind(scope.get(name))
        if gm is None:
            gm = captured_module_behind(scope.get(name))
            lost = (
                "its stages are gone"
                if gm is None
                else "only its captured graph is left, as the backend left it"
            )
            session.emit(events.StageMissed(graph.name, f"It was compiled outside a capture, so {lost}."))
        if gm is not None:
            write_stage(session, graph, gm, "captured", "")
