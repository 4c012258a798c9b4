"""Fixtures for the conformance and interop tests, which drive the built program as a user would."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from oracle import REAL_MODEL, ROOT, SHARED

# A shell starts its background jobs with Ctrl-C ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Program:
    def __init__(self, path, launcher=None):
        self.path = path
        self.launcher = launcher or os.environ.get("BITFOLD_EMULATOR", "").split()

    def under(self, launcher):
        return Program(self.path, launcher)

    def command(self, arguments):
        return [*self.launcher, self.path, *map(str, arguments)]

    def sibling(self, name):
        """Another program of the same build."""
        return Program(Path(self.path).with_name(name))

    def __call__(self, *arguments, status=0):
        result = subprocess.run(self.command(arguments), capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result

    def start(self, *arguments):
        return subprocess.Popen(
            self.command(arguments), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )

    def peak_megabytes(self, *arguments, status=0):
        """Also returns stderr. A small process starts it, since a child's peak includes its parent's size."""
        meter = (
            "import os, sys; child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ);"
            "_, status, usage = os.wait4(child, 0);"
            "print('', os.waitstatus_to_exitcode(status), usage.ru_maxrss)"
        )
        command = [sys.executable, "-S", "-c", meter, *self.command(arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300)
        actual_status, kibibytes = map(int, result.stdout.split()[-2:])
        assert actual_status == status, result.stderr
        return kibibytes * 1024 / 1e6, result.stderr

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)


@pytest.fixture(scope="session")
def bitfold():
    return Program(os.environ.get("BITFOLD_PROGRAM", ROOT / "build" / "bitfold"))


@pytest.fixture
def forward(bitfold, tmp_path):
    """Runs `bitfold forward`, and returns the logits or hidden states."""
    from safetensors.torch import load_file

    def run(model, ids, *options):
        path = tmp_path / "forward.safetensors"
        tokens = ",".join(str(int(token)) for token in ids)
        name = bitfold.json("forward", model, "--tokens", tokens, "-o", path, *options)["tensor"]
        return load_file(path)[name].clone()

    return run


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "conformance").is_dir():
        pytest.skip(f"no reference data in {SHARED}; set BITFOLD_SHARED")
    return SHARED


@pytest.fixture(scope="session")
def real_model():
    from huggingface_hub import snapshot_download

    try:
        patterns = ["*.json", "*.txt", "*.safetensors"]
        return Path(snapshot_download(REAL_MODEL, allow_patterns=patterns, ignore_patterns="*/*"))
    except OSError as error:
        pytest.skip(f"cannot download {REAL_MODEL}: {error}")
