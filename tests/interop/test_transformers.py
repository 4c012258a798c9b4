"""The decoder, `eval` and `export` against transformers."""

import json

import pytest
import torch
from families import VARIANTS, load, save_tiny_model
from oracle import perplexity, relative_l2, text_ids
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM


@pytest.mark.parametrize("variant", VARIANTS)
def test_architectures(forward, tmp_path, variant):
    dtype = [torch.bfloat16, torch.float16, torch.float32][list(VARIANTS).index(variant) % 3]
    save_tiny_model(tmp_path / "model", *VARIANTS[variant], dtype)
    ids = torch.randint(211, (150,))
    expected = load(tmp_path / "model")(ids[None]).logits[0]
    assert relative_l2(forward(tmp_path / "model", ids, "--exact"), expected) < 1e-4
    assert relative_l2(forward(tmp_path / "model", ids), expected) < 0.01


def test_a_tied_model_may_store_only_its_head(bitfold, forward, tmp_path):
    save_tiny_model(tmp_path / "model", *VARIANTS["biases-tied"], torch.float32)
    file = tmp_path / "model" / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(file).items()}
    weights["lm_head.weight"] = weights.pop("model.embed_tokens.weight")
    save_file(weights, file)
    ids = torch.arange(40)
    expected = load(tmp_path / "model")(ids[None]).logits[0]
    assert relative_l2(forward(tmp_path / "model", ids, "--exact"), expected) < 1e-4
    bitfold("compress", tmp_path / "model", tmp_path / "small", "--method", "quanto")
    bitfold("verify", tmp_path / "small", "--source", tmp_path / "model")
    assert relative_l2(forward(tmp_path / "small", ids), expected) < 0.05


@pytest.mark.parametrize("variant", ["gemma3-newer-ropes", "gpt2"])
def test_other_families_calibrate_verify_and_export(bitfold, forward, tmp_path, variant):
    dense, small = tmp_path / "model", tmp_path / "small"
    save_tiny_model(dense, *VARIANTS[variant], torch.float32)
    bitfold(
        "compress",
        dense,
        small,
        "--method",
        "orbitquant:w6a8",
        "--rounding",
        "gptq",
        "--calibration-tokens",
        1024,
    )
    bitfold("verify", small, "--source", dense)
    bitfold("export", small, tmp_path / "exported", "--dtype", "f32")
    ids = torch.arange(60)
    ours = forward(small, ids, "--exact", "--activation-bits", 16)
    assert relative_l2(ours, load(tmp_path / "exported")(ids[None]).logits[0]) < 1e-4
    assert relative_l2(forward(small, ids), load(dense)(ids[None]).logits[0]) < 0.15


def test_gemmas_norms_may_be_zeros(bitfold, tmp_path):
    save_tiny_model(tmp_path / "model", *VARIANTS["gemma3-untied"], torch.float32)
    file = tmp_path / "model" / "model.safetensors"
    save_file({name: tensor * ("norm" not in name) for name, tensor in load_file(file).items()}, file)
    assert bitfold.json("verify", tmp_path / "model")["ok"]


def test_the_real_gpt2(bitfold, forward, fetch_model, shared, tmp_path):
    dense, small = fetch_model("openai-community/gpt2"), tmp_path / "small"
    text = shared / "text" / "wikitext2-test.txt"
    ids = torch.tensor(text_ids(dense, text, 300))
    expected = AutoModelForCausalLM.from_pretrained(dense)(ids[None]).logits[0].detach()
    assert relative_l2(forward(dense, ids, "--exact"), expected) < 1e-4

    calibration = ["--calibration", shared / "text" / "wikitext2-valid.txt", "--calibration-tokens", 4096]
    bitfold("compress", dense, small, "--method", "orbitquant:w4a8", "--rounding", "gptq", *calibration)
    bitfold("verify", small, "--source", dense)
    assert bitfold.json("eval", small, "--text", text, "--max-tokens", 1024, "--reference", dense)["kl"] < 0.1
    assert len(bitfold.json("run", small, "-p", "The capital of France is", "-n", 8)["ids"]) == 8


def test_a_compressed_embedding_serves_as_the_tied_head(bitfold, forward, tmp_path):
    dense, small = tmp_path / "model", tmp_path / "small"
    save_tiny_model(dense, *VARIANTS["biases-tied"], torch.float32)
    bitfold("compress", dense, small, "--method", "slidesparse:2:2")
    weights = {name: tensor.clone() for name, tensor in load_file(small / "model.safetensors").items()}
    table = weights["model.embed_tokens.weight"]
    scales = weights["model.embed_tokens.weight_scale"] = table.abs().amax(1, keepdim=True) / 127
    weights["model.embed_tokens.weight"] = (table / scales).round().to(torch.int8)
    save_file(weights, small / "model.safetensors")
    (small / "SHA256SUMS").unlink()

    bitfold("verify", small, "--source", dense)
    bitfold("export", small, tmp_path / "exported")
    ids = torch.arange(40)
    expected = load(tmp_path / "exported")(ids[None]).logits[0]
    assert relative_l2(forward(small, ids, "--exact", "--activation-bits", 16), expected) < 1e-4
    assert relative_l2(forward(small, ids), expected) < 0.03


def test_layers_beyond_the_config_are_left_out_with_a_warning(bitfold, forward, tmp_path):
    save_tiny_model(tmp_path / "model", "llama", {}, torch.float32)
    file = tmp_path / "model" / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"num_hidden_layers": 1}))
    ids = torch.arange(40)
    expected = AutoModelForCausalLM.from_pretrained(file.parent)(ids[None]).logits[0].detach()
    assert relative_l2(forward(file.parent, ids, "--exact"), expected) < 1e-4
    assert "num_hidden_layers is 1" in bitfold("bench", file.parent, "--repeats", 1).stderr


def test_perplexity_of_the_real_model(bitfold, real_model, shared):
    text = shared / "text" / "wikitext2-test.txt"
    expected = perplexity(load(real_model), text_ids(real_model, text, 2500), 2048)
    scores = bitfold.json("eval", real_model, "--text", text, "--max-tokens", 2500)
    assert scores["tokens"] == 2498
    assert scores["perplexity"] == pytest.approx(expected, rel=1e-3)


def test_greedy_text_of_the_real_model(bitfold, real_model, tmp_path):
    prompt = tmp_path / "prompt.txt"
    prompt.write_text("<|im_start|>user\nName one colour.<|im_end|>\n<|im_start|>assistant\n")
    ids = torch.tensor([bitfold.json("tokenize", real_model, "--file", prompt)["ids"]])
    expected = load(real_model).generate(ids, max_new_tokens=24, do_sample=False)[0, ids.shape[1] :].tolist()
    ours = bitfold.json("run", real_model, "-p", prompt.read_text(), "-n", 24, "--exact")
    assert ours["ids"] == (expected[:-1] if ours["finish_reason"] == "stop" else expected)


@pytest.mark.parametrize("options", [[], ["--quantize-head"]])
def test_transformers_loads_an_export(bitfold, forward, tmp_path, options):
    save_tiny_model(tmp_path / "model", *VARIANTS["biases-tied"], torch.bfloat16)
    config = json.loads((tmp_path / "model" / "config.json").read_text())
    (tmp_path / "model" / "config.json").write_text(
        json.dumps({**config, "architectures": ["LlamaForCausalLM"]})
    )
    bitfold("compress", tmp_path / "model", tmp_path / "small", "--method", "quanto", *options)
    bitfold("export", tmp_path / "small", tmp_path / "dense", "--dtype", "f32")
    ids = torch.arange(40)
    assert (
        relative_l2(
            load(tmp_path / "dense")(ids[None]).logits[0], forward(tmp_path / "small", ids, "--exact")
        )
        < 1e-4
    )
