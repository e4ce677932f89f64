"""The settings under Dynamo's global-state guard. torch names those that changed, but not their values."""

from __future__ import annotations

import re
from collections.abc import Mapping

import torch

from dynascope.capture.guards.values import type_name
from dynascope.parsers.guards import kept_settings

_AUTOCAST_DEVICES = ("cpu", "cuda", "xpu", "mps", "hpu", "xla")


def snapshot() -> dict[str, str]:
    """Each setting's present value, under the name that torch's guard gives it."""
    matmul = torch.backends.cuda.matmul
    readers = {
        "grad_mode": torch.is_grad_enabled,
        "inference_mode": torch.is_inference_mode_enabled,
        "autocast": _autocast,
        "default_dtype": torch.get_default_dtype,
        "num_threads": torch.get_num_threads,
        "deterministic_algorithms": torch.are_deterministic_algorithms_enabled,
        "deterministic_algorithms_warn_only": torch.is_deterministic_algorithms_warn_only_enabled,
        "torch_function": torch._C._is_torch_function_enabled,
        "allow_tf32": lambda: matmul.allow_tf32,
        "allow_fp16_reduce": lambda: matmul.allow_fp16_reduced_precision_reduction,
        "allow_bf16_reduce": lambda: matmul.allow_bf16_reduced_precision_reduction,
        "default_device": lambda: torch.utils._device.CURRENT_DEVICE,
        "torch_function_modes": _modes,
    }
    values = {}
    for name, read in readers.items():
        try:
            values[name] = str(read())
        except (AttributeError, RuntimeError):  # allow_tf32 refuses once its newer spelling was used.
            continue
    return values


def changes(message: str, guard: str, before: Mapping[str, str]) -> list[tuple[str, str, str]]:
    """Name, old and new value of each setting in torch's `message`. An unknown value is empty."""
    if not message:
        return []
    now, before = snapshot(), {**kept_settings(guard), **before}
    words = message.partition("changed:")[2].split()
    found = []
    for name in dict.fromkeys(re.sub(r"^autocast.*", "autocast", word) for word in words):
        new = now.get(name, "")
        old = before.get(name) or {"True": "False", "False": "True"}.get(new, "")
        found.append((name, "", "") if old == new else (name, old, new))
    return found


def _autocast() -> str:
    enabled = [device for device in _AUTOCAST_DEVICES if torch.is_autocast_enabled(device)]
    return ", ".join(dict.fromkeys(str(torch.get_autocast_dtype(device)) for device in enabled)) or "off"


def _modes() -> str:
    modes = torch.overrides._get_current_function_mode_stack()
    return f"[{', '.join(type_name(type(mode)) for mode in modes)}]"
