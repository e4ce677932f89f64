"""Finds numbers from Python's generators that a compiled call takes for constants."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from dynascope.numerics.call import same
from dynascope.numerics.discovery import Discovery
from dynascope.numerics.python_lines import LineWatch, defined_at
from dynascope.numerics.reference import Reference
from dynascope.numerics.whole_call import GRADIENT, Outcome

_SEEDS = 48  # A draw may matter only rarely, as in stochastic depth.


def frozen_draws(reference: Reference, compiled: Callable[..., Any], first: Outcome) -> Discovery | None:
    """Every other check starts from the state in which Dynamo traced the call, and so gets its numbers."""
    call = reference.call
    for path, generator in call.state.scene.values.items():
        is_used = type(generator) is random.Random and reference.untouched[
            path
        ] != reference.outcome.facts.get(path)
        if not is_used or first.error or reference.shaky:
            continue
        if label := _ignoring(reference, compiled, first, generator):
            call.eager_outcome(observing=(watch := LineWatch(path)))
            message = f"Dynamo keeps the numbers that it drew while tracing: {label} ignores {path}"
            details = ["From another state of it, eager gives other results and the compiled call the same."]
            details += ["This is the last line that draws from it."] * bool(watch.changed_at)
            site = watch.changed_at or defined_at(call.function)
            return Discovery("divergence", "captured", message, sites=[site], details=details)
    return None


def _ignoring(
    reference: Reference, compiled: Callable[..., Any], first: Outcome, generator: random.Random
) -> str | None:
    """A result that follows the generator's state only in eager."""

    @contextmanager
    def seeded(seed: int, _: object) -> Iterator[None]:
        generator.seed(seed)
        yield

    for seed in range(_SEEDS):
        eager = reference.call.eager_outcome(observing=partial(seeded, seed))
        # A shuffle may only reorder a sum, so the change must be beyond rounding.
        moved = [] if eager.error else reference.baseline.mismatches(reference.results(eager))
        if changed := [each.label for each in moved if not each.label.startswith(GRADIENT)]:
            got = reference.call.outcome(compiled, observing=partial(seeded, seed))
            before, after = (reference.call.unchanged() | each.results for each in (first, got))
            is_fixed = all(k in before and k in after and same(before[k], after[k]) for k in changed)
            return changed[0] if is_fixed and not got.error else None
    return None
