"""What has changed, for one guard on one value: its type, shape, length, identity and so on."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from dynascope.capture.guards.values import describe, guarded_object, type_name
from dynascope.parsers.guards import TENSOR, split_comment

_ADDRESS = re.compile(r"___check_(type|obj)_id\(.*, (\d+)\)")
_EQUALITIES = ("EQUALS_MATCH", "TRUE_MATCH", "FALSE_MATCH", "NONE_MATCH")

Change = tuple[str, str, str]
"""What kind of thing changed, from what, to what."""


class LeafGuards:
    def __init__(self, evaluate: Callable[[str], Any], reasons: list[str]) -> None:
        """`evaluate` runs a guard's text on the call, and `reasons` are torch's own for rejecting it."""
        self._evaluate = evaluate
        self._reasons = reasons
        self._reason = reasons[0] if reasons else ""

    def changes(self, kind: str, part: str, source: str, value: Any) -> list[tuple[str, Change]]:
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
        old = TENSOR.search(part)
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
