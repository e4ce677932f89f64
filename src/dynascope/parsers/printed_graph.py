"""An FX graph's nodes, from the text that torch prints of it."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache

from dynascope import _core
from dynascope.recording.model import Location, Node, TensorInfo

_TENSOR = re.compile(
    r"(?:\w+\()?(?P<dtype>\w+)\[(?P<shape>[^\]]*)\](?:\[(?P<stride>[^\]]*)\])?(?P<device>[\w:]*)"
)
_SIZE = re.compile(r"(?:[^,(]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|\()+")  # Such as Max(1, s0).
_DTYPE = re.compile(r"(bf|f|i|u|c)(\d+?)(e\dm\d\w*)?")
_FAMILIES = {"bf": "bfloat", "f": "float", "i": "int", "u": "uint", "c": "complex"}

Locate = Callable[[Location, str], Location | None]
"""Given a comment's place and the line that it quotes, the place that its nodes get."""


def read_nodes(text: str, locate: Locate) -> tuple[list[Node], list[Node]]:
    """The nodes of the graph, and those of its subgraphs as "subgraph.node". Equal stacks are one list."""
    rows, comments = _core.parse_graph(text)
    places = ((comment, locate(Location(*comment[:3]), comment[3])) for comment in dict.fromkeys(comments))
    shared = {comment: [place] if place else [] for comment, place in places}
    stacks, nowhere = [shared[comment] for comment in comments], list[Location]()
    nodes: list[Node] = []
    inner: list[Node] = []
    for name, op, target, inputs, arguments, annotation, comment, line, subgraph in rows:
        stack = nowhere if comment is None else stacks[comment]
        node = Node(name, op, target, inputs, _values(annotation), stack, "", line, arguments)
        if subgraph:
            node.name, node.inputs = f"{subgraph}.{name}", [f"{subgraph}.{each}" for each in inputs]
        (inner if subgraph else nodes).append(node)
    return nodes, inner


@lru_cache(maxsize=4096)
def _values(annotation: str) -> list[TensorInfo]:
    """For `f32[4, s0][s0, 1]cuda:0`. Nodes with one annotation share the list."""
    match = _TENSOR.match(annotation)
    if not match or annotation.startswith("Sym("):
        return []
    shape, stride = (list(map(str.strip, _SIZE.findall(match[part] or ""))) for part in ("shape", "stride"))
    return [TensorInfo(shape, _dtype(match["dtype"]), match["device"], stride)]


def _dtype(short: str) -> str:
    if match := _DTYPE.fullmatch(short):
        return _FAMILIES[match[1]] + match[2] + (f"_{match[3]}" if match[3] else "")
    return "bool" if short == "b8" else short


def first_use(text: str, source: str) -> tuple[Location, str] | None:
    """The place and the quoted line of the first node that reads an input, given as `L['x']`."""
    parameter = re.sub(r"[^a-zA-Z0-9]+", "_", source)
    rows, comments = _core.parse_graph(text)
    name = next((row[0] for row in rows if row[1] == "placeholder" and row[2] == parameter), None)
    comment = next((comments[row[6]] for row in rows if name in row[3] and row[6] is not None), None)
    return (Location(*comment[:3]), comment[3]) if comment else None


def as_python(text: str) -> str:
    """torch names a graph's class after the function that it traced, which may be `<lambda>`."""
    if "class <" in text:
        text = re.sub(r"(?m)^( *class )<(\w+)>", r"\1_\2", text)
    return f"import torch\n\n\n{text.rstrip()}\n"
