"""Puts a numerics watch around each compiled graph, and a switch around each of its compiled pieces.

The switch lets a check run AOTAutograd's own graph in place of the kernels, inside AOTAutograd's own
wrappers, so that no calling convention has to be imitated.
"""

from __future__ import annotations

import copy
import functools
import inspect
import math
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch._dynamo.eval_frame import innermost_fn
from torch._inductor import config

from dynascope.capture.caches import store_once
from dynascope.capture.fx.first_call import hint
from dynascope.capture.passes.following import Follower, Phase
from dynascope.numerics.code import Code, Piece, cursor
from dynascope.numerics.memory import Footprint
from dynascope.numerics.recompiler import inductor_settings, keep_output
from dynascope.numerics.stages import Subject
from dynascope.numerics.watch import Host, Watch
from dynascope.text.spelling import spell
from dynascope.torch_internals import dispatch, hooks, patching
from dynascope.torch_internals.dispatch import foreign
from dynascope.torch_internals.entries import Hook
from dynascope.torch_internals.hiding import hide_our_code
from dynascope.torch_internals.patching import Call

if TYPE_CHECKING:
    from dynascope.capture.session import Session

_OVERWRITES = "running a CUDA graph again would overwrite the job's outputs"
_COMPILERS = {"fw_compiler": "forward", "inference_compiler": "forward", "bw_compiler": "backward"}


class _Compiling(threading.local):
    subject: Subject | None = None
    piece: Piece | None = None
    lowering: Piece | None = None
    joint: Phase | None = None  # Until the forward graph that is cut from it is compiled.
    refusal = ""


class _Relay:
    """A handler that can be let go of, since compiled code keeps its wrappers for good."""

    def __init__(self, handler: patching.Handler) -> None:
        self.handler: patching.Handler | None = handler

    def __call__(self, call: Call) -> Iterator[None] | None:
        handler = self.handler
        return handler(call) if handler else None


def _switch(piece: Piece, is_boxed: bool, call: Call) -> None:
    if route := cursor.route:
        call.function, call.args = route, (piece, call.args[0] if is_boxed else list(call.args))


class _Hooks:
    def __init__(self, session: Session, host: Host) -> None:
        self._session, self._host = session, host
        self._now = _Compiling()
        self._relays: weakref.WeakSet[_Relay] = weakref.WeakSet()

    def _keeping(self) -> AbstractContextManager[None]:
        return self._session.attempt("keeping a graph for the numerics checks")

    def _relayed(self, function: Any, handler: patching.Handler) -> Any:
        relay = _Relay(handler)
        self._relays.add(relay)
        relayed = patching.interposed(function, relay)
        if getattr(function, "_boxed_call", False):  # torch's wrappers copy this from the `__dict__`.
            vars(relayed)["_boxed_call"] = True
        return relayed

    def around_backend(self, call: Call) -> Iterator[None]:
        subject = None
        with self._keeping():
            gm, inputs = call["gm"], call["example_inputs"]
            if not call["self"].export:
                # Compiled autograd's graphs take their inputs in a list.
                lists = {i: len(v) for i, v in enumerate(inputs) if issubclass(type(v), (list, tuple))}
                names, footprint = _input_names(gm, lists), _footprint(gm)
                values = (node.meta.get("example_value") for node in gm.graph.nodes)
                subject = Subject(
                    Code.of(gm), lists=lists, is_distributed=any(map(dispatch.is_distributed, values))
                )
        outer = self._now.subject, self._now.refusal
        self._now.subject, self._now.refusal = subject, ""
        yield
        refusal = self._now.refusal
        (self._now.subject, self._now.refusal), self._now.joint = outer, None
        with self._keeping():
            if subject and call.error is None and (graph := self._session.current_graph()):
                subject.compiled = call.result
                if graph.backend == "cudagraphs" and torch.cuda.is_initialized():
                    refusal = _OVERWRITES
                watch = Watch(self._host, graph.name, subject, names, footprint, refusal)
                # Dynamo strips its own `disable` from a result before it adds one.
                watched = self._relayed(innermost_fn(call.result), watch.around)
                call.result = patching.stand_in(call.result, watched)

    def around_aot(self, call: Call) -> None:
        if not (subject := self._now.subject):
            return
        with self._keeping():
            if isinstance(call.args[0], torch.fx.GraphModule):
                subject.handed_on = Code.of(call.args[0])
            table = call.kwargs.get("decompositions") or {}
            table = dict(table() if callable(table) else table)
            for name, direction in _COMPILERS.items():
                # AOTAutograd keeps its backward compiler for as long as the graph.
                handler = functools.partial(self._around_compiler, weakref.ref(subject), direction, table)
                compiler: Any = call.kwargs.get(name)
                if hasattr(compiler, "output_code_ty"):
                    # Only for this class of compiler does AOTAutograd store an entry in its cache.
                    compiler = call.kwargs[name] = copy.copy(compiler)
                    compiler.compiler_fn = self._relayed(compiler.compiler_fn, handler)
                elif compiler:
                    call.kwargs[name] = self._relayed(compiler, handler)

    def _around_compiler(
        self, subject: weakref.ref[Subject], direction: str, table: Any, call: Call
    ) -> Iterator[None]:
        piece, owner = None, subject()
        if self._host.active and owner:
            with self._keeping():
                piece = Piece(direction, Code.of(call.args[0], direction), decompositions=table)
                if direction == "forward" and self._now.joint:
                    piece.phases["joint"], self._now.joint = self._now.joint, None
        outer, self._now.piece = self._now.piece, piece
        yield
        self._now.piece = outer
        if piece and owner and call.error is None:
            with self._keeping():
                call.result = self._with_switch(call.result, piece)
                owner.pieces.append(piece)

    def _with_switch(self, compiled: Any, piece: Piece) -> Any:
        output = inspect.unwrap(compiled)  # Dynamo's wrapper of a backward graph has copied its attributes.
        if inner := getattr(output, "current_callable", None):  # Inductor's caches must get its own object.
            piece.compiled = inner
            output.current_callable = self._relayed(inner, functools.partial(_switch, piece, True))
            return compiled
        is_boxed = bool(getattr(compiled, "_boxed_call", False))
        piece.compiled = lambda args: foreign(compiled, *([args] if is_boxed else args))
        return self._relayed(compiled, functools.partial(_switch, piece, is_boxed))

    def around_inductor(self, call: Call) -> Iterator[None]:
        piece, self._now.piece, gm = self._now.piece, None, call["gm"]
        is_kept = False
        with self._keeping():
            # If freezing has folded the parameters in, this graph cannot stand for that one.
            if piece and _arity(gm.graph) == _arity(piece.code.graph):
                # By now an inference graph, too, draws its random numbers in Inductor's way.
                piece.code, piece.inductor_settings = Code.of(gm, piece.direction), inductor_settings()
                if config.triton.cudagraphs and torch.cuda.is_initialized():
                    self._now.refusal = _OVERWRITES
                is_kept = True
        outer, self._now.lowering = self._now.lowering, piece if is_kept else None
        yield
        self._now.lowering = outer
        if piece and is_kept and call.error is None:
            with self._keeping():
                keep_output(piece, call.result)

    def keep_phase(self, phase: Phase) -> None:
        now = self._now
        if phase.kind == "pre_grad" and now.subject:
            now.subject.pre_grad.append(phase)
        elif piece := now.piece if phase.kind == "joint" else now.lowering:
            piece.phases[phase.kind] = phase
        elif phase.kind == "joint" and now.subject:
            now.joint = phase

    def before_cache_read(self, call: Call) -> None:
        """A hit would hide AOTAutograd's graphs."""
        if self._now.subject:
            call.answer(iter(()))

    def before_cache_write(self, call: Call) -> None:
        with self._session.attempt("going past torch's cache"):
            store_once(hooks.WRITE_AOT_CACHE.owner(), call)

    def before_compiled_autograd(self, call: Call) -> None:
        if call.args[0] is not None:
            with self._session.attempt("removing the numerics hooks"):
                self._host.remove_hooks()

    def around_capture(self, call: Call) -> Iterator[None]:
        self._host.captures += 1
        yield
        self._host.captures -= call.error is not None

    def around_capture_end(self, call: Call) -> Iterator[None]:
        yield
        self._host.captures = max(self._host.captures - 1, 0)

    def release(self) -> None:
        """The wrappers stay in the compiled code, but hold nothing more and only pass calls on."""
        self._host.active = False
        self._host.remove_hooks()
        for relay in self._relays:
            relay.handler = None


@contextmanager
def watching(session: Session, host: Host) -> Iterator[None]:
    """Graphs that are compiled inside are checked until it ends."""
    own = _Hooks(session, host)
    handlers: dict[Hook, patching.Handler] = {
        hooks.CALL_BACKEND: own.around_backend,
        hooks.AOT_MODULE: own.around_aot,
        hooks.LOWER_GRAPH: own.around_inductor,
        hooks.READ_AOT_CACHE: own.before_cache_read,
        hooks.WRITE_AOT_CACHE: own.before_cache_write,
    }
    with ExitStack() as stack:
        stack.callback(own.release)
        hide_our_code()
        follower = Follower(lambda: session.attempt("following Inductor's passes"), own.keep_phase)
        for hook, handler in [*handlers.items(), *follower.handlers()]:
            stack.enter_context(
                patching.patch(hook, handler, lambda: session.is_listening() and not cursor.busy)
            )
        stack.enter_context(patching.patch(hooks.COMPILE_AUTOGRAD, own.before_compiled_autograd))
        stack.enter_context(patching.patch(hooks.BEGIN_CAPTURE, own.around_capture))
        stack.enter_context(patching.patch(hooks.END_CAPTURE, own.around_capture_end))
        yield


def _arity(graph: Any) -> int:
    return len(graph.find_nodes(op="placeholder"))


def _input_names(gm: Any, lists: dict[int, int]) -> list[str]:
    """As the user's code spells them."""
    names: dict[str, None] = {}
    for node in gm.graph.find_nodes(op="placeholder"):
        source = getattr(getattr(node.meta.get("grapharg"), "source", None), "name", node.name)
        name = spell(source() if callable(source) else source)
        names[node.name if name in names else name] = None
    return [
        each
        for position, name in enumerate(names)
        for each in ([f"{name}[{i}]" for i in range(lists[position])] if position in lists else [name])
    ]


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
