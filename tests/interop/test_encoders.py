"""BERT and XLM-RoBERTa: against transformers, sentence-transformers and llama.cpp."""

import shutil

import numpy as np
import peer
import pytest
import torch
from oracle import ROOT, load_weights, relative_l2
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer
from serving import MODEL, serving
from transformers import AutoConfig, AutoModel, AutoModelForMaskedLM, AutoModelForSequenceClassification

FILES = ("*.json", "*.txt", "*.safetensors", "1_Pooling/*")
TEXTS = [
    "A",
    "Où est la bibliothèque? 東京にあります。",
    "The weather is lovely, isn't it?",
    "Long texts, too. " * 22,
]


@pytest.mark.parametrize("model_type", ["bert", "roberta", "xlm-roberta"])
@pytest.mark.parametrize("auto", [AutoModel, AutoModelForMaskedLM])
@torch.no_grad()
def test_runs_as_transformers(bitfold, forward, tmp_path, model_type, auto):
    sizes = {"hidden_size": 96, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 6}
    torch.manual_seed(0)
    model = auto.from_config(
        AutoConfig.for_model(model_type, vocab_size=99, max_position_embeddings=700, **sizes)
    ).eval()
    for parameter in model.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    source, ids = tmp_path / "model", torch.randint(99, (600,))
    model.save_pretrained(source)
    if model_type == "bert":  # as the first releases spell it
        spelled = lambda name: name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")  # noqa: E731
        save_file(
            {spelled(name): value.clone() for name, value in load_weights(source).items()},
            source / "model.safetensors",
        )
    expected = model.base_model(ids[None]).last_hidden_state[0]
    assert relative_l2(forward(source, ids, "--exact"), expected) < 1e-4
    assert relative_l2(forward(source, ids), expected) < 0.01
    assert bitfold.json("verify", source)["ok"]

    bitfold("export", source, tmp_path / "model.gguf")
    bitfold("verify", tmp_path / "model.gguf", "--source", source)
    ids = ids[ids > 1]  # a GGUF gives padding a position like any other token's
    assert (
        relative_l2(forward(tmp_path / "model.gguf", ids, "--exact"), model.base_model(ids[None])[0][0])
        < 1e-4
    )


def worst_cosine(vectors, expected):
    return float(torch.cosine_similarity(torch.tensor(np.array(vectors)), torch.tensor(expected)).min())


def embed(bitfold, model, texts):
    with serving(bitfold, model) as server:
        return [item.embedding for item in server.client.embeddings.create(model=MODEL, input=texts).data]


@pytest.mark.parametrize("name", ["all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2"])
def test_real_embeddings(bitfold, fetch_model, tmp_path, name):
    source = fetch_model(f"sentence-transformers/{name}", FILES)
    oracle = SentenceTransformer(str(source))
    texts = [*TEXTS, "Cut short. " * 400]
    expected = oracle.encode(texts)
    assert worst_cosine(embed(bitfold, source, texts), expected) > 0.9999
    bitfold("compress", source, tmp_path / "small", "--method", "quanto:qint8")
    assert worst_cosine(embed(bitfold, tmp_path / "small", texts), expected) > 0.995

    path = tmp_path / "small.gguf"
    bitfold("compress", source, path, "--method", "gguf:Q8_0")
    assert worst_cosine(embed(bitfold, path, TEXTS), expected[:-1]) > 0.995
    with peer.loaded(path, embedding=True, n_threads=2, n_threads_batch=2) as theirs:
        assert worst_cosine(theirs.embed(TEXTS), expected[:-1]) > 0.995


def test_pooling_survives_a_gguf_and_its_export(bitfold, fetch_model, tmp_path):
    source = fetch_model("sentence-transformers/all-MiniLM-L6-v2", FILES)
    source = shutil.copytree(source, tmp_path / "source", copy_function=shutil.copyfile)
    (source / "1_Pooling/config.json").write_text('{"word_embedding_dimension": 384, "pooling_mode": "cls"}')
    bitfold("export", source, tmp_path / "model.gguf")
    bitfold("export", tmp_path / "model.gguf", tmp_path / "again")
    expected = SentenceTransformer(str(source)).encode(TEXTS)
    assert np.allclose(SentenceTransformer(str(tmp_path / "again")).encode(TEXTS), expected, atol=1e-4)
    assert worst_cosine(embed(bitfold, tmp_path / "again", TEXTS), expected) > 0.9999

    compared = bitfold.json("compare", source, "--method", "gguf:Q8_0", "--max-tokens", 256)
    assert all(row["prefill_tokens_per_s"] > 0 == row["decode_tokens_per_s"] for row in compared["rows"])


def test_a_gguf_does_not_lose_a_classifier(bitfold, tmp_path):
    config = AutoConfig.for_model(
        "bert", vocab_size=99, hidden_size=48, intermediate_size=32, num_hidden_layers=1
    )
    AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path / "source")
    assert "task's head" in bitfold("compress", tmp_path / "source", tmp_path / "out.gguf", status=1).stderr


def test_minilm_is_calibrated_and_scored(bitfold, fetch_model, tmp_path):
    source = fetch_model("sentence-transformers/all-MiniLM-L6-v2", FILES)
    errors = {}
    for effort in ("none", "normal"):
        bitfold("compress", source, tmp_path / effort, "--method", "quanto:qint4", "--effort", effort)
        bitfold("verify", tmp_path / effort, "--source", source)
        errors[effort] = bitfold.json(
            "eval", tmp_path / effort, "--reference", source, "--text", ROOT / "LICENSE"
        )["relative_error"]
    assert errors["normal"] < 0.85 * errors["none"]

    peer.convert({source: tmp_path / "theirs.gguf"})
    assert (
        worst_cosine(embed(bitfold, tmp_path / "theirs.gguf", TEXTS), embed(bitfold, source, TEXTS)) > 0.9999
    )
