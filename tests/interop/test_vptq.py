"""What bitfold writes, in upstream's layer class; and long jobs that are killed, starved or shared."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import torch
from oracle import load_weights, relative_l2
from transformers import AutoModelForCausalLM, LlamaConfig

# vptq imports this large package for one type annotation.
sys.modules["sentence_transformers.SentenceTransformer"] = MagicMock()

PROMPT = [5, 80, 211, 7, 140, 33, 250, 19]
QUICK = ["--calibration-tokens", 512, "--threads", 1]
JOB = ["--method", "vptq:v2-k256", *QUICK]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    torch.manual_seed(0)
    config = LlamaConfig(
        hidden_size=128,
        intermediate_size=260,
        num_hidden_layers=2,
        num_attention_heads=4,
        vocab_size=256,
        attention_bias=True,
    )
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, parameter in model.named_parameters():
        if name.endswith(".bias"):
            torch.nn.init.normal_(parameter, std=0.1)
    folder = tmp_path_factory.mktemp("vptq") / "source"
    model.save_pretrained(folder)
    return folder


@torch.no_grad()
def load_upstream(folder):
    """In float32, by the function with which upstream's loader swaps its layers in."""
    from vptq import VQuantLinear
    from vptq.layers.model_base import make_quant_linear

    config = json.loads((folder / "config.json").read_text())
    layers = config.pop("quantization_config")["config_for_layers"]
    model = AutoModelForCausalLM.from_config(LlamaConfig(**config), dtype=torch.float32)
    make_quant_linear(model, layers, {}, target_layer=VQuantLinear)
    model.load_state_dict(load_weights(folder))
    return model, layers


@pytest.mark.parametrize(
    "options",
    [
        ["vptq"],
        ["vptq:v8-k65536-4096"],
        ["vptq:v6-k16-4", "--group-num", 3, "--npercent", 2],
    ],
    ids=["bits", "lowered", "groups-and-outliers"],
)
@torch.no_grad()
def test_upstream_decodes_ours_to_the_same_weights(bitfold, forward, source, options, tmp_path):
    ours = tmp_path / "ours"
    bitfold("compress", source, ours, "--method", *options, *QUICK)
    bitfold("export", ours, tmp_path / "dense", "--dtype", "f32")
    exported = load_weights(tmp_path / "dense")
    model, layers = load_upstream(ours)
    assert len(layers) == 14
    for name, entry in layers.items():
        assert len(entry) == 13
        layer = model.get_submodule(name)
        weight = (layer(torch.eye(entry["in_features"])[None])[0] - exported.get(f"{name}.bias", 0)).T
        assert relative_l2(weight, exported[f"{name}.weight"]) < 1e-6
    assert relative_l2(forward(ours, PROMPT, "--exact"), model(torch.tensor([PROMPT])).logits[0]) < 1e-4


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def uninterrupted(bitfold, source):
    bitfold("compress", source, source.parent / "whole", *JOB)
    return files_of(source.parent / "whole")


def job(program, source, output):
    return [str(word) for word in [program, "compress", source, output, *JOB]]


def assert_resumes(bitfold, source, output, uninterrupted, at_least):
    assert not output.exists()
    log = bitfold("compress", source, output, *JOB).stderr
    assert "resuming" in log
    assert log.count(": loss ") <= 14 - at_least
    assert files_of(output) == uninterrupted
    assert list(output.parent.iterdir()) == [output]


def test_a_killed_job_resumes(bitfold, source, uninterrupted, tmp_path):
    with subprocess.Popen(job(bitfold.path, source, tmp_path / "out"), stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if b"layers.0.self_attn.v_proj: loss" in line)
        process.kill()
    assert_resumes(bitfold, source, tmp_path / "out", uninterrupted, at_least=3)


@pytest.mark.parametrize(("largest_file", "finished"), [(15_000, 4), (100_000, 14)], ids=["module", "output"])
def test_a_job_that_ran_out_of_space_resumes(
    bitfold, source, uninterrupted, largest_file, finished, tmp_path
):
    result = subprocess.run(
        job(bitfold.path, source, tmp_path / "out"),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file)),
    )
    assert result.returncode == 1
    assert "too large" in result.stderr
    assert_resumes(bitfold, source, tmp_path / "out", uninterrupted, at_least=finished)


@pytest.fixture
def bitfold_mpi(bitfold):
    program = Path(bitfold.path).with_name("bitfold-mpi")
    if not program.exists():
        pytest.skip("build/bitfold-mpi is missing; run `make mpi`")
    return program


def mpirun(*ranks):
    """One local rank for each command line."""
    command = ["mpirun", "--oversubscribe", "--bind-to", "none", "--mca", "btl", "self,vader"]
    for rank in ranks:
        command += ["-n", "1", *rank, ":"]
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    return subprocess.run(command[:-1], env=os.environ | as_root, capture_output=True, text=True, timeout=120)


def test_two_ranks_give_the_bytes_of_one_process(bitfold_mpi, source, uninterrupted, tmp_path):
    command = [*job(bitfold_mpi, source, tmp_path / "out"), "--json"]
    result = mpirun(command, command)
    assert result.returncode == 0, result.stderr
    assert files_of(tmp_path / "out") == uninterrupted
    assert result.stderr.count(": loss ") == 14
    assert all(module["relative_loss"] > 0 for module in json.loads(result.stdout)["modules"])


@pytest.mark.parametrize(
    "options", ["vptq --bits 3", "quanto --bits 5 --effort best", "slidesparse:2:8 --effort normal"]
)
def test_three_ranks_share_a_sequential_pass(bitfold, bitfold_mpi, source, options, tmp_path, monkeypatch):
    words = ["--method", *options.split(), "--calibration-tokens", "9000", "--threads", "1"]
    bitfold("compress", source, tmp_path / "alone", *words)
    monkeypatch.setenv("BITFOLD_CACHE", str(tmp_path / "cache"))
    result = mpirun(*[[str(bitfold_mpi), "compress", str(source), str(tmp_path / "shared"), *words]] * 3)
    assert result.returncode == 0, result.stderr
    assert (
        files_of(tmp_path / "shared")["model.safetensors"]
        == files_of(tmp_path / "alone")["model.safetensors"]
    )


def test_a_failing_rank_ends_the_others(bitfold, bitfold_mpi, source, uninterrupted, tmp_path):
    command = job(bitfold_mpi, source, tmp_path / "out")
    for other, cause in [
        (job(bitfold_mpi, tmp_path / "missing", tmp_path / "out"), "missing"),
        ([*command, "--seed", "1"], "process 1 does not see the job"),
    ]:
        result = mpirun(command, other)
        assert result.returncode == 1
        assert cause in result.stderr
        assert not (tmp_path / "out").exists()
    bitfold("compress", source, tmp_path / "out", *JOB)
    assert files_of(tmp_path / "out") == uninterrupted


def test_only_the_mpi_program_links_mpi(bitfold, bitfold_mpi):
    assert b"libmpi" in subprocess.check_output(["ldd", bitfold_mpi])
    assert b"libmpi" not in subprocess.check_output(["ldd", bitfold.path])
