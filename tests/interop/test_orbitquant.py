"""OrbitQuant against the orbitquant package itself."""

import json
import os
import random

import pytest
import torch
from oracle import assert_same_tensors, load_weights, perplexity, relative_l2, text_ids
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

os.environ["ORBITQUANT_KERNELS_AUTOFETCH"] = "0"  # or upstream would download its native kernels
orbitquant = pytest.importorskip("orbitquant")

POLICIES = ["universal", "generic_dit", "flux", "flux2", "z_image", "wan", "kandinsky6"]


def quantized_upstream(model, **settings):
    orbitquant.quantize_model(model, orbitquant.OrbitQuantConfig(**settings), quantization_device="cpu")
    return model


def load_upstream(folder):
    """In float32, and with every tensor accounted for."""
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert all(load_weights(folder)[name].numel() == 0 for name in report.pop("unexpected_keys"))
    assert not any(report.values())
    return model


def network_of(shapes, dtype=torch.float32):
    """A module with a Linear of each name and (outputs, inputs)."""
    root = torch.nn.Module()
    for name, (outputs, inputs) in shapes.items():
        parent = root
        *path, leaf = name.split(".")
        for part in path:
            if not hasattr(parent, part):
                parent.add_module(part, torch.nn.Module())
            parent = getattr(parent, part)
        parent.add_module(leaf, torch.nn.Linear(inputs, outputs, dtype=dtype))
    return root.requires_grad_(False)


def assert_compresses_like_upstream(bitfold, network, folder, **settings):
    save_file(network.state_dict(), folder / "net.safetensors")
    (folder / "like.json").write_text(orbitquant.OrbitQuantConfig(**settings).to_json_string())
    bitfold("compress", folder / "net.safetensors", folder / "out", "--like", folder / "like.json")
    assert_same_tensors(load_weights(folder / "out"), quantized_upstream(network, **settings).state_dict())


@pytest.fixture(scope="module")
def ours(bitfold, real_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("orbitquant") / "ours"
    bitfold("compress", real_model, folder, "--method", "orbitquant")
    return folder


def test_upstream_writes_the_same_checkpoint(forward, real_model, ours, tmp_path):
    config = orbitquant.OrbitQuantConfig()
    AutoModelForCausalLM.from_pretrained(real_model, quantization_config=config).save_pretrained(
        tmp_path / "theirs"
    )
    assert_same_tensors(load_weights(ours), load_weights(tmp_path / "theirs"))
    assert torch.equal(forward(tmp_path / "theirs", range(500, 516)), forward(ours, range(500, 516)))


def test_upstream_loads_ours_and_perplexities_agree(bitfold, real_model, ours, shared):
    # One flipped activation index cascades, so two faithful runs share little of their rounding noise. Over
    # 2048 tokens, that alone can part their perplexities by 2%.
    tokens = 8192
    text = shared / "text" / "wikitext2-test.txt"
    theirs = perplexity(load_upstream(ours), text_ids(real_model, text, tokens), 2048)
    scoring = ["eval", ours, "--text", text, "--max-tokens", tokens]
    exact = bitfold.json(*scoring, "--exact")["perplexity"]
    assert exact == pytest.approx(theirs, rel=0.02)
    assert bitfold.json(*scoring)["perplexity"] == pytest.approx(exact, rel=0.02)


@pytest.mark.filterwarnings("ignore:RPBH")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize(("bits", "version"), [(2, 2), (3, 2), (4, 1), (6, 1), (8, 1)])
def test_awkward_shapes_are_bit_exact(bitfold, tmp_path, dtype, bits, version):
    torch.manual_seed(0)
    shapes = {"odd": (19, 37), "tall": (3001, 102), "blocks.0.modulation": (7, 37)}
    network = network_of(shapes, dtype)
    network.odd.weight[0] = 0
    network.odd.weight[1] *= 1e-12
    settings = {"weight_bits": bits, "codebook_version": version, "lowbit_boundary_protection": 0}
    assert_compresses_like_upstream(
        bitfold, network, tmp_path, rotation_seed=-7, adaln_group_size=5, **settings
    )


def random_names(rng, count):
    scopes = """transformer_blocks single_transformer_blocks blocks layers h noise_refiner context_refiner
        visual_transformer_blocks video_text_transformer_blocks audio_text_transformer_blocks stack Layer"""
    middles = """attn attn1 attn2 attention ff ff_context ffn feed_forward mlp norm norm1 norm1_context
        adaLN_modulation modulation time_embeddings x_embedder vae final_layer norm_out
        double_stream_modulation_img double_stream_modulation_txt single_stream_modulation other"""
    leaves = """to_q to_k to_v to_out add_q_proj add_k_proj add_v_proj to_add_out proj_mlp proj_out
        to_qkv_mlp_proj linear linear_in linear_out w1 w2 w3 q Key q_proj out_layer score lm_head dense"""
    names = set()
    while len(names) < count:
        scope = [rng.choice(scopes.split()), str(rng.randrange(12))] * (rng.random() < 0.8)
        middle = [rng.choice(middles.split())] * (rng.random() < 0.8)
        names.add(".".join([*scope, *middle, rng.choice(leaves.split())]))
    return sorted(names)


@pytest.mark.parametrize("policy", POLICIES)
def test_policies_and_protection_choose_the_same_modules(bitfold, tmp_path, policy):
    network = network_of(dict.fromkeys(random_names(random.Random(0), 1500), (2, 16)), torch.bfloat16)
    lists = {
        "modules_to_not_convert": ["stack.1", "*.[3-4].ff.*"],
        "modules_to_use_adaln": ["*.dense"],
        "modules_dtype_dict": {"fp16": [".7.attn"]},
    }
    assert_compresses_like_upstream(bitfold, network, tmp_path, weight_bits=2, target_policy=policy, **lists)


@pytest.fixture
def tiny_llama(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 12, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=64, tie_word_embeddings=True, **sizes))
    model.save_pretrained(tmp_path / "llama")
    return tmp_path / "llama"


@torch.no_grad()
@pytest.mark.parametrize(
    "choice",
    [
        ["--exclude", "*.layers.[01].*", "--exclude", "*.5.mlp.up_proj"],
        ["--include", "*.mlp.*", "--include", "lm_head"],
        ["--modules-to-convert", "self_attn,lm_head", "--modules-dtype-dict", "fp32=0.mlp"],
        ["--rounding", "gptq", "--calibration-tokens", 256],
    ],
)
def test_upstream_derives_the_modules_that_were_chosen(bitfold, forward, tiny_llama, choice, tmp_path):
    out = tmp_path / "out"
    summary = bitfold.json("compress", tiny_llama, out, "--method", "orbitquant:w2a4", *choice)
    model = load_upstream(out)
    derived = {
        name: f"w{module.weight_bits}a4"
        for name, module in model.named_modules()
        if isinstance(module, orbitquant.OrbitQuantLinear)
    }
    assert derived == {module["name"]: module["scheme"] for module in summary["modules"]}
    assert relative_l2(forward(out, [1, 2], "--exact"), model(torch.tensor([[1, 2]])).logits[0]) < 1e-4


@torch.no_grad()
@pytest.mark.parametrize("with_prefix", [True, False])
def test_conv1d_keeps_its_orientation(bitfold, with_prefix, tmp_path):
    """The published GPT-2 has no "transformer." before its names."""
    torch.manual_seed(0)
    dense = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_embd=32, n_layer=2, n_head=2)).eval()
    (dense if with_prefix else dense.transformer).save_pretrained(tmp_path / "gpt2")
    bitfold("compress", tmp_path / "gpt2", tmp_path / "out", "--method", "orbitquant")
    ids = torch.tensor([[1, 2, 3]])
    loaded = load_upstream(tmp_path / "out")
    assert torch.equal(loaded(ids).logits, quantized_upstream(dense)(ids).logits)

    (tmp_path / "out" / "orbitquant_manifest.json").unlink()  # as upstream would have saved it
    bitfold("export", tmp_path / "out", tmp_path / "dense")
    exported = load_weights(tmp_path / "dense")
    for name, weight in load_weights(tmp_path / "gpt2").items():
        assert torch.equal(exported[name], weight) or relative_l2(exported[name], weight) < 0.12, name


def test_upstream_validates_and_loads_our_artifact(bitfold, tmp_path):
    from orbitquant.artifacts import load_orbitquant_artifact, validate_orbitquant_artifact

    torch.manual_seed(0)
    shapes = {f"blocks.{i}.{leaf}": (24, 96) for i in range(3) for leaf in ["to_q", "ff", "modulation"]}
    network = network_of(shapes | {"proj_out": (8, 96)})
    save_file(network.state_dict(), tmp_path / "net.safetensors")
    out = tmp_path / "out"
    bitfold(
        "compress", tmp_path / "net.safetensors", out, "--method", "orbitquant:w2a4", "--layout", "artifact"
    )

    assert validate_orbitquant_artifact(out)["valid"]
    loaded = network_of(shapes | {"proj_out": (8, 96)})
    load_orbitquant_artifact(loaded, out)
    assert_same_tensors(loaded.state_dict(), quantized_upstream(network, weight_bits=2).state_dict())
    assert set(json.loads((out / "orbitquant_manifest.json").read_text())["module_bits"].values()) == {3, 4}


@torch.no_grad()
def test_upstream_derives_the_widths_of_a_budget(bitfold, forward, tiny_llama, tmp_path):
    out = tmp_path / "out"
    options = ["--method", "orbitquant", "--bits", 3.6, "--activation-bits", 4, "--calibration-tokens", 512]
    summary = bitfold.json("compress", tiny_llama, out, *options)
    assert summary["bits_per_weight"] <= 3.6
    model = load_upstream(out)
    for module in summary["modules"]:
        assert module["scheme"] == f"w{model.get_submodule(module['name']).weight_bits}a4"
    assert relative_l2(forward(out, [1, 2], "--exact"), model(torch.tensor([[1, 2]])).logits[0]) < 0.02
