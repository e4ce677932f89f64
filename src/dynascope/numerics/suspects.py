"""What may have changed since a cache entry was compiled, each with a way to undo it."""

from __future__ import annotations

import functools
import re
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import torch

from dynascope.capture.guards import static
from dynascope.numerics.code import Node, Site, site_of
from dynascope.numerics.python_lines import OperatorSites, defined_at
from dynascope.numerics.reach import Holder, Items, Scene
from dynascope.numerics.trace import Trace
from dynascope.numerics.whole_call import WholeCall
from dynascope.torch_internals import dispatch

_MOST_EXPERIMENTS = 48
CONSTANTS = (bool, int, float, str)
_HOOKS = re.compile(r"(.*)\._(?:global_)?((?:forward|backward)(?:_pre)?)_hooks")


@dataclass
class Suspect:
    """Something that may have changed since the entry was compiled."""

    text: str
    undone: Callable[[], AbstractContextManager[Any]]
    site: Site | None = None


def suspects_of(call: WholeCall, parted: Sequence[tuple[list[Node], list[Node]]]) -> Iterator[Suspect]:
    scene = call.state.scene
    return islice(
        chain(_overlap(call), _hooks(scene), _attributes(scene, parted), _settings()), _MOST_EXPERIMENTS
    )


@contextmanager
def _holding(changes: Sequence[tuple[Holder, Items]]) -> Iterator[None]:
    """The run that follows ends by putting all holders back."""
    for holder, items in changes:
        assert holder.write
        holder.write(items)
    yield


def _suspect(text: str, changes: Sequence[tuple[Holder, Items]], site: Site | None = None) -> Suspect:
    return Suspect(text, functools.partial(_holding, changes), site)


def _hooks(scene: Scene) -> Iterator[Suspect]:
    tables = [
        (match, *pair) for pair in scene.holders if pair[1] and (match := _HOOKS.fullmatch(pair[0].path))
    ]
    if sum(len(items) for _, _, items in tables) > 1:
        site = defined_at(tables[0][2][0][1])
        together = [
            _suspect(
                f"hooks were added to {tables[0][0][1]} and others", [(h, []) for _, h, _ in tables], site
            )
        ]
    else:
        together = []
    single = [
        _suspect(
            f"the {match[2].replace('_', ' ')} hook {getattr(hook, '__name__', type(hook).__name__)} "
            f"was added to {match[1]}",
            [(holder, [item for item in items if item[0] != key])],
            defined_at(hook),
        )
        for match, holder, items in tables
        for key, hook in items
    ]
    yield from [*single[: _MOST_EXPERIMENTS // 4], *together]


def _attributes(scene: Scene, parted: Sequence[tuple[list[Node], list[Node]]]) -> Iterator[Suspect]:
    swaps = [
        (old, new)
        for olds, news in parted
        for a, b in zip(olds, news, strict=False)
        for old, new in zip(arguments_of(a), arguments_of(b), strict=False)
        if type(old) in CONSTANTS and old != new
    ]
    members = [
        (h, items, at, *item) for h, items in scene.holders if h.write for at, item in enumerate(items)
    ]
    flags = []
    for holder, items, at, key, value in members:

        def setting(old: Any, holder: Holder = holder, items: Items = items, at: int = at) -> Suspect:
            key, new = items[at]
            text = f"{holder.spell(at, key)} is {new!r}, and was {old!r}"
            return _suspect(text, [(holder, [*items[:at], (key, old), *items[at + 1 :]])])

        if type(value) is bool and key != "training" and not str(key).startswith("_"):
            flags.append(setting(not value))
        elif type(value) in (int, float, str):
            yield from map(setting, dict.fromkeys(old for old, new in swaps if _may_be(value, old, new)))
        if not holder.is_container and (hidden := _hidden_by(scene.values.get(holder.path), key)):
            text = f"{holder.spell(at, key)} was set on the object, over {hidden}"
            site = defined_at(value) if isinstance(value, (types.FunctionType, types.MethodType)) else None
            yield _suspect(text, [(holder, [*items[:at], *items[at + 1 :]])], site)
    modes = [
        (h, [(k, not v if k == "training" else v) for k, v in items])
        for h, items, _, key, _ in members
        if key == "training"
    ]
    yield from [_suspect("the modules were switched between train() and eval()", modes)] * bool(modes)
    yield from flags[: _MOST_EXPERIMENTS // 2]


def _may_be(value: Any, old: Any, new: Any) -> bool:
    """A number that has changed may be an input of the fresh graph, and no longer a constant."""
    return bool(type(value) is type(old) and value != old if isinstance(new, torch.fx.Node) else value == new)


def _hidden_by(owner: Any, name: Any) -> str:
    """What an entry of the object's `__dict__` keeps Python from finding."""
    if isinstance(owner, type) or name not in (static.optional(owner, "__dict__") or ()):
        return ""
    for registry in ("module", "parameter", "buffer") if isinstance(owner, torch.nn.Module) else ():
        if name in vars(owner).get(f"_{registry}s", ()):
            return f"the registered {registry}"
    inherited = next((vars(base)[name] for base in type(owner).__mro__ if name in vars(base)), None)
    if isinstance(inherited, types.FunctionType):
        return "its class's method"
    return "" if inherited is None or inherited is vars(owner)[name] else "its class's attribute"


def _overlap(call: WholeCall) -> Iterator[Suspect]:
    @contextmanager
    def apart() -> Iterator[None]:
        call.arguments.are_apart = True
        try:
            yield
        finally:
            call.arguments.are_apart = False

    if call.arguments.share_memory:
        call.eager([trace := Trace(OperatorSites())])
        writes = (site_of(node) for node in trace.graph.nodes if dispatch.is_mutating(node.target))
        yield Suspect("the arguments now share memory", apart, next(writes, None))


def _settings() -> Iterator[Suspect]:
    @contextmanager
    def setting(read: Callable[[], Any], write: Callable[[Any], None], value: Any) -> Iterator[None]:
        before = read()
        write(value)
        try:
            yield
        finally:
            write(before)

    known: list[tuple[str, Callable[[], Any], Callable[[Any], None], Sequence[Any]]] = [
        (
            "the default dtype",
            torch.get_default_dtype,
            torch.set_default_dtype,
            (torch.float32, torch.float64),
        ),
        ("the grad mode", torch.is_grad_enabled, torch._C._set_grad_enabled, (False, True)),
    ]
    for device in ("cpu", "cuda"):
        for name, read, write, values in (
            ("autocast", torch.is_autocast_enabled, torch.set_autocast_enabled, (False, True)),
            (
                "autocast's dtype",
                torch.get_autocast_dtype,
                torch.set_autocast_dtype,
                (torch.bfloat16, torch.float16),
            ),
        ):
            known.append(
                (
                    f"{name} on {device}",
                    functools.partial(read, device),
                    functools.partial(write, device),
                    values,
                )
            )
    for name, get, put, options in known:
        for value in (value for value in options if value != get()):
            yield Suspect(f"{name} is {get()}, and was {value}", functools.partial(setting, get, put, value))


def arguments_of(node: Node) -> list[Any]:
    return dispatch.leaves((node.args, node.kwargs))
