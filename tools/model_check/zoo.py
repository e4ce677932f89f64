"""The models to check, by name: a class of transformers, ResNet-18, or timm/ and a name of timm's."""

from __future__ import annotations

from pathlib import Path

import torch

from . import zoo_timm, zoo_transformers

_TIMM = "timm/"


def listed(backend: str) -> list[str]:
    """The names that models.txt gives for a backend."""
    lines = Path(__file__).with_name("models.txt").read_text("utf-8").splitlines()
    rows = [line.split() for line in lines if line and not line.startswith("#")]
    return [name for name, *also in rows if backend in ("aot_eager", *also)]


def build(name: str) -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    """A model with random weights, and its keyword arguments."""
    torch.manual_seed(0)
    if name.startswith(_TIMM):
        return zoo_timm.build(name.removeprefix(_TIMM)), zoo_timm.inputs()
    model = zoo_transformers.build(name)
    return model, zoo_transformers.inputs(model)
