"""Generators of random numbers whose state no attribute shows."""

from __future__ import annotations

import functools
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Generator:
    read: Callable[[], Any]
    write: Callable[[Any], object]

    def undoing(self) -> Callable[[], object]:
        """Puts back the present state."""
        return functools.partial(self.write, self.read())


def generator_in(value: Any) -> Generator | None:
    kind, numpys = type(value), sys.modules.get("numpy.random")
    if kind is random.Random:
        return Generator(value.getstate, value.setstate)
    if issubclass(kind, random.Random):  # Past its own methods. Its attributes hold the rest of its state.
        core: Any = super(random.Random, value)
        return Generator(core.getstate, core.setstate)
    if kind is torch.Generator:
        return Generator(value.get_state, value.set_state)
    if numpys and (value is numpys or kind is numpys.RandomState):
        return Generator(functools.partial(value.get_state, legacy=False), value.set_state)
    if numpys and kind is numpys.Generator:
        bits = value.bit_generator
        return Generator(lambda: bits.state, functools.partial(setattr, bits, "state"))
    return None
