"""Finds the function whose bytecode a callable runs."""

from __future__ import annotations

import sys
from functools import partial, partialmethod
from types import FunctionType, MethodType

_MOST_LAYERS = 100  # A mock has a wrapped object however deep one asks.


def function_of(obj: object) -> FunctionType:
    """The innermost Python function, looking through wrappers as `inspect.getsource` does."""
    found = None
    layer: object = obj
    for _ in range(_MOST_LAYERS):
        if isinstance(layer, FunctionType):
            found = layer
        layer = _inner(layer)
        if layer is None:
            break
    if found is None:
        kind = type(obj).__name__
        if not callable(obj):
            raise TypeError(f"an object of type {kind} has no bytecode: give a callable or a code object")
        name = getattr(obj, "__qualname__", f"this {kind}")
        raise TypeError(f"{name} has no bytecode, since it is not written in Python")
    return found


def _inner(layer: object) -> object:
    if isinstance(layer, MethodType):
        calls_module = _is_module(layer.__self__) and layer.__func__ is _module_class().__call__
        return layer.__self__ if calls_module else layer.__func__
    if isinstance(layer, (staticmethod, classmethod)):
        return layer.__func__
    if isinstance(layer, (partial, partialmethod)):
        return layer.func
    if isinstance(layer, type):
        return _python_method(layer, "__init__") or _python_method(layer, "__new__")
    if not callable(layer):
        return None
    if _is_module(layer):
        return getattr(layer, "forward", None)
    wrapped = getattr(layer, "__wrapped__", None)
    return _python_method(type(layer), "__call__") if wrapped is None else wrapped


def _python_method(owner: type, name: str) -> object:
    method = getattr(owner, name, None)
    return (
        method if isinstance(method, (FunctionType, MethodType)) or hasattr(method, "__wrapped__") else None
    )


def _module_class() -> type:
    """torch.nn.Module, without importing torch: until the user does, no module can exist."""
    return getattr(sys.modules.get("torch.nn"), "Module", type(None))


def _is_module(value: object) -> bool:
    return value is not None and isinstance(value, _module_class())
