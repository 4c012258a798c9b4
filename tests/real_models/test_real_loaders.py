"""tests/interop/test_loaders.py on published models, whose files have quirks that no tiny one has."""

import shutil
from functools import cache

import pytest
import torch
from loading import advises_load_into, assert_loads_rightly, from_pretrained, output_of
from oracle import REAL_MODEL
from transformers import AutoTokenizer

SENTENCE = "translate English to German: The small house at the end of the road is wonderful in the spring."


def text(folder):
    return {"input_ids": AutoTokenizer.from_pretrained(folder)(SENTENCE, return_tensors="pt").input_ids}


def text_and_answer(folder):
    answer = AutoTokenizer.from_pretrained(folder)("<pad> Das kleine Haus am Ende", return_tensors="pt")
    return text(folder) | {"decoder_input_ids": answer.input_ids[:, :-1]}


def image(_):
    waves = torch.sin(torch.linspace(0, 20, 224)[:, None] * torch.linspace(0, 1, 224))
    return {"pixel_values": torch.stack([waves, waves.T, -waves])[None]}


def speech(_):
    spectrum = torch.sin(torch.linspace(0, 200, 3000) * torch.linspace(0, 1, 80)[:, None]) / 2
    return {
        "input_features": spectrum[None],
        "decoder_input_ids": torch.tensor([[50258, 50259, 50359, 50363]]),
    }


# With the methods whose own tool is not known to load the model.
MODELS = {
    "google-t5/t5-small": (text_and_answer, "orbitquant"),
    "google/flan-t5-small": (text_and_answer, "quanto orbitquant"),
    "openai/whisper-tiny": (speech, ""),
    "google/vit-base-patch16-224": (image, ""),
    "distilbert/distilbert-base-uncased": (text, ""),
    "sentence-transformers/all-MiniLM-L6-v2": (text, ""),
    "openai-community/gpt2": (text, ""),
    REAL_MODEL: (text, ""),
}
# With the distance from the dense model that rounding explains.
METHODS = {
    "quanto": (["quanto:qint8"], 0.15),
    "orbitquant": (["orbitquant:w6a6", "--codebook-version", 1], 0.35),
    "slidesparse": (["slidesparse:2:2"], 0.35),
}


@pytest.fixture(scope="module")
def dense(fetch_model):
    @cache
    def fetch(name):
        folder = fetch_model(name, ("*.json", "*.txt", "*.model", "model.safetensors"))
        inputs = MODELS[name][0](folder)
        return folder, inputs, output_of(from_pretrained(folder), inputs)

    return fetch


@pytest.fixture
def output(tmp_path):
    yield tmp_path / "out"
    shutil.rmtree(tmp_path / "out", ignore_errors=True)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", MODELS)
def test_each_method_on_each_model(bitfold, dense, output, name, method):
    (source, inputs, expected), (options, tolerance) = dense(name), METHODS[method]
    if name.endswith("gpt2") and method != "orbitquant":
        refusal = bitfold("compress", source, output, "--method", method, "--include", "h.*", status=1)
        assert "conv1d" in refusal.stderr
        return
    summary = assert_loads_rightly(bitfold, source, output, options, inputs, expected, tolerance)
    assert advises_load_into(summary) == (method in MODELS[name][1])


def test_whisper_at_qint8_is_smaller_than_at_float16(bitfold, dense, output):
    source, inputs, expected = dense("openai/whisper-tiny")
    summary = assert_loads_rightly(
        bitfold, source, output, ["quanto", "--dtype", "f16"], inputs, expected, 0.15
    )
    assert summary["size_bytes"] < 0.8 * summary["source_size_bytes"] / 2
