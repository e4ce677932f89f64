"""Evaluates a guard's text as Python would, but through `static`, so none of the program's code runs."""

from __future__ import annotations

import ast
import builtins
import contextvars
import operator
import re
import sys
import types
import weakref
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import torch

from dynascope.capture.guards import static
from dynascope.capture.guards.static import Unread, is_a, is_exactly, plain

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
# Functions that are harmless as long as their arguments are plain data.
_ON_DATA = re.compile(
    r"abs|min|max|round|int|float|bool|complex|slice|range|set|frozenset|device|math\.\w+"
    r"|torch\.(Size|device|_?sym_\w+)|IsNonOverlappingAndDenseIndicator|cast_symbool_to_symint_guardless"
    r"|___get_torch_function_mode_stack_at|___get_current_stream"
)
_TENSOR_METHODS = ("size", "stride", "storage_offset", "dim", "ndimension")


@lru_cache(maxsize=4096)
def parse(text: str) -> ast.expr:
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError):  # torch writes some constants with their `repr`.
        raise Unread from None


class Evaluator:
    def __init__(self, names: Mapping[str, Any]) -> None:
        self._names = {**vars(builtins), **names}

    def __call__(self, text: str, parent: object = None) -> Any:
        """`_` in the text stands for `parent`."""
        self._names["_"] = parent
        return self.value(parse(text))

    def value(self, node: ast.expr | None) -> Any:
        match node:
            case None:
                return None
            case ast.Constant(constant):
                return constant
            case ast.Name(name) if name in self._names:
                return self._names[name]
            case ast.Attribute(owner, name):
                return static.attribute(self.value(owner), name)
            case ast.Subscript(container, key):
                return static.item(self.value(container), self.value(key))
            case ast.Slice(lower, upper, step):
                return slice(*map(self._data, (lower, upper, step)))
            case ast.Tuple(items):
                return tuple(map(self.value, items))
            case ast.List(items):
                return list(map(self.value, items))
            case ast.Set(items):
                return set(map(self._data, items))
            case ast.Dict(keys, values) if all(keys):
                return dict(zip(map(self._data, keys), map(self.value, values), strict=True))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._data(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._data(left), self._data(right))
            case ast.BoolOp(op, operands):
                return (all if isinstance(op, ast.And) else any)(map(self._data, operands))
            case ast.Compare(left, ops, rights) if all(type(op) in _OPERATORS for op in ops):
                steps = zip(ops, [left, *rights], rights, strict=False)
                return all(_OPERATORS[type(op)](self._data(a), self._data(b)) for op, a, b in steps)
            case ast.IfExp(test, body, otherwise):
                return self.value(body if self._data(test) else otherwise)
            case ast.Call():
                return self._call(node)
        raise Unread

    def _data(self, node: ast.expr | None) -> Any:
        return plain(self.value(node))

    def _call(self, call: ast.Call) -> Any:
        name, args = _dotted(call.func), list(map(self.value, call.args))
        if _ON_DATA.fullmatch(name):
            keywords = {str(keyword.arg): self._data(keyword.value) for keyword in call.keywords}
            return self.value(call.func)(*plain(args), **keywords)
        if call.keywords:
            raise Unread
        if name in _READERS:
            return _READERS[name](*args)
        if name in _HELPERS:
            if not _HELPERS[name](args[0]):
                raise Unread
            return self.value(call.func)(*args)
        function = self.value(call.func)
        if not _is_getter(function):
            raise Unread
        return function(*plain(args))


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _is_getter(function: Any) -> bool:
    """Whether it is one of the functions and methods that torch calls to reach a guarded value."""
    if is_exactly(function, weakref.ref):
        return True
    owner = function.__self__ if is_exactly(function, types.MethodType, types.BuiltinMethodType) else None
    if owner is None or is_a(owner, types.ModuleType):
        return static.is_from(function, "torch")
    name = static.optional(static.optional(function, "__func__") or function, "__name__")
    if not is_a(owner, torch.Tensor):
        return is_exactly(owner, contextvars.ContextVar) or (name == "__neg__" and static.is_plain(owner))
    if name == "__tensor_flatten__":
        return static.is_torchs_tensor(owner)
    if name == "item":
        return is_exactly(owner, torch.Tensor) and _without_modes()
    return name in _TENSOR_METHODS and is_exactly(function, types.BuiltinMethodType)


def _without_modes() -> bool:
    return not torch._C._len_torch_dispatch_stack()


def _is_array(value: Any) -> bool:
    if static.home(type(value)) != "numpy" or not _without_modes():
        return False
    return static.is_numpy_scalar(value) or bool(value.flags.writeable)  # Or torch would warn.


def _module(name: str) -> Any:
    if name not in sys.modules:
        raise Unread
    return sys.modules[name]


def _exactly(kind: type) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        value = static.unproxied(value)
        if not is_exactly(value, kind):
            raise Unread
        return value

    return convert


_READERS: dict[str, Callable[..., Any]] = {
    "type": lambda value: type(value),
    "len": static.length,
    "list": _exactly(list),
    "dict": _exactly(dict),
    "getattr": static.attribute,
    "object.__getattribute__": static.generic_attribute,
    "dict.keys": lambda mapping: list(dict.keys(mapping)),
    "dict.__getitem__": static.stored,
    "list.__getitem__": static.stored,
    "tuple.__getitem__": static.stored,
    "___namedtuple_fields": lambda value: static.attribute(value, "_fields"),
    "__import__": lambda name: _module(name.partition(".")[0]),
    "__load_module": _module,
}
_HELPERS: dict[str, Callable[[Any], bool]] = {  # torch's own, each with what its first argument must be.
    "___as_tensor": lambda value: static.is_plain(value) and _without_modes(),
    "___from_numpy": _is_array,
    "___set_getitem": static.is_plain,
    "___tuple_iterator_getitem": lambda value: is_exactly(value, type(iter(()))),
    "___dataclass_fields": lambda value: static.has_attribute(value, "__dataclass_fields__"),
    "___unwrap_async_collective_tensor": static.is_torchs_tensor,
}
