"""Times each pass, and the build of each kernel."""

from __future__ import annotations

import json
import shlex
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from dynascope.builder import events
from dynascope.builder.slow_steps import SHORTEST_SECONDS
from dynascope.capture.observer import Observer, TraceRecord
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call


class _Running(threading.local):
    def __init__(self) -> None:
        self.starts: list[float] = []


class SlowSteps(Observer):
    TRACE_KINDS = frozenset({"compilation_metrics", "bwd_compilation_metrics"})

    def start(self) -> None:
        self._running = _Running()
        self.session.around(hooks.ENTER_PASS, lambda _: self._running.starts.append(time.perf_counter()))
        self.session.before(hooks.LEAVE_PASS, "timing a pass", self._on_pass)
        self.session.around(hooks.COMPILE_CPP, self._follow_build)

    def _on_pass(self, call: Call) -> None:
        starts = self._running.starts
        seconds = time.perf_counter() - starts.pop() if starts else 0
        if seconds >= SHORTEST_SECONDS and not starts and (graph := self.session.current_graph()):
            self.session.emit(events.PassTimed(graph.name, str(call["self"].passname), round(seconds, 3)))

    def _follow_build(self, call: Call) -> Iterator[None]:
        start = time.perf_counter()
        yield
        if call.error is None and (seconds := time.perf_counter() - start) >= SHORTEST_SECONDS:
            with self.session.attempt("timing a kernel's build"):
                words = shlex.split(call["cpp_builders"][0].get_command_line())
                text = "".join(Path(w).read_text("utf-8", "replace") for w in words if w.endswith(".cpp"))
                self.session.emit(events.KernelBuilt(round(seconds, 3), text=text))

    def on_trace(self, record: TraceRecord) -> None:
        for name, microseconds in json.loads(record.data.get("triton_kernel_compile_times_us") or "[]"):
            self.session.emit(events.KernelBuilt(round(microseconds / 1e6, 3), name))
