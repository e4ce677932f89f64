"""What people call a pass or a pattern, given the objects that torch runs."""

from __future__ import annotations

import functools
import inspect
from dataclasses import dataclass
from types import CodeType, FunctionType, MethodType
from typing import Any

from torch._inductor import config

from dynascope.capture.guards import static

_MOST_WRAPPERS = 8


@dataclass(frozen=True)
class PassName:
    name: str
    slot: str = ""  # The setting that holds it, if it is the user's.
    code: CodeType | None = None  # The user's own.


def _unwrapped(function: Any) -> Any:
    for _ in range(_MOST_WRAPPERS):
        function = function.func if static.is_a(function, functools.partial) else function
    return function


def name_pass(label: str, function: Any) -> PassName:
    """`label` is torch's, which for the user's passes is the name of their setting."""
    if function is None and label == "pre_grad_custom_pass":  # torch 2.8 calls it past its observer.
        function = config.pre_grad_custom_pass
    function = _unwrapped(function)
    if function is None or "custom" not in label:
        return PassName(label)
    if static.is_a(function, FunctionType):
        if static.is_from(function, "torch"):  # torch runs one of its own under the label of a setting.
            return PassName(function.__name__)
        return PassName(
            label if function.__name__ == "<lambda>" else function.__name__, label, function.__code__
        )
    is_method = static.is_a(function, MethodType)
    kind = type(function.__self__ if is_method else function)
    if static.is_from(kind, "torch"):  # Such as a PatternMatcherPass with the user's patterns.
        return PassName(label, label)
    method = function.__func__ if is_method else static.lookup(kind, "__call__")
    code = inspect.unwrap(method).__code__ if static.is_a(method, FunctionType) else None
    return PassName(static.type_field(kind, "__name__"), label, code)


def name_pattern(entry: Any) -> str:
    if name := getattr(entry, "pattern_name", None):
        return str(name)
    function = getattr(entry, "handler", None)
    if function is None and static.is_a(entry.extra_check, FunctionType):
        function = inspect.getclosurevars(entry.extra_check).nonlocals.get("search_fn")
    return str(getattr(_unwrapped(function), "__name__", "an unnamed pattern"))
