"""Leaves out of two runs what a log cannot know, so that its silence is not taken for a difference."""

from __future__ import annotations

from copy import copy
from dataclasses import replace

from dynascope.analysis.parts import Part
from dynascope.recording.model import UNKNOWN_VALUE, Graph, GuardFailure, Node, Recording

_UNDECIDED = "frame_eager_or_error"


def on_common_ground(a: Part, b: Part) -> tuple[Part, Part]:
    logs = [part.recording for part in (a, b) if part.recording.log]
    if not logs:
        return a, b
    is_mixed = len(logs) == 1
    has_gaps = any(not kernel.nodes for log in logs for graph in log.graphs for kernel in graph.kernels)

    def levelled(part: Part) -> Part:
        dump = copy(part.dump)
        dump.recording = _as_logged(part.recording, logs[0]) if is_mixed else copy(part.recording)
        if is_mixed or has_gaps:
            dump.recording.graphs = list(map(_without_fusion, dump.recording.graphs))
        return Part(dump, part.label)

    return levelled(a), levelled(b)


def _as_logged(recording: Recording, log: Recording) -> Recording:
    undecided = {(found.reason, found.context) for found in log.breaks if found.effect == _UNDECIDED}
    failures = (failure for recompile in log.recompiles for failure in recompile.failures)
    vague = {each.subject: each.kind for each in failures if not each.new or UNKNOWN_VALUE in each.new}

    def failure(each: GuardFailure) -> GuardFailure:
        return replace(each, kind=vague[each.subject], old="", new="") if each.subject in vague else each

    breaks = [
        replace(found, effect=_UNDECIDED)
        if found.effect in ("frame_eager", "error") and (found.reason, found.context) in undecided
        else found
        for found in recording.breaks
    ]
    raised = {found.compilation for found in breaks if found.effect == _UNDECIDED}
    return replace(
        recording,
        breaks=breaks,
        errors=[error for error in recording.errors if error.compilation not in raised],
        recompiles=[
            replace(each, failures=list(map(failure, each.failures))) for each in recording.recompiles
        ],
        graphs=[
            replace(graph, stages=[replace(s, nodes=list(map(_as_printed, s.nodes))) for s in graph.stages])
            for graph in recording.graphs
        ],
    )


def _as_printed(node: Node) -> Node:
    """torch prints the type of a single tensor only, and not whether it needs a gradient."""
    is_typed = len(node.values) == 1 and node.op != "output"
    return replace(node, values=[replace(node.values[0], requires_grad=False)] if is_typed else [], digest="")


def _without_fusion(graph: Graph) -> Graph:
    """Kernels are then paired in order, and compared by their code."""
    return replace(graph, kernels=[replace(each, nodes=[], operators=[], loops=[]) for each in graph.kernels])
