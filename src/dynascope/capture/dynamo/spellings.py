"""Ordinary spellings for the modules, helpers and constants that Dynamo reaches in ways of its own."""

from __future__ import annotations

import builtins
import re
import sys
from collections.abc import Mapping, Sequence
from enum import Enum
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import torch

from dynascope.capture.dynamo.live_paths import UNKNOWN, Path, class_attribute, instance_dict, is_plain_name

_INSTALLED_BY_ID = re.compile(r"\w*_([0-9]+)_c[0-9]+")
_INSTALLED_FUNCTION = re.compile(r"__comprehension_\w+_[0-9]+")
_FUNCTIONS = (FunctionType, BuiltinFunctionType)
_METHODS = (MethodDescriptorType, WrapperDescriptorType)
_TORCH_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


class Spellings:
    """Chooses no name that the frame, or the user's module, has for something else."""

    def __init__(self, paths: Sequence[Path], code: CodeType, scope: Mapping[str, Any]) -> None:
        self._scope = scope
        self._variables = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
        self._globals = {path.step for path in paths if path.kind == "global"}
        self.sources: dict[str, str] = {}  # By path.
        self.imports: dict[str, str] = {}  # The statement for each name.
        self.values: dict[str, object] = {}  # Likewise.
        for path in paths:
            if path.value is not UNKNOWN and (source := self._spell(path)):
                self.sources[path.text] = source

    def _spell(self, path: Path) -> str | None:
        value, parent = path.value, path.parent
        if parent is None:
            if path.kind == "constant":
                return self._constant(value)
            if path.kind == "global" and _INSTALLED_FUNCTION.fullmatch(path.step):
                return path.text
            is_fixed = path.kind in ("builtin", "module") or (path.kind == "global" and _is_dynamos(path))
            return self._named(value) if is_fixed else None
        if parent.kind == "global" and parent.step.startswith("__builtins_dict_") and path.kind == "key":
            return self._member(builtins, path.step) if vars(builtins).get(path.step) is value else None
        if path.kind == "index" and parent.step == "__mro__" and parent.text.startswith("type("):
            return self._named(value)
        if path.kind == "attribute" and issubclass(type(parent.value), ModuleType):
            return self._module_attribute(parent, path.step, value)
        return None

    def _module_attribute(self, module: Path, name: str, value: object) -> str | None:
        """Classes stay what they are, and so do torch's functions. Any other is read as it stands."""
        package = _module_name(module.value).partition(".")[0]
        is_fixed = issubclass(type(value), type) or (
            package in ("torch", "operator")
            and issubclass(type(value), (*_FUNCTIONS, *_METHODS, *_TORCH_CONSTANTS, ModuleType))
        )
        if not is_fixed or not is_plain_name(name):
            return None
        if module.kind == "global" and not _is_dynamos(module):  # The user's own name for the module.
            return (
                f"{module.step}.{name}"
                if package == "torch" and self._is_free(module.step, module.value)
                else None
            )
        source = self.sources.get(module.text)
        if source is None:
            return None
        if name == "torch" and value is sys.modules["torch"]:  # Reached through any module that imports it.
            return self._module(torch)
        keeps_prefix = module.kind == "attribute" or _module_name(module.value) in ("torch", "operator")
        return f"{source}.{name}" if keeps_prefix else self._member(module.value, name)

    def _constant(self, value: Any) -> str | None:
        kind = type(value)
        if kind in _TORCH_CONSTANTS:
            name: Any = str(value).removeprefix("torch.")
            return _then(self._module(torch), f".{name}") if vars(torch).get(name) is value else None
        if kind is torch.device:
            return _then(self._module(torch), f'.device("{value}")')
        if kind is torch.Size and all(type(size) is int for size in value):
            return _then(self._module(torch), f".Size({list(value)})")
        if kind is range:
            return _then(self._named(range), repr(value).removeprefix("range"))
        if value is self._scope:
            return _then(self._named(globals), "()")
        if issubclass(kind, Enum):
            name = instance_dict(value).get("_name_")
            members = class_attribute(kind, "_member_map_")
            is_member = type(name) is str and is_plain_name(name) and members.get(name) is value
            return _then(self._named(kind), f".{name}") if is_member else None
        if (
            kind is MethodType
            and issubclass(type(value.__self__), type)
            and type(value.__func__) is FunctionType
        ):
            method = class_attribute(value.__self__, name := value.__func__.__name__)
            is_its_own = type(method) is classmethod and method.__func__ is value.__func__
            return _then(self._named(value.__self__), f".{name}") if is_its_own else None
        return self._named(value)

    def _named(self, value: Any) -> str | None:
        """A module, or a class or function that its module has under its own name."""
        if issubclass(type(value), ModuleType):
            return self._module(value)
        if issubclass(type(value), type):
            home, name = (type.__getattribute__(value, field) for field in ("__module__", "__name__"))
        elif type(value) in _FUNCTIONS:
            home, name = value.__module__, value.__name__
        else:
            return None
        if not is_plain_name(name):
            return None
        module = sys.modules.get(home) if type(home) is str else None
        if module is not None and instance_dict(module).get(name) is value:
            return self._member(module, name)
        return name if self._scope.get(name) is value and self._is_free(name, value) else None

    def _member(self, module: ModuleType, name: str) -> str | None:
        value = instance_dict(module)[name]
        if not self._is_free(name, value) or not _is_importable(module):
            return _then(self._module(module), f".{name}")
        if module is builtins or instance_dict(module) is self._scope:
            return name
        return self._bind(name, value, f"from {_module_name(module)} import {name}")

    def _module(self, module: ModuleType) -> str | None:
        if not _is_importable(module):
            return None
        name = _module_name(module)
        package, _, last = name.rpartition(".")
        if package and instance_dict(sys.modules.get(package)).get(last, module) is not module:
            return None  # An import would bind that attribute of the package instead.
        if self._is_free(last, module):
            return self._bind(last, module, f"from {package} import {last}" if package else f"import {name}")
        alias = f"{package.rpartition('.')[2].strip('_')}_{last}" if package else f"{last}_module"
        return (
            self._bind(alias, module, f"import {name} as {alias}") if self._is_free(alias, module) else None
        )

    def _is_free(self, name: str, value: object) -> bool:
        if name in self._variables:
            return False
        for table in (self.values, self._scope, vars(builtins)):
            if name in table:
                return table[name] is value
        return name not in self._globals

    def _bind(self, name: str, value: object, statement: str) -> str:
        self.values[name] = value
        self.imports.setdefault(name, statement)
        return name


def _then(source: str | None, rest: str) -> str | None:
    return source and source + rest


def _is_dynamos(path: Path) -> bool:
    if path.step.startswith("__import_"):
        return issubclass(type(path.value), ModuleType)
    match = _INSTALLED_BY_ID.fullmatch(path.step)
    return match is not None and int(match[1]) == id(path.value)


def _module_name(module: ModuleType) -> str:
    name = instance_dict(module).get("__name__")
    return name if type(name) is str else ""


def _is_importable(module: ModuleType) -> bool:
    name = _module_name(module)
    return sys.modules.get(name) is module and all(map(is_plain_name, name.split(".")))
