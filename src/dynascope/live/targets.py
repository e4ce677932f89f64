"""From a compiled function or module to the frame that Dynamo would see if it were called."""

from __future__ import annotations

import copy
import functools
import inspect
import types
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._dynamo import eval_frame

from dynascope.capture.guards.check import check
from dynascope.recording.model import GuardFailure

_MODULE_CALLS = ("_wrapped_call_impl", "_call_impl")
_MAX_WRAPPERS = 100


@dataclass
class Target:
    function: types.FunctionType  # Its code object holds the cache entries.
    args: tuple[object, ...] = ()  # What the wrappers put before the caller's arguments, such as `self`.
    kwargs: dict[str, object] = field(default_factory=dict)
    wrapper: Callable[..., Any] | None = None  # What torch.compile returned, if it was on the way.
    modes: list[Callable[[], Any]] = field(default_factory=list)  # Such as no_grad, from decorators.
    caveats: list[str] = field(default_factory=list)

    @property
    def entries(self) -> list[Any]:
        """The cache entries, in the order that torch tries them."""
        entries = eval_frame._debug_get_cache_entry_list(self.function.__code__)
        region = getattr(self.wrapper, "_isolate_recompiles_id", None)
        if region is None:
            return list(entries)
        visible = [entry for entry in entries if entry.isolate_recompiles_id in (region, -1)]
        return sorted(visible, key=lambda entry: entry.isolate_recompiles_id != region)

    @property
    def name(self) -> str:
        wrapped = getattr(self.function, "__wrapped__", None)
        if getattr(wrapped, "__name__", "") in _MODULE_CALLS:
            wrapped = getattr(wrapped, "__self__", None)
        return type(wrapped).__name__ if isinstance(wrapped, torch.nn.Module) else self.function.__qualname__

    def scope(self, args: tuple[object, ...], kwargs: dict[str, object]) -> dict[str, object]:
        """The frame's locals on entry. Raises TypeError if the arguments do not fit."""
        function = self.function
        # A bare copy, since `__wrapped__` and `__signature__` describe some other function's parameters.
        bare = types.FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
        bare.__kwdefaults__ = function.__kwdefaults__
        try:
            bound = inspect.signature(bare).bind(*self.args, *args, **{**self.kwargs, **kwargs})
        except TypeError as error:
            raise TypeError(f"{self.name}() cannot be called like this: {error}") from None
        bound.apply_defaults()
        return {**bound.arguments, **_closure(function)}

    def failures(self, entry: Any, scope: dict[str, object]) -> list[GuardFailure]:
        """Why the entry would not be taken; empty if it would."""
        with ExitStack() as stack:
            for mode in self.modes:
                stack.enter_context(mode())
            rejection = check(entry, self.function.__code__, scope)
        if rejection:
            return rejection.failures
        context = _closure(self.wrapper).get("self") if self.wrapper else None
        backend = getattr(context, "callback", None)
        if backend and hasattr(entry, "backend") and not eval_frame._stance.backend:
            while hasattr(backend, "_torchdynamo_orig_backend"):
                backend = backend._torchdynamo_orig_backend
            if entry.backend is not backend and entry.backend != backend:
                return [GuardFailure("BACKEND_MATCH", str(entry.compile_id), "backend")]
        return []


def resolve(obj: object) -> Target:
    """Unwrap a function, method, partial or module, compiled or not. Raises TypeError for anything else."""
    args: tuple[object, ...] = ()
    kwargs: dict[str, object] = {}
    wrapper, modes, caveats = None, list[Callable[[], Any]](), list[str]()
    target: Any = obj
    for _ in range(_MAX_WRAPPERS):
        if isinstance(target, eval_frame.OptimizedModule):
            target = vars(target).get("_forward", target.forward)
        elif isinstance(target, torch.nn.Module):
            target = target._compiled_call_impl or types.MethodType(type(target).__call__, target)
        elif isinstance(target, functools.partial):
            target, args, kwargs = target.func, (*target.args, *args), {**target.keywords, **kwargs}
        elif isinstance(target, types.MethodType):
            owner = target.__self__
            if isinstance(owner, torch.nn.Module) and _is_module_call(target.__func__):
                if owner._forward_pre_hooks:
                    caveats.append(
                        "The module's forward pre-hooks were not run; they may change the arguments."
                    )
                target = owner.forward
            else:
                target, args = target.__func__, (owner, *args)
        elif isinstance(target, types.FunctionType):
            if target.__code__.co_filename == eval_frame.__file__ and "fn" in target.__code__.co_freevars:
                wrapper, target = target, _closure(target)["fn"]
            elif _holds_entries(target) or not _wraps_compiled_code(target):
                return Target(target, args, kwargs, wrapper, modes, caveats)
            elif mode := _mode_of(target):
                modes.append(mode)
                target = target.__wrapped__  # type: ignore[attr-defined]
            else:
                decorator = target.__code__.co_name
                caveats.append(f"The decorator {decorator} was not run; it may change arguments or settings.")
                target = target.__wrapped__  # type: ignore[attr-defined]
        elif callable(target) and isinstance(type(target).__call__, types.FunctionType):
            target = types.MethodType(type(target).__call__, target)
        else:
            break
    raise TypeError(f"expected a Python function, method or nn.Module, not {type(obj).__name__}")


def on_miss(target: Target) -> str:
    """What torch does with a call that no entry takes: compile, eager, error or limit."""
    stance, config = eval_frame._stance.stance, torch._dynamo.config
    if stance in ("eager_on_recompile", "force_eager"):
        return "eager"
    entries = target.entries
    if stance == "fail_on_recompile" or (entries and config.error_on_recompile):
        return "error"
    # Entries that belong to one object count against that object's own limit.
    shared = [entry for entry in entries if not entry.guard_manager.id_matched_objs]
    if len(shared) >= config.recompile_limit or len(entries) >= config.accumulated_recompile_limit:
        return "limit"
    return "compile"


def is_forced_eager() -> bool:
    return bool(eval_frame._stance.stance == "force_eager")


def _is_module_call(function: object) -> bool:
    return any(function is getattr(torch.nn.Module, name, None) for name in _MODULE_CALLS)


def _mode_of(decorated: types.FunctionType) -> Callable[[], Any] | None:
    """For a function under `@torch.no_grad()` or its like, what makes that context."""
    closure = _closure(decorated)
    factory, autocast = closure.get("ctx_factory"), closure.get("autocast_instance")
    if type(getattr(factory, "__self__", None)).__module__ == "torch.autograd.grad_mode":
        return factory
    return (lambda: copy.copy(autocast)) if isinstance(autocast, torch.autocast) else None


def _holds_entries(function: types.FunctionType) -> bool:
    return bool(eval_frame._debug_get_cache_entry_list(function.__code__))


def _wraps_compiled_code(function: types.FunctionType) -> bool:
    inner: Any = function
    for _ in range(_MAX_WRAPPERS):
        inner = getattr(inner, "__wrapped__", None)
        if not isinstance(inner, types.FunctionType):
            return False
        if _holds_entries(inner) or inner.__code__.co_filename == eval_frame.__file__:
            return True
    return False


def _closure(function: Any) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # Not assigned yet.
            continue
    return values
