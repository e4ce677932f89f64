"""Holds the cache entries that a call would really use against a fresh compilation, and says what changed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from dynascope.numerics import facts, traits
from dynascope.numerics.branches import Branch, Branches, TracedLines
from dynascope.numerics.cached import LoadedGraphs, first_difference, unlike
from dynascope.numerics.call import Results
from dynascope.numerics.code import Node, Site, node_name, site_of
from dynascope.numerics.discovery import Discovery
from dynascope.numerics.forks import fork
from dynascope.numerics.judge import Baseline, distance, relative_distance
from dynascope.numerics.python_lines import LineWatch, OperatorSites, defined_at
from dynascope.numerics.reference import ROUNDED, Departure, Reference
from dynascope.numerics.suspects import CONSTANTS, Suspect, arguments_of, suspects_of
from dynascope.numerics.trace import Trace
from dynascope.numerics.whole_call import GRADIENT, Outcome, WholeCall
from dynascope.text.terminal import clip
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import Lens

_FAR = 0.1


def stale_finding(
    reference: Reference, used: Outcome, fresh: Outcome, graphs: Sequence[tuple[Any, Any]]
) -> Discovery | None:
    """`graphs` pairs the entries' captured graphs with the fresh ones, where torch has kept them."""
    parted = [pair for old, new in graphs for pair in _parted(old, new)]
    departure = None
    if used.random_end == fresh.random_end != reference.outcome.random_end:
        # Eager draws other numbers, so only the fresh compilation can tell.
        if parted:
            departure = _far_from(used, fresh)
        elif not _far_from(used, fresh):  # A backward graph that is run eagerly rounds in its own way.
            used = replace(used, results=used.results | _gradients(fresh))
    suspects = () if departure else suspects_of(reference.call, parted)
    if not (departure := departure or _departure(reference, used, fresh)):
        return None
    message = f"the cache entry that this call uses is stale, so a guard is missing: {departure.description}"
    found = Discovery("stale", "guards", message)
    cause = next((each for each in suspects if _explains(reference, each, used, departure)), None)
    if cause:
        found.details.append(
            f"What changed: {cause.text}. With that undone, eager gives the entry's results."
        )
    elif parted:
        old, new = (_call_text(nodes[0]) if nodes else "nothing" for nodes in parted[0])
        found.details.append(f"The entry computes {old} where a fresh compilation has {new}.")
    if parted and not cause and (branch := _fork(reference.call, *parted[0])):
        found.sites.append(branch.site)
        found.details.insert(0, branch.text)
    sites = found.sites + _places(reference.call, departure, cause, parted)
    found.sites = [site for site in sites if site.stack_trace] or [defined_at(reference.call.function)]
    found.details.append("A fresh compilation, as after torch.compiler.reset(), does not have this fault.")
    return found


def _places(
    call: WholeCall, departure: Departure, cause: Suspect | None, parted: list[tuple[list[Node], list[Node]]]
) -> list[Site]:
    """From the surest evidence that there is."""
    own = [cause.site] if cause and cause.site and cause.site.stack_trace else []
    if parted and not own:
        old, new = parted[0]
        return [Site((new or old)[0].stack_trace or "")]
    if cause and departure.mismatch:
        return own + _first_affected(call, cause, departure.mismatch.label)
    if departure.kind == "state" and not cause:
        call.eager_outcome(observing=(watch := LineWatch(departure.path)))
        return [watch.changed_at] if watch.changed_at else []
    return own


def stale_cache_finding(
    reference: Reference, cached: Outcome, fresh: Outcome, graphs: tuple[LoadedGraphs, LoadedGraphs]
) -> Discovery | None:
    """`cached` is from a new compilation that may take its graphs from torch's caches on disk."""
    departure = _departure(reference, cached, fresh)
    if departure is None:
        return None
    message = f"torch's cache on disk holds stale code for this call: {departure.description}"
    text, site = first_difference(*graphs) or ("", Site())
    found = Discovery("stale", "guards", message, details=[text] * bool(text))
    found.sites = [site if site.stack_trace else defined_at(reference.call.function)]
    found.details.append(
        "Compiling past the cache does not have this fault, so the cache's key misses something."
    )
    return found


def _departure(reference: Reference, used: Outcome, fresh: Outcome) -> Departure | None:
    """From eager, and of a kind that the fresh compilation does not share."""
    others = {(each.kind, each.path) for each in reference.python_departures(used, fresh, ROUNDED)}
    for found in reference.python_departures(used, reference.outcome, ROUNDED):
        if (found.kind, found.path) in others:
            return found
    if used.error or fresh.error:
        return None
    agreeing = Baseline(lambda *_: reference.results(fresh), reference.call.unchanged)
    if not agreeing.doubtful(reference.results(used)) and used.traits == fresh.traits:
        return None
    wrong_anyway = {each.label for each in reference.baseline.mismatches(reference.results(fresh))}
    for found in reference.tensor_departures(used, fresh):
        if found.trait and used.traits != reference.outcome.traits and not found.trait.lesser:
            return found
        if found.mismatch and found.mismatch.label not in wrong_anyway:
            return found
    return None


def _gradients(outcome: Outcome) -> Results:
    return {label: value for label, value in outcome.results.items() if label.startswith(GRADIENT)}


def _far_from(used: Outcome, fresh: Outcome) -> Departure | None:
    """Gradients count together, since some are zero but for rounding."""
    groups = {f"{label} is": {label: t} for label, t in fresh.results.items() if label.startswith("output ")}
    for subject, group in (groups | {"the gradients are": _gradients(fresh)}).items():
        pairs = [
            (used.results[k], t) for k, t in group.items() if k in used.results and t.is_floating_point()
        ]
        if _FAR < (share := relative_distance(pairs)) < math.inf:
            text = f"{subject} {share:.0%} off a fresh compilation's, with the same random numbers"
            return Departure("divergence", text)
    return None


def _explains(reference: Reference, suspect: Suspect, used: Outcome, departure: Departure) -> bool:
    call = reference.call

    def run(lenses: Sequence[Lens], wide: bool) -> Results:
        with suspect.undone():
            return call.eager(lenses, wide)

    with suspect.undone():
        altered = call.eager_outcome([call.state])
    if not isinstance(used.error, type(altered.error)):
        return False
    if departure.trait:
        return altered.traits == used.traits
    if departure.mismatch is None:
        # The undoing itself shows in the state, so only the value that was wrong counts.
        if departure.path in altered.facts or departure.path not in call.state.scene.values:
            return departure.path not in facts.differing(used.facts, altered.facts, ROUNDED)
        # Only the suspect leads to that value, so without it the value stays as it was.
        return departure.path not in facts.differing(used.facts, reference.untouched, ROUNDED)
    label = departure.mismatch.label
    got, before, after = (
        (call.unchanged() | each.results).get(label) for each in (used, reference.outcome, altered)
    )
    # Judging takes several runs, so only a suspect that comes much closer is judged.
    if distance(got, after) >= distance(got, before) / 2:
        return False
    if not all(each.lesser for each in traits.differences(used.traits, altered.traits)):
        return False
    left = [mismatch.label for mismatch in Baseline(run, call.unchanged).mismatches(used.results)]
    # The undoing may change the paths by which other results go.
    return not any(each == label or each.startswith("output ") for each in left)


def _fork(call: WholeCall, old: list[Node], new: list[Node]) -> Branch | None:
    call.eager_outcome(observing=(eager := Branches(TracedLines())))
    sites = [Site(nodes[0].stack_trace or "") if nodes else Site() for nodes in (old, new)]
    return fork(sites[0], sites[1], eager.lines)


def _first_affected(call: WholeCall, cause: Suspect, label: str) -> list[Site]:
    now, then = Trace(OperatorSites()), Trace(OperatorSites())
    result = (call.unchanged() | call.eager([now]))[label]
    with cause.undone():
        call.eager([then])
    return [site_of(node)] if (node := now.departure(result, then)) else []


def _constants(node: Node) -> list[Any]:
    return [leaf for leaf in arguments_of(node) if type(leaf) in CONSTANTS]


def _call_text(node: Node) -> str:
    arguments = [*map(str, node.args), *(f"{key}={value}" for key, value in node.kwargs.items())]
    return clip(f"{node_name(node)}({', '.join(arguments)})", 120)


def _parted(old: Any, new: Any) -> Iterator[tuple[list[Node], list[Node]]]:
    """The runs of operators that only one of two graphs has."""
    a, b = (
        [
            n
            for n in gm.graph.nodes
            if n.op.startswith("call_") and dispatch.tensors(n.meta.get("example_value"))
        ]
        for gm in (old, new)
    )
    return unlike(a, b, lambda node: (node_name(node), repr(_constants(node))))
