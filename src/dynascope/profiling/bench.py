"""Times a dumped graph, eager against compiled, and each of its kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from dynascope.analysis.parts import Part
from dynascope.numerics import timing
from dynascope.numerics.call import Call, copy_all
from dynascope.profiling.programs import Program, Unrunnable, make_inputs, result_names, tame
from dynascope.recording import Location
from dynascope.recording.model import Benchmark, FirstCall, Graph, KernelTime, Node, Stage
from dynascope.text.signals import raise_if_signalled
from dynascope.torch_internals import dispatch


@dataclass(frozen=True)
class Settings:
    warmup: int
    repeats: int
    seconds: float  # For one direction of one graph, after which the repeats stop early.
    cpu_time: bool


@dataclass
class _Spot:
    """A kernel, or an operator on aot_eager: every call of it with the same shapes and user lines."""

    name: str
    locations: list[Location]
    lines: list[int] = field(default_factory=list)
    samples: list[float] = field(default_factory=list)


@dataclass
class _Compiled:
    """One file of a direction, ready to run: DDP splits a graph into several."""

    plain: Program
    timed: Program
    inputs: list[Any]
    written: set[int]
    spots: dict[str, _Spot]


class GraphBench:
    def __init__(self, part: Part, graph: Graph, settings: Settings) -> None:
        self._part, self._graph, self._settings = part, graph, settings
        self._dump = part.dump
        self._clock = timing.clock(cpu_time=settings.cpu_time)
        self._stopwatch = timing.Stopwatch(cpu_time=settings.cpu_time)
        self._saved: dict[str, Any] = {}  # The compiled forward's results, by name.

    def run(self) -> list[Benchmark]:
        dispatch.register_inductor_operators()
        torch.manual_seed(0)
        backward = self._stages("output_code", "backward") if self._is_inductor else self._stages("backward")
        return [self._bench(direction) for direction in ["forward", "backward"][: 1 + bool(backward)]]

    @property
    def _is_inductor(self) -> bool:
        return bool(self._stages("output_code"))

    def _stages(self, kind: str, direction: str | None = None) -> list[Stage]:
        return [s for s in self._graph.stages if s.kind == kind and direction in (None, s.direction)]

    def _bench(self, direction: str) -> Benchmark:
        result = Benchmark(self._graph.name, direction, method=self._method())
        measures: dict[str, timing.Measure] = {}
        parts: list[_Compiled] = []
        with _reporting(result, "eager"):
            measures["eager"] = _tried(self._eager(direction))
        with _reporting(result, "compiled"):
            parts = self._compiled(direction)
            measures["compiled"] = _tried(lambda: self._run(parts, timed=False))
            measures["kernels"] = lambda: self._run(parts, timed=True)
        with _reporting(result, "timing"):
            settings = self._settings
            timings = timing.alternate(
                [*measures.values()], settings.warmup, settings.repeats, settings.seconds
            )
            named = dict(zip(measures, timings, strict=True))
            result.eager, result.compiled = named.get("eager"), named.get("compiled")
        if total := result.compiled:
            for spot in (spot for part in parts for spot in part.spots.values()):
                seconds = timing.timing(spot.samples[-total.repeats :]).median
                share = seconds / total.median if total.median else 0.0
                result.kernels.append(KernelTime(spot.name, seconds, share, len(spot.lines), spot.locations))
            result.launch_bound = self._stopwatch.is_launch_bound
            result.kernels.sort(key=lambda kernel: -kernel.seconds)
        return result

    def _method(self) -> str:
        arguments = self._graph.first_call.arguments if self._graph.first_call else []
        devices = ", ".join(sorted({a.device for a in arguments} - {""})) or "cpu"
        clock = "CPU time" if self._settings.cpu_time else "wall time"
        return f"{devices}, threads: {torch.get_num_threads()}, {clock}, torch {torch.__version__}"

    def _first_call(self) -> FirstCall:
        if self._graph.first_call is None or not self._stages("captured"):
            raise Unrunnable("the dump does not hold the captured graph and its inputs")
        return self._graph.first_call

    def _eager(self, direction: str) -> timing.Measure:
        """The captured graph is what eager runs. AOT's decomposed graphs would flatter the compiler."""
        call = self._first_call()
        captured = self._stages("captured")[0]
        program, inputs = Program(self._dump, captured.file), make_inputs(call.arguments)
        program.hold(node for node in captured.nodes if node.op == "get_attr" and node.values)
        wanted = [index for index, argument in enumerate(call.arguments) if argument.requires_grad]
        with _modes(call):
            _, written = _first_run(program, inputs)
        roots = [inputs[index].requires_grad_() for index in wanted]

        def measure() -> float:
            args = _refreshed(inputs, written)
            with _modes(call):
                start = self._clock()
                outputs = program(args)
                seconds = self._clock() - start
            if direction == "forward":
                return seconds
            outputs = [output for output in dispatch.tensors(outputs) if output.requires_grad]
            tangents = [torch.ones_like(output) for output in outputs]
            start = self._clock()
            torch.autograd.grad(outputs, roots, tangents, allow_unused=True)
            return self._clock() - start

        return measure

    def _compiled(self, direction: str) -> list[_Compiled]:
        stages = self._stages("output_code", direction) if self._is_inductor else self._stages(direction)
        if not stages:
            raise Unrunnable(f"the {self._graph.backend or 'unknown'} backend leaves no code of its own")
        parts = []
        graphs = self._stages("forward")
        for number, stage in enumerate(stages):
            spots = self._kernels(stage) if self._is_inductor else self._operators(stage)
            lines = {line: key for key, spot in spots.items() for line in spot.lines}
            plain, timed = (
                Program(self._dump, stage.file),
                Program(self._dump, stage.file, lines, self._stopwatch.mark),
            )
            inputs = (
                self._wrapper_inputs(plain, timed, stage) if self._is_inductor else self._aot_inputs(stage)
            )
            with torch.no_grad():
                results, written = _first_run(plain, inputs)
            parts.append(_Compiled(plain, timed, inputs, written, spots))
            if direction == "forward" and len(graphs) == len(stages):
                self._saved.update(zip(result_names(self._dump, graphs[number].file), results, strict=False))
        return parts

    def _wrapper_inputs(self, plain: Program, timed: Program, stage: Stage) -> list[Any]:
        timed.wrapper_inputs()  # This also makes up the wrapper's constants.
        inputs = plain.wrapper_inputs()
        # Backward gets what forward really saved: made-up indices could lie outside their tensors.
        for name in inputs.keys() & self._saved.keys() if stage.direction == "backward" else ():
            given, saved = inputs[name], self._saved[name]
            if len(self._stages("forward")) == 1:
                inputs[name] = saved
            elif torch.is_tensor(saved) and torch.is_tensor(given) and saved.shape == given.shape:
                # DDP's parts use the same names, so this may be another part's tensor.
                inputs[name] = saved if saved.stride() == given.stride() else given.copy_(saved)
        for name, given in inputs.items():  # A checkpointed dropout saves the generator, under another name.
            if name.startswith("rng_state") and given.shape == torch.get_rng_state().shape:
                inputs[name] = torch.get_rng_state()
        return list(inputs.values())

    def _aot_inputs(self, stage: Stage) -> list[Any]:
        placeholders = [node for node in stage.nodes if node.op == "placeholder"]
        if stage.direction == "forward":
            inputs = make_inputs(self._first_call().arguments)
            if len(inputs) != len(placeholders):
                raise Unrunnable(f"{stage.file} takes other inputs than the captured graph")
            return inputs
        # A tangent is shaped like the result that it belongs to, which settles any symbolic size.
        like = {
            repr([(value.shape, value.dtype) for value in node.values]): self._saved[node.name]
            for node in self._stages("forward")[0].nodes
            if node.name in self._saved
        }
        try:
            return [
                self._saved[node.name]
                if node.name in self._saved
                else tame(like[repr([(v.shape, v.dtype) for v in node.values])].contiguous().clone())
                for node in placeholders
            ]
        except KeyError:
            raise Unrunnable(f"not all inputs of {stage.file} come from the forward graph") from None

    def _kernels(self, stage: Stage) -> dict[str, _Spot]:
        kernels = [k for k in self._graph.kernels if k.wrapper == stage.file and k.wrapper_lines]
        graphs = {s.file: {node.name: node for node in s.nodes} for s in self._stages("post_grad")}
        return _merged(
            (
                k.callee,
                _shapes(k.nodes, graphs.get(k.stage, {})),
                _Spot(k.name, k.locations, k.wrapper_lines[:1]),
            )
            for k in kernels
        )

    def _operators(self, stage: Stage) -> dict[str, _Spot]:
        nodes = {node.name: node for node in stage.nodes}
        calls = [n for n in stage.nodes if n.op == "call_function" and n.line and "getitem" not in n.target]
        places = [list(filter(None, [self._part.innermost(node.stack)])) for node in calls]
        return _merged(
            (node.target, _shapes([node.name], nodes), _Spot(node.target, place, [node.line]))
            for node, place in zip(calls, places, strict=True)
        )

    def _run(self, parts: list[_Compiled], *, timed: bool) -> float:
        seconds = 0.0
        for part in parts:
            args = _refreshed(part.inputs, part.written)
            self._stopwatch.reset()
            with torch.no_grad():
                start = self._clock()
                results = (part.timed if timed else part.plain)(args)
                seconds += self._clock() - start
            del results
            taken = self._stopwatch.seconds()
            for key, spot in part.spots.items() if timed else ():
                spot.samples.append(taken.get(key, 0.0))
        return seconds


def _first_run(program: Program, inputs: list[Any]) -> tuple[list[Any], set[int]]:
    """Its results, and which inputs it writes over."""
    call, args = Call(inputs, []), copy_all(inputs)
    results = program(list(args))
    call.notice_changes(args)
    return results, call.written


def _refreshed(inputs: list[Any], written: set[int]) -> list[Any]:
    """Copying the weights as well would leave the heap and the caches as no real job does."""
    return [
        (value.clone() if value.requires_grad else copy_all([value])[0]) if index in written else value
        for index, value in enumerate(inputs)
    ]


def _shapes(names: list[str], nodes: dict[str, Node]) -> list[list[str]]:
    """Of the named nodes and of their inputs."""
    involved = [each for name in names if name in nodes for each in (name, *nodes[name].inputs)]
    return sorted(value.shape for name in involved if name in nodes for value in nodes[name].values)


def _merged(calls: Iterable[tuple[str, object, _Spot]]) -> dict[str, _Spot]:
    """Like layers make the same call again and again. They are shown as one, named as the first."""
    spots: dict[str, _Spot] = {}
    for callee, shapes, spot in calls:
        first = spots.setdefault(repr((callee, shapes, spot.locations)), spot)
        first.lines += spot.lines if first is not spot else []
    return spots


@contextmanager
def _modes(call: FirstCall) -> Iterator[None]:
    with torch.set_grad_enabled(call.grad_enabled), ExitStack() as stack:
        for kind, dtype in call.autocast.items():
            stack.enter_context(torch.autocast(kind, getattr(torch, dtype)))
        yield


def _tried(measure: Callable[[], float]) -> Callable[[], float]:
    measure()
    return measure


@contextmanager
def _reporting(result: Benchmark, side: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The dump's code may fail in any way, and other graphs can still be timed.
        raise_if_signalled(error)
        reason = str(error).strip().partition("\n")[0][:300]
        if "_OpNamespace" in reason:
            reason += "; register custom operators with --import MODULE"
        reason = reason if isinstance(error, Unrunnable) else f"{type(error).__name__}: {reason}"
        result.error = "; ".join(filter(None, [result.error, f"{side}: {reason}"]))
