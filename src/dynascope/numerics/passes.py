"""Finds the pass after which a graph is first wrong, by running the graph as each pass left it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_aggregate

from dynascope.analysis.passes import pass_title
from dynascope.capture.passes.changes import side_by_side
from dynascope.capture.passes.following import Phase, Step
from dynascope.capture.passes.snapshots import Lowered, Name, Row, Snapshot
from dynascope.numerics import Incomparable
from dynascope.numerics.call import Call
from dynascope.numerics.code import Code, Node, Site
from dynascope.numerics.discovery import Discovery
from dynascope.numerics.draws import INDUCTOR_DRAWS, is_draw
from dynascope.numerics.failures import excuse
from dynascope.numerics.judge import Mismatch, slack
from dynascope.text.terminal import listed
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import Lens

_UNKNOWN = Mismatch("", "")


class _Rebuilding:
    """A snapshot as a graph. A pass may leave nodes out of order, for a later one to sort."""

    def __init__(self, snapshot: Snapshot, path: str, direction: str, given: Sequence[str] | None) -> None:
        self._snapshot, self._path, self._direction = snapshot, path, direction
        self.graph, self.attributes = fx.Graph(), dict(snapshot[path].attributes)
        rows = snapshot[path].rows
        self._nodes: dict[str, Node | None] = {row.name: None for row in rows if row.op == "placeholder"}
        for name in list(self._nodes) if given is None else given:
            self._nodes[name] = self.graph.placeholder(name)
        waiting = [row for row in rows if row.op not in ("placeholder", "output")]
        while waiting:
            left = [row for row in waiting if not self._add(row)]
            if len(left) == len(waiting):
                raise Incomparable("a pass left a node without its inputs")
            waiting = left
        self.graph.output(self._resolved(next(row for row in rows if row.op == "output").args[0]))

    def _resolved(self, arguments: Any) -> Any:
        return map_aggregate(
            arguments, lambda each: self._nodes[each.text] if isinstance(each, Name) else each
        )

    def _add(self, row: Row) -> bool:
        """False if it has to wait. A node that needs an input which was not given is left out."""
        if not self._nodes.keys() >= set(row.inputs):
            return False
        if any(self._nodes[name] is None for name in row.inputs):
            self._nodes[row.name] = None
        elif isinstance(row.target, Lowered):
            if not all(self._add(part) for part in row.target.rows if part.name not in self._nodes):
                return False
            self._nodes[row.name] = self._nodes[row.target.rows[-1].name]
        else:
            args, kwargs = self._resolved((row.args, row.kwargs))
            node = self._nodes[row.name] = self.graph.create_node(row.op, row.target, args, kwargs, row.name)
            own = row.name if self._direction else ""
            site = Site(row.stack_trace, self._direction or "forward", own, row.part_of, row.module)
            node.meta.update(site=site, row=row.name)
            if row.op in ("get_attr", "call_module") and row.target not in self.attributes:
                inner = rebuild(
                    self._snapshot, self._direction, path=f"{self._path}.{row.target}".lstrip(".")
                )
                module = self.attributes[row.target] = fx.GraphModule(inner.attributes, inner.graph)
                module.meta["code"] = inner
        return True


def rebuild(snapshot: Snapshot, direction: str, given: Sequence[str] | None = None, path: str = "") -> Code:
    """With `given`, those are its inputs, in that order."""
    built = _Rebuilding(snapshot, path, direction, given)
    return Code(built.graph, built.attributes)


def input_names(phase: Phase) -> list[str]:
    return [row.name for row in phase.first[""].rows if row.op == "placeholder"]


Judge = Callable[[Code], Mismatch | None]
"""How a graph's results differ from those that it should have."""


@dataclass
class WrongPass:
    phase: Phase
    step: Step
    before: Code
    after: Code
    mismatch: Mismatch

    @property
    def title(self) -> str:
        by = self.step.by
        title = pass_title(by.name if by else "", self.phase.kind, by.slot if by else "", self.step.follows)
        patterns = list(self.step.patterns)
        return f"the pattern {patterns[0]} of {title}" if len(patterns) == 1 else title

    def describe(self, call: Call, lenses: Callable[[Code], Sequence[Lens]]) -> Discovery:
        by, title = self.step.by, self.title
        stage = "inductor" if self.phase.kind == "post_grad" else "aot"
        found = Discovery("divergence", stage, f"{title} changes the result")
        found.transform = by.name if by else title
        pairs = list(side_by_side(self.step.before[""].rows, self.step.after[""].rows))
        changes = {p.old.name: p for p in pairs if p.old and p.change in ("rewritten", "removed", "rewired")}
        nodes = self._blamed(call, lenses, {name: pair.change for name, pair in changes.items()})
        found.blame(nodes)
        for pair in filter(None, (changes.get(node.meta.get("row")) for node in nodes[:2])):
            assert pair.old
            outcome = f"turned it into {pair.new.call}" if pair.new else "removed it"
            found.details.append(f"The graph had {pair.old.call}, and the pass {outcome}.")
        if len(self.step.patterns) > 1:
            found.details.append(f"The patterns that it matched: {listed(list(self.step.patterns), 4)}.")
        if by and by.code:
            found.definition = by.code
        return found

    def _blamed(
        self, call: Call, lenses: Callable[[Code], Sequence[Lens]], changes: dict[str, str]
    ) -> list[Node]:
        """The first node that gets another value, or the changed ones that lead straight to it."""
        old, new = (_values(code, call, lenses(code)) for code in (self.before, self.after))
        nodes = {node.meta.get("row"): node for node in self.before.graph.nodes}
        gaps = {name: _gap(new[name], value) for name, value in old.items() if name in new}
        least = min(max(gaps.values(), default=0), 1) / 100
        start = next((nodes[name] for name, gap in gaps.items() if gap > least), None)
        if start is None and self.mismatch.label.startswith("output "):
            start = self.before.outputs[call.index_of(self.mismatch.label)]
        if not isinstance(start, fx.Node):
            return [node for name, node in nodes.items() if changes.get(name) in ("rewritten", "removed")]
        blamed = list(_replaced(start, changes)) or [*self._wrapped(start), start]
        return [node for node in blamed if node.op.startswith("call_")]

    def _wrapped(self, node: Node) -> Iterator[Node]:
        """The inputs of `node` behind which the pass has put new nodes, for all of their users."""
        known = {each.meta.get("row") for each in self.before.graph.nodes}
        after = {each.meta.get("row"): each for each in self.after.graph.nodes}
        for used in node.all_input_nodes:
            users = after[used.meta["row"]].users if used.meta.get("row", "") in after else ()
            if users and all(user.meta.get("row") not in known for user in users):
                yield used


def _replaced(start: Node, changes: dict[str, str]) -> Iterator[Node]:
    queue = [start]
    for node in queue:
        is_replaced = changes.get(node.meta.get("row", "")) in ("rewritten", "removed")
        if is_replaced:
            yield node
        if changes.get(node.meta.get("row", "")) == "removed" or (node is start and not is_replaced):
            queue += [used for used in node.all_input_nodes if used not in queue]


def _values(code: Code, call: Call, lenses: Sequence[Lens]) -> dict[str, Any]:
    values: dict[Node, Any] = {}
    call.replay(lambda *args: code.run(args, values), lenses)
    return {
        node.meta["row"]: v.detach()
        for node, v in values.items()
        if "row" in node.meta and torch.is_tensor(v)
    }


def _gap(new: Any, old: Any) -> float:
    """Relative to the largest element; zero within rounding, and for what cannot be compared."""
    if new.shape != old.shape or not old.numel() or not (dispatch.is_plain(old) and dispatch.is_plain(new)):
        return 0.0
    a, b = (
        torch.view_as_real(t.to(torch.complex128).resolve_conj()).nan_to_num(1e30, 1e30, -1e30)
        for t in (new, old)
    )
    gap = float((a - b).abs().max() / b.abs().max().clamp(min=1e-30))
    return gap if gap > 4 * slack(old.dtype) else 0.0


def wrong_pass(
    phase: Phase, direction: str, given: Sequence[str], judging: Callable[[Code], Judge]
) -> tuple[WrongPass | None, bool]:
    """The step that took the graph from right to wrong for good, and whether the last graph is right.

    `judging` is given a graph to hold the others against.
    """
    snapshots = [phase.first, *(step.after for step in phase.steps)]

    @functools.cache
    def code(index: int) -> Code:
        return rebuild(snapshots[index], direction, given)

    # Graphs that draw their random numbers in different ways cannot be compared.
    runs = [list(run) for _, run in itertools.groupby(range(len(snapshots)), lambda i: _draws(snapshots[i]))]
    is_right = len(runs) == 1
    for first, *later in (run for run in runs if run[1:]):
        judge, wrong, index = judging(code(first)), None, first
        for index in [*reversed(later), first]:
            try:
                mismatch = judge(code(index)) if index != first else None
            except Exception as error:  # A graph between two passes need not be fit to run.
                excuse(error)
                mismatch = _UNKNOWN
            if mismatch is None:
                break
            wrong, is_right = mismatch, False
        if wrong is not None and wrong is not _UNKNOWN:
            return WrongPass(phase, phase.steps[index], code(index), code(index + 1), wrong), False
    return None, is_right


def _draws(snapshot: Snapshot) -> list[str]:
    rows = (row for body in snapshot.values() for row in body.rows)
    names = ((row, dispatch.base_name(row.target)) for row in rows)
    return [
        row.name for row, name in names if name in INDUCTOR_DRAWS or is_draw(row.target, row.args, row.kwargs)
    ]
