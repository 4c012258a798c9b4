"""What the benchmarks share: running programs, and printing tables."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

BENCH = Path(__file__).resolve().parent
BUILD = BENCH.parent / "build"


def run(*command: object, stdin: str | None = None, **environment: object) -> str:
    words = [str(word) for word in command]
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    result = subprocess.run(words, input=stdin, env=variables, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{result.stderr[-2000:]}")
    return result.stdout


def bitfold(*arguments: object, **environment: object) -> Any:
    return json.loads(run(BUILD / "bitfold", *arguments, "--json", "--quiet", stdin=None, **environment))


@contextmanager
def serving(model: Path | str, *options: str) -> Iterator[str]:
    """Gives the server's URL."""
    command = [str(BUILD / "bitfold"), "serve", str(model), "--port=0", "--json", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            yield json.loads(server.stdout.readline())["url"]
        finally:
            server.terminate()


def print_table(title: str, header: str, rows: Iterable[Sequence[object]]) -> None:
    lines = [header.split("|"), ["---"] * len(header.split("|")), *rows]
    print(f"\n{title}\n", *(f"| {' | '.join(map(str, cells))} |" for cells in lines), sep="\n", flush=True)
