"""Gathers from the live objects the facts that a frame's readable text rests on: see core/dynamo/facts.h."""

from __future__ import annotations

import builtins
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from torch.fx import Graph, Node

from dynascope import _core
from dynascope.capture.dynamo.attributes import is_never_registered, member_step, runs_setters, store_form
from dynascope.capture.dynamo.live_paths import Path, follow
from dynascope.capture.dynamo.spellings import Spellings
from dynascope.capture.fx.graphs import captured_module_behind
from dynascope.text.names import GRAPH_PREFIX
from dynascope.torch_internals import hooks

_NOT_CONTAINERS = ("__builtins_dict_", "__co_consts[")  # Dynamo only reads these, or passes them on.


@dataclass
class Tracing:
    """What Dynamo has only while it compiles the frame."""

    variables: Mapping[str, Any] = field(default_factory=dict)
    scope: Mapping[str, Any] = field(default_factory=dict)
    results: list[Any] | None = None  # The nodes that its graph returns.


def current_tracing(original: CodeType) -> Tracing:
    """For a bytecode hook, which is not given these. Its caller has them."""
    frame = hooks.HOOKS_CALLER.above(sys._getframe())
    variables = frame.f_locals if frame else {}
    output: Any = getattr(variables.get("tracer_output"), "output_graph", None) or variables.get("output")
    if variables.get("code") is not original or not hasattr(output, "local_scope"):
        return Tracing()
    return Tracing(output.local_scope, output.global_scope, _returned(output.graph))


def _returned(graph: Graph) -> list[Any] | None:
    returns = graph.find_nodes(op="output")
    results = returns[0].args[0] if len(returns) == 1 else None
    return list(results) if isinstance(results, (tuple, list)) else None


def gather_facts(
    frame: _core.RewrittenFrame,
    code: CodeType,
    scope: Mapping[str, Any],
    tracing: Tracing,
    rename: Mapping[str, str],
) -> tuple[_core.Facts, dict[str, object]]:
    """The facts, and the value of each name that they import."""
    paths = follow(frame.paths, code, tracing.variables, scope)
    spellings = Spellings(paths, code, scope)
    facts = _core.Facts()
    facts.spellings, facts.imports = {**rename, **spellings.sources}, spellings.imports
    facts.members = {path.text: step for path in paths if (step := member_step(path))}
    facts.stores = _store_forms(frame, paths, tracing)
    facts.runs_setters = runs_setters(code, paths, [paths[place] for place, _, _ in frame.helper_stores])
    tables = (id(scope), id(vars(builtins)))
    facts.shares_globals = any(
        id(path.value) in tables for path in paths if not path.text.startswith(_NOT_CONTAINERS)
    )
    graphs = [path.text for path in paths if path.kind == "global" and path.text.startswith(GRAPH_PREFIX)]
    for graph in graphs:
        results = tracing.results if len(graphs) == 1 else None
        if results is None and (module := captured_module_behind(scope.get(graph))) is not None:
            results = _returned(module.graph)  # The frame was compiled earlier.
        if results is not None:
            facts.results = {**facts.results, graph: [_result_name(node, code) for node in results]}
    return facts, spellings.values


def _store_forms(
    frame: _core.RewrittenFrame, paths: list[Path], tracing: Tracing
) -> dict[str, _core.StoreForm]:
    results_are_plain = tracing.results is not None and all(
        is_never_registered(node.meta.get("example_value"))
        for node in tracing.results
        if isinstance(node, Node)
    )
    is_plain: dict[int, bool] = {}
    for place, value, is_built in frame.helper_stores:
        this = (
            (results_are_plain or not tracing.results)
            if is_built
            else value >= 0 and is_never_registered(paths[value].value)
        )
        is_plain[place] = is_plain.get(place, True) and this
    forms = {}
    for place, plain in is_plain.items():
        path = paths[place]
        if path.parent and (form := store_form(path.parent.value, path.step, plain)) is not None:
            forms[path.text] = form
    return forms


def _result_name(node: object, code: CodeType) -> str:
    """Dynamo names a node after the user's variable or else its operation, and numbers the repeats."""
    if not isinstance(node, Node):
        return "result"
    stem = re.sub(r"(_[0-9]+)+$", "", node.name)
    if stem in code.co_varnames and stem == getattr(node.target, "__name__", node.target):
        return f"{stem}_result"  # Their variable of that name may be something else altogether.
    return node.name if stem in vars(builtins) else stem
