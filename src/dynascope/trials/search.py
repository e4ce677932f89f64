"""Tries one setting after another, and keeps each that helps without changing what the program computes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from dynascope.analysis.diagnosis import Diagnosis
from dynascope.trials.judging import Figures, figures, shortfall
from dynascope.trials.launching import Run, launch
from dynascope.trials.model import VALUES, Agreement, Plan
from dynascope.trials.settings import Setting, lines_of

MOST_TRIALS = 20
_EAGER = ['torch.compiler.set_stance("force_eager")']


class CannotTryError(Exception):
    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


@dataclass
class Trial:
    lines: list[str]  # What it added to the lines that had been kept.
    verdict: str  # kept, no_gain, changes_results, failed or timed_out.
    reason: str
    before: Figures | None
    after: Figures | None
    results: Agreement
    gradients: Agreement


@dataclass
class Outcome:
    """docs/trying.md describes it as JSON."""

    before: Figures | None
    after: Figures | None
    remaining: Diagnosis  # Of the run with `lines`.
    lines: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    results: Agreement = field(default_factory=Agreement)
    gradients: Agreement = field(default_factory=Agreement)
    compared_with: str = "unchanged"  # Or eager, if the unchanged program fails.
    cut_short: bool = False
    trials: list[Trial] = field(default_factory=list)
    untried: list[str] = field(default_factory=list)


class Search:
    def __init__(self, plan: Plan, folder: Path, timeout: float | None, say: Callable[[str], None]) -> None:
        self._plan, self._folder, self._timeout, self._say = plan, folder, timeout, say
        self._runs = 0
        self._reference: Run | None = None
        self._reference_lines: list[str] = []
        self._repeat: Run | None = None

    def run(self) -> Outcome:
        first = best = self._first()
        kept: list[Setting] = []
        trials: list[Trial] = []
        tried: set[frozenset[Setting]] = set()
        waiting: list[tuple[Setting, ...]] = [(setting,) for setting in first.offers]
        while waiting and len(trials) < MOST_TRIALS:
            added = waiting.pop(0)
            tried.add(frozenset(added))
            run = self._launch(f"with {'; '.join(s.line for s in added)}", lines_of([*kept, *added]))
            trial = self._judge(added, best, run)
            trials.append(trial)
            if trial.verdict == "kept":
                kept += added
                best, waiting = run, [(setting,) for setting in run.offers]
            elif trial.verdict != "changes_results" and all(s.holds(run.measured.options) for s in added):
                # It may have cured one problem and uncovered the next.
                waiting[:0] = [(*added, setting) for setting in run.offers if setting not in best.offers]
            waiting = [settings for settings in waiting if frozenset(settings) not in tried]
        assert best.diagnosis
        return Outcome(
            before=figures(first, best),
            after=figures(best, first),
            remaining=best.diagnosis,
            lines=lines_of(kept),
            caveats=[setting.caveat for setting in kept if setting.caveat],
            results=best.measured.results,
            gradients=best.measured.gradients,
            compared_with="eager" if self._reference_lines else "unchanged",
            cut_short=best.measured.cut_short,
            trials=trials,
            untried=list(dict.fromkeys(settings[-1].line for settings in waiting)),
        )

    def _first(self) -> Run:
        first = self._reference = self._launch("as it is", [])
        if first.timed_out:
            raise CannotTryError(f"the program did not end in {self._timeout:g} s: --calls N ends it early")
        if first.diagnosis is None or not (first.diagnosis.totals.functions or first.diagnosis.errors):
            if first.failure:
                raise CannotTryError(f"the program failed by itself: {first.failure}", first.output)
            raise CannotTryError("the program compiled nothing, or only in processes that it started")
        self._timeout = self._timeout or 10 * first.seconds + 300
        if first.failure and first.offers:
            self._reference, self._reference_lines = None, _EAGER
            self._reference = self._launch("without compiling, to have results to compare with", _EAGER)
        return first

    def _launch(self, purpose: str, lines: list[str]) -> Run:
        self._runs += 1
        self._say(f"run {self._runs}: {purpose}")
        values = self._reference.folder / VALUES if self._reference else None
        plan = replace(self._plan, lines=lines, reference=str(values) if values and values.exists() else "")
        return launch(plan, self._folder / str(self._runs), self._timeout)

    def _judge(self, added: tuple[Setting, ...], best: Run, run: Run) -> Trial:
        if run.failure or run.diagnosis is None:
            verdict, reason = (
                "timed_out" if run.timed_out else "failed",
                run.failure or "it left no recording",
            )
        elif not all(setting.holds(run.measured.options) for setting in added):
            verdict, reason = "no_gain", "the program sets this itself, later: change it there"
        else:
            self._count_calls(run)
            self._excuse_chance(run)
            reason = shortfall(best, run)
            verdict = "no_gain" if reason else "kept"
            if "differ" in (run.measured.results.verdict, run.measured.gradients.verdict):
                verdict, reason = "changes_results", "it changes what the program computes"
        results, gradients = run.measured.results, run.measured.gradients
        return Trial(
            lines_of(added), verdict, reason, figures(best, run), figures(run, best), results, gradients
        )

    def _count_calls(self, run: Run) -> None:
        """A program that makes other calls has taken another path."""
        assert self._reference
        new, old = len(run.measured.calls), len(self._reference.measured.calls)
        if (
            new != old
            and not self._reference.failure
            and run.measured.results.verdict in ("agree", "not_compared")
        ):
            run.measured.results = Agreement(
                "differ", min(new, old) + 1, f"{new} calls where there were {old}"
            )

    def _excuse_chance(self, run: Run) -> None:
        """A difference is no fault of a setting if the program, run again, differs from itself as early."""
        for name in ("results", "gradients"):
            found: Agreement = getattr(run.measured, name)
            if found.verdict != "differ":
                continue
            if self._repeat is None:
                self._repeat = self._launch("again, to see whether it is repeatable", self._reference_lines)
                if not self._repeat.failure:
                    self._count_calls(self._repeat)
            again: Agreement = getattr(self._repeat.measured, name)
            if again.verdict in ("differ", "random") and again.calls <= found.calls:
                setattr(run.measured, name, replace(again, verdict="not_repeatable"))
