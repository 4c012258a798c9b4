"""The server's prefix cache, budget, drafts and schemas."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import jsonschema
import openai
import pydantic
import pytest
from oracle import ROOT
from serving import save_tiny_model, serving

SCHEMAS = json.loads((ROOT / "bench/schemas.json").read_text())
PROSE = "The quick brown fox jumps over the lazy dog. " * 8


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"


@pytest.fixture(scope="module")
def model(bitfold, tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    save_tiny_model(folder / "dense", special_tokens=['<|quoted"|>'])
    bitfold("compress", folder / "dense", folder / "qint8", "--method", "quanto:qint8")
    return folder / "qint8"


@pytest.fixture(scope="module")
def server(bitfold, model):
    with serving(bitfold, model) as running:
        yield running


def cached(answer):
    return answer.usage.prompt_tokens_details.cached_tokens


def constrained(server, schema, **settings):
    form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    return server.chat(response_format=form, **{"max_tokens": 3000, **settings}).choices[0]


def test_the_cache_and_drafts_change_no_token(bitfold, model):
    def answers(*options):
        with serving(bitfold, model, *options) as server:
            prompts = [PROSE, PROSE + "More.", PROSE[:100], PROSE]
            found = [
                server.complete(prompt, max_tokens=60, seed=1, n=2, temperature=0.3, logprobs=1)
                for prompt in prompts
            ]
            return [each.choices for each in found], list(map(cached, found))

    expected, none = answers("--no-prefix-cache", "--draft", "none")
    assert none == [0, 0, 0, 0]
    assert answers() == answers("--draft", model) == (expected, [0, len(PROSE), 99, len(PROSE) - 1])


@pytest.mark.parametrize("key", ["user", "safety_identifier", "prompt_cache_key", "cache_salt"])
def test_users_do_not_share_the_cache(server, key):
    found = [cached(server.complete(PROSE, extra_body={key: name})) for name in ("ann", "bob", "ann")]
    assert found == [0, 0, len(PROSE) - 1]


def test_a_small_budget_shortens_the_context_and_fails_no_request(bitfold, model, server):
    def answer(to, seed):
        settings = {"max_tokens": 300, "seed": seed, "extra_body": {"ignore_eos": True}}
        return to.complete(PROSE[seed:], **settings).choices[0].text

    with serving(bitfold, model, "--cache-size", "1MB") as small, ThreadPoolExecutor(12) as pool:
        assert 1000 < small.client.models.list().data[0].max_model_len < 2000
        assert list(pool.map(answer, [small] * 12, range(12))) == [answer(server, seed) for seed in range(12)]
        metrics = small.metrics()
    assert 0 < metrics["cache_bytes"] <= metrics["cache_budget_bytes"] == 1e6
    assert metrics["generated_tokens_total"] == 12 * 300


@pytest.mark.parametrize("schema", SCHEMAS.values(), ids=range(len(SCHEMAS)))
def test_even_a_random_model_follows_a_schema(server, schema):
    for seed in range(10):
        choice = constrained(server, schema, seed=seed, temperature=2)
        assert choice.finish_reason == "stop"
        jsonschema.validate(json.loads(choice.message.content), schema)


@pytest.mark.parametrize(
    "schema",
    [
        {"required": ["a"], "additionalProperties": {"type": "boolean"}, "maxProperties": 1},
        {"type": "string", "enum": ["a", 1]},
        {"allOf": [{"$ref": "#/definitions/a"}], "definitions": {"a": {"const": 1, "enum": [1]}}},
        {"properties": {"a": {"type": "null"}, "title": {"$ref": "#/properties/a"}}, "required": ["title"]},
        {"anyOf": [{"type": "null"}, {"items": {"$ref": "#"}, "maxItems": 1}]},
        *(
            {"type": "string", "pattern": each}
            for each in ("^[^é]{4}$", r"^\S{3}é$", "^.{1,500}$", '^a(b|")$')
        ),
        *({"type": "string", "format": each} for each in ("date", "ipv4")),
        {"type": "string", "format": "email", "pattern": "^a@b$"},
        {"type": "integer", "minimum": 0, "maximum": 2**64 - 1},
        {"oneOf": [{"type": "string", "maxLength": 2}, {"type": "array", "maxItems": 0}]},
        pydantic.TypeAdapter(Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]).json_schema(),
        pydantic.TypeAdapter(pydantic.HttpUrl).json_schema(),
    ],
)
def test_what_xgrammar_would_pass_over_is_followed(server, schema):
    for seed in range(20):
        answer = json.loads(constrained(server, schema, seed=seed, temperature=2).message.content)
        jsonschema.validate(answer, schema, format_checker=jsonschema.FormatChecker(["date", "ipv4"]))


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"not": {"type": "string"}}, "not a keyword"),
        ({"anyOf": [{"type": "integer"}], "minimum": 3}, "minimum beside anyOf"),
        ({"allOf": [{"type": "integer"}, {"type": "number"}]}, "allOf of several"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf"),
        ({"type": "number", "multipleOf": 0.5}, "multipleOf"),
        ({"type": "string", "pattern": "("}, "cannot be enforced"),
        ({"type": "string", "pattern": '^a"b$'}, "JSON escapes"),
        ({"type": "number", "minimum": 1e-8, "maximum": 1e-7}, "six decimals"),
        ({"propertyNames": {"enum": ["a", "b"]}, "minProperties": 2}, "a key twice"),
        ({"$ref": "other.json"}, "names nothing"),
        ({"type": "strnig"}, "strnig"),
        ({"description": "a" * 100_000}, "over 100,000 bytes"),
        (json.loads('{"items":' * 40 + "{}" + "}" * 40), "nested over 32"),
    ],
)
def test_a_schema_that_would_not_be_enforced_is_refused_each_time(server, schema, cause):
    for _ in range(2):
        with pytest.raises(openai.BadRequestError, match=cause):
            constrained(server, schema)


def test_white_space_is_bounded(server):
    bias = {"220": 100, "92": 50}  # a space, and else a closing brace
    choice = server.chat(response_format={"type": "json_object"}, logit_bias=bias, max_tokens=100).choices[0]
    assert (choice.message.content, choice.finish_reason) == (" {" + " " * 20 + "}", "stop")


def test_the_servers_own_schema_is_for_requests_that_have_none(bitfold, model):
    with serving(bitfold, model, "--json-schema", '{"const": [1]}') as server:
        assert json.loads(server.complete().choices[0].text) == [1]
        assert json.loads(server.chat().choices[0].message.content) == [1]
        assert json.loads(constrained(server, {"const": 2}).message.content) == 2
