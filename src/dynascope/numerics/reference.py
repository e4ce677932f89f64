"""What eager does with one whole call, and how another outcome differs from that."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from dynascope.numerics import Incomparable, facts, traits
from dynascope.numerics.call import Results
from dynascope.numerics.judge import Baseline, Mismatch
from dynascope.numerics.summary import worst_kind
from dynascope.numerics.whole_call import GRADIENT, Outcome, WholeCall
from dynascope.text.terminal import clip

EXACT, ROUNDED = 1e-5, 2e-2  # For Python's floats: from eager's own operators, and from other kernels.


@dataclass
class Departure:
    kind: str  # As in `Finding`.
    description: str
    path: str = ""  # Of a Python value.
    mismatch: Mismatch | None = None
    trait: traits.Difference | None = None


def _raising(error: Exception | None) -> str:
    message = clip(str(error).strip().partition("\n")[0], 160)
    return f"raises {type(error).__name__}{f' ({message})' * bool(message)}" if error else "raises nothing"


def other_exception(got: Outcome, wanted: Outcome) -> Departure | None:
    """A subclass of eager's exception is caught wherever that is."""
    for what, a, b in (
        ("call", got.error, wanted.error),
        ("backward pass", got.backward_error, wanted.backward_error),
    ):
        if not isinstance(a, type(b)) and (what == "call" or (a and wanted.has_gradients)):
            return Departure("exception", f"the compiled {what} {_raising(a)}, where eager {_raising(b)}")
    return None


class Reference:
    def __init__(self, call: WholeCall) -> None:
        self.call = call
        # First, so that `call.state` learns what to restore.
        self.baseline = Baseline(call.eager, call.unchanged)
        if worst_kind([t for label, t in self.baseline.eager.items() if label.startswith(GRADIENT)]):
            call.has_only_losses = True  # The rest may be there only to be logged.
            self.baseline = Baseline(call.eager, call.unchanged)
        self.outcome, self._again = call.eager_outcome(), call.eager_outcome()
        self.unstable = tuple(facts.differing(self.outcome.facts, self._again.facts, 0))
        self.unstable_in_kernels = tuple(
            facts.differing(self.outcome.kernel_facts, self._again.kernel_facts, 0)
        )

    def results(self, got: Outcome) -> Results:
        """With eager's own gradients, if either side has none."""
        if got.has_gradients and self.outcome.has_gradients:
            return got.results
        own = {label: value for label, value in got.results.items() if not label.startswith(GRADIENT)}
        return own | {
            label: value for label, value in self.baseline.eager.items() if label.startswith(GRADIENT)
        }

    def python_departures(self, got: Outcome, wanted: Outcome, tolerance: float) -> Iterator[Departure]:
        if found := other_exception(got, wanted):
            yield found
            return
        paths = list(facts.differing(got.facts, wanted.facts, tolerance, self.unstable))
        for kind, is_result in (("result", True), ("state", False)):
            for path in [path for path in paths if facts.is_result(path) == is_result][:1]:
                yield Departure(kind, facts.describe(path, got.facts, wanted.facts), path)

    def tensor_departures(self, got: Outcome, wanted: Outcome) -> Iterator[Departure]:
        """Numbers are held against eager's, and traits against those of `wanted`."""
        odd = traits.differences(got.traits, wanted.traits)
        mismatches = self.baseline.mismatches(self.results(got))
        if tied := [each for each in odd if each.kind == "requires_grad"]:
            if all(each.lesser for each in odd) and any(m.label.startswith(GRADIENT) for m in mismatches):
                odd = [replace(tied[0], lesser=False, risk="A gradient flows through it that eager stops.")]
            mismatches = [mismatch for mismatch in mismatches if not mismatch.label.startswith(GRADIENT)]
        mismatches.sort(key=lambda mismatch: mismatch.label.startswith(GRADIENT))
        if mismatches:
            self.require_same_draws(got)
        doubtful = set(self.baseline.doubtful(self.results(got)))
        shaky = doubtful and doubtful & self.shaky
        for mismatch in [mismatch for mismatch in mismatches if mismatch.label not in shaky][:1]:
            yield Departure("divergence", mismatch.description, mismatch=mismatch)
        yield from (Departure(each.kind, each.description, trait=each) for each in odd[:1])
        if shaky:
            raise Incomparable("the function gives other results each time, even without compiling")

    def require_same_draws(self, got: Outcome) -> None:
        if got.random_end != self.outcome.random_end:
            raise Incomparable("the compiled function draws other random numbers than eager does")

    def shows(self, got: Outcome, departure: Departure) -> bool:
        """Whether the same number or Python value is wrong in `got`."""
        if departure.mismatch is None:
            return departure.path in facts.differing(got.facts, self.outcome.facts, EXACT)
        return any(
            each.label == departure.mismatch.label for each in self.baseline.mismatches(self.results(got))
        )

    @cached_property
    def untouched(self) -> facts.Facts:
        """Those of a call that changes nothing."""
        return facts.facts_of(self.call.state.scene, self.call.state.scene)

    @cached_property
    def shaky(self) -> set[str]:
        """The results that differ between two eager calls."""
        first, second = (self.baseline.defined(each.results) for each in (self.outcome, self._again))
        return set(Baseline(lambda *_: first, self.call.unchanged).doubtful(second))
