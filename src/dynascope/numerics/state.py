"""Puts back what a call of the user's function changed, so that it can be called again and again."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from dynascope.numerics.call import RandomState, copy_all
from dynascope.numerics.generators import generator_in
from dynascope.numerics.reach import STATEFUL, Scene
from dynascope.text.signals import raise_if_signalled
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import Lens, Tensor

_MOST_SPARE_BYTES = 2**30
_LARGEST_ARRAY_BYTES = 2**26


class Arguments:
    """Hands out fresh copies of a call's tensors, and of the objects that hold some, such as caches."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._tree = args, kwargs
        leaves = dispatch.leaves(self._tree)
        self._tensors = list({id(t): t for t in dispatch.tensors(leaves) if dispatch.is_plain(t)}.values())
        self._tensors = [t for t in self._tensors if not isinstance(t, torch.nn.Parameter)]
        self.are_apart = False  # Whether the copies are to share no memory.
        self._kept = {id(leaf): leaf for leaf in leaves if not _holds_tensors(leaf)}

    @property
    def share_memory(self) -> bool:
        return len(set(map(dispatch.storage_id, self._tensors))) < len(self._tensors)

    def fresh(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        copies = dict(self._kept)
        groups = [[tensor] for tensor in self._tensors] if self.are_apart else [self._tensors]
        for tensor, made in zip(self._tensors, (t for group in groups for t in copy_all(group)), strict=True):
            made.requires_grad_(tensor.requires_grad)
            if tensor.is_leaf and tensor.grad is not None:
                made.grad = tensor.grad.detach().clone()
            vars(made).update(vars(tensor))  # Such as the marks of `mark_dynamic`.
            copies[id(tensor)] = made if tensor.is_leaf else made.clone()
        return copy.deepcopy(self._tree, copies)


def _holds_tensors(value: object) -> bool:
    """Copying any other object would only change its identity, which guards check."""
    if isinstance(value, (torch.Tensor, *STATEFUL)) or callable(value):
        return False
    copies: dict[int, Any] = {}
    try:
        copy.deepcopy(value, copies)
    except Exception as error:  # It is then used as it is, and `State` undoes changes to its tensors.
        raise_if_signalled(error)
        return False
    made = copies.values()
    return any(isinstance(v, torch.Tensor) for v in made) and not any(isinstance(v, STATEFUL) for v in made)


class State(Lens):
    """Notes, as a lens, each older tensor that a call changes in place. `restore` undoes it all."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        """The Python objects that `roots` lead to are restored as well."""
        super().__init__()
        self.scene = Scene(roots)
        for path, tensor in self.scene.tensors().items():
            if torch.nn.parameter.is_lazy(tensor):
                raise ValueError(f"{path} belongs to a lazy module that has not run yet: call it once first")
        self._undoings: list[Callable[[], object]] = [
            RandomState().restore,
            functools.partial(torch._C._set_grad_enabled, torch.is_grad_enabled()),
            functools.partial(torch.set_default_dtype, torch.get_default_dtype()),
            # A weight that an earlier call has cast would tie this call's gradient to that one's graph.
            torch.clear_autocast_cache,
        ]
        if numpy := sys.modules.get("numpy"):
            self._undoings += _undoing(numpy.random)
        for value in {id(each): each for each in self.scene.values.values()}.values():
            self._undoings += _undoing(value)
        torch.clear_autocast_cache()
        self.refusal = ""
        self._tied = {  # Autograd has no way to give these their history back.
            dispatch.storage_id(tensor): path
            for path, tensor in self.scene.tensors().items()
            if dispatch.is_plain(tensor) and (tensor._is_view() or not dispatch.is_leaf(tensor))
        }
        self._headers: dict[int, _Header] = {}
        self._contents: dict[int, tuple[Any, Any]] = {}  # A storage and its copy.
        self._versions: dict[int, Any] = {}
        self._new: set[int] = set()
        self._spares: list[_Spare] = []
        room = _MOST_SPARE_BYTES
        for tensor in {id(t): t for t in self.scene.tensors().values()}.values():
            self._note(tensor)
            # No lens sees a compiled or a timed call, and only those may do what happens every few steps.
            if (
                dispatch.is_plain(tensor)
                and not tensor.is_inference()
                and tensor.untyped_storage().nbytes() <= room
            ):
                room -= tensor.untyped_storage().nbytes()
                self._spares.append(_Spare(tensor))

    def _note(self, tensor: Tensor) -> None:
        if id(tensor) not in self._headers:
            self._headers[id(tensor)] = _Header(tensor)

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        inputs = {dispatch.storage_id(t): t for t in dispatch.tensors((args, kwargs)) if dispatch.is_plain(t)}
        for key in inputs.keys() - self._new:
            if inputs[key].requires_grad and dispatch.is_leaf(inputs[key]):
                self._note(inputs[key])
        for tensor in filter(dispatch.is_plain, dispatch.written_by(op, args, kwargs)):
            key = dispatch.storage_id(tensor)
            if key in self._tied and _is_recorded(args, kwargs):
                self.refusal = (
                    f"the call writes to {self._tied[key]} in place while autograd records, which cannot be "
                    "undone: compare it under torch.no_grad(), or pass that tensor as an argument"
                )
                raise ValueError(self.refusal)
            if key not in self._new and key not in self._contents:
                self._keep(tensor, tensor.untyped_storage().clone())
        # A custom operator may write to any argument, and leave its version alone.
        doubted = inputs.keys() - self._new - self._contents.keys() if dispatch.is_custom(op) else ()
        copies = {key: inputs[key].untyped_storage().clone() for key in doubted}
        try:
            result = dispatch.foreign(op, *args, **kwargs)
        finally:
            for key, saved in copies.items():
                if not torch.equal(_bytes(saved), _bytes(inputs[key].untyped_storage())):
                    self._keep(inputs[key], saved)
        made = {dispatch.storage_id(t) for t in dispatch.tensors(result) if dispatch.is_plain(t)}
        self._new |= made - inputs.keys()
        return result

    def _keep(self, tensor: Tensor, saved: Any) -> None:
        self._note(tensor)
        self._contents[key := dispatch.storage_id(tensor)] = tensor.untyped_storage(), saved
        self._versions[key] = dispatch.keeping_version(tensor)

    def restores(self, tensor: Tensor) -> bool:
        header = self._headers.get(id(tensor))
        return dispatch.storage_id(tensor) in self._contents or bool(header and header.has_moved())

    def as_it_was(self, tensor: Tensor) -> Tensor:
        """What shows the numbers that a tensor of the scene had, whenever all has been restored."""
        alias = self._headers[id(tensor)].alias
        return dispatch.local(tensor).detach() if alias is None else alias

    def restore(self) -> None:
        self._new.clear()
        for header in self._headers.values():  # First, since a storage may be about to shrink.
            header.restore()
        for storage, saved in self._contents.values():
            _refill(storage, saved)
        for keeper in self._versions.values():
            with keeper:
                pass
        for spare in list(filter(_Spare.is_needed, self._spares)):  # Views share one version.
            spare.restore()
        for header in self._headers.values():
            header.restore_gradient()
        self.scene.restore()
        for undo in self._undoings:
            undo()


def _is_recorded(args: Any, kwargs: dict[str, Any]) -> bool:
    return torch.is_grad_enabled() and any(t.requires_grad for t in dispatch.tensors((args, kwargs)))


def _undoing(value: Any) -> Iterator[Callable[[], object]]:
    """For a generator of random numbers or an array, whose state no holder shows."""
    numpy = sys.modules.get("numpy")
    if generator := generator_in(value):
        yield generator.undoing()
    elif (
        numpy
        and type(value) is numpy.ndarray
        and value.flags.writeable
        and value.nbytes <= _LARGEST_ARRAY_BYTES
    ):
        yield functools.partial(numpy.copyto, value, value.copy())


class _Header:
    """All of a tensor but its numbers. `resize_` and an assignment to `.data` point it elsewhere."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._requires_grad = tensor, tensor.requires_grad
        self._is_leaf = dispatch.is_leaf(tensor)
        self._gradient = tensor.grad if self._holds_gradient() else None
        self._hooks = {key for table in dispatch.hook_tables(tensor) for key in table}
        self._sparse = (dispatch.version(tensor), tensor.detach().clone()) if tensor.is_sparse else None
        self.alias = tensor.data if dispatch.is_plain(tensor) else None

    def _holds_gradient(self) -> bool:
        return dispatch.is_leaf(self._tensor) or bool(self._tensor.retains_grad)

    def has_moved(self) -> bool:
        return self.alias is not None and dispatch.identity(self.alias) != dispatch.identity(self._tensor)

    def restore(self) -> None:
        if self.has_moved():
            self._tensor.data = self.alias
        for table in dispatch.hook_tables(self._tensor):
            for key in table.keys() - self._hooks:
                del table[key]
        if self._sparse and dispatch.version(self._tensor) != self._sparse[0]:  # It has no storage to copy.
            with torch.no_grad():
                self._tensor.copy_(self._sparse[1])
            self._sparse = dispatch.version(self._tensor), self._sparse[1]
        if self._is_leaf and self._tensor.requires_grad != self._requires_grad:
            if not self._tensor._is_view():
                self._tensor.detach_()  # Adding an activation to a buffer ties it to that call's graph.
            if dispatch.is_leaf(self._tensor):
                self._tensor.requires_grad_(self._requires_grad)

    def restore_gradient(self) -> None:
        if self._holds_gradient() and self._tensor.grad is not self._gradient:
            self._tensor.grad = self._gradient


class _Spare:
    """A copy of a tensor's memory, put back only if its version shows a change."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._version = tensor, dispatch.version(tensor)
        self._storage, self._saved = tensor.untyped_storage(), tensor.untyped_storage().clone()
        self._keeper = dispatch.keeping_version(tensor)

    def is_needed(self) -> bool:
        return dispatch.version(self._tensor) != self._version

    def restore(self) -> None:
        with self._keeper:
            _refill(self._storage, self._saved)


def _bytes(storage: Any) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _refill(storage: Any, saved: Any) -> None:
    if storage.nbytes() != saved.nbytes():
        storage.resize_(saved.nbytes())
    storage.copy_(saved)
