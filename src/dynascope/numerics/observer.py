"""Runs the numerics checks during a capture, and files what they find."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dynascope.builder import events
from dynascope.builder.headers import comment
from dynascope.capture.observer import Observer
from dynascope.numerics.text import summary_lines
from dynascope.recording.model import Finding, Graph, Location, NumericsCheck
from dynascope.recording.stacks import outside_torch
from dynascope.torch_internals.hiding import hide_our_code

if TYPE_CHECKING:
    from dynascope.numerics.code import Site
    from dynascope.numerics.discovery import Discovery
    from dynascope.numerics.watch import Host

_MOST_PLACES = 12


class Numerics(Observer):
    host: Host | None = None

    def start(self) -> None:
        self._before = self.so_far()
        if self.session.options.numerics:
            self.host = self.session.undo.enter_context(self.checking())

    @contextmanager
    def checking(self) -> Iterator[Host]:
        from dynascope.numerics.attaching import watching
        from dynascope.numerics.recompiler import Recompiler
        from dynascope.numerics.watch import Host

        session = self.session
        host = Host(
            session.options.numerics_calls,
            Recompiler(),
            guard=lambda: session.attempt("checking a graph's numbers"),
            report=self.report,
            register=lambda check: session.emit(events.CheckBegan(check)),
            untimed=lambda: session.untimed(),
        )
        with watching(session, host):
            hide_our_code()
            yield host

    def summary(self) -> list[str]:
        findings, lesser, checks = self.since(self._before)
        return summary_lines(findings, lesser, checks, self.session.root) if self.host or findings else []

    def so_far(self) -> tuple[int, int, int]:
        recording = self.session.recording
        return len(recording.findings), len(recording.lesser_findings), len(recording.checks)

    def since(self, marks: tuple[int, int, int]) -> tuple[list[Finding], list[Finding], list[NumericsCheck]]:
        recording = self.session.recording
        return (
            recording.findings[marks[0] :],
            recording.lesser_findings[marks[1] :],
            recording.checks[marks[2] :],
        )

    def report(self, found: Discovery, check: NumericsCheck, call: int) -> Finding:
        session = self.session
        with session.lock:
            graph = session.recording.graph(check.graph)
            finding = Finding(found.kind, found.message, check.graph, check.direction, found.stage, call)
            finding.operators, finding.inputs = found.operators, found.inputs
            finding.details, finding.transform, finding.lesser = (
                list(found.details),
                found.transform,
                found.lesser,
            )
            self._place(finding, found, graph)
            session.emit(events.FindingMade(finding))
            if found.reproducer:
                self._write_reproducer(finding, found, graph)
            session.save()  # A job that has gone to NaN is often killed next.
        return finding

    def _line(self, site: Site) -> Location | None:
        return outside_torch(self.session.parse_stack(site.stack_trace))

    def _place(self, finding: Finding, found: Discovery, graph: Graph | None) -> None:
        sites = [site for site in found.sites or found.compiled_sites if self._line(site)]
        lines = dict.fromkeys(filter(None, map(self._line, sites)))
        finding.locations = list(lines)[:_MOST_PLACES]
        finding.stack = self.session.parse_stack(sites[0].stack_trace) if sites else []
        if found.cause:
            operator, line = found.cause[0], self._line(found.cause[1])
            finding.details.insert(
                0, f"The infinity among its inputs came from {operator}{f' at {line}' if line else ''}."
            )
            finding.locations += [line] if line and line not in finding.locations else []
        if code := found.definition:
            line = self.session.locate(code.co_filename, code.co_firstlineno, code.co_name)
            finding.details.append(f"The pass is defined at {line}.")
        if sites and sites[0].module:
            finding.details.insert(0, f"It is in the module {sites[0].module}.")
        if graph is None:
            return
        kernels = (name for site in found.compiled_sites or sites for name in self._kernels(graph, site))
        finding.kernels = list(dict.fromkeys(kernels))[:_MOST_PLACES]
        if not sites:
            compilation = self.session.recording.compilation(graph.compilation)
            function = compilation and self.session.recording.function(compilation.function)
            finding.locations = [function.location] if function and function.location else []

    def _kernels(self, graph: Graph, site: Site) -> list[str]:
        """Those that hold the node; if a pass replaced it, those that hold its line in the same module."""
        line = self._line(site)
        kernels = [k for k in graph.kernels if k.direction == site.direction]
        on_line = [k for k in kernels if line is None or line in k.locations]
        holding = [k for k in on_line if site.node in k.nodes]
        if holding or line is None:
            return [k.name for k in holding]
        own = {
            (stage.file, node.name)
            for stage in graph.stages
            for node in stage.nodes
            if node.module == site.module and line in node.stack
        }
        in_module = [k for k in on_line if any((k.stage, name) in own for name in k.nodes)]
        return [k.name for k in in_module or on_line]

    def _write_reproducer(self, finding: Finding, found: Discovery, graph: Graph | None) -> None:
        assert found.reproducer
        stem = self.session.numbered(f"findings/{finding.graph or 'call'}.{finding.kind}.{{}}")
        name = graph.name if graph else ""

        def save(ending: str, content: str | bytes) -> str:
            kind = "reproducer" if ending == "py" else "reproducer_part"
            return self.session.emit(events.FileMade(f"{stem}.{ending}", content, kind, graph=name)).path

        header = comment("Reproduces a finding of dynascope's numerics checks.") + "#\n"
        header += (
            "".join(
                comment(text) for text in [finding.message, *map(self.session.draft.quote, finding.locations)]
            )
            + "#\n"
        )
        try:
            script = found.reproducer.script(header, finding.kind, lambda *file: save(*file).split("/")[-1])
        except (ValueError, SyntaxError) as error:
            finding.details.append(f"It has no reproducer: {error}.")
        else:
            finding.reproducer = save("py", script)
