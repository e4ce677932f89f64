"""The outcome of the trials as text. It ends with what to paste, and what needs an edit."""

from __future__ import annotations

from collections.abc import Iterator

from dynascope.analysis.why_text import unsolved
from dynascope.text.terminal import BLANK, Line, counted, duration, heading, one_line
from dynascope.trials.judging import Figures
from dynascope.trials.model import Agreement
from dynascope.trials.search import MOST_TRIALS, Outcome, Trial

_INDENT = " " * 6
_WIDTH = 400
_SLOWER = 1.5
_VERDICTS = {
    "kept": ("Helps", "green"),
    "no_gain": ("Does not help", "yellow"),
    "changes_results": ("Not safe", "red"),
    "failed": ("Fails", "red"),
    "timed_out": ("Fails", "red"),
}


def report(outcome: Outcome) -> list[Line]:
    before, after = outcome.before, outcome.after
    assert before and after
    lines: list[Line] = [heading(f"As it is: {_state(before)}")]
    if outcome.cut_short:
        lines.append(
            [(f"Only the first {counted(after.calls, 'call')} ran; later ones may add more.", "dim")]
        )
    for trial in outcome.trials:
        lines += [BLANK, *_trial(trial, outcome)]
    if outcome.untried:
        lines += [BLANK, heading(f"Not tried, since {MOST_TRIALS} trials are the most")]
        lines += [["  ", line] for line in outcome.untried]
    failed = {line for trial in outcome.trials if trial.verdict != "kept" for line in trial.lines}
    left = unsolved(outcome.remaining, failed - {*outcome.lines})
    if outcome.lines:
        lines += [BLANK, heading("Paste this right after the program's first `import torch`:"), BLANK]
        lines += [[(line, "green")] for line in outcome.lines]
        lines += [BLANK, [_change(before, after)], [_agreements(outcome.results, outcome.gradients, outcome)]]
        lines += [
            [(f"Mind that {caveat}.", "yellow")] for caveat in (*outcome.caveats, *_slower(before, after))
        ]
    elif outcome.trials:
        lines += [BLANK, heading("No setting that was tried is a fix.")]
    else:
        lines += [
            BLANK,
            heading("No setting applies." if left or after.failure else "There is nothing to fix."),
        ]
    if left:
        lines += [BLANK, heading("What is left needs an edit; no edit has been tried"), *left]
    return lines


def _state(figures: Figures) -> str:
    if figures.failure:
        return f"the program fails: {one_line(figures.failure, _WIDTH)}"
    counts = f"{counted(figures.breaks, 'graph break')}, {counted(figures.recompiles, 'recompile')}"
    return (
        f"{counts} in {counted(figures.calls, 'call')}; {duration(figures.compile_seconds)} of compile time"
    )


def _trial(trial: Trial, outcome: Outcome) -> Iterator[Line]:
    label, colour = _VERDICTS[trial.verdict]
    yield [(label, f"bold {colour}"), f": {one_line(trial.reason, _WIDTH)}" if trial.reason else ""]
    for line in trial.lines:
        if not line.startswith("import "):
            yield ["  ", (line, "cyan")]
    if trial.before and trial.after and not trial.after.failure:
        yield [_INDENT, _change(trial.before, trial.after)]
        if trial.verdict != "no_gain":
            yield [_INDENT, _agreements(trial.results, trial.gradients, outcome)]


def _change(before: Figures, after: Figures) -> str:
    def cells(figures: Figures) -> dict[str, str]:
        return {
            "breaks": str(figures.breaks),
            "recompiles": str(figures.recompiles),
            "graphs": str(figures.graphs),
            **({"falls back to eager": str(figures.given_up)} if before.given_up or after.given_up else {}),
            "compile time": duration(figures.compile_seconds),
            "per call": _short_time(figures.seconds_per_call),
        }

    if before.failure:
        return "it no longer fails: " + ", ".join(f"{name} {cell}" for name, cell in cells(after).items())
    old = cells(before)
    return ", ".join(
        f"{name} {cell}" if cell == old[name] else f"{name} {old[name]} -> {cell}"
        for name, cell in cells(after).items()
    )


def _short_time(seconds: float | None) -> str:
    if seconds is None:
        return "not measured"
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else duration(seconds)


def _slower(before: Figures, after: Figures) -> Iterator[str]:
    old, new = before.seconds_per_call, after.seconds_per_call
    if old and new and new > _SLOWER * old:
        yield f"a call took {new / old:.1f} times as long, in this one measurement"


def _agreements(results: Agreement, gradients: Agreement, outcome: Outcome) -> str:
    other = " with eager" if outcome.compared_with == "eager" else ""
    return f"results {_agreement(results, other)}; gradients {_agreement(gradients, other)}"


def _agreement(found: Agreement, other: str) -> str:
    return {
        "agree": f"agree{other} through call {found.calls}",
        "differ": f"differ at call {found.calls}: {found.detail}",
        "random": f"cannot be compared from call {found.calls}: other graphs draw other random numbers",
        "not_repeatable": f"cannot be compared from call {found.calls}: the program is not repeatable",
        "not_compared": f"not compared: {one_line(found.detail, _WIDTH) or 'none were seen'}",
    }[found.verdict]
