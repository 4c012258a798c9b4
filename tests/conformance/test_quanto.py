"""quanto against checkpoints and outputs that optimum-quanto wrote."""

import json
import shutil

import pytest
import torch
from oracle import (
    assert_expected_weights,
    assert_same_tensors,
    bfloat16_allowance,
    expected_outputs,
    load_weights,
    relative_l2,
)

CASES = [
    "qint8-llama",
    "qint8-qwen3-base",
    "qint4-qwen2",
    "qint2-llama",
    "qfloat8-qwen2",
    "qint8-act-qint8-llama",
]


@pytest.fixture(params=CASES)
def case(request, shared):
    return shared / "conformance" / "quanto" / request.param


def facts_of(case):
    return json.loads((case / "case.json").read_text())


def test_every_case_is_listed(shared):
    assert sorted(path.name for path in (shared / "conformance" / "quanto").iterdir()) == sorted(CASES)


def test_writes_the_same_tensors_and_map(bitfold, shared, case, tmp_path):
    facts = facts_of(case)
    source = shared / "conformance" / "sources" / facts["source"] / "checkpoint"
    their_map = json.loads(next((case / "checkpoint").glob("quant*map.json")).read_text())
    options = ["--weights", facts["options"]["weights"], "--activations", facts["options"]["activations"]]
    options += ["--quantize-head"] * ("lm_head" in their_map) + ["--calibration-tokens", 1024]
    theirs = load_weights(case / "checkpoint")
    for isa in bitfold.json("info")["isas"]:
        bitfold("compress", source, tmp_path / isa, "--method", "quanto", *options, "--isa", isa)
        ours = load_weights(tmp_path / isa)
        if "calibration" in facts["options"]:
            # Other tokens went through the model, so these can only be near upstream's.
            scales = {name: scale for name, scale in theirs.items() if name.endswith("put_scale")}
            ratios = torch.stack([ours[name] / scale for name, scale in scales.items()])
            assert ratios.dtype == torch.bfloat16
            assert ratios.log2().abs().max() < 1
            assert 0.9 < ratios.median() < 1.1
            ours |= scales
        assert_same_tensors(ours, theirs)
        for name in ["quanto_qmap.json", "quantization_map.json"]:
            assert list(json.loads((tmp_path / isa / name).read_text()).items()) == list(their_map.items())
        assert not (tmp_path / isa / "quanto_shapes.json").exists()


def test_outputs(bitfold, forward, case):
    ids, expected = expected_outputs(case)
    tolerance = facts_of(case).get("logits_rel_l2", 1e-4)
    for isa in bitfold.json("info")["isas"]:
        assert relative_l2(forward(case / "checkpoint", ids, "--isa", isa, "--exact"), expected) < tolerance
        tuned = forward(case / "checkpoint", ids, "--isa", isa)
        assert relative_l2(tuned, expected) < max(tolerance + bfloat16_allowance(isa), 0.03)


def test_export(bitfold, case, tmp_path):
    bitfold("export", case / "checkpoint", tmp_path / "dense", "--dtype", "f32")
    exported = load_weights(tmp_path / "dense")
    assert_expected_weights(exported, case)


def test_export_needs_neither_the_map_nor_the_config(bitfold, case, tmp_path):
    shutil.copy(case / "checkpoint" / "model.safetensors", tmp_path)
    bitfold("export", tmp_path / "model.safetensors", tmp_path / "dense", "--dtype", "f32")
    assert_expected_weights(load_weights(tmp_path / "dense"), case)


def test_the_defining_manifest(bitfold, shared, tmp_path):
    manifest = shared / "manifests" / "quanto-qint8-28-layers.json"
    summary = bitfold.json("inspect", manifest)
    assert (summary["method"], summary["module_count"], summary["bits_per_weight"]) == ("quanto", 196, None)

    source = shared / "conformance" / "sources" / "llama" / "checkpoint"
    bitfold("compress", source, tmp_path / "out", "--like", manifest)
    theirs = shared / "conformance" / "quanto" / "qint8-llama" / "checkpoint"
    assert_same_tensors(load_weights(tmp_path / "out"), load_weights(theirs))
