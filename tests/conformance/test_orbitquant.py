"""OrbitQuant against checkpoints and outputs that upstream's release 0.9.0 wrote."""

import json
import shutil

import pytest
import torch
from oracle import assert_same_tensors, expected_outputs, load_weights, relative_l2
from safetensors.torch import load_file, save_file

DECODERS = [
    "w2a4-llama-interior",
    "w2a4-qwen2-boundary",
    "w3a3-llama",
    "w4a4-llama",
    "w4a6-qwen2-seed",
    "w6a4-qwen3-base-v1",
]
ARTIFACT = "w4a4-flux-artifact"


def read_json(path):
    return json.loads(path.read_text())


class Case:
    def __init__(self, shared, name):
        self.folder = shared / "conformance" / "orbitquant" / name
        self.checkpoint = self.folder / "checkpoint"
        self.facts = read_json(self.folder / "case.json")
        self.expected = load_file(self.folder / "expected.safetensors")
        self.source = shared / "conformance" / "sources" / self.facts["source"] / "checkpoint"
        if name == ARTIFACT:
            self.source = self.folder / "source"

    def layers(self):
        """Each module that has reference outputs, and whether it is an AdaLN one."""
        stored = load_weights(self.checkpoint)
        modules = [name.removeprefix("y.") for name in self.expected if name.startswith("y.")]
        assert modules
        return [(module, f"{module}.scales" in stored) for module in modules]


@pytest.fixture(params=[*DECODERS, ARTIFACT])
def case(request, shared):
    return Case(shared, request.param)


@pytest.fixture
def yue2_manifest(shared):
    return shared / "manifests" / "orbitquant-yue2-3b.json"


def test_writes_the_same_tensors_and_config(bitfold, case, tmp_path):
    options = case.facts["options"]
    keys = ["weight_bits", "activation_bits", "rotation_seed", "block_size", "codebook_version"]
    flags = [f"--{key.replace('_', '-')}={options[key]}" for key in [*keys, "lowbit_boundary_protection"]]
    ways = {isa: ["--method", "orbitquant", "--isa", isa, *flags] for isa in bitfold.json("info")["isas"]}
    for name, arguments in {**ways, "like": ["--like", case.checkpoint]}.items():
        bitfold("compress", case.source, tmp_path / name, *arguments)
        assert_same_tensors(load_weights(tmp_path / name), load_weights(case.checkpoint))
        assert read_json(tmp_path / name / "config.json")["quantization_config"] == options


@pytest.mark.parametrize("path", ["exact", "tuned"])
def test_layers(bitfold, case, path, tmp_path):
    apply_layer = bitfold.sibling("bitfold-apply-layer")
    output = tmp_path / "y.safetensors"
    for isa in bitfold.json("info")["isas"]:
        apply_layer(case.checkpoint, case.folder / "expected.safetensors", output, isa, path)
        results = load_file(output)
        for module, adaln in case.layers():
            tolerance = case.facts["adaln_rel_l2" if adaln else "layer_rel_l2"] if path == "exact" else 0.01
            assert relative_l2(results[f"y.{module}"], case.expected[f"y.{module}"]) < tolerance, module


@pytest.mark.parametrize("name", DECODERS)
def test_exact_outputs(bitfold, forward, shared, name):
    case = Case(shared, name)
    ids, expected = expected_outputs(case.folder)
    tolerance = case.facts["logits_rel_l2"]
    for isa in bitfold.json("info")["isas"]:
        assert relative_l2(forward(case.checkpoint, ids, "--isa", isa, "--exact"), expected) < tolerance
    unrounded = relative_l2(forward(case.checkpoint, ids, "--exact", "--activation-bits", 16), expected)
    assert unrounded == pytest.approx(case.facts["measured_rel_l2"]["activations_left_unquantized"], rel=0.05)


def test_export(bitfold, case, tmp_path):
    bitfold("export", case.checkpoint, tmp_path / "dense", "--dtype", "f32")
    exported = load_weights(tmp_path / "dense")
    assert {name: t.shape for name, t in exported.items()} == {
        name: t.shape for name, t in load_weights(case.source).items()
    }
    for module, _ in case.layers():
        error = relative_l2(exported[f"{module}.weight"], case.expected[f"weight.{module}"])
        assert error < case.facts["weight_rel_l2"], module


def test_the_artifact(bitfold, shared, tmp_path):
    case = Case(shared, ARTIFACT)
    ours = tmp_path / "ours"
    bitfold("compress", case.source, ours, "--method", "orbitquant", "--layout", "artifact")
    for path in case.checkpoint.glob("*.safetensors"):
        assert_same_tensors(load_file(ours / path.name), load_file(path))
    assert read_json(ours / "quantization_config.json") == case.facts["options"]
    manifest, theirs = (read_json(folder / "orbitquant_manifest.json") for folder in [ours, case.checkpoint])
    for key in ["quantized_modules", "adaln_modules", "skipped_modules"]:
        assert sorted(manifest[key]) == sorted(theirs[key])
    assert manifest["module_shapes"] == theirs["module_shapes"]

    modules = bitfold.json("inspect", ours)["modules"]
    assert bitfold.json("inspect", case.checkpoint)["modules"] == modules
    assert bitfold.json("inspect", case.checkpoint / "orbitquant_manifest.json")["modules"] == modules
    for name in ["orbitquant_manifest.json", "quantization_config.json"]:
        bitfold("compress", case.source, tmp_path / "like", "--like", case.checkpoint / name, "--force")
        assert_same_tensors(load_weights(tmp_path / "like"), load_weights(case.checkpoint))


@pytest.mark.parametrize("bits", [2, 3, 4])
def test_bases_at_real_widths(bitfold, shared, bits, tmp_path):
    save_file(
        {f"in{width}.weight": torch.ones(1, width) for width in [2048, 6144]}, tmp_path / "net.safetensors"
    )
    preset = f"orbitquant:w{bits}a{bits}"
    bitfold(
        "compress", tmp_path / "net.safetensors", tmp_path / "out", "--method", preset, "--layout", "artifact"
    )
    ours = load_file(tmp_path / "out" / "orbitquant_codebooks.safetensors")
    ours |= load_file(tmp_path / "out" / "orbitquant_rotations.safetensors")
    theirs = load_file(shared / "conformance" / "orbitquant" / "basis.safetensors")
    names = [name for name in theirs if "_seed" in name or f"_bits{bits}." in name]
    assert len(names) == 8
    assert all(torch.equal(ours[name], theirs[name]) for name in names)


def test_a_manifest_is_enough_without_a_quantization_config(bitfold, forward, shared, tmp_path):
    case = Case(shared, "w2a4-llama-interior")
    bitfold("compress", case.source, tmp_path / "out", "--like", case.checkpoint)
    shutil.copyfile(case.source / "config.json", tmp_path / "out" / "config.json")
    assert torch.equal(forward(tmp_path / "out", [1, 2, 3]), forward(case.checkpoint, [1, 2, 3]))


def test_the_defining_manifest(bitfold, yue2_manifest, tmp_path):
    summary = bitfold.json("inspect", yue2_manifest)
    assert (summary["method"], summary["module_count"], summary["weight_count"]) == (
        "orbitquant",
        392,
        2_818_572_288,
    )

    # YuE2's names, with each side of each matrix 64 times shorter.
    theirs = read_json(yue2_manifest)
    shapes = {m["name"]: (m["out_features"] // 64, m["in_features"] // 64) for m in theirs["modules"]}
    dense = ["model.embed_tokens", "lm_head", "vae2llm", "llm2vae", "time_embedder.mlp.0"]
    shapes |= dict.fromkeys(dense, (32, 32))
    save_file(
        {f"{name}.weight": torch.ones(shape) for name, shape in shapes.items()}, tmp_path / "net.safetensors"
    )
    for arguments in [["--method", "orbitquant"], ["--like", yue2_manifest]]:
        bitfold("compress", tmp_path / "net.safetensors", tmp_path / "out", "--force", *arguments)
        ours = read_json(tmp_path / "out" / "orbitquant_manifest.json")
        assert list(ours) == list(theirs)
        assert list(ours["config"].items()) == list(theirs["config"].items())
        assert sorted(ours["kept_precision"]) == sorted(dense)
        for module in ours["modules"]:
            module["in_features"] *= 64
            module["out_features"] *= 64
            module["weight_parameters"] *= 64 * 64
        assert ours["modules"] == theirs["modules"]
