"""Follows Dynamo through each frame, and tells the other observers of its graph, code and end."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from torch._dynamo import convert_frame, exc

from dynascope.builder import events
from dynascope.capture import config
from dynascope.capture.dynamo.naming import frame_label
from dynascope.capture.guards import static
from dynascope.capture.guards.reading import GuardOrigins, read_guards
from dynascope.capture.guards.values import describe
from dynascope.capture.observer import Frame, Observer
from dynascope.recording.model import Compilation, Graph
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call

_MOST_WRAPPERS = 8
_BACKEND_LINKS = (
    "_torchdynamo_orig_backend",
    "_torchdynamo_orig_callable",
    "backend_compile_fn",
    "compiler_fn",
)


@dataclass
class Underway:
    compilation: Compilation
    globals: dict[str, Any]
    exporting: bool
    origins: GuardOrigins
    defers_backend: bool = False  # Dynamo calls only a stand-in for it, as under aot_compile.
    code: CodeType | None = None  # What we gave in place of Dynamo's new code.


class _Stack(threading.local):
    """A backend may itself call torch.compile, so compilations nest."""

    def __init__(self) -> None:
        self.frames: list[Underway] = []


class Frames(Observer):
    def start(self) -> None:
        self._stack = _Stack()
        self.session.around(hooks.COMPILE_FRAME, self._follow_frame)
        self.session.around(hooks.CALL_BACKEND, self._follow_backend)
        self.session.around(hooks.ADD_GUARD, self._follow_guards)
        _watchers.append(self)
        self.session.undo.callback(_stop_watching, self)
        _start_hook()

    def _follow_frame(self, call: Call) -> Iterator[None]:
        with self.session.shorten.within(call["globals"] or {}):
            if underway := self.begin(call, call["compile_id"]):
                yield
                guarded_code = getattr(call.result, "guarded_code", None)
                self.end(underway, guarded_code and guarded_code.guard_manager)

    def begin(self, call: Call, compile_id: Any) -> Underway | None:
        session, underway = self.session, None
        with session.lock, session.attempt("starting a compilation"):
            label = frame_label(call["code"], call["locals"] or {})
            compilation = session.begin_compilation(compile_id, call["code"], label=label)
            underway = Underway(compilation, call["globals"], bool(call["export"]), GuardOrigins())
            self._stack.frames.append(underway)
            fullgraph = {"fullgraph": repr(bool(call["one_graph"]))}
            session.emit(events.ConfigSeen(compilation.id, config.snapshot() | fullgraph))
            session.save()
        return underway

    def end(self, underway: Underway, guard_manager: Any) -> None:
        session, compilation = self.session, underway.compilation
        self._stack.frames.pop()
        with session.lock:
            if guard_manager is not None:
                with session.attempt("reading guards"):
                    guards = read_guards(session, guard_manager, underway.origins)
                    session.emit(events.GuardsBuilt(compilation.id, guards))
            with session.attempt("ending a compilation"):
                session.emit(events.CompilationEnded(compilation.id))
            session.save()

    def _follow_guards(self, call: Call) -> None:
        if self._stack.frames:
            with self.session.attempt("finding a guard's line"):
                self._stack.frames[-1].origins.note(call["guard"])

    def _follow_backend(self, call: Call) -> Iterator[None]:
        session, gm = self.session, call["gm"]
        compilation, graph = session.current_compilation(), None
        if compilation and self._stack.frames and not self._stack.frames[-1].defers_backend:
            with session.lock, session.attempt("naming a graph"):
                graph = self._add_graph(compilation, call["self"], gm)
        if graph is None:
            return
        session.notify("on_graph", graph, gm, call["example_inputs"])
        session.save()
        yield
        if call.error is None:
            session.notify("on_graph_compiled", graph, gm, call.result)
        elif isinstance(call.error, exc.RestartAnalysis):
            with session.attempt("discarding a graph"):
                session.emit(events.GraphDiscarded(graph.name))

    def _add_graph(self, compilation: Compilation, output: Any, gm: Any) -> Graph:
        name = self.session.shorten.graph_name(gm.meta.get("backend_id") or _name_in_caller())
        backend, options = backend_name(output.compiler_fn), _backend_options(output.compiler_fn)
        return self.session.emit(events.GraphCaptured(name, compilation.id, backend, options))

    def has_given(self, code: CodeType) -> bool:
        return any(underway.code is code for underway in self._stack.frames[-1:])

    def on_new_code(self, original: CodeType, transformed: CodeType) -> CodeType:
        if not self._stack.frames:
            return transformed
        underway = self._stack.frames[-1]
        frame = Frame(underway.compilation, original, transformed, underway.globals, not underway.exporting)
        self.session.notify("on_bytecode", frame)
        underway.code = frame.code
        return frame.code


# The same bytecode hooks serve all blocks: torch loops over its hooks unlocked, so adding or removing one
# while another thread compiles would fail that compile.
_watchers: list[Frames] = []
_hook: list[Any] = []


def _start_hook() -> None:
    """Earlier hooks get one of ours on either side: they may keep the code to run it, or replace it."""
    if _hook:
        return
    register, registered = hooks.NEW_BYTECODE.function(), convert_frame._bytecode_hooks
    if registered:
        _hook.append(register(_on_new_code))
        registered.move_to_end(_hook[0].id, last=False)
    _hook.append(register(_on_new_code))


def _stop_watching(watcher: Frames) -> None:
    _watchers.remove(watcher)
    if not _watchers and convert_frame.compile_lock.acquire(blocking=False):
        while _hook:
            _hook.pop().remove()
        convert_frame.compile_lock.release()


def _on_new_code(original: CodeType, code: CodeType) -> CodeType:
    # The block that takes the breakpoints changes the code, so the others see it first.
    if not any(watcher.has_given(code) for watcher in _watchers):
        for watcher in sorted(_watchers, key=lambda watcher: watcher.session.takes_breakpoints):
            code = watcher.on_new_code(original, code)
    return code


def _name_in_caller() -> str:
    """Older torch has the graph's name only in a local of the method that calls the backend."""
    frame = hooks.NAMING_GRAPH.above(sys._getframe())
    assert frame, "torch no longer names its graphs where it did"
    return str(frame.f_locals["name"])


def _backend_options(backend: Any) -> dict[str, str]:
    """What `mode` and `options` came to, or the keywords of a partial, through torch's wrappers."""
    options: dict[str, str] = {}
    for _ in range(_MOST_WRAPPERS):
        is_torchs = static.is_from(type(backend), "torch", "functools")
        for name in ("config", "kwargs", "keywords") if is_torchs else ():
            if static.is_exactly(given := static.optional(backend, name), dict):
                options |= {key: describe(value) for key, value in given.items() if type(key) is str}
        owner = static.optional(backend, "__self__")  # DDP's optimizer.
        holders = (backend,) if owner is None else (backend, owner)
        links = (static.optional(each, name) for each in holders for name in _BACKEND_LINKS)
        if (backend := next((link for link in links if link is not None), None)) is None:
            break
    return options


def backend_name(backend: Any) -> str:
    if inner := getattr(getattr(backend, "__self__", None), "backend_compile_fn", None):  # DDP's optimizer.
        return backend_name(inner)
    for attribute in ("compiler_name", "_compiler_name", "__name__"):
        if isinstance(name := getattr(backend, attribute, None), str):
            return name
    return type(backend).__name__
