"""Keeps what compiled calls gave, and holds one run's values against another's."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from dynascope.trials.model import Agreement

_ELEMENTS = 4096  # Of a larger tensor, about so many are kept, with the norm of the whole.
_DEPTH = 8
_MASK = 1e8  # Larger numbers are likely to be a mask's constants, which would swamp every other.


class Value(NamedTuple):
    kind: str  # Its dtype and shape.
    numbers: Any
    norm: float
    precision: float  # 0 where it must be exact.


class Step(NamedTuple):
    """The results of one call, or the gradients of one backward pass."""

    call: int
    values: list[Value]
    is_random: bool  # Whether compiled code had drawn random numbers by then.


def kept(thing: object, depth: int = 0) -> Iterator[Value]:
    """The tensors and numbers in `thing`. Reading other objects could run their code."""
    if isinstance(thing, torch.Tensor):
        yield from _of_tensor(getattr(thing, "_local_tensor", thing))
    elif type(thing) in (bool, float) or (type(thing) is int and thing.bit_length() < 1000):
        yield Value("number", torch.tensor([thing], dtype=torch.float64, device="cpu"), 0.0, _grain(thing))
    elif type(thing).__name__ == "ndarray" and thing.dtype.kind in "biufc":  # type: ignore[attr-defined]
        yield from _of_tensor(torch.from_numpy(thing.copy()))  # type: ignore[attr-defined]
    elif depth < _DEPTH:
        for part in _parts(thing):
            yield from kept(part, depth + 1)


def _grain(number: object) -> float:
    """A Python float has most often been read from a float32 tensor."""
    return 0.0 if isinstance(number, int) else float(torch.finfo(torch.float32).eps)


def _parts(thing: object) -> list[object]:
    if isinstance(thing, dict):
        return list(dict.values(thing))
    if isinstance(thing, (list, tuple)):
        return list(thing)
    if dataclasses.is_dataclass(thing) and not isinstance(thing, type):
        return [getattr(thing, field.name, None) for field in dataclasses.fields(thing)]
    return []


def _of_tensor(tensor: Any) -> Iterator[Value]:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_meta or tensor.is_nested:
        return
    if tensor.is_quantized or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return
    kind = f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
    tensor = tensor.detach()
    if tensor.layout is not torch.strided:
        tensor = tensor.to_sparse_coo().coalesce().values()
    flat = tensor.reshape(-1)
    is_exact = not (flat.is_floating_point() or flat.is_complex())
    precision = 0.0 if is_exact else float(torch.finfo(flat.dtype).eps)
    if precision and torch.is_autocast_enabled(flat.device.type):
        precision = max(precision, torch.finfo(torch.get_autocast_dtype(flat.device.type)).eps)
    flat = flat.float() if precision and flat.itemsize < 4 else flat
    stride = flat.numel() // _ELEMENTS | 1
    norm = 0.0 if stride == 1 else float(flat.sum() if is_exact else torch.linalg.vector_norm(flat))
    yield Value(kind, flat[::stride].to("cpu", copy=True), norm, precision)


def _scale(value: Value) -> float:
    if not value.precision:
        return 0.0
    sizes = value.numbers.abs()
    sizes = sizes[sizes < _MASK]
    return float(sizes.mean()) if sizes.numel() else 0.0


def _difference(got: Value, wanted: Value, floor: float = 0.0) -> str:
    """Empty if they agree in the first half of their digits, which other kernels' rounding leaves alone."""
    if got.kind != wanted.kind:
        return f"{got.kind} where it was {wanted.kind}"
    if got.numbers.shape != wanted.numbers.shape:
        return f"a sparse {got.kind} has other elements"
    share = math.sqrt(wanted.precision)
    slack = share * _scale(wanted) + floor if share else 0.0
    if share:
        close = torch.isclose(got.numbers, wanted.numbers, rtol=share, atol=slack, equal_nan=True)
    else:
        close = got.numbers == wanted.numbers
    if not close.all():
        at = int((~close).nonzero()[0])
        new, old = (_spelt(value.numbers[at].item()) for value in (got, wanted))
        return f"{new} where it was {old}, in a {got.kind}"
    is_same = math.isclose(got.norm, wanted.norm, rel_tol=share, abs_tol=slack * _ELEMENTS**0.5)
    if is_same or (math.isnan(got.norm) and math.isnan(wanted.norm)):
        return ""
    return f"a {got.kind} has the {'norm' if share else 'sum'} {got.norm:.6g} where it had {wanted.norm:.6g}"


def _spelt(number: complex) -> str:
    return str(number) if isinstance(number, int) else f"{number:.7g}"


def _in_order(got: list[Value], wanted: list[Value]) -> str:
    return next(filter(None, map(_difference, got, wanted)), "")


def _distance(one: Value, other: Value) -> float:
    if one.numbers.shape != other.numbers.shape or not one.precision:
        return math.inf
    return float((one.numbers - other.numbers).abs().nansum())


def _in_any_order(got: list[Value], wanted: list[Value]) -> str:
    """Other graphs reach the same leaves in another order, and a leaf has no name."""
    # A gradient that is zero on paper holds only the rounding of the others.
    floor = max((32 * value.precision * _scale(value) for value in wanted), default=0.0)
    by_kind: dict[str, list[Value]] = {}
    for value in got:
        by_kind.setdefault(value.kind, []).append(value)
    for value in wanted:
        if not (others := by_kind.get(value.kind)):
            return f"a {value.kind} is missing"
        nearest = min(range(len(others)), key=[_distance(other, value) for other in others].__getitem__)
        if found := _difference(others.pop(nearest), value, floor):
            return found
    return ""


def agreement(got: list[Step], wanted: list[Step], *, ordered: bool) -> Agreement:
    """Over the steps that both runs have."""
    compared = 0
    for new, old in zip(got, wanted, strict=False):
        if len(new.values) != len(old.values):
            found = f"{len(new.values)} tensors and numbers where there were {len(old.values)}"
        else:
            found = (_in_order if ordered else _in_any_order)(new.values, old.values)
        if found:
            return Agreement("random" if new.is_random or old.is_random else "differ", old.call, found)
        compared = old.call if old.values else compared
    return Agreement("agree", compared) if compared else Agreement()


def save(path: str, steps: Mapping[str, list[Step]]) -> None:
    """As plain tuples, which torch loads without unpickling any class."""
    plain = {
        name: [(step.call, list(map(tuple, step.values)), step.is_random) for step in each]
        for name, each in steps.items()
    }
    torch.save(plain, path)


def load(path: str) -> dict[str, list[Step]]:
    return {
        name: [Step(call, [Value(*value) for value in values], is_random) for call, values, is_random in each]
        for name, each in torch.load(path, weights_only=True).items()
    }
