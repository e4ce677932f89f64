"""What can be known, without compiling, of why a live call would recompile."""

from __future__ import annotations

import linecache
from collections.abc import Sequence

from dynascope.analysis.recompile_advice import Advice, Evidence, advise, root_cause
from dynascope.builder.sizes import trace_to_entry
from dynascope.capture import config
from dynascope.capture.guards import owners
from dynascope.capture.guards.check import Outcome
from dynascope.capture.listeners import listeners
from dynascope.live.targets import Target, on_miss
from dynascope.parsers.sizes import changed_numbers
from dynascope.recording.model import GuardFailure


def advise_on(target: Target, scope: dict[str, object], outcomes: Sequence[Outcome]) -> tuple[str, Advice]:
    """For the entry that comes closest to the call, whose id is given too. Every entry has rejected it."""
    closest, entry = min(zip(outcomes, target.entries, strict=True), key=lambda pair: pair[0].distance)
    settings = config.snapshot() | ({} if target.dynamic is None else {"dynamic": repr(target.dynamic)})
    recorded = next(
        filter(None, (session.compilation_for(entry.compile_id) for session in listeners())), None
    )
    for failure in closest.failures:
        if recorded:
            trace_to_entry(failure, recorded.symbols)
        elif not failure.origin and _was_pinned(failure, outcomes, settings.get("dynamic", "")):
            failure.origin = "pinned"
    owners.name_scheduler(closest.failures, entry.guard_manager, scope)
    cause = root_cause(closest.failures)
    lines = [line.rstrip("\n") for line in linecache.getlines(cause.location.file)] if cause.location else []
    evidence = Evidence(cause, closest.failures, settings, lines, hit_limit=on_miss(target) == "limit")
    return str(entry.compile_id), advise(evidence)


def _was_pinned(failure: GuardFailure, outcomes: Sequence[Outcome], dynamic: str) -> bool:
    """Whether torch has tried to make an argument dynamic, and its entries hold constants all the same."""
    if dynamic == "False" or failure.source != f"L['{failure.subject}']" or ", Parameter, " in failure.guard:
        return False
    fixed = {
        (name, old) for o in outcomes for f in o.failures for name, (old, _) in changed_numbers(f).items()
    }
    tries = max((sum(name == each for each, _ in fixed) for name in changed_numbers(failure)), default=0)
    return tries >= (1 if dynamic == "True" else 2)
