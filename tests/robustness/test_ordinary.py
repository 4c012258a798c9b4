"""Files as people really save them give the same results as clean ones."""

import json
import math
import re
import shutil

import numpy as np
import pytest
import torch
from oracle import load_weights
from tiny import Tiny, write_safetensors

METHODS = ["quanto", "quanto:qint4", "orbitquant", "slidesparse", "vptq:v4-k16-0"]
SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}
PASTED_AS = {
    "fence": lambda text: f"```json\n{text}\n```\n",
    "comments": lambda text: "// from the wiki\n" + text.replace("{\n", "{\n  // see {above},\n"),
    "last commas": lambda text: re.sub(r'([\w"}\]])(?=\n *[}\]])', r"\1,", text),
    "points": lambda text: re.sub(r"(: \d+)(?=,?\n)", r"\1.0", text),
}


def results(bitfold, model, output, method="quanto"):
    calibration = ["--calibration-tokens", 64] if method.startswith("vptq") else []
    bitfold("compress", model, output, "--method", method, *calibration)
    assert bitfold.json("verify", output, "--source", model)["ok"]
    weights = load_weights(output)
    return {
        "weights": {
            name: each.view(torch.uint8).tolist()
            for name, each in weights.items()
            if ".mlp." in name and each.dim()
        },
        "dense": bitfold.json("run", model, "-p", "Olá", "-n", 8)["ids"],
        "small": bitfold.json("run", output, "-p", "Olá", "-n", 8)["ids"],
    }


@pytest.fixture(scope="module")
def clean(bitfold, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    return results(bitfold, Tiny(folder / "model").folder, folder / "out")


def python_literals(tiny):
    tiny.config |= {"time_step_limit": [0.0, math.inf], "loss": math.nan}
    tiny.save()


def unaligned_header(tiny):
    tiny.save(misalign=3)


def scalars_and_empty_tensors(tiny):
    tiny.tensors |= {
        "step": np.array(7),
        "scale": np.array(1, np.float32),
        "none": np.zeros((0, 4), np.float32),
    }
    tiny.save()


def index_that_omits_tensors(tiny):
    tiny.shard(listed=slice(1))


def shards_with_no_index(tiny):
    tiny.shard()
    (tiny.folder / "model.safetensors.index.json").unlink()


def stray_weights(tiny):
    tiny.shard()
    write_safetensors(tiny.folder / "consolidated.safetensors", {k: -v for k, v in tiny.tensors.items()})


def tied_head_stored(tiny):
    tiny.tensors["lm_head.weight"] = tiny.tensors["model.embed_tokens.weight"]
    tiny.save()


def links_of_the_hub_cache(tiny):
    (tiny.folder.parent / "blobs").mkdir()
    for number, file in enumerate(list(tiny.folder.iterdir())):
        file.rename(tiny.folder.parent / "blobs" / str(number))
        file.symlink_to(f"../blobs/{number}")


def read_only(tiny):
    for path in [*tiny.folder.iterdir(), tiny.folder]:
        path.chmod(0o555)


def spare_rows(tiny):
    """They would win every time, if they could be chosen."""
    rows = tiny.tensors["model.embed_tokens.weight"]
    tiny.tensors["model.embed_tokens.weight"] = np.concatenate([rows, 100 * rows[:41]])
    tiny.config["vocab_size"] += 41
    tiny.save()


CHANGES = [
    python_literals,
    unaligned_header,
    scalars_and_empty_tensors,
    index_that_omits_tensors,
    shards_with_no_index,
]
CHANGES += [stray_weights, tied_head_stored, links_of_the_hub_cache, read_only, spare_rows]


@pytest.mark.parametrize("change", CHANGES)
def test_checkpoints(bitfold, clean, change, tmp_path):
    tiny = Tiny(tmp_path / "mes modèles" / "petit modèle")
    change(tiny)
    output = tmp_path / "déjà vu"
    assert results(bitfold, tiny.folder, output) == clean
    assert all(file.stat().st_mode & 0o200 and not file.is_symlink() for file in output.iterdir())


@pytest.mark.parametrize("method", METHODS)
def test_side_files_messages_and_text(bitfold, method, tmp_path):
    plain = tmp_path / "plain"
    results(bitfold, Tiny(tmp_path / "model").folder, plain, method)
    (plain / "text.txt").write_text("Où sont\nles neiges 🙂\nd'antan?\n")
    (plain / "messages.json").write_text(
        json.dumps([{"role": "user", "content": "Où\n?"}], indent=1, ensure_ascii=False)
    )

    def read(model):
        return [
            bitfold.json("eval", model, "--text", model / "text.txt"),
            bitfold.json("tokenize", model, "--messages", model / "messages.json"),
            bitfold.json("compress", tmp_path / "model", tmp_path / "plan", "--like", model, "--dry-run")[
                "modules"
            ],
        ]

    expected = read(plain)
    for name, encode in SAVED_AS.items():
        model = shutil.copytree(plain, tmp_path / name)
        for file in model.iterdir():
            if file.suffix != ".safetensors":
                file.write_bytes(encode(file.read_text()))
        assert read(model) == expected, name


@pytest.mark.parametrize(
    ("method", "manifest"),
    [
        ("quanto", "quanto_qmap.json"),
        ("orbitquant", "orbitquant_manifest.json"),
        ("slidesparse", "conversion_report.json"),
        ("vptq:v4-k16-0", "config.json"),
    ],
)
def test_pasted_manifests_and_messages(bitfold, method, manifest, tmp_path):
    model, out, file = Tiny(tmp_path / "model").folder, tmp_path / "out", tmp_path / "pasted.txt"
    results(bitfold, model, out, method)
    messages = json.dumps([{"role": "user", "content": "```\n// a,\n]", "turn": 1}], indent=1)

    def read(paste):
        file.write_text(paste((out / manifest).read_text()))
        summary = bitfold.json("inspect", file)
        file.write_text(paste(messages))
        return summary, bitfold.json("tokenize", model, "--messages", file)

    expected = read(str)
    for name, paste in PASTED_AS.items():
        assert read(paste) == expected, name


@pytest.mark.parametrize("method", METHODS)
def test_rows_and_whole_layers_of_zeros(bitfold, forward, method, tmp_path):
    tiny = Tiny(tmp_path / "model")
    for values in tiny.tensors.values():
        values[3] = 0
    tiny.tensors["model.layers.1.mlp.up_proj.weight"][:] = 0
    tiny.save()
    results(bitfold, tiny.folder, tmp_path / "out", method)
    for way in ([], ["--exact"]):
        logits = forward(tmp_path / "out", [3, 1, 2], *way)
        assert logits.isfinite().all()
        assert logits[-1].any()


def test_a_vocabulary_larger_than_the_embedding(bitfold, tmp_path):
    tiny = Tiny(tmp_path / "model", vocabulary=200)
    ids = bitfold.json("run", tiny.folder, "-p", "plain", "-n", 100, "--temperature", 5, "--seed", 1)["ids"]
    assert len(ids) == 100
    assert max(ids) < 200
    assert "out of range" in bitfold("run", tiny.folder, "-p", "🙂", status=1).stderr
