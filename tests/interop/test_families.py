"""Hybrids, mixtures and the other recent families: every command, against transformers and llama.cpp."""

import functools
import json
import shutil

import peer
import pytest
import torch
import transformers
from families import RECENT, load, save_tiny_model
from oracle import load_weights, relative_l2
from safetensors.torch import save_file

IDS = torch.randint(3, 211, (150,), generator=torch.Generator().manual_seed(0))
NOT_IN_GGUF = {
    "qwen3.5-uneven": "biases",
    "qwen3-moe-uneven": "layers",
    "smollm3-listed": "layers",
    "lfm2-biased": "biases",
}
CONVERTIBLE = [name for name in RECENT if name not in [*NOT_IN_GGUF, "ministral"]]
FEW_TOKENS = ["--calibration-tokens", 1024]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    @functools.cache
    def save(variant, *, stacked=False, calm=False):
        """Rounding is not lost in chaos in one that is `calm`."""
        folder = tmp_path_factory.mktemp("tiny") / "model"
        save_tiny_model(
            folder, *RECENT[variant], torch.float32, 0.02 if calm else 0.1, save_original_format=not stacked
        )
        if calm and variant.startswith("gemma4"):  # which does not scale its scores
            weights = {
                name: weight * (0.2 if "q_norm" in name else 1)
                for name, weight in load_weights(folder).items()
            }
            save_file(weights, folder / "model.safetensors")
        return folder

    return save


def logits_of(folder, ids=IDS):
    return load(folder)(ids[None]).logits[0]


def typical_error(actual, expected):
    """A token near a tie may take another expert, and then says nothing of the rounding."""
    return float(((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).median())


@pytest.mark.parametrize("variant", RECENT)
def test_runs_as_transformers(bitfold, forward, tiny, variant):
    source = tiny(variant)
    expected = logits_of(source)
    assert relative_l2(forward(source, IDS, "--exact"), expected) < 1e-4
    assert relative_l2(forward(source, IDS), expected) < 0.05
    assert (
        relative_l2(forward(source, IDS[:9], "--exact", "--isa", "portable"), logits_of(source, IDS[:9]))
        < 1e-4
    )
    assert bitfold.json("verify", source)["ok"]


@pytest.mark.parametrize("variant", RECENT)
def test_token_by_token(bitfold, tiny, tmp_path, variant):
    """Past the windows, past a page of the cache, and past the length at which Phi-3 changes its RoPE."""
    folder, letters = shutil.copytree(tiny(variant), tmp_path / "model"), [chr(0x100 + i) for i in range(211)]
    model = {"type": "BPE", "merges": [], "vocab": {letter: i for i, letter in enumerate(letters)}}
    (folder / "tokenizer.json").write_text(json.dumps({"model": model}))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "TokenizersBackend"}')
    (folder / "generation_config.json").write_text("{}")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"eos_token_id": None}))
    prompt = "".join(letters[token] for token in IDS[:5])
    ids = torch.tensor(
        IDS[:5].tolist() + bitfold.json("run", folder, "-p", prompt, "-n", 140, "--exact")["ids"]
    )
    assert len(ids) == 145
    for first, end in [(5, 41), (41, 145)]:
        logits = logits_of(tiny(variant), ids[: end - 1])[first - 1 :]
        assert (logits.amax(-1) - logits.gather(-1, ids[first:end, None])[:, 0]).max() < 1e-3


@pytest.mark.parametrize("variant", ["qwen3.5-moe", "qwen3-moe", "mixtral"])
def test_experts_may_be_stacked(bitfold, forward, tiny, tmp_path, variant):
    source = tiny(variant, stacked=True)
    assert any(name.endswith("experts.gate_up_proj") for name in load_weights(source))
    assert torch.equal(forward(source, IDS), forward(tiny(variant), IDS))
    report = bitfold.json("compress", source, tmp_path / "small", "--method", "compressed-tensors:w8a16")
    assert any(".experts.4." in module["name"] for module in report["modules"])
    bitfold("verify", tmp_path / "small", "--source", source)
    bitfold("export", tmp_path / "small", tmp_path / "dense")
    assert typical_error(logits_of(tmp_path / "dense"), logits_of(source)) < 0.08


def test_a_gguf_refuses_linear_heads_of_two_widths_by_name(bitfold, tmp_path):
    family, settings = RECENT["qwen3.5"]
    save_tiny_model(tmp_path / "source", family, settings | {"linear_key_head_dim": 16}, torch.float32)
    refusal = bitfold("export", tmp_path / "source", tmp_path / "model.gguf", status=1).stderr
    assert "linear_key_head_dim" in refusal


@pytest.mark.parametrize("variant", RECENT)
def test_llama_cpp_runs_our_file(bitfold, forward, tiny, tmp_path, variant):
    source, path = tiny(variant), tmp_path / "model.gguf"
    if variant in NOT_IN_GGUF:
        assert NOT_IN_GGUF[variant] in bitfold("export", source, path, status=1).stderr
        return
    bitfold("export", source, path)
    expected = logits_of(source, IDS[:60])
    assert typical_error(peer.logits(path, IDS[:60]), expected) < 3e-3
    assert relative_l2(forward(path, IDS[:60], "--exact"), expected) < 1e-4
    bitfold("verify", path, "--source", source)
    bitfold("export", path, tmp_path / "back")
    assert relative_l2(logits_of(tmp_path / "back", IDS[:60]), expected) < 1e-4


@pytest.fixture(scope="module")
def converted(tiny, tmp_path_factory):
    """By llama.cpp's own converter."""
    folder = tmp_path_factory.mktemp("converted")
    paths = {variant: folder / f"{variant}.gguf" for variant in CONVERTIBLE}
    for variant in paths:  # Gemma's converter counts the tokens there
        vocabulary = {"model": {"vocab": dict.fromkeys(map(str, range(211)))}, "added_tokens": []}
        (shutil.copytree(tiny(variant), folder / variant) / "tokenizer.json").write_text(
            json.dumps(vocabulary)
        )
    peer.convert({folder / variant: path for variant, path in paths.items()})
    return paths


@pytest.mark.parametrize("variant", CONVERTIBLE)
def test_we_run_llama_cpps_file(bitfold, forward, tiny, converted, tmp_path, variant):
    ids, small = IDS[:60], tmp_path / "small.gguf"
    assert relative_l2(forward(converted[variant], ids, "--exact"), logits_of(tiny(variant), ids)) < 1e-4
    peer.quantize(converted[variant], small, 7)
    assert typical_error(forward(small, ids), peer.logits(small, ids)) < 0.08
    bitfold("verify", small, "--source", tiny(variant))
    bitfold("export", small, tmp_path / "again.gguf")
    assert torch.equal(forward(tmp_path / "again.gguf", ids, "--exact"), forward(small, ids, "--exact"))


@pytest.mark.parametrize(
    "variant", ["qwen3.5-moe", "mixtral", "gemma4-shared", "gemma4-experts", "gpt-oss", "phi3-long", "lfm2"]
)
def test_each_effort_and_a_budget(bitfold, forward, tiny, tmp_path, variant):
    source, ids, errors = tiny(variant, calm=True), IDS[:60], {}
    expected = logits_of(source, ids)
    for effort in ("none", "quick", "normal"):
        path = tmp_path / f"{effort}.gguf"
        options = ["--method", "gguf:Q5_0", "--pure", "--effort", effort, "--calibration-tokens", 8192]
        bitfold("compress", source, path, *options)
        bitfold("verify", path, "--source", source)
        errors[effort] = typical_error(forward(path, ids, "--exact"), expected)
    # Random weights meet white inputs, which leave calibration little to gain.
    assert max(errors["normal"], errors["quick"]) < 1.1 * errors["none"], errors
    assert typical_error(peer.logits(path, ids), forward(path, ids, "--exact")) < max(0.05, errors["normal"])

    budget = path.stat().st_size
    bitfold(
        "compress", source, tmp_path / "sized.gguf", "--size", f"{budget}B", "--effort", "best", *FEW_TOKENS
    )
    assert 0.95 * budget < (tmp_path / "sized.gguf").stat().st_size <= budget
    assert typical_error(peer.logits(tmp_path / "sized.gguf", ids), expected) < 1.3 * errors["none"]


@pytest.mark.parametrize("variant", ["qwen3.5-moe", "gemma4-shared", "gpt-oss", "lfm2"])
@pytest.mark.parametrize(
    "method",
    [
        "quanto:qint4 --effort normal",
        "orbitquant:w6a8 --effort quick",
        "slidesparse:2:8 --effort quick",
        "vptq:v2-k256-0",
        "compressed-tensors:w4a16",
    ],
)
def test_every_method(bitfold, forward, tiny, tmp_path, variant, method):
    source, small = tiny(variant, calm=True), tmp_path / "small"
    messages = bitfold("compress", source, small, "--method", *method.split(), *FEW_TOKENS).stderr
    assert ("cannot hold stacked experts" in messages) == (variant == "gpt-oss")
    bitfold("verify", small, "--source", source)
    assert typical_error(forward(small, IDS), logits_of(source)) < (0.75 if "vptq" in method else 0.45)
    bitfold("export", small, tmp_path / "dense", "--dtype", "f32")
    assert relative_l2(logits_of(tmp_path / "dense"), forward(tmp_path / "dense", IDS, "--exact")) < 1e-4


def rewritten(source, folder, weights, quantization=None):
    shutil.copytree(source, folder)
    save_file({name: tensor.contiguous() for name, tensor in weights.items()}, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | ({"quantization_config": quantization} if quantization else {}))
    )
    return folder


def test_calibration_gains_on_experts_with_real_weights(bitfold, real_model, shared, tmp_path):
    """Four layers of a real model, whose MLP is each of three experts."""
    source = shutil.copytree(real_model, tmp_path / "source", copy_function=shutil.copyfile)
    weights = {}
    for name, weight in load_weights(real_model).items():
        layer, _, projection = name.partition(".mlp.")
        if ".layers." in name and int(name.split(".")[2]) > 3:
            continue
        if not projection:
            weights[name] = weight
            continue
        leaf = {"gate": "w1", "up": "w3", "down": "w2"}[projection.partition("_")[0]]
        weights |= {f"{layer}.block_sparse_moe.experts.{i}.{leaf}.weight": weight.clone() for i in range(3)}
        weights[f"{layer}.block_sparse_moe.gate.weight"] = weight.flatten()[: 3 * 576].view(3, 576).clone()
    save_file(weights, source / "model.safetensors")
    mixture = {
        "model_type": "mixtral",
        "num_hidden_layers": 4,
        "num_local_experts": 3,
        "num_experts_per_tok": 1,
    }
    (source / "config.json").write_text(
        json.dumps(json.loads((source / "config.json").read_text()) | mixture)
    )

    kl, path = {}, tmp_path / "model.gguf"
    text = [
        "--calibration",
        shared / "text/wikitext2-valid.txt",
        "--calibration-share",
        1,
        "--calibration-tokens",
        8192,
    ]
    for effort in ("none", "quick", "normal"):
        bitfold(
            "compress",
            source,
            path,
            "--force",
            "--method",
            "gguf:Q4_0",
            "--include",
            "*_exps",
            "--effort",
            effort,
            *text,
        )
        scored = ["--text", shared / "text/wikitext2-test.txt", "--max-tokens", 512]
        kl[effort] = bitfold.json("eval", path, "--reference", source, *scored)["kl"]
    assert max(kl["quick"], kl["normal"]) < 0.8 * kl["none"], kl


def test_a_seldom_expert_borrows_and_is_named(bitfold, tiny, tmp_path):
    weights = load_weights(tiny("gpt-oss"))
    weights["model.layers.1.mlp.router.bias"][4] = -100
    source = rewritten(tiny("gpt-oss"), tmp_path / "source", weights)
    for effort in ("quick", "normal"):
        notes = bitfold.json(
            "compress", source, tmp_path / f"{effort}.gguf", "--effort", effort, *FEW_TOKENS
        )["notes"]
        assert any("borrowed" in note and "experts." in note for note in notes)
        bitfold("verify", tmp_path / f"{effort}.gguf", "--source", source)


def test_block_scaled_fp8_is_decoded_as_it_is_read(bitfold, forward, tiny, tmp_path):
    dense, narrow = load_weights(tiny("qwen3-moe")), {}
    for name, weight in dense.items():
        narrow[name] = weight
        if name.endswith("_proj.weight"):
            scales = 0.002 + 0.002 * torch.rand(-(-weight.shape[0] // 64), -(-weight.shape[1] // 40))
            spread = scales.repeat_interleave(64, 0).repeat_interleave(40, 1)[
                : weight.shape[0], : weight.shape[1]
            ]
            narrow[name], narrow[f"{name}_scale_inv"] = (weight / spread).to(torch.float8_e4m3fn), scales
            dense[name] = narrow[name].float() * spread
    declared = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [64, 40]}
    source = rewritten(tiny("qwen3-moe"), tmp_path / "fp8", narrow, declared)
    twin = rewritten(tiny("qwen3-moe"), tmp_path / "twin", dense)
    assert relative_l2(forward(source, IDS, "--exact"), logits_of(twin)) < 1e-4
    bitfold("verify", source)
    for method in ["quanto:qint4", "orbitquant", "slidesparse:2:8", "compressed-tensors:w4a16", "gguf:Q4_0"]:
        outputs = []
        for each in (source, twin):
            outputs.append(tmp_path / f"{each.name} {method}")
            bitfold("compress", each, outputs[-1], "--method", method, *FEW_TOKENS)
        bitfold("verify", outputs[0], "--source", source)
        assert torch.equal(*(forward(output, IDS[:20]) for output in outputs)), method


def test_mxfp4_experts_keep_their_codes(bitfold, forward, tiny, tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    dense, narrow = load_weights(tiny("gpt-oss")), {}
    for name, weight in dense.items():
        if not name.endswith("_proj"):
            narrow[name] = weight
            continue
        experts, inputs, outputs = weight.shape
        blocks = narrow[f"{name}_blocks"] = torch.randint(
            256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8
        )
        scales = narrow[f"{name}_scales"] = torch.randint(120, 124, blocks.shape[:-1], dtype=torch.uint8)
        dense[name] = convert_moe_packed_tensors(blocks, scales).float()
    source = rewritten(tiny("gpt-oss"), tmp_path / "mxfp4", narrow, {"quant_method": "mxfp4"})
    ids = IDS[:60]
    expected = logits_of(rewritten(tiny("gpt-oss"), tmp_path / "twin", dense), ids)
    assert relative_l2(forward(source, ids, "--exact"), expected) < 1e-4
    assert typical_error(forward(source, ids), expected) < 0.05

    peer.convert({source: tmp_path / "theirs.gguf"})
    bitfold("export", source, tmp_path / "exported.gguf")
    bitfold("export", source, tmp_path / "decoded", "--dtype", "f32")
    assert relative_l2(logits_of(tmp_path / "decoded", ids), expected) < 1e-4
    for name in ("theirs.gguf", "exported.gguf"):
        assert relative_l2(forward(tmp_path / name, ids, "--exact"), expected) < 1e-4
    modules = bitfold.json("compress", source, tmp_path / "small.gguf", *FEW_TOKENS)["modules"]
    assert {module["scheme"] for module in modules if ".experts." in module["name"]} == {"MXFP4"}
    bitfold("verify", tmp_path / "small.gguf", "--source", source)
    assert "OUT.gguf" in bitfold("compress", source, tmp_path / "folder", status=1).stderr


TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_TOWER = {"depth": 1, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 96}
MULTIMODAL = {
    "qwen3_5": ("qwen3.5", QWEN_TOWER),
    "qwen3_5_moe": ("qwen3.5-moe", QWEN_TOWER),
    "gemma4": (
        "gemma4-shared",
        {**TOWER, "num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 16},
    ),
    "mistral3": ("ministral3", {**TOWER, "head_dim": 16}),
}


@pytest.mark.parametrize("model_type", MULTIMODAL)
@torch.no_grad()
def test_a_multimodal_model_runs_as_its_text_model(bitfold, forward, tiny, tmp_path, model_type):
    variant, tower = MULTIMODAL[model_type]
    text = json.loads((tiny(variant) / "config.json").read_text())
    config = transformers.AutoConfig.for_model(model_type, text_config=text, vision_config=tower)
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    for parameter in model.parameters():
        parameter.add_(0.04 * torch.randn_like(parameter))
    source, small, path, ids = (
        tmp_path / "source",
        tmp_path / "small",
        tmp_path / "model.gguf",
        IDS[IDS != 10][:60],
    )
    model.save_pretrained(source)
    expected = model(input_ids=ids[None]).logits[0]
    assert relative_l2(forward(source, ids, "--exact"), expected) < 1e-4

    report = bitfold.json(
        "compress", source, small, "--method", "compressed-tensors:w8a16", "--effort", "normal", *FEW_TOKENS
    )
    assert any("stay dense" in note and "vis" in note for note in report["notes"])
    assert all("language_model" in module["name"] for module in report["modules"])
    bitfold("verify", small, "--source", source)
    bitfold("export", small, tmp_path / "dense")
    loaded = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path / "dense")
    assert typical_error(loaded(input_ids=ids[None]).logits[0], expected) < 0.08

    assert any("leaves out" in note for note in bitfold.json("export", source, path)["notes"])
    assert relative_l2(peer.logits(path, ids), expected) < 3e-3
    bitfold("verify", path, "--source", source)


@pytest.mark.parametrize("effort", ["none", "quick", "normal"])
def test_compressing_a_mixture_holds_one_layer(bitfold, tmp_path, effort):
    def peak(layers):
        source = tmp_path / str(layers)
        sizes = {
            "hidden_size": 128,
            "moe_intermediate_size": 128,
            "head_dim": 16,
            "num_hidden_layers": layers,
        }
        experts = {"num_experts": 24, "num_experts_per_tok": 2, "norm_topk_prob": True}
        save_tiny_model(source, "qwen3_moe", sizes | experts, torch.float32)
        options = ["--method", "gguf:Q4_0", "--effort", effort, "--calibration-tokens", 256, "--threads", 2]
        return bitfold.peak_megabytes("compress", source, tmp_path / f"{layers}.gguf", *options)[0]

    assert peak(22) < peak(2) + 20  # of 94 MB more experts


@pytest.mark.parametrize("options", ["compressed-tensors --effort none", "compressed-tensors", "vptq"])
def test_unread_keys_and_values_are_stored_like_the_rest(bitfold, tiny, tmp_path, options):
    weights = load_weights(tiny("gemma4-shared"))
    for name in ("k_proj", "v_proj"):
        weights[f"model.layers.3.self_attn.{name}.weight"] = (
            2 * weights[f"model.layers.0.self_attn.{name}.weight"]
        )
    source = rewritten(tiny("gemma4-shared"), tmp_path / "source", weights)
    budget = ["--bits", 8] if options == "vptq" else []
    report = bitfold.json(
        "compress", source, tmp_path / "out", "--method", *options.split(), *budget, *FEW_TOKENS
    )
    assert "model.layers.3.self_attn.k_proj" in [module["name"] for module in report["modules"]]
    bitfold("verify", tmp_path / "out", "--source", source)


@pytest.mark.parametrize("by_row", [False, True])
def test_fp8_with_plain_scales(forward, tiny, tmp_path, by_row):
    dense, narrow = load_weights(tiny("phi3")), load_weights(tiny("phi3"))
    for name in [name for name in dense if name.endswith("_proj.weight")]:
        scales = 0.002 + 0.002 * torch.rand((len(dense[name]), 1) if by_row else ())
        narrow[name], narrow[f"{name}_scale"] = (dense[name] / scales).to(torch.float8_e4m3fn), scales
        dense[name] = narrow[name].float() * scales
    source = rewritten(tiny("phi3"), tmp_path / "fp8", narrow, {"quant_method": "fp8"})
    twin = rewritten(tiny("phi3"), tmp_path / "twin", dense)
    assert relative_l2(forward(source, IDS, "--exact"), logits_of(twin)) < 1e-4


def test_phi_3_is_not_custom_code_and_open_bounds_are_sound(bitfold, tiny, tmp_path):
    weights = load_weights(tiny("phi3")) | {"tower.proj.input_max": torch.tensor(torch.inf)}
    source = rewritten(tiny("phi3"), tmp_path / "source", weights)
    config = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(json.dumps(config | {"auto_map": {"AutoConfig": "own.Phi3Config"}}))
    report = bitfold.json("compress", source, tmp_path / "out", "--method", "quanto")
    assert report["loading"]["tool"] == "optimum-quanto"
    assert bitfold.json("verify", source)["ok"]
