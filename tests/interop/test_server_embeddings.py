"""/v1/embeddings against sentence-transformers."""

import json
import shutil

import numpy as np
import openai
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Dropout, Normalize, Pooling, Transformer
from serving import END, MODEL, save_tiny_model, serving
from tokenizers.processors import TemplateProcessing

TEXTS = ["a", "A Text <S> that is LONGER than a chunk, École"]
WIDTH = 64
OWN = "config_sentence_transformers.json"
BERT = "sentence_bert_config.json"
PROMPTS = {"prompts": {"document": "Passage: ", "query": "Find this: "}, "default_prompt_name": "document"}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """A bare decoder whose tokenizer puts a special token on each side of a text."""
    folder = tmp_path_factory.mktemp("base")
    model, tokenizer = save_tiny_model(folder, bare=True)
    tokenizer.add_special_tokens({"bos_token": "<S>", "pad_token": "</s>"})
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        "<S> $A </s>", special_tokens=[("<S>", END + 1), ("</s>", END)]
    )
    tokenizer.chat_template = None
    (folder / "chat_template.jinja").unlink()
    tokenizer.save_pretrained(folder)
    model.resize_token_embeddings(END + 2, mean_resizing=False)
    model.save_pretrained(folder)
    return folder


@pytest.fixture
def saved(base, tmp_path):
    """Saves a model as sentence-transformers does, and then adds to its files."""

    def save(*modules, files=None):
        folder = tmp_path / "model"
        shutil.rmtree(folder, ignore_errors=True)
        modules = modules or (Pooling(WIDTH, "mean"), Normalize())
        SentenceTransformer(modules=[Transformer(str(base)), *modules]).save(
            str(folder), create_model_card=False
        )
        for name, settings in (files or {}).items():
            (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | settings))
        return folder

    return save


def embed(server, texts=TEXTS, **parameters):
    response = server.client.embeddings.create(model=MODEL, input=texts, extra_body=parameters)
    return np.array([item.embedding for item in response.data])


def assert_agrees(bitfold, folder, **parameters):
    expected = SentenceTransformer(str(folder)).encode(TEXTS, **parameters)
    with serving(bitfold, folder, "--exact", "--prefill-chunk", 2) as server:
        np.testing.assert_allclose(embed(server, **parameters), expected, atol=1e-3)


SETTINGS = {
    "default prompt": {OWN: PROMPTS},
    "truncate_dim": {OWN: {"truncate_dim": 10}},
    "max_seq_length": {BERT: {"max_seq_length": 16}, OWN: PROMPTS},
    "model_max_length": {"tokenizer_config.json": {"model_max_length": 12}},
    "left truncation": {"tokenizer_config.json": {"model_max_length": 12, "truncation_side": "left"}},
    "max_position_embeddings": {"config.json": {"max_position_embeddings": 20}},
    "do_lower_case": {BERT: {"do_lower_case": True}, OWN: PROMPTS},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_follows_a_setting(bitfold, saved, name):
    assert_agrees(bitfold, saved(files=SETTINGS[name]))


@pytest.mark.parametrize("include_prompt", [True, False])
def test_joins_every_pooling_mode(bitfold, saved, include_prompt):
    folder = saved(Pooling(WIDTH, Pooling.POOLING_MODES[::-1], include_prompt), files={OWN: PROMPTS})
    assert_agrees(bitfold, folder, prompt_name="query")


@pytest.mark.parametrize("flagged", [[], ["lasttoken", "max_tokens", "cls_token"]])
def test_reads_the_older_pooling_config(bitfold, saved, flagged):
    folder = saved()
    flags = {"pooling_mode_mean_tokens": False} | {f"pooling_mode_{name}": True for name in flagged}
    (folder / "1_Pooling" / "config.json").write_text(
        json.dumps({"word_embedding_dimension": WIDTH, **flags})
    )
    assert_agrees(bitfold, folder)


def test_runs_dense_layers_in_their_order(bitfold, saved):
    folder = saved(
        Pooling(WIDTH, "lasttoken"),
        Dense(WIDTH, 80),
        Dropout(),
        Dense(80, 50, activation_function=torch.nn.ReLU()),
        Normalize(),
        Dense(50, 70, bias=False, activation_function=torch.nn.Identity()),
    )
    assert_agrees(bitfold, folder)


def test_ids_are_embedded_as_given_and_dimensions_keep_a_unit_vector(bitfold, saved):
    folder = saved(files={OWN: PROMPTS | {"truncate_dim": 10}, BERT: {"max_seq_length": 16}})
    model = SentenceTransformer(str(folder))
    model.max_seq_length = 100
    expected = model.encode(TEXTS, prompt="", truncate_dim=20, normalize_embeddings=True)
    with serving(bitfold, folder, "--exact", "--context", 100, "--max-answer", 5000) as server:
        ids = model.tokenizer(TEXTS)["input_ids"]
        np.testing.assert_allclose(embed(server, ids, dimensions=20), expected, atol=1e-3)
        assert embed(server, "a" * 100_000).shape == (1, 10)
        with pytest.raises(openai.BadRequestError, match="--max-answer"):
            embed(server, ["a"] * 100)
        with pytest.raises(openai.BadRequestError, match="document, query"):
            embed(server, prompt_name="other")


MESSAGES = {"message": {"method": "forward", "method_output_name": "last_hidden_state"}}
REFUSED = [
    (BERT, "modality_config", MESSAGES),
    (BERT, "transformer_task", "text-generation"),
    (BERT, "processing_kwargs", {"text": {"max_length": 4}}),
    (BERT, "config_args", {"is_causal": False}),
    (OWN, "model_type", "SparseEncoder"),
    ("1_Pooling/config.json", "pooling_mode", "median"),
    ("2_Dense/config.json", "activation_function", "torch.nn.modules.activation.GELU"),
    ("2_Dense/config.json", "use_residual", True),
    ("2_Dense/config.json", "module_input_name", "token_embeddings"),
]


@pytest.mark.parametrize(("file", "key", "value"), REFUSED, ids=[key for _, key, _ in REFUSED])
def test_refuses_a_setting_by_name(bitfold, saved, file, key, value):
    folder = saved(Pooling(WIDTH), Dense(WIDTH, WIDTH), files={file: {key: value}})
    assert f'{file}: "{key}' in bitfold("serve", folder, "--port", 0, status=1).stderr


@pytest.mark.parametrize("kind", ["sentence_transformers.models.LayerNorm", "custom_code.Normalize"])
def test_refuses_a_module_by_name(bitfold, saved, kind):
    file = saved() / "modules.json"
    modules = json.loads(file.read_text())
    modules[-1]["type"] = kind
    file.write_text(json.dumps(modules))
    assert kind in bitfold("serve", file.parent, "--port", 0, status=1).stderr
