"""compressed-tensors in both directions, and the GPTQ and AWQ packings of the same grid."""

import json

import pytest
import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.utils import calculate_qparams
from families import load, save_tiny_model
from huggingface_hub import ModelCard
from oracle import REAL_MODEL, load_weights, relative_l2
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

IDS = torch.randint(211, (40,), generator=torch.Generator().manual_seed(0))
SIZES = {"hidden_size": 192, "intermediate_size": 128}


@pytest.fixture
def source(tmp_path):
    save_tiny_model(tmp_path / "source", "llama", SIZES, torch.float32)
    return tmp_path / "source"


@torch.no_grad()
def logits_in_transformers(folder):
    return AutoModelForCausalLM.from_pretrained(folder)(IDS[None]).logits[0]


@pytest.mark.parametrize("family", ["llama", "qwen2", "gemma3_text"])
@pytest.mark.parametrize("scheme", ["w4a16", "w8a16", "w8a8", "fp8"])
def test_transformers_loads_each_scheme(bitfold, forward, tmp_path, family, scheme):
    source, output = tmp_path / "source", tmp_path / "output"
    save_tiny_model(source, family, {**SIZES, "head_dim": 32}, torch.float32)
    bitfold(
        "compress", source, output, "--method", f"compressed-tensors:{scheme}", "--calibration-tokens", 512
    )
    bitfold("verify", output, "--source", source)
    expected = logits_in_transformers(output)
    # Rounded activations fall on either side of a tie, and upstream's int8 scale is the peak over 127.5.
    tolerance = {"w8a8": 0.08, "fp8": 0.08}.get(scheme, 1e-4)
    assert relative_l2(forward(output, IDS, "--exact"), expected) < tolerance
    assert relative_l2(forward(output, IDS), expected) < max(tolerance, 0.04)


@pytest.mark.parametrize("family", ["llama", "gemma3_text"])
def test_transformers_loads_a_mix_of_widths(bitfold, forward, tmp_path, family):
    source, output = tmp_path / "source", tmp_path / "output"
    save_tiny_model(source, family, {**SIZES, "head_dim": 32}, torch.float32)
    summary = bitfold.json("compress", source, output, "--bits", 6, "--calibration-tokens", 512)
    assert len({module["scheme"] for module in summary["modules"]}) > 2
    assert relative_l2(forward(output, IDS, "--exact"), logits_in_transformers(output)) < 1e-4
    replayed = bitfold.json("compress", source, tmp_path / "again", "--like", output, "--dry-run")
    assert replayed["modules"] == summary["modules"]


def test_projections_that_vllm_fuses_share_a_scheme(bitfold, source, tmp_path):
    assert "fuses" in bitfold("compress", source, tmp_path / "out", "--exclude", "*.k_proj", status=1).stderr


@torch.no_grad()
def quantize_upstream(source, output, groups):
    model = load(source)
    schemes = {
        f"group_{i}": {"targets": targets, "weights": weights} for i, (targets, weights) in enumerate(groups)
    }
    apply_quantization_config(model, QuantizationConfig(config_groups=schemes, ignore=["lm_head"]))
    for module in model.modules():
        if scheme := getattr(module, "quantization_scheme", None):
            grouped = module.weight.reshape(*module.weight_scale.shape, -1)
            scales, zeros = calculate_qparams(grouped.amin(-1), grouped.amax(-1), scheme.weights)
            module.weight_scale.copy_(scales)
            if hasattr(module, "weight_zero_point"):
                module.weight_zero_point.copy_(zeros)
    expected = model(IDS[None]).logits[0]
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(output)
    compressor.update_config(output)
    return expected


def integers(bits, group=32, *, symmetric=True):
    grouping = {"strategy": "group", "group_size": group} if group else {"strategy": "channel"}
    return {"num_bits": bits, "type": "int", "symmetric": symmetric, **grouping}


UPSTREAM = {
    **{f"{bits} bits": [(["Linear"], integers(bits))] for bits in range(2, 9)},
    **{f"{bits} bits, zeros": [(["Linear"], integers(bits, 64, symmetric=False))] for bits in (3, 4, 8)},
    "by channel": [(["Linear"], integers(4, None, symmetric=False))],
    "mixed": [(["re:.*mlp.*_proj"], integers(3, 16)), (["re:.*attn.*_proj"], integers(8, None))],
    "embedding": [(["Linear"], integers(4)), (["Embedding"], integers(6))],
}


@pytest.mark.parametrize("case", UPSTREAM)
def test_reads_what_upstream_packs(bitfold, forward, source, tmp_path, case):
    output = tmp_path / "output"
    expected = quantize_upstream(source, output, UPSTREAM[case])
    assert any(name.endswith(".weight_packed") for name in load_weights(output))
    assert relative_l2(forward(output, IDS, "--exact"), expected) < 1e-4
    assert relative_l2(forward(output, IDS), expected) < 0.04
    bitfold("verify", output, "--source", source)
    bitfold("export", output, tmp_path / "dense")
    assert relative_l2(load(tmp_path / "dense")(IDS[None]).logits[0], expected) < 1e-4


def pack(fields, bits):
    """Along the last axis, least significant bit first."""
    stream = (fields[..., None] >> torch.arange(bits) & 1).reshape(*fields.shape[:-1], -1, 32)
    return (stream << torch.arange(32)).sum(-1).to(torch.int32)


def as_gptq(codes, zeros, scales, groups, bits, *, less_one):
    zeros = pack(zeros.T - less_one, bits)
    bias = torch.zeros(len(codes))  # as AutoGPTQ leaves one
    return {
        "qweight": pack(codes, bits).T,
        "qzeros": zeros,
        "scales": scales.T,
        "g_idx": groups.int(),
        "bias": bias,
    }


def as_awq(codes, zeros, scales, groups, bits):
    def interleaved(fields):
        return pack(fields.T.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1), bits)

    return {"qweight": interleaved(codes), "qzeros": interleaved(zeros), "scales": scales.T}


def as_ordered_groups(codes, zeros, scales, groups, bits):
    tensors = {"packed": pack(codes, bits), "zero_point": pack(zeros.T, bits).T, "scale": scales}
    tensors |= {"shape": torch.tensor(codes.shape), "g_idx": groups.int()}
    return {f"weight_{name}": tensor for name, tensor in tensors.items()}


ORDERED = {"targets": ["Linear"], "weights": {**integers(4, symmetric=False), "actorder": "group"}}
PACKINGS = {
    **{
        f"gptq {bits}": (bits, {"quant_method": "gptq"}, lambda *grid: as_gptq(*grid, less_one=1))
        for bits in (2, 3, 4, 8)
    },
    "gptq_v2": (
        4,
        {"quant_method": "gptq", "checkpoint_format": "gptq_v2"},
        lambda *grid: as_gptq(*grid, less_one=0),
    ),
    "awq": (4, {"quant_method": "awq", "version": "GEMM"}, as_awq),
    "activation order": (
        4,
        {
            "quant_method": "compressed-tensors",
            "format": "pack-quantized",
            "config_groups": {"group_0": ORDERED},
        },
        as_ordered_groups,
    ),
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_other_packings_of_the_grid(bitfold, forward, source, tmp_path, packing):
    bits, config, store = PACKINGS[packing]
    model, tensors = load(source), {}
    for name, weight in model.state_dict().items():
        if not name.endswith("proj.weight"):
            tensors[name] = weight
            continue
        rows, columns = weight.shape
        groups = (torch.arange(columns) if packing == "awq" else torch.randperm(columns)) // 32
        codes = torch.randint(2**bits, (rows, columns))
        zeros = torch.randint(2 ** (bits - 1) - 1, 2 ** (bits - 1) + 1, (rows, columns // 32))
        scales = ((1 + torch.rand(zeros.shape)) * 0.2 / 2**bits).half()
        weight.copy_((codes - zeros[:, groups]) * scales[:, groups].float())
        for leaf, tensor in store(codes, zeros, scales, groups, bits).items():
            tensors[name.removesuffix("weight") + leaf] = tensor.contiguous()
    save_file(tensors, source / "model.safetensors")
    settings = json.loads((source / "config.json").read_text())
    settings["quantization_config"] = {"bits": bits, "group_size": 32, **config}
    (source / "config.json").write_text(json.dumps(settings))

    expected = model(IDS[None]).logits[0]
    assert relative_l2(forward(source, IDS, "--exact"), expected) < 1e-4
    assert relative_l2(forward(source, IDS), expected) < 0.04
    bitfold("verify", source)
    bitfold("export", source, tmp_path / "dense", "--dtype", "f32")
    assert relative_l2(forward(tmp_path / "dense", IDS, "--exact"), expected) < 1e-4


@pytest.mark.parametrize(
    "method", ["compressed-tensors --effort none", "quanto", "orbitquant", "slidesparse", "slidesparse:2:2"]
)
def test_the_card_is_fit_to_publish_and_its_example_runs(bitfold, real_model, tmp_path, method):
    output = tmp_path / "output"
    summary = bitfold.json("compress", real_model, output, "--method", *method.split())
    card = ModelCard.load(output / "README.md")
    assert (card.data.base_model, card.data.base_model_relation) == (REAL_MODEL, "quantized")
    assert card.data.license == "apache-2.0"
    assert real_model.name in card.text and method in card.text and str(tmp_path) not in card.text
    assert (output / "MODEL_CARD_OF_SOURCE.md").read_bytes() == (real_model / "README.md").read_bytes()

    example = summary["loading"]["example"]
    assert example.replace(str(output), "path/to/this/model") in card.text
    scope = {}
    exec(example, scope)
    # It is told the answer, since at W4A4 whether it knows depends on the processor's rounding.
    question = [504, 3575, 282, 4649, 314]  # "The capital of France is"
    prompt = torch.tensor([[*question, 7042, 30, 198, *question]])
    with torch.no_grad():
        assert 7042 in scope["model"](prompt).logits[0, -1].topk(10).indices  # " Paris"
