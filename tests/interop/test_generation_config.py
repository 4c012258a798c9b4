"""generation_config.json against transformers, through `run`, `chat` and the server."""

import json
import shutil
import subprocess

import pytest
import torch
from serving import END, save_tiny_model, serving
from transformers import AutoModelForCausalLM

PROMPT = "Hello, hello"
LENGTH = 30


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    return folder, save_tiny_model(folder)[1]


@pytest.fixture
def configured(tiny, tmp_path):
    """A copy of the model, with more settings in one of its files."""

    def configure(settings, file="generation_config.json"):
        folder = shutil.copytree(tiny[0], tmp_path / "model", dirs_exist_ok=True)
        (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | settings))
        return folder

    return configure


def generated(folder, tokenizer, prompt=PROMPT, **options):
    """What transformers gives, without the end token."""
    ids = tokenizer.encode(prompt)
    model = AutoModelForCausalLM.from_pretrained(folder)
    made = model.generate(torch.tensor([ids]), tokenizer=tokenizer, **options)[0, len(ids) :].tolist()
    return made[:-1] if made[-1] == END else made


EAGER_TO_END = {"sequence_bias": [[[END], 100.0]]}
# Each takes what the model says with no settings, so as to be sure of changing that.
FOLLOWED = {
    "repetition_penalty": lambda plain: {"repetition_penalty": 1.8},
    "repetition_reward": lambda plain: {"repetition_penalty": 0.5},
    "no_repeat_ngram_size": lambda plain: {"no_repeat_ngram_size": 3, "sequence_bias": [[[7], 50.0]]},
    "suppress_tokens": lambda plain: {"suppress_tokens": [plain[1], plain[4], 9999]},
    "begin_suppress_tokens": lambda plain: {"begin_suppress_tokens": plain[:9]},
    "bad_words_ids": lambda plain: {"bad_words_ids": [plain[2:5], [plain[9]], [END]]},
    "sequence_bias": lambda plain: {"sequence_bias": [[[plain[3], 7], 20.0], [[plain[9]], -3.5]]},
    "min_new_tokens": lambda plain: {"min_new_tokens": 5, "min_length": 25, **EAGER_TO_END},
    "min_length": lambda plain: {"min_length": 20, **EAGER_TO_END},
    "forced_eos_token_id": lambda plain: {"forced_eos_token_id": END},
    "stop_strings": lambda plain: {"stop_strings": ["never", "o(("], "sequence_bias": [[[7], 50.0]]},
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_a_setting_shapes_the_text_as_in_transformers(bitfold, tiny, configured, name):
    original, tokenizer = tiny
    plain = generated(original, tokenizer, max_new_tokens=LENGTH)
    folder = configured(FOLLOWED[name](plain))
    expected = generated(folder, tokenizer, max_new_tokens=LENGTH)
    assert expected != plain

    call = ("run", folder, "-p", PROMPT, "-n", LENGTH, "--exact")
    assert bitfold.json(*call)["ids"] == expected
    assert bitfold.json(*call, "--ignore-generation-config")["ids"] == plain
    with serving(bitfold, folder, "--exact") as server:
        (choice,) = server.complete(PROMPT, max_tokens=LENGTH, temperature=0).choices
    assert choice.text == tokenizer.decode(expected)
    assert choice.finish_reason == ("length" if len(expected) == LENGTH else "stop")


def test_a_first_token_is_forced_after_a_prompt_of_one(bitfold, tiny, configured):
    folder = configured({"forced_bos_token_id": 9, "begin_suppress_tokens": list(range(200))})
    for prompt in ("a", "ab"):
        expected = generated(folder, tiny[1], prompt, max_new_tokens=4)
        assert bitfold.json("run", folder, "-p", prompt, "-n", 4, "--exact")["ids"] == expected


@pytest.mark.parametrize("limit", [{"max_new_tokens": 5, "max_length": 14}, {"max_length": 17}])
def test_the_models_own_limit_holds_unless_one_is_given(bitfold, tiny, configured, limit):
    folder = configured(limit)
    call = ("run", folder, "-p", PROMPT, "--exact")
    assert bitfold.json(*call)["ids"] == generated(folder, tiny[1])
    assert len(bitfold.json(*call, "-n", 9)["ids"]) == 9
    with serving(bitfold, folder) as server:
        assert server.complete(PROMPT, temperature=0).usage.completion_tokens == 5
        assert server.complete(PROMPT, temperature=0, max_tokens=9).usage.completion_tokens == 9


def test_config_json_counts_only_without_a_generation_config(bitfold, tiny, configured):
    folder = configured({"repetition_penalty": 0.5}, "config.json")
    answers = []
    for _ in range(2):
        answers.append(bitfold.json("run", folder, "-p", PROMPT, "-n", LENGTH, "--exact")["ids"])
        assert answers[-1] == generated(folder, tiny[1], max_new_tokens=LENGTH)
        (folder / "generation_config.json").unlink(missing_ok=True)
    assert answers[0] != answers[1]


def test_chat_follows_it_and_an_option_overrules_it(bitfold, tiny, configured):
    folder = configured({"repetition_penalty": 0.5})
    for options, penalty in [((), 0.5), (("--repetition-penalty", 1.8), 1.8)]:
        command = bitfold.command(["chat", folder, "-n", LENGTH, "--exact", "--json", *options])
        answer = json.loads(subprocess.check_output(command, input=b"Hi\n"))
        asked = {"max_new_tokens": LENGTH, "repetition_penalty": penalty}
        assert answer["ids"] == generated(folder, tiny[1], "user: Hi</s>assistant:", **asked)


@pytest.mark.parametrize("narrow", [{"typical_p": 0.2}, {"epsilon_cutoff": 0.08}, {"eta_cutoff": 0.8}])
def test_a_filter_leaves_the_tokens_that_transformers_leaves(bitfold, tiny, configured, narrow):
    folder = configured({"do_sample": True, "top_k": 12, "temperature": 1.5, **narrow})
    asked = {"max_new_tokens": 1, "output_scores": True, "return_dict_in_generate": True}
    ids = torch.tensor([tiny[1].encode(PROMPT)])
    (scores,) = AutoModelForCausalLM.from_pretrained(folder).generate(ids, **asked).scores
    expected = scores[0].isfinite().nonzero().flatten().tolist()
    assert 1 < len(expected) < 12

    with serving(bitfold, folder, "--exact") as server:
        answers = [server.complete(PROMPT, max_tokens=1, n=128, seed=seed, logprobs=0) for seed in range(3)]
        names = server.complete(expected, max_tokens=0, echo=True, logprobs=0).choices[0].logprobs.tokens
    assert {choice.logprobs.tokens[0] for answer in answers for choice in answer.choices} == set(names)


REFUSED = [
    {"num_beams": 4},
    {"penalty_alpha": 0.6, "top_k": 4},
    {"top_h": 0.4, "do_sample": True},
    {"guidance_scale": 1.5},
    {"token_healing": True},
    {"watermarking_config": {"bias": 2.0}},
    {"exponential_decay_length_penalty": [4, 1.5]},
]


@pytest.mark.parametrize("settings", REFUSED, ids=lambda settings: next(iter(settings)))
def test_only_what_generates_refuses_a_setting_and_names_a_way_out(bitfold, forward, configured, settings):
    folder = configured(settings)
    for call in (("run", folder, "-p", "a"), ("chat", folder), ("serve", folder, "--port", 0)):
        message = bitfold(*call, status=1).stderr
        assert f'"{next(iter(settings))}"' in message and "--ignore-generation-config" in message
    assert bitfold.json("run", folder, "-p", "a", "-n", 2, "--ignore-generation-config")["ids"]
    with serving(bitfold, folder, "--ignore-generation-config") as server:
        assert server.complete().choices
    assert len(forward(folder, [1, 2])) == 2
    assert bitfold.json("bench", folder, "--prompt", 2, "--generate", 2, "--repeats", 1)


def test_settings_that_ask_for_nothing_pass(bitfold, configured):
    folder = configured(
        {"num_beams": 1, "token_healing": False, "length_penalty": 2.0, "chat_format": "chatml"}
    )
    assert bitfold.json("run", folder, "-p", "a", "-n", 2)["ids"]
