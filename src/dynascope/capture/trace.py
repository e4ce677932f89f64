"""Passes torch's structured trace to the other observers, and its metrics to the builder."""

from __future__ import annotations

from dynascope.builder import events
from dynascope.capture.observer import Observer, TraceRecord
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call

_METRICS = ("compilation_metrics", "bwd_compilation_metrics")


class Trace(Observer):
    TRACE_KINDS = frozenset(_METRICS)

    def start(self) -> None:
        self._readers: dict[str, list[Observer]] = {}
        for observer in self.session.observers:
            for kind in observer.TRACE_KINDS:
                self._readers.setdefault(kind, []).append(observer)
        self.session.around(hooks.TRACE, self._on_record)

    def _on_record(self, call: Call) -> None:
        kind, session = call["name"], self.session
        if kind != "artifact" and kind not in self._readers:
            return
        with session.lock, session.attempt("reading torch's trace"):
            data = call["metadata_fn"]() if call["metadata_fn"] else {}
            kind = data.get("name", kind) if kind == "artifact" else kind
            if readers := self._readers.get(kind):
                compilation = session.current_compilation() or session.compilation_for(call["compile_id"])
                record = TraceRecord(kind, data, call["payload_fn"], compilation)
                for observer in readers:
                    with session.attempt(f"{type(observer).__name__}.on_trace"):
                        observer.on_trace(record)

    def on_trace(self, record: TraceRecord) -> None:
        if record.compilation:
            is_backward = record.kind == "bwd_compilation_metrics"
            self.session.emit(events.MetricsLogged(record.compilation.id, record.data, is_backward))
            if is_backward:
                self.session.save()
