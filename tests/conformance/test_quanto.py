"""quanto against checkpoints and outputs that optimum-quanto wrote."""

import json

import pytest
from oracle import assert_expected_weights, assert_same_tensors, expected_outputs, load_weights, relative_l2


@pytest.fixture(params=["qint8-llama", "qint8-qwen3-base"])
def case(request, shared):
    return shared / "conformance" / "quanto" / request.param


def test_writes_the_same_tensors_and_map(bitfold, shared, case, tmp_path):
    source = shared / "conformance" / "sources" / json.loads((case / "case.json").read_text())["source"]
    theirs = json.loads(next((case / "checkpoint").glob("quant*map.json")).read_text())
    for isa in bitfold.json("info")["isas"]:
        bitfold("compress", source / "checkpoint", tmp_path / isa, "--method", "quanto", "--isa", isa)
        assert_same_tensors(load_weights(tmp_path / isa), load_weights(case / "checkpoint"))
        for name in ["quanto_qmap.json", "quantization_map.json"]:
            assert list(json.loads((tmp_path / isa / name).read_text()).items()) == list(theirs.items())


def test_outputs(bitfold, forward, case):
    ids, expected = expected_outputs(case)
    for isa in bitfold.json("info")["isas"]:
        assert relative_l2(forward(case / "checkpoint", ids, "--isa", isa, "--exact"), expected) < 1e-4
        assert relative_l2(forward(case / "checkpoint", ids, "--isa", isa), expected) < 0.03


def test_export(bitfold, case, tmp_path):
    bitfold("export", case / "checkpoint", tmp_path / "dense", "--dtype", "f32")
    exported = load_weights(tmp_path / "dense")
    assert_expected_weights(exported, case)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("qint4-qwen2", "qint4"),
        ("qint2-llama", "qint2"),
        ("qfloat8-qwen2", "qfloat8_e4m3fn"),
        ("qint8-act-qint8-llama", "activations qint8"),
    ],
)
def test_other_types_are_refused_by_name(bitfold, shared, name, reason):
    checkpoint = shared / "conformance" / "quanto" / name / "checkpoint"
    assert reason in bitfold("run", checkpoint, "-p", "a", status=1).stderr


def test_the_defining_manifest(bitfold, shared, tmp_path):
    manifest = shared / "manifests" / "quanto-qint8-28-layers.json"
    summary = bitfold.json("inspect", manifest)
    assert (summary["method"], summary["module_count"], summary["bits_per_weight"]) == ("quanto", 196, None)

    source = shared / "conformance" / "sources" / "llama" / "checkpoint"
    bitfold("compress", source, tmp_path / "out", "--like", manifest)
    theirs = shared / "conformance" / "quanto" / "qint8-llama" / "checkpoint"
    assert_same_tensors(load_weights(tmp_path / "out"), load_weights(theirs))
