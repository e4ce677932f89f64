"""Why a cache entry rejects a call: every guard that fails, with the old and the new value.

Whether it rejects is torch's verdict alone. But torch stops at the first failure and seldom gives the values,
so the guards' text is then evaluated here. torch's own checkers are not called one by one: they trust that
the guards before them have passed, and would crash on a value of another type.
"""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

import torch

from dynascope.capture.guards import global_state
from dynascope.capture.guards.changes import Change, LeafGuards
from dynascope.capture.guards.reading import place_in
from dynascope.capture.guards.values import describe
from dynascope.parsers.guards import split_comment, without_addresses
from dynascope.recording.model import GuardFailure, Location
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


class Rejection(NamedTuple):
    failures: list[GuardFailure]  # The likeliest root cause first.
    distance: int  # How unlike the call the entry is.


def check(
    entry: Any, code: CodeType, scope: Mapping[str, object], settings: Mapping[str, str] | None = None
) -> Rejection | None:
    """None if the entry's guards accept a frame of `code` with these locals.

    `settings` are the global ones under which it was compiled, where the caller has kept them.
    """
    manager = entry.guard_manager
    if reason := getattr(manager, "invalidation_reason", ""):
        subject = re.sub(r"^Cache line invalidated because | got deallocated$", "", reason)
        return Rejection([GuardFailure(reason, str(entry.compile_id), "freed", spell(subject))], 1)
    verdict = manager.check_verbose(scope)
    if verdict.result:
        return None
    with torch._C.DisableTorchFunction():  # As in torch's own check: the user's modes must not see us.
        checker = _Checker(manager, scope, list(verdict.verbose_code_parts))
        checker.walk_all()
    checker.add_settings(settings or {})
    for failure in checker.failures:
        swapped = "function " in failure.new if failure.kind == "identity" else code.co_name == "inner"
        if failure.subject in code.co_freevars and failure.kind in ("identity", "type") and swapped:
            failure.kind = "wrapper"  # A decorator's or torch's own, now around something else.
    names = {name: position for position, name in enumerate(scope)}

    def likelihood(failure: GuardFailure) -> tuple[object, ...]:
        first, *rest = re.split(r"[.\[]", failure.subject)
        rank = _ORDER.index(failure.kind) if failure.kind in _ORDER else len(_ORDER)
        derived = first.startswith("___stack") or failure.kind == "shape_condition"
        return (min(rank, 2), derived, len(rest), rank, names.get(first, len(names)))

    failures = sorted(checker.failures or [checker.torchs_own_reason()], key=likelihood)
    for failure in failures:
        failure.entry, failure.guard = str(entry.compile_id), without_addresses(failure.guard)
    return Rejection(failures, len(failures) + checker.unreached)


@lru_cache(maxsize=4096)
def _expression(text: str) -> CodeType:
    return compile(text, "<guard>", "eval")


def _read(part: str) -> tuple[str, Location | None]:
    code, comment = split_comment(part)
    return code, place_in(comment, linecache.cache)


def _children(manager: Any) -> list[Any]:
    if hasattr(manager, "get_key_value_managers"):
        pairs = manager.get_key_value_managers()
        return [child for index in sorted(pairs) for child in pairs[index] if child is not None]
    return list(manager.get_child_managers())


class _Checker:
    def __init__(self, manager: Any, scope: Mapping[str, object], reasons: list[str]) -> None:
        self._manager = manager
        self._reasons = reasons
        self._reason = reasons[0] if reasons else ""
        self._names = {**manager.closure_vars, **manager.global_scope, "L": scope}
        self._leaves = LeafGuards(self._evaluate, reasons)
        self.failures: list[GuardFailure] = []
        self.unreached = 0  # Objects whose guards were not tried, since their owner's had failed.

    def walk_all(self) -> None:
        root = self._manager.root
        for child in _children(root):
            self._walk(child, "L", self._names["L"])
        for leaf in root.get_epilogue_lambda_guards():
            for part in leaf.verbose_code_parts():
                self._check_condition(part)
        if self._reason.startswith("Duplicate tensor"):
            self._check_distinct()

    def add_settings(self, before: Mapping[str, str]) -> None:
        found = []
        for leaf in self._manager.root.get_leaf_guards():
            kind, part = type(leaf).__name__, next(iter(leaf.verbose_code_parts()), "")
            if kind == "GLOBAL_STATE" and self._reason.startswith(kind):
                found += [(part, *change) for change in global_state.changes(self._reason, part, before)]
            elif kind in _AMBIENT and part in self._reasons:
                name = _AMBIENT[kind]
                old = before.get(name) or split_comment(part)[0].partition(" == ")[2]
                found.append((part, name, old, global_state.snapshot().get(name, "")))
        inference = str(torch.is_inference_mode_enabled())
        if before.get("inference_mode", inference) != inference:
            found.append((self._reason, "inference_mode", before["inference_mode"], inference))
        if found:  # Dispatch keys only mirror these settings.
            self.failures = [failure for failure in self.failures if failure.kind != "dispatch_keys"]
        for part, name, old, new in found:
            self.failures.append(GuardFailure(split_comment(part)[0], "", "global_state", name, old, new))

    def torchs_own_reason(self) -> GuardFailure:
        code, location = _read(self._reason)
        return GuardFailure(code or "torch gave no reason", location=location)

    def _fail(self, part: str, subject: str, change: Change) -> None:
        code, location = _read(part)
        kind, old, new = change
        self.failures.append(GuardFailure(code, "", kind, spell(subject), old, new, location))

    def _evaluate(self, text: str, parent: object = None) -> Any:
        return eval(_expression(text), self._names, {"_": parent})

    def _walk(self, manager: Any, parent_source: str, parent: object) -> None:
        source = manager.get_source()
        try:
            step = source.removeprefix(parent_source)
            value = self._evaluate(f"_{step}" if step != source and step[:1] in ".[" else source, parent)
        except Exception:
            # A source's text is not always Python that runs, so only torch can say that it is missing.
            if self._reason.rstrip().endswith(source):
                self._fail_below(manager, source, ("attribute", "present", "missing"))
            return
        for leaf in manager.get_leaf_guards():
            for part in leaf.verbose_code_parts():
                changes = self._leaves.changes(type(leaf).__name__, part, source, value)
                for subject, change in changes:
                    self._fail(part, subject, change)
                if changes:
                    self.unreached += len(_children(manager))
                    return
        if size := re.match(rf"len\({re.escape(source)}\) != (\d+)", self._reason):  # A dict's own check.
            self._fail_below(manager, source, ("length", size[1], str(len(value))))
            return
        for child in _children(manager):
            self._walk(child, source, value)

    def _fail_below(self, manager: Any, source: str, change: Change) -> None:
        """A failure that belongs to no guard takes its line from the first guard on or under that object."""
        waiting, location = [manager], None
        while waiting and not location:
            below = waiting.pop(0)
            parts = (part for leaf in below.get_leaf_guards() for part in leaf.verbose_code_parts())
            location = next(filter(None, (_read(part)[1] for part in parts)), None)
            waiting += _children(below)
        self._fail(self._reason, source, change)
        self.failures[-1].location = location

    def _check_condition(self, part: str) -> None:
        """One of the conditions on symbolic sizes and numbers, which torch checks last."""
        code = split_comment(part)[0]
        try:
            if self._evaluate(code):
                return
            tree = ast.parse(code, mode="eval").body
            terms = {term: describe(self._evaluate(term)) for term in _terms(tree)}
        except Exception:
            return  # It reads something that an earlier guard has already found changed.
        subject = next(iter(terms), "")
        owner = re.split(r"\.(?:size|stride|storage_offset)\(", spell(subject).replace(".shape[", ".size("))[
            0
        ]
        if any(failure.subject == owner for failure in self.failures):
            return
        constant = re.fullmatch(rf"{re.escape(subject)} == (-?[\d.e+-]+)", code)
        if constant and spell(subject) == owner:
            self._fail(part, subject, ("value", constant[1], terms[subject]))
        else:
            values = ", ".join(f"{spell(term)} = {value}" for term, value in terms.items())
            self._fail(part, subject, ("shape_condition", spell(code), values))

    def _check_distinct(self) -> None:
        first_names: dict[int, str] = {}
        tensors = []  # Kept so that no id is used twice.
        for listed in self._manager.no_tensor_aliasing_sources:
            source = listed if isinstance(listed, str) else listed.name
            try:
                tensors.append(self._evaluate(source))
            except Exception:
                continue
            if (first := first_names.setdefault(id(tensors[-1]), source)) != source:
                pair = sorted((first, source))
                guard = f"check_no_aliasing({', '.join(pair)})"
                self._fail(guard, " and ".join(pair), ("aliasing", "distinct", "the same tensor"))


def _terms(node: ast.AST) -> Iterator[str]:
    """The largest parts of an expression that each read one value of the program."""
    base = node
    while isinstance(base, (ast.Attribute, ast.Subscript, ast.Call)):
        if isinstance(base, ast.Call):
            wraps = base.args and re.fullmatch(r"___\w+|\w+\.__getitem__", ast.unparse(base.func))
            base = base.args[0] if wraps else base.func
        else:
            base = base.value
    if isinstance(base, ast.Name) and base.id in ("L", "G"):
        yield ast.unparse(node)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _terms(child)
