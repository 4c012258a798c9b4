"""VPTQ against checkpoints and outputs that upstream wrote."""

import json

import pytest
from oracle import assert_expected_weights, bfloat16_allowance, expected_outputs, load_weights, relative_l2

CASES = [
    "v12-outliers-groups",
    "v4-k256-unpacked-float",
    "v6-k1024-padded-shared",
    "v8-k256-r256",
    "v8-k65536-r4096-legacy",
    "v8-rownorm-absorbed",
]


@pytest.fixture(params=CASES)
def case(request, shared):
    return shared / "conformance" / "vptq" / request.param


@pytest.fixture
def manifest(shared):
    return shared / "manifests" / "vptq-llama-3.1-8b.json"


def test_outputs(bitfold, forward, case):
    ids, expected = expected_outputs(case)
    for isa in bitfold.json("info")["isas"]:
        assert relative_l2(forward(case / "checkpoint", ids, "--isa", isa, "--exact"), expected) < 1e-4
        batch = forward(case / "checkpoint", ids, "--isa", isa)
        assert relative_l2(batch, expected) < 0.002 + bfloat16_allowance(isa)
        assert relative_l2(forward(case / "checkpoint", ids[:1], "--isa", isa), expected[:1]) < 0.002


def test_export(bitfold, case, tmp_path):
    bitfold("export", case / "checkpoint", tmp_path / "dense", "--dtype", "f32")
    exported = load_weights(tmp_path / "dense")
    assert_expected_weights(exported, case)
    assert all(name.endswith((".weight", ".bias")) and "centroids" not in name for name in exported)
    assert not [key for key in json.loads((tmp_path / "dense" / "config.json").read_text()) if "quant" in key]


def test_a_config_alone_describes_its_checkpoint(bitfold, case):
    whole = bitfold.json("inspect", case / "checkpoint")
    bare = bitfold.json("inspect", case / "checkpoint" / "config.json")
    assert bare["method"] == "vptq"
    assert bare["modules"] == whole["modules"]


def test_the_defining_manifest(bitfold, manifest):
    summary = bitfold.json("inspect", manifest)
    assert (summary["module_count"], round(summary["bits_per_weight"], 2)) == (224, 3.79)


def test_the_defining_manifest_plans_its_own_model(bitfold, manifest, tmp_path):
    bitfold.sibling("bitfold-make-model")("llama-3.1-8b", tmp_path / "dense", "--sparse")
    plan = bitfold.json("compress", tmp_path / "dense", tmp_path / "out", "--like", manifest, "--dry-run")
    assert plan["modules"] == bitfold.json("inspect", manifest)["modules"]


@pytest.mark.parametrize(("preset", "most"), [("v8-k256-256", 0.0105), ("v4-k256-0", 0.0140)])
def test_layer_quality(bitfold, shared, preset, most):
    layer = shared / "conformance" / "vptq" / "layer-quality" / "layer.safetensors"
    assert json.loads(bitfold.sibling("bitfold-vptq-quantize")(preset, layer).stdout)["relative_loss"] <= most
