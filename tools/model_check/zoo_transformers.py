"""Architectures from transformers, cut down to one layer with random weights, and inputs for them."""

from __future__ import annotations

import inspect
from typing import Any

import torch
import transformers

RESNET = "ResNet-18"
WIDTH, HEADS, VOCABULARY, IMAGE = 32, 2, 64, 32

# Configurations spell the same few sizes in many ways.
_SPELLINGS = {
    1: """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers num_decoder_layers
        num_encoder_layers n_shared_experts num_shared_experts n_group topk_group""",
    HEADS: """num_attention_heads n_head n_heads num_heads attention_heads encoder_attention_heads
        decoder_attention_heads num_key_value_heads num_experts_per_tok""",
    4: "num_experts num_local_experts n_routed_experts",
    8: "rotary_dim patch_size",
    WIDTH // HEADS: "head_dim d_kv d_head kv_channels",
    WIDTH: """hidden_size n_embd d_model dim emb_dim embed_dim embedding_size word_embed_proj_dim
        intermediate_size n_inner d_ff dff d_inner ffn_dim hidden_dim encoder_ffn_dim decoder_ffn_dim
        ffn_hidden_size moe_intermediate_size shared_expert_intermediate_size pooler_hidden_size
        pooler_output_size input_embedding_size output_embedding_size attention_hidden_size""",
    VOCABULARY: "vocab_size decoder_vocab_size max_position_embeddings n_positions",
}
_SMALL = {name: size for size, names in _SPELLINGS.items() for name in names.split()} | {"image_size": IMAGE}

_SPEECH = {
    "conv_dim": (8,),
    "conv_kernel": (4,),
    "conv_stride": (4,),
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
    "mask_time_prob": 0.0,
}
_STAGES = {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}
_WINDOWS = {"depths": [1], "num_heads": [HEADS], "window_size": 2}
_SPECIAL: dict[str, dict[str, Any]] = {
    "codegen": {"n_head": 4, "rotary_dim": 4},
    "convnext": _STAGES,
    "convnextv2": _STAGES,
    "data2vec-audio": _SPEECH | {"num_conv_pos_embeddings": 1},
    "esm": {"vocab_size": VOCABULARY, "pad_token_id": 0},
    "gpt_neo": {"attention_types": [[["global"], 1]]},
    "hubert": _SPEECH,
    "regnet": {"hidden_sizes": [8], "depths": [1], "embedding_size": 8, "groups_width": 4},
    "swin": _WINDOWS,
    "swinv2": _WINDOWS,
    "wav2vec2": _SPEECH,
}


def build(name: str) -> torch.nn.Module:
    """`name` is a model class of transformers, or ResNet-18, which keeps its full size."""
    if name == RESNET:
        sizes = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
        return transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes))
    kind = getattr(transformers, name)
    usual = kind.config_class().to_dict()
    accepted = inspect.signature(kind.config_class).parameters
    settings = {
        key: _SMALL[key] for key in _SMALL if key in accepted and isinstance(usual.get(key), int | None)
    }
    for key, value in usual.items():
        if key.endswith(("_token_id", "_index")) and isinstance(value, int) and value >= VOCABULARY:
            settings[key] = 1
    if "decoder_start_token_id" in accepted or usual.get("is_encoder_decoder"):
        settings["decoder_start_token_id"] = 0
    return kind(kind.config_class(**settings | _SPECIAL.get(kind.config_class.model_type, {})))


def inputs(model: Any) -> dict[str, torch.Tensor]:
    generator = torch.Generator().manual_seed(0)
    if model.main_input_name == "pixel_values":
        return {"pixel_values": torch.randn(2, 3, IMAGE, IMAGE, generator=generator)}
    if model.main_input_name == "input_values":
        return {"input_values": torch.randn(2, 64, generator=generator)}
    tokens = torch.randint(4, VOCABULARY, (2, 8), generator=generator)
    given = {"input_ids": tokens}
    if model.config.is_encoder_decoder:
        given["decoder_input_ids"] = tokens.clone()
    if type(model).__name__.endswith(("LM", "LMHeadModel", "Generation")):
        given["labels"] = tokens.clone()
    return given
