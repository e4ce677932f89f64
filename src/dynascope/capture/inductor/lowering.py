"""One graph's way through Inductor, in one direction."""

from __future__ import annotations

import os
from collections import defaultdict, deque
from types import FunctionType
from typing import Any

from torch._inductor import config

from dynascope.builder import events
from dynascope.builder.kernels import SourceFiles
from dynascope.capture.fx.stages import write_printed_stage, write_stage
from dynascope.capture.inductor import gdb
from dynascope.capture.inductor.ir_text import IrPrinter
from dynascope.capture.inductor.schedule import Schedule
from dynascope.capture.session import Session
from dynascope.capture.stepping.relocation import relocate
from dynascope.recording.model import Graph


class Lowering:
    def __init__(self, session: Session, graph: Graph, direction: str) -> None:
        self.session, self.graph, self.direction = session, graph, direction
        self.schedule = Schedule()
        self.wrapper: events.Written | None = None
        self._number = session.emit(events.LoweringBegan(graph.name, direction))
        self._ir: defaultdict[str, str] = defaultdict(str)
        self._print_ir = IrPrinter()
        self._debug_sources: defaultdict[str, deque[str]] = defaultdict(deque)
        self.interpreted: dict[str, tuple[str, events.Written]] = {}  # Triton's, by name.

    def write_graph(self, kind: str, gm: Any) -> None:
        write_stage(self.session, self.graph, gm, kind, self.direction)

    def write_runnable(self, script: str) -> None:
        self._write_text("runnable", self.session.shorten(script))

    def write_ir(self, kind: str, nodes: list[Any]) -> None:
        """Each subgraph has a scheduler of its own, and adds to the same file."""
        self._ir[kind] += self.session.shorten(self._print_ir(nodes))
        self._write_text(kind, self._ir[kind])

    def restart_schedule(self) -> None:
        self.schedule = Schedule()
        self._ir.clear()

    def write_scheduled_code(self, text: str) -> None:
        self.schedule.close()
        self._write_code(text, self.schedule.as_data(self.session.parse_stack))

    def write_finished(self, compiled: Any, cause: str) -> None:
        """What is left to see of a graph that was not compiled here."""
        if text := getattr(compiled, "inductor_post_grad_graph_str", ""):
            write_printed_stage(self.session, self.graph, text, "post_grad", self.direction)
        if text := getattr(compiled, "runnable_graph_str", ""):
            self.write_runnable(text)
        self._write_code(compiled.source_code, None)
        self.miss(
            f"The {self.direction} graph before Inductor's passes, its IR, fusion and provenance: {cause}."
        )

    def miss(self, text: str) -> None:
        self.session.emit(events.StageMissed(self.graph.name, text))

    def take_breakpoints(self, call: Any) -> None:
        """Point the functions of the loaded wrapper, whose entry is `call`, at the dump's copy."""
        if self.wrapper is None or not self.session.takes_breakpoints:
            return
        namespace, path = getattr(call, "__globals__", {}), self.session.path_for_debugger(self.wrapper.path)
        for function in [getattr(call, "__func__", call), *namespace.values()]:
            if isinstance(function, FunctionType) and function.__globals__ is namespace:
                relocate(function, path, self.wrapper.header_lines)

    def debug_source(self, source: str) -> str | None:
        """What to build in place of the next kernel with this source, if it gets a debug build."""
        waiting = self._debug_sources[source]
        return waiting.popleft() if waiting else None

    def source_files(self) -> dict[str, events.Written]:
        files, own = self.session.draft.state(SourceFiles), (self.graph.name, self._number)
        return {key[2]: file for key, file in files.items() if key[:2] == own}

    def _write_text(self, kind: str, text: str) -> None:
        self.session.emit(events.LoweringPrinted(self.graph.name, self._number, kind, text))

    def _write_code(self, text: str, schedule: events.Schedule | None) -> None:
        session, steppable = self.session, self.session.takes_breakpoints
        debugged = steppable and session.options.debug_kernels
        event = events.CodeGenerated(self.graph.name, self._number, text, schedule, steppable, debugged)
        # The interpreter copies tensors to the host, which no CUDA graph can record.
        event.interpreted = session.options.triton_on_cpu or (debugged and not config.triton.cudagraphs)
        self.wrapper, builds = session.emit(event)
        for callee, source, file, language in builds:
            if language == "triton":
                self.interpreted[callee] = source, file
                continue
            script = gdb.script(callee, os.path.basename(file.path), "\n" * file.header_lines + source)
            name = f"{os.path.splitext(file.path)[0]}.gdb"
            session.emit(events.FileMade(name, script, "gdb_script", graph=self.graph.name))
            attributed = gdb.attributed_to(source, session.root / file.path, file.header_lines + 1)
            self._debug_sources[source].append(attributed)
