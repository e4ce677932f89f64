"""Reads the program's objects without running any of its code, in the manner of `inspect.getattr_static`.

A read gives what Python would give, raises what Python would raise, or raises `Unread`. Even `isinstance`,
`kind.__name__` and `kind in (int, str)` can reach a hook of the object or its metaclass, so none is used.
"""

from __future__ import annotations

import collections
import gc
import types
from collections.abc import Iterable
from typing import Any

import torch
from torch._dynamo.eval_frame import OptimizedModule

ABSENT: Any = object()

_HEAP_TYPE = 1 << 9
_CONTAINERS = (tuple, list, set, frozenset, collections.deque)
_SCALARS = (type(None), type(...), bool, int, float, complex, str, bytes, range)
_TORCH_SCALARS = (torch.dtype, torch.device, torch.layout, torch.memory_format)
_SCALAR_IDS = frozenset(map(id, (*_SCALARS, *_TORCH_SCALARS)))
_C_DESCRIPTORS = (
    types.FunctionType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
    staticmethod,
    type(vars(collections.namedtuple("Pair", "first"))["first"]),
)
_C_MODULES = (
    "builtins",
    "collections",
    "types",
    "functools",
    "itertools",
    "_thread",
    "_contextvars",
    "numpy",
)
# These hooks only look up a setting or a member's name. Others, such as a parametrization, call back.
_HARMLESS_HOOKS = ("torch.utils._config_module", "torch.backends", "enum")
_MODULE_LISTS = (torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ModuleDict)
_MAX_DEPTH = 32


class Unread(Exception):
    """The value cannot be had without the risk of running the program's code."""


def is_a(value: object, kinds: type | tuple[type, ...]) -> bool:
    return issubclass(type(value), kinds)


def is_exactly(value: object, *kinds: type) -> bool:
    return any(type(value) is kind for kind in kinds)


def type_field(kind: type, name: str) -> Any:
    """Such as `__name__`, past whatever the metaclass defines."""
    return vars(type)[name].__get__(kind)


def lookup(kind: type, name: str) -> Any:
    """What the class or its bases define under this name, or `ABSENT`."""
    for base in type_field(kind, "__mro__"):
        if (found := type_field(base, "__dict__").get(name, ABSENT)) is not ABSENT:
            return found
    return ABSENT


def home(thing: Any) -> str:
    """The module that defines a class or a function; empty for anything else."""
    if is_exactly(thing, classmethod, staticmethod, types.MethodType):
        thing = thing.__func__
    if is_exactly(thing, types.FunctionType):
        name = dict.get(thing.__globals__, "__name__")  # `functools.wraps` overwrites `__module__`.
    elif is_exactly(thing, types.BuiltinFunctionType):
        name = thing.__module__
    elif is_a(thing, type):
        name = type_field(thing, "__module__")
        if is_exactly(name, str) and name == "builtins" and type_field(thing, "__flags__") & _HEAP_TYPE:
            return ""  # Made by `exec` in a bare namespace.
    else:
        return ""
    return name if type(name) is str else ""


def is_from(thing: object, *packages: str) -> bool:
    return f"{home(thing)}.".startswith(tuple(f"{package}." for package in packages))


def attribute(owner: Any, name: str) -> Any:
    """`getattr(owner, name)`."""
    kind = type(owner)
    getter = lookup(kind, "__getattribute__")
    if not _is_c_slot(getter) or is_a(owner, (super, types.GenericAlias)):
        raise Unread
    if kind is types.MethodType and lookup(kind, name) is ABSENT:
        return attribute(owner.__func__, name)
    try:
        return generic_attribute(owner, name, getter)
    except AttributeError:
        hook = lookup(kind, "__getattr__")
        if is_a(owner, types.ModuleType) and "__getattr__" in instance_dict(owner):
            raise Unread from None
        if hook is ABSENT:
            raise
    if hook is vars(torch.nn.Module)["__getattr__"]:
        return _registered(owner, name)
    if hook is vars(OptimizedModule)["__getattr__"]:
        inner = _registered(owner, "_orig_mod")
        return inner if name == "_orig_mod" else attribute(inner, name)
    if is_from(hook, *_HARMLESS_HOOKS):
        return hook(owner, name)
    raise Unread


def generic_attribute(owner: Any, name: str, getter: Any = None) -> Any:
    """What `object.__getattribute__` finds, which passes by the class's own hooks."""
    found = lookup(type(owner), name)
    if not _binds_safely(found):
        overrides = any(lookup(type(found), hook) is not ABSENT for hook in ("__set__", "__delete__"))
        if overrides or is_a(owner, type) or not contains(instance_dict(owner), name):
            raise Unread
    if is_a(owner, type):
        own = lookup(owner, name)
        if not (_binds_safely(own) or is_exactly(own, property)):
            raise Unread
        return type.__getattribute__(owner, name)
    if is_a(owner, torch.Tensor) and found is not ABSENT:
        require_plain_metadata(owner)
        if name in ("grad", "_grad") and not generic_attribute(owner, "is_leaf"):
            raise Unread  # torch would warn.
    if getter is None or is_a(owner, types.ModuleType):
        getter = object.__getattribute__
    return getter(owner, name)


def optional(owner: object, name: str) -> Any:
    """An attribute that is plainly stored or defined, else None."""
    try:
        return generic_attribute(owner, name)
    except (AttributeError, Unread):
        return None


def has_attribute(owner: object, name: str) -> bool:
    try:
        attribute(owner, name)
    except AttributeError:
        return False
    return True


def instance_dict(owner: object) -> dict[str, Any]:
    slot = lookup(type(owner), "__dict__")
    if not is_exactly(slot, types.GetSetDescriptorType, types.MemberDescriptorType):
        raise Unread
    found: dict[str, Any] = slot.__get__(owner)
    return found


def item(container: Any, key: Any) -> Any:
    """`container[key]`."""
    container = unproxied(container)
    getter = lookup(type(container), "__getitem__")
    if getter is vars(dict)["__getitem__"]:
        if lookup(type(container), "__missing__") is not ABSENT and not contains(container, key):
            raise Unread
        return stored(container, key)
    owner = _c_owner(getter)
    if any(owner is kind for kind in (tuple, list, str, range, collections.deque, torch.Size)):
        return getter(container, plain(key))
    raise Unread


def stored(container: Any, key: Any) -> Any:
    """What a dict, list or tuple holds, whatever a subclass would make of it."""
    if not is_a(container, dict):
        kind = next((kind for kind in (list, tuple) if is_a(container, kind)), None)
        if kind is None:
            raise Unread
        return kind.__getitem__(container, plain(key))
    if _are_scalars([key]) and _are_scalars(dict.keys(container)):
        if not dict.__contains__(container, key):  # Or `__missing__` would be called.
            raise KeyError(key)
        return dict.__getitem__(container, key)
    return list(dict.values(container))[_position(dict.keys(container), key)]


def contains(container: Any, key: object) -> bool:
    """Whether a dict or set holds the key."""
    try:
        if is_a(container, dict):
            stored(container, key)
        else:
            _position(_elements(container), key)
    except KeyError:
        return False
    return True


def length(container: Any) -> int:
    container = unproxied(container)
    method = lookup(type(container), "__len__")
    if any(method is vars(kind)["__len__"] for kind in _MODULE_LISTS):
        return length(attribute(container, "_modules"))
    if not _is_c_slot(method) or is_a(container, torch.Tensor):
        raise Unread
    return int(method(container))


def unproxied(container: Any) -> Any:
    """The mapping behind a read-only proxy, which passes every call on to it."""
    while is_exactly(container, types.MappingProxyType):
        (container,) = gc.get_referents(container)
    return container


def is_plain(value: Any, depth: int = _MAX_DEPTH) -> bool:
    """Whether it is data through and through, so that any operator on it is Python's or torch's own."""
    if id(type(value)) in _SCALAR_IDS or is_numpy_scalar(value):
        return True
    if is_exactly(value, slice):
        value = (value.start, value.stop, value.step)
    elif is_exactly(value, dict):
        value = [*value, *value.values()]
    return (
        is_exactly(value, *_CONTAINERS, torch.Size)
        and depth > 0
        and all(is_plain(v, depth - 1) for v in value)
    )


def plain(value: Any) -> Any:
    if not is_plain(value):
        raise Unread
    return value


def is_numpy_scalar(value: object) -> bool:
    kind = type(value)
    bases = (type_field(base, "__name__") for base in type_field(kind, "__mro__"))
    return home(kind) == "numpy" and any(name in ("number", "bool", "bool_", "character") for name in bases)


def compares_safely(value: Any, depth: int = _MAX_DEPTH) -> bool:
    """Whether `==` with another of its kind stays out of the program's code."""
    if is_plain(value):
        return True
    if is_exactly(value, types.MethodType):  # Its object is compared by identity.
        return compares_safely(value.__func__, depth - 1)
    method = lookup(type(value), "__eq__")
    if is_a(value, (*_CONTAINERS, dict)):
        inside = [*dict.keys(value), *dict.values(value)] if is_a(value, dict) else _elements(value)
        return _is_c_slot(method) and depth > 0 and all(compares_safely(each, depth - 1) for each in inside)
    owner = _c_owner(method)
    by_identity = owner is object or owner is types.BuiltinFunctionType
    return by_identity or id(owner) in _SCALAR_IDS or is_from(type(value), "torch.distributed", "torch._C")


def prints_safely(kind: type) -> bool:
    methods = (lookup(type(kind), hook) for hook in ("__repr__", "__str__"))
    return all(_c_owner(method) or is_from(method, "enum") for method in methods)


def is_torchs_tensor(value: object) -> bool:
    """Whether it is a tensor of a class that torch itself defines, such as `DTensor`."""
    return is_a(value, torch.Tensor) and is_from(type(value), "torch")


def require_plain_metadata(tensor: Any) -> None:
    """A wrapper subclass may have its `__torch_dispatch__` answer for sizes, device or layout."""
    hook = lookup(type(tensor), "__torch_dispatch__")
    if hook is vars(torch.Tensor)["__torch_dispatch__"] or is_from(hook, "torch"):
        return
    base = torch._C.TensorBase
    torch._C._push_on_torch_dispatch_stack(_TRIPWIRE)  # A mode is asked before the subclass.
    try:
        base.size(tensor), base.stride(tensor), base.device.__get__(tensor), base.layout.__get__(tensor)
    finally:
        torch._C._pop_torch_dispatch_stack(None)


class _Tripwire:
    def __torch_dispatch__(self, *_: object, **__: object) -> None:
        raise Unread


_TRIPWIRE = _Tripwire()  # torch 2.8 crashes if its stack holds the last reference to a mode.


def _is_c_slot(method: object) -> bool:
    return is_from(_c_owner(method), *_C_MODULES, "torch")


def _c_owner(method: Any) -> type | None:
    """The class whose C code a method is."""
    is_c = is_exactly(method, types.WrapperDescriptorType, types.MethodDescriptorType)
    return method.__objclass__ if is_c else None


def _binds_safely(found: Any) -> bool:
    if is_exactly(found, classmethod):
        found = found.__func__
    binder = lookup(type(found), "__get__")
    if binder is ABSENT or is_exactly(found, *_C_DESCRIPTORS):
        return True
    if is_from(type(found), "enum", "types"):  # A member's `name` or `value`, unless the class has its own.
        return is_from(optional(found, "fget"), "enum")
    return is_from(binder, *_HARMLESS_HOOKS)


def _registered(module: object, name: str) -> Any:
    for table in ("_parameters", "_buffers", "_modules"):
        members = dict.get(instance_dict(module), table, {})
        if not is_exactly(members, dict, collections.OrderedDict):
            raise Unread
        if name in members:
            return members[name]
    raise AttributeError(name)


def _elements(container: Any) -> list[Any]:
    kind = next((kind for kind in _CONTAINERS if is_a(container, kind)), None)
    if kind is None:
        raise Unread
    return list(kind.__iter__(container))


def _are_scalars(values: Iterable[object]) -> bool:
    return _SCALAR_IDS.issuperset(map(id, map(type, values)))


def _position(keys: Iterable[object], wanted: object) -> int:
    """A search that hashes nothing. A key with an `__eq__` of its own might be the one, or be asked first."""
    keys = list(keys)
    same = next((position for position, key in enumerate(keys) if key is wanted), None)
    if same is not None and not is_plain(wanted):  # It was taken from these very keys.
        return same
    keys = [ABSENT if is_a(key, torch.Tensor) else key for key in keys]  # Hashed by identity.
    if not all(map(compares_safely, [wanted, *keys])):
        raise Unread
    if wanted not in keys:
        raise KeyError
    return keys.index(wanted)
