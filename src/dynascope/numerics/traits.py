"""What a caller can tell of a result besides its numbers: its strides, `requires_grad` and shared memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import Tensor

Span = tuple[int, int, int]
"""A storage, and the first and last of its bytes that a tensor reaches."""


@dataclass(frozen=True)
class Traits:
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    requires_grad: bool
    inputs: tuple[str, ...]  # This and the next are those that it shares memory with.
    outputs: tuple[str, ...]

    @property
    def layout(self) -> list[int]:
        """The strides that make any difference."""
        return [
            step for size, step in zip(self.shape, self.stride, strict=True) if size > 1 and all(self.shape)
        ]


@dataclass(frozen=True)
class Difference:
    kind: str  # As in `Finding`.
    label: str
    description: str
    risk: str
    lesser: bool = False
    is_shared: bool = False  # Whether it is the compiled result that shares memory.


def _span(tensor: Tensor) -> Span:
    start = tensor.storage_offset() * tensor.itemsize
    return dispatch.storage_id(tensor), start, start + dispatch.extent(tensor) * tensor.itemsize


def _spans(values: Mapping[str, Any]) -> dict[str, Span]:
    tensors = ((name, dispatch.local(value)) for name, value in values.items() if torch.is_tensor(value))
    return {name: _span(tensor) for name, tensor in tensors if dispatch.is_plain(tensor)}


def _by_storage(spans: Mapping[str, Span]) -> dict[int, dict[str, Span]]:
    groups: dict[int, dict[str, Span]] = {}
    for name, span in spans.items():
        groups.setdefault(span[0], {})[name] = span
    return groups


def _overlap(a: Span, b: Span) -> bool:
    return max(a[1], b[1]) < min(a[2], b[2])


def sharing(inputs: Sequence[Any]) -> tuple[tuple[int, int, int], ...]:
    """For each input in an earlier one's storage: both positions, and how far apart they begin."""
    first: dict[int, tuple[int, int]] = {}
    found = []
    for index, value in enumerate(map(dispatch.local, inputs)):
        if type(value) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(value):
            other, offset = first.setdefault(dispatch.storage_id(value), (index, value.storage_offset()))
            if other != index:
                found.append((index, other, value.storage_offset() - offset))
    return tuple(found)


def traits_of(outputs: Mapping[str, Any], inputs: Mapping[str, Any]) -> dict[str, Traits]:
    spans = _spans(outputs)
    groups = _by_storage(_spans(inputs)), _by_storage(spans)
    found = {}
    for label, span in spans.items():
        given, made = (
            tuple(
                name
                for name, other in group.get(span[0], {}).items()
                if name != label and _overlap(span, other)
            )
            for group in groups
        )
        part = dispatch.local(outputs[label])
        found[label] = Traits(tuple(part.shape), part.stride(), outputs[label].requires_grad, given, made)
    return found


def differences(got: Mapping[str, Traits], eager: Mapping[str, Traits]) -> list[Difference]:
    """The lesser ones come last."""
    pairs = ((label, got[label], wanted) for label, wanted in eager.items() if label in got)
    found = (each for label, a, b in pairs if a.shape == b.shape for each in _compare(label, a, b))
    return sorted(found, key=lambda difference: difference.lesser)


def _compare(label: str, got: Traits, eager: Traits) -> Iterator[Difference]:
    shows, hides = (
        f"Changing one of them in place {verb} the other." for verb in ("changes", "no longer changes")
    )
    if got.inputs and not eager.inputs:
        text = f"{label} shares memory with {got.inputs[0]}, where eager makes a new tensor"
        yield Difference("alias", label, text, shows, is_shared=True)
    elif eager.inputs and not got.inputs:
        yield Difference(
            "alias", label, f"{label} is a copy, where eager gives an alias of {eager.inputs[0]}", hides
        )
    elif not got.inputs and (gained := [name for name in got.outputs if name not in eager.outputs]):
        text = f"{label} shares memory with {gained[0]}, where eager makes two tensors"
        yield Difference("alias", label, text, shows, is_shared=True)
    elif not got.inputs and (lost := [name for name in eager.outputs if name not in got.outputs]):
        text = f"{label} and {lost[0]} are two tensors, where in eager they share memory"
        yield Difference("alias", label, text, hides, lesser=True)
    if got.requires_grad != eager.requires_grad:
        text = f"{label} has requires_grad={got.requires_grad}, where eager gives {eager.requires_grad}"
        if eager.requires_grad:
            yield Difference("requires_grad", label, text, "No gradient flows back through it.")
        else:
            risk = "numpy() raises on it, and keeping it keeps the backward graph alive."
            yield Difference("requires_grad", label, text, risk, lesser=True)
    if got.layout != eager.layout:
        text = f"{label} has strides {got.stride}, where eager gives {eager.stride}"
        risk = "torch allows it, but view() may raise, reshape() may copy and as_strided() may misread."
        yield Difference("layout", label, text, risk, lesser=True)
