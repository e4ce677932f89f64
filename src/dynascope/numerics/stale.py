"""Holds the cache entries that a call would really use against a fresh compilation, and says what changed."""

from __future__ import annotations

import functools
import math
import re
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import torch

from dynascope.capture.guards import static
from dynascope.numerics import facts, traits
from dynascope.numerics.cached import LoadedGraphs, first_difference, unlike
from dynascope.numerics.call import Results
from dynascope.numerics.code import Node, Site, node_name, site_of
from dynascope.numerics.discovery import Discovery
from dynascope.numerics.judge import Baseline, distance, relative_distance
from dynascope.numerics.python_lines import LineWatch, OperatorSites, defined_at
from dynascope.numerics.reach import Holder, Items, Scene
from dynascope.numerics.reference import ROUNDED, Departure, Reference
from dynascope.numerics.trace import Trace
from dynascope.numerics.whole_call import GRADIENT, Outcome, WholeCall
from dynascope.text.terminal import clip
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import Lens

_MOST_EXPERIMENTS = 48
_FAR = 0.1
_CONSTANTS = (bool, int, float, str)
_HOOKS = re.compile(r"(.*)\._(?:global_)?((?:forward|backward)(?:_pre)?)_hooks")


@dataclass
class _Suspect:
    """Something that may have changed since the entry was compiled."""

    text: str
    undone: Callable[[], AbstractContextManager[Any]]
    site: Site | None = None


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
    suspects = () if departure else islice(_suspects(reference.call, parted), _MOST_EXPERIMENTS)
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
        found.details.append(f"The entry computes {old} here, where a fresh compilation has {new}.")
    sites = [Site((new or old)[0].stack_trace or "") for old, new in parted[:1]]
    if cause and cause.site and cause.site.stack_trace:
        sites = [cause.site]
    elif cause and departure.mismatch and not sites:
        sites = _first_affected(reference.call, cause, departure.mismatch.label)
    elif departure.kind == "state" and not cause:
        reference.call.eager_outcome(observing=(watch := LineWatch(departure.path)))
        sites = [watch.changed_at] if watch.changed_at else sites
    found.sites = [site for site in sites if site.stack_trace] or [defined_at(reference.call.function)]
    found.details.append("A fresh compilation, as after torch.compiler.reset(), does not have this fault.")
    return found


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


def _suspects(call: WholeCall, parted: Sequence[tuple[list[Node], list[Node]]]) -> Iterator[_Suspect]:
    yield from _overlap(call)
    yield from _hooks(call.state.scene)
    yield from _attributes(call.state.scene, parted)
    yield from _settings()


def _explains(reference: Reference, suspect: _Suspect, used: Outcome, departure: Departure) -> bool:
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
        untouched = facts.facts_of(call.state.scene, call.state.scene)
        return departure.path not in facts.differing(used.facts, untouched, ROUNDED)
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


def _first_affected(call: WholeCall, cause: _Suspect, label: str) -> list[Site]:
    now, then = Trace(OperatorSites()), Trace(OperatorSites())
    result = (call.unchanged() | call.eager([now]))[label]
    with cause.undone():
        call.eager([then])
    return [site_of(node)] if (node := now.departure(result, then)) else []


@contextmanager
def _holding(changes: Sequence[tuple[Holder, Items]]) -> Iterator[None]:
    """The run that follows ends by putting all holders back."""
    for holder, items in changes:
        assert holder.write
        holder.write(items)
    yield


def _suspect(text: str, changes: Sequence[tuple[Holder, Items]], site: Site | None = None) -> _Suspect:
    return _Suspect(text, functools.partial(_holding, changes), site)


def _hooks(scene: Scene) -> Iterator[_Suspect]:
    tables = [
        (match, *pair) for pair in scene.holders if pair[1] and (match := _HOOKS.fullmatch(pair[0].path))
    ]
    if sum(len(items) for _, _, items in tables) > 1:
        site = defined_at(tables[0][2][0][1])
        together = [
            _suspect(
                f"hooks were added to {tables[0][0][1]} and others", [(h, []) for _, h, _ in tables], site
            )
        ]
    else:
        together = []
    single = [
        _suspect(
            f"the {match[2].replace('_', ' ')} hook {getattr(hook, '__name__', type(hook).__name__)} "
            f"was added to {match[1]}",
            [(holder, [item for item in items if item[0] != key])],
            defined_at(hook),
        )
        for match, holder, items in tables
        for key, hook in items
    ]
    yield from [*single[: _MOST_EXPERIMENTS // 4], *together]


def _attributes(scene: Scene, parted: Sequence[tuple[list[Node], list[Node]]]) -> Iterator[_Suspect]:
    swaps = [
        (old, new)
        for olds, news in parted
        for a, b in zip(olds, news, strict=False)
        for old, new in zip(_arguments(a), _arguments(b), strict=False)
        if type(old) in _CONSTANTS and old != new
    ]
    members = [
        (h, items, at, *item) for h, items in scene.holders if h.write for at, item in enumerate(items)
    ]
    flags = []
    for holder, items, at, key, value in members:

        def setting(old: Any, holder: Holder = holder, items: Items = items, at: int = at) -> _Suspect:
            key, new = items[at]
            text = f"{holder.spell(at, key)} is {new!r}, and was {old!r}"
            return _suspect(text, [(holder, [*items[:at], (key, old), *items[at + 1 :]])])

        if type(value) is bool and key != "training" and not str(key).startswith("_"):
            flags.append(setting(not value))
        elif type(value) in (int, float, str):
            yield from map(setting, dict.fromkeys(old for old, new in swaps if _may_be(value, old, new)))
        if not holder.is_container and (hidden := _hidden_by(scene.values.get(holder.path), key)):
            text = f"{holder.spell(at, key)} was set on the object, over {hidden}"
            site = defined_at(value) if isinstance(value, (types.FunctionType, types.MethodType)) else None
            yield _suspect(text, [(holder, [*items[:at], *items[at + 1 :]])], site)
    modes = [
        (h, [(k, not v if k == "training" else v) for k, v in items])
        for h, items, _, key, _ in members
        if key == "training"
    ]
    yield from [_suspect("the modules were switched between train() and eval()", modes)] * bool(modes)
    yield from flags[: _MOST_EXPERIMENTS // 2]


def _may_be(value: Any, old: Any, new: Any) -> bool:
    """A number that has changed may be an input of the fresh graph, and no longer a constant."""
    return bool(type(value) is type(old) and value != old if isinstance(new, torch.fx.Node) else value == new)


def _hidden_by(owner: Any, name: Any) -> str:
    """What an entry of the object's `__dict__` keeps Python from finding."""
    if isinstance(owner, type) or name not in (static.optional(owner, "__dict__") or ()):
        return ""
    for registry in ("module", "parameter", "buffer") if isinstance(owner, torch.nn.Module) else ():
        if name in vars(owner).get(f"_{registry}s", ()):
            return f"the registered {registry}"
    inherited = next((vars(base)[name] for base in type(owner).__mro__ if name in vars(base)), None)
    if isinstance(inherited, types.FunctionType):
        return "its class's method"
    return "" if inherited is None or inherited is vars(owner)[name] else "its class's attribute"


def _overlap(call: WholeCall) -> Iterator[_Suspect]:
    @contextmanager
    def apart() -> Iterator[None]:
        call.arguments.are_apart = True
        try:
            yield
        finally:
            call.arguments.are_apart = False

    if call.arguments.share_memory:
        call.eager([trace := Trace(OperatorSites())])
        writes = (site_of(node) for node in trace.graph.nodes if dispatch.is_mutating(node.target))
        yield _Suspect("the arguments now share memory", apart, next(writes, None))


def _settings() -> Iterator[_Suspect]:
    @contextmanager
    def setting(read: Callable[[], Any], write: Callable[[Any], None], value: Any) -> Iterator[None]:
        before = read()
        write(value)
        try:
            yield
        finally:
            write(before)

    known: list[tuple[str, Callable[[], Any], Callable[[Any], None], Sequence[Any]]] = [
        (
            "the default dtype",
            torch.get_default_dtype,
            torch.set_default_dtype,
            (torch.float32, torch.float64),
        ),
        ("the grad mode", torch.is_grad_enabled, torch._C._set_grad_enabled, (False, True)),
    ]
    for device in ("cpu", "cuda"):
        for name, read, write, values in (
            ("autocast", torch.is_autocast_enabled, torch.set_autocast_enabled, (False, True)),
            (
                "autocast's dtype",
                torch.get_autocast_dtype,
                torch.set_autocast_dtype,
                (torch.bfloat16, torch.float16),
            ),
        ):
            known.append(
                (
                    f"{name} on {device}",
                    functools.partial(read, device),
                    functools.partial(write, device),
                    values,
                )
            )
    for name, get, put, options in known:
        for value in (value for value in options if value != get()):
            yield _Suspect(f"{name} is {get()}, and was {value}", functools.partial(setting, get, put, value))


def _arguments(node: Node) -> list[Any]:
    return dispatch.leaves((node.args, node.kwargs))


def _constants(node: Node) -> list[Any]:
    return [leaf for leaf in _arguments(node) if type(leaf) in _CONSTANTS]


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
