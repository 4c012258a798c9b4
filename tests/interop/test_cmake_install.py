"""The example, built against an installed copy and nothing else."""

import shutil
import subprocess

from oracle import ROOT


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_example_builds_against_the_installed_library(real_model, tmp_path):
    run("cmake", "--install", ROOT / "build", "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    example = shutil.copytree(ROOT / "examples", tmp_path / "example")
    run("cmake", "-S", example, "-B", example / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", example / "build")

    small = tmp_path / "small"
    assert "Paris" in run(
        example / "build" / "compress-and-run", real_model, small, "The capital of France is"
    )
    assert run(prefix / "bin" / "bitfold", "verify", small).startswith("ok")

    exported = run("nm", "--dynamic", "--demangle", "--defined-only", prefix / "lib" / "libbitfold.so")
    assert "bitfold::Model::generate" in exported
    assert "bitfold::Decoder::" not in exported
