"""Records torch.export, strict or not: its graph, or its failure."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from dynascope.builder import events
from dynascope.capture.callers import call_path
from dynascope.capture.dynamo.errors import printed, record_error
from dynascope.capture.dynamo.values import traced_line
from dynascope.capture.fx.stages import write_stage
from dynascope.capture.guards import static
from dynascope.capture.observer import Observer, TraceRecord
from dynascope.recording.model import Compilation, CompilerError, Location, RuntimeValue
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call, patch

_MOST_LINES = 8


class _Export(threading.local):
    def __init__(self) -> None:
        self.is_running = False
        self.partial_graph = ""
        self.pinned: dict[str, Location | None] = {}  # The first line to fix a size, by the constant.
        self.narrowing: list[Location] = []  # The lines that put any condition on a dynamic size.


class Exports(Observer):
    TRACE_KINDS = frozenset({"make_fx_fail_partial"})

    def start(self) -> None:
        self._export = _Export()
        self.session.around(hooks.EXPORT, self._follow)

    def on_trace(self, record: TraceRecord) -> None:
        if self._export.is_running:
            self._export.partial_graph = record.payload

    def _follow(self, call: Call) -> Iterator[None]:
        session, export, compilation = self.session, self._export, None
        if export.is_running:
            return
        with session.lock, session.attempt("starting an export"):
            compilation = self._begin(call["mod"])
        if compilation is None:
            return
        export.is_running, errors = True, len(session.recording.errors)
        export.partial_graph, export.pinned, export.narrowing = "", {}, []
        with (
            patch(hooks.PIN_SIZE, self._note_pin, lambda: export.is_running),
            patch(hooks.ADD_CONDITION, self._note_condition, lambda: export.is_running),
        ):
            yield
        export.is_running = False
        with session.lock, session.attempt("recording an export"):
            if call.error is None:
                graph = session.emit(events.GraphCaptured("exported_{}", compilation.id, "export"))
                write_stage(session, graph, call.result.graph_module, "captured", "")
            # In strict mode, Dynamo has reported its own errors.
            elif isinstance(call.error, Exception) and len(session.recording.errors) == errors:
                self._failed(compilation, call.error)
        with session.lock, session.attempt("ending an export"):
            session.emit(events.CompilationEnded(compilation.id))
        session.save()

    def _note_pin(self, call: Call) -> None:
        with self.session.lock, self.session.attempt("noting a pinned size"):
            if call["tgt"].is_Integer:
                self._export.pinned.setdefault(str(call["tgt"]), traced_line(self.session))

    def _note_condition(self, call: Call) -> None:
        with self.session.lock, self.session.attempt("noting a condition on a size"):
            is_of_input = any(symbol in call["self"].var_to_sources for symbol in call["g"].free_symbols)
            if is_of_input and "suppressed" not in call["prefix"] and (at := traced_line(self.session)):
                self._export.narrowing.append(at)

    def _begin(self, module: Any) -> Compilation | None:
        forward = static.optional(type(module), "forward")
        while type(inner := static.optional(forward, "__wrapped__")) is FunctionType:
            forward = inner
        if type(forward) is not FunctionType:
            return None
        label = f"{type(module).__name__}.forward"
        return self.session.begin_compilation("export", forward.__code__, label=label)

    def _failed(self, compilation: Compilation, error: Exception) -> None:
        session = self.session
        record = CompilerError(type(error).__name__, str(error), compilation.id, exporting=True)
        record.location = next(iter(call_path(session, "")), None)
        constant = re.search(r"specialized it to be a constant \((\d+)\)", record.message)
        pinned = self._export.pinned.get(constant[1]) if constant else None
        traced = [pinned] if pinned else []
        if not traced and record.message.startswith("Constraints violated"):
            lines = list(dict.fromkeys(self._export.narrowing))
            if len(lines) == 1:
                traced = lines
            else:  # torch merges the conditions, and does not say which of them it could not allow.
                record.values = [RuntimeValue("condition", at) for at in lines[:_MOST_LINES]]
        record_error(session, record, printed(error), traced, self._export.partial_graph)
