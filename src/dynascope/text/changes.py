"""What made a guard fail, in a phrase."""

from __future__ import annotations

from dynascope.text.literals import substitute
from dynascope.text.terminal import contrast

_VALUE_WIDTH = 48
_CHANGES = {
    "shape": "shape of {}",
    "dimensions": "shape of {}",
    "stride": "strides of {}",
    "dtype": "dtype of {}",
    "device": "device of {}",
    "placement": "DTensor placement of {}",
    "requires_grad": "requires_grad of {}",
    "dispatch_keys": "dispatch keys of {}",
    "length": "length of {}",
    "type": "type of {}",
    "keys": "keys of {}",
    "wrapper": "a shared wrapper's {}",
    "global_state": "global setting {}",
}
_STATEMENTS = {
    "shape_condition": "{old} no longer holds: {new}",
    "aliasing": "{subject} were {old}, now {new}",
    "freed": "{subject} was freed",
    "unread": "{subject} was not read, as that would run your code; torch rejects it by {guard}",
    "backend": "the backend or its options changed",
    "other": "a guard failed: {guard}",
}


def describe_change(kind: str, subject: str, values: list[str], guard: str) -> str:
    """One phrase for a failed guard. `values` are those that the subject took, oldest first."""
    subject = substitute(r"\b___stack\d+", "<value from the graph break>", subject)
    if kind in _STATEMENTS:
        old, new = (["", "", *values[:2]])[-2:]  # Later values broke later guards.
        return _STATEMENTS[kind].format(subject=subject, old=old, new=new, guard=short_guard(guard))
    what = _CHANGES.get(kind, "{}").format(subject)
    if kind == "value":
        values = contrast(values, _VALUE_WIDTH)
    if not any(values[:-1]):
        return f"{what} changed to {values[-1]}" if any(values) else f"{what} changed"
    shown = values if len(values) <= 5 else [*values[:3], "...", values[-1]]
    return f"{what} changed: {' -> '.join(shown)}"


def short_guard(guard: str) -> str:
    """A guard without dispatch keys and dumps of state, which are long and seldom matter."""
    return substitute(r"DispatchKeySet\([^()]*\), (?=torch\.)| against \{.*|, type=<.*", "", guard)
