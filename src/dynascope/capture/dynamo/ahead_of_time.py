"""Follows `aot_compile`, which traces a frame, calls the backend and makes the function all by itself."""

from __future__ import annotations

import functools
import threading
import time
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from torch._guards import CompileContext

from dynascope.builder import events
from dynascope.capture.debugger.pauses import pause_for_new_files
from dynascope.capture.dynamo.frames import Frames, Underway
from dynascope.capture.observer import Frame, Observer
from dynascope.decompiler.mapped import unmapped
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call

_NOT_PROFILED = "the profile leaves out the calls of functions from aot_compile"


class _Backend:
    """Passes for the backend, and sends its call through the hooks that any other compilation meets."""

    def __init__(self, backend: Any) -> None:
        self.__backend = backend
        self.jobs: list[_Job] = []  # One for each open block.
        self.compiled = self.observed = None  # The backend's result, and what the hooks put in its place.

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # torch asks whether it is Inductor.
        return type(self.__backend)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__backend, name)

    def __call__(self, gm: Any, inputs: Any) -> Any:
        for job in self.jobs:
            if job.underway:
                job.underway.defers_backend = False
        output = _Output(self.__backend)
        self.observed = hooks.CALL_BACKEND.function()(output, gm, inputs)
        self.compiled = output.result
        return output.result  # torch serialises this, so it must be the backend's own.


@dataclass
class _Output:
    """As much of Dynamo's OutputGraph as calling the backend takes."""

    compiler_fn: Any
    export: bool = False
    result: Any = None

    def _call_user_compiler(self, gm: Any, inputs: Any) -> Any:
        self.result = self.compiler_fn(gm, inputs)
        return self.result


@dataclass
class _Job:
    underway: Underway | None = None
    original: CodeType | None = None
    undo: ExitStack = field(default_factory=ExitStack)
    microseconds: Counter[str] = field(default_factory=Counter)  # torch keeps no such metrics here.


class _Current(threading.local):
    job: _Job | None = None


class _Seen(weakref.WeakSet[Any]):
    """The functions that were compiled under this session."""


class AheadOfTime(Observer):
    def start(self) -> None:
        session, self._current = self.session, _Current()
        self._frames = next((each for each in session.observers if isinstance(each, Frames)), None)
        if hooks.COMPILE_AHEAD_OF_TIME.owner():
            session.around(hooks.COMPILE_AHEAD_OF_TIME, self._follow_compile)
            session.before(hooks.TRACE_AHEAD_OF_TIME, "following aot_compile", self._begin)
            session.around(hooks.RUN_AHEAD_OF_TIME, self._before_run)
            for stage, hook in (("aot_autograd", hooks.CALL_BACKEND), ("inductor", hooks.LOWER_GRAPH)):
                session.around(hook, functools.partial(self._time, stage))

    def _time(self, stage: str, call: Call | None = None) -> Iterator[None]:
        if job := self._current.job:
            started = time.perf_counter_ns()
            yield
            job.microseconds[f"{stage}_cumulative_compile_time_us"] += (
                time.perf_counter_ns() - started
            ) // 1000

    def _follow_compile(self, call: Call) -> Iterator[None]:
        backend = call["backend"]
        if type(backend) is not _Backend:
            backend = call["backend"] = _Backend(backend)
        outer, self._current.job = self._current.job, _Job()
        backend.jobs.append(job := self._current.job)
        yield from self._time("dynamo")
        self._current.job, session = outer, self.session
        with job.undo:
            if job.underway and self._frames:
                with session.lock, session.attempt("following aot_compile"):
                    session.emit(
                        events.MetricsLogged(job.underway.compilation.id, dict(job.microseconds), False)
                    )
                    if call.error is None:
                        self._take_function(job, backend, call.result)
                self._frames.end(job.underway, call.result and call.result._artifacts.guard_manager)
        if call.error is None and session.options.pause_when_compiled:
            pause_for_new_files([session])

    def _begin(self, call: Call) -> None:
        session, job = self.session, self._current.job
        if job is None or job.original or self._frames is None:
            return
        job.original = call["code"]
        job.undo.enter_context(session.shorten.within(call["globals"] or {}))
        job.underway = self._frames.begin(call, CompileContext.current_compile_id())
        if job.underway:
            job.underway.defers_backend = True
            job.undo.callback(setattr, session.adopted, "compilation", session.adopted.compilation)
            session.adopted.compilation = job.underway.compilation

    def _take_function(self, job: _Job, backend: _Backend, compiled: Any) -> None:
        """Only `fn` is changed: the rest is what torch saves."""
        assert job.underway and job.original
        function, session = compiled.fn, self.session
        session.shared(_Seen).add(function)
        code = unmapped(function.__code__)
        frame = Frame(job.underway.compilation, job.original, code, function.__globals__, runs_later=True)
        if backend.observed is not backend.compiled:
            function.__globals__[compiled._artifacts.backend_id] = backend.observed
        session.notify("on_bytecode", frame)
        if frame.code is not code:
            function.__code__ = frame.code

    def _before_run(self, call: Call) -> None:
        with self.session.attempt("following aot_compile"):
            if self.session.options.profile and _NOT_PROFILED not in self.session.recording.notes:
                self.session.emit(events.Noted(_NOT_PROFILED))
            if call.args[0].fn not in self.session.shared(_Seen):
                self.session.emit(events.RanUnseen("a function ran that aot_compile had compiled earlier"))
