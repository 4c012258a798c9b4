"""What a newcomer does, on a fresh clone of the last commit."""

import os
import re
import subprocess
import sys

import pytest
from oracle import REAL_MODEL, ROOT

USE = f"""
import bitfold
bitfold.compress({REAL_MODEL!r}, "from-python", "quanto:qint4")
print(bitfold.Model("from-python").generate("The capital of France is", 8))
"""


class Newcomer:
    """A shell in an empty folder, with a clean virtual environment."""

    def __init__(self, folder):
        self.folder, self.venv = folder / "work", folder / "venv"
        self.folder.mkdir()
        subprocess.run([sys.executable, "-m", "venv", self.venv], check=True)
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "MAKE"))}
        self.environment = kept | {"PATH": f"{self.venv / 'bin'}:{kept['PATH']}"}

    def run(self, *command, folder=None, stdin=""):
        where = folder or self.folder
        return subprocess.run(
            command,
            cwd=where,
            env=self.environment,
            input=stdin,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout

    def compresses_and_runs(self):
        self.run("bitfold", "compress", REAL_MODEL, "small", "--method", "quanto")
        assert "Paris" in self.run("bitfold", "run", "small", "-p", "The capital of France is", "-n", "8")
        assert "Paris" in self.run("python", "-c", USE)


@pytest.fixture
def newcomer(tmp_path):
    return Newcomer(tmp_path)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone") / "bitfold"
    subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
    return folder


def test_pip_install_from_git(newcomer):
    newcomer.run("pip", "install", "--quiet", f"git+file://{ROOT}")
    newcomer.compresses_and_runs()


def test_the_wheel_is_self_contained(newcomer, clone):
    newcomer.run("make", "wheel", folder=clone)
    (wheel,) = (clone / "dist").glob("*manylinux*.whl")
    newcomer.run("pip", "install", "--quiet", wheel)
    newcomer.compresses_and_runs()

    (module,) = newcomer.venv.glob("lib/*/site-packages/bitfold/_core*.so")
    assert (module.parent / "py.typed").exists()
    libraries = dict(re.findall(r"(\S+) => (\S+)", newcomer.run("ldd", module)))
    outside = {name.split(".so")[0] for name, path in libraries.items() if "bitfold.libs" not in path}
    assert outside <= {"libc", "libm", "libgcc_s", "libstdc++", "libz", "libresolv"}


def test_every_command_of_the_readme(newcomer, clone):
    blocks = re.findall(r"```(\w*)\n(.*?)```", (clone / "README.md").read_text(), re.DOTALL)
    assert {language for language, _ in blocks} == {"sh", "python"}
    for language, text in blocks:
        interpreter = ["bash", "-e", "-o", "pipefail"] if language == "sh" else ["python"]
        assert newcomer.run(*interpreter, "-c", text, folder=clone, stdin="Hello\n")
