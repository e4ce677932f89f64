"""Records the stages of a graph, and points the code that runs at their files."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any

from torch.fx import GraphModule
from torch.fx._lazy_graph_module import _LazyGraphModule

from dynascope.builder import events
from dynascope.builder.headers import as_comment
from dynascope.capture.fx.boxed import boxed_code
from dynascope.capture.fx.listing import IMPORT, list_graph
from dynascope.capture.fx.nodes import describe_nodes
from dynascope.capture.session import Session
from dynascope.capture.stepping.relocation import adopt_lines, is_same_code
from dynascope.recording.model import Graph, Stage
from dynascope.text.names import identifier
from dynascope.text.syntax import seems_python, try_compile


@dataclass
class _Promise:
    """A file whose header says that it takes breakpoints, with the code that its text compiles to."""

    event: events.GraphPrinted
    file: events.Written
    functions: dict[str, CodeType]


class _Promises(dict[str, _Promise]):
    """By file, until a running graph points there."""


def write_stage(
    session: Session,
    graph: Graph,
    gm: Any,
    kind: str,
    direction: str,
    *,
    will_run: bool = False,
    boxed: bool = False,
    replaces: str = "",
    title: str = "",
) -> Stage:
    """With `will_run`, the file is written as `attach` will need it, so breakpoints can be set at once."""
    listing = list_graph(session, gm, boxed_code(gm).src if boxed else None)
    text = "\n".join(listing.lines) + "\n"
    # Without the import, as torch compiles it: CPython calls an imported name's methods differently.
    module = try_compile(text.removeprefix(IMPORT)) if will_run else None
    is_python = module is not None if will_run else seems_python(text)
    event = events.GraphPrinted(graph.name, kind, direction, text if is_python else as_comment(text))
    event.locations, event.replaces, event.title = listing.locations, replaces, title
    event.steppable = will_run and module is not None and session.takes_breakpoints
    event.nodes = describe_nodes(session, graph, gm, kind)
    for node in event.nodes:
        node.line = listing.node_lines.get(node.name, 0)
    if kind == "captured":
        event.inner_nodes = [
            replace(node, name=f"{name}.{node.name}", inputs=[f"{name}.{each}" for each in node.inputs])
            for name, inner in list(listing.modules.items())[1:]
            for node in describe_nodes(session, graph, inner, kind)
        ]
    stage, file = session.emit(event)
    session.shared(_Promises).pop(file.path, None)
    if module and event.steppable:
        functions = {code.co_name: code for code in module.co_consts if isinstance(code, CodeType)}
        session.shared(_Promises)[file.path] = _Promise(event, file, functions)
    return stage


def write_printed_stage(session: Session, graph: Graph, text: str, kind: str, direction: str) -> None:
    """Like `write_stage`, for a graph of which torch's cache has kept only the text."""
    text = re.sub(r"(?m)^( *class )<(\w+)>", r"\1_\2", text) + "\n"
    text = f"import torch\n\n\n{text}" if try_compile(text) else as_comment(text)
    remark = "It came from torch's cache, as text."
    session.emit(events.GraphPrinted(graph.name, kind, direction, text, remark=remark))


def attach(session: Session, stage: Stage, gm: Any, forward: Any) -> bool:
    """Point `forward`, the code of `gm`, at the stage's file, if that was written to say the same."""
    promise = session.shared(_Promises).get(stage.file)
    if promise is None or not is_same_code(forward, promise.functions["forward"]):
        return False
    del session.shared(_Promises)[stage.file]
    path = session.path_for_debugger(stage.file)
    for name, function in [("forward", forward), *_inner_functions(gm, "")]:
        if name in promise.functions and is_same_code(function, promise.functions[name]):
            adopt_lines(function, promise.functions[name], path, promise.file.header_lines)
    return True


def withdraw(session: Session, stage: Stage) -> None:
    """Correct the header of a file that no running code will point at after all."""
    if promise := session.shared(_Promises).pop(stage.file, None):
        shift = promise.file.header_lines
        nodes = [replace(node, line=node.line and node.line - shift) for node in stage.nodes]
        session.emit(replace(promise.event, nodes=nodes, steppable=False, replaces=stage.file))


def forward_of(gm: Any) -> Any:
    _LazyGraphModule.force_recompile(gm)
    return type(gm).forward


def _inner_functions(gm: Any, prefix: str) -> list[tuple[str, Any]]:
    found = []
    for attribute, inner in gm.named_children():
        if isinstance(inner, GraphModule):
            name = identifier(prefix + attribute)
            found += [(name, forward_of(inner)), *_inner_functions(inner, f"{name}_")]
    return found
