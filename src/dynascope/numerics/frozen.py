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
from dynascope.numerics.whole_call import Outcome

_SEEDS = 3  # Two states may give the same draw by chance.


def frozen_draws(reference: Reference, compiled: Callable[..., Any], first: Outcome) -> Discovery | None:
    """Every other check starts from the state in which Dynamo traced the call, and so gets its numbers."""
    call, scene = reference.call, reference.call.state.scene
    generators = {path: value for path, value in scene.values.items() if type(value) is random.Random}
    used = [path for path in generators if reference.untouched[path] != reference.outcome.facts.get(path)]

    @contextmanager
    def seeded(seed: int, _: object) -> Iterator[None]:
        for path in used:
            generators[path].seed(seed)
        yield

    for seed in range(_SEEDS if used and not (first.error or reference.shaky) else 0):
        eager = call.eager_outcome(observing=partial(seeded, seed))
        if changed := _changed(eager, reference.outcome):
            got = call.outcome(compiled, observing=partial(seeded, seed))
            if got.error or set(changed) & set(_changed(got, first)):
                return None
            call.eager_outcome(observing=(watch := LineWatch(used[0])))
            message = f"Dynamo keeps the numbers that it drew while tracing: {changed[0]} ignores {used[0]}"
            detail = "From another state of it, eager gives other results and the compiled call the same."
            site = watch.changed_at or defined_at(call.function)
            return Discovery("divergence", "captured", message, sites=[site], details=[detail])
    return None


def _changed(a: Outcome, b: Outcome) -> list[str]:
    outputs = (label for label in a.results if label.startswith("output ") and label in b.results)
    return [label for label in outputs if not same(a.results[label], b.results[label])]
