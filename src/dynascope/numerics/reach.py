"""Python's objects within reach of a call: where each value is held, and how to put it back."""

from __future__ import annotations

import functools
import gc
import re
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from dynascope.capture.guards import static
from dynascope.capture.sources import is_library
from dynascope.text.syntax import nested_codes
from dynascope.torch_internals import dispatch

MOST_VALUES = 300_000

Items = list[tuple[Any, Any]]

STATEFUL = (
    torch.nn.Module,
    torch.optim.Optimizer,
    torch.optim.lr_scheduler.LRScheduler,
    torch.amp.GradScaler,
)
_PLAIN_OBJECTS = ("SimpleNamespace", "Namespace", "UserDict", "UserList", "ChainMap")
_REGISTRY = re.compile(r"\._(modules|parameters|buffers)$")


@dataclass
class Holder:
    """One place where values are held: a container's items, an object's attributes, a function's globals."""

    path: str
    read: Callable[[], Items]
    write: Callable[[Items], None] | None = None
    is_container: bool = False  # Its members are spelled path[key], and their order counts.

    def spell(self, position: int, key: Any) -> str:
        if self.is_container and not _REGISTRY.search(self.path):
            return f"{self.path}[{spell_key(position, key)}]"
        return f"{_REGISTRY.sub('', self.path)}.{key}".lstrip(".")

    def has_changed(self, items: Items) -> bool:
        now = self.read()
        pairs = zip(now, items, strict=False)
        return len(now) != len(items) or any(
            a[1] is not b[1] or not _is_same_key(a[0], b[0]) for a, b in pairs
        )


def _is_same_key(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) is int and a == b)


def spell_key(position: int, key: Any) -> str:
    return repr(key) if static.is_plain(key) else f"<{type(key).__name__} {position}>"


class Scene:
    """All that `roots` lead to, nearest first, as it is now."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.holders: list[tuple[Holder, Items]] = []
        self.values: dict[str, Any] = {}
        self.paths: dict[int, str] = {}  # The first that leads to each object.
        self.owners: dict[str, Holder] = {}
        queue = deque(roots.items())
        while queue and len(self.values) < MOST_VALUES:
            path, value = queue.popleft()
            while path in self.values:  # Two functions may each have a variable of that name.
                path += "'"
            self.values[path] = value
            if id(value) in self.paths and not isinstance(value, tuple):
                continue
            self.paths[id(value)] = path
            for holder in _holders(path, value):
                self.holders.append((holder, items := holder.read()))
                members = [(holder.spell(at, key), member) for at, (key, member) in enumerate(items)]
                self.owners.update((name, holder) for name, _ in members)
                queue += members
        self.is_whole = not queue

    def tensors(self) -> dict[str, Any]:
        return {path: value for path, value in self.values.items() if isinstance(value, torch.Tensor)}

    def restore(self) -> None:
        for holder, items in self.holders:
            if holder.write and holder.has_changed(items):
                holder.write(items)


def _holders(path: str, value: Any) -> Iterator[Holder]:
    kind = type(value)
    if kind in (torch.Tensor, torch.nn.Parameter) or dispatch.is_distributed(value):
        yield from _attached(path, value)
    if issubclass(kind, torch.Tensor) or kind in (str, int, float, bool, type(None)):
        return
    if issubclass(kind, dict):
        base: Any = OrderedDict if issubclass(kind, OrderedDict) else dict
        yield Holder(path, lambda: list(base.items(value)), functools.partial(_refill, base, value), True)
    elif base := next((each for each in (list, deque, tuple) if issubclass(kind, each)), None):
        write = None if base is tuple else functools.partial(_refill, base, value)
        yield Holder(path, lambda: list(enumerate(base.__iter__(value))), write, True)
    elif issubclass(kind, set):
        yield Holder(
            path, lambda: [(each, None) for each in value], functools.partial(_refill, set, value), True
        )
    elif kind is types.FunctionType:
        yield from _variables(value)
    elif kind is types.MethodType:
        yield Holder("", lambda: [("self", value.__self__), (value.__name__, value.__func__)])
    elif kind is types.BuiltinMethodType and not isinstance(value.__self__, (types.ModuleType, type)):
        yield Holder(path, lambda: [("__self__", value.__self__)])
    elif kind is functools.partial:
        yield Holder(path, lambda: [("func", value.func), ("args", value.args), ("keywords", value.keywords)])
    elif issubclass(kind, type):
        if _is_users(sys.modules.get(value.__module__)):
            yield _attributes(
                value.__name__, value, [name for name in vars(value) if _is_followed(value, name)]
            )
            yield Holder("", lambda: [(base.__name__, base) for base in value.__bases__])
        return
    package = str(kind.__module__).partition(".")[0]
    is_opaque = package in ("torch", "numpy", "dynascope") or package in sys.stdlib_module_names
    if issubclass(kind, STATEFUL) or kind.__name__ in _PLAIN_OBJECTS or not is_opaque:
        if (own := static.optional(value, "__dict__")) is not None:
            yield Holder(path, lambda: list(own.items()), functools.partial(_refill, dict, own))
        slots = [n for b in kind.__mro__ if "__slots__" in vars(b) for n, v in vars(b).items() if _is_slot(v)]
        yield from [_attributes(path, value, slots)] if slots else []
        yield Holder("", lambda: [(kind.__name__, kind)])


def _attached(path: str, tensor: Any) -> Iterator[Holder]:
    """A tensor's gradient and hooks, which `State` puts back, and the attributes that it was given."""
    own = vars(tensor)

    def read_gradient() -> Items:
        has_one = dispatch.is_leaf(tensor) and (tensor.requires_grad or tensor.grad is not None)
        return [("grad", tensor.grad)] if has_one else []

    def read() -> Items:
        return [(name, value) for name, value in own.items() if not name.startswith("_")]

    def write(items: Items) -> None:
        for name, _ in read():
            del own[name]
        own.update(items)

    def read_hooks() -> Items:
        hooks = (hook for table in dispatch.hook_tables(tensor) for hook in table.values())
        return [(f"<hook {position}>", hook) for position, hook in enumerate(hooks)]

    yield Holder(path, read_gradient)
    yield Holder(path, read_hooks)
    yield Holder(path, read, write)


def _is_slot(member: object) -> bool:
    return type(member) is types.MemberDescriptorType


def _is_followed(kind: type, name: str) -> bool:
    return not name.startswith(("__", "_abc_")) or name == "__call__"


def _is_users(module: Any) -> bool:
    """A script that was run by `exec` or `runpy` has no module."""
    file = vars(module).get("__file__") if module else None
    return not is_library(file) if file else getattr(module, "__name__", "__main__") == "__main__"


def _attributes(path: str, owner: Any, names: list[str]) -> Holder:
    """Slots, or the attributes of a class or of a Python module."""
    base: Any = type if isinstance(owner, type) else object

    def read() -> Items:
        if isinstance(owner, (type, types.ModuleType)):
            return [(name, vars(owner)[name]) for name in names if name in vars(owner)]
        return [(name, static.optional(owner, name)) for name in names if static.has_attribute(owner, name)]

    def write(items: Items) -> None:
        now = dict(read())
        for name in now.keys() - dict(items).keys():
            base.__delattr__(owner, name)
        for name, value in items:
            if name not in now or now[name] is not value:
                base.__setattr__(owner, name, value)

    return Holder(path, read, write)


def _variables(function: Any) -> Iterator[Holder]:
    """Those that it names. A library's function is followed only to what it wraps or encloses."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    is_users = not is_library(function.__code__.co_filename)

    def read_cells() -> Items:
        return [(name, cell.cell_contents) for name, cell in cells.items() if gc.get_referents(cell)]

    def write_cells(items: Items) -> None:
        for name, value in items:
            cells[name].cell_contents = value

    if "_dynamo" not in function.__code__.co_filename:
        yield Holder("", read_cells, write_cells if is_users else None)
    if wrapped := vars(function).get("__wrapped__"):
        yield Holder("", lambda: [(function.__name__, wrapped)])
    names = list(dict.fromkeys(name for code in nested_codes(function.__code__) for name in code.co_names))
    scope = function.__globals__

    def read_globals() -> Items:
        found = ((name, scope[name]) for name in names if name in scope)
        return [pair for pair in found if is_users or isinstance(pair[1], STATEFUL)]

    def write_globals(items: Items) -> None:
        for name in dict(read_globals()).keys() - dict(items).keys():
            del scope[name]
        scope.update(items)

    yield Holder("", read_globals, write_globals)
    for name, value in read_globals():
        if isinstance(value, types.ModuleType) and _is_users(value):
            yield _attributes(name, value, names)


def _refill(base: Any, container: Any, items: Items) -> None:
    """Past any methods of a subclass."""
    if base in (dict, OrderedDict):
        kept = {id(key) for key, _ in items}
        if [id(key) for key in base.keys(container) if id(key) in kept] != [id(key) for key, _ in items]:
            base.clear(container)
        for key in [key for key in base.keys(container) if id(key) not in kept]:
            base.__delitem__(container, key)
        for key, value in items:
            base.__setitem__(container, key, value)
    else:
        base.clear(container)
        (set.update if base is set else base.extend)(container, [item[base is not set] for item in items])
