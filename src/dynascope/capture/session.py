"""One process's capture into one folder: hands observers' events to the builder, under one lock."""

from __future__ import annotations

import linecache
import os
import platform
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from types import CodeType, TracebackType
from typing import Any, TypeVar

import torch
from torch._guards import CompileContext

from dynascope import __version__
from dynascope.builder import events
from dynascope.builder.builder import Builder
from dynascope.capture.listeners import listeners
from dynascope.capture.options import Options
from dynascope.capture.sources import Sources
from dynascope.recording import DumpError, Recording, Writer, load
from dynascope.recording.folder import Claim
from dynascope.recording.model import Compilation, Fault, Function, Graph
from dynascope.text.names import Shortener
from dynascope.text.secrets import remember_environment
from dynascope.text.signals import is_signalled, tolerating
from dynascope.torch_internals import patching
from dynascope.torch_internals.entries import Hook
from dynascope.torch_internals.hiding import hide_our_code
from dynascope.torch_internals.patching import Call, Handler

T = TypeVar("T")


class _Attempt(AbstractContextManager[None]):
    def __init__(self, report: Callable[[str, BaseException], None], task: str) -> None:
        self._report, self._task = report, task

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if not isinstance(error, Exception) or is_signalled(error):
            return False
        self._report(self._task, error)
        return os.environ.get("DYNASCOPE_STRICT") != "1"


class _Adopted(threading.local):
    compilation: Compilation | None = None


class Session:
    """Outlives its block, so that a later block adds to the dump. Holds no tensor, module or graph."""

    def __init__(self, claim: Claim, rank: int | None, world_size: int | None) -> None:
        self.claim, self.root = claim, claim.root
        self.options = Options()
        self.recording = Recording(dynascope_version=__version__)  # To read; only events change it.
        self.writer = Writer(self.root, self.recording)
        self._builder = Builder(self.writer)
        self.draft = self._builder.draft
        self.lock = threading.RLock()
        self.undo = ExitStack()
        self.shorten = Shortener()
        self.sources = Sources(self.emit, self.attempt)
        self.locate, self.parse_stack = self.sources.locate, self.sources.parse_stack
        self.observers: list[Any] = []
        # Encloses what dynascope itself runs in the midst of the job. A profile replaces it.
        self.untimed: Callable[[], AbstractContextManager[object]] = nullcontext
        self._shared: dict[Any, Any] = {}
        self._functions: dict[int, tuple[weakref.ref[CodeType], Function]] = {}
        self._compilations: dict[int, tuple[Any, Compilation]] = {}
        self.adopted = _Adopted()  # The compilation, where torch keeps no id of it.
        self._warned = self._has_run = False
        self.writer.secrets.learn()
        self.emit(events.ProcessSeen(str(torch.__version__), platform.python_version(), rank, world_size))

    # The block

    def start(self, options: Options, observers: Sequence[Callable[[Session], Any]]) -> None:
        """Raises if the folder cannot be written."""
        self.options, self._warned = options, False
        self.claim.hold()
        if self._has_run:
            with tolerating(DumpError):  # `dynascope bench` may have added to the dump since.
                self.emit(events.GraphsTimed(load(self.root, details=False).recording.benchmarks))
        self._has_run = True
        self._builder.open()
        self.observers = [observer(self) for observer in observers]
        self.notify("start")
        with self.attempt("hiding our code from Dynamo"):
            hide_our_code()

    def finish(self) -> list[str]:
        """Undo every hook and complete the dump. Returns the observers' lines for the closing message."""
        lines: list[str] = []
        try:
            with self.attempt("removing hooks"):
                self.undo.close()
            self.notify("finish")
            with self.lock, self.attempt("completing the dump"):
                self._builder.finish()
            self.notify("publish")
            for observer in self.observers:
                with self.attempt("summing up"):
                    lines += observer.summary()
        finally:
            self.close_manifest()
            self.abandon()
        return lines

    def close_manifest(self) -> None:
        with self.lock, self.attempt("saving the manifest"):
            self._builder.close()

    def abandon(self) -> None:
        self.undo.close()
        self.observers = []
        self.claim.rest()

    def notify(self, method: str, *args: Any) -> None:
        with self.lock:
            for observer in self.observers:
                if method in vars(type(observer)):
                    with self.attempt(f"{type(observer).__name__}.{method}"):
                        getattr(observer, method)(*args)

    def is_listening(self) -> bool:
        """Whether what the calling thread compiles belongs in this dump."""
        return self in listeners()

    @property
    def takes_breakpoints(self) -> bool:
        """Running code can point at one file only. With nested blocks, that is the innermost's."""
        return listeners()[-1:] == [self]

    def shared(self, kind: Callable[[], T]) -> T:
        """The session's one instance of `kind`, for what an observer must remember between blocks."""
        if kind not in self._shared:
            self._shared[kind] = kind()
        instance: T = self._shared[kind]
        return instance

    # Hooks, each until the block ends

    def around(self, hook: Hook, handler: Handler, *, lasting: bool = False) -> None:
        """The handler guards its own work with `attempt`. A lasting one also asks `is_listening` itself."""
        applies = (lambda: True) if lasting else self.is_listening
        with self.attempt(f"hooking torch's {hook.name}"):  # A later torch may not have it.
            self.undo.enter_context(patching.patch(hook, handler, applies, lasting=lasting))

    def before(self, hook: Hook, task: str, callback: Callable[[Call], None]) -> None:
        def handler(call: Call) -> None:
            with self.lock, self.attempt(task):
                callback(call)

        self.around(hook, handler)

    def after(self, hook: Hook, task: str, callback: Callable[[Call], None]) -> None:
        """Not called if torch's function raises."""

        def handler(call: Call) -> Any:
            yield
            if call.error is None:
                with self.lock, self.attempt(task):
                    callback(call)

        self.around(hook, handler)

    # Faults

    def attempt(self, task: str) -> _Attempt:
        """An exception inside costs this task only. With DYNASCOPE_STRICT=1 it propagates."""
        return _Attempt(self.fault, task)

    def fault(self, task: str, error: BaseException) -> None:
        fault = Fault(task, self.writer.secrets.mask(f"{type(error).__name__}: {error}"), self.current_id())
        self.emit(events.Faulted(fault))
        if not self._warned:
            self._warned = True
            message = (
                f"dynascope failed at {task} ({fault.message}). Your program is not affected, but the dump "
                f"in {self.root} is incomplete; its manifest lists this and any further fault."
            )
            try:
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            except RuntimeWarning:  # Under `-W error`.
                print(message, file=sys.stderr)

    # Events

    def emit(self, event: events.Event[T]) -> T:
        with self.lock:
            return self._builder.apply(event)

    def save(self) -> None:
        with self.lock, self.attempt("saving the manifest"):
            self._builder.save()

    def numbered(self, pattern: str) -> str:
        with self.lock:
            return self.draft.numbered(pattern)

    def path_for_debugger(self, file: str) -> Path:
        """The full path of a file that has just been written, which Python must now read afresh."""
        linecache.cache.pop(str(self.root / file), None)
        return self.root / file

    # What is being compiled

    def knows(self, code: CodeType) -> bool:
        return id(code) in self._functions and self._functions[id(code)][0]() is code

    def code_of(self, function: Function) -> CodeType | None:
        return next((code() for code, known in self._functions.values() if known is function), None)

    def function_for(self, code: CodeType) -> Function:
        with self.lock:
            if not self.knows(code):
                location = self.locate(code.co_filename, code.co_firstlineno, code.co_name)
                last = max((line for _, _, line in code.co_lines() if line), default=code.co_firstlineno)
                function = self.emit(events.FunctionSeen(code.co_name, location, last))
                self._functions[id(code)] = weakref.ref(code), function
            return self._functions[id(code)][1]

    def begin_compilation(
        self, compile_id: Any, code: CodeType, *, before_capture: bool = False, label: str = ""
    ) -> Compilation:
        self.writer.secrets.learn()
        remember_environment()
        with self.attempt("looking for edited files"):
            self.sources.follow_edits(code)
        function = self.function_for(code)
        compilation = self.emit(events.CompilationBegan(str(compile_id), function.id, before_capture, label))
        # torch counts from 0/0 again after a reset, so the id's object is what identifies a compilation.
        self._compilations[id(compile_id)] = compile_id, compilation
        return compilation

    def compilation_for(self, compile_id: Any) -> Compilation | None:
        return self._compilations.get(id(compile_id), (None, None))[1]

    def current_compilation(self) -> Compilation | None:
        return self.compilation_for(CompileContext.current_compile_id()) or self.adopted.compilation

    def current_id(self) -> str:
        compilation = self.current_compilation()
        return compilation.id if compilation else ""

    def current_graph(self) -> Graph | None:
        """The graph that the calling thread is compiling, in a lazily compiled backward too."""
        compilation = self.current_compilation()
        return self.draft.graphs[compilation.graphs[-1]] if compilation and compilation.graphs else None
