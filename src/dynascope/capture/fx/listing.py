"""Writes an FX graph as Python with shapes and the user's lines, and describes its nodes."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import GraphModule
from torch.fx._lazy_graph_module import _LazyGraphModule

from dynascope.builder.headers import as_comment, describe, header, try_compile
from dynascope.capture.debugger.stepping import adopt_lines
from dynascope.capture.fx.nodes import annotation, describe_nodes
from dynascope.capture.sources import outside_torch
from dynascope.recording.model import Graph, Location, Stage
from dynascope.text.names import identifier

if TYPE_CHECKING:
    from dynascope.capture.session import Session

_ONLY_ON_AOT_EAGER = 'none here. With backend="aot_eager", this graph takes them'
_MEANINGS = {
    "captured": ("The graph that Dynamo captured", 'none here. With backend="eager", this graph takes them.'),
    "backend": ("The graph that the backend made of the captured one", "none."),
    "joint": ("The forward and backward passes as one graph, before they are split", "none; it never runs."),
    "forward": ("The forward graph, in ATen operators", f"{_ONLY_ON_AOT_EAGER}."),
    "backward": (
        "The backward graph, in ATen operators",
        f"{_ONLY_ON_AOT_EAGER}, if backward() is called in the block.",
    ),
    "before_post_grad": ("The {} graph before Inductor's passes", "none; it never runs."),
    "post_grad": ("The {} graph after Inductor's passes", "none; it never runs. Its kernel file takes them."),
}
_IMPORT = "import torch"
# A node's name is assigned first on its line or, for `x += y` and `x[i] = y`, just after that statement.
_ASSIGNMENT = re.compile(r"(    (?:[^;]+;  )??)(\w+)(?: ?: [^=]+)? = ")
_UNPACKING = re.compile(r"    ((?:\w+, )+)= ")


@dataclass
class _Listing:
    """A graph module and the graph modules inside it, as one function each."""

    lines: list[str] = field(default_factory=lambda: [_IMPORT])
    modules: dict[str, Any] = field(default_factory=dict)
    node_lines: dict[str, int] = field(default_factory=dict)  # Of the outermost graph, from 1.
    locations: list[Location] = field(default_factory=list)


def write_stage(session: Session, graph: Graph, gm: Any, kind: str, direction: str, label: str) -> Stage:
    """Write `<graph>.<label>.<n>.py` and add the stage, with its nodes, to `graph`."""
    stage = Stage(kind, direction, session.writer.place(session.numbered(f"{graph.name}.{label}.{{}}.py")))
    _write(session, graph, stage, gm, live=False)
    graph.stages.append(stage)
    return stage


def write_printed_stage(
    session: Session, graph: Graph, text: str, kind: str, direction: str, label: str
) -> Stage:
    """Like `write_stage`, for a graph of which torch's cache has kept only the text."""
    text = re.sub(r"(?m)^( *class )<(\w+)>", r"\1_\2", text) + "\n"
    what, breakpoints = _meaning(graph, kind, direction)
    content = header(f"{what} It came from torch's cache, as text.", [], breakpoints)
    content += f"import torch\n\n\n{text}" if try_compile(text) else as_comment(text)
    file = session.write(session.numbered(f"{graph.name}.{label}.{{}}.py"), content, kind, graph=graph)
    graph.stages.append(Stage(kind, direction, file.path))
    return graph.stages[-1]


def make_steppable(session: Session, graph: Graph, stage: Stage, gm: Any) -> bool:
    """Write the stage's file again from `gm`, which the program is going to run, and point `gm` at it."""
    if not session.takes_breakpoints:
        return False
    _LazyGraphModule.force_recompile(gm)
    listing, module = _write(session, graph, stage, gm, live=True)
    functions = {c.co_name: c for c in module.co_consts if isinstance(c, CodeType)} if module else {}
    if "forward" not in functions or not adopt_lines(type(gm).forward, functions["forward"]):
        _write(session, graph, stage, gm, live=False)
        return False
    for name, inner in list(listing.modules.items())[1:]:
        _LazyGraphModule.force_recompile(inner)
        adopt_lines(type(inner).forward, functions[name])
    return True


def _meaning(graph: Graph, kind: str, direction: str) -> tuple[str, str]:
    what, breakpoints = _MEANINGS.get(kind, (f"The {{}} graph at the stage {kind}", "none."))
    return f"{what.format(direction)} ({graph.name}, backend {graph.backend or 'unknown'}).", breakpoints


def _write(
    session: Session, graph: Graph, stage: Stage, gm: Any, *, live: bool
) -> tuple[_Listing, CodeType | None]:
    listing = _Listing()
    _add_function(session, listing, gm, "forward")
    what, breakpoints = _meaning(graph, stage.kind, stage.direction)
    if live:
        breakpoints = f"yes, this is the code that runs on the {graph.backend} backend."
    opening, body = header(what, listing.locations, breakpoints), "\n".join(listing.lines) + "\n"
    # Without the import, as torch compiles it: CPython calls an imported name's methods differently.
    module = try_compile(opening + body.removeprefix(_IMPORT), str(session.root / stage.file))
    session.write(
        stage.file, opening + (body if module else as_comment(body)), stage.kind, graph=graph, steppable=live
    )
    stage.nodes = describe_nodes(session, graph, gm, stage.kind)
    for node in stage.nodes:
        line = listing.node_lines.get(node.name)
        node.line = opening.count("\n") + line if line else 0
    if stage.kind == "captured":
        stage.inner_nodes = [
            replace(node, name=f"{name}.{node.name}", inputs=[f"{name}.{each}" for each in node.inputs])
            for name, inner in list(listing.modules.items())[1:]
            for node in describe_nodes(session, graph, inner, stage.kind)
        ]
    return listing, module


def _add_function(session: Session, listing: _Listing, gm: Any, name: str) -> None:
    nodes = {node.name: node for node in gm.graph.nodes}
    node_lines = listing.node_lines if not listing.modules else {}
    listing.modules[name] = gm
    lines, previous = listing.lines, None
    lines += ["", ""]
    for line in session.shorten(gm.graph.python_code(root_module="self").src).split("\n"):
        if line.startswith("def forward("):
            for text, node in _signature(line.replace("forward", name, 1), nodes):
                lines.append(text)
                if node:
                    node_lines[node.name] = len(lines)
        elif line.startswith("    return"):
            lines.append(line)
            node_lines.update({n.name: len(lines) for n in gm.graph.find_nodes(op="output")})
        elif match := _UNPACKING.match(line):  # The inputs of a graph that takes them as a tree.
            for node in filter(None, map(nodes.get, match[1].split(", "))):
                lines.append(f"    {node.name}{annotation(node) or ': object'}")
                node_lines[node.name] = len(lines)
            lines.append(line)
        elif (match := _ASSIGNMENT.match(line)) and (node := nodes.get(match[2])):
            place = outside_torch(session.parse_stack(node.meta.get("stack_trace")))
            if place and place != previous and node.op != "placeholder":
                lines += ["", f"    # {describe(place)}"]
                listing.locations.append(previous := place)
            lines.append(f"{match[1]}{match[2]}{annotation(node)} = {line[match.end() :]}")
            node_lines[node.name] = len(lines)
        elif line.strip():
            lines.append(line)
    for attribute, inner in gm.named_children():
        if isinstance(inner, GraphModule):
            inner_name = identifier(attribute if name == "forward" else f"{name}_{attribute}")
            _add_function(session, listing, inner, inner_name)


def _signature(line: str, nodes: dict[str, Any]) -> list[tuple[str, torch.fx.Node | None]]:
    """The `def` line with each parameter on a line of its own."""
    try:
        definition: Any = ast.parse(f"{line} ...").body[0]
    except SyntaxError:
        return [(line, None)]
    parameters = definition.args
    if parameters.defaults or parameters.vararg or parameters.kwarg or parameters.kwonlyargs:
        return [(line, None)]
    inputs = {node.target: node for node in nodes.values() if node.op == "placeholder"}
    lines = [(f"def {definition.name}(", None)]
    for parameter in parameters.args:
        node = inputs.get(parameter.arg)
        lines.append((f"    {parameter.arg}{annotation(node) if node else ''},", node))
    return [*lines, ("):", None)]
