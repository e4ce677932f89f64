"""One real call of a graph, kept so that it can be run again on copies."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from dynascope.numerics import Incomparable
from dynascope.numerics.code import Route, cursor
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import Lens, Tensor, extent, foreign

Results = dict[str, Tensor]
"""What a run produced, by a name fit for a sentence: "output 0", "the gradient of x"."""

_ALIGNMENT = 64  # Elements. Kernels may count on an input being aligned as it was.


@dataclass(frozen=True)
class Modes:
    """The thread's settings that decide what an operator computes."""

    grad: bool = False
    inference: bool = False
    autocast: tuple[tuple[str, bool, Any], ...] = ()  # Type of device, whether it is on, dtype.

    @classmethod
    def now(cls) -> Modes:
        autocast = tuple((d, torch.is_autocast_enabled(d), torch.get_autocast_dtype(d)) for d in _kinds())
        return cls(torch.is_grad_enabled(), torch.is_inference_mode_enabled(), autocast)

    @contextmanager
    def applied(self) -> Iterator[None]:
        # Not `torch.autocast`: leaving that can empty the job's cache of cast weights.
        outer, cached = Modes.now(), torch.is_autocast_cache_enabled()
        try:
            with torch.inference_mode(self.inference), torch.set_grad_enabled(self.grad):
                torch.set_autocast_cache_enabled(False)
                _set_autocast(self.autocast or [(d, False, dtype) for d, _, dtype in outer.autocast])
                yield
        finally:
            _set_autocast(outer.autocast)
            torch.set_autocast_cache_enabled(cached)


def _kinds() -> list[str]:
    accelerator = torch.accelerator.current_accelerator()
    return ["cpu"] if accelerator is None else ["cpu", accelerator.type]


def _set_autocast(settings: Sequence[tuple[str, bool, Any]]) -> None:
    for kind, enabled, dtype in settings:
        torch.set_autocast_enabled(kind, enabled)
        torch.set_autocast_dtype(kind, dtype)


class RandomState:
    """The default generators of the CPU and of each device of the accelerator in use."""

    def __init__(self) -> None:
        self._states: list[tuple[Any, tuple[int, ...], Tensor]] = [(torch, (), torch.get_rng_state())]
        for kind in _kinds()[1:]:
            module = torch.get_device_module(kind)
            if getattr(module, "is_initialized", module.is_available)():
                self._states += [
                    (module, (n,), module.get_rng_state(n)) for n in range(module.device_count())
                ]

    def __eq__(self, other: object) -> bool:
        pairs = zip(self._states, getattr(other, "_states", ()), strict=False)
        return isinstance(other, RandomState) and all(torch.equal(a[2], b[2]) for a, b in pairs)

    def is_current(self) -> bool:
        return self == RandomState()

    def restore(self) -> None:
        for module, device, state in self._states:
            module.set_rng_state(state, *device)


def require_memory(value: Any, name: str) -> None:
    """Reading a tensor whose storage was resized to nothing kills the process."""
    if isinstance(value, torch.Tensor) and dispatch.is_freed(value):
        if dispatch.local(value).untyped_storage().nbytes():
            raise Incomparable(f"{name} reaches past the end of its memory")
        raise Incomparable(f"the memory of {name} has been freed, as FSDP does with weights after their use")


def copy_all(values: Sequence[Any], *, wide: bool = False) -> list[Any]:
    """Copies with the same strides, which share memory where the originals do. `wide` makes them float64."""
    groups: dict[int, list[int]] = {}
    for index, value in enumerate(values):
        if isinstance(value, torch.Tensor):
            require_memory(value, "a tensor")
            groups.setdefault(dispatch.storage_id(value), []).append(index)
    copies = list(values)
    for group in groups.values():
        views = [dispatch.local(values[index]).detach().resolve_conj().resolve_neg() for index in group]
        shared = len({(view.dtype, dispatch.storage_id(view)) for view in views}) == 1
        if shared and (base := _common_base([values[index] for index in group])) is not None:
            root = _copy_views([base.detach()], wide)[0]
            made = [
                root if values[index] is base else root.as_strided(*_layout(values[index])) for index in group
            ]
        else:
            made = _copy_views(views, wide) if shared else [_copy_views([view], wide)[0] for view in views]
        for index, copy in zip(group, made, strict=True):
            copies[index] = dispatch.like(copy, values[index])
    return copies


def _common_base(aliases: list[Tensor]) -> Tensor | None:
    """AOTAutograd makes its results from the base of inputs that alias, so the base's shape counts."""
    if not aliases[1:] or any(t.requires_grad or t.is_conj() or not dispatch.is_plain(t) for t in aliases):
        return None
    base, *others = (tensor if tensor._base is None else tensor._base for tensor in aliases)
    is_fit = (
        base.dtype == aliases[0].dtype and extent(base) * base.itemsize == base.untyped_storage().nbytes()
    )
    is_small = extent(base) <= max(2**18, 4 * sum(map(extent, aliases)))
    return base if is_fit and is_small and all(other is base for other in others) else None


def _copy_views(views: list[Tensor], wide: bool) -> list[Tensor]:
    start = min(view.storage_offset() for view in views)
    end = max(view.storage_offset() + extent(view) for view in views)
    # A graph may name a storage offset, so keep it, unless this is a batch cut from a large data set.
    start = start - start % _ALIGNMENT if start > max(end - start, 2**18) else 0
    flat = views[0].as_strided([end - start], [1], start) if any(map(extent, views)) else views[0].flatten()
    flat = flat.to(widened(flat.dtype) if wide else flat.dtype, copy=True)
    copies = [flat.as_strided(v.shape, v.stride(), v.storage_offset() - start) for v in views]
    return copies if copies[1:] else [copies[0].detach()]  # AOTAutograd looks for the base of aliases.


def _layout(tensor: Tensor) -> tuple[Any, Any, int]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def widened(dtype: Any) -> Any:
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else dtype


def same(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors hold the same numbers, NaN included."""
    a, b = dispatch.local(a), dispatch.local(b)
    if a.shape != b.shape:
        return False
    a = a.to(b.dtype)
    return bool(torch.equal(a, b) or ((a == b) | ((a != a) & (b != b))).all())


@dataclass
class Call:
    inputs: list[Any]  # As they were before the call. No run is given these themselves.
    names: list[str]
    modes: Modes = field(default_factory=Modes)
    random_state: RandomState | None = None  # As it was before the call, if the call drew from it.
    needs_grad: dict[int, bool] = field(default_factory=dict)  # By input: whether it is a leaf.
    tangents: dict[int, Tensor] = field(default_factory=dict)  # By output. With any, backward is run.
    backward_modes: Modes = field(default_factory=Modes)
    written: set[int] = field(default_factory=set)  # Inputs that some run has changed.
    held: Sequence[Tensor] = ()  # The graph's own tensors, such as an optimizer's. They are the last inputs.
    lists: dict[int, int] = field(
        default_factory=dict
    )  # The length of each argument that is a list of inputs.
    is_distributed: bool = False  # Whether the graph works on DTensors.
    fence: Callable[[], Lens] | None = None  # Keeps the graph's custom operators from changing the job.
    placements: dict[str, str] = field(default_factory=dict)  # Of the results that are DTensors.

    def run(
        self,
        function: Callable[..., Any],
        lenses: Sequence[Lens] = (),
        *,
        wide: bool = False,
        route: Route | None = None,
        backward: bool = True,
    ) -> Results:
        """The outputs and changed inputs of `function` on fresh copies; given tangents, the gradients."""
        outputs, args = self.replay(function, lenses, wide=wide, route=route, backward=backward)
        return outputs if isinstance(outputs, dict) else self.results(outputs, args)

    def replay(
        self,
        function: Callable[..., Any],
        lenses: Sequence[Lens] = (),
        *,
        wide: bool = False,
        route: Route | None = None,
        backward: bool = False,
    ) -> tuple[Any, list[Any]]:
        """The outputs as `function` gave them, or else the gradients, and the copies that it was given."""
        lenses = [*lenses, _Alone()] if self.is_distributed else lenses
        lenses = [self.fence(), *lenses] if self.fence else lenses
        with dispatch.private_autograd(), cursor.replaying(route):
            with Modes(grad=True).applied():
                args = copy_all(self.inputs, wide=wide)
                roots = {index: args[index].requires_grad_() for index in self.needs_grad}
                for index in roots:
                    is_dense = args[index].numel() <= extent(args[index])
                    if not self.needs_grad[index] and is_dense and not dispatch.is_distributed(args[index]):
                        # A graph may change its input in place, which autograd forbids for a leaf.
                        args[index] = copy_all([args[index]])[0].copy_(args[index])
            versions = {i: dispatch.version(a) for i, a in enumerate(args) if isinstance(a, torch.Tensor)}
            if self.random_state:
                self.random_state.restore()
            given = len(args) - len(self.held)
            with ExitStack() as stack:
                for tensor, copy in zip(self.held, args[given:], strict=True):
                    stack.enter_context(_showing(tensor, copy))
                for lens in lenses:
                    stack.enter_context(lens)
                with self.modes.applied():
                    outputs = dispatch.leaves(foreign(function, *self._nested(args[:given])))
                if self.tangents and backward:
                    return self._gradients(outputs, roots), args
            # The graph's own tensors show their own memory again.
            copies = {id(tensor): copy for tensor, copy in zip(self.held, args[given:], strict=True)}
            outputs = [copies.get(id(output), output) for output in outputs]
        self.written.update(i for i, before in versions.items() if dispatch.version(args[i]) != before)
        self.notice_changes(args)
        return outputs, args

    def _nested(self, inputs: list[Any]) -> list[Any]:
        for position, length in sorted(self.lists.items()):
            inputs[position : position + length] = [inputs[position : position + length]]
        return inputs

    def notice_changes(self, args: Sequence[Any]) -> None:
        for index, (after, before) in enumerate(zip(args, self.inputs, strict=True)):
            is_unknown = isinstance(after, torch.Tensor) and index not in self.written
            if is_unknown and (dispatch.is_freed(after) or not same(before, after)):
                self.written.add(index)

    def results(self, outputs: Sequence[Any], args: Sequence[Any]) -> Results:
        found = {f"output {i}": output for i, output in enumerate(outputs)}
        found |= {self._label(index): args[index] for index in sorted(self.written)}
        for label, value in found.items():
            require_memory(value, label)
        return self._plain(found)

    def _plain(self, values: dict[str, Any]) -> Results:
        for label, value in values.items():
            placements = str(value.placements) if dispatch.is_distributed(value) else ""
            if placements and self.placements.setdefault(label, placements) != placements:
                raise Incomparable(f"{label} is placed in another way than in eager")
        return {label: tensor for label, value in values.items() if (tensor := _as_tensor(value)) is not None}

    def unchanged(self) -> Results:
        """What stands for an input that one run changed and another did not."""
        return {self._label(index): dispatch.local(self.inputs[index]) for index in self.written}

    def index_of(self, label: str) -> int:
        """Where a result stands in the list of the outputs followed by the inputs."""
        if label.startswith("output "):
            return int(label.split()[1])
        return [self._label(i) for i in range(len(self.inputs))].index(label) - len(self.inputs)

    def _label(self, index: int) -> str:
        return f"the new value of {self.names[index]}"

    def _gradients(self, outputs: list[Any], roots: dict[int, Tensor]) -> Results:
        pairs = [(outputs[i], tangent) for i, tangent in self.tangents.items() if outputs[i].requires_grad]
        if not pairs or not roots:
            raise Incomparable("the graph holds its parameters itself, so it has no gradient of an input")
        with self.backward_modes.applied():
            gradients = foreign(
                torch.autograd.grad,
                [output for output, _ in pairs],
                list(roots.values()),
                [tangent.to(output.dtype, copy=True) for output, tangent in pairs],
                allow_unused=True,
            )
        named = zip(
            (f"the gradient of {self.names[i]}" for i in roots), roots.values(), gradients, strict=True
        )
        return self._plain({label: torch.zeros_like(root) if g is None else g for label, root, g in named})


class _Alone(Lens):
    """DTensor communicates as it sees fit, and the other ranks may not be replaying this call."""

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if dispatch.is_collective(op):
            raise Incomparable(f"running {op} again would be noticed by the other ranks")
        return foreign(op, *args, **kwargs)


@contextmanager
def _showing(tensor: Tensor, copy: Tensor) -> Iterator[None]:
    """Points a tensor that cannot be passed in at a copy of its memory."""
    own = tensor.data
    with dispatch.keeping_version(tensor):
        try:
            tensor.data = copy.detach()
            yield
        finally:
            with dispatch.unobserved():
                tensor.data = own


def _as_tensor(value: Any) -> Tensor | None:
    if isinstance(value := dispatch.local(value), torch.Tensor):
        return value.detach() if value.layout == torch.strided else value.detach().to_dense()
    return torch.tensor(value) if isinstance(value, (bool, int, float)) else None
