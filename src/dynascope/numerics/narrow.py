"""Narrows a divergence down to the fewest operators that show it by themselves."""

from __future__ import annotations

import bisect
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch

from dynascope.numerics.call import Call, Results, copy_all
from dynascope.numerics.code import Code, Excerpt, Node, Piece, ancestors, site_of
from dynascope.numerics.draws import Sampler, is_draw
from dynascope.numerics.failures import excuse
from dynascope.numerics.judge import Baseline, Mismatch, other_type
from dynascope.numerics.lenses import UNINITIALISED, Fill
from dynascope.numerics.reproducer import Reproducer
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import foreign

_MOST_WRITES = 4


class Compiler(Sampler, Protocol):
    """The parts of torch's compiler that narrowing runs again. `numerics.recompiler` provides them."""

    def decompose(self, excerpt: Excerpt, table: dict[Any, Any]) -> Any:
        """The FX graph that AOTAutograd would make of the excerpt."""

    def functionalize(self, code: Code, *args: Any) -> Any:
        """Runs the code through AOTAutograd alone, traced for these very arguments."""

    def compile(self, excerpt: Excerpt, like: Piece) -> Piece:
        """The excerpt through Inductor, with the settings that `like` was compiled under."""


@dataclass
class Culprit:
    nodes: list[Node]
    excerpt: Excerpt
    mismatch: Mismatch
    reproducer: Reproducer


class _Trial:
    """An excerpt, ready to be held against something that should compute the same."""

    def __init__(self, excerpt: Excerpt) -> None:
        self.call = Call(excerpt.inputs, excerpt.names)
        code = Code(excerpt.graph)
        self.baseline = Baseline(
            lambda lenses, wide: self.call.run(code, lenses, wide=wide), self.call.unchanged
        )

    def mismatches(self, results: Results) -> list[Mismatch]:
        # Spare results, such as batch norm's saved statistics, differ in shape between implementations.
        eager = self.baseline.eager
        return self.baseline.mismatches(
            {k: v for k, v in results.items() if k == "output 0" or k not in eager or _alike(v, eager[k])}
        )

    def other_type(self, results: Results) -> list[Mismatch]:
        got, eager = results.get("output 0"), self.baseline.eager.get("output 0")
        return (
            [] if got is None or eager is None or _alike(got, eager) else [other_type("output 0", got, eager)]
        )


def _alike(a: Any, b: Any) -> bool:
    return bool(a.shape == b.shape and a.dtype == b.dtype)


def _is_deterministic(node: Node) -> bool:
    name = dispatch.base_name(node.target)
    return not (
        name in UNINITIALISED or name.startswith("inductor_") or is_draw(node.target, node.args, node.kwargs)
    )


def _signature(excerpt: Excerpt) -> str:
    (node,) = excerpt.operators
    constants = dispatch.map_leaves(torch.fx.Node, lambda _: "%", (node.args, node.kwargs))
    return repr((node.target, constants, [(t.shape, t.stride(), t.dtype, t.device) for t in excerpt.inputs]))


def wrong_decomposition(nodes: Iterable[Node], table: dict[Any, Any], compiler: Compiler) -> Culprit | None:
    """The first of eager's operators whose decomposition gives another result on the same inputs.

    Of a result that is not deterministic, only the dtype and shape count.
    """
    graphs: dict[str, Any] = {}
    for node in nodes:
        excerpt = node.meta.get("excerpt")
        if excerpt is None:
            continue
        try:
            key = _signature(excerpt)
            graph = graphs[key] = graphs.get(key) or compiler.decompose(excerpt, table)
            trial = _Trial(excerpt)
            results = trial.call.run(Code(graph), [Fill()])
            mismatches = trial.mismatches(results) if _is_deterministic(node) else trial.other_type(results)
        except Exception as error:  # Not every operator can be traced alone. Matching values is tried next.
            excuse(error)
            continue
        if mismatches:
            index = trial.call.index_of(mismatches[0].label)
            reproducer = Reproducer(excerpt, mismatches[0], index, graph=Excerpt(graph, excerpt.inputs))
            return Culprit([node], excerpt, mismatches[0], reproducer)
    return None


class InductorSearch:
    """Compiles parts of one AOT graph again, each fed with the values that eager has at that point."""

    def __init__(self, piece: Piece, values: dict[Node, Any], wrong: list[Node], compiler: Compiler) -> None:
        self._piece, self._values, self._compiler = piece, values, compiler
        self._wrong, wanted = wrong, ancestors(wrong)
        self.suspects = [n for n in piece.code.graph.nodes if n in wanted and self._can_stand_alone(n)]
        self._verdicts: dict[tuple[Node, ...], Culprit | None] = {}

    def _can_stand_alone(self, node: Node) -> bool:
        return bool(
            dispatch.is_operator(node.target)
            and not dispatch.is_mutating(node.target)
            and _is_deterministic(node)
            and dispatch.tensors(self._values[node])
        )

    def search(self) -> Culprit | None:
        if not self.suspects:
            return None
        return (len(self.suspects) > 1 and self._one_operator()) or self._shortest_run()

    def overwrite(self) -> Culprit | None:
        """For suspects that are right by themselves: the write to their input that makes them wrong."""
        graph, wanted = self._piece.code.graph, ancestors(self._wrong)
        writes = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
        for write in [node for node in writes if node.args[0] in wanted][:_MOST_WRITES]:
            target, sources = write.args[0], ancestors(write.args[1:2])
            needed = wanted | sources
            nodes = [n for n in graph.nodes if n is write or (n in needed and self._can_stand_alone(n))]
            if culprit := self._try(nodes):
                writers = [n for n in nodes if n in sources and site_of(n).stack_trace]
                readers = [] if target in self._wrong else [n for n in self.suspects if n in target.users]
                return replace(culprit, nodes=[*readers[:1], *writers[-1:]] or [write])
        return None

    def _one_operator(self) -> Culprit | None:
        """Tries every distinct operator in one compilation, each on inputs of its own."""
        excerpts: dict[str, tuple[Node, Excerpt]] = {}
        for node in self.suspects:
            excerpt = self._excerpt([node])
            excerpts.setdefault(_signature(excerpt), (node, excerpt))
        together, outputs = Excerpt(torch.fx.Graph(), []), []
        for _, excerpt in excerpts.values():
            pairs = zip(excerpt.graph.find_nodes(op="placeholder"), excerpt.inputs, strict=True)
            inputs = {node: together.add_input(node.name, copy_all([value])[0]) for node, value in pairs}
            outputs.append(together.graph.graph_copy(excerpt.graph, inputs))
        together.graph.output(tuple(node for group in outputs for node in group))
        compiled = self._compiler.compile(together, self._piece).compiled
        results = iter(foreign(compiled, list(together.inputs)))
        for (node, excerpt), group in zip(excerpts.values(), outputs, strict=True):
            own = {f"output {index}": next(results) for index in range(len(group))}
            if _Trial(excerpt).mismatches(own) and (culprit := self._try([node])):
                return culprit
        return None

    def _shortest_run(self) -> Culprit | None:
        """For faults of fusion: bisects for the last operator that matters, then for the first."""
        nodes = self.suspects
        if not self._try(nodes):
            return None
        ends = range(len(nodes) - 1)
        nodes = nodes[: 1 + bisect.bisect_left(ends, True, key=lambda i: bool(self._try(nodes[: i + 1])))]
        related = ancestors(nodes[-1:])
        pruned = [node for node in nodes if node in related]
        nodes = pruned if self._try(pruned) else nodes
        start = bisect.bisect_left(range(1, len(nodes)), True, key=lambda i: not self._try(nodes[i:]))
        return self._try(nodes[start:])

    def _excerpt(self, nodes: Sequence[Node]) -> Excerpt:
        members = []
        for node in nodes:
            members += [node, *(user for user in node.users if user.target is operator.getitem)]
        inside = set(members)
        results = [
            node
            for node in members
            if isinstance(self._values[node], torch.Tensor) and not inside.issuperset(node.users)
        ]
        return Excerpt.of_nodes(members, results, self._values)

    def _try(self, nodes: Sequence[Node]) -> Culprit | None:
        key = tuple(nodes)
        if key not in self._verdicts:
            excerpt = self._excerpt(nodes)
            piece, trial = self._compiler.compile(excerpt, self._piece), _Trial(excerpt)
            mismatches = trial.mismatches(trial.call.run(lambda *args: foreign(piece.compiled, list(args))))
            self._verdicts[key] = None
            for mismatch in mismatches[:1]:
                reproducer = Reproducer(excerpt, mismatch, trial.call.index_of(mismatch.label), piece=piece)
                self._verdicts[key] = Culprit(list(nodes), excerpt, mismatch, reproducer)
        return self._verdicts[key]
