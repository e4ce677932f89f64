"""Guarded objects and their values in the user's terms, without addresses and without calling their code."""

from __future__ import annotations

import enum
import re
import types
import weakref
from itertools import chain
from typing import Any

import torch

from dynascope.capture.guards import static
from dynascope.capture.guards.static import is_a, is_exactly
from dynascope.text.secrets import mask
from dynascope.text.terminal import clip, contrast

_WIDTH = 1000  # What is kept. Each view shortens it to its own width.
_MOST_ITEMS = 10_000
_DEPTH = 6


def describe(value: object) -> str:
    return clip(mask(_describe(value, _DEPTH)), _WIDTH)


def describe_change(old: object, new: object) -> tuple[str, str]:
    """Two values that are known to differ, in words that differ."""
    before, after = contrast([mask(_describe(value, _DEPTH)) for value in (old, new)], _WIDTH)
    return told_apart(before, after)


def told_apart(old: str, new: str) -> tuple[str, str]:
    return old, f"another {re.sub('^an? ', '', new)}" if old == new else new


def type_name(kind: type) -> str:
    return "None" if kind is type(None) else str.__str__(static.type_field(kind, "__name__"))


def guarded_object(address: int) -> list[Any]:
    """The object that a guard knows by this id, in a list; an empty list if it cannot be found.

    torch puts a finalizer on each such object, so it is among the few that have one.
    """
    finalized = (info.weakref() for info in list(getattr(weakref.finalize, "_registry", {}).values()))
    return next(([each] for each in chain((None, True, False, ...), finalized) if id(each) == address), [])


def _describe(value: Any, depth: int) -> str:
    name = type_name(type(value))
    if is_exactly(value, int) and value.bit_length() >= 256:
        return f"an int of {value.bit_length()} bits"
    if is_exactly(value, tuple, list, set, frozenset, dict):
        if depth and len(value) <= _MOST_ITEMS:
            return _describe_items(value, depth - 1)
    elif static.is_plain(value, depth=1):
        return repr(value)
    if is_a(value, enum.Enum) and is_exactly(member := static.optional(value, "_name_"), str):
        return f"{name}.{member}"
    if is_a(value, torch.Tensor):
        return "a tensor"
    if is_a(value, type):
        return f"class {type_name(value)}"
    if is_exactly(value, types.CodeType):
        return f"function {value.co_name}"
    if is_exactly(value, types.FunctionType, types.BuiltinFunctionType):
        return f"function {value.__name__}"
    if is_a(value, types.ModuleType) and is_exactly(module := static.optional(value, "__name__"), str):
        return f"module {module}"
    return f"{'an' if name[:1] in 'AEIOaeio' else 'a'} {name}"


def _describe_items(value: Any, depth: int) -> str:
    if is_exactly(value, dict):
        return f"{{{', '.join(f'{_describe(k, depth)}: {_describe(v, depth)}' for k, v in value.items())}}}"
    items = [_describe(item, depth) for item in value]
    if is_exactly(value, set, frozenset):
        return f"{{{', '.join(sorted(items))}}}" if items else "set()"
    if is_exactly(value, list):
        return f"[{', '.join(items)}]"
    return f"({', '.join(items)}{',' * (len(items) == 1)})"
