"""What `bitfold serve` answers, through the official client and against transformers."""

import json
import math
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch
from openai.types import Completion, CreateEmbeddingResponse, Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from safetensors.torch import load_file, save_file
from serving import END, MODEL, save_tiny_model, serving

ENDLESS = {"ignore_eos": True}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    return folder, *save_tiny_model(folder)


@pytest.fixture(scope="module")
def server(bitfold, tiny):
    with serving(bitfold, tiny[0], "--exact", "--context", 300, "--prefill-chunk", 4) as running:
        yield running


def conforms(shape, response):
    """The client builds its objects without checking them."""
    shape.model_validate(response.to_dict(), strict=True)
    return response


def greedy(model, ids, count, adjust=lambda logits, made: logits):
    made = []
    for _ in range(count):
        made.append(int(adjust(model(torch.tensor([ids + made])).logits[0, -1], made).argmax()))
    return made


def logprobs_of(model, ids):
    return model(torch.tensor([ids])).logits[0].log_softmax(-1)


def test_lists_the_model(server):
    (model,) = server.client.models.list()
    assert (conforms(Model, model).id, model.max_model_len) == (MODEL, 300)
    assert server.client.models.retrieve(MODEL) == model
    with pytest.raises(openai.NotFoundError):
        server.client.models.retrieve("other")
    with pytest.raises(openai.NotFoundError) as error:
        server.client.completions.create(model="other", prompt="a")
    assert error.value.code == "model_not_found"


def test_completes_texts_and_ids_as_transformers_does(server, tiny):
    _, model, tokenizer = tiny
    texts = ["Hello", "A prompt that is longer than a chunk, café"]
    ids = [tokenizer.encode(text) for text in texts]
    expected = [tokenizer.decode(greedy(model, prompt, 16), skip_special_tokens=True) for prompt in ids]
    for prompts in (texts, ids):
        assert server.complete(prompts[1], temperature=0, extra_body=ENDLESS).choices[0].text == expected[1]
        response = conforms(Completion, server.complete(prompts, n=2, temperature=0, extra_body=ENDLESS))
        assert [(c.index, c.text, c.finish_reason) for c in response.choices] == [
            (i, expected[i // 2], "length") for i in range(4)
        ]
        count = sum(map(len, ids))
        usage = {"prompt_tokens": count, "completion_tokens": 64, "total_tokens": count + 64}
        assert response.usage.to_dict().items() >= usage.items()


def test_chats_through_the_template_with_logprobs(server, tiny):
    _, model, tokenizer = tiny
    plain = [{"role": "system", "content": "Be\nbrief"}, {"role": "user", "content": "Hi"}]
    parts = [{"type": "text", "text": text} for text in ("Be", "brief")]
    ids = tokenizer.apply_chat_template(plain, add_generation_prompt=True, shout=True)["input_ids"]
    made = greedy(model, ids, 20)
    response = server.chat(
        messages=[{"role": "developer", "content": parts}, plain[1]],
        **{"temperature": 0, "max_completion_tokens": 20, "logprobs": True, "top_logprobs": 3},
        extra_body={"chat_template_kwargs": {"shout": True}, **ENDLESS},
    )
    (choice,) = conforms(ChatCompletion, response).choices
    assert choice.message.content == tokenizer.decode(made, skip_special_tokens=True)
    assert (response.usage.prompt_tokens, response.usage.completion_tokens) == (len(ids), 20)
    spelled = bytes(byte for entry in choice.logprobs.content for byte in entry.bytes)
    assert spelled.decode(errors="replace") == tokenizer.decode(made)
    for entry, row in zip(
        choice.logprobs.content, logprobs_of(model, ids + made)[len(ids) - 1 : -1], strict=True
    ):
        assert [top.logprob for top in entry.top_logprobs] == pytest.approx(
            row.topk(3).values.tolist(), abs=1e-3
        )
        assert (entry.token, entry.logprob) == (entry.top_logprobs[0].token, entry.top_logprobs[0].logprob)


@pytest.mark.parametrize("max_tokens", [0, 3])
def test_echo_scores_the_prompt(server, tiny, max_tokens):
    _, model, tokenizer = tiny
    text = "né</s> and enough to need several chunks"
    ids = tokenizer.encode(text)
    ids += greedy(model, ids, max_tokens)
    expected = logprobs_of(model, ids)[range(len(ids) - 1), ids[1:]].tolist()
    for prompt in (text, tokenizer.encode(text)):
        (choice,) = server.complete(
            prompt, echo=True, logprobs=1, max_tokens=max_tokens, temperature=0
        ).choices
        scores = choice.logprobs
        assert choice.text.startswith(text) and choice.finish_reason == "length"
        assert scores.tokens[:5] == ["n", r"bytes:\xc3", r"bytes:\xa9", "</s>", " "]
        assert scores.text_offset[:5] == [0, 1, 2, 2, 6]
        assert scores.token_logprobs[0] is None and scores.top_logprobs[0] is None
        assert scores.token_logprobs[1:] == pytest.approx(expected, abs=1e-3)
        assert all(name in top for name, top in zip(scores.tokens[1:], scores.top_logprobs[1:], strict=True))


def test_penalties_and_biases_move_the_choice(server, tiny):
    _, model, tokenizer = tiny

    def adjust(logits, made):
        counts = torch.bincount(torch.tensor(made, dtype=torch.long), minlength=END + 1)
        logits[[40, 41, END]] += torch.tensor([9, 7, -100])
        return logits - 0.4 * counts - 1.5 * (counts > 0)

    asked = {"logit_bias": {40: 9, 41: 7, END: -100}, "frequency_penalty": 0.4, "presence_penalty": 1.5}
    expected = tokenizer.decode(greedy(model, tokenizer.encode("Hello"), 40, adjust))
    assert server.complete(temperature=0, max_tokens=40, **asked).choices[0].text == expected


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}])
def test_the_narrowest_filter_is_greedy(server, narrow):
    assert server.complete(temperature=2, extra_body=narrow).choices == server.complete(temperature=0).choices


def test_ends_at_an_end_token_or_the_context(server):
    ended = server.chat(logit_bias={END: 100})
    assert (ended.choices[0].message.content, ended.choices[0].finish_reason) == ("", "stop")
    for ask, limit in [(server.chat, None), (server.chat, 4096), (server.complete, 4096)]:
        full = ask(max_tokens=limit, extra_body=ENDLESS)
        assert (full.usage.total_tokens, full.choices[0].finish_reason) == (300, "length")


def test_a_completion_scores_its_end_token(server, tiny):
    (choice,) = server.complete([5, 6], echo=True, logprobs=0, max_tokens=1, logit_bias={END: 100}).choices
    assert choice.logprobs.tokens[2:] == ["</s>"]
    assert choice.logprobs.token_logprobs[2] == pytest.approx(
        float(logprobs_of(tiny[1], [5, 6])[1, END]), abs=1e-3
    )


@pytest.mark.parametrize(("stop", "count"), [("</s>", 1), ("</s></s>", 2), ("</s>a", 5), ("s", 5)])
def test_a_stop_string_may_spell_a_special_token(server, stop, count):
    response = server.complete(stop=stop, max_tokens=5, logit_bias={END: 100}, extra_body=ENDLESS)
    assert (response.choices[0].text, response.usage.completion_tokens) == ("", count)


def test_a_request_sets_the_repetition_penalty(server, tiny):
    _, model, tokenizer = tiny
    ids = torch.tensor([tokenizer.encode("Hello")])
    made = model.generate(ids, max_new_tokens=16, repetition_penalty=0.5)[0, 5:]
    (choice,) = server.complete(temperature=0, extra_body={"repetition_penalty": 0.5}).choices
    assert choice.text == tokenizer.decode(made) != server.complete(temperature=0).choices[0].text


def test_the_template_sees_the_reasoning_effort(server):
    lengths = [
        server.chat(max_tokens=1, reasoning_effort=effort).usage.prompt_tokens for effort in (None, "low")
    ]
    assert lengths[1] == lengths[0] + len("low")


def test_the_context_error_has_openais_words(server):
    for length, excess in [(301, "your prompt resulted in 301 tokens"), (300, "you requested 301 tokens")]:
        with pytest.raises(openai.BadRequestError) as error:
            server.complete([1] * length)
        assert error.value.body["message"].startswith(
            f"This model's maximum context length is 300 tokens. However, {excess}"
        )


@pytest.mark.parametrize("method", ["quanto:qint8", "quanto:qint4", "orbitquant:w4a8", "slidesparse:2:8"])
def test_a_seed_repeats_to_the_last_bit_alone_or_in_a_crowd(bitfold, tiny, tmp_path, method):
    def choices(seed):
        return server.complete("ab" * 9 * (seed + 3), seed=seed, n=2, logprobs=1, extra_body=ENDLESS).choices

    bitfold("compress", tiny[0], tmp_path / "out", "--method", method)
    with serving(bitfold, tmp_path / "out") as server, ThreadPoolExecutor(8) as pool:
        alone = [choices(seed) for seed in range(-2, 6)]
        assert len({choice.text for pair in alone for choice in pair}) == 16
        assert list(pool.map(choices, range(-2, 6))) == alone


@pytest.mark.parametrize("seed", range(6))
def test_streams_add_up_to_the_whole_answer_and_stop_strings_cut_it(server, seed):
    asked = {"seed": seed, "max_tokens": 80, "extra_body": ENDLESS}
    for ask, shape, whole_text, piece in [
        (server.complete, None, lambda c: c.text, lambda c: c.text),
        (server.chat, ChatCompletionChunk, lambda c: c.message.content, lambda c: c.delta.content),
    ]:
        uncut = whole_text(ask(**asked).choices[0])
        start = random.Random(seed).randrange(10, 40)
        stop = uncut[start : start + 4]
        for stops, text, reason in [
            (uncut[-3:] + "never", uncut, "length"),
            ([uncut[2:6] + "never", stop], uncut[: uncut.index(stop)], "stop"),
        ]:
            whole = ask(stop=stops, **asked)
            assert (whole_text(whole.choices[0]), whole.choices[0].finish_reason) == (text, reason)
            *chunks, last = ask(stop=stops, stream=True, stream_options={"include_usage": True}, **asked)
            assert "".join(piece(chunk.choices[0]) for chunk in chunks) == text
            assert [c.choices[0].finish_reason for c in chunks] == [None] * (len(chunks) - 1) + [reason]
            assert (last.choices, last.usage) == ([], whole.usage)
            assert {(chunk.id, chunk.to_dict()["usage"]) for chunk in chunks} == {(last.id, None)}
            assert not shape or all(conforms(shape, chunk) for chunk in [*chunks, last])


def test_the_clients_accumulator_rebuilds_several_streamed_choices(server):
    asked = {
        "seed": 1,
        "n": 3,
        "max_tokens": 30,
        "logprobs": True,
        "messages": [{"role": "user", "content": "a"}],
    }
    with server.client.chat.completions.stream(model=MODEL, **asked) as stream:
        rebuilt = stream.until_done().current_completion_snapshot
    for ours, whole in zip(rebuilt.choices, server.chat(**asked).choices, strict=True):
        assert (ours.message.role, ours.message.content) == ("assistant", whole.message.content)
        assert [entry.bytes for entry in ours.logprobs.content] == [
            entry.bytes for entry in whole.logprobs.content
        ]


IMAGE = [{"type": "image_url", "image_url": {"url": "data:,"}}]
CALL = {"role": "assistant", "content": "", "function_call": {"name": "f"}}
REFUSED = [
    ("chat", "response_format", {"type": "yaml"}, "invalid_value"),
    ("chat", "reasoning_effort", 1, "invalid_value"),
    ("chat", "tool_choice", "always", "invalid_value"),
    ("chat", "temprature", 0, "unsupported_parameter"),
    ("chat", "echo", True, "unsupported_parameter"),
    ("chat", "top_logprobs", 2, "invalid_value"),
    ("chat", "messages", [], "invalid_value"),
    ("chat", "messages", [{"role": "robot", "content": "a"}], "invalid_value"),
    ("chat", "messages", [{"role": "user", "content": IMAGE}], "unsupported_value"),
    ("chat", "messages", [CALL], "unsupported_parameter"),
    ("chat", "messages", [{"role": "user", "content": "a" * 300}], "context_length_exceeded"),
    ("complete", "suffix", "end", "unsupported_value"),
    ("complete", "best_of", 2, "unsupported_value"),
    ("complete", "temperature", "hot", "invalid_value"),
    ("complete", "max_tokens", 1.5, "invalid_value"),
    ("complete", "n", 129, "invalid_value"),
    ("complete", "stop", [1], "invalid_value"),
    ("complete", "logit_bias", {END + 1: 1}, "invalid_value"),
    ("complete", "prompt", None, "missing_required_parameter"),
    ("complete", "prompt", "", "invalid_value"),
    ("complete", "prompt", [END + 1], "invalid_value"),
    ("complete", "prompt", "a" * 100_000, "context_length_exceeded"),
    ("complete", "prompt", [1] * 300, "context_length_exceeded"),
]


@pytest.mark.parametrize(("route", "name", "value", "code"), REFUSED, ids=lambda value: str(value)[:12])
def test_refuses_what_it_cannot_honour(server, route, name, value, code):
    with pytest.raises(openai.BadRequestError) as error:
        getattr(server, route)(extra_body={name: value})
    assert sorted(error.value.body) == ["code", "message", "param", "type"]
    assert (error.value.type, error.value.code) == ("invalid_request_error", code)
    assert error.value.param.startswith(name) and name in error.value.body["message"]


def test_takes_neutral_values_and_labels(server):
    neutral = {
        "tools": [{"type": "function", "function": {"name": "f"}}],
        "store": True,
        "tool_choice": "none",
        "response_format": {"type": "text"},
        "audio": None,
        "user": "u",
    }
    assert (
        server.chat(seed=1, **neutral, extra_body={"repetition_penalty": 1.0}).choices
        == server.chat(seed=1).choices
    )


def test_passes_on_a_templates_refusal(server):
    with pytest.raises(openai.BadRequestError, match="no refusing"):
        server.chat("refuse")


def test_odd_values_anywhere_get_an_answer_or_a_400(server):
    odd = [
        None,
        True,
        -1,
        0,
        2,
        0.5,
        1e300,
        2**63,
        math.nan,
        "",
        "\ud800",
        "a",
        [],
        [[]],
        [None],
        [{}],
        {},
        {"1": []},
    ]
    names = {name for _, name, _, _ in REFUSED} | {
        "seed",
        "stream_options",
        "logprobs",
        "top_k",
        "top_p",
        "role",
    }
    names |= {"chat_template_kwargs", "max_completion_tokens", "content"}
    for name in sorted(names):
        for value in odd:
            message = {"role": "user", "content": "a", name: value}
            for path, body in [
                ("completions", {"prompt": "a", name: value}),
                ("chat/completions", {"messages": [{"role": "user", "content": "a"}], name: value}),
                ("chat/completions", {"messages": [message]}),
            ]:
                status, answer = server.request("POST", f"/v1/{path}", json.dumps({"max_tokens": 2, **body}))
                assert (status, "error" in answer) in [(200, False), (400, True)], (body, answer)


def test_a_failure_in_the_model_ends_only_its_own_request(bitfold, tiny, tmp_path):
    shutil.copytree(tiny[0], tmp_path, dirs_exist_ok=True)
    weights = load_file(tiny[0] / "model.safetensors")
    weights["model.embed_tokens.weight"][7] = math.nan
    save_file(weights, tmp_path / "model.safetensors")
    with serving(bitfold, tmp_path) as server:
        healthy = server.complete(max_tokens=2000, logit_bias={7: -100, END: -100}, stream=True)
        with pytest.raises(openai.InternalServerError, match="NaN"):
            server.complete([7])
        with pytest.raises(openai.APIError, match="NaN"):
            list(server.complete(logit_bias={7: 100}, stream=True))
        assert list(healthy)[-1].choices[0].finish_reason == "length"


POOLINGS = {
    "cls": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
    "max": lambda states: states.amax(0),
    "mean": lambda states: states.mean(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / len(states) ** 0.5,
    "weightedmean": lambda states: (w := torch.arange(1.0, len(states) + 1)) @ states / w.sum(),
}


def save_pooling(folder, config, *later_modules):
    paths = [f"{i}_{kind}" for i, kind in enumerate(["Transformer", "Pooling", *later_modules])]
    modules = [{"path": path, "type": f"sentence_transformers.models.{path[2:]}"} for path in paths]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(config))


def test_embeds_with_a_bare_decoder(bitfold, server, tmp_path):
    model, tokenizer = save_tiny_model(tmp_path, bare=True)
    texts = ["a", "A text that is longer than a chunk"]
    ids = [tokenizer.encode(text) for text in texts]
    states = [model(torch.tensor([row])).last_hidden_state[0] for row in ids]

    def check(running, pool, unit, inputs=texts, **asked):
        response = running.client.embeddings.create(model=MODEL, input=inputs, **asked)
        assert conforms(CreateEmbeddingResponse, response).usage.total_tokens == sum(map(len, ids))
        for index, (item, rows) in enumerate(zip(response.data, states, strict=True)):
            vector = pool(rows)[: asked.get("dimensions")]
            assert item.index == index
            assert item.embedding == pytest.approx(
                (vector / vector.norm() if unit else vector).tolist(), abs=1e-3
            )

    options = (bitfold, tmp_path, "--exact", "--prefill-chunk", 2)
    with serving(*options) as bare:
        check(bare, POOLINGS["lasttoken"], True)
        check(bare, POOLINGS["lasttoken"], True, ids, encoding_format="float", dimensions=10)
        with pytest.raises(openai.BadRequestError, match="bare decoder"):
            bare.complete()
    for name, pool in POOLINGS.items():
        save_pooling(tmp_path, {"pooling_mode": name})
        with serving(*options) as pooled:
            check(pooled, pool, False)
    save_pooling(tmp_path, {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}, "Normalize")
    with serving(*options) as pooled:
        check(pooled, POOLINGS["mean"], True)
    with pytest.raises(openai.BadRequestError, match="has a head"):
        server.client.embeddings.create(model=MODEL, input="a")


def test_a_real_compressed_model_answers(bitfold, real_model, tmp_path):
    bitfold("compress", real_model, tmp_path / "qint8", "--method", "quanto")
    with serving(bitfold, tmp_path / "qint8") as server, ThreadPoolExecutor(2) as pool:
        questions = [f"What is the capital of {country}?" for country in ("France", "Italy")]
        france, italy = pool.map(
            lambda text: server.chat(text, temperature=0, stop=".").choices[0], questions
        )
    assert "Paris" in france.message.content and "Rome" in italy.message.content
