"""Guarded objects and their values in the user's terms, without addresses and without calling their code."""

from __future__ import annotations

import enum
import types
import weakref
from itertools import chain
from typing import Any

import torch

_WIDTH = 80
_PLAIN = (type(None), bool, float, complex, range, torch.dtype, torch.device, torch.Size, torch.layout)


def describe(value: object) -> str:
    text = _describe(value, depth=2)
    return text if len(text) <= _WIDTH else text[: _WIDTH - 3] + "..."


def type_name(kind: type) -> str:
    return "None" if kind is type(None) else kind.__name__


def guarded_object(address: int) -> list[Any]:
    """The object that a guard knows by this id, in a list; an empty list if it cannot be found.

    torch puts a finalizer on each such object, so it is among the few that have one.
    """
    finalized = (info.weakref() for info in list(getattr(weakref.finalize, "_registry", {}).values()))
    return next(([each] for each in chain((None, True, False, ...), finalized) if id(each) == address), [])


def _describe(value: Any, depth: int) -> str:
    kind = type(value)
    if kind in (str, bytes):
        return repr(value[:_WIDTH])
    if kind is int:
        return repr(value) if value.bit_length() < 256 else f"an int of {value.bit_length()} bits"
    if kind in _PLAIN or (kind.__module__ == "numpy" and getattr(value, "ndim", None) == 0):
        return repr(value)
    if issubclass(kind, enum.Enum):
        return f"{kind.__name__}.{value._name_}"
    if issubclass(kind, torch.Tensor):
        return "a tensor"
    if issubclass(kind, type):
        return f"class {value.__name__}"
    if kind is types.CodeType:
        return f"function {value.co_name}"
    if kind in (types.FunctionType, types.BuiltinFunctionType):
        return f"function {value.__name__}"
    if kind is types.ModuleType:
        return f"module {value.__name__}"
    if kind in (tuple, list, set, frozenset) and depth and len(value) <= _WIDTH:
        items = [_describe(item, depth - 1) for item in value]
        if kind in (set, frozenset):
            return f"{{{', '.join(sorted(items))}}}" if items else "set()"
        return f"[{', '.join(items)}]" if kind is list else f"({', '.join(items)}{',' * (len(items) == 1)})"
    return f"{'an' if kind.__name__[:1] in 'AEIOaeio' else 'a'} {kind.__name__}"
