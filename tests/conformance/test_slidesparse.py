"""SlideSparse against checkpoints that upstream's converter wrote."""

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
from safetensors.torch import load_file, save_file

CASES = [
    "bitnet-2_2",
    "bitnet-2_8",
    "llama-2_4",
    "llama-fp8-pruned-2_8",
    "qwen2-2_6",
    "qwen2-bf16-2_8",
    "qwen2-w8a8-2_8",
]
REPORT = "conversion_report.json"
CONFIG = "slidesparse_config.json"


@pytest.fixture
def cases(shared):
    return shared / "conformance" / "slidesparse"


@pytest.fixture(params=CASES)
def case(request, cases):
    return cases / request.param


def source_of(case):
    recipe = json.loads((case / "case.json").read_text())
    if "input" in recipe:
        return case / recipe["input"]
    return case.parent.parent / "sources" / recipe["source"] / "checkpoint"


def options_of(case):
    recipe = json.loads((case / "case.json").read_text())
    given = recipe["options"]
    options = ["--method", "slidesparse", "--Z", given["Z"], "--L", given["L"], "--mode", given["mode"]]
    if given.get("standalone_prune"):
        return [*options, "--output-dtype", "bf16"]
    options += ["--output-dtype", given["output_dtype"]]
    options += [] if "input" in recipe else ["--bitnet"]
    return options + (["--skip-slide"] if given["skip_slide"] else [])


def comparable_report(folder):
    """As text, so that the order of keys and the types of numbers count."""
    report = json.loads((folder / REPORT).read_text())
    return json.dumps(report | {"input_dir": "", "output_dir": "", "elapsed_time": 0}, indent=1)


def assert_exports_expected_weights(bitfold, checkpoint, case, folder):
    bitfold("export", checkpoint, folder, "--dtype", "f32")
    exported = load_weights(folder)
    assert sorted(exported) == sorted(name for name in load_weights(source_of(case)) if "scale" not in name)
    assert_expected_weights(exported, case)


def test_every_case_is_listed(cases):
    assert sorted(path.name for path in cases.iterdir()) == CASES


def test_writes_the_same_tensors_and_manifests(bitfold, case, tmp_path):
    ours, theirs = tmp_path / "out", case / "checkpoint"
    bitfold("compress", source_of(case), ours, *options_of(case))
    for path in theirs.glob("*.safetensors"):
        assert_same_tensors(load_file(ours / path.name), load_file(path))
    if case.name != "qwen2-bf16-2_8":  # which took upstream two steps
        assert comparable_report(ours) == comparable_report(theirs)
        assert (ours / CONFIG).read_text() == (theirs / CONFIG).read_text()


def test_outputs(bitfold, forward, case):
    ids, expected = expected_outputs(case)
    checkpoint = case / "checkpoint"
    # The reference leaves activations unrounded.
    assert relative_l2(forward(checkpoint, ids, "--exact", "--activation-bits", 16), expected) < 1e-4
    assert relative_l2(forward(checkpoint, ids, "--exact"), expected) < 0.03
    for isa in bitfold.json("info")["isas"]:
        assert relative_l2(forward(checkpoint, ids, "--isa", isa), expected) < 0.03
        unrounded = forward(checkpoint, ids, "--isa", isa, "--activation-bits", 16)
        assert relative_l2(unrounded, expected) < 3e-3 + bfloat16_allowance(isa)


def test_export(bitfold, case, tmp_path):
    assert_exports_expected_weights(bitfold, case / "checkpoint", case, tmp_path / "dense")


def test_widths_come_from_the_config_when_the_report_is_lost(bitfold, case, tmp_path):
    copy = shutil.copytree(case / "checkpoint", tmp_path / "copy", ignore=shutil.ignore_patterns(REPORT))
    assert_exports_expected_weights(bitfold, copy, case, tmp_path / "dense")


def test_the_index_and_the_config_are_true(bitfold, cases, tmp_path):
    case, ours = cases / "qwen2-2_6", tmp_path / "out"
    bitfold("compress", source_of(case), ours, "--method", "slidesparse:4:6")
    index = json.loads((ours / "model.safetensors.index.json").read_text())
    assert index["weight_map"] == {
        name: path.name for path in ours.glob("*.safetensors") for name in load_file(path)
    }
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in load_weights(ours).values())

    written, expected = (
        json.loads((folder / "config.json").read_text())["quantization_config"]
        for folder in (ours, cases / "qwen2-w8a8-2_8" / "checkpoint")
    )
    (group,), (expected_group,) = (config.pop("config_groups").values() for config in (written, expected))
    assert written.items() <= expected.items()
    for part in ("weights", "input_activations"):
        assert group[part].items() <= expected_group[part].items()


def fake_compress(slid):
    """The compressed form, from its description."""
    fours = slid.view(len(slid), -1, 4)
    lanes = (fours == 0).to(torch.uint8).argsort(dim=-1, stable=True)[..., :2]
    values = fours.gather(-1, lanes)
    lanes = lanes * (values != 0)
    return values.flatten(1), (lanes[..., 0] + 4 * lanes[..., 1]).to(torch.uint8)


@pytest.mark.parametrize("lanes_name", ["weight_meta", "weight_compress_meta"])
def test_the_compressed_form(bitfold, cases, tmp_path, lanes_name):
    case = cases / "qwen2-w8a8-2_8"
    tensors = load_weights(case / "checkpoint")
    for name in [name for name, tensor in tensors.items() if tensor.dtype == torch.int8]:
        tensors[name], tensors[name.replace("weight", lanes_name)] = fake_compress(tensors[name])
    theirs = tmp_path / "theirs"
    theirs.mkdir()
    for path in (case / "checkpoint").glob("*.json"):
        shutil.copyfile(path, theirs / path.name)
    save_file(tensors, theirs / "model.safetensors")
    assert_exports_expected_weights(bitfold, theirs, case, tmp_path / "dense")

    if lanes_name == "weight_meta":
        bitfold("compress", source_of(case), tmp_path / "ours", "--method", "slidesparse", "--compress")
        assert_same_tensors(load_weights(tmp_path / "ours"), tensors)


def test_like_takes_reports_configs_and_checkpoints(bitfold, cases, tmp_path):
    case = cases / "qwen2-w8a8-2_8"
    for i, like in enumerate(
        [case / "checkpoint", case / "checkpoint" / REPORT, case / "checkpoint" / CONFIG]
    ):
        assert bitfold.json("inspect", like)["method"] == "slidesparse"
        bitfold("compress", source_of(case), tmp_path / str(i), "--like", like)
        assert_same_tensors(load_weights(tmp_path / str(i)), load_weights(case / "checkpoint"))


def test_like_a_ternary_report_asks_before_it_ruins_a_model(bitfold, cases, tmp_path):
    case = cases / "llama-fp8-pruned-2_8"
    command = ["compress", source_of(case), tmp_path / "out", "--like", case / "checkpoint" / REPORT]
    assert "--bitnet" in bitfold(*command, status=1).stderr
    bitfold(*command, "--bitnet")
    assert_same_tensors(load_weights(tmp_path / "out"), load_weights(case / "checkpoint"))


def test_the_defining_manifest(bitfold, shared, cases, tmp_path):
    manifest = shared / "manifests" / "slidesparse-bitnet-2b.json"
    summary = bitfold.json("inspect", manifest)
    assert (summary["method"], summary["module_count"]) == ("slidesparse", 210)
    assert (summary["weight_count"], round(summary["bits_per_weight"], 3)) == (2_084_044_800, 8)

    case = cases / "bitnet-2_2"
    summary = bitfold.json("compress", source_of(case), tmp_path / "out", "--like", manifest)
    assert any("harmless" in note for note in summary["notes"])
    assert_same_tensors(load_weights(tmp_path / "out"), load_weights(case / "checkpoint"))
    assert comparable_report(tmp_path / "out") == comparable_report(case / "checkpoint")
