"""Dumps the captured, joint, forward and backward graphs, and points the ones that run at their files."""

from __future__ import annotations

import inspect
import weakref
from collections import deque
from typing import Any

from torch._dynamo.backends import debugging
from torch._dynamo.backends.registry import lookup_backend
from torch._functorch._aot_autograd import logging_utils
from torch.fx import GraphModule, graph_module

from dynascope.builder.headers import as_comment, header, try_compile
from dynascope.capture.fx.listing import make_steppable, write_printed_stage, write_stage
from dynascope.capture.fx.nodes import describe_nodes
from dynascope.capture.observer import Observer, TraceEvent
from dynascope.recording.model import Graph, Node, Stage

_AOT_STAGES = {
    "aot_joint_graph": ("joint", "", "Joint_graph"),
    "aot_forward_graph": ("forward", "forward", "Forward_graph"),
    "aot_inference_graph": ("forward", "forward", "Forward_graph"),
    "aot_backward_graph": ("backward", "backward", "Backward_graph"),
}


class _Running(set[str]):
    """The files that a running graph already points at."""


class Graphs(Observer):
    def start(self) -> None:
        self._printed: deque[tuple[str, weakref.ref[Any]]] = deque(maxlen=8)
        self._wild: set[str] = set()
        self.session.patch(GraphModule, "print_readable", self._remember_printed)
        self.session.patch(debugging, "boxed_nop", self._follow_aot_eager)
        if not self.session.options.clean_wild_fx_code:
            self.session.patch(graph_module, "_exec_with_source", self._follow_wild_code)

    def on_graph(self, graph: Graph, gm: Any, example_inputs: list[Any]) -> None:
        write_stage(self.session, graph, gm, "captured", "", "Captured_Graph")

    def on_graph_compiled(self, graph: Graph, gm: Any, compiled: Any) -> None:
        stage = graph.stage("captured")
        if stage and (running := graph_module_behind(compiled)) is not None:
            if _operations(describe_nodes(self.session, graph, running, "captured")) != _operations(
                stage.nodes
            ):
                stage = write_stage(self.session, graph, running, "backend", "", "Backend_graph")
            make_steppable(self.session, graph, stage, running)

    def on_trace(self, event: TraceEvent) -> None:
        if event.kind == "bwd_compilation_metrics":  # A lazy backward has been compiled.
            self.session.save(urgent=True)
        if event.kind in _AOT_STAGES and (graph := self.session.current_graph()):
            gm = next((module() for text, module in list(self._printed) if text is event.payload), None)
            if gm is not None:
                write_stage(self.session, graph, gm, *_AOT_STAGES[event.kind])
            else:
                write_printed_stage(self.session, graph, event.payload, *_AOT_STAGES[event.kind])

    def _remember_printed(self, print_readable: Any) -> Any:
        # The trace carries only a graph's text; this leads back from the text to the graph.
        def print_observed(gm: Any, *args: Any, **kwargs: Any) -> Any:
            text = print_readable(gm, *args, **kwargs)
            self._printed.append((text, weakref.ref(gm)))
            return text

        return print_observed

    def _follow_aot_eager(self, boxed_nop: Any) -> Any:
        def compile_observed(gm: Any, *args: Any, **kwargs: Any) -> Any:
            run = boxed_nop(gm, *args, **kwargs)
            with self.session.lock, self.session.attempt("making a graph steppable"):
                graph = self.session.current_graph()
                if graph and make_steppable(self.session, graph, self._stage_of(graph, gm), gm):
                    self.session.save()
                    if type(gm.graph._codegen).__name__ != "_BoxedCodeGen":
                        return _run_generated_code(gm)
            return run

        return compile_observed

    def _stage_of(self, graph: Graph, gm: Any) -> Stage:
        """Under DDP a graph is compiled in parts, each with a forward and a backward stage."""
        direction, running = _current_direction(), self.session.shared(_Running)
        names = {node.name for node in gm.graph.nodes}
        waiting = [s for s in graph.stages if s.kind == direction and s.file not in running]
        stage = max(waiting, key=lambda s: -len(names ^ {node.name for node in s.nodes}), default=None)
        stage = stage or write_stage(self.session, graph, gm, *_AOT_STAGES[f"aot_{direction}_graph"])
        running.add(stage.file)
        return stage

    def _follow_wild_code(self, execute: Any) -> Any:
        def execute_observed(source: str, *args: Any, **kwargs: Any) -> Any:
            session = self.session
            if session.current_compilation() is None and source not in self._wild:
                self._wild.add(source)
                with session.attempt("writing an FX graph"):
                    text = session.shorten(source).strip() + "\n"
                    content = header("An FX graph that belongs to no compiled function.", [], "none.")
                    content += f"import torch\n\n\n{text}" if try_compile(text) else as_comment(text)
                    session.write(session.numbered("fx_graph_code_{}.py"), content, "wild_graph")
            return execute(source, *args, **kwargs)

        return execute_observed


def _current_direction() -> str:
    backward = any(name.endswith("backward") for name in logging_utils.graph_being_compiled)
    return "backward" if backward else "forward"


def _operations(nodes: list[Node]) -> list[tuple[object, ...]]:
    return [(node.name, node.target, node.inputs, node.arguments) for node in nodes]


def graph_module_behind(compiled: Any) -> Any:
    """The graph module that calling `compiled` runs, if it plainly runs one."""
    target = inspect.unwrap(compiled)
    target = getattr(target, "__self__", target)
    return target if isinstance(target, GraphModule) else None


def _run_generated_code(gm: Any) -> Any:
    """Older aot_eager interprets a graph node by node, which leaves no line to stop at."""
    forward = gm.forward

    def run(boxed: list[Any]) -> Any:
        args = tuple(boxed)
        boxed.clear()
        return forward(*args)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def torch_backend(name: str) -> Any:
    return lookup_backend(name)
