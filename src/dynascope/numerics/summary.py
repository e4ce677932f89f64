"""Tensors in a few words."""

from __future__ import annotations

import math
from typing import Any

import torch

from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import Tensor


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def position(tensor: Tensor, flat_index: int) -> tuple[int, ...]:
    index = []
    for size in reversed(tensor.shape):
        flat_index, rest = divmod(flat_index, size)
        index.append(rest)
    return tuple(reversed(index))


def summarise(name: str, tensor: Tensor) -> str:
    """Such as `x: float32[4, 8], from -2.1 to 3.4, 12 negative, 1 zero`."""
    kind = f"{name}: {dtype_name(tensor.dtype)}{list(tensor.shape)}"
    if not tensor.numel() or not dispatch.is_plain(tensor):
        return kind
    values = tensor.abs().double() if tensor.is_complex() else tensor.double()
    if values.numel() == 1:
        return f"{kind}, {values.item():.4g}"
    finite = values[values.isfinite()]
    parts = [kind, f"from {finite.min():.4g} to {finite.max():.4g}"] if finite.numel() else [kind]
    counts = {
        "negative": finite < 0,
        "zero": finite == 0,
        "NaN": values.isnan(),
        "inf": values == math.inf,
        "-inf": values == -math.inf,
    }
    return ", ".join(parts + [f"{int(mask.sum())} {word}" for word, mask in counts.items() if mask.any()])


def worst_kind(values: Any) -> str:
    """`nan` if any of the tensors holds one, else `inf` if any holds an infinity, else nothing."""
    kind = ""
    for tensor in map(dispatch.local, dispatch.tensors(values)):
        if not (tensor.is_floating_point() or tensor.is_complex()) or not dispatch.is_plain(tensor):
            continue
        tensor = tensor.detach().float() if tensor.itemsize == 1 else tensor.detach()
        # One pass and no allocation in the usual case.
        if tensor.sum(dtype=torch.float32 if tensor.itemsize == 2 else None).isfinite():
            continue
        if tensor.isnan().any():
            return "nan"
        kind = "inf" if tensor.isinf().any() else kind
    return kind
