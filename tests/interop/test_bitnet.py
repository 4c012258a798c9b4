"""BitNet's own checkpoints against transformers with its quantization on, on tiny random models."""

import json

import pytest
import torch
from oracle import assert_same_tensors, load_weights, relative_l2
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, BitNetConfig, BitNetForCausalLM
from transformers.integrations.bitnet import pack_weights

IDS = [(i * 37 + 5) % 200 for i in range(24)]
# Short ones, because an activation on a rounding boundary may fall either way, and later tokens follow it.
PROMPTS = [IDS[first : first + 4] for first in range(0, len(IDS), 4)]
KINDS = {
    "online": {"linear_class": "autobitlinear", "quantization_mode": "online"},
    "autobitlinear": {"linear_class": "autobitlinear", "quantization_mode": "offline"},
    "bitlinear": {},
}


def write_checkpoint(folder, kind, bias=False, **quantization):
    config = BitNetConfig(
        vocab_size=200,
        hidden_size=80,
        intermediate_size=216,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        attention_bias=bias,
        tie_word_embeddings=True,
        bos_token_id=0,
        eos_token_id=1,
    )
    torch.manual_seed(0)
    tensors = {}
    for name, tensor in BitNetForCausalLM(config).named_parameters():
        values = torch.rand_like(tensor) + 0.5 if "norm" in name else torch.randn_like(tensor) / 9
        tensors[name] = values.bfloat16()
        if name.endswith("proj.weight") and kind != "online":
            factor = 1 / tensors[name].float().abs().mean()
            tensors[name] = pack_weights((tensors[name].float() * factor).round().clamp(-1, 1).to(torch.int8))
            tensors[f"{name}_scale"] = (factor if kind == "bitlinear" else 1 / factor).bfloat16().reshape(1)

    # Microsoft's config names code of its own, which transformers does not need.
    settings = config.to_dict() | {
        "architectures": ["BitNetForCausalLM"],
        "auto_map": {"AutoConfig": "configuration_bitnet.BitNetConfig"},
        "quantization_config": {"quant_method": "bitnet", **KINDS[kind], **quantization},
    }
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(settings))
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


@torch.no_grad()
def their_logits(folder, prompts):
    with torch.compiler.set_stance("force_eager"):
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, trust_remote_code=False)
        return model(torch.tensor(prompts)).logits.flatten(0, 1)


def typical_error(actual, expected):
    """Of the median token."""
    return float(((actual - expected).norm(dim=1) / expected.norm(dim=1)).median())


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("online", {}),
        ("online", {"bias": True, "modules_to_not_convert": ["lm_head", "model.layers.1.mlp"]}),
        ("autobitlinear", {}),
        ("bitlinear", {"bias": True}),
    ],
)
def test_runs_and_exports_like_transformers(bitfold, forward, tmp_path, kind, options):
    source = write_checkpoint(tmp_path / "source", kind, **options)
    summary = bitfold.json("inspect", source)
    assert (summary["method"], summary["module_count"]) == ("bitnet", 11 if len(options) == 2 else 14)

    def our_logits(*path):
        return torch.cat([forward(source, prompt, *path) for prompt in PROMPTS])

    expected = their_logits(source, PROMPTS)
    assert typical_error(our_logits("--exact"), expected) < 1e-5
    for isa in bitfold.json("info")["isas"]:
        assert relative_l2(our_logits("--isa", isa), expected) < 0.02

    unrounded = our_logits("--exact", "--activation-bits", 16)
    assert typical_error(unrounded, expected) > 3e-3  # so the match above shows that activations are rounded
    bitfold("export", source, tmp_path / "dense", "--dtype", "f32")
    assert relative_l2(their_logits(tmp_path / "dense", PROMPTS), unrounded) < 1e-4


@pytest.mark.parametrize("kind", ["autobitlinear", "bitlinear"])
def test_packed_weights_convert_without_loss(bitfold, forward, tmp_path, kind):
    source = write_checkpoint(tmp_path / "source", kind)
    bitfold("compress", source, tmp_path / "out", "--method", "slidesparse:2:2")
    assert torch.equal(forward(tmp_path / "out", IDS), forward(source, IDS))
    config = json.loads((tmp_path / "out" / "config.json").read_text())
    assert config["quantization_config"]["quant_method"] == "compressed-tensors"


def test_master_and_packed_weights_give_one_checkpoint(bitfold, tmp_path):
    master, packed = (write_checkpoint(tmp_path / kind, kind) for kind in ("online", "autobitlinear"))
    bitfold("compress", master, tmp_path / "a", "--method", "slidesparse:2:2")
    bitfold("compress", packed, tmp_path / "b", "--like", master)
    assert_same_tensors(load_weights(tmp_path / "a"), load_weights(tmp_path / "b"))


@pytest.mark.parametrize("mode", ["magnitude", "wanda", "sparsegpt"])
@pytest.mark.parametrize("kind", ["online", "autobitlinear"])
def test_pruning_to_two_in_eight_changes_little(bitfold, forward, tmp_path, kind, mode):
    source = write_checkpoint(tmp_path / "source", kind)
    options = ["--method", "slidesparse:2:8", "--mode", mode, "--calibration-tokens", 1024]
    bitfold("compress", source, tmp_path / "out", *options)
    assert 0.01 < relative_l2(forward(tmp_path / "out", IDS), forward(source, IDS)) < 0.7


@pytest.mark.parametrize(
    ("options", "reason"), [({"use_rms_norm": True}, "use_rms_norm"), ({"bias": True}, "q_proj.bias")]
)
def test_variants_that_would_run_wrongly_are_refused(bitfold, tmp_path, options, reason):
    source = write_checkpoint(tmp_path / "source", "autobitlinear", **options)
    assert reason in bitfold("inspect", source, status=1).stderr
