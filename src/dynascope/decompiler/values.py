"""Text for live values: a comment for a constant that has no literal, and source for a default.

None of it holds an address, so the same program gives the same text.
"""

from __future__ import annotations

import builtins
import gc
import math
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum
from keyword import iskeyword
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, WrapperDescriptorType
from typing import Any

_LONGEST_DESCRIPTION = 100
_PLAIN = (int, float, bool, str, bytes, type(None))
_MOST_ITEMS = 1000  # in the display of one default
_DEEPEST_DISPLAY = 20


def describe(value: object) -> str:
    """Never runs the user's code, so it is safe in the middle of their job."""
    try:
        return _shorten(_description(value))
    except Exception:
        return "<object>"


def describe_by_repr(value: object) -> str:
    """Asks a class that has a `__repr__` of its own, but still no container, which may hold a whole model."""
    with suppress(Exception):
        if isinstance(type(value).__repr__, FunctionType):
            return _shorten(repr(value))
    return describe(value)


def _shorten(text: str) -> str:
    if len(text) > _LONGEST_DESCRIPTION:
        text = text[:_LONGEST_DESCRIPTION] + "..."
    return text.encode("utf-8", "backslashreplace").decode()


def _description(value: Any) -> str:
    kind = type(value)
    if issubclass(kind, type):
        return type.__repr__(value)
    if issubclass(kind, Enum):
        return f"<{kind.__name__}.{value._name_}: {_description(value._value_)}>"
    if kind is FunctionType:
        return f"<function {value.__qualname__}>"
    if kind is MethodType:
        return f"<bound {_description(value.__func__)[1:-1]} of {_description(value.__self__)}>"
    if kind is BuiltinFunctionType:
        return f"<built-in function {value.__name__}>"
    if kind is ModuleType:
        return f"<module {value.__name__!r}>"
    if _has_harmless_repr(value) and " at 0x" not in (text := repr(value)):
        return text
    return f"<{kind.__qualname__} object>"


def _has_harmless_repr(value: object) -> bool:
    """Whether its repr is written in C, and has only plain values to ask for theirs."""
    if not isinstance(type(value).__repr__, WrapperDescriptorType):
        return False
    parts = gc.get_referents(value)
    return len(parts) <= _MOST_ITEMS and all(type(part) in _PLAIN or part is type(value) for part in parts)


def spell_defaults(function: FunctionType) -> tuple[list[str], list[tuple[str, str]]]:
    """The source of the positional defaults, and the name and source of each keyword-only one."""
    values = function.__defaults__ or ()
    unused = max(0, len(values) - function.__code__.co_argcount)
    displayed: set[int] = set()
    positional = [
        _spell(value, function.__globals__, displayed) or f"__defaults__[{index}]"
        for index, value in enumerate(values)
        if index >= unused
    ]
    keyword_only = [
        (name, _spell(value, function.__globals__, displayed) or f"__kwdefaults__[{name!r}]")
        for name, value in (function.__kwdefaults__ or {}).items()
    ]
    return positional, keyword_only


def _spell(value: object, namespace: dict[str, Any], displayed: set[int]) -> str | None:
    try:
        return _Speller(namespace, displayed).spell(value, 0)
    except _NoSpelling:
        return None


class _NoSpelling(Exception):
    pass


class _Speller:
    def __init__(self, namespace: dict[str, Any], displayed: set[int]) -> None:
        self._namespace = namespace
        self._displayed = displayed
        self._items_left = _MOST_ITEMS

    def spell(self, value: Any, depth: int) -> str:
        self._items_left -= 1
        if depth > _DEEPEST_DISPLAY or self._items_left < 0:
            raise _NoSpelling
        kind = type(value)
        if value is Ellipsis:
            return "..."
        if kind is float:
            return self._unless_rebound(_spell_float(value))
        if kind is complex:
            return self._unless_rebound(_spell_complex(value))
        if kind is int and value.bit_length() > 2000:  # Python refuses very long decimals.
            return hex(value)
        if kind in _PLAIN:
            return repr(value)
        if kind not in (tuple, frozenset) and (name := _name_in(self._namespace, value)):
            return name
        if kind in (tuple, frozenset, list, set, dict):
            return self._display(value, depth + 1)
        return self._indirect_name(value)

    def _unless_rebound(self, text: str) -> str:
        """Refuses a call of a built-in whose name the module uses for something else."""
        called = ("float", "complex", "set", "frozenset")
        if any(name in self._namespace and f"{name}(" in text for name in called):
            raise _NoSpelling
        return text

    def _display(self, value: Any, depth: int) -> str:
        if type(value) in (list, set, dict):
            if id(value) in self._displayed:  # A second display would be another object.
                raise _NoSpelling
            self._displayed.add(id(value))
        if type(value) is dict:
            return (
                "{"
                + ", ".join(f"{self.spell(k, depth)}: {self.spell(v, depth)}" for k, v in value.items())
                + "}"
            )
        items = [self.spell(item, depth) for item in value]
        if type(value) is list:
            return f"[{', '.join(items)}]"
        if type(value) is tuple:
            return f"({', '.join(items)}{',' * (len(items) == 1)})"
        if not items:
            return self._unless_rebound(f"{type(value).__name__}()")
        display = "{" + ", ".join(sorted(items)) + "}"
        return display if type(value) is set else self._unless_rebound(f"frozenset({display})")

    def _indirect_name(self, value: object) -> str:
        """A built-in, or an attribute of a global module or class, such as `torch.float32`."""
        if (name := _name_in(vars(builtins), value)) and name not in self._namespace:
            return name
        for owner_name, owner in _named(self._namespace):
            if not issubclass(type(owner), (ModuleType, type)):
                continue
            is_its_enum = type(value) is owner and issubclass(owner, Enum)
            members = owner.__members__ if is_its_enum else vars(owner)
            if name := _name_in(members, value):
                return f"{owner_name}.{name}"
        raise _NoSpelling


def _named(namespace: Any) -> Iterable[tuple[str, Any]]:
    return [
        (k, v) for k, v in list(namespace.items()) if type(k) is str and k.isidentifier() and not iskeyword(k)
    ]


def _name_in(namespace: Any, value: object) -> str | None:
    found = {key: item for key, item in list(namespace.items()) if item is value and key != "_"}
    return next((name for name, _ in _named(found)), None)


def _spell_float(value: float) -> str:
    if math.isfinite(value):
        return repr(value)
    return f"float('{'-' * (math.copysign(1, value) < 0)}{abs(value)}')"


def _spell_complex(value: complex) -> str:
    if repr(value.real) == "0.0" and 0 < value.imag < math.inf:
        return repr(value)
    return f"complex({_spell_float(value.real)}, {_spell_float(value.imag)})"
