"""Each method on each kind of model: its own tool is right, and plain transformers is right or raises.

The summary may say that the own tool is not known to load a model. `load_into` is right for all.
"""

import json
import subprocess
from dataclasses import dataclass, field
from functools import cache, partial

import pytest
import torch
import transformers
from loading import (
    advises_load_into,
    assert_loads_rightly,
    assert_right_or_raises,
    from_pretrained,
    output_of,
    plainly,
)
from oracle import assert_same_tensors, load_weights, relative_l2
from safetensors.torch import save_file
from transformers import AutoConfig

STACK = {"hidden_size": 64, "intermediate_size": 160, "num_hidden_layers": 2, "num_attention_heads": 4}
ENCODER = STACK | {"vocab_size": 96}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = ENCODER | TOKENS | {"num_key_value_heads": 2, "head_dim": 16}
TIED = {"tie_word_embeddings": True}
VISION = STACK | {"image_size": 16, "patch_size": 8}
T5 = {"vocab_size": 96, "d_model": 64, "d_ff": 160, "d_kv": 16, "num_layers": 2, "num_heads": 4}
WHISPER = {"vocab_size": 96, "d_model": 64, "num_mel_bins": 8, "max_source_positions": 8, **TOKENS} | {
    f"{stack}_{size}": value
    for stack in ["encoder", "decoder"]
    for size, value in {"layers": 2, "attention_heads": 4, "ffn_dim": 160}.items()
}
SPEECH = ENCODER | {"conv_dim": [32], "conv_kernel": [8], "conv_stride": [4], "num_conv_pos_embeddings": 16}
# Every token goes to every expert, so that no rounding can change the choice.
EXPERTS = {"num_experts_per_tok": 12, "intermediate_size": 32}

random = torch.Generator().manual_seed(0)
TEXT = {"input_ids": torch.randint(4, 96, (2, 12), generator=random)}
ANSWER = {"decoder_input_ids": TEXT["input_ids"].flip(0)}
IMAGES = {"pixel_values": torch.randn(2, 3, 16, 16, generator=random)}
IMAGES_IN_TEXT = IMAGES | {"input_ids": torch.cat([torch.full((2, 4), 3), TEXT["input_ids"]], 1)}
SPECTRA = {"input_features": torch.randn(2, 8, 16, generator=random)}
SOUND = {"input_values": torch.randn(2, 64, generator=random)}


@dataclass
class Kind:
    class_name: str
    config: dict
    inputs: dict = field(default_factory=lambda: TEXT)
    # The methods whose own tool is not known to load it.
    untried: str = ""


KINDS = {
    "llama": Kind("LlamaForCausalLM", DECODER),
    "llama-tied": Kind("LlamaForCausalLM", DECODER | TIED),
    "mistral": Kind("MistralForCausalLM", DECODER),
    "qwen2": Kind("Qwen2ForCausalLM", DECODER | TIED),
    "qwen3": Kind("Qwen3ForCausalLM", DECODER),
    "gemma2": Kind("Gemma2ForCausalLM", DECODER),
    "gemma3_text": Kind("Gemma3ForCausalLM", DECODER),
    "phi3": Kind("Phi3ForCausalLM", DECODER),
    "gpt_neox": Kind("GPTNeoXForCausalLM", ENCODER | TOKENS),
    "opt": Kind("OPTForCausalLM", ENCODER | {"ffn_dim": 160, "word_embed_proj_dim": 64}),
    "gpt2": Kind("GPT2LMHeadModel", ENCODER | TOKENS),
    "qwen3_moe": Kind(
        "Qwen3MoeForCausalLM",
        DECODER | EXPERTS | {"num_experts": 12, "moe_intermediate_size": 32},
        untried="quanto slidesparse",
    ),
    "mixtral": Kind(
        "MixtralForCausalLM", DECODER | EXPERTS | {"num_local_experts": 12}, untried="quanto slidesparse"
    ),
    "bert": Kind("BertForMaskedLM", ENCODER),
    "bert-base": Kind("BertModel", ENCODER),
    "bert-legacy": Kind("BertForMaskedLM", ENCODER),
    "roberta": Kind("RobertaForMaskedLM", ENCODER),
    "xlm-roberta": Kind("XLMRobertaForSequenceClassification", ENCODER | {"num_labels": 16}),
    "distilbert": Kind("DistilBertForMaskedLM", ENCODER | {"hidden_dim": 160}),
    "mpnet": Kind("MPNetModel", ENCODER),
    "modernbert": Kind(
        "ModernBertForMaskedLM",
        ENCODER | TOKENS | {"cls_token_id": 1, "sep_token_id": 2},
        untried="orbitquant",
    ),
    "t5": Kind("T5ForConditionalGeneration", T5, TEXT | ANSWER, untried="orbitquant"),
    "flan-t5": Kind(
        "T5ForConditionalGeneration",
        T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
        TEXT | ANSWER,
        untried="quanto orbitquant",
    ),
    "whisper": Kind(
        "WhisperForConditionalGeneration", WHISPER | {"decoder_start_token_id": 1}, SPECTRA | ANSWER
    ),
    "wav2vec2": Kind("Wav2Vec2ForCTC", SPEECH, SOUND, untried="orbitquant"),
    "vit": Kind("ViTForImageClassification", VISION | {"num_labels": 16}, IMAGES),
    "deit": Kind("DeiTModel", VISION, IMAGES),
    "resnet": Kind("ResNetModel", {"embedding_size": 32, "hidden_sizes": [128], "depths": [1]}, IMAGES),
    "llava": Kind(
        "LlavaForConditionalGeneration",
        {"text_config": DECODER | {"model_type": "llama"}, "vision_config": VISION, "image_token_index": 3},
        IMAGES_IN_TEXT,
        untried="orbitquant",
    ),
    "gemma3": Kind(
        "Gemma3ForConditionalGeneration",
        {"text_config": DECODER, "vision_config": VISION, "image_token_index": 3, "mm_tokens_per_image": 4},
        IMAGES_IN_TEXT,
        untried="orbitquant",
    ),
    # No table names these. One is renamed on loading, and one multiplies by its Linears' weights itself.
    "swin": Kind(
        "SwinModel",
        {"image_size": 16, "embed_dim": 32, "depths": [1, 1], "num_heads": [2, 2], "window_size": 2},
        IMAGES,
        untried="quanto orbitquant slidesparse",
    ),
    "wavlm": Kind("WavLMModel", SPEECH, SOUND, untried="quanto orbitquant slidesparse"),
}

# With the distance from the dense model that rounding explains. Lost weights put it at 0.5 or more.
METHODS = {
    "quanto": (["quanto:qint8"], 0.05),
    "orbitquant": (["orbitquant:w6a6", "--codebook-version", 1], 0.2),  # upstream solves version 2 slowly
    "slidesparse": (["slidesparse:2:2"], 0.1),
}
# These have no module that the method stores.
REFUSED = {("gpt2", "quanto"), ("gpt2", "slidesparse"), ("resnet", "orbitquant"), ("resnet", "slidesparse")}


def rewrite(folder, change):
    save_file(change(load_weights(folder)), folder / "model.safetensors", {"format": "pt"})


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def as_published(name, folder):
    """What older releases of transformers saved, and the Hub still holds."""
    if name == "flan-t5":
        edit_config(folder, tie_word_embeddings=False)
        rewrite(folder, lambda tensors: tensors | {"lm_head.weight": torch.randn(96, 64)})
    if name == "bert-legacy":

        def legacy(name):
            return name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

        rewrite(folder, lambda tensors: {legacy(name): each for name, each in tensors.items()})


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    """Gives a kind's folder and its output."""

    @cache
    @torch.no_grad()
    def make(name, dtype=torch.float32):
        kind = KINDS[name]
        model_class = getattr(transformers, kind.class_name)
        torch.manual_seed(0)
        model = model_class(model_class.config_class(**kind.config))
        # As initialised, a layer adds so little that a wrong one would not show.
        for key, parameter in model.named_parameters():
            if parameter.dim() == 1:
                parameter += 0.1 * torch.randn_like(parameter)
            elif "t5" not in name:
                inputs = parameter.shape[-1] if "experts" in key else parameter[0].numel()
                parameter.normal_(std=0.7 / inputs**0.5)
        folder = tmp_path_factory.mktemp(name)
        model.to(dtype).save_pretrained(folder)
        as_published(name, folder)
        return folder, output_of(from_pretrained(folder), kind.inputs)

    return make


@pytest.fixture
def check(bitfold, dense, tmp_path):
    def run(name, options, tolerance, dtype=torch.float32):
        source, expected = dense(name, dtype)
        inputs = KINDS[name].inputs
        return assert_loads_rightly(bitfold, source, tmp_path / "out", options, inputs, expected, tolerance)

    return run


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", KINDS)
def test_each_method_on_each_kind(bitfold, dense, check, tmp_path, name, method):
    if (name, method) in REFUSED:
        refusal = bitfold("compress", dense(name)[0], tmp_path / "out", "--method", method, status=1)
        assert "none of its modules" in refusal.stderr
    else:
        assert advises_load_into(check(name, *METHODS[method])) == (method in KINDS[name].untried)


@pytest.mark.parametrize("name", [name for name in KINDS if (name, "slidesparse") not in REFUSED])
def test_packed_groups_on_each_kind(check, name):
    advises = advises_load_into(check(name, ["compressed-tensors:w8a16"], 0.05))
    reads_weights = name in ("t5", "flan-t5", "modernbert", "wav2vec2", "gemma3")
    assert advises == ("slidesparse" in KINDS[name].untried or reads_weights)


@pytest.mark.parametrize("name", ["llama", "llama-tied", "mistral", "qwen2", "qwen3", "phi3"])
def test_vptq_on_each_kind_that_its_loader_takes(check, name):
    assert not advises_load_into(check(name, ["vptq:v2-k256-256", "--calibration-tokens", 256], 0.15))


@pytest.mark.parametrize("name", ["qwen3_moe", "mixtral"])
def test_vptq_on_kinds_that_its_loader_may_not_take(check, name):
    assert advises_load_into(check(name, ["vptq:v2-k256-256", "--calibration-tokens", 256], 0.15))


@pytest.mark.parametrize("name", ["t5", "whisper", "vit", "distilbert", "gpt2"])
def test_vptq_refuses_the_other_kinds(bitfold, dense, tmp_path, name):
    bitfold("compress", dense(name)[0], tmp_path / "out", "--method", "vptq", status=1)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["vit", "resnet", "llava", "whisper", "mixtral"])
def test_grouped_codes_keep_their_shapes(check, name):
    check(name, ["quanto:qint4"], 0.35)


@pytest.mark.parametrize("preset", ["2:8", "2:4"])
@pytest.mark.parametrize("name", ["llama-tied", "t5", "vit", "qwen3_moe"])
def test_slid_weights_never_load_wrongly(bitfold, dense, tmp_path, name, preset):
    bitfold("compress", dense(name)[0], tmp_path / "out", "--method", f"slidesparse:{preset}")
    bitfold("export", tmp_path / "out", tmp_path / "pruned")
    inputs = KINDS[name].inputs
    expected = output_of(from_pretrained(tmp_path / "pruned"), inputs)
    assert_right_or_raises(partial(plainly, tmp_path / "out"), inputs, expected, 0.1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("name", "excluded"),
    [
        ("vit", "*.0.attention.*"),
        ("llava", "vision_tower.*"),
        ("distilbert", "*.1.ffn.*"),
        ("mixtral", "*.0.self*"),
    ],
)
def test_excluded_modules_stay_dense_under_any_name(bitfold, dense, check, tmp_path, name, excluded, method):
    options, tolerance = METHODS[method]
    check(name, [*options, "--exclude", excluded], tolerance)
    bitfold("compress", dense(name)[0], tmp_path / "again", "--like", tmp_path / "out")
    assert_same_tensors(load_weights(tmp_path / "again"), load_weights(tmp_path / "out"))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("name", "part"),
    [("t5", "T5EncoderModel"), ("distilbert", "DistilBertModel"), ("llama-tied", "LlamaModel")],
)
def test_a_part_of_the_model_is_right_or_raises(bitfold, dense, tmp_path, name, part, method):
    (options, tolerance), source, part = METHODS[method], dense(name)[0], getattr(transformers, part)
    bitfold("compress", source, tmp_path / "out", "--method", *options, "--exclude", "*.0.*")
    expected = output_of(from_pretrained(source, part), TEXT)
    assert_right_or_raises(partial(plainly, tmp_path / "out", part), TEXT, expected, tolerance)


@pytest.mark.parametrize("name", ["qwen3_moe", "mixtral"])
def test_transformers_keeps_experts_that_slidesparse_leaves_dense(bitfold, dense, tmp_path, name):
    source, expected = dense(name)
    bitfold("compress", source, tmp_path / "out", "--method", "slidesparse:2:2", "--exclude", "*.experts.*")
    assert relative_l2(output_of(plainly(tmp_path / "out"), TEXT), expected) < 0.1


def test_an_orbitquant_artifact_makes_plain_transformers_raise(bitfold, dense, tmp_path):
    bitfold("compress", dense("llama")[0], tmp_path / "out", "--method", "orbitquant", "--layout", "artifact")
    with pytest.raises(ValueError, match="quant_method"):
        plainly(tmp_path / "out")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "name", ["llama-tied", "gpt2", "t5", "flan-t5", "distilbert", "whisper", "qwen3_moe"]
)
def test_whatever_is_included_loads_or_is_refused(bitfold, dense, check, tmp_path, name, method):
    """One pattern for each kind of module."""
    (options, tolerance), source = METHODS[method], dense(name)[0]
    left = bitfold.json("inspect", source)["dense_modules"]
    patterns = {module["kind"]: module["name"] for module in left} | {
        part: f"*{part}*" for part in [".experts.", "mlp.gate"] if name == "qwen3_moe"
    }
    for pattern in patterns.values():
        choice = [*options, "--include", pattern, "--force"]
        call = ["compress", source, tmp_path / "out", "--method", *choice]
        plan = subprocess.run(bitfold.command([*call, "--dry-run"]), capture_output=True, text=True)
        if plan.returncode == 0:
            check(name, choice, tolerance)
        else:
            assert bitfold(*call, status=1).stderr == plan.stderr


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("whisper", torch.float32, torch.float16),
        ("t5", torch.float32, torch.float16),
        ("llava", torch.float32, torch.bfloat16),
        ("llama-tied", torch.bfloat16, torch.float32),
    ],
)
def test_dtype_sets_the_whole_models_type(check, tmp_path, name, before, after, method):
    options, tolerance = METHODS[method]
    check(name, [*options, "--dtype", str(after).removeprefix("torch.")], tolerance, before)
    assert AutoConfig.from_pretrained(tmp_path / "out").dtype == after
    stored = load_weights(tmp_path / "out")
    floats = [
        t for key, t in stored.items() if t.is_floating_point() and t.numel() and "row_norms" not in key
    ]
    assert {tensor.dtype for tensor in floats} == {after}


def test_vptq_takes_a_dtype(check, tmp_path):
    check("llama-tied", ["vptq:v2-k256-256", "--calibration-tokens", 256, "--dtype", "f16"], 0.15)
    assert {t.dtype for t in load_weights(tmp_path / "out").values() if t.is_floating_point()} == {
        torch.float16
    }
