"""Ways to run the same operators with other arithmetic, which tell rounding from error."""

from __future__ import annotations

import math
from typing import Any

import torch

from dynascope.numerics import Incomparable
from dynascope.numerics.call import widened
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import Lens, Tensor, foreign

UNINITIALISED = frozenset(
    ["empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"]
)

# These move or select numbers. Disturbing them would undo equalities that programs rightly count on.
_EXACT = frozenset(
    """abs amax amin aminmax cat clamp clamp_max clamp_min clone constant_pad_nd copy cummax cummin embedding
    fill flip full full_like gather hardtanh index index_select kthvalue lift_fresh_copy masked_fill
    masked_select max max_pool2d_with_indices max_pool3d_with_indices maximum median min minimum nan_to_num
    neg new_full relu repeat roll scalar_tensor select_scatter slice_scatter sort stack topk tril triu
    where index_copy index_put scatter""".split()  # noqa: SIM905
)


_PRODUCTS = frozenset(["mm", "addmm", "bmm", "baddbmm", "addbmm", "matmul", "linear"])
_TF32_EPSILON = 2**-10


def _may_use_tf32(name: str, inputs: list[Tensor]) -> bool:
    """Where it is allowed, Inductor and the library each decide for themselves, and may differ."""
    if not any(tensor.dtype == torch.float32 for tensor in inputs):
        return False
    if name in _PRODUCTS:
        return _allows_tf32(torch.backends.cuda.matmul, torch.backends.cuda.matmul)
    cudnn = torch.backends.cudnn
    return (
        name.startswith("convolution")
        and inputs[0].is_cuda
        and _allows_tf32(cudnn, getattr(cudnn, "conv", None))
    )


def _allows_tf32(older: Any, newer: Any) -> bool:
    """Reading the older setting raises once the newer has been set."""
    precision = getattr(newer, "fp32_precision", None)
    return bool(older.allow_tf32 if precision is None else precision == "tf32")


def fresh_results(op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> list[Tensor]:
    """The dense floating-point tensors that an operator wrote, as opposed to views that it returned."""
    old = {dispatch.storage_id(t) for t in dispatch.tensors((args, kwargs))}
    made = [t for t in dispatch.tensors(result) if dispatch.storage_id(t) not in old]
    return [t for t in made + dispatch.written_by(op, args, kwargs) if is_inexact(t)]


def is_inexact(tensor: Tensor) -> bool:
    floating = tensor.is_floating_point() or tensor.is_complex()
    dense = tensor.layout == torch.strided and not dispatch.is_freed(tensor)
    return bool(floating and dense and tensor.numel() and tensor.itemsize > 1)


class Widen(Lens):
    """Computes in float64, whatever dtype the program asks for."""

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if op is torch.ops.aten.view.dtype or any(
            t.dtype != widened(t.dtype) for t in dispatch.written_by(op, args, kwargs)
        ):
            raise Incomparable(f"{op} has no float64 form")
        if dispatch.base_name(op) not in ("rand", "randn"):  # These would draw other numbers.
            args, kwargs = dispatch.map_leaves((torch.Tensor, torch.dtype), _widen, (args, kwargs))
        return dispatch.map_leaves(torch.Tensor, _widen, foreign(op, *args, **kwargs))


def _widen(value: Any) -> Any:
    return widened(value) if isinstance(value, torch.dtype) else value.to(widened(value.dtype))


class Fill(Lens):
    """Gives uninitialised memory a known value, so that what depends on it can be told."""

    def __init__(self, *, poison: bool = False) -> None:
        super().__init__()
        self.poison = poison
        self.used = False

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = foreign(op, *args, **kwargs)
        if dispatch.base_name(op) in UNINITIALISED and result.layout == torch.strided:
            self.used = True
            result.fill_((math.nan if is_inexact(result) else 1) if self.poison else 0)
        return result


class Shake(Lens):
    """Rounds every result a little worse than the hardware does, at random.

    How far the outputs move shows how much this program, on these inputs, amplifies rounding: through
    cancellation, long sums, or a value that lies on the edge of a ReLU. Trials come in pairs of opposite
    sign, so one of the two crosses such an edge.
    """

    def __init__(self, trial: int, strength: float = 1) -> None:
        super().__init__()
        self._scale = -strength if trial % 2 else strength
        self.is_coarse = False  # Whether it has met fewer bits than float32 has.
        self._generator = torch.Generator().manual_seed(trial // 2)

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        inputs = dispatch.tensors((args, kwargs))
        if dispatch.base_name(op).rstrip("_") in _EXACT:
            return foreign(op, *args, **kwargs)
        if _may_use_tf32(dispatch.base_name(op), inputs):
            args = dispatch.map_leaves(torch.Tensor, self._as_tf32, args)
        elif dispatch.base_name(op) in ("mm", "addmm", "bmm", "convolution", "sum", "mean", "cumsum", "mv"):
            # The terms of a sum are rounded too, which is all that shows when they cancel.
            args = dispatch.map_leaves(torch.Tensor, self._disturbed, args)
        result = foreign(op, *args, **kwargs)
        if dispatch.base_name(op) != "_to_copy" or result.dtype != args[0].dtype:
            for tensor in fresh_results(op, args, kwargs, result):
                self._disturb(tensor, max((t.numel() for t in inputs), default=1) / tensor.numel())
        return result

    def _disturbed(self, tensor: Tensor) -> Tensor:
        return self._disturb(tensor.clone(), 1) if is_inexact(tensor) and tensor.itemsize > 2 else tensor

    def _as_tf32(self, tensor: Tensor) -> Tensor:
        is_rounded = is_inexact(tensor) and tensor.dtype == torch.float32
        return self._disturb(tensor.clone(), 1, _TF32_EPSILON / 2) if is_rounded else tensor

    def _disturb(self, tensor: Tensor, terms: float, least: float = 0.0) -> Tensor:
        real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        epsilon = torch.finfo(real.dtype).eps
        self.is_coarse |= real.itemsize == 2 or least > 0
        if terms <= 1 and torch.equal(real, real.round()):
            return tensor  # Whole numbers, such as masks and positions, come out exact.
        # The half-width dtypes are summed in float32, so a long sum costs them nothing more.
        size = epsilon / 3 if real.itemsize == 2 else max(least, epsilon * max(8, math.sqrt(terms)))
        noise = torch.randn(real.shape, generator=self._generator, dtype=torch.float32, device="cpu")
        moved = real.double() * (1 + noise.to(real.device).double() * (self._scale * size))
        limit = torch.finfo(real.dtype).max
        real.copy_(torch.where(real.isfinite(), moved.clamp(-limit, limit), moved))
        return tensor
