"""Follows each graph through Inductor, from the points at which TORCH_COMPILE_DEBUG would write its files."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from torch._inductor import config
from torch._inductor.codecache import write
from torch._inductor.virtualized import V

from dynascope.builder import events
from dynascope.capture.closing import some
from dynascope.capture.inductor import interpreter
from dynascope.capture.inductor.autotuning import Autotuning
from dynascope.capture.inductor.lowering import Lowering
from dynascope.capture.inductor.refusals import Refusals
from dynascope.capture.inductor.runnable import complete
from dynascope.capture.observer import Observer, TraceRecord
from dynascope.recording.model import Graph
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call, interposed


@dataclass
class _Compile:
    """One call of Inductor's compiler. It has a `lowering` once there is something to write."""

    options: dict[str, Any]
    lowering: Lowering | None = None
    gm: Any = None
    runnable: str = ""
    undo: ExitStack = field(default_factory=ExitStack)
    refusals: Refusals = field(default_factory=Refusals)


class _Compiles(threading.local):
    def __init__(self) -> None:
        self.underway: list[_Compile] = []


class _BareGraphs(dict[object, Graph]):
    """Graphs that came from no frame of this dump, by Inductor's id, which a backward shares."""


class InductorStages(Observer):
    TRACE_KINDS = frozenset({"fx_graph_runnable", "inductor_output_code"})

    def start(self) -> None:
        self._compiles = _Compiles()
        self._autotuning = Autotuning(self.session)
        self._debug_points: dict[str, Callable[..., None]] = {
            "fx_graph": self._on_input,
            "fx_graph_transformed": self._on_post_grad,
            "ir_pre_fusion": self._on_ir,
            "ir_post_fusion": self._on_ir,
        }
        self.session.around(hooks.LOWER_GRAPH, self._follow_compiler)
        self.session.after(hooks.DEBUG_POINT, "following Inductor", self._follow_debug_point)
        self.session.before(hooks.REFUSE_FUSION, "hearing why nodes were not fused", self._on_reason)
        self.session.around(
            hooks.CAN_FUSE,
            lambda call: self._current.refusals.follow_question(call) if self._current else None,
        )
        # Every wrapper passes here before its first run, whether it was compiled or found in a cache.
        self.session.before(hooks.LOAD_WRAPPER, "making Inductor's wrapper steppable", self._on_loaded)
        if self.session.options.debug_kernels:
            self.session.around(hooks.BUILD_KERNEL, self._build_for_debugging)
        if self.session.options.triton_on_cpu:
            self.session.undo.enter_context(interpreter.triton_for_cpu())
        if self.session.options.debug_kernels or self.session.options.triton_on_cpu:
            # Also for what the numerics checks compile, to which the session does not listen.
            self.session.around(hooks.LOAD_TRITON, self._interpret, lasting=True)
            self.session.around(hooks.BUILD_LEFT_OVER, interpreter.leave_uncompiled, lasting=True)

    def on_trace(self, record: TraceRecord) -> None:
        if not (current := self._current):
            return
        if record.kind == "fx_graph_runnable":
            current.runnable = record.payload
        # Autotuning compiles graphs of its own along the way.
        elif current.lowering and _lowered_graph() is current.gm:
            current.lowering.write_scheduled_code(record.payload)
            self.session.save()

    def summary(self) -> list[str]:
        recording, lines = self.session.recording, []
        if scripts := [file.path for file in recording.files if file.kind == "gdb_script"]:
            lines.append(f"gdb -x SCRIPT stops in a kernel. Each has a script, such as {scripts[0]}")
        if partial := [graph.name for graph in recording.graphs if graph.unseen]:
            cure = " Without use_cache, they would be." if self.session.options.use_cache else ""
            lines.append(f"Some stages of {some(partial)} were not seen; the manifest says which.{cure}")
        return lines

    @property
    def _current(self) -> _Compile | None:
        return self._compiles.underway[-1] if self._compiles.underway else None

    def _follow_compiler(self, call: Call) -> Iterator[None]:
        self._compiles.underway.append(current := _Compile(call.kwargs))
        yield
        self._compiles.underway.pop()
        with self.session.lock, self.session.attempt("following Inductor"):
            current.undo.close()
            if call.error is None and (lowering := current.lowering) and not lowering.wrapper:
                # As with AOTInductor.
                lowering.miss(f"The {lowering.direction} graph's kernels: no Python wrapper was seen.")
            self.session.save()

    def _follow_debug_point(self, look_up: Call) -> None:
        name, current = look_up["name"], self._current
        if name not in self._debug_points or current is None:
            return

        def write(call: Call) -> None:
            with self.session.lock, self.session.attempt(f"writing Inductor's {name}"):
                self._debug_points[name](current, name, *call.args)
                self.session.save()

        look_up.result = interposed(look_up.result, write)

    def _on_input(self, current: _Compile, name: str, gm: Any, inputs: list[Any], *_: Any) -> None:
        current.gm, current.lowering = gm, self._new_lowering(current.options)
        current.lowering.write_graph("before_post_grad", gm)
        if current.runnable:
            current.lowering.write_runnable(complete(current.runnable, gm, inputs))

    def _on_post_grad(self, current: _Compile, name: str, gm: Any, *_: Any) -> None:
        if current.lowering:
            current.lowering.write_graph("post_grad", gm)

    def _on_ir(self, current: _Compile, name: str, nodes: list[Any], *_: Any) -> None:
        lowering = current.lowering
        if not lowering or _lowered_graph() is not current.gm:
            return
        if name == "ir_pre_fusion" and V.graph.module is current.gm:
            lowering.restart_schedule()  # With cpp_wrapper on an accelerator, Inductor schedules twice.
        if name == "ir_post_fusion" and nodes:
            scheduler = nodes[0].scheduler
            lowering.schedule.edges += current.refusals.edges(nodes)
            lowering.schedule.follow(
                scheduler, lambda: self.session.attempt("following kernels"), current.undo
            )
        lowering.write_ir(name, nodes)

    def _on_reason(self, call: Call) -> None:
        if self._current:
            self._current.refusals.note_reason(call)

    def _on_loaded(self, call: Call) -> None:
        compiled, lowering = call["self"], self._current.lowering if self._current else None
        if lowering is None:
            lowering = self._new_lowering(compiled.fx_kwargs)
            cached = self.session.options.use_cache
            cause = "it came from torch's cache" if cached else "it was compiled elsewhere"
            lowering.write_finished(compiled, cause)
        lowering.take_breakpoints(compiled.current_callable)
        self._autotuning.take_kernels(lowering, getattr(compiled.current_callable, "__globals__", {}))
        self.session.save()

    def _build_for_debugging(self, call: Call) -> Iterator[None]:
        lowering = self._current.lowering if self._current else None
        if lowering and (attributed := lowering.debug_source(call["source_code"])):
            call["source_code"] = attributed
            with config.patch({"aot_inductor.debug_compile": True}):
                yield

    def _interpret(self, call: Call) -> None:
        name, source, session = call["kernel_name"], call["source_code"], self.session
        lowering = self._current.lowering if self._current else None
        with session.attempt("loading a kernel into Triton's interpreter"):
            named = re.search(r"'kernel_name': '(\w+)'", source)  # `name` need not be unique.
            if lowering and (own := lowering.interpreted.get(named[1] if named else name)):
                path = session.path_for_debugger(own[1].path)
                call.answer(interpreter.load(own[0], str(path), own[1].header_lines))
            elif session.options.triton_on_cpu and "DeviceProperties(type='cpu'" in source:
                call.answer(interpreter.load(source, write(source, "py")[1]))

    def _new_lowering(self, options: dict[str, Any]) -> Lowering:
        session = self.session
        self._autotuning.follow()
        direction = "backward" if options.get("is_backward") else "forward"
        graph = session.current_graph()
        if graph is None:
            bare, key = session.shared(_BareGraphs), options.get("graph_id")
            graph = bare.get(key) if direction == "backward" else None
            if graph is None:
                graph = bare[key] = session.emit(events.GraphCaptured("compile_fx_{}", backend="inductor"))
        return Lowering(session, graph, direction)


def _lowered_graph() -> Any:
    """The FX graph being lowered; within a subgraph, the main one."""
    lowering = V.graph
    while parent := getattr(lowering, "parent", None):
        lowering = parent
    return getattr(lowering, "module", None)
