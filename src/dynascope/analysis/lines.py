"""What became of a line of the program, and which lines a kernel came from."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from dynascope.analysis.breaks import BreakGroup, group_breaks
from dynascope.analysis.costs import Cost, function_costs
from dynascope.analysis.fusion import UnfusedAnswer, unfused
from dynascope.analysis.graphs import describe_values, is_operator, operator_name
from dynascope.analysis.parts import Part
from dynascope.analysis.passes import PassAnswer, passes_at
from dynascope.analysis.places import Place, path_parts
from dynascope.analysis.recompiles import RecompileGroup, group_recompiles
from dynascope.analysis.resources import memory_at
from dynascope.recording import Location
from dynascope.recording.model import Graph, Kernel, Node
from dynascope.text.terminal import short_time


class QueryError(Exception):
    """The dump has no such line or kernel. The message says what it does have."""


@dataclass
class NodeAnswer:
    name: str
    operator: str
    values: str  # Such as "float32[4, 8]".
    place: Place | None  # The innermost line, which for a call lies in the function called.


@dataclass
class KernelAnswer:
    name: str
    graph: str
    direction: str
    language: str
    file: str
    operators: list[str]
    places: list[Place]  # Every line that it computes.
    loops: int  # A C++ kernel may run several loop nests, one after another.
    fused: list[Place]  # For a line: the other lines that share a loop nest with it.
    nodes: list[NodeAnswer]  # For a line, those that came from it.
    unfused: list[UnfusedAnswer]


@dataclass
class GraphAnswer:
    graph: str
    function: str
    backend: str
    nodes: list[NodeAnswer]
    kernels: list[KernelAnswer]
    unseen: list[str]
    passes: list[PassAnswer]  # Those that rewrote the line's nodes, if passes were recorded.
    memory: list[str]  # What the line's tensors take up.


@dataclass
class LineAnswer:
    place: Place
    graphs: list[GraphAnswer]
    breaks: list[BreakGroup]
    recompiles: list[RecompileGroup]
    guards: list[str]  # Those that the line created.
    skipped: list[str]  # Why the function around it ran eagerly, if it did.
    nearest: list[Place]  # If it is in no graph: the closest lines that are.
    time: list[str]  # From a profile.
    findings: list[str]  # Of the numerics checks.


def explain_line(part: Part, file: str, line: int) -> LineAnswer:
    file = _find_file(part, file)
    is_partial = any(source.partial for source in part.recording.sources if source.file == file)
    length = 0 if is_partial else len(part.dump.source_lines(file))
    if line < 1 or 0 < length < line:
        raise QueryError(
            f"{part.places.name(file)} has no line {line}" + (f": it has {length}" * bool(length))
        )

    def here(location: Location | Place | None) -> bool:
        return location is not None and (location.file, location.line) == (file, line)

    graphs = []
    for graph in part.recording.graphs:
        nodes = [node for node in _captured(graph) if any(map(here, node.stack))]
        names = {(p.direction, name) for p in graph.provenance if here(p.location) for name in p.kernels}
        kernels = [k for k in graph.kernels if (k.direction, k.name) in names or any(map(here, k.locations))]
        if nodes or kernels:
            graphs.append(
                GraphAnswer(
                    graph=graph.name,
                    function=part.name(part.function_of(graph).id),
                    backend=graph.backend,
                    nodes=[_node(part, node) for node in nodes],
                    kernels=[_kernel(part, graph, kernel, here) for kernel in kernels],
                    unseen=graph.unseen,
                    passes=list(passes_at(part, graph, here)),
                    memory=memory_at(part, graph, here),
                )
            )
    guards = (g.code for c in part.recording.compilations for g in c.guards if here(g.location))
    return LineAnswer(
        place=part.places.at(Location(file, line)),
        graphs=graphs,
        breaks=[group for group in group_breaks([part]) if any(map(here, [group.place, *group.path]))],
        recompiles=[g for g in group_recompiles([part]) if here(g.place) or here(g.caller)],
        guards=list(dict.fromkeys(guards)),
        skipped=list(dict.fromkeys(_skipped(part, file, line))),
        nearest=[] if graphs else _nearest(part, file, line),
        time=list(_time(part, here)),
        findings=[
            "lesser difference: " * finding.lesser + finding.message
            for finding in (*part.recording.findings, *part.recording.lesser_findings)
            if any(map(here, [*finding.locations, *finding.stack]))
        ],
    )


def _time(part: Part, here: Callable[[Location | Place | None], bool]) -> Iterator[str]:
    for profile, function in zip(part.recording.profiles, function_costs([part]), strict=False):
        kernels = sum(spent.seconds for spent in profile.parts if any(map(here, spent.locations)))
        costs = [cost for cost in function.parts if here(cost.place)]
        for cost in costs + [Cost("kernel", "the kernels that compute it", kernels)] * bool(kernels):
            each = short_time(cost.seconds / max(function.calls, 1))
            share = cost.seconds / function.seconds
            yield f"{cost.what}: {each} a call, {share:.0%} of {function.function}'s time"


def explain_kernel(part: Part, name: str) -> list[KernelAnswer]:
    """Every call of the kernel that has this name, or this file."""
    found = []
    for graph in part.recording.graphs:
        for kernel in graph.kernels:
            file = PurePosixPath(kernel.file).name
            spellings = (kernel.name, kernel.callee, f"{graph.name}.{kernel.name}", file)
            if name in filter(None, spellings) or (file and path_parts(name)[-1:] == (file,)):
                found.append(_kernel(part, graph, kernel, None))
    if found:
        return found
    known = list(dict.fromkeys(k.callee or k.name for g in part.recording.graphs for k in g.kernels))
    if not known:
        raise QueryError(f"{name} is not FILE:LINE, and the dump has no kernels: only Inductor makes them")
    close = [each for each in known if name in each] or difflib.get_close_matches(name[:200], known) or known
    raise QueryError(f"{name} is neither FILE:LINE nor a kernel of the dump; it has {', '.join(close[:5])}")


def _captured(graph: Graph) -> list[Node]:
    stage = graph.stage("captured")
    return [node for node in (*stage.nodes, *stage.inner_nodes) if is_operator(node)] if stage else []


def _find_file(part: Part, wanted: str) -> str:
    """The file whose path ends most like `wanted`, which may be its path on another machine."""
    files = {source.file for source in part.recording.sources}
    files.update(function.location.file for function in part.recording.functions if function.location)
    files.update(at.file for graph in part.recording.graphs for node in _captured(graph) for at in node.stack)
    if wanted in files:
        return wanted
    parts = path_parts(wanted)
    for start in range(len(parts)):
        matches = sorted(file for file in files if path_parts(file)[start - len(parts) :] == parts[start:])
        library = {source.file for source in part.recording.sources if source.library}
        matches = [file for file in matches if file not in library] or matches
        if len(matches) > 1:
            raise QueryError(f"{wanted} could be any of {', '.join(matches[:5])}: give more of the path")
        if matches:
            return matches[0]
    names = sorted({part.places.name(file) for file in files}, key=lambda name: (name.count("/"), name))
    raise QueryError(
        f"no compiled code comes from {wanted}; the dump knows {', '.join(names[:8]) or 'no file'}"
    )


def _skipped(part: Part, file: str, line: int) -> Iterator[str]:
    ends = {function.location: function.last_line for function in part.recording.functions}
    for skip in part.recording.skips:
        start = skip.location
        if start and start.file == file and start.line <= line <= max(ends.get(start, 0), start.line):
            yield f"{part.skipped_name(skip)}: {skip.reason}"


def _nearest(part: Part, file: str, line: int) -> list[Place]:
    stacks = (node.stack for graph in part.recording.graphs for node in _captured(graph))
    lines = {location.line for stack in stacks for location in stack if location.file == file}
    closest = sorted(lines, key=lambda other: (abs(other - line), other))[:2]
    return [part.places.at(Location(file, other)) for other in sorted(closest)]


def _node(part: Part, node: Node) -> NodeAnswer:
    place = part.places.maybe(part.innermost(node.stack))
    return NodeAnswer(node.name, operator_name(node.target), describe_values(node), place)


def _kernel(
    part: Part, graph: Graph, kernel: Kernel, here: Callable[[Location], bool] | None
) -> KernelAnswer:
    """`here` picks out the line that was asked about, if one was."""
    by_name = {
        node.name: node for stage in graph.stages if stage.file == kernel.stage for node in stage.nodes
    }
    nodes = [by_name[name] for name in kernel.nodes if name in by_name]
    fused: list[Location | None] = []
    if here:
        nodes = [node for node in nodes if any(map(here, node.stack))]
        own = {node.name for node in nodes}
        loops = [loop for loop in kernel.loops or [kernel.nodes] if own.intersection(loop)]
        others = [by_name[name] for loop in loops for name in loop if name in by_name and name not in own]
        fused = [part.innermost(node.stack) for node in others]
    return KernelAnswer(
        name=kernel.name,
        graph=graph.name,
        direction=kernel.direction,
        language=kernel.language,
        file=kernel.file,
        operators=[operator_name(operator) for operator in kernel.operators],
        places=_in_order(part, kernel.locations),
        loops=len(kernel.loops) or 1,
        fused=_in_order(part, filter(None, fused)),
        nodes=[_node(part, node) for node in nodes],
        unfused=unfused(part, kernel, {node.name for node in nodes} if here and nodes else None),
    )


def _in_order(part: Part, locations: Iterable[Location]) -> list[Place]:
    return sorted(part.places.each(locations), key=lambda place: (place.name, place.line))
