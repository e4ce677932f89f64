"""A diagnosis as one screen of text, worst first."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from dynascope.analysis import costs_text
from dynascope.analysis.break_advice import Fact
from dynascope.analysis.breaks import BreakGroup
from dynascope.analysis.diagnosis import Diagnosis, NumericFinding, Skip, diagnose
from dynascope.analysis.diff_text import difference_lines
from dynascope.analysis.errors import Error
from dynascope.analysis.parts import name_ranks
from dynascope.analysis.places import Place, place_line, place_piece
from dynascope.analysis.ranks import RankGroup
from dynascope.analysis.recompiles import RecompileGroup
from dynascope.analysis.screen import INDENT, Item, Section, shrink
from dynascope.recording import DumpError, load_all
from dynascope.recording.model import HARMLESS_SKIPS
from dynascope.text.changes import short_guard
from dynascope.text.terminal import (
    BLANK,
    Line,
    clip,
    counted,
    duration,
    heading,
    listed,
    one_line,
    plain,
)

_Advised = TypeVar("_Advised", Error, BreakGroup, RecompileGroup)

SCREEN = 60
EFFECTS = {
    "rest_eager": "the rest of the function runs eagerly",
    "frame_eager": "the whole function runs eagerly",
    "frame_eager_or_error": "the whole function runs eagerly, or raises if fullgraph=True",
    "error": "raised as an error",
}
OBSTACLES = {"loop": "inside a loop, so ", "context_manager": "inside a with block, so "}
STAGE_NAMES = {
    "dynamo": "Dynamo",
    "aot_autograd": "AOTAutograd",
    "inductor": "Inductor",
    "codegen": "kernel generation and build",
    "cache": "loading from torch's cache",
    "backward": "backward graphs",
}


def report(diagnosis: Diagnosis, rank_groups: Sequence[RankGroup], *, everything: bool = False) -> list[Line]:
    """At most `SCREEN` lines, unless `everything` is asked for."""
    sections = _Items(diagnosis, everything).sections(rank_groups)
    top: list[Line] = [heading(_verdict(diagnosis)), [(_scope(diagnosis, rank_groups), "dim")]]
    if diagnosis.profile:  # A wrong result or an error matters more.
        is_grave = diagnosis.not_compared or diagnosis.findings or diagnosis.errors or diagnosis.exceptions
        top.insert(bool(is_grave), heading(clip(diagnosis.profile[0].headline, 200)))
    end: list[Line] = []
    if diagnosis.seconds:
        stages = (f"{STAGE_NAMES.get(s, s)} {duration(spent)}" for s, spent in diagnosis.seconds.items())
        total = f"Compile time {duration(diagnosis.totals.seconds)}"
        end += [BLANK, [(total, "bold"), ": ", listed(list(stages), 8)]]
    if not everything and shrink(sections, SCREEN - len(top) - len(end)):
        end.append([("Shortened to fit the screen: --all shows everything.", "dim")])
    return [*top, *(line for section in sections for line in section.lines()), *end]


def closing_summary(folder: str | os.PathLike[str]) -> str:
    """The few lines that end `dynascope run`; empty if nothing was compiled or the dump cannot be read."""
    try:
        diagnosis = diagnose(load_all(folder, details=False))
    except DumpError:
        return ""
    if not (diagnosis.totals.functions or diagnosis.errors or diagnosis.exceptions or diagnosis.unseen):
        return ""
    items = _Items(diagnosis, everything=False)
    worst = [
        *map(items.error, [*diagnosis.exceptions, *diagnosis.errors][:1]),
        *map(items.graph_break, [group for group in _unraised(diagnosis) if not group.normal][:2]),
        *map(items.recompile, [group for group in diagnosis.recompiles if not group.normal][:2]),
    ]
    verdict = f"{_verdict(diagnosis)}; {duration(diagnosis.totals.seconds)} of compile time."
    run = Path(folder).parent if re.fullmatch(r"rank_\d+(_dp_\d+)?", Path(folder).name) else folder
    more = [[f"For causes and fixes: dynascope why {shlex.quote(os.fspath(run))}"]] * bool(
        worst or diagnosis.breaks or diagnosis.recompiles or diagnosis.profile
    )
    timed = [[clip(each.headline, 200)] for each in diagnosis.profile[:1]]
    return plain([*timed, [verdict], *(item.headline for item in worst), *more])


def offenders(diagnosis: Diagnosis, what: str) -> list[Line]:
    """One line for each of the diagnosis's "breaks" or "recompiles"."""
    items = _Items(diagnosis, everything=False)
    if what == "breaks":
        return [items.graph_break(group).headline for group in diagnosis.breaks]
    return [items.recompile(group).headline for group in diagnosis.recompiles]


def unsolved(diagnosis: Diagnosis, failed: set[str]) -> list[Line]:
    """The errors, breaks and recompiles that are not normal, with no fix that needs a `failed` setting."""

    def checked(found: _Advised) -> _Advised:
        return replace(found, remedy="") if failed & {*found.settings} else found

    items = _Items(diagnosis, everything=False)
    found = [
        *(items.error(checked(error)) for error in [*diagnosis.exceptions, *diagnosis.errors]),
        *(items.graph_break(checked(group)) for group in _unraised(diagnosis) if not group.normal),
        *(items.recompile(checked(group)) for group in diagnosis.recompiles if not group.normal),
    ]
    return [line for item in found for line in item.lines()]


def _unraised(diagnosis: Diagnosis) -> list[BreakGroup]:
    """Without those that are shown as errors."""
    return [group for group in diagnosis.breaks if not group.is_error]


def _verdict(diagnosis: Diagnosis) -> str:
    totals = diagnosis.totals
    said = [diagnosis.not_compared] if diagnosis.not_compared else []
    said += [f"{counted(len(diagnosis.exceptions), 'exception')} at run time"] if diagnosis.exceptions else []
    said += [counted(len(diagnosis.errors), "compiler error")] if diagnosis.errors else []
    said += [counted(len(diagnosis.findings), "numerical finding")] if diagnosis.findings else []
    said.append(counted(totals.breaks, "graph break"))
    if totals.break_reports > totals.breaks:
        said[-1] += f" (met {totals.break_reports} times)"
    said.append(counted(totals.recompiles, "recompile"))
    if totals.recompiles > 1:
        said[-1] += f" from {counted(len(diagnosis.recompiles), 'cause')}"
    groups: list[BreakGroup | RecompileGroup] = [*diagnosis.breaks, *diagnosis.recompiles]
    if groups and all(group.normal for group in groups):
        said.append("all normal")
    return ", ".join(said) + (" seen, but not all compiled code was" if diagnosis.unseen else "")


def _scope(diagnosis: Diagnosis, rank_groups: Sequence[RankGroup]) -> str:
    totals = diagnosis.totals
    scope = f"{counted(totals.functions, 'function')} traced into {counted(totals.graphs, 'graph')}"
    if not totals.functions:
        scope = (
            "Compiled code ran unseen; no compiling was recorded"
            if diagnosis.unseen
            else "Nothing was compiled"
        )
    if diagnosis.torch_version:
        scope += f" by torch {clip(diagnosis.torch_version, 40)}"
    if diagnosis.ranks:
        scope += f", on {name_ranks(diagnosis.ranks)}"
        scope += "" if len(rank_groups) > 1 else ", which all compiled the same"
    return scope


class _Items:
    def __init__(self, diagnosis: Diagnosis, everything: bool) -> None:
        self._diagnosis = diagnosis
        self._everything = everything
        self._most = 10**6 if everything else 3
        self._width = 10**4 if everything else 130
        self._remedies: set[str] = set()

    def sections(self, rank_groups: Sequence[RankGroup]) -> list[Section]:
        diagnosis = self._diagnosis
        exceptions, errors = ([*map(self.error, each)] for each in (diagnosis.exceptions, diagnosis.errors))
        breaks, recompiles = _unraised(diagnosis), diagnosis.recompiles
        causes = [
            Section("Graph breaks", [self.graph_break(group) for group in breaks if not group.normal]),
            Section("Recompiles", [self.recompile(group) for group in recompiles if not group.normal]),
        ]
        normal = [
            Section("Graph breaks that are normal", [self.graph_break(g) for g in breaks if g.normal]),
            Section("Recompiles that are normal", [self.recompile(g) for g in recompiles if g.normal]),
        ]
        costs = [sum(group.eager_seconds for group in groups) for groups in (breaks, recompiles)]
        if costs[1] > costs[0] if any(costs) else any(group.hit_limit for group in recompiles):
            causes.reverse()
        sections = [
            Section(
                f"The {'log' if diagnosis.from_log else 'dump'} is damaged",
                [self._sentence(text) for text in diagnosis.problems],
            ),
            Section("Exceptions at run time", exceptions),
            Section("Compiler errors", errors),
            Section("Wrong numbers", [self._finding(finding) for finding in diagnosis.findings]),
            Section("Ranks differ", [self._rank_group(g, rank_groups[0]) for g in rank_groups[1:]]),
            *costs_text.time_sections(diagnosis.profile, self._everything),
            *causes,
            Section("Skipped frames, which run eagerly", self._skips(diagnosis.skips)),
            Section("Lesser differences from eager", self._lesser(diagnosis.lesser_findings)),
            *costs_text.resource_sections(diagnosis, self._everything),
            *normal,
            Section("Notes", [self._sentence(note) for note in diagnosis.notes]),
        ]
        return [section for section in sections if section.items]

    def graph_break(self, group: BreakGroup) -> Item:
        facts = [group.share] if group.share else []
        facts += [f"met {group.count} times"] if group.count > 1 else []
        facts += [f"inside {group.inside}"] if group.inside else []
        item = self._item(group.place, group.cause, facts, group.ranks)
        if group.effect in EFFECTS:
            warning = OBSTACLES.get(group.obstacle, "") + EFFECTS[group.effect]
            item.headline = [*item.headline, "; ", (warning, "red")]
        if group.detail and (self._everything or group.kind == "other"):
            self._add(item, "torch", group.detail)
        self._evidence(item, [*group.facts, *(Fact("cost", cost) for cost in group.costs)])
        self._add(item, "from", self._path(group.path))
        if group.normal:
            self._add(item, "normal", f"{group.explanation}; no fix is needed", scale=3)
        self._fix(item, group.remedy)
        self._add(item, "see", "" if group.normal else group.link)
        return item

    def recompile(self, group: RecompileGroup) -> Item:
        facts = [counted(group.count, "recompile"), duration(group.seconds), *filter(None, [group.share])]
        item = self._item(group.place, group.cause, facts, group.ranks)
        if group.hit_limit:
            limits = clip(listed(group.limits, self._most), self._width)
            outcome = f"hit the recompile limit, {'which raised' if group.raised else 'now eager'} ({limits})"
            item.headline = [*item.headline, "; ", (outcome, "red")]
        where = f"in {listed(group.functions, self._most)}"
        if group.caller and group.caller != group.place:
            where += f", called from {group.caller}"
        self._add(item, "guard", f"{clip(short_guard(group.guard), self._width)} ({where})", scale=2)
        self._add(item, "also", listed(group.other_changes, self._most, "; "), scale=2)
        if group.normal:
            self._add(item, "normal", f"{group.explanation}; no fix is needed", scale=3)
        else:
            self._add(item, "why", group.explanation, scale=3)
        self._fix(item, group.remedy)
        return item

    def error(self, error: Error) -> Item:
        item = self._item(error.place, error.cause, error.tags, error.ranks, scale=8)
        self._evidence(item, error.facts)
        if error.inside and error.inside not in [fact.place for fact in error.facts]:
            self._add(item, "inside", f"{error.inside} in {error.inside.function}")
        self._add(item, "from", self._path(error.path))
        if not any(error.graph_file in fact.text for fact in error.facts):
            self._add(
                item, "graph so far", "/".join([*error.ranks[:1], error.graph_file]) * bool(error.graph_file)
            )
        self._fix(item, error.remedy)
        self._add(item, "see", error.link)
        if self._everything:
            item.details += [[INDENT, (line, "dim")] for line in error.traceback.splitlines()]
        return item

    def _finding(self, finding: NumericFinding) -> Item:
        first, others = next(iter(finding.places), None), finding.places[1:]
        item = self._item(first, finding.message or finding.kind, [], finding.ranks, scale=3)
        item.details += [place_line(INDENT, place) for place in others[: self._most]]
        self._add(item, "from", self._path(finding.path))
        self._add(item, "in", ", ".join(filter(None, (finding.graph, listed(finding.kernels, self._most)))))
        self._add(item, "inputs", listed(finding.inputs, self._most, "; "), scale=2)
        for sentence in finding.details[: self._most + 1]:
            self._add(item, "note", sentence, scale=2)
        if finding.reproducer:
            self._add(item, "reproduce", "/".join([*finding.ranks[:1], finding.reproducer]))
        return item

    def _lesser(self, findings: list[NumericFinding]) -> list[Item]:
        """Only the first of a kind says what it can break."""
        items, first = [], {finding.kind: finding for finding in reversed(findings)}
        for finding in findings:
            items.append(
                self._item(next(iter(finding.places), None), finding.message, [], finding.ranks, scale=2)
            )
            items[-1].brief = not (self._everything or finding is first[finding.kind])
            self._add(items[-1], "note", " ".join(finding.details), scale=4)
        return items

    def _rank_group(self, group: RankGroup, majority: RankGroup) -> Item:
        versus = f"{name_ranks(group.ranks)} against {name_ranks(majority.ranks)}"
        if group.difference is None:
            return Item([f"  {versus}: to see how, run dynascope diff on their folders"])
        first, *rest = difference_lines(group.difference, majority.ranks[0], group.ranks[0])
        rest += [
            line for each in group.also for line in difference_lines(each, majority.ranks[0], group.ranks[0])
        ]
        return Item([f"  {versus}, first in {group.difference.stage}:", *first], details=rest)

    def _skips(self, skips: list[Skip]) -> list[Item]:
        folded = [] if self._everything else [skip for skip in skips if skip.kind in HARMLESS_SKIPS]
        items = [
            self._item(
                skip.place, f"{skip.function}: {skip.reason}", [*filter(None, [skip.share])], skip.ranks
            )
            for skip in skips
            if self._everything or skip.kind not in HARMLESS_SKIPS
        ]
        for item in items:
            item.brief = True
        if folded:
            folded.sort(key=lambda skip: bool(skip.place and skip.place.library))
            names = listed([f"{s.function} ({s.place})" if s.place else s.function for s in folded], 2)
            items.append(self._sentence(f"with no tensor operations to compile: {names}"))
        return items

    def _sentence(self, text: str) -> Item:
        return Item(["  ", one_line(text, 3 * self._width)])

    def _item(
        self, place: Place | None, what: str, facts: list[str], ranks: list[str], scale: int = 1
    ) -> Item:
        if len(ranks) < len(self._diagnosis.ranks):
            facts = [*facts, f"only {name_ranks(ranks)}"]
        headline: Line = ["  ", place_piece(place), "  ", (one_line(what, scale * self._width), "yellow")]
        return Item([*headline, f" ({', '.join(facts)})" if facts else ""], place.source if place else "")

    def _add(self, item: Item, label: str, text: str, scale: int = 1) -> None:
        if text:
            item.details.append([INDENT, (f"{label}: ", "dim"), one_line(text, scale * self._width)])

    def _evidence(self, item: Item, facts: list[Fact]) -> None:
        for fact in facts:
            if fact.place:
                line = place_line("", fact.place)
                item.details.append(
                    [INDENT, (f"{fact.label}: ", "dim"), *line, (f"  {clip(fact.text, self._width)}", "dim")]
                )
            else:
                self._add(item, fact.label, fact.text, scale=4)

    def _fix(self, item: Item, remedy: str) -> None:
        if self._everything or remedy not in self._remedies:
            self._add(item, "fix", remedy, scale=8)
        self._remedies.add(remedy)

    def _path(self, path: list[Place]) -> str:
        """The calls that lead to a break. A long path keeps the user's last lines, and the last of all."""
        if self._everything or len(path) <= 3:
            return " > ".join(map(str, path))
        own = [i for i, place in enumerate(path) if not place.library] or [0]
        kept = {own[0], *own[-2:], len(path) - 1}
        steps = [str(p) if i in kept else "..." for i, p in enumerate(path) if i in kept or i - 1 in kept]
        return " > ".join(steps)
