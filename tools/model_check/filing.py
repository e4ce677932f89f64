"""Checks that a dump files each artifact under the right graph, by what the artifact holds."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dynascope.recording import Dump
from dynascope.recording.model import Graph, Stage

_GRAPH = re.compile(r"__compiled_fn_\d+")
_INDUCTOR_STAGES = {"post_grad", "output_code"}


def misfiled(dump: Dump) -> Iterator[str]:
    recording = dump.recording
    owners = {file.path: file.graph for file in recording.files if file.kind != "details"}
    for path, owner in owners.items():
        if (named := _GRAPH.match(path)) and named[0] != owner:
            yield f"{path} is filed under {owner or 'no graph'}"
    for compilation in recording.compilations:
        if compilation.transformed:
            called = set(_GRAPH.findall(dump.read_text(compilation.transformed.file) or ""))
            claimed = {graph.name for graph in recording.graphs if graph.compilation == compilation.id}
            if not called == set(compilation.graphs) <= claimed:
                yield f"frame {compilation.id} calls {sorted(called)} but lists {compilation.graphs}"
    for graph in recording.graphs:
        for stage in graph.stages:
            if owners.get(stage.file) != graph.name:
                yield f"{graph.name} lists {stage.file}, which is not its own"
        for check in (_missing_stages, _foreign_nodes, _foreign_backward, _foreign_kernels):
            yield from (f"{graph.name}: {problem}" for problem in check(graph, dump))


def _placeholders(stage: Stage) -> set[str]:
    return {node.name for node in stage.nodes if node.op == "placeholder"}


def _missing_stages(graph: Graph, dump: Dump) -> Iterator[str]:
    yield from graph.unseen
    kinds = [(stage.kind, stage.direction) for stage in graph.stages]
    needed = {("captured", ""), ("forward", "forward")}
    if graph.stage("backward"):
        needed.add(("joint", ""))
    if graph.kernels:
        needed |= {(kind, kernel.direction) for kind in _INDUCTOR_STAGES for kernel in graph.kernels}
    for kind in sorted(needed | set(kinds)):
        if kinds.count(kind) != 1:
            yield f"{kinds.count(kind)} stages {kind}"


def _foreign_nodes(graph: Graph, dump: Dump) -> Iterator[str]:
    """torch hands stacks down the stages, so one that the captured graph lacks is from elsewhere."""
    if not (captured := graph.stage("captured")):
        return
    own = captured.nodes + captured.inner_nodes
    names, lines = {node.name for node in own}, {place for node in own for place in node.stack}
    for stage in graph.stages:
        text = (dump.read_text(stage.file) or "").splitlines()
        for node in stage.nodes:
            if not names.issuperset(node.origins) or (node.stack and lines.isdisjoint(node.stack)):
                yield f"{node.name} in {stage.file} comes from another graph"
                break
            if node.op.startswith("call") and node.name not in "".join(text[node.line - 1 : node.line]):
                yield f"{node.name} is not on line {node.line} of {stage.file}"
                break


def _foreign_backward(graph: Graph, dump: Dump) -> Iterator[str]:
    """A backward graph takes gradients, and what its own forward graph saved."""
    forward, backward = graph.stage("forward"), graph.stage("backward")
    if forward and backward:
        saved = {name for node in forward.nodes if node.op == "output" for name in node.inputs}
        if strange := {name for name in _placeholders(backward) - saved if not name.startswith("tangents")}:
            yield f"the backward graph takes {sorted(strange)}, which the forward graph does not save"


def _foreign_kernels(graph: Graph, dump: Dump) -> Iterator[str]:
    stages = {stage.file: stage for stage in graph.stages}
    for kernel in graph.kernels:
        wrapper = (dump.read_text(kernel.wrapper) or "").splitlines()
        call = "".join(line for number, line in enumerate(wrapper, 1) if number in kernel.wrapper_lines)
        if kernel.wrapper not in stages or kernel.callee.removeprefix("aten") not in call:
            yield f"{kernel.wrapper} does not call {kernel.name} on lines {kernel.wrapper_lines}"
        known = {node.name for node in stages[kernel.stage].nodes} if kernel.stage in stages else set()
        if not known.issuperset(kernel.nodes):
            yield f"{kernel.name} fuses nodes that {kernel.stage} lacks"
    for stage in graph.stages:
        source = graph.stage("post_grad", stage.direction)
        if stage.kind == "output_code" and source:
            unpacked = re.findall(r"^\s+([\w, ]+) = args$", dump.read_text(stage.file) or "", re.MULTILINE)
            if set(re.findall(r"\w+", "".join(unpacked[-1:]))) != _placeholders(source):
                yield f"{stage.file} does not take the inputs of {source.file}"
