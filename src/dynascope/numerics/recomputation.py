"""Finds a random draw that the partitioner recomputes in the backward graph instead of saving it."""

from __future__ import annotations

from typing import Any

from dynascope.numerics.code import Code, Node, Piece, ancestors, site_of
from dynascope.numerics.discovery import Discovery, operator_phrase
from dynascope.numerics.draws import INDUCTOR_DRAWS, is_draw
from dynascope.numerics.judge import Baseline, Mismatch
from dynascope.numerics.lenses import Fill
from dynascope.numerics.stages import Stages
from dynascope.torch_internals import dispatch


class _Remembering(Code):
    """Gives these nodes the value that they had first. A recomputed node keeps its name."""

    def __init__(self, code: Code, names: set[str], values: dict[str, Any]) -> None:
        super().__init__(code.graph, code.attributes)
        self._names, self._values = names, values

    def _evaluate(self, node: Node, args: Any, kwargs: Any) -> Any:
        value = super()._evaluate(node, args, kwargs)
        return self._values.setdefault(node.name, value) if node.name in self._names else value


def _draws(piece: Piece) -> dict[str, Node]:
    return {
        node.name: node for node in piece.code.graph.nodes if is_draw(node.target, node.args, node.kwargs)
    }


def drawn_again(stages: Stages, baseline: Baseline, mismatch: Mismatch) -> Discovery | None:
    pieces = {piece.direction: piece for piece in stages.subject.pieces}
    if not (stages.call.tangents and len(stages.subject.pieces) == len(pieces) == 2):
        return None
    forward, values = _draws(pieces["forward"]), dict[str, Any]()
    again = [node for name, node in _draws(pieces["backward"]).items() if name in forward]
    if not again:
        return None

    def route(piece: Piece, args: list[Any]) -> Any:
        return _Remembering(piece.code, {node.name for node in again}, values).run(args)

    if baseline.mismatches(stages.call.run(stages.compiled, [Fill(), *stages.recorder()], route=route)):
        return None
    # Inductor draws seeds for the whole graph at once, and its operators make numbers from those.
    made = (n for n in pieces["backward"].code.graph.nodes if dispatch.base_name(n.target) in INDUCTOR_DRAWS)
    nodes = [node for node in made if ancestors([node]).intersection(again)] or again
    message = f"the backward graph draws the random numbers of {operator_phrase(nodes[:1])} again"
    found = Discovery("divergence", "aot", f"{message}: {mismatch.description}")
    found.blame([node for node in nodes if site_of(node).stack_trace])
    found.details += [
        "AOTAutograd's partitioner recomputes the draw instead of saving it, and gets other numbers.",
        "With the forward's numbers, the gradients are right.",
    ]
    return found
