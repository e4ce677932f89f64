"""Follows Dynamo through each frame, and tells the other observers of its graph, code and end."""

from __future__ import annotations

import inspect
import sys
import threading
from dataclasses import dataclass
from types import CodeType
from typing import Any

from torch._dynamo import convert_frame, exc
from torch._dynamo.output_graph import OutputGraph
from torch._guards import GuardsSet

from dynascope.capture.guards.reading import GuardOrigins, read_guards
from dynascope.capture.observer import Frame, Observer
from dynascope.recording.model import Compilation, Graph
from dynascope.text.names import GRAPH_PREFIX


@dataclass
class _Underway:
    compilation: Compilation
    globals: dict[str, Any]
    exporting: bool
    origins: GuardOrigins


class _Stack(threading.local):
    """A backend may itself call torch.compile, so compilations nest."""

    def __init__(self) -> None:
        self.frames: list[_Underway] = []


class Frames(Observer):
    def start(self) -> None:
        self._stack = _Stack()
        self.session.patch(convert_frame, "_compile", self._follow_frame)
        self.session.patch(OutputGraph, "call_user_compiler", self._follow_backend)
        self.session.patch(GuardsSet, "add", self._follow_guards)
        _watchers.append(self)
        self.session.undo.callback(_stop_watching, self)
        _start_hook()

    def _follow_frame(self, compile_frame: Any) -> Any:
        signature = inspect.signature(compile_frame)

        def compile_observed(*args: Any, **kwargs: Any) -> Any:
            underway = result = None
            with self.session.lock, self.session.attempt("starting a compilation"):
                underway = self._begin(signature.bind(*args, **kwargs).arguments)
            try:
                result = compile_frame(*args, **kwargs)
                return result
            finally:
                if underway:
                    self._end(underway, getattr(result, "guarded_code", None))

        return compile_observed

    def _begin(self, arguments: dict[str, Any]) -> _Underway:
        session = self.session
        compilation = session.add_compilation(arguments["compile_id"], arguments["code"])
        underway = _Underway(compilation, arguments["globals"], bool(arguments.get("export")), GuardOrigins())
        self._stack.frames.append(underway)
        session.recording.in_progress.append(compilation.id)
        session.save()
        return underway

    def _end(self, underway: _Underway, guarded_code: Any) -> None:
        session, compilation = self.session, underway.compilation
        self._stack.frames.pop()
        with session.lock:
            session.recording.in_progress.remove(compilation.id)
            if guarded_code is not None:
                with session.attempt("reading guards"):
                    compilation.guards = read_guards(session, guarded_code.guard_manager, underway.origins)
                    compilation.guard_count = len(compilation.guards)
            session.notify("on_compiled", compilation)
            session.save(urgent=True)

    def _follow_guards(self, add: Any) -> Any:
        def add_observed(guards: Any, guard: Any, *args: Any, **kwargs: Any) -> Any:
            if self._stack.frames:
                with self.session.attempt("finding a guard's line"):
                    self._stack.frames[-1].origins.note(guard)
            return add(guards, guard, *args, **kwargs)

        return add_observed

    def _follow_backend(self, call_backend: Any) -> Any:
        session = self.session

        def call_observed(output: Any, gm: Any, example_inputs: Any, *args: Any, **kwargs: Any) -> Any:
            compilation, graph = session.current_compilation(), None
            if compilation and self._stack.frames:
                with session.lock, session.attempt("naming a graph"):
                    graph = self._add_graph(compilation, output, gm)
            if graph:
                session.notify("on_graph", graph, gm, example_inputs)
                session.save()
            try:
                compiled = call_backend(output, gm, example_inputs, *args, **kwargs)
            except exc.RestartAnalysis:
                if graph and compilation:
                    with session.attempt("discarding a graph"):
                        session.discard_graph(graph, compilation)
                raise
            if graph:
                session.notify("on_graph_compiled", graph, gm, compiled)
            return compiled

        return call_observed

    def _add_graph(self, compilation: Compilation, output: Any, gm: Any) -> Graph:
        name = gm.meta.get("backend_id") or _name_in_caller()
        return self.session.add_graph(
            self.session.shorten(name), compilation, backend_name(output.compiler_fn)
        )

    def on_new_code(self, original: CodeType, transformed: CodeType) -> CodeType:
        if not self._stack.frames:
            return transformed
        underway = self._stack.frames[-1]
        frame = Frame(underway.compilation, original, transformed, underway.globals, not underway.exporting)
        self.session.notify("on_bytecode", frame)
        return frame.code


# One bytecode hook serves all blocks: torch loops over its hooks unlocked, so adding or removing one
# while another thread compiles would fail that compile.
_watchers: list[Frames] = []
_hook: list[Any] = []


def _start_hook() -> None:
    if not _hook:
        _hook.append(convert_frame.register_bytecode_hook(_on_new_code))


def _stop_watching(watcher: Frames) -> None:
    _watchers.remove(watcher)
    if not _watchers and convert_frame.compile_lock.acquire(blocking=False):
        _hook.pop().remove()
        convert_frame.compile_lock.release()


def _on_new_code(original: CodeType, code: CodeType) -> CodeType:
    # The block that takes the breakpoints changes the code, so the others see it first.
    for watcher in sorted(_watchers, key=lambda watcher: watcher.session.takes_breakpoints):
        code = watcher.on_new_code(original, code)
    return code


def _name_in_caller() -> str:
    """Older torch has the graph's name only in a local of the method that calls the backend."""
    frame: Any = sys._getframe()
    while frame.f_code.co_name != "compile_and_call_fx_graph":
        frame = frame.f_back
    name = str(frame.f_locals["name"])
    assert name.startswith(GRAPH_PREFIX), name
    return name


def backend_name(backend: Any) -> str:
    if inner := getattr(getattr(backend, "__self__", None), "backend_compile_fn", None):  # DDP's optimizer.
        return backend_name(inner)
    for attribute in ("compiler_name", "_compiler_name", "__name__"):
        if isinstance(name := getattr(backend, attribute, None), str):
            return name
    return type(backend).__name__
