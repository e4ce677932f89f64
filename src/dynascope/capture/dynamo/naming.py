"""Finds the name that a person knows a frame by. It looks only in dicts, so none of their code runs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType
from typing import Any

import torch

from dynascope.text.names import RESUME_PREFIX

_MOST_WRAPPERS = 50
_USUAL_NAMES = ("fn", "func", "f", "function", "wrapped", "method", "forward")
_NO_SELF = object()
# A metaclass can intercept the plain spellings.
_name_of, _mro_of, _dict_of = (vars(type)[name].__get__ for name in ("__name__", "__mro__", "__dict__"))


def frame_label(code: CodeType, variables: Mapping[str, object]) -> str:
    """Such as `Net.forward`, for a frame that starts with these arguments and free variables."""
    if code.co_name.startswith(RESUME_PREFIX):
        return ""
    first = _first_argument(code, variables)
    wrapped = _wrapped_by(code, variables)
    if wrapped is None:
        return _label(code, getattr(code, "co_qualname", code.co_name), first)
    function = None
    for layer in _layers(wrapped):
        if issubclass(type(layer), torch.nn.Module):
            first = layer
        elif type(layer) is MethodType:
            first = layer.__self__
        elif type(layer) is FunctionType:
            function = layer
    calls_module = function is None or function.__code__.co_name in ("_wrapped_call_impl", "_call_impl")
    if calls_module and issubclass(type(first), torch.nn.Module):
        return f"{_name_of(type(first))}.forward"
    return _label(function.__code__, function.__qualname__, first) if function else code.co_name


def _first_argument(code: CodeType, variables: Mapping[str, object]) -> object:
    if code.co_argcount:
        return variables.get(code.co_varnames[0], _NO_SELF)
    if code.co_flags & inspect.CO_VARARGS:
        rest = variables.get(code.co_varnames[code.co_kwonlyargcount])
        if type(rest) is tuple and rest:
            return rest[0]
    return _NO_SELF


def _wrapped_by(code: CodeType, variables: Mapping[str, object]) -> object:
    """What the frame decorates: a function that it holds, whose place it took or whose arguments it takes."""
    kinds: tuple[type, ...] = (FunctionType, MethodType, functools.partial)
    if code.co_filename == torch._dynamo.external_utils.__file__:
        kinds += (torch.nn.Module,)
    held = {name: variables.get(name) for name in code.co_freevars}
    held = {name: value for name, value in held.items() if issubclass(type(value), kinds)}
    for value in held.values():
        if type(value) is FunctionType and value.__code__ is not code:
            replacement = dict.get(value.__globals__, value.__name__)
            if _leads_to(replacement, code) and _leads_to(replacement, value.__code__):
                return value
    if not (code.co_flags & inspect.CO_VARARGS and code.co_flags & inspect.CO_VARKEYWORDS):
        return None
    usual = [value for name, value in held.items() if name in _USUAL_NAMES]
    candidates = usual or list(held.values())
    return candidates[0] if len(candidates) == 1 else None


def _layers(value: Any) -> Iterator[Any]:
    """The value, then what it wraps, and so on."""
    for _ in range(_MOST_WRAPPERS):
        yield value
        kind = type(value)
        if kind is MethodType or kind is classmethod or kind is staticmethod:
            value = value.__func__
        elif kind is functools.partial:
            value = value.func
        elif kind is FunctionType and "__wrapped__" in vars(value):
            value = vars(value)["__wrapped__"]
        else:
            return


def _leads_to(value: object, code: CodeType) -> bool:
    return any(type(layer) is FunctionType and layer.__code__ is code for layer in _layers(value))


def _label(code: CodeType, qualified_name: str, first: Any) -> str:
    """A method goes by the class of its `self`, which may have inherited it."""
    owner = first if issubclass(type(first), type) else type(first)
    if any(_leads_to(_dict_of(base).get(code.co_name), code) for base in _mro_of(owner)):
        return f"{_name_of(owner)}.{code.co_name}"
    return (
        qualified_name.rpartition("<locals>.")[2] if qualified_name.endswith(code.co_name) else code.co_name
    )
