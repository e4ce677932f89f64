"""Finds the first operator whose NaN, or infinity, goes on to spoil a result.

The first to make one is often harmless, because a mask hides it later. So each maker is tried in turn,
with the bad elements of all the others replaced by ordinary numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from dynascope.numerics.call import Results, copy_all
from dynascope.numerics.code import Code, Excerpt, Site, ancestors, cursor, site_of
from dynascope.numerics.lenses import UNINITIALISED, fresh_results, is_inexact
from dynascope.numerics.summary import position
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import Lens, Tensor, foreign
from dynascope.torch_internals.imitation import imitated

MOST_SUSPECTS = 64
_GIVEN = ("the graph's own inputs", Site())  # The source of an infinity that no operator of it made.
_TESTS = {"nan": torch.isnan, "inf": torch.isinf}


@dataclass
class Origin:
    excerpt: Excerpt
    spoiled: str = ""  # The first result that it spoils.
    example: str = ""  # The operands of its first bad element.
    infinity: tuple[str, Site] | None = None  # The operator that made an infinity among its inputs.


class _Heal(Lens):
    """Replaces each new bad element with an ordinary number, except those of one operator."""

    def __init__(self, kind: str, spare: int | None) -> None:
        super().__init__()
        self._kind, self._test, self._spare = kind, _TESTS[kind], spare
        self._count = 0
        self._infinities: dict[int, tuple[str, Site]] = {}  # By storage.
        self.makers: list[int] = []
        self.origin: Origin | None = None

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self._count += 1
        inputs = [t for t in dispatch.tensors((args, kwargs)) if is_inexact(t)]
        before = (args, kwargs)
        if dispatch.is_mutating(op):
            before = dispatch.map_leaves(torch.Tensor, lambda t: copy_all([t])[0], before)
        result = foreign(op, *args, **kwargs)
        if dispatch.base_name(op) in UNINITIALISED:
            return result
        infinity = self._source_of_infinity(inputs)
        for tensor in fresh_results(op, args, kwargs, result):
            self._infinities[dispatch.storage_id(tensor)] = infinity or (str(op), cursor.site())
            new = self._newly_bad(op, before, tensor)
            if new is None:
                continue
            if self._count != self._spare:
                self.makers.append(self._count)
                tensor.masked_fill_(new, 0.5)
            elif self.origin is None:
                excerpt = Excerpt.of_call(op, *before, cursor.site())
                excerpt.inputs = copy_all(excerpt.inputs)
                self.origin = Origin(excerpt, example=_example(op, excerpt, new), infinity=infinity)
        return result

    def _source_of_infinity(self, inputs: list[Tensor]) -> tuple[str, Site] | None:
        if self._spare is None or self.origin:
            return None
        sources = (self._infinities.get(dispatch.storage_id(t), _GIVEN) for t in inputs if t.isinf().any())
        return next(sources, None)

    def _newly_bad(self, op: Any, arguments: Any, result: Tensor) -> Tensor | None:
        bad = self._test(result)
        if not bad.any():
            return None
        inputs = [t for t in dispatch.tensors(arguments) if is_inexact(t)]
        for inherited in map(self._test, inputs):
            if _is_pointwise(op):
                bad = bad & ~inherited.to(bad.device)
            elif inherited.any():
                return None
        if not bad.any() or (self._kind == "inf" and _is_mask(arguments, inputs, result)):
            return None
        return bad


def _is_pointwise(op: Any) -> bool:
    return dispatch.is_operator(op) and torch.Tag.pointwise in op.tags


def _is_mask(arguments: Any, inputs: list[Tensor], result: Tensor) -> bool:
    """Whether these infinities were meant: written out, or the -inf of an additive mask."""
    if any(isinstance(leaf, float) and math.isinf(leaf) for leaf in dispatch.leaves(arguments)):
        return True
    if result.is_complex() or (result == math.inf).any():
        return False
    if any(not t.is_complex() and (t <= torch.finfo(t.dtype).min).any() for t in inputs):
        return True
    finite = result[result.isfinite()]
    return bool(finite.numel() and not finite.any())  # The logarithm of ones and zeros.


def _example(op: Any, excerpt: Excerpt, bad: Tensor) -> str:
    index = position(bad, int(bad.flatten().int().argmax()))
    text = f"{int(bad.sum())} of its {bad.numel()} elements went bad"
    if not _is_pointwise(op) or not excerpt.inputs:
        return f"{text}, the first at {list(index)}." if index else ""
    pairs = zip(excerpt.names, excerpt.inputs, strict=True)
    operands = ", ".join(f"{name} = {value.expand(bad.shape)[index].item():.6g}" for name, value in pairs)
    return f"{text}. The first, at {list(index)}, had {operands}." if index else ""


def find_origin(kind: str, run: Callable[[Lens], Results]) -> Origin | None:
    """None if the results have no bad element, or only those that came in with the inputs or were meant."""

    def spoiled(lens: Lens) -> dict[str, int]:
        return {
            label: int(_TESTS[kind](value).sum()) for label, value in run(lens).items() if is_inexact(value)
        }

    survey = _Heal(kind, None)
    regardless = spoiled(survey)
    for suspect in list(dict.fromkeys(survey.makers))[:MOST_SUSPECTS]:
        trial = _Heal(kind, suspect)
        worse = [label for label, count in spoiled(trial).items() if count > regardless.get(label, 0)]
        if worse and trial.origin:
            trial.origin.spoiled = worse[0]
            return trial.origin
    return None


def follows_numpy(captured: Code, site: Site) -> bool:
    """Whether the operator at `site` belongs to Dynamo's imitation of NumPy, or uses a result of that."""
    nodes = [node for node in captured.graph.nodes if site_of(node).stack_trace == site.stack_trace]
    exact = [node for node in nodes if site_of(node) is site]
    return any(imitated(node.target) for node in ancestors(exact or nodes))
