"""Architectures from timm, cut down to a block or two in each stage, and inputs for them."""

from __future__ import annotations

from typing import Any

import torch

IMAGE = 32

_ONE_BLOCK = {"img_size": IMAGE, "patch_size": 8, "embed_dim": 32, "depth": 1, "num_heads": 2}
_ONE_STAGE = {"depths": (1,), "embed_dims": (16,), "num_heads": (2,)}
_THIN = {"layers": (1, 1, 1, 1)}
# timm's test_ models are small as they are, and ResNet-18 keeps its full size.
_SETTINGS: dict[str, dict[str, Any]] = {
    "cait_xxs24_224": _ONE_BLOCK | {"depth_token_only": 1},
    "convit_tiny": _ONE_BLOCK | {"depth": 2, "local_up_to_layer": 1, "embed_dim": 16},
    "davit_tiny": _ONE_STAGE | {"window_size": 4},
    "densenet121": {"growth_rate": 4, "block_config": (1, 1)},
    "edgenext_xx_small": {"depths": (1, 1, 1, 1)},
    "eva02_tiny_patch14_224": _ONE_BLOCK,
    "fasternet_t0": {"depths": (1, 1)},
    "hiera_tiny_224": {"img_size": (IMAGE, IMAGE), "embed_dim": 8, "stages": (1, 1, 1, 1)},
    "inception_next_atto": {"depths": (1, 1), "dims": (16, 32)},
    "mobilenetv3_small_050": {"depth_multiplier": 0.1},
    "pit_ti_224": {"img_size": IMAGE, "base_dims": [8, 8], "depth": [1, 1], "heads": [2, 2]},
    "pvt_v2_b0": _ONE_STAGE | {"sr_ratios": (2,), "mlp_ratios": (2,)},
    "res2net50_26w_4s": _THIN,
    "resnetv2_50": {"layers": [1], "channels": (32,)},
    "sequencer2d_s": {
        "mlp_ratios": [2.0],
        "layers": [1],
        "patch_sizes": [8],
        "embed_dims": [16],
        "hidden_sizes": [4],
    },
    "starnet_s050": {"depths": [1, 1]},
    "tnt_s_patch16_224": {"img_size": IMAGE, "depth": 1, "embed_dim": 32, "num_heads_outer": 2},
    "xcit_nano_12_p8_224": _ONE_BLOCK | {"cls_attn_layers": 1},
}


def build(name: str) -> torch.nn.Module:
    import timm  # The other models run without it.

    return timm.create_model(name, num_classes=4, **_SETTINGS.get(name, {}))


def inputs() -> dict[str, torch.Tensor]:
    return {"x": torch.randn(2, 3, IMAGE, IMAGE, generator=torch.Generator().manual_seed(0))}
