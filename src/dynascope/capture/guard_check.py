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

from dynascope.analysis.spelling import spell
from dynascope.capture import global_state
from dynascope.capture.guard_values import describe, guarded_object, type_name
from dynascope.capture.guards import place_in, split_comment, without_addresses
from dynascope.recording.model import GuardFailure, Location

_TENSOR = re.compile(
    r", (?P<type>\w+), DispatchKeySet\((?P<keys>.*?)\), (?P<dtype>torch\.\w+), device=(?P<index>\w+), "
    r"requires_grad=(?P<requires_grad>\w+), size=(?P<size>\[.*?\]), stride=(?P<stride>\[.*?\])\)"
)
_ADDRESS = re.compile(r"___check_(type|obj)_id\(.*, (\d+)\)")
_AMBIENT = {"DEFAULT_DEVICE": "default_device", "TORCH_FUNCTION_MODE_STACK": "torch_function_modes"}
_EQUALITIES = ("EQUALS_MATCH", "TRUE_MATCH", "FALSE_MATCH", "NONE_MATCH")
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

Change = tuple[str, str, str]
"""What kind of thing changed, from what, to what."""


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
                changes = self._check_leaf(type(leaf).__name__, part, source, value)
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

    def _check_leaf(self, kind: str, part: str, source: str, value: Any) -> list[tuple[str, Change]]:
        try:
            if kind == "TENSOR_MATCH":
                changes = list(self._tensor_changes(part, source, value))
            elif kind == "OBJECT_ALIASING":
                first, _, second = split_comment(part)[0].partition(" is ")
                if source == second and self._evaluate(first) is not value:
                    return [(f"{first} and {second}", ("aliasing", "the same object", "distinct"))]
                return []
            elif kind in ("DICT_CONTAINS", "SET_CONTAINS", "NO_HASATTR"):
                return self._membership(kind, split_comment(part)[0], source)
            else:
                changes = list(self._value_changes(kind, part, source, value))
        except Exception:
            return []  # Not understood here; if it matters, torch's own reason is given.
        return [(source, change) for change in changes]

    def _membership(self, kind: str, code: str, source: str) -> list[tuple[str, Change]]:
        if self._evaluate(code):
            return []
        if kind == "NO_HASATTR":
            name = re.findall(r"'(\w+)'\)", code)[-1]
            if name.startswith("_dynamo_"):
                return [(f"{source}'s mark_dynamic", ("attribute", "absent", "present"))]
            return [(f"{source}.{name}", ("attribute", "absent", "present"))]
        key = re.sub(r"^(not )?[\w.]+\(|\)$", "", code).replace(source, "").strip(", ")
        states = (f"without {key}", f"with {key}")
        old, new = states if code.startswith("not ") else reversed(states)
        return [(source, ("keys", old, new))]

    def _value_changes(self, kind: str, part: str, source: str, value: Any) -> Iterator[Change]:
        if address := _ADDRESS.match(split_comment(part)[0] if "_id(" in part else ""):
            yield from _identity_changes(address[1], int(address[2]), value)
        elif kind in ("LENGTH_CHECK", "DICT_LENGTH"):
            code = split_comment(part)[0]
            old = "0" if code.startswith("not ") else code.rpartition(" == ")[2]
            if int(old) != len(value):
                yield "length", old, str(len(value))
        elif kind == "NOT_NONE" and value is None:
            yield "value", "not None", "None"
        elif kind in _EQUALITIES:
            literal = re.sub(r"^ (==|is) ", "", split_comment(part)[0].removeprefix(source))
            old = self._evaluate(literal)
            if type(old) is not type(value) and (part in self._reasons or _is_builtin(old, value)):
                kind = "value" if old is None or value is None else "type"
                yield kind, _with_type(old, kind), _with_type(value, kind)
            elif type(old) is type(value) and old != value:
                yield "value", describe(old), describe(value)

    def _tensor_changes(self, part: str, source: str, tensor: Any) -> Iterator[Change]:
        old = _TENSOR.search(part)
        if old is None:
            return
        if type(tensor).__name__ != old["type"]:
            yield "type", old["type"], type_name(type(tensor))
            return
        size, stride = ast.literal_eval(old["size"]), ast.literal_eval(old["stride"])
        if len(size) != tensor.dim():
            yield "dimensions", _sizes(size), _sizes(tensor.shape)
        elif not _fits(size, tensor.shape):
            yield "shape", _sizes(size), _sizes(tensor.shape)
        elif tensor.layout is torch.strided and not _fits(stride, tensor.stride()):
            yield "stride", _sizes(stride), _sizes(tensor.stride())
        if old["dtype"] != str(tensor.dtype):
            yield "dtype", old["dtype"], str(tensor.dtype)
        if old["requires_grad"] != str(tensor.requires_grad):
            yield "requires_grad", old["requires_grad"], str(tensor.requires_grad)
        backend = old["keys"].partition(",")[0]
        if backend in ("CPU", "CUDA", "XPU", "MPS", "Meta"):
            device = backend.lower() + ("" if old["index"] == "None" else f":{old['index']}")
            if device != str(tensor.device) and device != tensor.device.type:
                yield "device", device, str(tensor.device)
                return
        keys = re.findall(r"DispatchKeySet\((.*?)\)", self._reason)
        if len(keys) == 2 and "dispatch key" in self._reason and f"'{source}'" in self._reason:
            before, after = (each.split(", ") for each in keys)
            lost, gained = ([key for key in a if key not in b] for a, b in ((before, after), (after, before)))
            yield "dispatch_keys", _keys(lost, gained), _keys(gained, lost)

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


def _identity_changes(of: str, address: int, value: object) -> Iterator[Change]:
    if of == "type" and id(type(value)) != address:
        old, new = "".join(map(type_name, guarded_object(address))), type_name(type(value))
        yield "type", old, f"another {new}" if old == new else new
    elif of == "obj" and id(value) != address:
        old, new = "".join(map(describe, guarded_object(address))), describe(value)
        plain = isinstance(value, (bool, type(None))) or hasattr(type(value), "_member_map_")
        yield (
            "value" if plain else "identity",
            old,
            f"another {re.sub('^an? ', '', new)}" if old == new else new,
        )


def _is_builtin(old: object, new: object) -> bool:
    """Whether a difference of type is certain: a literal does not tell a subclass or torch.Size apart."""
    return old is None or type(new) in (bool, int, float, str, type(None)) or isinstance(new, torch.Tensor)


def _with_type(value: object, kind: str) -> str:
    if kind == "type" and type(value) in (bool, int, float, str):
        return f"{type(value).__name__} {describe(value)}"
    return describe(value)


def _fits(expected: list[int | None], actual: Any) -> bool:
    return all(want is None or want == got for want, got in zip(expected, actual, strict=False))


def _sizes(sizes: Any) -> str:
    return f"[{', '.join('*' if size is None else str(size) for size in sizes)}]"


def _keys(present: list[str], absent: list[str]) -> str:
    return f"with {', '.join(present)}" if present else f"without {', '.join(absent)}"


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
