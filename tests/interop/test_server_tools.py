"""Tools and thinking, with each family's published template. Those come with llama.cpp's source."""

import json
import os
import re

import jsonschema
import openai
import pytest
from peer import VOCABULARIES
from serving import END, MODEL, TEMPLATE, save_tiny_model, serving

# By whether a reply may have several calls.
TEMPLATES = {
    "Qwen-Qwen2.5-7B-Instruct": True,
    "Qwen-Qwen3-0.6B": True,
    "Qwen3.5-4B": True,
    "Qwen3-Coder": True,
    "google-gemma-4-31B-it": True,
    "mistralai-Ministral-3-14B-Reasoning-2512": True,
    "mistralai-Mistral-Nemo-Instruct-2407": True,
    "Mistral-Small-3.2-24B-Instruct-2506": True,
    "LFM2.5-8B-A1B": True,
    "meta-llama-Llama-3.1-8B-Instruct": False,
    "openai-gpt-oss-120b": False,
}
WITHOUT_CALLS = [
    "HuggingFaceTB-SmolLM3-3B",
    "LFM2-8B-A1B",
    "microsoft-Phi-3.5-mini-instruct",
    "google-gemma-2-2b-it",
]
MARKERS = r"<\|[\w\"]+\|?>|<\w+\|>|\[/?[A-Z_]{4,}\]|</?think>|</?tool_call>"
ENDS = ["<|im_end|>", "<|eot_id|>", "<|call|>", "<|return|>", "<turn|>", "<|tool_response>"]

PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "enum": ["São Paulo", "12"], "description": "Where"},
        "note": {"type": "string", "minLength": 1, "maxLength": 9, "description": "Why"},
        "days": {"type": "integer", "minimum": 1, "maximum": 9, "description": "How long"},
        "hours": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2, "description": "When"},
    },
    "required": ["city", "days"],
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "get_weather", "description": "Weather", "parameters": PARAMETERS},
    },
    {
        "type": "function",
        "function": {
            "name": "now",
            "description": "The time",
            "parameters": {"type": "object", "properties": {}},
        },
    },
]
QUESTION = [{"role": "user", "content": "Will it rain?"}]
CALLS = [("get_weather", {"city": "12", "days": 2, "hours": [True]}), ("now", {})]


def save_model(folder, name):
    template = (VOCABULARIES / "templates" / f"{name}.jinja").read_text() if name else TEMPLATE
    markers = sorted(set(re.findall(MARKERS, template)))
    _, tokenizer = save_tiny_model(folder, template=template, special_tokens=markers)
    tokenizer.bos_token = "</s>"
    tokenizer.save_pretrained(folder)
    return tokenizer


def script(folder, tokenizer, prompt, reply):
    """Makes the model answer `prompt` with `reply`."""
    before, ids = (tokenizer.encode(text, add_special_tokens=False) for text in (prompt, reply + "</s>"))
    ends = [END, *(tokenizer.convert_tokens_to_ids(end) for end in ENDS if end in tokenizer.get_vocab())]
    biases = [[before[1:][-40:] + ids[: i + 1], 1000.0] for i in range(len(ids))]
    (folder / "generation_config.json").write_text(
        json.dumps({"sequence_bias": biases, "eos_token_id": ends})
    )


def calls_in(message):
    return [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or []]


@pytest.mark.parametrize("name", TEMPLATES)
def test_calls_are_read_as_their_own_template_writes_them(bitfold, tmp_path, name):
    tokenizer = save_model(tmp_path, name)
    expected = CALLS if TEMPLATES[name] else CALLS[:1]
    calls = [
        {"id": f"call0000{i}", "type": "function", "function": {"name": tool, "arguments": arguments}}
        for i, (tool, arguments) in enumerate(expected)
    ]
    results = [
        {"role": "tool", "tool_call_id": call["id"], "name": call["function"]["name"], "content": "Dry"}
        for call in calls
    ]
    turn = {"role": "assistant", "content": "", "tool_calls": calls}

    def render(messages, opens_answer=True):
        return tokenizer.apply_chat_template(
            messages, TOOLS, add_generation_prompt=opens_answer, tokenize=False
        )

    prompt, whole = render(QUESTION), render([*QUESTION, turn], opens_answer=False)
    shared = os.path.commonprefix([prompt, whole]).removesuffix("<|")  # Gemma's prompt closes the thinking
    script(tmp_path, tokenizer, prompt, whole.removeprefix(shared))
    with serving(bitfold, tmp_path) as server:
        choice = server.chat(messages=QUESTION, tools=TOOLS, max_tokens=400).choices[0]
        assert (calls_in(choice.message), choice.message.content, choice.finish_reason) == (
            expected,
            None,
            "tool_calls",
        )
        with server.client.chat.completions.stream(
            model=MODEL, messages=QUESTION, tools=TOOLS, max_tokens=400
        ) as stream:
            assert calls_in(stream.get_final_completion().choices[0].message) == expected
        single = server.chat(messages=QUESTION, tools=TOOLS, parallel_tool_calls=False, max_tokens=400)
        assert calls_in(single.choices[0].message) == expected[:1]

        answered = [
            result | {"tool_call_id": call.id}
            for result, call in zip(results, choice.message.tool_calls, strict=True)
        ]
        usage = server.chat(messages=[*QUESTION, choice.message, *answered], tools=TOOLS, max_tokens=1).usage
        assert usage.prompt_tokens == len(
            tokenizer.encode(render([*QUESTION, turn, *results]), add_special_tokens=False)
        )


@pytest.mark.parametrize("name", [*TEMPLATES, *WITHOUT_CALLS, None])
def test_even_a_random_model_makes_a_forced_call(bitfold, tmp_path, name):
    tokenizer = save_model(tmp_path, name)
    closers = {"</s>", "</think>", "[/THINK]", "<channel|>", "<|end|>"} & tokenizer.get_vocab().keys()
    settings = {
        "tools": TOOLS,
        "max_tokens": 2000,
        "logit_bias": {str(tokenizer.convert_tokens_to_ids(each)): 5 for each in closers},
    }
    with serving(bitfold, tmp_path) as server:
        for seed in range(8):
            forced = {"type": "function", "function": {"name": "get_weather"}} if seed % 2 else "required"
            choice = server.chat(messages=QUESTION, tool_choice=forced, seed=seed, **settings).choices[0]
            assert (choice.message.content, choice.finish_reason) == (None, "tool_calls")
            for tool, arguments in calls_in(choice.message):
                jsonschema.validate(arguments, {"get_weather": PARAMETERS, "now": {"maxProperties": 0}}[tool])
            assert seed % 2 == 0 or [tool for tool, _ in calls_in(choice.message)] == ["get_weather"]

        def prompt_tokens(city, result):
            calls = [
                {
                    "id": f"call_{i}",
                    "type": "function",
                    "function": {"name": "get_weather", "arguments": arguments},
                }
                for i, arguments in enumerate(["", json.dumps({"city": city})])
            ]
            results = [
                {"role": "tool", "tool_call_id": f"call_{i}", "content": each}
                for i, each in enumerate(["?", result])
            ]
            turns = [*QUESTION, {"role": "assistant", "content": None, "tool_calls": calls}, *results]
            return server.chat(messages=turns, tools=TOOLS, max_tokens=1).usage.prompt_tokens

        assert prompt_tokens("Oslo.", "Dry, so") == prompt_tokens("Oslo", "Dry") + 5


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("Qwen-Qwen3-0.6B", "<think>\nHm.\n</think>\n\n[1]"),
        ("Qwen-QwQ-32B", "Hm.\n</think>\n\n[1]"),
        ("mistralai-Ministral-3-14B-Reasoning-2512", "[THINK]Hm.[/THINK][1]"),
        ("google-gemma-4-31B-it", "<|channel>thought\nHm.\n<channel|>[1]"),
        (
            "openai-gpt-oss-120b",
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>[1]",
        ),
    ],
)
def test_thinking_is_split_off_with_and_without_a_schema(bitfold, tmp_path, name, reply):
    tokenizer = save_model(tmp_path, name)
    variables = {"enable_thinking": True}
    script(
        tmp_path,
        tokenizer,
        tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, tokenize=False, **variables),
        reply,
    )
    settings = {"extra_body": {"chat_template_kwargs": variables}}
    with serving(bitfold, tmp_path) as server:
        for form in (
            {"type": "text"},
            {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "array"}}},
        ):
            message = (
                server.chat(messages=QUESTION, response_format=form, max_tokens=99, **settings)
                .choices[0]
                .message
            )
            assert (message.reasoning_content, message.content) == ("Hm.", "[1]")
        with server.client.responses.stream(
            model=MODEL, input=QUESTION, max_output_tokens=99, **settings
        ) as stream:
            response = stream.get_final_response()
        assert (response.output[0].content[0].text, response.output_text) == ("Hm.", "[1]")
        assert 0 < response.usage.output_tokens_details.reasoning_tokens < response.usage.output_tokens
    shown = bitfold("chat", tmp_path, "--var", "enable_thinking=true", typed="Will it rain?\n")
    assert (shown.stdout, shown.stderr[:3]) == ("[1]\n", "Hm.")


def test_malformed_tools_and_calls_are_refused_by_name(bitfold, tmp_path):
    save_model(tmp_path, None)
    call = {"id": "a", "type": "function", "function": {"name": "now", "arguments": "[]"}}
    with serving(bitfold, tmp_path) as server:
        for cause, settings in {
            "two tools": {"tools": TOOLS * 2},
            "only functions": {"tools": [{"type": "web_search"}]},
            "not a name": {"tools": [{"type": "function", "function": {"name": 'a"b'}}]},
            "no tools": {"tool_choice": "required"},
            "no tool is called 'later'": {
                "tools": TOOLS,
                "tool_choice": {"type": "function", "function": {"name": "later"}},
            },
            "not a JSON object": {"messages": [*QUESTION, {"role": "assistant", "tool_calls": [call]}]},
        }.items():
            with pytest.raises(openai.BadRequestError, match=cause):
                server.chat(**settings)
