"""The defining manifests, and two of them as copied from a web page, as descriptions and as recipes."""

import json
import shutil
from typing import NamedTuple

import pytest
from tiny import Tiny


class Expected(NamedTuple):
    method: str
    modules: int
    bits: float | None
    scheme: str
    source: str = "llama"


QUANTO = Expected("quanto", 196, None, "qint8")
VPTQ = Expected("vptq", 224, 3.79, "v8-k")  # its codebooks shrink to fit a tiny model
MANIFESTS = {
    "quanto-qint8-28-layers.json": QUANTO,
    "as-saved/quanto-qint8-28-layers.txt": QUANTO,
    "orbitquant-yue2-3b.json": Expected("orbitquant", 392, 4.01, "w4a4"),
    "slidesparse-bitnet-2b.json": Expected("slidesparse", 210, 8, "2:2, ternary int8", "bitnet"),
    "vptq-llama-3.1-8b.json": VPTQ,
    "as-saved/vptq-llama-3.1-8b.txt": VPTQ,
}


def source(shared, name):
    return shared / "conformance" / "sources" / name / "checkpoint"


@pytest.mark.parametrize(("name", "expected"), MANIFESTS.items(), ids=MANIFESTS)
def test_it_is_described_briefly_and_applies_to_another_model(bitfold, shared, tmp_path, name, expected):
    manifest = shared / "manifests" / name
    summary = bitfold.json("inspect", manifest)
    assert (summary["method"], summary["module_count"]) == (expected.method, expected.modules)
    assert summary["bits_per_weight"] == pytest.approx(expected.bits, abs=0.005)
    assert len(bitfold("inspect", manifest).stdout.splitlines()) < 25

    dense, out = source(shared, expected.source), tmp_path / "out"
    calibration = ["--calibration-tokens", 256]
    written = bitfold.json("compress", dense, out, "--like", manifest, *calibration)
    assert (written["method"], written["module_count"]) == (expected.method, 14)
    assert all(module["scheme"].startswith(expected.scheme) for module in written["modules"])
    assert bitfold.json("verify", out, "--source", dense)["ok"]


def vary_quanto(manifest):
    manifest["layers.0.mlp.up_proj"]["weights"] = "qint4"
    return manifest


def vary_vptq(manifest):
    manifest["quant_config"]["model.layers.0.mlp.up_proj"]["vector_lens"] = [-1, 4]
    return manifest["quant_config"]


@pytest.mark.parametrize("model", ["llama", "qwen3-base"])
@pytest.mark.parametrize(
    ("name", "vary", "scheme"),
    [
        ("quanto-qint8-28-layers.json", vary_quanto, "qint4"),
        ("vptq-llama-3.1-8b.json", vary_vptq, "v4-"),
    ],
    ids=["quanto", "vptq"],
)
def test_settings_by_module_need_matching_names(bitfold, shared, tmp_path, model, name, vary, scheme):
    manifest = json.loads((shared / "manifests" / name).read_text())
    entries = vary(manifest)
    path = tmp_path / "manifest.json"
    command = ["compress", source(shared, model), tmp_path / "out", "--like", path, "--dry-run"]
    if name.startswith("vptq"):  # with no head, it needs a text to calibrate on, and so a tokenizer
        command[1] = shutil.copytree(command[1], tmp_path / "source")
        shutil.copy(Tiny(tmp_path / "tiny").folder / "tokenizer.json", command[1])
        (tmp_path / "text").write_text("0 1 2 3")
        command += ["--calibration", tmp_path / "text"]

    path.write_text(json.dumps(manifest))
    complaint = bitfold(*command, status=1).stderr
    deeper = [module for module in entries if "layers.0." not in module and "layers.1." not in module]
    assert [module for module in entries if module in complaint] == deeper

    for module in deeper:
        del entries[module]
    path.write_text(json.dumps(manifest))
    modules = bitfold.json(*command)["modules"]
    assert len(modules) == 14
    (varied,) = (module["name"] for module in modules if module["scheme"].startswith(scheme))
    assert varied.endswith("layers.0.mlp.up_proj")
