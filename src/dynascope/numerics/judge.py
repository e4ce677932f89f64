"""Decides whether results differ from eager's by more than rounding explains."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch

from dynascope.numerics.call import Results
from dynascope.numerics.failures import excuse
from dynascope.numerics.lenses import Fill, Shake, Widen
from dynascope.numerics.summary import dtype_name, position
from dynascope.torch_internals.dispatch import Lens, Tensor

SHAKES = 6
_HARD = 64  # How much stronger the shakes are that find every element near a step.
_JUMP = 1e-3

Run = Callable[[Sequence[Lens], bool], Results]
"""Runs eager under these lenses, on float64 inputs if the flag is set."""


class Error(NamedTuple):
    """For floats, how far elements lie beyond their own last digits. For others, `rms` counts them."""

    rms: float = 0.0
    worst: float = 0.0
    usual: float = 0.0  # The lower quartile.

    def exceeds(self, allowed: Error) -> bool:
        return self.rms > allowed.rms or self.worst > allowed.worst


@dataclass
class Mismatch:
    label: str
    description: str
    allowed: Error = Error()  # noqa: RUF009
    slack: float = 0.0


def other_type(label: str, got: Tensor, eager: Tensor) -> Mismatch:
    kinds = [f"{dtype_name(t.dtype)}{list(t.shape)}" for t in (got, eager)]
    return Mismatch(label, f"{label} is {kinds[0]} where eager gives {kinds[1]}")


def slack(dtype: Any) -> float:
    """The relative error that any element of this dtype is granted."""
    if not (dtype.is_floating_point or dtype.is_complex):
        return 0.0
    info = torch.finfo(dtype)
    return float(info.eps * (1 if info.bits <= 16 else 32))


def _numbers(tensor: Tensor) -> Tensor:
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj()).double()
    return tensor.double() if tensor.is_floating_point() else tensor


def _gap(got: Tensor, wanted: Tensor, grant: float) -> Tensor:
    """Each element's distance beyond the grant: infinite where they disagree about being finite."""
    if not grant:
        return (got != wanted).double()
    got, wanted = _numbers(got), _numbers(wanted)
    gap = ((got - wanted).abs() - grant * wanted.abs()).clamp(min=0).nan_to_num(math.inf, math.inf)
    return gap.masked_fill((got == wanted) | (got.isnan() & wanted.isnan()), 0)


def _measure(gap: Tensor, grant: float) -> Error:
    if not gap.numel():
        return Error()
    if not grant:
        return Error(float(gap.sum()))
    usual = _sample(gap).quantile(0.25, interpolation="lower")
    return Error(float(gap.square().mean().sqrt()), float(gap.max()), float(usual))


def _sample(tensor: Tensor) -> Tensor:
    return tensor.flatten()[:: tensor.numel() // 65521 + 1]


def _mask_size(tensor: Tensor) -> float:
    """Numbers beyond this are likely to be a mask's constants, which would swamp every other."""
    return min(1e8, float(torch.finfo(tensor.dtype).max) / 2)


def _typical(tensor: Tensor) -> float:
    flat = _numbers(_sample(tensor)).abs().flatten()
    flat = flat[(flat > 0) & (flat < _mask_size(tensor))]
    return float(flat.median()) if flat.numel() else 0.0


def distance(a: Tensor | None, b: Tensor | None) -> float:
    """Summed over the elements."""
    if a is None or b is None or (a.shape, a.dtype) != (b.shape, b.dtype):
        return math.inf
    return float(_gap(_numbers(a).double(), _numbers(b).double(), 1e-300).clamp(max=1e30).sum())


def relative_distance(pairs: Sequence[tuple[Tensor, Tensor]]) -> float:
    """Of the first tensors from the second, all taken together."""
    size = sum(distance(torch.zeros_like(wanted), wanted) for _, wanted in pairs)
    return sum(distance(*pair) for pair in pairs) / max(size, 1e-30)


class Baseline:
    """Eager's results for one call. The costlier evidence is gathered only when it is needed."""

    def __init__(self, run: Run, unchanged: Callable[[], Results] = dict) -> None:
        self._run = run
        self._unchanged = unchanged
        self._fill = Fill()
        self._shaken: list[dict[str, Error]] = []
        self.is_coarse = False  # As in `Shake`, once there has been one.
        self.eager = run([self._fill], False)

    @cached_property
    def precise(self) -> Results:
        """The float64 reference, or nothing where the program has no such form."""
        return self._attempt([Widen(), Fill()], wide=True)

    @cached_property
    def _poisoned(self) -> Results:
        return self._attempt([Fill(poison=True)]) if self._fill.used else {}

    def _attempt(self, lenses: list[Lens], *, wide: bool = False) -> Results:
        try:
            return self._run(lenses, wide)
        except Exception as error:  # Altered arithmetic can break any program. Other evidence then decides.
            excuse(error)
            return {}

    def _shake(self, trial: int) -> dict[str, Error]:
        results = self._attempt([shake := Shake(trial), Fill()])
        self.is_coarse |= shake.is_coarse
        return {
            label: _honest_error(shaken, eager)
            for label, shaken in results.items()
            if (eager := self.eager.get(label)) is not None and shaken.shape == eager.shape
        }

    @cached_property
    def _reaches(self) -> Results:
        """How far hard shakes move each element. With few bits they would only make noise."""
        reaches: Results = {}
        for trial in range(SHAKES):
            shaken = self._attempt([shake := Shake(trial, _HARD), Fill()])
            if shake.is_coarse or not shaken:
                return {}
            for label, eager in self.eager.items():
                other = shaken.get(label)
                if other is None or other.shape != eager.shape:
                    gap = torch.tensor(math.inf)
                else:
                    gap = _gap(other, eager, slack(eager.dtype) and 1e-300).float()
                reaches[label] = torch.maximum(gap, reaches.get(label, gap))
        return reaches

    def _stray_jumps(self, label: str, gap: Tensor, jump: float) -> Tensor | None:
        """An element on the edge of a step may fall either way, but that excuses no other element."""
        reach = self._reaches.get(label)
        if reach is None:
            return None
        stray = gap.masked_fill(gap <= 4 * reach + jump, 0)
        return stray if stray.any() else None

    def defined(self, results: Results) -> Results:
        """`results`, with eager's values wherever the program left memory uninitialised."""
        cleaned = dict(results)
        for label, poisoned in self._poisoned.items():
            eager, got = self.eager.get(label), results.get(label)
            if eager is not None and got is not None and eager.shape == got.shape == poisoned.shape:
                undefined = (poisoned != eager) & (eager == eager)
                cleaned[label] = torch.where(undefined, eager.to(got.dtype), got) if undefined.any() else got
        return cleaned

    def doubtful(self, results: Results) -> list[str]:
        """The results that differ from eager's in more than their last digits."""
        unchanged = self._unchanged()
        eager, results = unchanged | self.eager, unchanged | results
        return [
            label for label in eager if label in results and not _plainly_close(results[label], eager[label])
        ]

    def mismatches(self, results: Results) -> list[Mismatch]:
        unchanged = self._unchanged()
        eager, results = unchanged | self.eager, unchanged | results
        doubtful = self.doubtful(results)
        if doubtful:
            results = self.defined(results)
        found = (self._judge(label, results[label], eager[label]) for label in doubtful)
        return [mismatch for mismatch in found if mismatch]

    def _judge(self, label: str, got: Tensor, eager: Tensor) -> Mismatch | None:
        if (got.shape, got.dtype) != (eager.shape, eager.dtype):
            return other_type(label, got, eager)
        grant = slack(eager.dtype)
        precise = self.precise.get(label)
        precise = precise if precise is not None and precise.shape == eager.shape else None
        gap, honest = _gap(got, eager, grant), Error()
        if precise is not None:
            gap = torch.minimum(gap, _gap(got, precise, grant))
            honest = _honest_error(precise, eager)
        error, floor = _measure(gap, grant), grant * _typical(eager) if grant else 0.0
        margin = 2 + 6 / math.sqrt(eager.numel())  # A few elements say less about the size of rounding.
        for trial in range(SHAKES + 1):
            allowed = Error(margin * honest.rms + floor, 2 * margin * honest.worst + 4 * floor)
            if not error.exceeds(allowed):
                jump = _JUMP * float(_numbers(eager).abs().nan_to_num(0, 0).max()) if grant else 0.0
                is_jump = error.worst > max(jump, honest.usual / _JUMP) if grant else error.rms > 0
                if not is_jump or (stray := self._stray_jumps(label, gap, jump)) is None:
                    return None
                gap, allowed = stray, Error(jump, jump)
                break
            if trial == SHAKES or math.isinf(error.worst):
                break
            if trial == len(self._shaken):
                self._shaken.append(self._shake(trial))
            honest = Error(*map(max, honest, self._shaken[trial].get(label, Error())))
        return Mismatch(label, _describe(label, got, eager, precise, gap, allowed), allowed, grant)


def _honest_error(other: Tensor, eager: Tensor) -> Error:
    """The whole distance, grant included, since it stands for errors that may fall on other elements."""
    grant = slack(eager.dtype)
    gap = _gap(other, eager, grant and 1e-300)
    if grant:
        size = _numbers(eager).abs()
        masks = (size > 1e30) | (size > _mask_size(eager)) & (_gap(other, eager, grant) == 0)
        gap = gap.masked_fill(gap.isinf() | masks, 0)
    return _measure(gap, grant)


def _plainly_close(got: Tensor, eager: Tensor) -> bool:
    if (got.shape, got.dtype) != (eager.shape, eager.dtype):
        return False
    grant = slack(eager.dtype)
    if not grant or eager.itemsize == 1:
        return not _gap(got, eager, grant).any()
    return bool(torch.allclose(got, eager, rtol=grant, atol=grant * _typical(eager), equal_nan=True))


def _describe(
    label: str, got: Tensor, eager: Tensor, precise: Tensor | None, gap: Tensor, allowed: Error
) -> str:
    index = position(gap, int(gap.argmax()))[: got.dim()]
    digits = ".6g" if slack(eager.dtype) else ""
    text = f"{label}{list(index) or ''} is {got[index].item():{digits}}"
    text += f" where eager gives {eager[index].item():{digits}}"
    if precise is not None and digits:
        text += f" and float64 {precise[index].item():.6g}"
    wrong = int((gap > allowed.worst).sum())
    return f"{text} ({wrong} of {gap.numel()} elements are beyond rounding)" if wrong else text
