"""Where a module's table, or one of Dynamo's helpers, does just what a plain attribute would."""

from __future__ import annotations

import dis
import threading
from collections import OrderedDict, deque
from types import CodeType, GetSetDescriptorType, MemberDescriptorType, SimpleNamespace
from typing import Any

import torch
from torch import nn

from dynascope._core import StoreForm
from dynascope.capture.dynamo.live_paths import (
    UNKNOWN,
    Made,
    Path,
    class_attribute,
    class_of,
    has_plain_dict,
    instance_dict,
    is_data_descriptor,
    is_plain_name,
)

_TABLES = ("_parameters", "_buffers", "_modules")  # In the order that `nn.Module.__getattr__` searches them.
_STORES = ("STORE_ATTR", "DELETE_ATTR")
_PLAIN_CLASSES = (object, dict, OrderedDict, list, tuple, set, deque, SimpleNamespace, BaseException)
_PLAIN_GETTERS = {id(class_attribute(kind, "__getattribute__")) for kind in _PLAIN_CLASSES}
_PLAIN_SETTERS = {
    id(class_attribute(kind, name)) for kind in _PLAIN_CLASSES for name in ("__setattr__", "__delattr__")
}


def member_step(path: Path) -> str | None:
    """For `module._modules["name"]` and its like, the step from the module that gives the same."""
    table = path.parent
    if path.kind != "key" or table is None or table.kind != "attribute" or table.step not in _TABLES:
        return None
    module, name = table.parent and table.parent.value, path.step
    kind = type(module)
    if path.value is UNKNOWN or not issubclass(kind, nn.Module) or not _reads_plainly(kind):
        return None
    state = instance_dict(module)
    is_attribute = (
        _inherits(kind, nn.Module, "__getattr__")
        and name not in state
        and class_attribute(kind, name) is UNKNOWN
        and not any(name in state.get(earlier, ()) for earlier in _TABLES[: _TABLES.index(table.step)])
    )
    if is_plain_name(name) and is_attribute:
        return f".{name}"
    is_position = (
        name.isascii() and name.isdigit() and name == str(int(name)) and int(name) < len(table.value)
    )
    if table.step == "_parameters":
        is_listed = is_position and is_attribute and _inherits(kind, nn.ParameterList, *_INDEXING)
        return f"[{name}]" if is_listed else None
    if table.step == "_buffers":
        return None
    if _inherits(kind, nn.ModuleDict, "__getitem__"):
        return f"['{name}']"
    if is_position and _inherits(kind, nn.Sequential, "__getitem__", "__len__", "_get_item_by_idx"):
        return f"[{name}]" if list(table.value)[int(name)] == name else None
    return f"[{name}]" if is_position and _inherits(kind, nn.ModuleList, *_INDEXING) else None


_INDEXING = ("__getitem__", "__len__", "_get_abs_string_index")


def store_form(owner: Any, name: str, is_plain_value: bool) -> StoreForm | None:
    """How to write a store that goes straight into the instance's dictionary."""
    if owner is UNKNOWN:
        return None
    kind = class_of(owner)
    if is_plain_name(name) and not is_data_descriptor(class_attribute(kind, name)):
        setters = [class_attribute(kind, method) for method in ("__setattr__", "__delattr__")]
        if all(id(setter) in _PLAIN_SETTERS for setter in setters):
            return StoreForm.ATTRIBUTE
        if _inherits(kind, threading.local, "__setattr__", "__delattr__") and not has_plain_dict(kind):
            return StoreForm.ATTRIBUTE
        # A module registers some values, and keeps a name in the table that it is already in.
        if (
            _inherits(kind, nn.Module, "__setattr__", "__delattr__")
            and is_plain_value
            and type(owner) is not Made
        ):
            state = instance_dict(owner)
            if all(table in state and name not in state[table] for table in _TABLES):
                return StoreForm.ATTRIBUTE
    return StoreForm.DICT_ITEM if has_plain_dict(kind) and _reads_plainly(kind) else None


def runs_setters(code: CodeType, paths: list[Path], helper_places: list[Path]) -> bool:
    """Whether a store to an attribute may go through a descriptor that is written in Python."""
    places = [(class_of(path.parent.value), path.step) for path in helper_places if path.parent]
    if any(dis.opmap[name] in code.co_code[::2] for name in _STORES):
        names = {each.argval for each in dis.get_instructions(code) if each.opname in _STORES}
        kinds = {id(kind): kind for kind in (class_of(path.value) for path in paths)}
        places += [(kind, name) for kind in kinds.values() for name in names]
    return any(_has_setter(class_attribute(kind, name)) for kind, name in places)


def _has_setter(attribute: Any) -> bool:
    if type(attribute) is property:
        return attribute.fset is not None or attribute.fdel is not None
    return is_data_descriptor(attribute) and type(attribute) not in (
        GetSetDescriptorType,
        MemberDescriptorType,
    )


def is_never_registered(value: object) -> bool:
    """Whether `nn.Module.__setattr__` would leave this value out of its tables."""
    kind = class_of(value)
    if value is UNKNOWN or issubclass(kind, (nn.Module, nn.Parameter)):
        return False
    return not (issubclass(kind, torch.Tensor) and {"_is_param", "_is_buffer"} & instance_dict(value).keys())


def _reads_plainly(kind: type) -> bool:
    return id(class_attribute(kind, "__getattribute__")) in _PLAIN_GETTERS


def _inherits(kind: type, base: type, *methods: str) -> bool:
    return all(class_attribute(kind, name) is class_attribute(base, name) for name in methods)
