"""The Python package, against the program and on a real model."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import bitfold as package
import numpy as np
import pytest
from oracle import ROOT, load_weights

LICENSE = ROOT / "LICENSE"
PROMPT = "The capital of France is"


@pytest.fixture(scope="module")
def small(real_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("python") / "smôl qint8"
    report = package.compress(real_model, folder, "quanto", exclude=["*.0.*", "*.1.*"], force=False)
    assert (report["method"], report["module_count"]) == ("quanto", 28 * 7)
    return folder


@pytest.fixture(scope="module")
def model(small):
    return package.Model(small)


def test_jobs_return_what_the_commands_print(bitfold, small, real_model):
    assert package.inspect(small) == bitfold.json("inspect", small)
    assert package.verify(small, real_model) == bitfold.json("verify", small, "--source", real_model)
    assert package.evaluate(small, LICENSE, real_model, max_tokens=64) == bitfold.json(
        "eval", small, "--text", LICENSE, "--reference", real_model, "--max-tokens", 64
    )


def test_a_model_answers_as_the_program_does(bitfold, small, model):
    assert "Paris" in model.generate(PROMPT, 8)
    printed = bitfold.json("run", small, "-p", PROMPT, "-n", 20, "--temperature", 0.9, "--seed", 5)["text"]
    pieces = list(model.stream(PROMPT, max_tokens=20, temperature=0.9, seed=5))
    assert len(pieces) > 1
    assert "".join(pieces) == printed
    assert "Paris" in model.generate([{"role": "user", "content": "What is the capital of France?"}], 20)


def test_a_chat_takes_a_schema_and_tools_as_the_program_does(bitfold, small, model):
    schema = {"properties": {"city": {"type": "string", "maxLength": 20}}, "required": ["city"]}
    assert json.loads(model.generate(PROMPT, json_schema=schema)).keys() == {"city"}
    question = [{"role": "user", "content": "What is the weather in Paris?"}]
    assert json.loads(model.chat(question, json_schema=schema)["content"]).keys() == {"city"}

    tools = [{"type": "function", "function": {"name": "weather", "parameters": schema}}]
    call = model.chat(question, tools=tools, tool_choice="weather")
    result = {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": "Rain"}
    answer = model.chat([*question, call, result], 8, tools=tools)
    options = ["--tools", json.dumps(tools), "--tool-choice", "weather", "--json", "-n", 40]
    lines = bitfold("chat", small, *options, typed=question[0]["content"] + "\nRain\n").stdout.splitlines()
    first, second = map(json.loads, lines)
    assert first["tool_calls"][0]["function"] == call["tool_calls"][0]["function"]
    assert second["text"].startswith(answer["content"])


def test_forward_gives_numpy(forward, small, model):
    ids = model.tokenize(PROMPT)
    assert model.detokenize(ids) == PROMPT
    logits = model.forward(np.array(ids))
    assert logits.dtype == np.float32
    assert np.array_equal(logits, forward(small, ids).numpy())


def test_linear_takes_any_layout(small, real_model):
    name = "model.layers.5.mlp.up_proj"
    linear = package.Linear(small, name, threads=1)
    x = np.random.default_rng(0).standard_normal((3, linear.in_features, 7)).transpose(0, 2, 1)
    expected = x @ load_weights(real_model)[f"{name}.weight"].double().numpy().T
    assert np.linalg.norm(linear(x) - expected) < 0.02 * np.linalg.norm(expected)
    assert linear(x[0, 0]).shape == (linear.out_features,)
    assert linear(x[:0]).shape == (0, 7, linear.out_features)


def test_errors_are_ordinary_exceptions(small, model, tmp_path):
    with pytest.raises(package.Error, match="no such folder"):
        package.Model(tmp_path / "absent")
    with pytest.raises(package.Error, match="--force"):
        package.compress(tmp_path, small, "quanto")
    with pytest.raises(ValueError, match="--temprature"):
        model.stream(PROMPT, temprature=1)
    with pytest.raises(ValueError, match="last axis"):
        package.Linear(small, "model.layers.5.mlp.up_proj")([1.0, 2.0])
    for token in (-1, 10**6, 10**20):
        with pytest.raises(package.Error, match="out of range"):
            model.forward([token])
    with pytest.raises(package.Error, match="context"):
        model.generate([1] * (model.context + 1))
    (tmp_path / "model.safetensors").write_bytes(b"\x08" + bytes(7) + b'{"\xff\x1b":1}')
    assert not package.verify(tmp_path)["ok"]


def test_other_threads_run_meanwhile(small):
    linear = package.Linear(small, "model.layers.5.mlp.up_proj", threads=1)
    x = np.ones((8192, linear.in_features), np.float32)
    calls = []
    worker = threading.Thread(target=lambda: calls.extend(linear(x[:]) is None for _ in range(3)))
    previous = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so this thread gets the GIL only when the other gives it up
    try:
        worker.start()
        time.sleep(0.001)
        returned_during_work = len(calls) < 3
    finally:
        sys.setswitchinterval(previous)
    worker.join()
    assert returned_during_work


def test_ctrl_c_stops_a_job_and_leaves_nothing(real_model, tmp_path):
    def interrupt(activity, done, total):
        os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        package.compress(real_model, tmp_path / "out", "quanto:qint4", rounding="gptq", progress=interrupt)
    assert not list(tmp_path.iterdir())


def test_it_is_the_program_too_and_needs_no_torch(small):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "build" / "python")}

    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)

    assert "Paris" in python("-m", "bitfold", "run", small, "-p", PROMPT, "-n", "8").stdout
    assert python("-m", "bitfold", "run").returncode == 2
    assert python("-c", "import sys, bitfold; print('torch' in sys.modules)").stdout == "False\n"
