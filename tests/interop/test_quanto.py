"""quanto against optimum-quanto itself."""

import json

import pytest
import torch
from optimum.quanto import QuantizedModelForCausalLM, freeze, qint8, quantization_map, quantize, requantize
from oracle import assert_same_tensors, load_weights, relative_l2
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

PROMPT = [504, 3575, 282, 4649, 314, 7042, 30, 378, 3575, 282, 4908, 314, 5958, 28, 284, 260]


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

    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(ours), dtype=torch.float32)
    widened = {name: t.float() if t.is_floating_point() else t for name, t in load_weights(ours).items()}
    requantize(model, widened, json.loads((ours / "quantization_map.json").read_text()))
    model.tie_weights()
    assert relative_l2(model(ids).logits[0], logits) < 1e-4


def test_the_default_path_keeps_the_perplexity(bitfold, ours, shared):
    scoring = ["eval", ours, "--text", shared / "text" / "wikitext2-test.txt", "--max-tokens", 1024]
    exact = bitfold.json(*scoring, "--exact")["perplexity"]
    assert bitfold.json(*scoring)["perplexity"] == pytest.approx(exact, rel=5e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_any_module_of_any_type_is_bit_exact(bitfold, tmp_path, dtype):
    torch.manual_seed(0)
    modules = {
        "conv": torch.nn.Conv2d(3, 5, 3),
        "odd": torch.nn.Linear(37, 19),
        "one_output": torch.nn.Linear(16, 1),
        "position_embedding": torch.nn.Embedding(9, 4),
    }
    model = torch.nn.ModuleDict(modules).requires_grad_(False)
    model["odd"].weight[0] = 0
    model["odd"].weight[1] *= 1e-5  # its float16 scale underflows
    save_file(model.to(dtype).state_dict(), tmp_path / "net.safetensors")
    bitfold("compress", tmp_path / "net.safetensors", tmp_path / "out", "--method", "quanto")

    quantize(model, weights=qint8)
    freeze(model)
    assert_same_tensors(load_file(tmp_path / "out" / "model.safetensors"), model.state_dict())
    assert json.loads((tmp_path / "out" / "quantization_map.json").read_text()) == quantization_map(model)
