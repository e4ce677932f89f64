"""Findings and timings in words. Needs no torch."""

from __future__ import annotations

import linecache
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from dynascope.recording.checks import not_compared
from dynascope.recording.model import Finding, NumericsCheck
from dynascope.text.terminal import clip, counted, inert, listed

_MOST_FINDINGS = 3
_MOST_NOTES = 3


def summary_lines(
    findings: Sequence[Finding], lesser: Sequence[Finding], checks: Sequence[NumericsCheck], root: Path
) -> list[str]:
    """For the process that ran the checks, which still has the sources."""
    if not findings and not checks:
        return ["Numerics: nothing was checked. Only graphs that are compiled and called in the block are."]
    graphs = {check.graph for check in checks if check.graph}
    compared = {check.graph for check in checks if check.compared and check.graph}
    gap, seconds = not_compared(checks), sum(check.seconds for check in checks)
    said = [gap] * bool(gap) + [counted(len(findings), "finding")] * bool(findings) or ["no finding"]
    said += [counted(len(lesser), "lesser difference")] * bool(lesser)
    scope = f"{len(compared)} of {counted(len(graphs), 'graph')} compared with eager in {seconds:.1f} s"
    lines = [f"Numerics: {', '.join(said)}; {scope}" if not gap else f"Numerics: {'; '.join(said)}"]
    for finding in findings[:_MOST_FINDINGS]:
        lines += _finding_lines(finding, root)
    notes = [f"{c.graph} {c.direction}: {note}" if c.graph else note for c in checks for note in c.notes]
    lines += [f"  {note}" for note in notes[:_MOST_NOTES]]
    for finding in lesser[:1]:
        lines += [
            f"  lesser: {finding.message}",
            *_place_lines(finding, 1),
            f"    {' '.join(finding.details)}",
        ]
    if findings[_MOST_FINDINGS:] or notes[_MOST_NOTES:] or lesser[1:]:
        lines.append(f"  For the rest: dynascope why --all {shlex.quote(str(root))}")
    return [inert(line) for line in lines]


def _place_lines(finding: Finding, most: int) -> list[str]:
    places = ((place, linecache.getline(place.file, place.line)) for place in finding.locations[:most])
    return [
        f"    {os.path.basename(at.file)}:{at.line}  {clip(source.strip(), 100)}" for at, source in places
    ]


def _finding_lines(finding: Finding, root: Path) -> list[str]:
    lines = [f"  {finding.message}", *_place_lines(finding, 3)]
    where = [f"{finding.graph} {finding.direction}, call {finding.call}"] if finding.graph else []
    where += [f"kernel {listed(finding.kernels, 2)}"] if finding.kernels else []
    lines += [f"    in {', '.join(where)}"] if where else []
    lines += [f"    input {text}" for text in finding.inputs[:3]]
    lines += [f"    {text}" for text in finding.details]
    if finding.reproducer:
        lines.append(f"    reproduce: python {shlex.quote(str(root / finding.reproducer))}")
    return lines
