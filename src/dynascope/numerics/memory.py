"""Refuses a check whose copies would not fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch

from dynascope.numerics import Incomparable
from dynascope.text.signals import raise_if_signalled
from dynascope.text.terminal import byte_size
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import extent

_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Footprint:
    """A graph's bytes at the shapes that it was compiled for."""

    inputs: int = 0
    intermediates: int = 0
    largest: int = 0


def require_room(inputs: Sequence[Any], footprint: Footprint, *, training: bool) -> None:
    tensors = list(map(dispatch.local, dispatch.tensors(inputs)))
    if not tensors:
        return
    size = sum(extent(tensor) * tensor.itemsize for tensor in tensors)
    # The kept copy, a run's copy and its float64 twin; in training, as many sets of gradients again.
    needed = size * (10 if training else 5)
    # Training keeps the intermediates, and float64 takes up to four times the room of bfloat16.
    working = 4 * (footprint.intermediates if training else 4 * footprint.largest)
    needed += int(working * max(1, size / max(footprint.inputs, 1)))
    device = max(tensors, key=extent).device
    free = free_bytes(device)
    if needed > free:
        raise Incomparable(
            f"its copies need about {byte_size(needed)} on {device}, and {byte_size(free)} is free; "
            "try a smaller batch or model"
        )


def free_bytes(device: Any) -> int:
    module = torch.get_device_module(device)
    if hasattr(module, "mem_get_info"):
        cached = module.memory_reserved(device) - module.memory_allocated(device)
        return int(module.mem_get_info(device)[0] + cached)
    free = int(psutil.virtual_memory().available)
    try:  # A container's limit, which the figure above ignores.
        limit = int((_CGROUP / "memory.max").read_text())
        stat = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        return min(free, limit - int(stat["anon"]) - int(stat["shmem"]))
    except (OSError, ValueError, KeyError) as error:
        raise_if_signalled(error)
        return free
