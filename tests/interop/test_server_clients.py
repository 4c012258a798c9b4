"""The openai package, litellm, LangChain and lm-eval, unchanged, against a real model."""

import json
from typing import Literal

import openai
import pydantic
import pytest
import torch
from serving import MODEL, serving
from transformers import AutoModelForCausalLM, AutoTokenizer

QUESTION = [{"role": "user", "content": "What is the weather in Paris?"}]


class Weather(pydantic.BaseModel):
    """Gives the weather in a city."""

    city: str = pydantic.Field(max_length=20)
    unit: Literal["C", "F"] | None


@pytest.fixture(scope="module")
def server(bitfold, real_model):
    with serving(bitfold, real_model) as running:
        yield running


def test_openai_parses_answers_and_calls(server):
    ask = {"model": MODEL, "messages": QUESTION, "temperature": 0, "max_tokens": 100}
    assert (
        "Paris"
        in server.client.chat.completions.parse(response_format=Weather, **ask).choices[0].message.parsed.city
    )
    tools = [openai.pydantic_function_tool(Weather)]
    choice = server.client.chat.completions.parse(
        tools=tools, tool_choice="required", parallel_tool_calls=False, **ask
    ).choices[0]
    assert isinstance(choice.message.tool_calls[0].function.parsed_arguments, Weather)


def test_responses_are_chats_in_another_form(server):
    responses, ask = server.client.responses, {"model": MODEL, "temperature": 0}
    chat = server.chat(
        messages=[{"role": "system", "content": "Be brief."}, *QUESTION], temperature=0, max_tokens=16
    )
    plain = {"instructions": "Be brief.", "input": QUESTION[0]["content"], "max_output_tokens": 16, **ask}
    whole = responses.create(**plain)
    type(whole).model_validate(whole.to_dict())
    assert whole.output_text == chat.choices[0].message.content
    assert whole.status == {"length": "incomplete", "stop": "completed"}[chat.choices[0].finish_reason]
    events = list(responses.create(stream=True, **plain))
    for number, event in enumerate(events):
        assert type(event).model_validate(event.to_dict()).sequence_number == number
    assert (
        "".join(event.delta for event in events if event.type == "response.output_text.delta")
        == whole.output_text
    )
    assert isinstance(responses.parse(input=QUESTION, text_format=Weather, **ask).output_parsed, Weather)

    tools = [{"type": "function", "name": "weather", "parameters": Weather.model_json_schema()}]
    with responses.stream(
        input=QUESTION, tools=tools, tool_choice={"type": "function", "name": "weather"}, **ask
    ) as stream:
        first = stream.get_final_response()
    Weather.model_validate_json(first.output[0].arguments)
    result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "Rain"}
    second = responses.create(
        input=[*QUESTION, *first.output, result], tools=tools, max_output_tokens=16, **ask
    )
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens
    with pytest.raises(openai.BadRequestError, match="nothing is stored"):
        responses.create(input="More", previous_response_id=first.id, **ask)


def test_litellm(server, monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # or importing it goes online
    import litellm

    ask = {"model": f"openai/{MODEL}", "api_base": f"{server.url}/v1", "api_key": "unused", "temperature": 0}
    ask |= {"messages": QUESTION, "max_tokens": 100}
    Weather.model_validate_json(litellm.completion(response_format=Weather, **ask).choices[0].message.content)
    tools = [{"type": "function", "function": {"name": "weather", "parameters": Weather.model_json_schema()}}]
    chunks = list(
        litellm.completion(tools=tools, tool_choice="required", parallel_tool_calls=False, stream=True, **ask)
    )
    message = litellm.stream_chunk_builder(chunks).choices[0].message
    assert set(json.loads(message.tool_calls[0].function.arguments)) == {"city", "unit"}
    results = [{"role": "tool", "tool_call_id": call.id, "content": "Rain"} for call in message.tool_calls]
    assert (
        litellm.completion(**ask | {"messages": [*QUESTION, message, *results], "max_tokens": 8})
        .choices[0]
        .message.content
    )


@pytest.mark.parametrize("use_responses_api", [False, True])
def test_langchain(server, use_responses_api):
    from langchain_openai import ChatOpenAI

    settings = {"temperature": 0, "max_tokens": 60, "use_responses_api": use_responses_api}
    model = ChatOpenAI(model=MODEL, base_url=f"{server.url}/v1", api_key="unused", **settings)
    assert "".join(chunk.text for chunk in model.stream("Hello")) == model.invoke("Hello").text
    for method in ("json_schema", "function_calling"):
        assert isinstance(model.with_structured_output(Weather, method=method).invoke(QUESTION), Weather)
    call = model.bind_tools([Weather], tool_choice="Weather").invoke(QUESTION)
    result = {"role": "tool", "tool_call_id": call.tool_calls[0]["id"], "content": "Rain"}
    assert model.invoke([*QUESTION, call, result]).text


def test_lm_eval(server, real_model):
    from lm_eval.api.instance import Instance
    from lm_eval.models.openai_completions import LocalCompletionsAPI

    model = LocalCompletionsAPI(
        base_url=f"{server.url}/v1/completions",
        model=MODEL,
        tokenizer=str(real_model),
        tokenizer_backend="huggingface",
    )
    context = "The capital of France is"
    [(score, is_greedy)] = model.loglikelihood([Instance("loglikelihood", {}, (context, " Paris"), 0)])
    ids = AutoTokenizer.from_pretrained(real_model)(context + " Paris", return_tensors="pt").input_ids
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)(ids).logits
    assert (score, is_greedy) == (
        pytest.approx(float(logits[0, -2].log_softmax(-1)[ids[0, -1]]), abs=0.02),
        True,
    )
    assert model.generate_until([Instance("generate_until", {}, (context, {"until": ["."]}), 0)]) == [
        " Paris"
    ]
