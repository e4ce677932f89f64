"""How much of a run the numerics checks saw."""

from __future__ import annotations

from collections.abc import Sequence

from dynascope.recording.model import NumericsCheck
from dynascope.text.terminal import counted

ALREADY_WRONG = "not compared: the forward pass is already wrong"


def not_compared(checks: Sequence[NumericsCheck]) -> str:
    """The words that a headline opens with; empty if all was compared."""
    missed = [check for check in checks if any(map(_is_gap, check.notes))]
    names, graphs = ({check.graph for check in each if check.graph} for each in (missed, checks))
    if not names:
        return "the call as a whole not compared with eager" if missed else ""
    in_part = any(check.compared for check in checks if check.graph in names)
    return f"{len(names)} of {counted(len(graphs), 'graph')} not {'fully ' * in_part}compared with eager"


def _is_gap(note: str) -> bool:
    return "not compared" in note and note != ALREADY_WRONG
