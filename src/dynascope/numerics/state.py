"""Puts back what a call of the user's function changed, so that it can be called again and again."""

from __future__ import annotations

import copy
import functools
import random
import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch

from dynascope.numerics.call import RandomState, copy_all
from dynascope.numerics.reach import STATEFUL, Scene
from dynascope.text.signals import raise_if_signalled
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import Lens, Tensor

_MOST_SPARE_BYTES = 2**30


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
        self._random: list[Callable[[], None]] = [
            RandomState().restore,
            functools.partial(random.setstate, random.getstate()),
        ]
        if numpy := sys.modules.get("numpy"):
            self._random.append(functools.partial(numpy.random.set_state, numpy.random.get_state()))
        self.scene = Scene(roots)
        self._gradients: dict[int, tuple[Tensor, Tensor | None]] = {}
        self._contents: dict[int, tuple[Any, Any]] = {}  # A storage and its copy.
        self._versions: dict[int, Any] = {}
        self._new: set[int] = set()
        self._spares: list[_Spare] = []
        room = _MOST_SPARE_BYTES
        for tensor in {id(t): t for t in self.scene.tensors().values()}.values():
            self._note_gradient(tensor)
            # No lens sees a compiled or a timed call, and only those may do what happens every few steps.
            if (
                dispatch.is_plain(tensor)
                and not tensor.is_inference()
                and tensor.untyped_storage().nbytes() <= room
            ):
                room -= tensor.untyped_storage().nbytes()
                self._spares.append(_Spare(tensor))

    def _note_gradient(self, tensor: Tensor) -> None:
        if tensor.requires_grad and tensor.is_leaf:
            self._gradients.setdefault(id(tensor), (tensor, tensor.grad))

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        inputs = {dispatch.storage_id(t): t for t in dispatch.tensors((args, kwargs)) if dispatch.is_plain(t)}
        for key in inputs.keys() - self._new:
            self._note_gradient(inputs[key])
        for tensor in filter(dispatch.is_plain, dispatch.written_by(op, args, kwargs)):
            key = dispatch.storage_id(tensor)
            if key not in self._new and key not in self._contents:
                self._contents[key] = tensor.untyped_storage(), tensor.untyped_storage().clone()
                self._versions[key] = dispatch.keeping_version(tensor)
        result = dispatch.foreign(op, *args, **kwargs)
        made = {dispatch.storage_id(t) for t in dispatch.tensors(result) if dispatch.is_plain(t)}
        self._new |= made - inputs.keys()
        return result

    def restores(self, tensor: Tensor) -> bool:
        return dispatch.storage_id(tensor) in self._contents

    def restore(self) -> None:
        self._new.clear()
        for storage, saved in self._contents.values():
            _refill(storage, saved)
        for keeper in self._versions.values():
            with keeper:
                pass
        for spare in list(filter(_Spare.is_needed, self._spares)):  # Views share one version.
            spare.restore()
        for tensor, gradient in self._gradients.values():
            tensor.grad = gradient
        self.scene.restore()
        for restore in self._random:
            restore()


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


def _refill(storage: Any, saved: Any) -> None:
    if storage.nbytes() != saved.nbytes():
        storage.resize_(saved.nbytes())
    storage.copy_(saved)
