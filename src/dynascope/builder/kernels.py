"""Handles Inductor's events: its IR, its wrapper, and each kernel's source."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from dynascope.builder import buffers, events, fusion, provenance, slow_steps
from dynascope.builder.draft import Draft
from dynascope.builder.headers import as_comment, header
from dynascope.parsers.runnable import tidy
from dynascope.parsers.wrapper import Definition, Wrapper
from dynascope.recording.model import Graph, Kernel, Location, SlowStep, Stage
from dynascope.text.names import identifier

_COLLECTIVE = re.compile(r"torch\.ops\.(_?c10d\w*|_dtensor|symm_mem)\.")
_CPP_BREAKPOINTS = {
    True: "yes, in gdb. The .gdb file beside this one stops here.",
    False: "in gdb, after a capture with debug_kernels=True.",
}
_TRITON_BREAKPOINTS = {
    True: "yes. This kernel runs in Triton's interpreter, where a variable holds a whole block.",
    False: "in Triton's interpreter, after a capture with debug_kernels=True.",
}


@dataclass
class _Lowering:
    graph: Graph
    direction: str
    number: int
    first_stage: int  # The graph's stages before this one belong to other lowerings.

    @property
    def subject(self) -> str:
        return f"the {self.direction} graph of {self.graph.name}"

    def stage(self, kind: str) -> Stage | None:
        stages = self.graph.stages[self.first_stage :]
        return next((s for s in stages if s.kind == kind and s.direction == self.direction), None)

    def locations(self) -> list[Location]:
        stage = self.stage("before_post_grad") or self.stage("post_grad")
        return provenance.innermost_lines(node.stack for node in stage.nodes) if stage else []


class _Lowerings(dict[tuple[str, int], _Lowering]):
    pass


class SourceFiles(dict[tuple[str, int, str], events.Written]):
    """Each kernel's, by graph, lowering and name."""


def begin_lowering(draft: Draft, event: events.LoweringBegan) -> int:
    graph = draft.graphs[event.graph]
    number = int(draft.numbered(f"{{}}.lowering.{graph.name}").partition(".")[0])
    draft.state(_Lowerings)[graph.name, number] = _Lowering(graph, event.direction, number, len(graph.stages))
    return number


def write_lowering(draft: Draft, event: events.LoweringPrinted) -> None:
    lowering = draft.state(_Lowerings)[event.graph, event.lowering]
    graph, text = draft.changing(lowering.graph), event.text
    if event.kind == "runnable":
        text = tidy(text).strip() + "\n"
        if not draft.is_python(text):
            graph.unseen.append(
                f"A runnable script of the {lowering.direction} graph: torch cannot print one."
            )
            return
        what = f"Run this file to compile {lowering.subject} again by itself and call it on made-up inputs."
        suffix, breakpoints = "py", "when run by itself."
    else:
        when = "before" if event.kind == "ir_pre_fusion" else "after"
        what = f"Inductor's loop-level IR for {lowering.subject}, {when} fusion."
        suffix, breakpoints = "txt", "none; it never runs."
    name = f"{graph.name}.{event.kind}.{lowering.number}.{suffix}"
    file = draft.write(
        name, header(what, lowering.locations(), breakpoints) + text, event.kind, graph=graph.name
    )
    if (stage := Stage(event.kind, lowering.direction, file.path)) not in graph.stages:
        graph.stages.append(stage)


def write_code(draft: Draft, event: events.CodeGenerated) -> tuple[events.Written, list[events.DebugBuild]]:
    lowering = draft.state(_Lowerings)[event.graph, event.lowering]
    graph, schedule, wrapper = draft.changing(lowering.graph), event.schedule, Wrapper(event.text)
    for call in schedule.calls if schedule else ():
        # With cpp_wrapper, the kernels are not definitions in Python.
        if schedule and call.callee not in wrapper.definitions and (body := schedule.bodies.get(call.callee)):
            wrapper.definitions[call.callee] = Definition(call.callee.partition("_")[0], body)
    calls = [(call.function, call.callee) for call in schedule.calls] if schedule else wrapper.kernel_calls()
    file = _write_wrapper(draft, lowering, event)
    kernels = _add_kernels(lowering, wrapper, calls, file)
    listed = schedule.collectives if schedule else None
    graph.collectives += (
        [callee for _, callee in calls if _COLLECTIVE.match(callee)] if listed is None else listed
    )
    if schedule:
        post_grad = lowering.stage("post_grad") or Stage("post_grad", lowering.direction)
        provenance.link(graph, post_grad, kernels, schedule.calls)
        buffers.explain_fusion(draft, graph, kernels, schedule)
        graph.memory += filter(None, [buffers.peak(lowering.direction, kernels, schedule)])
    draft.state(slow_steps.LatestKernels)[:] = (
        (found.source, SlowStep("kernel", k.callee, 0, graph.name, next(iter(k.locations), None)))
        for k in kernels
        if (found := wrapper.definitions.get(k.callee))
    )
    builds = _write_sources(draft, lowering, wrapper, kernels, event)
    if schedule and schedule.types:
        fusion.lay_out(draft, graph, lowering.direction, lowering.number, kernels, schedule)
    return file, builds


def _write_wrapper(draft: Draft, lowering: _Lowering, event: events.CodeGenerated) -> events.Written:
    graph, breakpoints = lowering.graph, "yes, in `call`. This is the code that runs on the inductor backend."
    if "torch.cuda._DeviceGuard" in event.text:
        breakpoints = "yes, in `call`, but not while a CUDA graph replays it: a replay runs no Python."
    opening = header(
        f"Inductor's code for {lowering.subject}: its kernels, and `call`, which launches them. "
        "Run this file to time it on made-up inputs.",
        lowering.locations(),
        breakpoints if event.steppable else "none; no running code points at this file.",
    )
    name = f"{graph.name}.kernel_{lowering.number}.py"
    file = draft.write(name, opening + event.text, "output_code", graph=graph.name, steppable=event.steppable)
    graph.stages.append(Stage("output_code", lowering.direction, file.path))
    return events.Written(file.path, opening.count("\n"))


def _add_kernels(
    lowering: _Lowering, wrapper: Wrapper, calls: list[tuple[str, str]], file: events.Written
) -> list[Kernel]:
    graph, direction = lowering.graph, lowering.direction
    uses = Counter(kernel.callee for kernel in graph.kernels if kernel.direction == direction)
    kernels = []
    for function, callee in calls:
        uses[callee] += 1
        definition = wrapper.definitions.get(callee)
        kernels.append(
            Kernel(
                name=callee if uses[callee] == 1 else f"{callee}#{uses[callee]}",
                direction=direction,
                language=definition.language if definition else "extern",
                callee=callee,
                wrapper=file.path,
                wrapper_lines=[line + file.header_lines for line in wrapper.take_call(function, callee)],
            )
        )
    graph.kernels += kernels
    return kernels


def _write_sources(
    draft: Draft, lowering: _Lowering, wrapper: Wrapper, kernels: list[Kernel], event: events.CodeGenerated
) -> list[events.DebugBuild]:
    uses, builds = defaultdict(list), []
    for kernel in kernels:
        found = wrapper.definitions.get(kernel.callee)
        for callee in (found and found.members) or [kernel.callee]:
            uses[callee].append(kernel)
    # A multi-kernel times its members on the device.
    interpreted = event.interpreted and not any(each.members for each in wrapper.definitions.values())
    for callee, definition in wrapper.definitions.items():
        if definition.source:
            places = [place for kernel in uses[callee] for place in kernel.locations]
            debugged = (
                event.debug_kernels if definition.built_alone else interpreted and definition.is_interpretable
            )
            file = _write_source(draft, lowering, callee, definition, places, debugged)
            builds += [events.DebugBuild(callee, definition.source, file, definition.language)] * debugged
            for kernel in uses[callee]:
                kernel.file = kernel.file or file.path
                kernel.variants += [file.path] * (kernel.callee != callee)
            draft.state(SourceFiles)[lowering.graph.name, lowering.number, callee] = file
    return builds


def _write_source(
    draft: Draft,
    lowering: _Lowering,
    callee: str,
    definition: Definition,
    places: list[Location],
    debugged: bool,
) -> events.Written:
    source, suffix = definition.source, definition.suffix
    breakpoints = _CPP_BREAKPOINTS[debugged] if definition.built_alone else "none."
    if definition.is_interpretable:
        breakpoints = _TRITON_BREAKPOINTS[debugged]
    opening = header(f"The source of {callee}, a kernel of {lowering.subject}.", places, breakpoints)
    if suffix != "py":
        opening = "".join(line.replace("#", "//", 1) for line in opening.splitlines(keepends=True))
    elif not draft.is_python(source):
        source = as_comment(source)
    name = f"{lowering.graph.name}.{_file_name(callee, definition.language)}.{lowering.number}.{suffix}"
    file = draft.write(name, opening + source, "kernel_source", graph=lowering.graph.name)
    return events.Written(file.path, opening.count("\n"))


def _file_name(callee: str, language: str) -> str:
    # The prefix keeps a user's own kernel from being taken for another kind of file.
    name = callee if callee.startswith(f"{language}_") else f"{language}_{callee}"
    short = identifier(name)
    return short if short == name else f"{short}_{name.rpartition('_')[2]}"
