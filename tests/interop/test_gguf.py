"""GGUF in both directions, against llama.cpp, the `gguf` package and transformers."""

import json
import shutil

import gguf
import numpy as np
import peer
import pytest
import torch
from families import ALTERNATING, VARIANTS, load, save_tiny_model
from oracle import load_weights, relative_l2
from transformers import AutoTokenizer

IDS = torch.randint(211, (60,), generator=torch.Generator().manual_seed(0))
WIDE = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}
FILE_TYPES = {
    kind.name.removeprefix("MOSTLY_").removeprefix("ALL_"): int(kind) for kind in gguf.LlamaFileType
}
FILE_TYPES["MXFP4"] = FILE_TYPES["MXFP4_MOE"]
# The mixes whose usual block has another name.
MIX_OF = {"Q3_K": "Q3_K_M", "Q4_K": "Q4_K_M", "Q5_K": "Q5_K_M", "IQ2_S": "IQ2_M"}
# Each with a bound on the relative error of normal weights.
WRITTEN = {
    **{"F32": 0, "F16": 3e-4, "BF16": 2e-3, "Q8_0": 0.0053, "Q6_K": 0.018, "Q5_K": 0.036, "Q5_1": 0.036},
    **{"Q5_0": 0.042, "Q4_K": 0.072, "Q4_1": 0.072, "Q4_0": 0.084, "IQ4_NL": 0.076, "IQ4_XS": 0.077},
    **{"MXFP4": 0.115, "Q3_K": 0.15, "IQ3_S": 0.16, "IQ3_XXS": 0.2, "Q2_K": 0.27, "IQ2_S": 0.27},
    **{"IQ2_XS": 0.3, "IQ2_XXS": 0.35, "TQ2_0": 0.44, "TQ1_0": 0.44},
}
NOT_WRITTEN = ["Q1_0", "Q2_0", "IQ1_S", "IQ1_M"]
MIXES = [name for name in FILE_TYPES if name.startswith(("Q", "IQ", "TQ")) and name not in NOT_WRITTEN]
NEED_IMPORTANCE = ["IQ3_XS", "IQ3_XXS", "Q2_K_S", "IQ2_M", "IQ2_S", "IQ2_XS", "IQ2_XXS"]


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def decoded(tensor):
    return torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))


def even_importance(path):
    matrices = {name: tensor for name, tensor in tensors_of(path).items() if len(tensor.shape) == 2}
    return {name: np.ones(tensor.shape[0], np.float32) for name, tensor in matrices.items()}


def dense_gguf(bitfold, folder, model_type, settings):
    save_tiny_model(folder / "model", model_type, settings, torch.float32)
    bitfold("export", folder / "model", folder / "dense.gguf")
    return folder / "dense.gguf"


@pytest.fixture(scope="module")
def wide(bitfold, tmp_path_factory):
    """Qwen's rows keep their order, so a GGUF's matrices can be set beside an export's."""
    return dense_gguf(bitfold, tmp_path_factory.mktemp("wide"), "qwen3", {**WIDE, "head_dim": 64})


def assert_runs_as_transformers(bitfold, forward, path):
    bitfold("export", path, path.with_suffix(""), "--dtype", "f32")
    expected = load(path.with_suffix(""))(IDS[None]).logits[0]
    assert relative_l2(forward(path, IDS, "--exact"), expected) < 1e-4
    assert relative_l2(forward(path, IDS), expected) < 0.03
    assert relative_l2(forward(path, IDS[:1]), expected[:1]) < 0.03
    return load_weights(path.with_suffix(""))


def assert_decodes_as_gguf(weights, path, block):
    tensors = tensors_of(path)
    assert tensors["blk.1.ffn_down.weight"].tensor_type.name == block
    for ours, theirs in [("layers.1.mlp.down_proj", "blk.1.ffn_down"), ("embed_tokens", "token_embd")]:
        assert torch.equal(weights[f"model.{ours}.weight"], decoded(tensors[f"{theirs}.weight"]))


@pytest.mark.parametrize("block", [*WRITTEN, "IQ1_S", "IQ1_M"])
def test_reads_what_llama_cpp_quantized(bitfold, forward, wide, tmp_path, block):
    path = tmp_path / "theirs.gguf"
    peer.quantize(
        wide, path, FILE_TYPES[MIX_OF.get(block, block)], pure=True, importance=even_importance(wide)
    )
    assert_decodes_as_gguf(assert_runs_as_transformers(bitfold, forward, path), path, block)
    bitfold("verify", path, "--source", wide)


@pytest.mark.parametrize("block", WRITTEN)
def test_writes_each_block_type(bitfold, forward, wide, tmp_path, block):
    nearest, fed_back = tmp_path / "nearest.gguf", tmp_path / "fed-back.gguf"
    bitfold("compress", wide, nearest, "--method", f"gguf:{block}", "--pure", "--effort", "none")
    name = "blk.0.ffn_up.weight"
    assert relative_l2(decoded(tensors_of(nearest)[name]), decoded(tensors_of(wide)[name])) <= WRITTEN[block]

    bitfold("compress", wide, fed_back, "--method", f"gguf:{block}", "--pure", "--calibration-tokens", 512)
    assert_decodes_as_gguf(assert_runs_as_transformers(bitfold, forward, fed_back), fed_back, block)
    assert relative_l2(peer.logits(fed_back, IDS), forward(fed_back, IDS, "--exact")) < 0.08


@pytest.fixture(scope="module", params=["few keys", "narrow", "fused"])
def deep(bitfold, tmp_path_factory, request):
    sizes = {**WIDE, "intermediate_size": 256, "num_hidden_layers": 17}
    model = {
        "few keys": ("llama", {**sizes, "num_key_value_heads": 1}),
        "narrow": ("llama", {**sizes, "hidden_size": 64, "tie_word_embeddings": True}),
        "fused": ("gpt2", {**sizes, "num_hidden_layers": 3, "n_inner": 256}),
    }[request.param]
    return dense_gguf(bitfold, tmp_path_factory.mktemp("deep"), *model)


def test_mixes_choose_what_llama_cpp_does(bitfold, deep, tmp_path):
    # Zeros are quick to quantize, and the choice does not depend on them.
    zeros = shutil.copy(deep, tmp_path / "zeros.gguf")
    for tensor in gguf.GGUFReader(zeros, "r+").tensors:
        tensor.data[:] = 0
    for mix in MIXES:
        for calibrates in [True] if mix in NEED_IMPORTANCE else [False, True]:
            importance = even_importance(deep) if calibrates else None
            peer.quantize(zeros, tmp_path / "theirs.gguf", FILE_TYPES[mix], importance=importance)
            theirs = bitfold.json("inspect", tmp_path / "theirs.gguf")["modules"]
            options = ["--method", f"gguf:{mix}", "--effort", "quick" if calibrates else "none", "--dry-run"]
            assert bitfold.json("compress", deep, tmp_path / "ours.gguf", *options)["modules"] == theirs, mix


GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 20}
FAMILIES = {
    **VARIANTS,
    "gemma3": ("gemma3_text", {**GEMMA, "num_hidden_layers": 7}),
    "gemma3-scaled": (
        "gemma3_text",
        {**GEMMA, "layer_types": ALTERNATING, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    ),
    "bitnet": (
        "bitnet",
        {"hidden_act": "silu", "tie_word_embeddings": True, "bos_token_id": 1, "eos_token_id": 2},
    ),
}
REFUSED = {
    "settings of RoPE": "yarn-tuned yarn-mscale yarn-unset",
    "biases": "one-kv-head",
    "scale of attention": "gemma3-older-ropes gemma3-newer-ropes gemma3-untied gpt2-untied gpt2-by-layer",
}


@pytest.mark.parametrize("variant", FAMILIES)
def test_families_run_in_llama_cpp_or_are_refused(bitfold, forward, tmp_path, variant):
    source, path = tmp_path / "source", tmp_path / "model.gguf"
    save_tiny_model(source, *FAMILIES[variant], torch.float32)
    for cause, variants in REFUSED.items():
        if variant in variants.split():
            assert cause in bitfold("export", source, path, status=1).stderr
            return
    notes = bitfold.json("export", source, path)["notes"]
    ids = IDS[:20] if any("context is cut" in note for note in notes) else IDS
    expected = load(source)(ids[None]).logits[0]
    assert relative_l2(peer.logits(path, ids), expected) < 2e-3
    assert relative_l2(forward(path, ids, "--exact"), expected) < 1e-4
    bitfold("verify", path, "--source", source)
    bitfold("export", path, tmp_path / "back")
    assert relative_l2(load(tmp_path / "back")(ids[None]).logits[0], expected) < 1e-4


@pytest.mark.parametrize(
    ("method", "block"),
    [
        ("quanto:qint8", "Q8_0"),
        ("quanto:qint4", "Q4_1"),
        ("quanto:qint2", "Q4_1"),
        ("compressed-tensors:w4a16 --effort none", "Q4_0"),
        ("compressed-tensors:w8a16", "Q8_0"),
        ("compressed-tensors:w8a8", "Q8_0"),
        ("slidesparse:2:8", "Q8_0"),
        ("slidesparse:2:2 --bitnet", "TQ2_0"),
    ],
)
def test_export_keeps_the_codes(bitfold, tmp_path, method, block):
    save_tiny_model(tmp_path / "source", "llama", WIDE, torch.bfloat16)
    bitfold("compress", tmp_path / "source", tmp_path / "small", "--method", *method.split())
    bitfold("export", tmp_path / "small", tmp_path / "small.gguf")
    assert tensors_of(tmp_path / "small.gguf")["blk.0.attn_q.weight"].tensor_type.name == block
    for name in ("small", "small.gguf"):
        bitfold("export", tmp_path / name, tmp_path / f"{name} decoded", "--dtype", "f32")
    ours = load_weights(tmp_path / "small.gguf decoded")
    for name, expected in load_weights(tmp_path / "small decoded").items():
        assert relative_l2(ours[name], expected) < 1e-5, name


@pytest.mark.parametrize(
    ("method", "cause"),
    [("orbitquant", "rotated"), ("vptq:v4-k16-0", "codebooks"), ("quanto:qfloat8", "float8")],
)
def test_export_says_what_no_block_holds(bitfold, wide, tmp_path, method, cause):
    options = ["--method", method, "--calibration-tokens", 256]
    bitfold("compress", wide.with_name("model"), tmp_path / "small", *options)
    error = bitfold("export", tmp_path / "small", tmp_path / "small.gguf", status=1).stderr
    assert cause in error and "bitfold compress" in error
    assert not (tmp_path / "small.gguf").exists()


def rewrite(source, target, tokenizer=None, **settings):
    reader = gguf.GGUFReader(source)
    fields = dict(reader.fields)
    if tokenizer:
        fields |= {
            key: field for key, field in gguf.GGUFReader(tokenizer).fields.items() if "tokenizer." in key
        }
    writer = gguf.GGUFWriter(target, reader.fields["general.architecture"].contents(), **settings)
    for key, field in fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, field.contents(), field.types[0])
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_a_split_set(bitfold, forward, wide, tmp_path):
    rewrite(wide, tmp_path / "split.gguf", split_max_tensors=10)
    parts = sorted(tmp_path.glob("split-*.gguf"))
    assert len(parts) == 3
    assert torch.equal(forward(parts[1], IDS), forward(wide, IDS))
    parts[2].unlink()
    assert parts[2].name in bitfold("inspect", parts[0], status=1).stderr


def cases_of(vocabulary):
    texts = vocabulary.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = vocabulary.with_suffix(".gguf.out").read_text().split("\n")[: len(texts)]
    return [(text, list(map(int, line.split()))) for text, line in zip(texts, lines, strict=True) if text]


@pytest.mark.parametrize("name", ["llama-spm", "llama-bpe", "gpt-2", "qwen2", "starcoder", "bert-bge"])
def test_real_vocabularies_in_both_directions(bitfold, tmp_path, name):
    vocabulary = peer.VOCABULARIES / f"ggml-vocab-{name}.gguf"
    with peer.loaded(vocabulary, vocab_only=True) as theirs:
        keys = theirs.metadata
        size = theirs.n_vocab()
    sizes = {"hidden_size": 12, "intermediate_size": 4, "num_hidden_layers": 1, "vocab_size": size + 3}
    bare = dense_gguf(bitfold, tmp_path, "llama", {**sizes, "tie_word_embeddings": True})
    joined = tmp_path / "joined.gguf"
    rewrite(bare, joined, tokenizer=vocabulary)

    bitfold("export", joined, tmp_path / "folder")
    bitfold("export", tmp_path / "folder", tmp_path / "again.gguf")
    exported = AutoTokenizer.from_pretrained(tmp_path / "folder")
    with peer.loaded(tmp_path / "again.gguf", vocab_only=True) as again:
        assert again.metadata["tokenizer.ggml.model"] == keys["tokenizer.ggml.model"]
        for text, ids in cases_of(vocabulary):
            assert exported.encode(text, add_special_tokens=False) == ids, text
            assert again.tokenize(text.encode(), add_bos=False) == ids, text
    text, ids = cases_of(vocabulary)[-1]
    (tmp_path / "text").write_text(text)
    assert bitfold.json("tokenize", joined, "--file", tmp_path / "text")["ids"] == exported.encode(text)


def test_gemma_4s_vocabulary(bitfold, tmp_path):
    vocabulary = peer.VOCABULARIES / "ggml-vocab-gemma-4.gguf"
    cases = cases_of(vocabulary)
    for text, ids in [cases[-1], cases[7]]:
        (tmp_path / "text").write_text(text)
        assert bitfold.json("tokenize", vocabulary, "--file", tmp_path / "text")["ids"][-len(ids) :] == ids


def test_a_tokenizer_that_llama_cpp_lacks_is_refused(bitfold, real_model, tmp_path):
    shutil.copytree(real_model, tmp_path / "model", copy_function=shutil.copyfile)
    tokenizer = json.loads((real_model / "tokenizer.json").read_text())
    tokenizer["pre_tokenizer"]["pretokenizers"][0] = {"type": "Punctuation"}
    (tmp_path / "model/tokenizer.json").write_text(json.dumps(tokenizer))
    error = bitfold("compress", tmp_path / "model", tmp_path / "out.gguf", status=1).stderr
    assert "pre_tokenizer" in error and "llama.cpp" in error


def test_the_real_model_in_llama_cpp(bitfold, forward, shared, real_model, tmp_path):
    peer.assert_runs_real_model(bitfold, forward, real_model, shared, tmp_path / "model.gguf")


@pytest.mark.parametrize("variant", ["biases-tied", "qwen3-window", "gemma3", "gpt2", "bitnet"])
def test_a_budget_on_each_family(bitfold, forward, tmp_path, variant):
    model_type, settings = FAMILIES[variant]
    save_tiny_model(tmp_path / "source", model_type, {**settings, "intermediate_size": 128}, torch.bfloat16)
    path = tmp_path / "model.gguf"
    summary = bitfold.json("compress", tmp_path / "source", path, "--bits", 5.5, "--calibration-tokens", 2048)
    assert 5.4 < summary["bits_per_weight"] <= 5.5
    assert gguf.GGUFReader(path).fields["general.quality.kl"].contents() == pytest.approx(summary["kl"])
    assert summary["kl"] < 0.05
    assert relative_l2(peer.logits(path, IDS[:30]), forward(path, IDS[:30], "--exact")) < 0.08
    bitfold("verify", path, "--source", tmp_path / "source")
