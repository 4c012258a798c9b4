"""Writes a random VPTQ checkpoint with the shapes and the legacy config of a Llama manifest."""

import json
import math
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file


def bell(*shape: int, deviation: float = 1) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16).mul_(deviation)


def random_module(name: str, entry: dict[str, Any]) -> dict[str, torch.Tensor]:
    """For one packed and permuted group with a residual, in which any bits are valid indices."""
    columns, length = entry["in_features"], entry["vector_lens"][1]
    centroids, residuals = entry["num_centroids"][1], entry["num_res_centroids"][1]
    words = math.ceil(columns * math.log2(centroids * residuals) / 32)
    shape = (1, math.ceil(entry["out_features"] / length), words)
    tensors = {
        "centroids.weight": bell(1, centroids * length),
        "res_centroids.weight": bell(1, residuals * length, deviation=0.3),
        "indices": torch.randint(-(2**31), 2**31, shape, dtype=torch.int32),
        "perm": torch.randperm(columns).to(torch.int16),
        "weight_scale": (1 + bell(columns, deviation=0.1)) / math.sqrt(columns),
        "weight_bias": bell(columns, deviation=0.01 / math.sqrt(columns)),
    }
    return {f"{name}.{suffix}": tensor for suffix, tensor in tensors.items()}


def write_model(config: dict[str, Any], folder: Path) -> None:
    torch.manual_seed(0)
    hidden, vocabulary = config["hidden_size"], config["vocab_size"]
    tensors = {
        "model.embed_tokens.weight": bell(vocabulary, hidden),
        "lm_head.weight": bell(vocabulary, hidden, deviation=hidden**-0.5),
        "model.norm.weight": 1 + bell(hidden, deviation=0.1),
    }
    for layer in range(config["num_hidden_layers"]):
        for norm in ["input_layernorm", "post_attention_layernorm"]:
            tensors[f"model.layers.{layer}.{norm}.weight"] = 1 + bell(hidden, deviation=0.1)
    for name, entry in config["quant_config"].items():
        tensors |= random_module(name, entry)
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
