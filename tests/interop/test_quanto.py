"""quanto against optimum-quanto itself."""

import json

import pytest
import torch
from loading import quanto_unpacking_in_python
from optimum.quanto import (
    Calibration,
    HqqOptimizer,
    MaxOptimizer,
    QuantizedModelForCausalLM,
    freeze,
    qint4,
    qint8,
    qtypes,
    quantization_map,
    quantize,
    quantize_weight,
    requantize,
)
from oracle import assert_same_tensors, load_weights, relative_l2
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, LlamaConfig

PROMPT = [504, 3575, 282, 4649, 314, 7042, 30, 378, 3575, 282, 4908, 314, 5958, 28, 284, 260]

WEIGHT_TYPES = ["qint8", "qint4", "qint2", "qfloat8_e4m3fn", "qfloat8_e4m3fnuz", "qfloat8_e5m2"]
DTYPES = [torch.bfloat16, torch.float16, torch.float32]


@pytest.fixture(autouse=True)
def unpack_in_python():
    with quanto_unpacking_in_python():
        yield


def upstream_in_float32(folder):
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), dtype=torch.float32)
    widened = {name: t.float() if t.dtype in DTYPES else t for name, t in load_weights(folder).items()}
    requantize(model, widened, json.loads((folder / "quantization_map.json").read_text()))
    model.tie_weights()
    return model


@pytest.fixture(scope="module", params=["dense-head", "quantized-head"])
def head(request):
    return request.param == "quantized-head"


@pytest.fixture(scope="module")
def ours(bitfold, real_model, head, tmp_path_factory):
    folder = tmp_path_factory.mktemp("quanto") / "ours"
    bitfold("compress", real_model, folder, "--method", "quanto:qint8", *["--quantize-head"] * head)
    return folder


def test_upstream_writes_the_same_checkpoint(forward, real_model, head, ours, tmp_path):
    dense = AutoModelForCausalLM.from_pretrained(real_model)
    theirs = tmp_path / "theirs"
    QuantizedModelForCausalLM.quantize(
        dense, weights=qint8, exclude=None if head else "lm_head"
    ).save_pretrained(theirs)
    assert_same_tensors(load_weights(ours), load_weights(theirs))
    assert json.loads((ours / "quanto_qmap.json").read_text()) == json.loads(
        (theirs / "quanto_qmap.json").read_text()
    )
    assert torch.equal(forward(theirs, PROMPT), forward(ours, PROMPT))


@torch.no_grad()
def test_upstream_loads_ours_and_agrees(forward, ours):
    logits = forward(ours, PROMPT, "--exact")
    ids = torch.tensor([PROMPT])
    in_bfloat16 = QuantizedModelForCausalLM.from_pretrained(ours)(ids).logits[0]
    assert relative_l2(in_bfloat16, logits) < 0.05  # upstream's own rounding: see the float32 run below

    assert relative_l2(upstream_in_float32(ours)(ids).logits[0], logits) < 1e-4


def test_the_default_path_keeps_the_perplexity(bitfold, ours, shared):
    scoring = ["eval", ours, "--text", shared / "text" / "wikitext2-test.txt", "--max-tokens", 1024]
    exact = bitfold.json(*scoring, "--exact")["perplexity"]
    assert bitfold.json(*scoring)["perplexity"] == pytest.approx(exact, rel=5e-3)


def odd_modules(dtype):
    """Every group size, rows that do not fill their bytes, and weights that are a single group."""
    torch.manual_seed(0)
    modules = {
        "conv": torch.nn.Conv2d(3, 5, 3),
        "grouped_conv": torch.nn.Conv2d(32, 3, 3),
        "groups_of_128": torch.nn.Linear(256, 48, bias=False),
        "groups_of_32": torch.nn.Linear(160, 3),
        "groups_of_64": torch.nn.Linear(320, 1),
        "odd": torch.nn.Linear(137, 19),
        "one_filter": torch.nn.Conv2d(4, 1, 3),
        "one_output": torch.nn.Linear(16, 1),
        "position_embedding": torch.nn.Embedding(9, 4),
    }
    model = torch.nn.ModuleDict(modules).requires_grad_(False)
    model["groups_of_128"].weight[:8] += 0.1  # shifts that the trip through torch's int4 layout moves
    model["groups_of_32"].weight[0] *= 100  # errors that HQQ puts down to outliers
    return model.to(dtype)


def compress_modules(bitfold, model, folder, *options):
    save_file(model.state_dict(), folder / "net.safetensors")
    bitfold("compress", folder / "net.safetensors", folder / "out", "--method", "quanto", *options)
    return load_file(folder / "out" / "model.safetensors")


def assert_exports_as(bitfold, checkpoint, model, folder):
    """`model` is upstream's, which rounds each weight to its own type."""
    bitfold("export", checkpoint, folder / "dense", "--dtype", "f32")
    exported = load_weights(folder / "dense")
    assert sorted(exported) == sorted(dict(model.named_parameters()))
    for name, weight in model.named_parameters():
        assert relative_l2(exported[name], weight.dequantize()) < (
            1e-6 if weight.dtype == torch.float32 else 0.01
        ), name


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("weights", WEIGHT_TYPES)
def test_any_module_of_any_type_is_bit_exact(bitfold, tmp_path, weights, dtype):
    model = odd_modules(dtype)
    if "float8" not in weights:  # where upstream would store NaN
        model["odd"].weight[0] = 0
        model["odd"].weight[1] *= 1e-5  # its float16 scale underflows
    ours = compress_modules(bitfold, model, tmp_path, "--weights", weights)

    quantize(model, weights=qtypes[weights])
    freeze(model)
    assert_same_tensors(ours, model.state_dict())
    assert json.loads((tmp_path / "out" / "quantization_map.json").read_text()) == quantization_map(model)
    assert_exports_as(bitfold, tmp_path / "out", model, tmp_path)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("weights", ["qint4", "qint2"])
def test_hqq_finds_upstreams_shifts(bitfold, tmp_path, weights, dtype):
    model = odd_modules(dtype)
    del model["conv"], model["one_filter"], model["one_output"]
    ours = compress_modules(bitfold, model, tmp_path, "--weights", weights, "--optimizer", "hqq")
    quantize(model, weights=qtypes[weights], optimizer=HqqOptimizer())
    freeze(model)
    theirs = model.state_dict()
    if dtype == torch.float32:  # the last bits of a mean depend on the order of its terms
        for name in [name for name in theirs if name.endswith("_shift")]:
            assert relative_l2(ours[name], theirs[name]) < 1e-5, name
            ours[name] = theirs[name]
    assert_same_tensors(ours, theirs)


def test_upstreams_hqq_gives_a_convolution_more_shifts_and_we_read_them(bitfold, tmp_path):
    model = odd_modules(torch.float32)
    quantize(model, weights=qint4, optimizer=HqqOptimizer(), include="conv")
    freeze(model)
    assert model["conv"].weight._shift.shape == (5, 3, 3, 1)
    save_file(model.state_dict(), tmp_path / "net.safetensors")
    assert_exports_as(bitfold, tmp_path / "net.safetensors", model, tmp_path)


@pytest.mark.parametrize(("suffix", "stored_as"), [("_shift", torch.uint8), ("_zeropoint", torch.int8)])
def test_integer_zero_points(bitfold, tmp_path, suffix, stored_as):
    torch.manual_seed(0)
    weight = torch.randn(6, 256)
    scale, zero_points = MaxOptimizer()(weight, qint4, axis=0, group_size=128, zeropoint=True)
    quantized = quantize_weight(weight, qint4, 0, scale, zero_points, group_size=128)
    tensors = {"_data._data": quantized._data._data, "_scale": scale, suffix: zero_points.to(stored_as)}
    metadata = {"net.weight_qtype": "qint4", "net.activation_qtype": "none", "net.weight.size": "[6, 256]"}
    save_file(
        {f"net.weight.{name}": t for name, t in tensors.items()}, tmp_path / "old.safetensors", metadata
    )
    bitfold("export", tmp_path / "old.safetensors", tmp_path / "dense", "--dtype", "f32")
    assert relative_l2(load_weights(tmp_path / "dense")["net.weight"], quantized.dequantize()) < 1e-6


@torch.no_grad()
def test_a_layer_norm_keeps_its_weight_and_loses_its_scales(bitfold, tmp_path):
    model = torch.nn.Sequential(torch.nn.LayerNorm(8), torch.nn.Linear(8, 5))
    model[0].bias.normal_()
    quantize(model, weights=qint8, activations=qint8)
    with Calibration():
        model(torch.randn(3, 8))
    freeze(model)
    save_file(model.state_dict(), tmp_path / "net.safetensors")
    (tmp_path / "net_quantization_map.json").write_text(json.dumps(quantization_map(model)))
    summary = bitfold.json("inspect", tmp_path / "net.safetensors")
    assert [(module["name"], module["scheme"]) for module in summary["modules"]] == [
        ("1", "qint8, activations qint8")
    ]
    assert_exports_as(bitfold, tmp_path / "net.safetensors", model, tmp_path)


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=64,
        hidden_size=64,
        intermediate_size=256,
        num_hidden_layers=1,
        num_attention_heads=2,
        attention_bias=True,
        max_position_embeddings=64,
    )
    folder = tmp_path_factory.mktemp("tiny")
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    return folder


@torch.no_grad()
def assert_upstream_runs(forward, folder, tolerance):
    ids = torch.arange(5, 29)
    logits = forward(folder, ids, "--exact")
    assert relative_l2(upstream_in_float32(folder)(ids[None]).logits[0], logits) < tolerance
    assert relative_l2(forward(folder, ids), logits) < max(tolerance, 0.02)
    # In bfloat16, upstream's own roundings come on top.
    assert (
        relative_l2(QuantizedModelForCausalLM.from_pretrained(folder)(ids[None]).logits[0], logits)
        < 0.03 + 2 * tolerance
    )


@pytest.mark.parametrize("rounding", ["nearest", "gptq"])
@pytest.mark.parametrize("weights", WEIGHT_TYPES)
def test_upstream_runs_every_weight_type(bitfold, forward, tiny_model, tmp_path, weights, rounding):
    options = ["--weights", weights, "--rounding", rounding, "--quantize-head", "--calibration-tokens", 512]
    bitfold("compress", tiny_model, tmp_path / "out", "--method", "quanto", *options)
    assert_upstream_runs(forward, tmp_path / "out", 1e-4)


@pytest.mark.parametrize(
    ("weights", "activations"),
    [
        ("qint8", "qint8"),
        ("qint8", "qfloat8"),
        ("qint4", "qint8"),
        ("qfloat8", "qfloat8_e4m3fnuz"),
        ("qfloat8", "qfloat8_e5m2"),
    ],
)
def test_upstream_runs_quantized_activations(bitfold, forward, tiny_model, tmp_path, weights, activations):
    options = ["--weights", weights, "--activations", activations, "--calibration-tokens", 256]
    bitfold("compress", tiny_model, tmp_path / "out", "--method", "quanto", *options)
    assert_upstream_runs(
        forward, tmp_path / "out", 0.045
    )  # one flipped rounding moves the logits by a few percent


def test_upstream_runs_a_budgets_mix(bitfold, forward, tiny_model, tmp_path):
    options = ["--method", "quanto", "--bits", 6, "--effort", "best", "--calibration-tokens", 2048]
    summary = bitfold.json("compress", tiny_model, tmp_path / "out", *options)
    assert len({module["scheme"] for module in summary["modules"]}) > 1
    assert_upstream_runs(forward, tmp_path / "out", 1e-4)


def test_a_mixed_map_gives_upstreams_mix(bitfold, forward, tiny_model, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    for weights, leaf in zip(WEIGHT_TYPES, ["q", "down", "k", "v", "gate", "up"], strict=True):
        quantize(model, weights=qtypes[weights], include=f"*.{leaf}_proj")
    freeze(model)
    (tmp_path / "map.json").write_text(json.dumps(quantization_map(model.model)))
    bitfold("compress", tiny_model, tmp_path / "out", "--like", tmp_path / "map.json")
    assert_same_tensors(load_weights(tmp_path / "out"), model.state_dict())
    assert_upstream_runs(forward, tmp_path / "out", 1e-4)
