"""The files of one graph's trip through Inductor, in one direction."""

from __future__ import annotations

import os
from collections import Counter, defaultdict, deque
from types import FunctionType
from typing import TYPE_CHECKING, Any

from dynascope.builder import graphviz
from dynascope.builder.headers import as_comment, header, try_compile
from dynascope.capture.debugger.stepping import relocate
from dynascope.capture.fx.listing import write_printed_stage, write_stage
from dynascope.capture.inductor import fusion, gdb, provenance, runnable
from dynascope.capture.inductor.ir_text import IrPrinter
from dynascope.capture.inductor.schedule import Schedule
from dynascope.parsers.wrapper import Definition, Wrapper
from dynascope.recording.model import Graph, Kernel, Location, Stage
from dynascope.text.names import identifier

if TYPE_CHECKING:
    from dynascope.capture.session import Session

_CPP_BREAKPOINTS = {
    True: "yes, in gdb. The .gdb file beside this one stops here.",
    False: "in gdb, after a capture with debug_kernels=True.",
}


class Unit:
    def __init__(self, session: Session, graph: Graph, direction: str) -> None:
        self.session, self.graph, self.direction = session, graph, direction
        self.schedule = Schedule()
        self.wrapper: Stage | None = None
        self._number = session.numbered(f"{graph.name}.unit.{{}}").rpartition(".")[2]
        self._subject = f"the {direction} graph of {graph.name}"
        self._post_grad: Stage | None = None
        self._locations: list[Location] = []
        self._ir: defaultdict[str, str] = defaultdict(str)
        self._print_ir = IrPrinter()
        self._header_lines = 0
        self._debug_sources: defaultdict[str, deque[str]] = defaultdict(deque)

    def write_input(self, gm: Any) -> None:
        stage = write_stage(
            self.session, self.graph, gm, "before_post_grad", self.direction, "BEFORE_POST_GRAD"
        )
        self._locations = provenance.innermost_lines(node.stack for node in stage.nodes)

    def write_post_grad(self, gm: Any) -> None:
        self._post_grad = write_stage(
            self.session, self.graph, gm, "post_grad", self.direction, "AFTER_POST_GRAD"
        )

    def write_runnable(self, script: str) -> None:
        script = self.session.shorten(runnable.tidy(script)).strip() + "\n"
        if try_compile(script) is None:
            self.graph.unseen.append(
                f"A runnable script of the {self.direction} graph: torch cannot print one."
            )
            return
        what = f"Run this file to compile {self._subject} again by itself and call it on made-up inputs."
        self._write("runnable", "py", header(what, self._locations, "when run by itself.") + script)

    def write_ir(self, kind: str, nodes: list[Any]) -> None:
        """Each subgraph has a scheduler of its own, and adds to the same file."""
        self._ir[kind] += self.session.shorten(self._print_ir(nodes))
        when = "before" if kind == "ir_pre_fusion" else "after"
        what = f"Inductor's loop-level IR for {self._subject}, {when} fusion."
        self._write(kind, "txt", header(what, self._locations, "none; it never runs.") + self._ir[kind])

    def restart_schedule(self) -> None:
        self.schedule = Schedule()
        self._ir.clear()

    def write_scheduled_code(self, text: str) -> None:
        assert self._post_grad is not None
        self.schedule.close()
        calls = self.schedule.calls
        wrapper = Wrapper(text)
        for call in calls:  # With cpp_wrapper, the kernels are not definitions in Python.
            if call.callee not in wrapper.definitions and (body := self.schedule.bodies.get(call.callee)):
                wrapper.definitions[call.callee] = Definition(call.callee.partition("_")[0], body)
        kernels = self._write_wrapper(text, wrapper, [(call.function, call.callee) for call in calls])
        provenance.link(self.session, self.graph, self._post_grad, kernels, calls)
        self._write_sources(wrapper, kernels)
        try:
            (picture,) = graphviz.render(
                [fusion.describe(f"Fusion in {self._subject}", kernels, self.schedule)]
            )
        except graphviz.LayoutError as error:
            self.graph.unseen.append(f"The picture of the {self.direction} graph's fusion: {error}.")
        else:
            self._write("fusion", "svg", picture)

    def write_finished(self, compiled: Any, cause: str) -> None:
        """What is left to see of a graph that was not compiled here."""
        if text := getattr(compiled, "inductor_post_grad_graph_str", ""):
            write_printed_stage(
                self.session, self.graph, text, "post_grad", self.direction, "AFTER_POST_GRAD"
            )
        if text := getattr(compiled, "runnable_graph_str", ""):
            self.write_runnable(text)
        wrapper = Wrapper(compiled.source_code)
        self._write_sources(
            wrapper, self._write_wrapper(compiled.source_code, wrapper, wrapper.kernel_calls())
        )
        self.graph.unseen.append(
            f"The {self.direction} graph before Inductor's passes, its IR, fusion and provenance: {cause}."
        )

    def take_breakpoints(self, call: Any) -> None:
        """Point the functions of the loaded wrapper, whose entry is `call`, at the dump's copy."""
        namespace = getattr(call, "__globals__", {})
        assert self.wrapper is not None
        for function in [getattr(call, "__func__", call), *namespace.values()]:
            if isinstance(function, FunctionType) and function.__globals__ is namespace:
                relocate(function, self.session.root / self.wrapper.file, self._header_lines)

    def debug_source(self, source: str) -> str | None:
        """What to build in place of the next kernel with this source, if it gets a debug build."""
        waiting = self._debug_sources[source]
        return waiting.popleft() if waiting else None

    def _write(self, kind: str, suffix: str, content: str) -> None:
        name = f"{self.graph.name}.{kind}.{self._number}.{suffix}"
        stage = Stage(kind, self.direction, self.session.write(name, content, kind, graph=self.graph).path)
        if stage not in self.graph.stages:
            self.graph.stages.append(stage)

    def _write_wrapper(self, text: str, wrapper: Wrapper, calls: list[tuple[str, str]]) -> list[Kernel]:
        opening = header(
            f"Inductor's code for {self._subject}: its kernels, and `call`, which launches them. "
            "Run this file to time it on made-up inputs.",
            self._locations,
            "yes, in `call`. This is the code that runs on the inductor backend.",
        )
        shift = self._header_lines = opening.count("\n")
        name = f"{self.graph.name}.kernel_{self._number}.py"
        file = self.session.write(name, opening + text, "output_code", graph=self.graph, steppable=True)
        self.wrapper = Stage("output_code", self.direction, file.path)
        self.graph.stages.append(self.wrapper)

        uses = Counter(kernel.callee for kernel in self.graph.kernels if kernel.direction == self.direction)
        kernels = []
        for function, callee in calls:
            uses[callee] += 1
            definition = wrapper.definitions.get(callee)
            kernels.append(
                Kernel(
                    name=callee if uses[callee] == 1 else f"{callee}#{uses[callee]}",
                    direction=self.direction,
                    language=definition.language if definition else "extern",
                    callee=callee,
                    wrapper=file.path,
                    wrapper_lines=[line + shift for line in wrapper.take_call(function, callee)],
                )
            )
        self.graph.kernels += kernels
        return kernels

    def _write_sources(self, wrapper: Wrapper, kernels: list[Kernel]) -> None:
        uses = defaultdict(list)
        for kernel in kernels:
            uses[kernel.callee].append(kernel)
        for callee, definition in wrapper.definitions.items():
            if definition.source:
                places = [place for kernel in uses[callee] for place in kernel.locations]
                path = self._write_source(callee, definition, places)
                for kernel in uses[callee]:
                    kernel.file = path

    def _write_source(self, callee: str, definition: Definition, places: list[Location]) -> str:
        session, source, suffix = self.session, definition.source, definition.suffix
        debugged = definition.built_alone and session.options.debug_kernels and session.takes_breakpoints
        breakpoints = _CPP_BREAKPOINTS[debugged] if definition.built_alone else "none."
        opening = header(f"The source of {callee}, a kernel of {self._subject}.", places, breakpoints)
        if suffix != "py":
            opening = "".join(line.replace("#", "//", 1) for line in opening.splitlines(keepends=True))
        elif try_compile(source) is None:
            source = as_comment(source)
        stem = f"{self.graph.name}.{_file_name(callee, definition.language)}.{self._number}"
        path = session.write(f"{stem}.{suffix}", opening + source, "kernel_source", graph=self.graph).path
        if debugged:
            script = gdb.script(callee, os.path.basename(path), opening + source)
            session.write(f"{stem}.gdb", script, "gdb_script", graph=self.graph)
            first_line = opening.count("\n") + 1
            self._debug_sources[source].append(gdb.attributed_to(source, session.root / path, first_line))
        return path


def _file_name(callee: str, language: str) -> str:
    # The prefix keeps a user's own kernel from being taken for another kind of file.
    name = callee if callee.startswith(f"{language}_") else f"{language}_{callee}"
    short = identifier(name)
    return short if short == name else f"{short}_{name.rpartition('_')[2]}"
