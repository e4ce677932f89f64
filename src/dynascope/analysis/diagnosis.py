"""Everything that `dynascope why` says about a run, as data. docs/diagnosing.md describes it as JSON."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from dynascope.analysis.breaks import BreakGroup, group_breaks
from dynascope.analysis.caches import CacheAnswer, cache_answers
from dynascope.analysis.costs import FunctionCost, eager_cost, function_costs
from dynascope.analysis.cuda_graphs import cuda_graph_remarks
from dynascope.analysis.errors import Error, describe_error, describe_exception
from dynascope.analysis.parts import Part, as_parts, name_ranks
from dynascope.analysis.places import Place
from dynascope.analysis.recompiles import RecompileGroup, group_recompiles
from dynascope.analysis.resources import Remark, compile_remarks, saved_lines
from dynascope.recording import Dump
from dynascope.recording.checks import not_compared
from dynascope.recording.model import HARMLESS_SKIPS, Finding
from dynascope.text.terminal import counted, listed

T = TypeVar("T")

STAGES = ("dynamo", "aot_autograd", "backend", "inductor", "codegen", "cache", "backward")
"""The parts of compile time, in order. None includes another."""


@dataclass
class Totals:
    """Across ranks, `breaks` counts the places on all of them; the others are the highest on any one."""

    functions: int
    graphs: int
    breaks: int
    break_reports: int
    recompiles: int
    seconds: float


@dataclass
class Skip:
    function: str
    kind: str
    reason: str
    place: Place | None
    ranks: list[str]
    compilation: str = ""
    eager_seconds: float = 0.0  # Measured by a profile.
    share: str = ""  # The same in words.


@dataclass
class NumericFinding:
    kind: str
    message: str
    graph: str
    direction: str
    stage: str
    operators: list[str]
    kernels: list[str]
    places: list[Place]
    path: list[Place]  # The calls that lead to the first of `places`.
    inputs: list[str]
    details: list[str]
    reproducer: str  # Relative to the folder of the first of `ranks`.
    ranks: list[str]
    transform: str = ""


@dataclass
class Diagnosis:
    torch_version: str
    ranks: list[str]  # The folders that were merged; empty for a single process.
    totals: Totals
    exceptions: list[Error]  # Raised by compiled code as it ran.
    errors: list[Error]
    findings: list[NumericFinding]
    breaks: list[BreakGroup]
    recompiles: list[RecompileGroup]
    skips: list[Skip]
    seconds: dict[str, float]  # By stage, on the slowest rank.
    notes: list[str]  # What capture did not see, or did not finish.
    unseen: list[str]  # Compiled code whose breaks and recompiles are not in the counts.
    problems: list[str]  # Damage to the dump.
    from_log: bool = False
    lesser_findings: list[NumericFinding] = field(default_factory=list)  # Differences that torch allows.
    not_compared: str = ""  # How much the numerics checks could not hold against eager.
    profile: list[FunctionCost] = field(default_factory=list)
    saved: list[Remark] = field(default_factory=list)  # For backward, by line.
    compiling: list[Remark] = field(default_factory=list)  # What made it slow.
    caches: list[CacheAnswer] = field(default_factory=list)
    cuda_graphs: list[Remark] = field(default_factory=list)  # Where they were skipped or split.


def diagnose(dumps: Sequence[Dump]) -> Diagnosis:
    """The merged verdict on `dumps`, which may have been loaded without details."""
    parts = as_parts(dumps)
    breaks = group_breaks(parts)
    seconds = max(map(_stage_seconds, parts), key=lambda stages: sum(stages.values()))
    recordings = [part.recording for part in parts]
    diagnosis = Diagnosis(
        torch_version=recordings[0].torch_version,
        ranks=[part.label for part in parts if part.label],
        totals=Totals(
            functions=max(len({p.origin(c.function).id for c in p.recording.compilations}) for p in parts),
            graphs=max(len(recording.graphs) for recording in recordings),
            breaks=len(breaks),
            break_reports=max(len(recording.breaks) for recording in recordings),
            recompiles=max(len(recording.recompiles) for recording in recordings),
            seconds=sum(seconds.values()),
        ),
        exceptions=_exceptions(parts),
        errors=_errors(parts),
        findings=_findings(parts, lambda part: part.recording.findings),
        lesser_findings=_findings(parts, lambda part: part.recording.lesser_findings),
        not_compared=next(filter(None, (not_compared(recording.checks) for recording in recordings)), ""),
        breaks=breaks,
        recompiles=group_recompiles(parts),
        skips=_skips(parts),
        seconds=seconds,
        notes=[*_missing_ranks(parts), *_sentences(parts, _notes)],
        unseen=_sentences(parts, _unseen),
        profile=function_costs(parts),
        saved=saved_lines(parts[0]),
        compiling=compile_remarks(parts),
        caches=cache_answers(parts),
        cuda_graphs=cuda_graph_remarks(parts),
        problems=problems(parts),  # Last, since reading sources may add to them.
        from_log=any(recording.log for recording in recordings),
    )
    if diagnosis.profile:
        _rank_by_cost(diagnosis)
    return diagnosis


def _rank_by_cost(diagnosis: Diagnosis) -> None:
    costs = diagnosis.profile
    for group in diagnosis.breaks:
        group.eager_seconds, group.share = eager_cost(costs, ("break", "skip"), group.compilations)
    for recompile in diagnosis.recompiles:
        recompile.eager_seconds, recompile.share = eager_cost(costs, ("fallback",), recompile.compilations)
    for skip in diagnosis.skips:
        skip.eager_seconds, skip.share = eager_cost(costs, ("skip", "fallback"), [skip.compilation])
        # A frame that was called at a graph break runs as part of that break's eager code.
        for group in diagnosis.breaks if not skip.share else ():
            if skip.compilation in group.compilations:
                skip.eager_seconds, skip.share = group.eager_seconds, group.share
    diagnosis.breaks.sort(key=lambda group: (group.normal, -group.eager_seconds))
    diagnosis.recompiles.sort(key=lambda group: (group.normal, -group.eager_seconds - group.seconds))
    diagnosis.skips.sort(key=lambda skip: -skip.eager_seconds)


def problems(parts: Sequence[Part]) -> list[str]:
    return _sentences(parts, lambda part: part.dump.problems)


def _merge(
    parts: Sequence[Part], records: Callable[[Part], Iterable[T]], key: Callable[[Part, T], object]
) -> list[tuple[Part, T, list[str]]]:
    """The first record of each key, with the ranks that have one."""
    merged: dict[object, tuple[Part, T, list[str]]] = {}
    for part in parts:
        for record in records(part):
            ranks = merged.setdefault(key(part, record), (part, record, []))[2]
            if part.label and ranks[-1:] != [part.label]:
                ranks.append(part.label)
    return list(merged.values())


def _sentences(parts: Sequence[Part], sentences: Callable[[Part], Iterable[str]]) -> list[str]:
    merged = _merge(parts, sentences, lambda _, sentence: sentence)
    return [f"{name_ranks(ranks)}: {text}" if ranks else text for _, text, ranks in merged]


def _missing_ranks(parts: Sequence[Part]) -> list[str]:
    # A log does not know how many there were.
    sizes = (part.recording.world_size or (part.recording.rank or 0) + 1 for part in parts)
    size = min(max(sizes), 2**20)
    present = {label for part in parts for label in (part.label, f"rank_{part.recording.rank}")}
    missing = [label for rank in range(size) if (label := f"rank_{rank}") not in present]
    return [f"no dump here of {name_ranks(missing)}"] if 0 < len(missing) < size and parts[0].label else []


def blind_spots(parts: Sequence[Part]) -> list[str]:
    """Each reason why the run may have had breaks or recompiles that the recordings do not hold."""
    found = [f"the dump is not whole ({text})" for text in (*problems(parts), *_missing_ranks(parts))]
    found += [f"not all compiled code was seen ({text})" for text in _sentences(parts, _unseen)]
    for recording in (part.recording for part in parts):
        found += ["the recording did not finish"] * (not recording.complete)
        found += [f"the program ended early, with {recording.ended_by}"] * bool(recording.ended_by)
        found += [f"capture failed at {fault.task}" for fault in recording.faults]
    if not any(part.recording.compilations or part.recording.graphs for part in parts):
        found.append("the recording holds no compilation")
    return found


def _unseen(part: Part) -> list[str]:
    earlier = (part.origin(c.function) for c in part.recording.compilations if c.before_capture)
    names = listed(list(dict.fromkeys(part.name(function.id) for function in earlier)), 4)
    cure = "call torch.compiler.reset() first"
    before = [f"the breaks and recompiles of {names}, compiled before the capture: {cure}"] if names else []
    return [*part.recording.unseen, *before]


def _notes(part: Part) -> list[str]:
    recording = part.recording
    notes = [*(f"not seen: {text}" for text in _unseen(part)), *recording.notes]
    notes += [f"dynascope failed at {fault.task}: {fault.message}" for fault in recording.faults]
    notes += [f"numerics of {c.graph} ({c.direction}): {note}" for c in recording.checks for note in c.notes]
    if recording.checks and not recording.findings and not not_compared(recording.checks):
        compared = len({check.graph for check in recording.checks if check.compared and check.graph})
        notes.append(f"numerics: no finding in {counted(compared, 'graph')} compared with eager")
    if not recording.complete:
        busy = [part.compilations[id].function for id in recording.in_progress if id in part.compilations]
        names = ", ".join(part.name(id) for id in busy)
        during = f" while compiling {names}" if busy else ""
        notes.insert(0, f"the recording stops{during}: the job was killed, or is still running")
    return notes


def _stage_seconds(part: Part) -> dict[str, float]:
    seconds = dict.fromkeys(STAGES, 0.0)
    for compilation in part.recording.compilations:
        for stage, spent in compilation.seconds.items():
            if 0 < spent < 1e9:
                seconds[stage] = seconds.get(stage, 0.0) + spent
    return {stage: spent for stage, spent in seconds.items() if spent}


def _errors(parts: Sequence[Part]) -> list[Error]:
    merged = _merge(parts, lambda p: p.recording.errors, lambda p, e: (p.places.key(e.location), e.type))
    return sorted((describe_error(*each) for each in merged), key=lambda error: error.suppressed)


def _exceptions(parts: Sequence[Part]) -> list[Error]:
    merged = _merge(parts, lambda p: p.recording.exceptions, lambda p, e: (p.places.key(e.location), e.type))
    return [describe_exception(*each) for each in sorted(merged, key=lambda each: not each[1].uncaught)]


def _findings(parts: Sequence[Part], records: Callable[[Part], list[Finding]]) -> list[NumericFinding]:
    merged = _merge(
        parts,
        records,
        lambda p, f: (f.kind, f.graph, f.direction, *f.operators, *map(p.places.key, f.locations)),
    )
    return [
        NumericFinding(
            kind=f.kind,
            message=f.message,
            graph=f.graph,
            direction=f.direction,
            stage=f.stage,
            operators=f.operators,
            kernels=f.kernels,
            places=part.places.each(f.locations),
            path=part.places.each(at for at in f.stack if at not in f.locations[:1]),
            inputs=f.inputs,
            details=f.details,
            reproducer=f.reproducer,
            ranks=ranks,
            transform=f.transform,
        )
        for part, f, ranks in merged
    ]


def _skips(parts: Sequence[Part]) -> list[Skip]:
    merged = _merge(
        parts, lambda p: p.recording.skips, lambda p, s: (p.places.key(s.location), s.name, s.kind)
    )
    skips = [
        Skip(part.skipped_name(s), s.kind, s.reason, part.places.maybe(s.location), ranks, s.compilation)
        for part, s, ranks in merged
    ]
    return sorted(skips, key=lambda skip: skip.kind in HARMLESS_SKIPS)
