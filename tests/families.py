"""Tiny random models of every family that runs, with settings that are awkward on purpose."""

import json

import torch
from transformers import AutoConfig, AutoModelForCausalLM

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = {**YARN, "rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SLIDING = {"use_sliding_window": True, "sliding_window": 33, "max_window_layers": 1}
ALTERNATING = ["sliding_attention", "full_attention"]
GEMMA = {"head_dim": 24, "sliding_window": 20, "query_pre_attn_scalar": 40}
GEMMA_ROPES = {
    "full_attention": {**YARN, "rope_theta": 1e5},
    "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
}

VARIANTS = {
    "linear-rope": ("llama", {"rope_scaling": {"type": "linear", "factor": 3.0}}),
    "llama3-rope": ("llama", {"rope_theta": 5e5, "rope_scaling": LLAMA3}),
    "yarn": ("qwen2", {"rope_theta": 1e6, "rope_scaling": YARN}),
    "yarn-tuned": (
        "qwen3",
        {"rope_parameters": {**YARN, "rope_theta": 1e3, "beta_fast": 8, "truncate": False}},
    ),
    "yarn-mscale": ("llama", {"rope_scaling": {**YARN, "mscale": 2.0, "mscale_all_dim": 0.5}}),
    "biases-tied": ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
    "one-kv-head": ("qwen3", {"num_key_value_heads": 1, "head_dim": 26, "attention_bias": True}),
    "mistral-window": ("mistral", {"sliding_window": 20}),
    "mistral-no-window": ("mistral", {"sliding_window": None}),
    "qwen2-window": ("qwen2", SLIDING),
    "qwen3-window": ("qwen3", SLIDING),
    "qwen2-layer-types": ("qwen2", {**SLIDING, "layer_types": ALTERNATING}),
    "mistral-layer-types": ("mistral", {"sliding_window": 20, "head_dim": 16, "layer_types": ALTERNATING}),
    "yarn-top-level-context": ("qwen2", {"rope_scaling": YARN, "original_max_position_embeddings": 32}),
    "llama3-top-level-context": ("llama", {"rope_scaling": LLAMA3, "original_max_position_embeddings": 32}),
    "yarn-unset": ("llama", {"rope_scaling": {**YARN, "beta_fast": 0, "truncate": None}}),
    "empty-rope-scaling": ("llama", {"rope_scaling": {}, "rope_parameters": {**YARN, "rope_theta": 1e3}}),
    "biases-of-another-family": ("qwen2", {"attention_bias": True, "mlp_bias": True}),
    "gemma3-defaults": ("gemma3_text", {"num_hidden_layers": 7, "sliding_window": 20}),
    "gemma3-older-ropes": (
        "gemma3_text",
        {
            **GEMMA,
            "sliding_window_pattern": 2,
            "rope_theta": 5e4,
            "rope_local_base_freq": 500.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
    ),
    "gemma3-newer-ropes": (
        "gemma3_text",
        {**GEMMA, "layer_types": ALTERNATING, "rope_parameters": GEMMA_ROPES},
    ),
    "gemma3-untied": ("gemma3_text", {**GEMMA, "attention_bias": True, "tie_word_embeddings": False}),
    "gpt2": ("gpt2", {}),
    "gpt2-untied": ("gpt2", {"n_inner": 50, "tie_word_embeddings": False, "scale_attn_weights": False}),
    "gpt2-by-layer": ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "layer_norm_epsilon": 0.01}),
}


@torch.no_grad()
def save_tiny_model(folder, model_type, settings, dtype):
    """Keeps the config as it is spelled here: transformers would rewrite it in its newest form."""
    sizes = {"hidden_size": 96, "intermediate_size": 100, "num_hidden_layers": 2, "vocab_size": 211}
    heads = {"num_attention_heads": 6, "num_key_value_heads": 2, "max_position_embeddings": 256}
    config = json.dumps({"model_type": model_type, **sizes, **heads, **settings})
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**json.loads(config)))
    for parameter in model.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    model.to(dtype).save_pretrained(folder)
    (folder / "config.json").write_text(config)


def load(folder):
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values()), report
    return model.requires_grad_(False)
