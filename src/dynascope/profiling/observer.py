"""Sets the core's probes on each call, cache entry, graph and kernel, and saves what they measure.

The probes on compiled code stay after the block, and only pass calls on.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import CodeType
from typing import Any

import torch
from torch._dynamo import eval_frame

from dynascope import _core
from dynascope.builder import events
from dynascope.capture.guards import static
from dynascope.capture.observer import Observer
from dynascope.numerics.timing import accelerator
from dynascope.parsers.wrapper import Wrapper
from dynascope.profiling.device import DeviceSamples
from dynascope.profiling.kernel_probes import probe_kernels
from dynascope.profiling.profiles import profiles
from dynascope.profiling.sites import Site, Sites
from dynascope.recording.labels import origin
from dynascope.recording.model import Compilation, Graph
from dynascope.torch_internals import hooks, patching
from dynascope.torch_internals.patching import Call

_CUDA_GRAPH_WARM_UP = 3  # One eager run, one that records, and one for the backward pass to do the same.
_MOST_WRAPPERS = 8
_numbers = itertools.count()


class _Measurements:
    """Kept from block to block, as the probes are."""

    def __init__(self) -> None:
        self.profiler, self.sites = _core.Profiler(), Sites()
        self.attribute = f"_dynascope_site_{next(_numbers)}"
        self.device: DeviceSamples | None = None
        self.graphs: dict[str, int] = {}
        self.screened: set[int] = set()
        self.probed: set[str] = set()  # torch's ids of the compilations.


class Profiling(Observer):
    clock: Callable[[], int] | None = None  # Nanoseconds, in place of the system's.

    def start(self) -> None:
        session = self.session
        if not session.options.profile:
            return
        self._kept = session.shared(_Measurements)
        self._profiler, self._number = self._kept.profiler, self._kept.sites.number
        self._profiler.start(self._save, type(self).clock)
        session.undo.callback(self._profiler.stop)
        self.use_device(self._kept.device)
        naming = self._kept.attribute, self._name_call
        for hook, kind, subject in (
            (hooks.BEGIN_CALL, "call_begins", naming),
            (hooks.END_CALL, "call_may_end", None),
            (hooks.RUN_BACKWARD, "backward_pass", None),
        ):
            probe = functools.partial(_core.probe, kind, self._profiler, subject)
            session.undo.enter_context(patching.replace(hook, probe))
        session.around(hooks.HANDLE_FRAME, self._while_screening)
        session.around(hooks.COMPILE_FRAME, self._follow_frame)
        session.around(hooks.LAZY_BACKWARD, self._follow_lazy_backward)
        session.around(hooks.CALL_BACKEND, self._follow_backend)
        session.around(hooks.LOAD_WRAPPER, self._follow_wrapper)
        session.undo.callback(setattr, session, "untimed", session.untimed)
        session.untimed = self._untimed

    def finish(self) -> None:
        if self.session.options.profile:
            if self._kept.device:
                self._kept.device.collect(wait=True)
            self._save()

    def _save(self) -> None:
        session, kept = self.session, self._kept
        with session.lock, session.attempt("saving the profile"):
            session.emit(events.Profiled(profiles(session.recording, kept.sites, kept.profiler, kept.device)))
            session.save()

    # Time that is not the job's

    @contextmanager
    def _paused(self, site: int) -> Iterator[None]:
        mark = self._profiler.pause(site)
        try:
            yield
        finally:
            self._profiler.resume(mark)

    @contextmanager
    def _untimed(self) -> Iterator[None]:
        self._profiler.suspensions += 1
        try:
            with self._paused(_core.UNMEASURED):
                yield
        finally:
            self._profiler.suspensions -= 1

    def _while_screening(self, call: Call) -> Iterator[None]:
        """The first time that Dynamo sees a frame, it compiles or skips it. A few it looks at every time."""
        code = call["frame"].f_code
        is_new = id(code) not in self._kept.screened or bool(eval_frame._debug_get_cache_entry_list(code))
        self._kept.screened.add(id(code))
        with self._paused(_core.COMPILING) if is_new else nullcontext():
            yield

    def _follow_lazy_backward(self, call: Call) -> Iterator[None]:
        yield
        if call.error is None:
            call.result = self._compiling_within(call.result)

    @contextmanager
    def _compiling_within(self, context: Any) -> Iterator[Any]:
        with self._paused(_core.COMPILING), context as value:
            yield value

    # Probes

    def _name_call(self, callback: Any) -> int | None:
        frame = sys._getframe(1)
        if not hooks.COMPILED_CALL.matches(frame):
            return None
        with self.session.lock, self.session.attempt("naming a profiled function"):
            label, codes = _describe(frame.f_locals["fn"])
            places = (
                self.session.locate(code.co_filename, code.co_firstlineno, code.co_name) for code in codes
            )
            number = self._number(Site("call", label, locations=tuple(places)))
            entries = (entry for code in codes for entry in eval_frame._debug_get_cache_entry_list(code))
            if any(str(entry.compile_id) not in self._kept.probed for entry in entries):
                self._kept.sites.partial.add(number)
            setattr(callback, self._kept.attribute, number)
            return number
        return None

    def _follow_frame(self, call: Call) -> Iterator[None]:
        session = self.session
        yield
        guarded = getattr(call.result, "guarded_code", None)
        if guarded is not None and (compilation := session.compilation_for(call["compile_id"])):
            with session.lock, session.attempt("probing a cache entry"):
                entry, root = self._add_entry(compilation), guarded.guard_manager.root
                self._kept.probed.add(str(call["compile_id"]))
                extra = [None] * ("arg2" in root.add_lambda_guard.__doc__)  # Newer releases take a stack.
                root.add_lambda_guard(_core.probe("check", self._profiler, entry, None), [], *extra)
                root.add_epilogue_lambda_guard(_core.probe("take", self._profiler, entry, None), [], *extra)

    def _add_entry(self, compilation: Compilation) -> int:
        number, draft = self._number, self.session.draft
        function = draft.functions[compilation.function]
        breaks = compilation.resumes or any(b.compilation == compilation.id for b in draft.recording.breaks)
        graphs = [self._kept.graphs[name] for name in compilation.graphs if name in self._kept.graphs]
        entry = self._profiler.add_entry(
            number(Site("frame", compilation.id)),
            number(Site("guards", function.id)),
            number(Site("fallback", function.id)),
            number(Site("break", compilation.id)) if breaks else 0,
            number(Site("guards", origin(draft.functions, function).id)),
            bool(function.resume_of),
            bool(graphs),
        )
        for graph in graphs:
            self._profiler.tie(graph, entry)
        return entry

    def _follow_backend(self, call: Call) -> Iterator[None]:
        session, known = self.session, set(torch.autograd.Function.__subclasses__())
        yield
        with session.lock, session.attempt("probing a graph"):
            if call.error is None and not call["self"].export and (graph := session.current_graph()):
                forward = self._kept.graphs[graph.name] = self._add_graph(graph, "forward", 0)
                probe = _core.probe("graph", self._profiler, forward, eval_frame.innermost_fn(call.result))
                call.result = patching.stand_in(call.result, probe)
                # AOTAutograd makes a class for each training graph, also when that comes from its cache.
                for kind in set(torch.autograd.Function.__subclasses__()) - known:
                    if "compiled_bw" in vars(kind):
                        index = self._add_graph(graph, "backward", forward)
                        kind.backward = staticmethod(
                            _core.probe("graph", self._profiler, index, kind.backward)
                        )
                if any(
                    each.device not in ("", "cpu", "meta")
                    for each in getattr(graph.first_call, "arguments", ())
                ):
                    self._start_device()

    def _add_graph(self, graph: Graph, direction: str, forward: int) -> int:
        warm_up = _CUDA_GRAPH_WARM_UP if _replays(graph) else 1
        return self._profiler.add_graph(self._number(Site("graph", graph.name, direction)), warm_up, forward)

    def _follow_wrapper(self, call: Call) -> None:
        session, namespace = self.session, getattr(call["self"].current_callable, "__globals__", None)
        with session.lock, session.attempt("probing kernels"):
            # A CUDA graph replays without Python, and would record the events that time each kernel.
            if namespace and (graph := session.current_graph()) and not _replays(graph):
                callees = Wrapper(call["self"].source_code).kernel_calls()
                probe_kernels(namespace, (callee for _, callee in callees), self._kernel_probe)

    def _kernel_probe(self, callee: str, function: Any) -> Any:
        return _core.probe("kernel", self._profiler, self._number(Site("kernel", callee)), function)

    def use_device(self, device: DeviceSamples | None) -> None:
        self._kept.device = device
        if device:
            self._profiler.use_device(self._guarded(device.choose), self._guarded(device.take))

    def _start_device(self) -> None:
        if self._kept.device is None and (module := accelerator()):
            name = module.__name__.rpartition(".")[2]
            self.use_device(DeviceSamples(name, functools.partial(torch.Event, name, enable_timing=True)))

    def _guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*args: Any) -> Any:
            with self.session.attempt("timing on the device"):
                return function(*args)
            return None

        return guarded


def _replays(graph: Graph) -> bool:
    config = getattr(sys.modules.get("torch._inductor.config"), "triton", None)
    is_asked = (graph.options or {}).get("triton.cudagraphs") == "True" or getattr(
        config, "cudagraphs", False
    )
    return bool((is_asked or graph.backend == "cudagraphs") and accelerator())


def _describe(function: Any) -> tuple[str, list[CodeType]]:
    """The name of what was compiled, and the code that a call of it starts in."""
    codes: list[CodeType] = []
    label = ""
    for _ in range(_MOST_WRAPPERS):
        owner = static.optional(function, "__self__")
        if static.is_a(owner, torch.nn.Module) and str(function.__name__).endswith("call_impl"):
            function = owner
        if static.is_a(function, torch.nn.Module):
            label = f"{static.type_field(type(function), '__name__')}.forward"
            function = static.lookup(type(function), "forward")
        if inspect.iscode(
            code := static.optional(static.optional(function, "__func__") or function, "__code__")
        ):
            codes.append(code)
        links = (static.optional(function, name) for name in ("__wrapped__", "func"))
        if (inner := next((link for link in links if link is not None), None)) is None:
            break
        function = inner
    named = getattr(codes[-1], "co_qualname", codes[-1].co_name) if codes else type(function).__name__
    return label or named.rpartition("<locals>.")[2], codes
