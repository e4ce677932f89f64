"""Reversible hooks that leave no frame on the stack. They can be undone in any order, as threads need.

A handler is a generator of one `Call`. What comes before its `yield` runs before the hooked function, and
what follows runs after it, whether that returned or raised. The function itself runs from C, in between.
"""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

from dynascope import _core
from dynascope.torch_internals.entries import Hook

_ABSENT = object()
_lock = threading.RLock()


class Call:
    """A handler may replace `function` or arguments before its `yield`, and `result` after it.

    One that ends without a `yield` leaves the call to go ahead as it then stands.
    """

    __slots__ = ("_positions", "args", "error", "function", "kwargs", "result")

    def __init__(
        self, function: Any, positions: dict[str, int], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.function, self._positions, self.args, self.kwargs = function, positions, args, kwargs
        self.result: Any = None
        self.error: BaseException | None = None

    def __getitem__(self, name: str) -> Any:
        """The argument for that parameter; None if it was not given."""
        position = self._positions.get(name, len(self.args))
        return self.args[position] if position < len(self.args) else self.kwargs.get(name)

    def __setitem__(self, name: str, value: Any) -> None:
        position = self._positions.get(name, len(self.args))
        if position < len(self.args):
            self.args = (*self.args[:position], value, *self.args[position + 1 :])
        else:
            self.kwargs[name] = value

    def answer(self, result: Any) -> None:
        """Give this result, and do not run the function."""
        self.function = lambda *args, **kwargs: result


Handler = Callable[[Call], Iterator[None] | None]


class _Layer:
    def __init__(self, original: Any, handler: Handler) -> None:
        self.original = original
        self.below: Any = _ABSENT  # The attribute as it was stored before.
        self.handler: Handler | None = handler
        self.applies: Callable[[], bool] = lambda: True
        self.is_undone = False
        self._positions = _positions(original)

    def begin(self, /, *args: Any, **kwargs: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any], Any]:
        handler = self.handler
        if handler is None or not self.applies():
            return self.original, args, kwargs, None
        call = Call(self.original, self._positions, args, kwargs)
        steps = handler(call)
        is_waiting = steps is not None and next(steps, _ABSENT) is None
        return (
            call.function,
            call.args,
            call.kwargs,
            functools.partial(_end, call, steps) if is_waiting else None,
        )


def _end(call: Call, steps: Any, result: Any, error: BaseException | None) -> Any:
    call.result, call.error = result, error
    next(steps, None)
    return call.result


def _positions(function: Any) -> dict[str, int]:
    while isinstance(function, _Patch):  # It hides whether the function is bound.
        function = function._layer.original
    code = getattr(inspect.unwrap(function), "__code__", None)
    names = code.co_varnames[inspect.ismethod(function) : code.co_argcount] if code else ()
    return {name: position for position, name in enumerate(names)}


class _Patch(functools.partial[Any]):
    """Stands where the function stood, and passes for it."""

    _layer: _Layer

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._layer.original, name)

    def __reduce__(self) -> Any:
        return self.__qualname__  # By name, as for a function, so that no pickle holds anything of ours.


def interposed(function: Any, handler: Handler) -> _Patch:
    """A stand-in for `function` that gives each call to `handler`."""
    layer = _Layer(function, handler)
    patched = _Patch(_core.call_hooked, layer.begin)
    patched._layer = layer
    functools.update_wrapper(patched, function, updated=())
    return patched


@contextmanager
def patch(
    hook: Hook,
    handler: Handler,
    applies: Callable[[], bool] = lambda: True,
    *,
    owner: Any = None,
    lasting: bool = False,
) -> Iterator[None]:
    """Give `handler` the calls at which `applies()`. With `owner`, only those on that one instance.

    With `lasting`, a reference to the function that torch takes meanwhile stays hooked for good.
    """
    owner = owner or hook.owner()
    if owner is None and not hook.optional:
        raise AttributeError(f"this torch has no {hook.path}")
    if owner is None:
        yield
        return
    with patch_attribute(owner, hook.name, handler, applies, lasting=lasting, is_imported=hook.is_imported):
        yield


@contextmanager
def patch_attribute(
    owner: Any,
    name: str,
    handler: Handler,
    applies: Callable[[], bool] = lambda: True,
    *,
    lasting: bool = False,
    is_imported: bool = False,
) -> Iterator[None]:
    """For what is not torch's, such as a logger. Hooks into torch go through the table and `patch`."""
    with _lock:
        original = getattr(owner, name)
        patched = interposed(original, handler)
        layer = patched._layer
        layer.below, layer.applies = vars(owner).get(name, _ABSENT), applies
        unbound = inspect.isclass(owner) and isinstance(
            inspect.getattr_static(owner, name), (staticmethod, classmethod)
        )
        for holder in _holders(name, original) if is_imported else [owner]:
            setattr(holder, name, staticmethod(patched) if unbound else patched)
    try:
        yield
    finally:
        with _lock:
            layer.is_undone = True
            layer.handler = handler if lasting else None
            for holder in _holders(name, vars(owner).get(name)) if is_imported else [owner]:
                _peel(holder, name)


@contextmanager
def replace(hook: Hook, make: Callable[[Any], Any]) -> Iterator[None]:
    """Put `make(function)` in a function's place, where a handler would cost too much.

    If a later patch still covers it at the end, it stays, and must then only pass calls on.
    """
    with _lock:
        owner, original = hook.owner(), hook.function()
        setattr(owner, hook.name, made := make(original))
    try:
        yield
    finally:
        with _lock:
            if hook.function() is made:
                setattr(owner, hook.name, original)
                _peel(owner, hook.name)


@contextmanager
def patch_item(table: list[Any], index: int, handler: Handler, applies: Callable[[], bool]) -> Iterator[None]:
    """For a function that torch has put in a table."""
    patched = table[index] = interposed(table[index], handler)
    patched._layer.applies = applies
    try:
        yield
    finally:
        patched._layer.handler, patched._layer.is_undone = None, True
        while isinstance(top := table[index], _Patch) and top._layer.is_undone:
            table[index] = top._layer.original


class _StandIn(functools.partial[Any]):
    __wrapped__: Any

    def __reduce__(self) -> Any:
        return functools.partial, (self.__wrapped__,)  # The precompile cache pickles it.


def stand_in(compiled: Any, runs: Callable[..., Any]) -> Any:
    """What Dynamo is to call in place of a backend's result. It hides that one's attributes.

    Dynamo would take a lazy graph module's own method in its place, if it saw one.
    """
    return functools.update_wrapper(_StandIn(runs), compiled, updated=())


def _holders(name: str, function: object) -> list[Any]:
    modules = (module for key, module in list(sys.modules.items()) if key.startswith("torch."))
    return [module for module in modules if getattr(module, "__dict__", {}).get(name) is function]


def _peel(owner: Any, name: str) -> None:
    """Remove undone layers from the top. One under a live patch passes calls through until its turn."""
    while isinstance(top := getattr(owner, name, None), _Patch) and top._layer.is_undone:
        if top._layer.below is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, top._layer.below)
