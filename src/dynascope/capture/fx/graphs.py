"""Dumps the captured, joint, forward and backward graphs, and points the ones that run at their files."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

from torch._dynamo.backends.registry import lookup_backend
from torch._functorch._aot_autograd import logging_utils
from torch.fx import GraphModule

from dynascope.builder import events
from dynascope.builder.headers import as_comment, header
from dynascope.capture.fx import boxed, stages
from dynascope.capture.fx.nodes import describe_nodes
from dynascope.capture.guards import static
from dynascope.capture.observer import Observer, TraceRecord
from dynascope.recording.model import Graph, Node, Stage
from dynascope.text.syntax import try_compile
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call

_MOST_WRAPPERS = 8
_AOT_STAGES = {
    "aot_joint_graph": ("joint", ""),
    "aot_forward_graph": ("forward", "forward"),
    "aot_inference_graph": ("forward", "forward"),
    "aot_backward_graph": ("backward", "backward"),
}


class _Running(set[str]):
    """The files that a running graph already points at."""


class _Printing(threading.local):
    is_ours = False  # Whether torch is making a payload only because we asked, so that no text is needed.


class Graphs(Observer):
    TRACE_KINDS = frozenset(_AOT_STAGES)

    def start(self) -> None:
        self._printed: deque[tuple[str, weakref.ref[Any]]] = deque(maxlen=8)
        self._printing = _Printing()
        self._wild: set[str] = set()
        self.session.around(hooks.PRINT_GRAPH, self._remember_printed)
        # torch keeps its backward compiler for the first backward pass, which may come after the block.
        self.session.around(hooks.RUN_GRAPH, self._follow_aot_eager, lasting=True)
        if not self.session.options.clean_wild_fx_code:
            self.session.before(hooks.EXECUTE_FX_CODE, "writing an FX graph", self._write_wild_code)

    def on_graph(self, graph: Graph, gm: Any, example_inputs: list[Any]) -> None:
        stages.write_stage(self.session, graph, gm, "captured", "", will_run=graph.backend == "eager")

    def on_graph_compiled(self, graph: Graph, gm: Any, compiled: Any) -> None:
        session, stage = self.session, graph.stage("captured")
        if stage and (running := graph_module_behind(compiled)) is not None:
            forward = stages.forward_of(running)
            if not stages.attach(session, stage, running, forward):
                nodes = describe_nodes(session, graph, running, "captured")
                if _operations(nodes) != _operations(stage.nodes):
                    stage = stages.write_stage(session, graph, running, "backend", "", will_run=True)
                elif session.takes_breakpoints:
                    stages.write_stage(
                        session, graph, running, "captured", "", will_run=True, replaces=stage.file
                    )
                stages.attach(session, stage, running, forward)
        runs_as_expected = any(stage.file in session.shared(_Running) for stage in graph.stages)
        for stage in graph.stages:
            if stage.kind != "backward" or not runs_as_expected:
                stages.withdraw(session, stage)

    def on_trace(self, record: TraceRecord) -> None:
        if (graph := self.session.current_graph()) is None:
            return
        kind, direction = _AOT_STAGES[record.kind]
        self._printing.is_ours = True
        try:
            printed = record.payload
        finally:
            self._printing.is_ours = False
        gm = next((module() for text, module in list(self._printed) if text is printed), printed)
        if isinstance(gm, GraphModule):
            runs = bool(direction) and graph.backend == "aot_eager"
            stages.write_stage(self.session, graph, gm, kind, direction, will_run=runs, boxed=runs)
            self.session.notify("on_aot_graph", graph, record.kind, gm)
        else:
            stages.write_printed_stage(self.session, graph, printed, kind, direction)
        self.session.save()

    def _remember_printed(self, call: Call) -> Iterator[None]:
        # The trace carries only a graph's text; this leads back from the text to the graph.
        if self._printing.is_ours:
            call.answer(call["self"])
            return
        yield
        self._printed.append((call.result, weakref.ref(call["self"])))

    def _follow_aot_eager(self, call: Call) -> Iterator[None]:
        session = self.session
        yield
        if call.error is None and (graph := session.current_graph()):
            with session.lock, session.attempt("making a graph steppable"):
                gm = call["fx_g"]
                forward = stages.forward_of(gm) if boxed.TORCH_BOXES else boxed.boxed_function(gm)
                if (stage := self._attach(graph, gm, forward)) and not boxed.TORCH_BOXES:
                    call.result = boxed.boxed_runner(gm, forward, {n.line: n.name for n in stage.nodes})

    def _attach(self, graph: Graph, gm: Any, forward: Any) -> Stage | None:
        """Under DDP a graph is compiled in parts, each with a forward and a backward stage."""
        session, direction, running = self.session, _current_direction(), self.session.shared(_Running)
        names = {node.name for node in gm.graph.nodes}
        waiting = [stage for stage in graph.stages if stage.kind == direction and stage.file not in running]
        waiting.sort(key=lambda stage: len(names ^ {node.name for node in stage.nodes}))
        stage = next((stage for stage in waiting if stages.attach(session, stage, gm, forward)), None)
        if stage is None and session.takes_breakpoints:
            stage = self._write_again(graph, gm, direction, waiting[0] if waiting else None)
            if not stages.attach(session, stage, gm, forward):
                stages.withdraw(session, stage)
                stage = None
            session.save()
        if stage:
            running.add(stage.file)
        return stage

    def _write_again(self, graph: Graph, gm: Any, direction: str, stage: Stage | None) -> Stage:
        file = stage.file if stage else ""
        return stages.write_stage(
            self.session, graph, gm, direction, direction, will_run=True, boxed=True, replaces=file
        )

    def _write_wild_code(self, call: Call) -> None:
        session, source = self.session, call["src"]
        if session.current_compilation() is None and source not in self._wild:
            self._wild.add(source)
            text = session.shorten(source).strip() + "\n"
            content = header("An FX graph that belongs to no compiled function.", [], "none.")
            content += f"import torch\n\n\n{text}" if try_compile(text) else as_comment(text)
            session.emit(events.FileMade("fx_graph_code_{}.py", content, "wild_graph"))


def _current_direction() -> str:
    backward = any(name.endswith("backward") for name in logging_utils.graph_being_compiled)
    return "backward" if backward else "forward"


def _operations(nodes: list[Node]) -> list[tuple[object, ...]]:
    return [(node.name, node.target, node.inputs, node.arguments) for node in nodes]


def graph_module_behind(compiled: Any) -> Any:
    """The graph module that calling `compiled` runs, if it plainly runs one."""
    for link in ["__wrapped__"] * _MOST_WRAPPERS + ["__self__"]:
        compiled = inner if (inner := static.optional(compiled, link)) is not None else compiled
    return compiled if static.is_a(compiled, GraphModule) else None


def captured_module_behind(compiled: Any) -> Any:
    """That, or else the graph module that it was compiled from, if that is still alive."""
    module = graph_module_behind(compiled)
    # AOTAutograd's wrapper borrows this method from the captured graph, which keeps that alive.
    return graph_module_behind(static.optional(compiled, "zero_grad")) if module is None else module


def torch_backend(name: str) -> Any:
    return lookup_backend(name)
