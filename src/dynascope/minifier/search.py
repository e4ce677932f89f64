"""Delta debugging over a graph's statements."""

from __future__ import annotations

import ast
import itertools
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from dynascope.minifier.statements import Statement, Statements
from dynascope.numerics.quiet import without_logs, without_warnings
from dynascope.profiling.programs import Unrunnable
from dynascope.recording import Dump
from dynascope.recording.model import CompilerError, Graph

T = TypeVar("T")

_MODULES = ("torch._dynamo.config", "torch._functorch.config", "torch._inductor.config")


@dataclass
class Minified:
    script: str
    kept: Sequence[Statement]
    total: int


def minify(dump: Dump, graph: Graph, error: CompilerError) -> Minified:
    """Raises `Unrunnable` if the graph does not crash the compiler again."""
    stage = graph.stage("captured")
    if not (stage and graph.first_call):
        raise Unrunnable("the dump does not say what the graph's inputs were")
    if graph.backend not in torch._dynamo.list_backends(exclude_tags=()):
        raise Unrunnable(f"the backend {graph.backend} is not torch's own")
    statements, settings = Statements(dump, stage, graph.first_call), _settings(error, graph)
    for dynamic, backward in itertools.product((False, True), repeat=2):
        options = f"backend={graph.backend!r}, dynamic={dynamic}"

        def script(
            kept: Sequence[Statement], options: str = options, backward: bool = backward
        ) -> str | None:
            return statements.script(kept, settings, options, backward=backward)

        if (crash := _crash(script(statements.all))) and crash[0] == error.type:
            break
    else:
        own = f"; the crash was in your own {error.plugin}, which a dump does not hold" * bool(error.plugin)
        raise Unrunnable(
            f"compiled by itself, with the recorded settings, the graph does not raise {error.type}{own}"
        )
    kept = fewest(statements.all, lambda part: _crash(script(part)) == crash)
    return Minified(script(kept) or "", kept, len(statements.all))


def fewest(items: Sequence[T], fails: Callable[[Sequence[T]], bool]) -> Sequence[T]:
    """A part that still fails, and does not if any one item is taken out."""
    size = len(items) // 2
    while size:
        start = 0
        while start < len(items) and size < len(items):
            rest = [*items[:start], *items[start + size :]]
            items, start = (rest, start) if fails(rest) else (items, start + size)
        size = min(size // 2 if size != 3 else 2, len(items) - 1)
    return items


def _settings(error: CompilerError, graph: Graph) -> str:
    given = {f"torch._inductor.config.{name}": value for name, value in (graph.options or {}).items()}
    lines = [f"import {module}" for module in _MODULES]
    for name, value in {**error.config, **(given if graph.backend == "inductor" else {})}.items():
        if all(map(str.isidentifier, name.split("."))) and name.startswith(_MODULES) and _is_literal(value):
            lines.append(f"{name} = {value}")
    return "\n".join(lines) + "\n"


def _is_literal(text: str) -> bool:
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return False
    return True


def _crash(script: str | None) -> tuple[Any, ...] | None:
    """The type of the exception, and the type and place of the one that caused it."""
    torch.compiler.reset()
    try:
        with without_logs(), without_warnings():
            exec(compile(script or "", "reproducer", "exec", dont_inherit=True), {"__name__": "__main__"})
    except Exception as error:
        cause = getattr(error, "inner_exception", error)
        last = traceback.extract_tb(cause.__traceback__ or error.__traceback__)[-1]
        return type(error).__name__, type(cause).__name__, last.filename, last.lineno
    return None
