"""Puts a numerics watch around each compiled graph, and a switch around each of its compiled pieces.

The switch lets a check run AOTAutograd's own graph in place of the kernels, inside AOTAutograd's own
wrappers, so that no calling convention has to be imitated.
"""

from __future__ import annotations

import functools
import math
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch._inductor import config

from dynascope.capture.fx.first_call import hint
from dynascope.numerics.code import Code, Piece, cursor
from dynascope.numerics.examine import Subject
from dynascope.numerics.memory import Footprint
from dynascope.numerics.recompiler import inductor_settings, keep_output
from dynascope.numerics.watch import Host, Watch
from dynascope.text.spelling import spell
from dynascope.torch_internals import dispatch, hooks, patching
from dynascope.torch_internals.entries import Hook
from dynascope.torch_internals.patching import Call

if TYPE_CHECKING:
    from dynascope.capture.session import Session

_COMPILERS = {"fw_compiler": "forward", "inference_compiler": "forward", "bw_compiler": "backward"}


class _Compiling(threading.local):
    subject: Subject | None = None
    piece: Piece | None = None
    refusal = ""


class _Watched:
    """What Dynamo calls in place of the backend's result."""

    def __init__(self, compiled: Any, watch: Watch) -> None:
        functools.update_wrapper(self, compiled, updated=())
        self._compiled = compiled
        self.watch: Watch | None = watch

    def __call__(self, *args: Any) -> Any:
        watch = self.watch
        return watch.call(self._compiled, args) if watch else self._compiled(*args)


class _Switch:
    """What AOTAutograd calls in place of a compiler's result."""

    def __init__(self, compiled: Any, piece: Piece) -> None:
        self._compiled = compiled
        self._run = compiled if getattr(compiled, "_boxed_call", False) else lambda args: compiled(*args)
        self._boxed_call = True
        self.piece: Piece | None = piece
        piece.compiled = self._run

    @torch.compiler.disable  # type: ignore[untyped-decorator]  # A compiled function may call backward.
    def __call__(self, args: list[Any]) -> Any:
        piece, route = self.piece, cursor.route
        return route(piece, args) if piece and route else self._run(args)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiled, name)


class _Hooks:
    def __init__(self, session: Session, host: Host) -> None:
        self._session, self._host = session, host
        self._now = _Compiling()
        self._watched: weakref.WeakSet[_Watched] = weakref.WeakSet()
        self._switches: weakref.WeakSet[_Switch] = weakref.WeakSet()

    def around_backend(self, call: Call) -> Iterator[None]:
        subject, gm = None, call["gm"]
        # Compiled autograd's graphs take their inputs in a list, which they empty as they go.
        if not call["self"].export and not any(isinstance(v, (list, tuple)) for v in call["example_inputs"]):
            with self._session.attempt("keeping a graph for the numerics checks"):
                names, footprint = _input_names(gm), _footprint(gm)
                subject = Subject(Code.of(gm))
        outer = self._now.subject, self._now.refusal
        self._now.subject, self._now.refusal = subject, ""
        yield
        refusal = self._now.refusal
        self._now.subject, self._now.refusal = outer
        graph = self._session.current_graph()
        if subject and graph and call.error is None:
            subject.compiled = call.result
            watch = Watch(self._host, graph.name, subject, names, footprint, refusal)
            call.result = _Watched(call.result, watch)
            self._watched.add(call.result)

    def around_aot(self, call: Call) -> None:
        if subject := self._now.subject:
            kwargs, table = call.kwargs, dict(call.kwargs.get("decompositions") or {})
            # As plain functions, the compilers also keep AOTAutograd's cache from hiding the graphs.
            for name in _COMPILERS.keys() & {name for name, value in kwargs.items() if value}:
                kwargs[name] = self._around_compiler(kwargs[name], subject, _COMPILERS[name], table)

    def _around_compiler(self, compiler: Any, subject: Subject, direction: str, table: Any) -> Any:
        pieces = weakref.ref(subject)  # AOTAutograd keeps its backward compiler for as long as the graph.

        def compile_watched(gm: Any, *args: Any, **kwargs: Any) -> Any:
            piece, owner = None, pieces()
            if self._host.active and owner:
                with self._session.attempt("keeping a graph for the numerics checks"):
                    piece = Piece(direction, Code.of(gm, direction), decompositions=table)
            outer, self._now.piece = self._now.piece, piece
            try:
                compiled = compiler(gm, *args, **kwargs)
            finally:
                self._now.piece = outer
            if piece is None or owner is None:
                return compiled
            owner.pieces.append(piece)
            switch = _Switch(compiled, piece)
            self._switches.add(switch)
            return switch

        # Backward is compiled at its first call, which may come from inside a compiled function.
        return torch.compiler.disable(compile_watched) if direction == "backward" else compile_watched

    def around_inductor(self, call: Call) -> Iterator[None]:
        piece, self._now.piece, gm = self._now.piece, None, call["gm"]
        # If freezing has folded the parameters in, this graph cannot stand for that one.
        if piece is None or _arity(gm.graph) != _arity(piece.code.graph):
            return
        with self._session.attempt("keeping a graph for the numerics checks"):
            # By now an inference graph, too, draws its random numbers in Inductor's way.
            piece.code, piece.inductor_settings = Code.of(gm, piece.direction), inductor_settings()
            if config.triton.cudagraphs and torch.cuda.is_initialized():
                self._now.refusal = "running a CUDA graph again would overwrite the job's outputs"
        yield
        if call.error is None:
            keep_output(piece, call.result)

    def release(self) -> None:
        """The wrappers stay in the compiled code, but hold nothing more and only pass calls on."""
        self._host.active = False
        for watched in self._watched:
            watched.watch = None
        for switch in self._switches:
            switch.piece = None


@contextmanager
def watching(session: Session, host: Host) -> Iterator[None]:
    """Graphs that are compiled inside are checked until it ends."""
    own = _Hooks(session, host)
    handlers: dict[Hook, patching.Handler] = {
        hooks.CALL_BACKEND: own.around_backend,
        hooks.AOT_MODULE: own.around_aot,
        hooks.LOWER_GRAPH: own.around_inductor,
    }
    with ExitStack() as stack:
        stack.callback(own.release)
        for hook, handler in handlers.items():
            stack.enter_context(
                patching.patch(hook, handler, lambda: session.is_listening() and not cursor.busy)
            )
        yield


def _arity(graph: Any) -> int:
    return len(graph.find_nodes(op="placeholder"))


def _input_names(gm: Any) -> list[str]:
    """As the user's code spells them."""
    names: dict[str, None] = {}
    for node in gm.graph.find_nodes(op="placeholder"):
        source = getattr(getattr(node.meta.get("grapharg"), "source", None), "name", node.name)
        name = spell(source() if callable(source) else source)
        names[node.name if name in names else name] = None
    return list(names)


def _footprint(gm: Any) -> Footprint:
    inputs, intermediates = 0, [0]
    for node in gm.graph.nodes:
        for value in dispatch.tensors(node.meta.get("example_value")):
            size = 0 if value.is_nested else value.itemsize * math.prod(hint(n) or 1 for n in value.shape)
            if node.op == "placeholder":
                inputs += size
            elif not value._is_view():
                intermediates.append(size)
    return Footprint(inputs, sum(intermediates), max(intermediates))
