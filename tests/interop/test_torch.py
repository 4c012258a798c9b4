"""`bitfold.torch.load_into` on transformers' models."""

import pytest
import torch
import transformers
from bitfold import Error, Model, UsageError, compress
from bitfold.torch import Linear, calibrate, compare, empty_weights, load_into
from oracle import relative_l2
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

SIZES = {"vocab_size": 120, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
ARCHITECTURES = {
    "bert": ("BertModel", {**SIZES, "intermediate_size": 128}),
    "gpt2": ("GPT2LMHeadModel", {**SIZES, "bos_token_id": 0, "eos_token_id": 0}),
    "t5": ("T5EncoderModel", {**SIZES, "d_ff": 128, "d_kv": 16}),
}


def count(model, kind):
    return sum(isinstance(module, kind) for module in model.modules())


@pytest.fixture(scope="module")
def small(real_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch") / "small"
    compress(real_model, folder, "quanto")
    return folder


def test_a_real_model_generates(small):
    with empty_weights():
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(small), dtype=torch.float32)
    assert all(parameter.is_meta for parameter in model.parameters())
    load_into(model, small)
    assert (count(model, Linear), count(model, torch.nn.Linear)) == (30 * 7, 1)
    assert model.lm_head.weight is model.model.embed_tokens.weight

    tokenizer = AutoTokenizer.from_pretrained(small)
    ids = tokenizer("The capital of France is", return_tensors="pt").input_ids
    assert relative_l2(model(ids).logits[0], torch.from_numpy(Model(small).forward(ids[0]))) < 0.05
    assert "Paris" in tokenizer.decode(model.generate(ids, max_new_tokens=5, do_sample=False)[0])


def test_a_base_model_takes_a_checkpoint_with_a_prefix(small):
    with empty_weights():
        model = AutoModel.from_config(AutoConfig.from_pretrained(small))
    assert count(load_into(model, small), Linear) == 30 * 7
    assert model(torch.tensor([[1, 2]])).last_hidden_state.dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("architecture", "method"),
    [
        ("bert", "quanto:qint4"),
        ("bert", "slidesparse:2:8"),
        ("t5", "orbitquant:w4a8"),
        ("gpt2", "orbitquant:w4a8"),
    ],
)
def test_other_architectures_equal_their_export(bitfold, architecture, method, tmp_path):
    name, sizes = ARCHITECTURES[architecture]
    model_class, config = getattr(transformers, name), AutoConfig.for_model(architecture, **sizes)
    torch.manual_seed(0)
    model_class(config).save_pretrained(tmp_path / "dense")
    include = {"bert": "encoder.*", "gpt2": "*.c_*", "t5": "*.DenseReluDense.*"}[architecture]
    report = compress(tmp_path / "dense", tmp_path / "small", method, include=include)
    bitfold("export", tmp_path / "small", tmp_path / "export", "--dtype", "f32")

    with empty_weights():
        model = model_class(config)
    assert count(load_into(model, tmp_path / "small"), Linear) == report["module_count"]
    ids = torch.randint(120, (2, 9))
    with torch.no_grad():
        assert relative_l2(model(ids)[0], model_class.from_pretrained(tmp_path / "export")(ids)[0]) < 0.02


def test_modules_that_are_not_called_as_linears_are_decoded(tmp_path):
    from safetensors.torch import save_file

    def make():
        attention = torch.nn.MultiheadAttention(16, 2)
        return torch.nn.ModuleDict({"conv": torch.nn.Conv2d(3, 16, 3), "attention": attention})

    def run(model):
        x = model["conv"](torch.linspace(-1, 1, 75).view(3, 5, 5)).flatten(1).T
        return model["attention"](x, x, x)[0].detach()

    dense = make()
    save_file(dense.state_dict(), tmp_path / "model.safetensors")
    assert compress(tmp_path / "model.safetensors", tmp_path / "small", "quanto")["module_count"] == 2
    assert 0 < relative_l2(run(load_into(make(), tmp_path / "small")), run(dense)) < 0.02


def test_a_model_that_does_not_fit_is_left_alone(small):
    def refused(message, **changes):
        with empty_weights():
            model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(small, **changes))
        with pytest.raises(Error, match=message):
            load_into(model, small)
        assert count(model, Linear) == 0

    refused("other shapes for model.layers.0.mlp", intermediate_size=100)
    refused("lacks model.layers.30", num_hidden_layers=31)
    with torch.device("meta"):
        refused("empty_weights")


def test_there_is_no_silent_gradient(small):
    import bitfold

    linear = Linear(bitfold.Linear(small, "model.layers.0.mlp.up_proj"))
    with pytest.raises(Error, match="no gradient"):
        linear(torch.ones(linear.in_features, requires_grad=True)).sum().backward()


@pytest.fixture
def measured(tmp_path):
    """A ViT, which bitfold does not run and whose modules transformers renames. Its pictures are smooth."""
    torch.manual_seed(0)
    config = transformers.ViTConfig(
        **SIZES, intermediate_size=128, image_size=32, patch_size=4, initializer_range=0.1
    )
    model = transformers.ViTModel(config)
    model.save_pretrained(tmp_path / "dense")
    pictures = torch.nn.functional.interpolate(torch.randn(40, 3, 4, 4), 32, mode="bilinear")
    samples = [{"pixel_values": batch} for batch in pictures.split(4)]
    calibrate(model, samples[:8], tmp_path / "statistics.safetensors")
    assert model.training and all(parameter.grad is None for parameter in model.parameters())
    return model, samples[8:], tmp_path / "statistics.safetensors"


@pytest.mark.parametrize(
    "method", ["quanto:qint4", "orbitquant:w4a8", "compressed-tensors:w4a16", "slidesparse:2:4"]
)
def test_statistics_from_torch_lessen_the_error(measured, tmp_path, method):
    model, samples, statistics = measured
    compress(tmp_path / "dense", tmp_path / "plain", method)
    compress(tmp_path / "dense", tmp_path / "calibrated", method, statistics=statistics)
    plain, calibrated = (compare(model, tmp_path / name, samples) for name in ("plain", "calibrated"))
    assert calibrated["relative_error"] < 0.85 * plain["relative_error"]
    assert plain["cosine"] < calibrated["cosine"] < 1


def test_what_has_no_statistics_is_rounded_all_the_same(measured, tmp_path):
    plain = compress(tmp_path / "dense", tmp_path / "plain", "quanto:qint4")
    calibrated = compress(tmp_path / "dense", tmp_path / "calibrated", "quanto:qint4", statistics=measured[2])
    assert calibrated["module_count"] == plain["module_count"]
    assert any("no statistics" in note and "patch_embeddings" in note for note in calibrated["notes"])


def test_statistics_serve_a_budget_and_only_their_own_model(measured, real_model, tmp_path):
    model, samples, statistics = measured
    report = compress(tmp_path / "dense", tmp_path / "sized", "quanto", bits=6.5, statistics=statistics)
    assert 6 < report["bits_per_weight"] <= 6.5
    assert compare(model, tmp_path / "sized", samples)["cosine"] > 0.99
    with pytest.raises(Error, match=r"bitfold\.torch\.calibrate"):
        compress(real_model, tmp_path / "other", "quanto", statistics=statistics)
    with pytest.raises(UsageError, match="only for quick"):
        compress(tmp_path / "dense", tmp_path / "best", "quanto", statistics=statistics, effort="best")
    with pytest.raises(UsageError, match="samples"):
        calibrate(model, [], tmp_path / "none.safetensors")
