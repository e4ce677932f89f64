"""Prints an FX graph as Python, with shapes and the user's lines."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule

from dynascope.capture.fx.nodes import annotation
from dynascope.capture.session import Session
from dynascope.recording.model import Location
from dynascope.recording.stacks import outside_torch
from dynascope.text.names import identifier
from dynascope.text.syntax import try_parse

IMPORT = "import torch"
# A node's name is assigned first on its line or, for `x += y` and `x[i] = y`, just after that statement.
_ASSIGNMENT = re.compile(r"(    (?:[^;]+;  )??)(\w+)(?: ?: [^=]+)? = ")
_UNPACKING = re.compile(r"    ((?:\w+, )+)= ")


@dataclass
class Listing:
    """A graph module and the graph modules inside it, as one function each."""

    lines: list[str] = field(default_factory=lambda: [IMPORT])
    modules: dict[str, Any] = field(default_factory=dict)
    node_lines: dict[str, int] = field(default_factory=dict)  # Of the outermost graph, from 1.
    locations: list[Location] = field(default_factory=list)


def list_graph(session: Session, gm: Any, source: str | None = None) -> Listing:
    """`source` is the outermost graph's code, if it is not to be generated here."""
    listing = Listing()
    _add_function(session, listing, gm, "forward", source)
    return listing


def _add_function(session: Session, listing: Listing, gm: Any, name: str, source: str | None = None) -> None:
    nodes = {node.name: node for node in gm.graph.nodes}
    node_lines = listing.node_lines if not listing.modules else {}
    listing.modules[name] = gm
    lines, previous = listing.lines, None
    lines += ["", ""]
    for line in session.shorten(source or gm.graph.python_code(root_module="self").src).split("\n"):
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
                lines += ["", f"    # {session.draft.quote(place)}"]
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
    if (module := try_parse(f"{line} ...")) is None:
        return [(line, None)]
    definition = module.body[0]
    parameters = definition.args
    if parameters.defaults or parameters.vararg or parameters.kwarg or parameters.kwonlyargs:
        return [(line, None)]
    inputs = {node.target: node for node in nodes.values() if node.op == "placeholder"}
    lines = [(f"def {definition.name}(", None)]
    for parameter in parameters.args:
        node = inputs.get(parameter.arg)
        lines.append((f"    {parameter.arg}{annotation(node) if node else ''},", node))
    return [*lines, ("):", None)]
