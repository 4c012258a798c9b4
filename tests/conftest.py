"""Fixtures for the conformance and interop tests, which drive the built program as a user would."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path, PurePosixPath

import pytest
from oracle import REAL_MODEL, ROOT, SHARED

# A shell starts its background jobs with Ctrl-C ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

IN_CI = os.environ.get("CI", "").lower() in ("true", "1")
UNFETCHED = pytest.StashKey[dict]()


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

    def __call__(self, *arguments, status=0, typed=None):
        result = subprocess.run(self.command(arguments), input=typed, capture_output=True, text=True)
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


@pytest.fixture(scope="session", autouse=True)
def fresh_cache(tmp_path_factory):
    """What another build measured must not stand in for this one's."""
    os.environ["BITFOLD_CACHE"] = str(tmp_path_factory.mktemp("cache"))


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
    missing = [part for part in ("conformance", "manifests", "text") if not (SHARED / part).is_dir()]
    if missing:
        stop = pytest.fail if IN_CI else pytest.skip
        stop(f"no reference data ({', '.join(missing)}) in {SHARED}; set BITFOLD_SHARED")
    return SHARED


def download(name, patterns):
    """File by file, since `snapshot_download` needs the tree listing, which some mirrors lack."""
    from huggingface_hub import hf_hub_download, model_info

    files = [
        file.rfilename
        for file in model_info(name).siblings
        if any(PurePosixPath("/", file.rfilename).match(f"/{pattern}") for pattern in patterns)
    ]
    assert files, f"{name} has no file like {patterns}"
    paths = [hf_hub_download(name, file) for file in files]
    return Path(paths[0].removesuffix(files[0]))


@pytest.fixture(scope="session")
def fetch_model(pytestconfig):
    """Gives the folder of a model on the Hub. A pattern's `*` does not cross folders.

    If neither the Hub nor its cache has the model, the test is skipped, and the run's last lines say so.
    """
    from httpx import HTTPError
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    @functools.cache
    def fetch(name, patterns=("*.json", "*.txt", "*.model", "*.jinja", "*.safetensors", "README.md")):
        try:
            return download(name, patterns)
        except (OSError, HTTPError) as error:
            with contextlib.suppress(LocalEntryNotFoundError):
                return Path(snapshot_download(name, allow_patterns=list(patterns), local_files_only=True))
            pytestconfig.stash.setdefault(UNFETCHED, {})[name] = str(error).partition("\n")[0]
            pytest.skip(f"cannot download {name}: {error}")

    return fetch


@pytest.fixture(scope="session")
def real_model(fetch_model):
    return fetch_model(REAL_MODEL)


def pytest_unconfigure(config):
    """After pytest's own summary, where a list of skips would bury it."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    for name, cause in config.stash.get(UNFETCHED, {}).items():
        terminal.write_sep("!", f"NOT TESTED: {name} could not be downloaded", red=True, bold=True)
        terminal.write_line(cause)
