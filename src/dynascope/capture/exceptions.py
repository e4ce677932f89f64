"""Records the exceptions that compiled code raises when it runs. Nothing stands in the way of a call.

One that leaves the block is read from its traceback. From Python 3.12, `sys.monitoring` also tells of each
frame that an exception unwinds, so those that the program catches are seen too.
"""

from __future__ import annotations

import functools
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

import torch
from torch._dynamo.exc import TorchDynamoException
from torch._guards import CompileContext

from dynascope import _core
from dynascope.builder import events
from dynascope.capture.callers import is_machinery, user_line
from dynascope.capture.dynamo.errors import LONGEST_TEXT, printed
from dynascope.capture.fakes import fake_kernel_of, mismatch_in, mismatch_told
from dynascope.capture.observer import Observer
from dynascope.recording.model import Graph, Kernel, Location, Node, RaisedException, Stage
from dynascope.torch_internals import hooks

_GRAPH_FILE = "__compiled_fn_"
_RUNTIME = re.compile(r"_aot_autograd[/\\]runtime_wrappers|_inductor[/\\]output_code")
_COMPILER = re.compile(r"_dynamo[/\\]convert_frame|_inductor[/\\]compile_fx\.py")
_INDEXING = re.compile(r"index|embedding|gather|scatter|nll_loss")
_TOOLS = (4, 3)  # The ids that Python has not promised to debuggers, coverage, profilers or optimizers.
_MOST_RECORDS = 100


@contextmanager
def _hearing_unwinds(callback: Callable[[CodeType, int, BaseException], object]) -> Iterator[None]:
    monitoring: Any = getattr(sys, "monitoring", None)
    tool = next((tool for tool in _TOOLS if monitoring.get_tool(tool) is None), None) if monitoring else None
    if tool is None:
        yield
        return
    monitoring.use_tool_id(tool, "dynascope")
    monitoring.register_callback(tool, monitoring.events.PY_UNWIND, callback)
    monitoring.set_events(tool, monitoring.events.PY_UNWIND)
    try:
        yield
    finally:
        monitoring.set_events(tool, 0)
        monitoring.register_callback(tool, monitoring.events.PY_UNWIND, None)
        monitoring.free_tool_id(tool)


class Exceptions(Observer):
    def start(self) -> None:
        self._graph_files = os.path.join(self.session.root, _GRAPH_FILE)
        self._caught = 0
        hear = functools.partial(_core.call_for_files, self._graph_files, self._unwound)
        self.session.undo.enter_context(_hearing_unwinds(hear))

    def _unwound(self, code: CodeType, offset: int, error: BaseException) -> None:
        session = self.session
        # The compiler runs graphs too.
        if self._caught < _MOST_RECORDS and session.is_listening() and CompileContext.try_get() is None:
            self._caught += 1
            with session.lock, session.attempt("recording an exception"):
                self._record(error, is_uncaught=False)

    def on_exception(self, error: BaseException) -> None:
        if isinstance(error, (Exception, KeyboardInterrupt)):
            self.session.emit(events.EndedEarly(type(error).__name__))
        self._record(error, is_uncaught=True)

    def _record(self, error: BaseException, *, is_uncaught: bool) -> None:
        if not isinstance(error, Exception) or isinstance(error, (TorchDynamoException, RecursionError)):
            return
        session, frames = self.session, list(traceback.walk_tb(error.__traceback__))
        files = [frame.f_code.co_filename for frame, _ in frames]
        compiled = [
            n
            for n, (frame, _) in enumerate(frames)
            if hooks.COMPILED_CALL.matches(frame)
            or _RUNTIME.search(files[n])
            or files[n].startswith(self._graph_files)
        ]
        if not compiled or any(map(_COMPILER.search, files)) or self._is_the_compilers(error):
            return
        record = RaisedException(type(error).__name__, uncaught=is_uncaught)
        own = [
            (n, at)
            for n, (frame, line) in enumerate(frames)
            if not (is_machinery(files[n]) or files[n].startswith(("<eval_with_key", self._graph_files)))
            and "torchinductor_" not in files[n]
            and (at := user_line(session, frame, line))
        ]
        running = [n for n in compiled if files[n].startswith(self._graph_files)]
        record.message = _message(error)[:LONGEST_TEXT]
        if running:
            self._blame(record, *frames[running[-1]])
        before = [at for n, at in own if n < compiled[0]][-1:]
        beneath = [at for n, at in own if n > (running or compiled)[-1]]
        record.stack = [*before, *record.stack, *beneath]
        record.location = record.stack[-1] if record.stack else None
        record.traceback = session.shorten(printed(error))[-LONGEST_TEXT:] if _is_plain(error) else ""
        session.emit(events.ExceptionRaised(record))
        session.save()

    def _is_the_compilers(self, error: Exception) -> bool:
        """torch strips the compiler's frames from some of its errors."""
        latest = self.session.recording.errors[-1:]
        return any(e.type == type(error).__name__ and e.message[:80] in _message(error) for e in latest)

    def _blame(self, record: RaisedException, frame: FrameType, line: int) -> None:
        """Finds the operator or kernel on that line of a graph's file."""
        file = os.path.basename(frame.f_code.co_filename)
        graphs = self.session.recording.graphs
        graph, stage = next(((g, s) for g in graphs for s in g.stages if s.file == file), (None, None))
        if graph is None or stage is None:
            return
        record.graph, record.direction, record.code = graph.name, stage.direction, Location(file, line)
        if stage.kind == "output_code":
            nodes = _in_wrapper(record, graph, stage, line)
        else:
            nodes = [node for node in stage.nodes if node.line == line]
            if found := mismatch_in(stage, nodes, frame.f_locals):
                nodes, record.mismatch = [found[0], *nodes], found[1]
        if not nodes:
            return
        stacks = [[at for at in node.stack if not is_machinery(at.file)] for node in nodes]
        lines = list(dict.fromkeys(stack[-1] for stack in stacks if stack))
        record.stack, record.other_lines = next(filter(None, stacks), []), lines[1:]
        record.operators = list(dict.fromkeys(node.target for node in nodes))[
            : 1 if record.mismatch else None
        ]
        if record.mismatch:
            record.fake_kernel = fake_kernel_of(self.session, record.operators[0])


def _in_wrapper(record: RaisedException, graph: Graph, stage: Stage, line: int) -> list[Node]:
    kernels = [kernel for kernel in graph.kernels if kernel.wrapper == stage.file and kernel.wrapper_lines]
    kernel = next((kernel for kernel in kernels if line in kernel.wrapper_lines), None)
    if kernel is None and (told := mismatch_told(record.message)):
        # The wrapper checks an operator's results right after the call.
        earlier = (k for k in reversed(kernels) if k.wrapper_lines[0] < line and k.language == "extern")
        if kernel := next((k for k in earlier if told[0] in k.callee), None):
            record.mismatch = told[1]
    if kernel is None:
        lowered = graph.stage("post_grad", stage.direction)
        checks = (node for node in (lowered.nodes if lowered else ()) if "_assert" in node.target)
        return [node for node in checks if record.message and record.message in node.arguments][:1]
    record.kernel = kernel.name if kernel.language != "extern" else ""
    nodes = _nodes_of(graph, kernel)
    indexing = [
        node for node in nodes if "index out of bounds" in record.message and _INDEXING.search(node.target)
    ]
    return indexing or nodes


def _nodes_of(graph: Graph, kernel: Kernel) -> list[Node]:
    nodes = (node for stage in graph.stages if stage.file == kernel.stage for node in stage.nodes)
    return [node for node in nodes if node.name in kernel.nodes]


def _is_plain(error: BaseException | None) -> bool:
    """Whether printing it, and what led to it, runs none of the program's code."""
    for _ in range(_MOST_RECORDS):
        if error is None:
            return True
        if type(error).__module__.partition(".")[0] not in ("builtins", torch.__name__):
            return False
        if not all(type(argument) in (str, int) for argument in error.args):
            return False
        error = error.__cause__ or error.__context__
    return False


def _message(error: BaseException) -> str:
    """`str(error)` could run the program's code."""
    return " ".join(str(argument) for argument in error.args if type(argument) in (str, int))
