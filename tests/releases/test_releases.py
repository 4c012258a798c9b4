"""Checkpoints as earlier releases wrote them still verify, export and run. record.py made the archives."""

import functools
import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from oracle import load_weights, relative_l2, sketch
from safetensors import safe_open
from safetensors.torch import load_file


def checkpoints():
    for archive in sorted(Path(__file__).parent.glob("*.tar.xz")):
        with tarfile.open(archive) as members:
            names = [Path(name).stem for name in members.getnames() if Path(name).parent.name == "expected"]
        release = archive.name.removesuffix(".tar.xz")
        yield from (pytest.param((archive, name), id=f"{release}-{name}") for name in names)


@pytest.fixture(scope="module")
def unpack(tmp_path_factory):
    @functools.cache
    def folder_of(archive):
        folder = tmp_path_factory.mktemp("release")
        shutil.unpack_archive(archive, folder)
        return folder

    return folder_of


@pytest.fixture(params=list(checkpoints()))
def old(request, unpack):
    archive, name = request.param
    root = unpack(archive)
    path = root / "expected" / f"{name}.safetensors"
    with safe_open(path, "pt") as file:
        source = root / file.metadata()["source"]
    sketches = load_file(path)
    tokens, logits = sketches.pop("tokens"), sketches.pop("logits")
    return SimpleNamespace(folder=root / name, source=source, sketches=sketches, tokens=tokens, logits=logits)


def test_it_verifies(bitfold, old):
    assert bitfold.json("verify", old.folder)["ok"]
    assert bitfold.json("verify", old.folder, "--source", old.source)["ok"]


def test_it_exports_the_same_weights(bitfold, old, tmp_path):
    bitfold("export", old.folder, tmp_path / "dense", "--dtype", "f32")
    weights = load_weights(tmp_path / "dense")
    assert sorted(weights) == sorted(old.sketches)
    for name, expected in old.sketches.items():
        assert relative_l2(sketch(weights[name]), expected) < 1e-6, name


def test_it_gives_the_same_logits(bitfold, forward, old):
    assert relative_l2(forward(old.folder, old.tokens, "--exact", "--isa", "portable")[-1], old.logits) < 1e-5
    assert len(bitfold.json("run", old.folder, "-p", "Hello", "-n", 3)["ids"]) == 3
