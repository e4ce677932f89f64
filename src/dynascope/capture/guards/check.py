"""Why a cache entry rejects a call: every guard that fails, with the old and the new value.

Whether it rejects is torch's verdict, wherever that can be had. But torch's check reads properties and calls
`__getattr__`, so it is made only once a walk of the guards has shown that it would run none of the program's
code. In a recompile torch makes the check anyway, and its verdict is passed in.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any, NamedTuple

import torch

from dynascope.capture.guards import global_state
from dynascope.capture.guards.walk import Walk, read_part
from dynascope.parsers.guards import split_comment, without_addresses
from dynascope.parsers.sizes import distance
from dynascope.recording.model import GuardFailure
from dynascope.text.literals import blanked
from dynascope.text.secrets import mask
from dynascope.text.spelling import spell

_AMBIENT = {"DEFAULT_DEVICE": "default_device", "TORCH_FUNCTION_MODE_STACK": "torch_function_modes"}
_ORDER = (
    "wrapper",
    "global_state",
    "type",
    "value",
    "length",
    "keys",
    "attribute",
    "identity",
    "dimensions",
    "shape",
)


class Outcome(NamedTuple):
    failures: list[GuardFailure]  # The likeliest root cause first. With none, no guard is known to fail.
    distance: tuple[int, int] = (0, 0)  # How unlike the call the entry is: in kind, then in extent.
    unread: tuple[str, ...] = ()  # What was not read, where that leaves open whether the entry fits.


def check(
    entry: Any,
    code: CodeType,
    scope: Mapping[str, object],
    settings: Mapping[str, str] | None = None,
    verdict: Any = None,
) -> Outcome:
    """Holds the entry's guards against a frame of `code` with these locals.

    `settings` are the global ones under which it was compiled, where the caller has kept them.
    `verdict` is what torch's own `check_verbose` has just returned.
    """
    manager = entry.guard_manager
    if reason := getattr(manager, "invalidation_reason", ""):
        subject = re.sub(r"^Cache line invalidated because | got deallocated$", "", reason)
        freed = [GuardFailure(reason, str(entry.compile_id), "freed", spell(subject))]
        return Outcome(freed, (distance(freed), 1))
    if verdict is None and not (walk := _walk(manager, scope, None)).unread:
        verdict = manager.check_verbose(scope)
    if verdict is None:
        reasons = list(_changed_settings(manager, scope))
    elif verdict.result:
        return Outcome([])
    else:
        reasons = list(verdict.verbose_code_parts)
        walk = _walk(manager, scope, reasons)
    failures = walk.failures
    if changed := list(_setting_failures(manager, reasons, settings or {})):
        failures = [*(f for f in failures if f.kind != "dispatch_keys"), *changed]  # Those only mirror these.
    if not (failures or reasons or verdict):
        return Outcome([], unread=tuple(mask(spell(source)) for source in walk.unread))
    if len(reasons) == 1 or not failures:
        failures += _unread_failures(walk, reasons)
    failures = _ranked(failures or [_torchs_own(reasons)], code, scope)
    for failure in failures:
        failure.entry, failure.subject = str(entry.compile_id), mask(failure.subject)
        failure.guard, failure.source = mask(without_addresses(failure.guard)), mask(failure.source)
    return Outcome(failures, (distance(failures), len(failures) + walk.unreached))


def _walk(manager: Any, scope: Mapping[str, object], reasons: list[str] | None) -> Walk:
    with torch._C.DisableTorchFunction():  # As in torch's own check: the user's modes must not see us.
        return Walk(manager, scope, reasons)


def _changed_settings(manager: Any, scope: Mapping[str, object]) -> Iterator[str]:
    """torch's reasons for the guards at the root, which read nothing of the program's."""
    for leaf in manager.root.get_leaf_guards():
        if type(leaf).__name__ == "GLOBAL_STATE":
            verdict = leaf.check_verbose(scope)
            yield from () if verdict.result else verdict.verbose_code_parts
        elif not leaf(scope):
            yield from leaf.verbose_code_parts()


def _setting_failures(manager: Any, reasons: list[str], before: Mapping[str, str]) -> Iterator[GuardFailure]:
    found = []
    for leaf in manager.root.get_leaf_guards():
        kind, part = type(leaf).__name__, next(iter(leaf.verbose_code_parts()), "")
        if kind == "GLOBAL_STATE":
            message = next((reason for reason in reasons if reason.startswith(kind)), "")
            found += [(part, *change) for change in global_state.changes(message, part, before)]
        elif kind in _AMBIENT and part in reasons:
            name = _AMBIENT[kind]
            old = before.get(name) or split_comment(part)[0].partition(" == ")[2]
            found.append((part, name, old, global_state.snapshot().get(name, "")))
    inference = str(torch.is_inference_mode_enabled())
    if reasons and before.get("inference_mode", inference) != inference:
        found.append((reasons[0], "inference_mode", before["inference_mode"], inference))
    for part, name, old, new in found:
        yield GuardFailure(split_comment(part)[0], "", "global_state", name, old, new)


def _unread_failures(walk: Walk, reasons: list[str]) -> list[GuardFailure]:
    """torch's own account, if it is about a value that was not read."""
    for source, parts in walk.unread.items():
        if len(reasons) == 1 and (reasons[0] in parts or _names(reasons[0], source)):
            code, location = read_part(reasons[0])
            location = location or next(filter(None, (read_part(part)[1] for part in parts)), None)
            return [GuardFailure(code, "", "unread", spell(source), location=location)]
    # torch lists all the conditions on sizes when one fails, and those that could be tried hold.
    open_ = [(source, part) for source, parts in walk.unread.items() for part in parts if part in reasons]
    if not open_:
        return []
    subjects = " or ".join(dict.fromkeys(spell(source) for source, _ in open_))
    code = " and ".join(split_comment(part)[0] for _, part in open_)
    return [GuardFailure(code, "", "unread", subjects, location=read_part(open_[0][1])[1])]


def _names(reason: str, source: str) -> bool:
    """Whether one of the messages that torch words by itself is about this object, or something in it."""
    return bool(re.search(rf"(?:tensor '|type of '|(?:on|source) |len\(){re.escape(source)}(?!\w)", reason))


def _torchs_own(reasons: list[str]) -> GuardFailure:
    code, location = read_part(reasons[0] if reasons else "")
    return GuardFailure(code or "torch gave no reason", location=location)


def _ranked(failures: list[GuardFailure], code: CodeType, scope: Mapping[str, object]) -> list[GuardFailure]:
    for failure in failures:
        swapped = "function " in failure.new if failure.kind == "identity" else code.co_name == "inner"
        if failure.subject in code.co_freevars and failure.kind in ("identity", "type") and swapped:
            failure.kind = "wrapper"  # A decorator's or torch's own, now around something else.
    names = {name: position for position, name in enumerate(scope)}

    def likelihood(failure: GuardFailure) -> tuple[object, ...]:
        first, *rest = re.split(r"[.\[]", blanked(failure.subject))
        rank = _ORDER.index(failure.kind) if failure.kind in _ORDER else len(_ORDER)
        derived = first.startswith("___stack") or failure.kind == "shape_condition"
        return (min(rank, 2), derived, len(rest), rank, names.get(first, len(names)))

    return sorted(failures, key=likelihood)
