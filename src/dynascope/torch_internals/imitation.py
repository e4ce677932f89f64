"""Dynamo captures NumPy's calls as calls of `torch._numpy`. This finds the way back."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any


def imitated(target: Any) -> dict[str, Callable[..., Any]]:
    """The functions that a captured node may stand for, by name. Those with no fixed result are left out."""
    kind = type(target).__name__ if type(target).__module__ == "torch._dynamo.utils" else ""
    if kind == "numpy_operator_wrapper":
        return {f"NumPy's {target.op.__name__} operator": target.op}
    if kind == "numpy_method_wrapper":
        method = target.method
        return {f"ndarray.{method}": lambda array, *a, **k: operator.methodcaller(method, *a, **k)(array)}
    if kind != "numpy_to_tensor_wrapper":
        return {}
    from torch._dynamo.utils import NP_TO_TNP_MODULE

    return {
        f"{real.__name__}.{name}": vars(real)[name]
        for real, own in NP_TO_TNP_MODULE.items()
        for name, function in vars(own).items()
        if function is target.f
        and name in vars(real)
        and "random" not in real.__name__
        and "empty" not in name
    }
