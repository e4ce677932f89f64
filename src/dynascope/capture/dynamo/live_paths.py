"""Follows a frame's access paths through the live objects, without ever running the user's code."""

from __future__ import annotations

import builtins
import sys
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from keyword import iskeyword
from types import CodeType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any
from unicodedata import is_normalized

from dynascope.text.signals import tolerating

UNKNOWN: Any = object()


@dataclass(frozen=True)
class Made:
    """An object that the frame has yet to make."""

    kind: type


@dataclass
class Path:
    text: str
    parent: Path | None
    kind: str  # Of its last step: "attribute", "key", "global" and so on.
    step: Any  # A name or an index.
    value: Any


def follow(
    steps: Sequence[tuple[str, int, str, Any]],
    code: CodeType,
    variables: Mapping[str, Any],
    scope: Mapping[str, Any],
) -> list[Path]:
    paths: list[Path] = []
    for text, index, kind, step in steps:
        if index >= 0:
            parent = paths[index]
            paths.append(Path(text, parent, kind, step, _step_from(parent.value, kind, step, scope)))
            continue
        if kind == "constant":
            value = code.co_consts[step]
        elif kind == "global" and step in scope:
            value = scope[step]
        else:
            table = variables if kind == "variable" else sys.modules if kind == "module" else vars(builtins)
            value = table.get(step, UNKNOWN)
        paths.append(Path(text, None, kind, step, value))
    return paths


def is_plain_name(name: str) -> bool:
    """Whether source can spell it as it is."""
    return name.isidentifier() and not iskeyword(name) and is_normalized("NFKC", name) and name != "__debug__"


def class_of(value: object) -> type:
    return value.kind if type(value) is Made else type(value)


def class_attribute(kind: type, name: str) -> Any:
    for base in type.__getattribute__(kind, "__mro__"):
        if name in (attributes := type.__getattribute__(base, "__dict__")):
            return attributes[name]
    return UNKNOWN


def is_data_descriptor(value: object) -> bool:
    return any(class_attribute(type(value), name) is not UNKNOWN for name in ("__set__", "__delete__"))


def has_plain_dict(kind: type) -> bool:
    return type(class_attribute(kind, "__dict__")) in (GetSetDescriptorType, MemberDescriptorType)


def instance_dict(value: object) -> Mapping[str, Any]:
    return object.__getattribute__(value, "__dict__") if has_plain_dict(type(value)) else {}


def _step_from(owner: Any, kind: str, step: Any, scope: Mapping[str, Any]) -> Any:
    if owner is UNKNOWN:
        return UNKNOWN
    if kind == "attribute":
        return _attribute(owner, step)
    if kind == "type":
        return UNKNOWN if "type" in scope else class_of(owner)
    if kind == "new":
        return Made(owner) if issubclass(type(owner), type) else UNKNOWN
    if type(owner) in (dict, OrderedDict):
        return owner.get(step, UNKNOWN)
    if type(owner) in (list, tuple) and kind == "index" and -len(owner) <= step < len(owner):
        return owner[step]
    return UNKNOWN


def _attribute(owner: Any, name: str) -> Any:
    kind = type(owner)
    if kind is Made:
        return UNKNOWN
    if issubclass(kind, ModuleType):
        return instance_dict(owner).get(name, UNKNOWN)
    if issubclass(kind, type):
        return type.__getattribute__(owner, name) if name == "__mro__" else UNKNOWN
    shared = class_attribute(kind, name)
    if type(shared) is MemberDescriptorType:  # A slot, or the `__self__` of a method.
        with tolerating(AttributeError):
            return shared.__get__(owner)
    if shared is not UNKNOWN and is_data_descriptor(shared):
        return UNKNOWN
    return instance_dict(owner).get(name, UNKNOWN)
