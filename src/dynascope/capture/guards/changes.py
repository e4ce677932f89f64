"""What has changed, for one guard on one value: its type, shape, length, identity and so on."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

import torch

from dynascope.capture.guards import static
from dynascope.capture.guards.expressions import Evaluator, parse
from dynascope.capture.guards.static import Unread, is_a, is_exactly
from dynascope.capture.guards.values import describe, describe_change, guarded_object, told_apart, type_name
from dynascope.parsers.guards import TENSOR
from dynascope.text.literals import blanked

_ADDRESS = re.compile(r"___check_(type|obj)_id\(.*, (\d+)\)")
_KEYS = re.compile(r"DispatchKeySet\((.*?)\)")
_NO_ATTRIBUTE = ("NO_HASATTR", "DIMENSION_DYNAMIC_MARKING_GUARD", "DYNAMIC_INDICES")
_SINGLETONS = {"TRUE_MATCH": True, "FALSE_MATCH": False, "NONE_MATCH": None}
# torch checks these in C++ alone, whatever the value. It is left to say whether they hold.
_SELF_CONTAINED = (
    "COMPLEX_IS_NAN",
    "DEFAULT_DEVICE",
    "DICT_VERSION",
    "DISPATCH_KEY_SET_MATCH",
    "FLOAT_IS_NAN",
    "NO_TENSOR_ALIASING",
    "RANGE_ITERATOR_MATCH",
    "STORAGE_OVERLAPPING",
    "SYMBOLIC_SHAPE_GUARD",
    "TUPLE_ITERATOR_LEN",
)
_SCALARS = (bool, int, float, str)

Change = tuple[str, str, str]
"""What kind of thing changed, from what, to what."""


class LeafGuards:
    def __init__(self, evaluate: Evaluator, reasons: list[str] | None) -> None:
        """`reasons` are torch's own for rejecting the call, if it has been asked."""
        self._evaluate = evaluate
        self._reasons = reasons

    def changes(self, kind: str, code: str, source: str, value: Any) -> list[tuple[str, Change]]:
        """Raises `Unread` if this guard, whether tried here or by torch, could run the program's code."""
        if kind == "OBJECT_ALIASING":
            cut = blanked(code).index(" is ")
            first, second = code[:cut], code[cut + len(" is ") :]
            if source == second and self._evaluate(first) is not value:
                return [(f"{first} and {second}", ("aliasing", "the same object", "distinct"))]
            return []
        if kind in _NO_ATTRIBUTE:
            return _new_attribute(code, source, value)
        return [(source, change) for change in self._changes(kind, code, source, value)]

    def _changes(self, kind: str, code: str, source: str, value: Any) -> Iterator[Change]:
        if kind == "TENSOR_MATCH":
            yield from self._tensor_changes(code, source, value)
        elif kind in ("TYPE_MATCH", "ID_MATCH"):
            if address := _ADDRESS.match(blanked(code)):
                yield from _identity_changes(address[1], int(address[2]), value)
        elif kind in ("LENGTH_CHECK", "DICT_LENGTH"):
            old = "0" if code.startswith("not ") else code.rpartition(" == ")[2]
            new = dict.__len__(value) if kind == "DICT_LENGTH" else static.length(value)
            if int(old) != new:
                yield "length", old, str(new)
        elif kind in ("DICT_CONTAINS", "SET_CONTAINS"):
            yield from self._membership(kind, code, value)
        elif kind == "NOT_NONE":
            if value is None:
                yield "value", "not None", "None"
        elif kind in _SINGLETONS:
            if value is not _SINGLETONS[kind]:
                yield _replaced(_SINGLETONS[kind], value)
        elif kind == "EQUALS_MATCH":
            yield from self._inequality(code, value)
        elif kind == "MAPPING_KEYS_MATCH":
            keys = list(dict.keys(mapping)) if is_exactly(mapping := static.unproxied(value), dict) else None
            if keys is None or not static.compares_safely(keys):
                raise Unread
        elif kind == "LAMBDA_GUARD":  # Such as a tensor subclass's metadata, which the subclass compares.
            if not (static.is_plain(value) or static.is_torchs_tensor(value)):
                raise Unread
        elif kind not in _SELF_CONTAINED:
            raise Unread

    def _membership(self, kind: str, code: str, container: Any) -> Iterator[Change]:
        call = parse(code.removeprefix("not "))
        if not isinstance(call, ast.Call):
            raise Unread
        key = self._evaluate.value(call.args[0 if kind == "DICT_CONTAINS" else 1])
        present = static.contains(static.unproxied(container), key)
        if present == code.startswith("not "):
            without, having = f"without {describe(key)}", f"with {describe(key)}"
            yield ("keys", without, having) if present else ("keys", having, without)

    def _inequality(self, code: str, value: Any) -> Iterator[Change]:
        try:
            old = self._evaluate(code[blanked(code).index(" == ") + len(" == ") :])
        except (Unread, ValueError):  # The constant has no literal.
            if not static.compares_safely(value):
                raise Unread from None
            return
        # A literal does not tell a subclass, or one of NumPy's numbers, from the builtin.
        may_be_its_type = is_a(value, type(old)) or static.is_numpy_scalar(value)
        if type(old) is not type(value) and (
            is_exactly(value, *_SCALARS)
            or not (may_be_its_type or is_exactly(old, set))
            or any(reason.startswith(code) for reason in self._reasons or ())
        ):
            yield _replaced(old, value)
        elif not static.compares_safely(value):
            raise Unread
        elif type(old) is type(value) and old != value:
            yield "value", *describe_change(old, value)

    def _tensor_changes(self, code: str, source: str, tensor: Any) -> Iterator[Change]:
        old = TENSOR.search(blanked(code))
        if old is None or not static.prints_safely(type(tensor)):  # torch's message would name the class.
            raise Unread
        if not is_a(tensor, torch.Tensor) or type_name(type(tensor)) != old["type"]:
            yield "type", *told_apart(old["type"], type_name(type(tensor)))
            return
        static.require_plain_metadata(tensor)

        def field(name: str) -> Any:  # From the base class, as torch reads it.
            return vars(torch._C.TensorBase)[name].__get__(tensor)

        if field("is_nested"):
            return
        size, stride, shape = ast.literal_eval(old["size"]), ast.literal_eval(old["stride"]), field("shape")
        if len(size) != len(shape):
            yield "dimensions", _sizes(size), _sizes(shape)
        elif not _fits(size, shape):
            yield "shape", _sizes(size), _sizes(shape)
        elif field("layout") is torch.strided and not _fits(stride, field("stride")()):
            yield "stride", _sizes(stride), _sizes(field("stride")())
        for name in ("dtype", "requires_grad"):
            if old[name] != str(field(name)):
                yield name, old[name], str(field(name))
        backend = old["keys"].partition(",")[0]
        if backend in ("CPU", "CUDA", "XPU", "MPS", "Meta"):
            device = backend.lower() + ("" if old["index"] == "None" else f":{old['index']}")
            if device not in (str(field("device")), field("device").type):
                yield "device", device, str(field("device"))
                return
        yield from self._dispatch_key_changes(old["keys"], source, tensor)

    def _dispatch_key_changes(self, guarded: str, source: str, tensor: Any) -> Iterator[Change]:
        if self._reasons is None:
            present = torch._C._dispatch_keys(tensor) | torch._C._dispatch_tls_local_include_set()
            keys = [guarded, *_KEYS.findall(str(present - torch._C._dispatch_tls_local_exclude_set()))]
        else:
            named = (reason for reason in self._reasons if f"'{source}' dispatch key" in reason)
            keys = _KEYS.findall(next(named, "").replace(source, ""))
        if len(keys) == 2 and keys[0] != keys[1]:
            before, after = (each.split(", ") for each in keys)
            lost, gained = ([key for key in a if key not in b] for a, b in ((before, after), (after, before)))
            yield "dispatch_keys", _keys(lost, gained), _keys(gained, lost)


def _new_attribute(code: str, source: str, value: object) -> list[tuple[str, Change]]:
    name = ast.literal_eval(re.findall(r"""('[^']*'|"[^"]*")\)""", code)[-1])
    if not static.has_attribute(value, name) or not code.startswith(("not hasattr(", "hasattr(")):
        return []
    subject = f"{source}'s mark_dynamic" if name.startswith("_dynamo_") else f"{source}.{name}"
    return [(subject, ("attribute", "absent", "present"))]


def _identity_changes(of: str, address: int, value: object) -> Iterator[Change]:
    if of == "type" and id(type(value)) != address:
        yield "type", *told_apart("".join(map(type_name, guarded_object(address))), type_name(type(value)))
    elif of == "obj" and id(value) != address:
        is_member = static.lookup(type(value), "_member_map_") is not static.ABSENT
        kind = "value" if is_member or is_exactly(value, bool, type(None)) else "identity"
        yield kind, *told_apart("".join(map(describe, guarded_object(address))), describe(value))


def _replaced(old: object, new: object) -> Change:
    if old is None or new is None or type(old) is type(new):
        return "value", *describe_change(old, new)
    return "type", *told_apart(_with_type(old), _with_type(new))


def _with_type(value: object) -> str:
    return f"{type_name(type(value))} {describe(value)}" if is_exactly(value, *_SCALARS) else describe(value)


def _fits(expected: list[int | None], actual: Any) -> bool:
    return all(want is None or want == got for want, got in zip(expected, actual, strict=False))


def _sizes(sizes: Any) -> str:
    return f"[{', '.join('*' if size is None else str(size) for size in sizes)}]"


def _keys(present: list[str], absent: list[str]) -> str:
    return f"with {', '.join(present)}" if present else f"without {', '.join(absent)}"
