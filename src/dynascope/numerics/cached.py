"""Says where a graph from torch's cache on disk differs from a fresh one."""

from __future__ import annotations

import difflib
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from itertools import chain, cycle
from typing import Any, TypeVar

from dynascope.numerics.code import Site
from dynascope.parsers.printed_graph import read_nodes
from dynascope.text.terminal import clip
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call, patch

_N = TypeVar("_N")


class LoadedGraphs:
    """The graphs whose kernels this thread loads. A cache keeps only their text."""

    def __init__(self) -> None:
        self._graphs: list[tuple[str, dict[str, str]]] = []  # With the stack of each node, if it was lowered.
        self._lowering: Any = None

    def __bool__(self) -> bool:
        return bool(self._graphs)

    @contextmanager
    def noting(self) -> Iterator[None]:
        thread = threading.get_ident()

        def applies() -> bool:
            return threading.get_ident() == thread

        with (
            patch(hooks.LOWER_GRAPH, self._on_lower, applies),
            patch(hooks.LOAD_WRAPPER, self._on_load, applies),
        ):
            yield

    def _on_lower(self, call: Call) -> Iterator[None]:
        self._lowering = call["gm"]
        yield
        self._lowering = None

    def _on_load(self, call: Call) -> None:
        nodes = self._lowering.graph.nodes if self._lowering else ()
        stacks = {node.name: node.stack_trace or "" for node in nodes}
        self._graphs.append((call["self"].inductor_post_grad_graph_str or "", stacks))

    def calls(self) -> Iterator[list[tuple[str, Site]]]:
        """Of each graph in turn."""
        for text, stacks in self._graphs:
            nodes = (node for node in read_nodes(text, lambda *_: None)[0] if node.op.startswith("call_"))
            yield [
                (f"{node.target}({node.arguments.replace('%', '_')})", Site(stacks.get(node.name, "")))
                for node in nodes
            ]


def first_difference(cached: LoadedGraphs, fresh: LoadedGraphs) -> tuple[str, Site] | None:
    """After the first graph that differs, the two runs need not compile the same frames."""
    graphs = list(cached.calls())
    # A graph that comes without one of its guards goes on serving where fresh ones are compiled again.
    for pair in zip(chain(graphs, cycle(graphs[-1:])), fresh.calls(), strict=False):
        for old, new in unlike(*pair, lambda call: call[0]):
            had, has = (clip(calls[0][0], 120) if calls else "nothing" for calls in (old, new))
            return f"The cached graph computes {had} where a fresh one has {has}.", (new or old)[0][1]
    return None


def unlike(a: list[_N], b: list[_N], key: Callable[[_N], Hashable]) -> Iterator[tuple[list[_N], list[_N]]]:
    """The runs that only one of two lists has."""
    matcher = difflib.SequenceMatcher(None, list(map(key, a)), list(map(key, b)), autojunk=False)
    return ((a[i:j], b[k:m]) for tag, i, j, k, m in matcher.get_opcodes() if tag != "equal")
