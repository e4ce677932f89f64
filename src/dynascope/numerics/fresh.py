"""Compiles a function afresh beside the user's own compilations, and takes that back afterwards."""

from __future__ import annotations

import copy
import inspect
import threading
import types
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._dynamo import config, convert_frame, eval_frame, guards, pgo
from torch._dynamo.types import ConvertFrameReturn

from dynascope.capture.fx.graphs import captured_module_behind
from dynascope.capture.guards import static
from dynascope.capture.guards.recompiles import RETIRED
from dynascope.torch_internals import hooks, patching
from dynascope.torch_internals.hiding import hide_our_code

_GUARD_EVENT = "TorchDynamo Cache Lookup"


class _Backend:
    """Equal to no other, so that Dynamo takes none of the cache entries that it already has."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner
        self.__name__ = getattr(inner, "compiler_name", None) or getattr(inner, "__name__", "backend")

    def __call__(self, gm: Any, example_inputs: Any, **kwargs: Any) -> Any:
        return self._inner(gm, example_inputs, **kwargs)


def uncompiled(function: Any) -> tuple[Any, Any]:
    """What torch.compile was given, and its context. For anything else: the object itself, and None."""
    if isinstance(function, eval_frame.OptimizedModule):
        return function._orig_mod, function.dynamo_ctx
    if isinstance(function, torch.nn.Module) and function._compiled_call_impl:
        return uncompiled(function._compiled_call_impl)
    if isinstance(function, types.MethodType):
        inner, context = uncompiled(function.__func__)
        return types.MethodType(inner, function.__self__), context
    if inspect.isfunction(function) and function.__code__.co_filename == eval_frame.__file__:
        context = inspect.getclosurevars(function).nonlocals.get("self")
        if isinstance(context, eval_frame.OptimizeContext):
            return function._torchdynamo_orig_callable, context  # type: ignore[attr-defined]
    return function, None


@contextmanager
def compiled_afresh(function: Any, context: Any) -> Iterator[Callable[..., Any]]:
    """`function` compiled with the backend of `context`, or with the default."""
    backend = context.callback if context else torch._TorchCompileInductorWrapper(None, None, None)
    for link in ("_torchdynamo_orig_backend", "_torchdynamo_orig_callable"):
        while hasattr(backend, link):
            backend = getattr(backend, link)
    known, shapes = {key for key, _, _ in _entries()}, pgo._CODE_STATE
    # Dynamo would remember these shapes, and make them dynamic when the job calls with others.
    pgo._CODE_STATE = copy.deepcopy(shapes)
    limits = {name: 2 * getattr(config, name) for name in ("recompile_limit", "accumulated_recompile_limit")}
    try:
        with config.patch(limits):
            yield torch.compile(
                function, backend=_Backend(backend), dynamic=getattr(context, "_dynamic", None)
            )
    finally:
        pgo._CODE_STATE = shapes
        _forget_all_but(known)


@contextmanager
def without_compiling() -> Iterator[list[str]]:
    """On this thread, a frame takes its cache entry if one fits, and otherwise runs eagerly.

    Gives the names of the frames that would have been compiled.
    """
    thread, missed = threading.get_ident(), []

    def decline(call: patching.Call) -> None:
        missed.append(call["frame"].f_code.co_name)
        call.answer(ConvertFrameReturn(apply_to_code=False))

    def excuse(call: patching.Call) -> Iterator[None]:
        yield
        call.result = call.result or int(call.args[0] < 0)  # Newer torch raises if `fullgraph` ran no frame.

    def applies() -> bool:
        return threading.get_ident() == thread

    hide_our_code()
    with (
        patching.patch(hooks.HANDLE_FRAME, decline, applies),
        patching.patch(hooks.FULLGRAPH_COUNT, excuse, applies),
    ):
        yield missed


def latest_entries() -> dict[types.CodeType, Any]:
    """Each frame's most recently used."""
    return {code: entry for _, code, entry in reversed(list(_entries()))}


def graph_pairs(before: dict[types.CodeType, Any]) -> list[tuple[Any, Any]]:
    """The captured graph of each entry in `before`, with that of its frame's newer entry."""
    newer = [(before[code], entry) for code, entry in latest_entries().items() if code in before]
    pairs = ((_captured(old), _captured(new)) for old, new in newer if old.compile_id != new.compile_id)
    return [(old, new) for old, new in pairs if old is not None and new is not None]


def _captured(entry: Any) -> Any:
    scope = (getattr(entry.guard_manager, "global_scope", None) or {}).get("G", {})
    names = (name for name in getattr(entry.code, "co_names", ()) if name.startswith("__compiled_fn"))
    compiled = scope.get(next(names, ""))
    while compiled is not None and (module := captured_module_behind(compiled)) is None:
        compiled = static.optional(compiled, "__wrapped__")
    return None if compiled is None else module


def _entries() -> Iterator[tuple[tuple[int, str], types.CodeType, Any]]:
    for code in filter(None, [reference() for reference in convert_frame.input_codes.seen]):
        for entry in eval_frame._debug_get_cache_entry_list(code):
            yield (id(code), str(entry.compile_id)), code, entry


def _forget_all_but(known: set[tuple[int, str]]) -> None:
    shared = {code_id for code_id, _ in known}
    ours = [(code, entry) for key, code, entry in _entries() if key not in known]
    for code, entry in ours:
        if id(code) in shared:
            _retire(entry)
    for code in [code for code, _ in ours if id(code) not in shared]:
        eval_frame.reset_code(code)


def _retire(entry: Any) -> None:
    """Torch cannot remove one entry. One that belongs to another object is at least not counted."""
    deleted = guards.DeletedGuardManagerWrapper(RETIRED)
    deleted.id_matched_objs = {"": weakref.ref(_Backend)}
    if hasattr(guards, "_invalidate_cache_entry"):
        guards._invalidate_cache_entry(entry.guard_manager, deleted)
    elif (state := getattr(entry.guard_manager, "extra_state", None)) is not None:
        state.invalidate(entry, deleted)


def guard_seconds(run: Callable[[], object]) -> float | None:
    """The time that one `run` spends finding its cache entries. None if a profiler is already at work."""
    if torch.autograd.profiler._is_profiler_enabled:
        return None
    with torch.autograd.profiler_legacy.profile() as profile:
        run()
    times = [event.time_range.elapsed_us() for event in profile.function_events if event.name == _GUARD_EVENT]
    return sum(times) / 1e6 if times else None
