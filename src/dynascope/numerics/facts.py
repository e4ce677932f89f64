"""What a call returned and left behind besides tensors, in a form that two runs can be compared by."""

from __future__ import annotations

import copy
import enum
import math
import random
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from dynascope.capture.guards import static
from dynascope.numerics.reach import Scene, spell_key
from dynascope.text.terminal import clip

RESULT = "result"
_PRINTED = ("decimal", "fractions", "datetime", "pathlib")
_LARGEST_ARRAY = 2**20
_MOST_KEYS = 6


@dataclass
class Fact:
    text: str
    numbers: Any = None  # A float or an array, whose last digits may differ.
    keys: tuple[str, ...] = ()

    def agrees(self, other: Fact, tolerance: float) -> bool:
        a, b = self.numbers, other.numbers
        if a is None or type(a) is not type(b):
            return (self.text, self.keys) == (other.text, other.keys)
        if isinstance(a, float):
            return self.text == other.text or math.isclose(a, b, rel_tol=tolerance)
        scale = tolerance * float(abs(b[abs(b) < math.inf]).max(initial=0)) if a.dtype.kind in "fc" else 0
        close = sys.modules["numpy"].allclose
        return (a.dtype, a.shape) == (b.dtype, b.shape) and bool(close(a, b, 0, scale, equal_nan=True))

    def against(self, other: Fact) -> str:
        """Its text, with the keys around the first that `other` does not have in that place."""
        if not self.keys or self.keys == other.keys:
            return clip(self.text, 120)
        pairs = zip(self.keys, other.keys, strict=False)
        first = next((at for at, (a, b) in enumerate(pairs) if a != b), min(len(self.keys), len(other.keys)))
        start = max(0, first - 1) if len(self.keys) > _MOST_KEYS else 0
        shown = ["..."] * bool(start) + list(self.keys[start : start + _MOST_KEYS])
        return (
            f"{self.text} with {clip(', '.join(shown), 160)}{', ...' * bool(self.keys[start + _MOST_KEYS :])}"
        )


_MISSING = Fact("missing")
Facts = dict[str, Fact]


def facts_of(scene: Scene, start: Scene) -> Facts:
    """`start` is from before the call."""
    return {path: _fact(path, value, scene, start) for path, value in scene.values.items()}


def array_text(array: Any) -> str:
    kind = type(array).__name__ if array.ndim else "number"
    numbers = sys.modules["numpy"].array2string(array, threshold=6)
    return f"the {array.dtype} {kind} {' '.join(numbers.split())}"


def _fact(path: str, value: Any, scene: Scene, start: Scene) -> Fact:
    kind, numpy = type(value), sys.modules.get("numpy")
    if isinstance(value, torch.Tensor):
        return Fact("a tensor")
    if kind is random.Random:
        return Fact(f"a Random whose next number is {copy.copy(value).random():.6f}")
    if kind is float:
        return Fact(repr(value), value)
    if numpy and isinstance(value, (numpy.ndarray, numpy.generic)) and value.dtype.kind in "biufc":
        return Fact(array_text(value), numpy.array(value) if value.size <= _LARGEST_ARRAY else None)
    is_container = isinstance(value, (tuple, list, deque, dict, set, frozenset))
    if not is_container and (
        static.is_plain(value) or isinstance(value, enum.Enum) or kind.__module__ in _PRINTED
    ):
        return Fact(
            f"the int of {value.bit_length()} bits" if kind is int and abs(value) >> 4096 else repr(value)
        )
    if not isinstance(value, (tuple, frozenset)) and scene.paths[id(value)] != path:
        return Fact(f"the same object as {scene.paths[id(value)]}")
    name = f"{'an' if kind.__name__[0] in 'AEIOUaeiou' else 'a'} {kind.__name__}"
    if isinstance(value, (dict, set, frozenset)):
        keys = [spell_key(at, key) for at, key in enumerate(value)]
        return Fact(name, keys=tuple(keys if isinstance(value, dict) else sorted(keys)))
    if is_container:
        return Fact(f"{name} of length {len(value)}")
    origin = start.paths.get(id(value), path)
    return Fact(name if origin == path else f"the {kind.__name__} that was {origin}")


def differing(got: Facts, wanted: Facts, tolerance: float, ignored: tuple[str, ...] = ()) -> Iterator[str]:
    """The paths, nearest first, but for those at or below the `ignored`."""
    below = tuple(path + step for path in ignored for step in ".[")
    for path in {**wanted, **got}:
        agrees = got.get(path, _MISSING).agrees(wanted.get(path, _MISSING), tolerance)
        if not (agrees or path in ignored or path.startswith(below)):
            yield path


def is_result(path: str) -> bool:
    return path == RESULT or path.startswith((f"{RESULT}.", f"{RESULT}["))


def describe(path: str, got: Facts, wanted: Facts) -> str:
    a, b = got.get(path, _MISSING), wanted.get(path, _MISSING)
    order = " (the order differs)" if a.keys != b.keys and sorted(a.keys) == sorted(b.keys) else ""
    if is_result(path):
        return f"{'the ' * (path == RESULT)}{path} is {a.against(b)}, where eager gives {b.against(a)}{order}"
    return f"after the call {path} is {a.against(b)}, where in eager it is {b.against(a)}{order}"
