"""FX graphs as they stood at one moment. A node that has not changed since costs one comparison."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

from torch.fx import GraphModule
from torch.fx.node import map_arg

from dynascope.capture.fx.nodes import annotation, module_path, target_name


@dataclass(frozen=True)
class Name:
    """Stands for a node among a row's arguments."""

    text: str

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Lowered:
    """The target of a node that only Inductor can run, with the rows of the pattern that it replaced."""

    pattern: str
    rows: tuple[Row, ...]


@dataclass(frozen=True, eq=False)
class Row:
    """A node, detached from its graph and its fake tensors."""

    name: str
    op: str
    target: Any
    args: Any
    kwargs: Any
    inputs: tuple[str, ...]
    call: str  # Its right-hand side, as text.
    annotation: str
    stack_trace: str
    part_of: str
    module: str

    @property
    def text(self) -> str:
        if self.op == "output":
            return f"return {self.call}"
        return f"{self.name}{self.annotation} = {self.call}"


@dataclass(frozen=True, eq=False)
class Body:
    """One graph, without those nested in it."""

    rows: tuple[Row, ...]
    attributes: dict[str, Any]  # What its nodes fetch or call, but for subgraphs.


Snapshot = dict[str, Body]
"""By the subgraph's path, which is empty for the outermost graph."""


class Camera:
    """Holds the nodes that it has seen, so it must not outlive the passes."""

    def __init__(self) -> None:
        self._seen: dict[Any, tuple[Any, Any, Any, Row]] = {}
        self._matched: dict[int, tuple[Any, Lowered]] = {}

    def note_lowering(self, pattern: str, match: Any) -> None:
        self._matched[id(match)] = match, Lowered(pattern, tuple(map(self._row, sorted(match.nodes))))

    def body(self, gm: Any, last: Body | None) -> Body:
        """`last` itself, if the graph is as it was."""
        rows, seen = [], self._seen
        for node in gm.graph.nodes:
            known = seen.get(node)
            # FX replaces a node's arguments whenever one of them changes.
            if known and known[0] is node._args and known[1] is node._kwargs and known[2] is node.target:
                if known[3].name != node.name:  # Its users' rows spell the old name.
                    seen.clear()
                    return self.body(gm, last)
                rows.append(known[3])
            else:
                rows.append(self._row(node))
        if last and len(rows) == len(last.rows) and all(map(operator.is_, rows, last.rows)):
            return last
        targets = (row.target for row in rows if row.op in ("get_attr", "call_module"))
        values = ((target, operator.attrgetter(target)(gm)) for target in targets)
        return Body(
            tuple(rows), {name: value for name, value in values if not isinstance(value, GraphModule)}
        )

    def _row(self, node: Any) -> Row:
        args, kwargs = map_arg((node.args, node.kwargs), lambda used: Name(used.name))
        target = node.target
        if bound := getattr(target, "_inductor_lowering_function", False) and getattr(target, "args", ()):
            target = self._matched.get(id(bound[0]), (None, target))[1]
        call = _call_text(node.op, target, args, kwargs)
        known = self._seen.get(node)
        if known and known[2] is node.target and (known[3].name, known[3].call) == (node.name, call):
            row = known[3]
        else:
            row = Row(
                name=node.name,
                op=node.op,
                target=target,
                args=args,
                kwargs=kwargs,
                inputs=tuple(used.name for used in node.all_input_nodes),
                call=call,
                annotation=annotation(node),
                stack_trace=node.meta.get("stack_trace") or "",
                part_of=str(node.meta.get("original_aten") or ""),
                module=module_path(node),
            )
        self._seen[node] = node._args, node._kwargs, node.target, row
        return row


def _call_text(op: str, target: Any, args: Any, kwargs: Any) -> str:
    arguments = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
    if op == "output":
        return ", ".join(arguments)
    if op in ("placeholder", "get_attr"):
        return "input" if op == "placeholder" else f"self.{target}"
    if op == "call_method":
        return f"{arguments[0]}.{target}({', '.join(arguments[1:])})"
    name = target.pattern if isinstance(target, Lowered) else target_name(target)
    return f"{'self.' * (op == 'call_module')}{name}({', '.join(arguments)})"
