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

from dynascope.capture.guards import static
from dynascope.capture.guards.check import Outcome, check
from dynascope.capture.guards.static import Unread, is_a, is_exactly, optional
from dynascope.capture.guards.values import type_name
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
    def dynamic(self) -> bool | None:
        """What torch.compile was given."""
        dynamic = optional(_closure(self.wrapper).get("self"), "_dynamic") if self.wrapper else None
        return dynamic if type(dynamic) is bool else None

    @property
    def name(self) -> str:
        wrapped = getattr(self.function, "__wrapped__", None)
        if is_exactly(wrapped, types.MethodType) and _is_module_call(optional(wrapped, "__func__")):
            wrapped = optional(wrapped, "__self__")
        return type_name(type(wrapped)) if is_a(wrapped, torch.nn.Module) else self.function.__qualname__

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

    def check(self, entry: Any, scope: dict[str, object]) -> Outcome:
        """Whether the entry would be taken, or why not."""
        with ExitStack() as stack:
            for mode in self.modes:
                stack.enter_context(mode())
            outcome = check(entry, self.function.__code__, scope)
        context = _closure(self.wrapper).get("self") if self.wrapper else None
        backend = getattr(context, "callback", None)
        if outcome.failures or not backend or not hasattr(entry, "backend") or eval_frame._stance.backend:
            return outcome
        while (inner := optional(backend, "_torchdynamo_orig_backend")) is not None:
            backend = inner
        try:
            if _is_same_backend(entry.backend, backend):
                return outcome
        except Unread:
            return outcome._replace(unread=(*outcome.unread, "whether the backends are equal"))
        return Outcome([GuardFailure("BACKEND_MATCH", str(entry.compile_id), "backend")])


def resolve(obj: object) -> Target:
    """Unwrap a function, method, partial or module, compiled or not. Raises TypeError for anything else."""
    args: tuple[object, ...] = ()
    kwargs: dict[str, object] = {}
    wrapper, modes, caveats = None, list[Callable[[], Any]](), list[str]()
    target: Any = obj
    for _ in range(_MAX_WRAPPERS):
        if is_a(target, eval_frame.OptimizedModule):
            target = optional(target, "_forward") or optional(target, "forward")
        elif is_a(target, torch.nn.Module):
            target = optional(target, "_compiled_call_impl") or _bound_call(target)
        elif is_a(target, functools.partial):
            target, first, keywords = (optional(target, name) for name in ("func", "args", "keywords"))
            args, kwargs = (*first, *args), {**keywords, **kwargs}
        elif is_exactly(target, types.MethodType):
            owner = target.__self__
            if is_a(owner, torch.nn.Module) and _is_module_call(target.__func__):
                if optional(owner, "_forward_pre_hooks"):
                    caveats.append(
                        "The module's forward pre-hooks were not run; they may change the arguments."
                    )
                target = optional(owner, "forward")
            else:
                target, args = target.__func__, (owner, *args)
        elif is_exactly(target, types.FunctionType):
            if target.__code__.co_filename == eval_frame.__file__ and "fn" in target.__code__.co_freevars:
                wrapper, target = target, _closure(target)["fn"]
            elif _holds_entries(target) or not _wraps_compiled_code(target):
                return Target(target, args, kwargs, wrapper, modes, caveats)
            elif mode := _mode_of(target):
                modes.append(mode)
                target = target.__wrapped__
            else:
                decorator = target.__code__.co_name
                caveats.append(f"The decorator {decorator} was not run; it may change arguments or settings.")
                target = target.__wrapped__
        elif (target := _bound_call(target)) is None:
            break
    raise TypeError(f"expected a Python function, method or nn.Module, not {type_name(type(obj))}")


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


def _bound_call(target: object) -> types.MethodType | None:
    call = static.lookup(type(target), "__call__")
    return types.MethodType(call, target) if is_exactly(call, types.FunctionType) else None


def _is_same_backend(a: Any, b: Any) -> bool:
    """`a == b`. torch's wrappers compare what they were given, which may have an `__eq__` of the user's."""
    if a is b:
        return True
    for backend in (a, b):
        is_wrapper = static.home(type(backend)) == "torch"
        if not static.compares_safely(vars(backend) if is_wrapper else backend):
            raise Unread
    return bool(a == b)


def _is_module_call(function: object) -> bool:
    return any(function is getattr(torch.nn.Module, name, None) for name in _MODULE_CALLS)


def _mode_of(decorated: types.FunctionType) -> Callable[[], Any] | None:
    """For a function under `@torch.no_grad()` or its like, what makes that context."""
    closure = _closure(decorated)
    factory, autocast = closure.get("ctx_factory"), closure.get("autocast_instance")
    if static.home(type(optional(factory, "__self__"))) == "torch.autograd.grad_mode":
        return factory
    is_torchs = is_a(autocast, torch.autocast) and static.is_from(type(autocast), "torch")
    return (lambda: copy.copy(autocast)) if is_torchs else None


def _holds_entries(function: types.FunctionType) -> bool:
    return bool(eval_frame._debug_get_cache_entry_list(function.__code__))


def _wraps_compiled_code(function: types.FunctionType) -> bool:
    inner: Any = function
    for _ in range(_MAX_WRAPPERS):
        inner = getattr(inner, "__wrapped__", None)
        if not is_exactly(inner, types.FunctionType):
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
