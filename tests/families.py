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

# Those below take the sizes that GGUF's blocks need, so that one list serves every test.
BLOCKS = {
    "hidden_size": 96,
    "intermediate_size": 160,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
EXPERTS = {**BLOCKS, "num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 64}
DELTA = {
    "num_hidden_layers": 4,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "rope_parameters": {"rope_theta": 1e5, "partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]},
}
GEMMA4 = {
    **BLOCKS,
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 20,
    "layer_types": ALTERNATING,
    "hidden_size_per_layer_input": 0,
    "num_kv_shared_layers": 0,
}
LONGROPE = {"type": "longrope", "short_factor": [1, 1.1, 1.2, 1.5], "long_factor": [1, 2, 5, 9]}
GROWING = {
    **YARN,
    "rope_theta": 1e4,
    "original_max_position_embeddings": 32,
    "factor": 8.0,
    "llama_4_scaling_beta": 0.4,
}
RECENT = {
    "qwen3.5": ("qwen3_5_text", {**BLOCKS, **DELTA}),
    "qwen3.5-uneven": (
        "qwen3_5_text",
        {
            **BLOCKS,
            **DELTA,
            "layer_types": ["full_attention", "linear_attention", "full_attention", "linear_attention"],
            "linear_key_head_dim": 10,
            "linear_value_head_dim": 37,
            "linear_conv_kernel_dim": 2,
            "attention_bias": True,
            "tie_word_embeddings": True,
            "rope_parameters": {**YARN, "rope_theta": 1e3},
        },
    ),
    "qwen3.5-moe": ("qwen3_5_moe_text", {**EXPERTS, **DELTA, "shared_expert_intermediate_size": 32}),
    "qwen3-moe": ("qwen3_moe", {**EXPERTS, "head_dim": 32, "norm_topk_prob": True}),
    "qwen3-moe-uneven": (
        "qwen3_moe",
        {**EXPERTS, **SLIDING, "num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]},
    ),
    "mixtral": ("mixtral", {**BLOCKS, "num_local_experts": 5, "num_experts_per_tok": 2}),
    "gemma4-shared": (
        "gemma4_text",
        {
            **GEMMA4,
            "num_hidden_layers": 5,
            "layer_types": [*ALTERNATING, "sliding_attention", *ALTERNATING],
            "num_kv_shared_layers": 3,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 32,
            "vocab_size_per_layer_input": 211,
            "final_logit_softcapping": 3.0,
        },
    ),
    "gemma4-experts": (
        "gemma4_text",
        {
            **GEMMA4,
            "enable_moe_block": True,
            "num_experts": 6,
            "top_k_experts": 2,
            "moe_intermediate_size": 32,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "final_logit_softcapping": 30.0,
        },
    ),
    "gpt-oss": (
        "gpt_oss",
        {
            **BLOCKS,
            "head_dim": 64,
            "max_position_embeddings": 131072,
            "num_local_experts": 6,
            "num_experts_per_tok": 2,
            "sliding_window": 20,
            "rope_theta": 15e4,
            "rope_scaling": {
                **YARN,
                "factor": 32.0,
                "original_max_position_embeddings": 4096,
                "truncate": False,
            },
        },
    ),
    "phi3": ("phi3", {**BLOCKS, "rope_theta": 1e4, "original_max_position_embeddings": 256}),
    "phi3-long": (
        "phi3",
        {
            **BLOCKS,
            "rope_theta": 1e4,
            "partial_rotary_factor": 0.5,
            "original_max_position_embeddings": 40,
            "rope_scaling": LONGROPE,
        },
    ),
    "smollm3": ("smollm3", {**BLOCKS, "num_hidden_layers": 5, "rope_theta": 2e6}),
    "smollm3-listed": ("smollm3", {**BLOCKS, **SLIDING, "no_rope_layers": [0, 1], "mlp_bias": True}),
    "lfm2": (
        "lfm2",
        {
            **BLOCKS,
            "num_hidden_layers": 3,
            "layer_types": ["conv", "full_attention", "conv"],
            "block_multiple_of": 32,
            "conv_L_cache": 3,
            "norm_eps": 1e-5,
            "rope_theta": 1e6,
            "block_ff_dim": 160,
            "block_auto_adjust_ff_dim": True,
            "block_ffn_dim_multiplier": 1.0,
        },
    ),
    "lfm2-biased": (
        "lfm2",
        {
            **BLOCKS,
            "full_attn_idxs": [0],
            "conv_bias": True,
            "conv_L_cache": 5,
            "block_auto_adjust_ff_dim": False,
        },
    ),
    "ministral": ("ministral", {**BLOCKS, "head_dim": 16, "sliding_window": 70, "layer_types": ALTERNATING}),
    "ministral3": (
        "ministral3",
        {
            **BLOCKS,
            "head_dim": 16,
            "rope_parameters": {**GROWING, "mscale": 1.0, "mscale_all_dim": 1.0, "beta_fast": 8.0},
        },
    ),
}


@torch.no_grad()
def save_tiny_model(folder, model_type, settings, dtype, noise=0.1, **saving):
    """Keeps the config as it is spelled here: transformers would rewrite it in its newest form."""
    sizes = {"hidden_size": 96, "intermediate_size": 100, "num_hidden_layers": 2, "vocab_size": 211}
    heads = {"num_attention_heads": 6, "num_key_value_heads": 2, "max_position_embeddings": 256}
    config = json.dumps({"model_type": model_type, **sizes, **heads, **settings})
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**json.loads(config)))
    scalars = [buffer for name, buffer in model.named_buffers() if name.endswith("layer_scalar")]
    for parameter in [*model.parameters(), *scalars]:
        parameter.add_(noise * torch.randn_like(parameter))
    model.to(dtype).save_pretrained(folder, **saving)
    named = {"architectures": [type(model).__name__]} if (model_type, settings) in RECENT.values() else {}
    (folder / "config.json").write_text(json.dumps(json.loads(config) | named))


def load(folder):
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values()), report
    return model.requires_grad_(False)
