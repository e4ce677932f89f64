"""Holds Dynamo's rewriting of a function, with its graphs run eagerly, against the function itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from dynascope.numerics import causes
from dynascope.numerics.arrays import wrong_imitation
from dynascope.numerics.branches import Branch, Branches, TracedLines
from dynascope.numerics.code import Node, Site, places_of, site_of
from dynascope.numerics.discovery import Discovery
from dynascope.numerics.examine import departure
from dynascope.numerics.judge import Baseline, Mismatch
from dynascope.numerics.python_lines import (
    Assignment,
    LineWatch,
    OperatorSites,
    defined_at,
    raised_at,
    stepping,
)
from dynascope.numerics.reference import EXACT, Departure, Reference, other_exception
from dynascope.numerics.reproducer import Reproducer
from dynascope.numerics.trace import Trace
from dynascope.numerics.traits import Difference
from dynascope.numerics.watch import Host
from dynascope.numerics.whole_call import GRADIENT, Outcome, WholeCall

_MOST_FUNCTIONS = 8


def rewriting_findings(
    reference: Reference, compiled: Callable[..., Any], host: Host, fresh: Outcome, traced: TracedLines
) -> Iterator[Discovery]:
    """`fresh` is the outcome of `compiled` itself, whose graphs the watches have checked."""
    actual, eager = reference.call.with_eager_graphs(compiled, host), reference.outcome

    def branches(sites: Sequence[Site]) -> list[Branch]:
        reference.call.eager_outcome(observing=(observer := Branches(traced)))
        return observer.leading_to(sites)

    def with_branches(found: Discovery) -> Discovery:
        taken = branches(found.sites) if found.stage == "captured" else []
        found.sites += [branch.site for branch in taken]
        found.details += [branch.text for branch in taken]
        return found

    if found := other_exception(fresh, eager):
        stage = "captured" if other_exception(actual, eager) else "backend"
        error = eager.error or actual.error or fresh.error or fresh.backward_error
        places = [raised_at(error)] if error and raised_at(error).stack_trace else []
        places = places or [defined_at(reference.call.function)]
        is_dropped = stage == "backend" and not fresh.error and eager.error
        details = ["The captured graph raises it too when run eagerly, so the backend drops the check."]
        yield with_branches(
            Discovery("exception", stage, found.description, sites=places, details=details * bool(is_dropped))
        )
        return
    if other_exception(actual, eager):
        return  # Its graphs do not run eagerly, as the watches have noted.

    def in_numpy(found: Departure) -> Discovery | None:
        wrong = wrong_imitation(reference.call, compiled, host, lambda got: not reference.shows(got, found))
        return wrong and replace(wrong, kind=found.kind, message=f"{wrong.message}: {found.description}")

    for found in reference.python_departures(actual, eager, EXACT):
        if found.path in eager.facts and eager.facts[found.path].numbers is not None:
            reference.require_same_draws(actual)
        yield in_numpy(found) or with_branches(_in_python(reference, found))

    def trace(captured: Trace) -> Outcome:
        return reference.call.with_eager_graphs(compiled, host, [captured])

    for found in reference.tensor_departures(actual, eager):
        if found.mismatch:
            yield in_numpy(found) or _in_numbers(reference, found.mismatch, actual, trace, branches)
        elif found.trait:
            yield _in_trait(reference.call, found.trait, trace)


def _in_trait(call: WholeCall, trait: Difference, trace: Callable[[Trace], Outcome]) -> Discovery:
    eager = Trace(OperatorSites())
    node = eager.node_of(call.eager([eager])[trait.label])
    found = Discovery(trait.kind, "captured", trait.description, details=[trait.risk], lesser=trait.lesser)
    found.sites = [site_of(node) if node.op != "placeholder" else defined_at(call.function)]
    if trait.kind == "requires_grad":
        trace(captured := Trace())
        _name_grad_mode(found, eager, captured)
    return found


def _name_grad_mode(found: Discovery, eager: Trace, captured: Trace) -> None:
    if cause := causes.other_grad_mode(eager, captured):
        found.sites.insert(0, site_of(cause[0]))
        found.details.insert(0, cause[1])


def _name_number(found: Discovery, call: WholeCall, node: Node, captured: Trace) -> None:
    numbers, places = causes.other_number(node, captured), places_of(site_of(node))
    if numbers and places:
        given = f", which is given {numbers[1]!r} in place of {numbers[0]!r}: "
        found.message = found.message.replace(": ", given, 1)
        call.eager_outcome(observing=(assignment := Assignment(places[-1], numbers[0])))
        if assignment.found and not causes.is_passed(numbers[0], node, captured):
            name, site = assignment.found
            found.sites.insert(0, site)
            found.details.insert(0, f"In eager, this line makes {name} {numbers[0]!r}.")


def _in_python(reference: Reference, found: Departure) -> Discovery:
    watch = LineWatch(found.path)
    reference.call.eager_outcome(observing=watch)
    site = watch.returned_at if found.kind == "result" else watch.changed_at
    details = ["This is the last line that changes it in eager."] if site and found.kind == "state" else []
    details.append("The fault is in Dynamo's rewriting: it shows with the graphs run eagerly.")
    sites = [site or defined_at(reference.call.function)]
    return Discovery(found.kind, "captured", found.description, sites=sites, details=details)


def _in_numbers(
    reference: Reference,
    mismatch: Mismatch,
    actual: Outcome,
    trace: Callable[[Trace], Outcome],
    branches: Callable[[Sequence[Site]], list[Branch]],
) -> Discovery:
    call, sites = reference.call, OperatorSites()
    eager, captured = Trace(sites), Trace()
    result = (call.unchanged() | call.eager([eager]))[mismatch.label]
    found = _dropped_backward(reference, sites.functions, actual, mismatch)
    if found is None:
        own = (call.unchanged() | trace(captured).results)[mismatch.label]
        found = departure("captured", "the code that Dynamo captured", eager, result, captured, mismatch)
        extra = [site_of(node) for node in [captured.departure(own, eager)] if node]
        if taken := branches(found.sites + extra):
            found.message = f"Dynamo took another branch than eager: {mismatch.description}"
            found.sites[:0] = [branch.site for branch in taken]
            found.details = [branch.text for branch in taken]
        elif mismatch.label.startswith(GRADIENT):
            _name_grad_mode(found, eager, captured)
        elif extra and not found.sites:
            found.sites = extra
            found.details.insert(
                0, "In the compiled call it comes from this line, whose value eager never has."
            )
        elif node := eager.departure(result, captured):
            _name_number(found, call, node, captured)
    if not any(site.stack_trace for site in found.sites):
        found.sites = [defined_at(call.function)]
    wrong = (call.unchanged() | actual.results)[mismatch.label]
    found.reproducer = Reproducer(eager.excerpt(result), mismatch, result=wrong)
    return found


def _dropped_backward(
    reference: Reference, functions: dict[Any, Site], actual: Outcome, mismatch: Mismatch
) -> Discovery | None:
    call = reference.call
    for kind, site in list(functions.items())[:_MOST_FUNCTIONS]:
        with _as_plain_function(kind):
            altered = Baseline(call.eager, call.unchanged)
            if mismatch.label not in altered.eager or altered.mismatches(actual.results):
                continue
        rule = "jvp" if _runs(call, kind.jvp) else "backward"
        message = f"the custom {rule} of {kind.__name__} was dropped: {mismatch.description}"
        detail = f"Eager gives the compiled results if autograd goes through {kind.__name__}.forward instead."
        return Discovery(
            "divergence", "captured", message, [f"{kind.__name__}.apply"], [site], details=[detail]
        )
    return None


def _runs(call: WholeCall, function: Any) -> bool:
    codes = set()
    call.eager_outcome(observing=lambda _: stepping(lambda frame, *_: codes.add(frame.f_code)))
    return getattr(function, "__code__", None) in codes


@contextmanager
def _as_plain_function(kind: Any) -> Iterator[None]:
    takes_context = kind.setup_context is torch.autograd.Function.setup_context
    own = vars(kind).get("apply")

    def forward(*args: Any, **kwargs: Any) -> Any:
        return kind.forward(*[torch.autograd.function.FunctionCtx()] * takes_context, *args, **kwargs)

    kind.apply = staticmethod(forward)
    try:
        yield
    finally:
        del kind.apply
        if own:
            kind.apply = own
