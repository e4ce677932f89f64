"""One process's capture into one folder: the recording, and the services that observers share."""

from __future__ import annotations

import linecache
import logging
import os
import platform
import sys
import threading
import time
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from types import CodeType
from typing import Any, TypeVar

import torch
from torch._guards import CompileContext

from dynascope import __version__
from dynascope.capture import blocks
from dynascope.capture.observer import Observer, TraceEvent
from dynascope.capture.observers import OBSERVERS
from dynascope.capture.options import Options
from dynascope.capture.sources import Sources
from dynascope.recording import Recording, Writer
from dynascope.recording.folder import Claim
from dynascope.recording.model import Compilation, Fault, File, Function, Graph
from dynascope.text.names import Shortener, identifier
from dynascope.torch_internals import patching

T = TypeVar("T")

# The manifest is rewritten whole, so a job with thousands of compilations has its saves spaced out.
_FREE_SAVING_SECONDS = 0.5
_SAVING_SHARE = 0.02
_PASSING_SHARE = 0.25  # Of that allowance, for saves in the middle of a compilation.
_LATEST_SAVE_SECONDS = 2.0


class Session:
    """Outlives its block, so that a later block adds to the dump. Holds no tensor, module or graph."""

    def __init__(self, claim: Claim, rank: int | None, world_size: int | None) -> None:
        self.claim, self.root = claim, claim.root
        self.options = Options()
        self.recording = Recording(
            dynascope_version=__version__,
            torch_version=str(torch.__version__),
            python_version=platform.python_version(),
            rank=rank,
            world_size=world_size,
        )
        self.writer = Writer(self.root, self.recording)
        self.lock = threading.RLock()
        self.undo = ExitStack()
        self.shorten = Shortener()
        self.sources = Sources(self)
        self.locate, self.parse_stack = self.sources.locate, self.sources.parse_stack
        self.observers: list[Observer] = []
        self._shared: dict[Any, Any] = {}
        self._numbers: Counter[str] = Counter()
        self._functions: dict[int, tuple[weakref.ref[CodeType], Function]] = {}
        self._compilations: dict[int, tuple[Any, Compilation]] = {}
        self._latest: dict[str, Compilation] = {}
        self._graphs: dict[str, Graph] = {}
        self._warned = self._unsaved = False
        self._started = self._saving_seconds = 0.0
        self._timer: threading.Timer | None = None

    # The block

    def start(self, options: Options) -> None:
        """Raises if the folder cannot be written."""
        self.options, self.recording.complete = options, False
        self._warned, self._started, self._saving_seconds = False, time.monotonic(), 0.0
        self.writer.save()
        self.undo.enter_context(patching.structured_trace(self._on_trace))
        for entry in OBSERVERS:
            with self.attempt(f"loading {entry}"):
                module, _, name = entry.partition(":")
                self.observers.append(getattr(import_module(module), name)(self))
        self.notify("start")

    def finish(self) -> list[str]:
        """Undo every hook and complete the dump. Returns the observers' lines for the closing message."""
        lines: list[str] = []
        try:
            with self.attempt("removing hooks"):
                self.undo.close()
            self.recording.complete = True
            self.notify("finish")
            for observer in self.observers:
                with self.attempt("summing up"):
                    lines += observer.summary()
        finally:
            self.observers = []
            self._save_now()
        return lines

    def notify(self, method: str, *args: Any) -> None:
        with self.lock:
            for observer in self.observers:
                if getattr(type(observer), method) is not getattr(Observer, method):
                    with self.attempt(f"{type(observer).__name__}.{method}"):
                        getattr(observer, method)(*args)

    def hears(self) -> bool:
        """Whether what the calling thread compiles belongs in this dump."""
        return self in blocks.listeners()

    @property
    def takes_breakpoints(self) -> bool:
        """Running code can point at one file only. With nested blocks, that is the innermost's."""
        return blocks.listeners()[-1:] == [self]

    def shared(self, kind: Callable[[], T]) -> T:
        """The session's one instance of `kind`, for what an observer must remember between blocks."""
        if kind not in self._shared:
            self._shared[kind] = kind()
        instance: T = self._shared[kind]
        return instance

    # Hooks

    def patch(self, owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
        """Until the block ends, put `wrap(original)` in place of a function or method."""
        with self.attempt(f"hooking torch's {name}"):  # A later torch may not have it.
            self.undo.enter_context(patching.patch(owner, name, wrap, self.hears))

    def listen(
        self,
        logger: logging.Logger | str,
        callback: Callable[[logging.LogRecord], None],
        level: int = logging.DEBUG,
    ) -> None:
        """Until the block ends, hear one logger (not its children), without the user seeing more of it."""
        heard = logging.getLogger(logger) if isinstance(logger, str) else logger

        def guarded(record: logging.LogRecord) -> None:
            if self.hears():
                with self.lock, self.attempt(f"reading the log {heard.name}"):
                    callback(record)

        self.undo.enter_context(patching.listen(heard, guarded, level))

    def _on_trace(self, record: logging.LogRecord) -> None:
        metadata = getattr(record, "metadata", None)
        if not metadata or not self.hears():
            return
        kind, data = next(iter(metadata.items()))
        if kind == "artifact" and isinstance(data, dict):
            kind = data.get("name", kind)
        compilation = self.current_compilation() or self._latest.get(
            f"{metadata.get('frame_id')}/{metadata.get('frame_compile_id')}"
        )
        payload = getattr(record, "payload", None) or ""
        self.notify("on_trace", TraceEvent(kind, data, payload, compilation))
        if self._unsaved and kind != "chromium_event":
            self.save()

    # Faults

    @contextmanager
    def attempt(self, task: str) -> Iterator[None]:
        """An exception inside costs this task only. With DYNASCOPE_STRICT=1 it propagates."""
        try:
            yield
        except Exception as error:
            self.fault(task, error)
            if os.environ.get("DYNASCOPE_STRICT") == "1":
                raise

    def fault(self, task: str, error: BaseException) -> None:
        compilation = self.current_compilation()
        fault = Fault(task, f"{type(error).__name__}: {error}", compilation.id if compilation else "")
        if fault not in self.recording.faults:
            self.recording.faults.append(fault)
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

    # Files

    def write(
        self,
        name: str,
        content: str | bytes,
        kind: str,
        *,
        graph: Graph | None = None,
        compilation: Compilation | None = None,
        steppable: bool = False,
    ) -> File:
        with self.lock:
            file = self.writer.write(
                name,
                content,
                kind,
                graph=graph.name if graph else "",
                compilation=compilation.id if compilation else graph.compilation if graph else "",
                steppable=steppable and self.takes_breakpoints,
            )
            linecache.cache.pop(str(self.root / file.path), None)
            self._unsaved = True
            return file

    def numbered(self, pattern: str) -> str:
        """`pattern` with 0 for its `{}` on first use, then 1, and so on."""
        with self.lock:
            key = pattern.casefold()  # Some file systems cannot tell `Step` from `step`.
            self._numbers[key] += 1
            return pattern.replace("{}", str(self._numbers[key] - 1), 1)

    def save(self, *, urgent: bool = False) -> None:
        """Bring the manifest up to date: now, or very soon if saving has been taking its toll."""
        with self.lock:
            allowed = _FREE_SAVING_SECONDS + _SAVING_SHARE * (time.monotonic() - self._started)
            if self._saving_seconds <= allowed * (1 if urgent else _PASSING_SHARE):
                self._save_now()
            elif self._timer is None:
                self._timer = threading.Timer(_LATEST_SAVE_SECONDS, self._save_now)
                self._timer.daemon = True
                self._timer.start()

    def _save_now(self) -> None:
        with self.lock, self.attempt("saving the manifest"):
            if self._timer:
                self._timer.cancel()
            self._timer, self._unsaved = None, False
            start = time.monotonic()
            self.writer.save()
            self._saving_seconds += time.monotonic() - start

    # What is being compiled

    def knows(self, code: CodeType) -> bool:
        return id(code) in self._functions and self._functions[id(code)][0]() is code

    def code_of(self, function: Function) -> CodeType | None:
        return next((code() for code, known in self._functions.values() if known is function), None)

    def function_for(self, code: CodeType) -> Function:
        with self.lock:
            if not self.knows(code):
                function = Function(
                    self.numbered(f"{identifier(code.co_name)}_{{}}"),
                    code.co_name,
                    self.locate(code.co_filename, code.co_firstlineno, code.co_name),
                    max((line for _, _, line in code.co_lines() if line), default=code.co_firstlineno),
                )
                self._functions[id(code)] = weakref.ref(code), function
                self.recording.functions.append(function)
            return self._functions[id(code)][1]

    def add_compilation(self, compile_id: Any, code: CodeType) -> Compilation:
        with self.attempt("looking for edited files"):
            self.sources.follow_edits(code)
        # torch counts from 0/0 again after a reset, so the id's object is what identifies a compilation.
        name = self.numbered(f"{compile_id}#{{}}")
        stem, _, repeats = name.rpartition("#")
        compilation = Compilation(stem if repeats == "0" else f"{stem}#{int(repeats) + 1}")
        compilation.function = self.function_for(code).id
        self._compilations[id(compile_id)] = compile_id, compilation
        self._latest[stem] = compilation
        self.recording.compilations.append(compilation)
        return compilation

    def compilation_for(self, compile_id: Any) -> Compilation | None:
        return self._compilations.get(id(compile_id), (None, None))[1]

    def current_compilation(self) -> Compilation | None:
        return self.compilation_for(CompileContext.current_compile_id())

    def add_graph(self, name: str, compilation: Compilation, backend: str) -> Graph:
        graph = self._graphs[compilation.id] = Graph(name, compilation.id, backend)
        compilation.graphs.append(name)
        self.recording.graphs.append(graph)
        return graph

    def discard_graph(self, graph: Graph, compilation: Compilation) -> None:
        """Forget a graph that Dynamo threw away to trace the frame again."""
        with self.lock:
            del self._graphs[compilation.id]
            compilation.graphs.remove(graph.name)
            self.recording.graphs.remove(graph)
            for file in [file for file in self.recording.files if file.graph == graph.name]:
                self.writer.remove(file)

    def current_graph(self) -> Graph | None:
        """The graph that the calling thread is compiling, in a lazily compiled backward too."""
        compilation = self.current_compilation()
        return self._graphs.get(compilation.id) if compilation else None
