"""bitfold and llama.cpp behind one interface, each run as its own program."""

import ctypes
import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BENCH = Path(__file__).resolve().parent
BUILD = BENCH.parent / "build"

# What llama.cpp must have been built with, for each instruction set that bitfold would use.
PEER_FEATURES = {
    "portable": [],
    "avx2": ["AVX2", "FMA", "F16C"],
    "avx512": ["AVX2", "AVX512", "AVX512_VNNI"],
    "neon": ["NEON", "DOTPROD"],
}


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


@dataclass
class Case:
    """A prompt to prefill, and tokens to decode: after that prompt, or from an empty context."""

    prompt: int
    generate: int
    decodes_after_prompt: bool


@dataclass
class Timing:
    """In tokens a second, and bytes."""

    prefill: float
    decode: float
    peak_memory: float


class Bitfold:
    def __init__(self, threads: int, isa: str) -> None:
        self.threads, self.isa = threads, isa

    def compress(self, dense: Path, recipe: str) -> Path:
        output = dense.with_name(f"{dense.name}-{''.join(filter(str.isalnum, recipe))}")
        if not output.exists():
            bitfold("compress", dense, output, "--method", *recipe.split())
        return output

    @staticmethod
    def file_bytes(model: Path) -> int:
        return sum(file.stat().st_size for file in model.glob("*.safetensors"))

    def time(self, model: Path, case: Case) -> Timing:
        whole = self._bench(model, case.prompt, case.generate if case.decodes_after_prompt else 0)
        decoding = whole if case.decodes_after_prompt else self._bench(model, 1, case.generate)
        return Timing(whole["prefill_tokens_per_s"], decoding["decode_tokens_per_s"], whole["peak_rss_bytes"])

    def _bench(self, model: Path, prompt: int, generate: int) -> Any:
        counts = ("--prompt", prompt, "--generate", generate, "--repeats", 1, "--threads", self.threads)
        return bitfold("bench", model, *counts, "--isa", self.isa)


class LlamaCpp:
    """A build made by tools/build-peer.sh. Everything but the threads is left at its default."""

    def __init__(self, root: Path, threads: int, isa: str) -> None:
        self.root, self.programs, self.threads = root, root / "build" / "bin", threads
        library = ctypes.CDLL(str(self.programs / "libllama.so"))
        library.llama_print_system_info.restype = ctypes.c_char_p
        self.features: str = library.llama_print_system_info().decode().strip(" |")
        missing = [feature for feature in PEER_FEATURES[isa] if f" {feature} = 1" not in self.features]
        if missing:
            sys.exit(
                f"{root}: this llama.cpp was built without {', '.join(missing)}, which the processor has, so "
                "timing it would be unfair. Delete the folder, and `make bench` will build it anew."
            )

    def convert(self, dense: Path) -> Path:
        output = dense.with_name(f"{dense.name}.gguf")
        if not output.exists():
            source = self.root / "vendor" / "llama.cpp"
            path = f"{source}:{source / 'gguf-py'}"
            run(sys.executable, BENCH / "peer" / "to_gguf.py", dense, output, PYTHONPATH=path)
        return output

    def compress(self, dense: Path, recipe: str) -> Path:
        output = dense.with_name(f"{dense.name}-{recipe}.gguf")
        if not output.exists():
            run(self.programs / "llama-quantize", self.convert(dense), output, recipe, self.threads)
        return output

    @staticmethod
    def file_bytes(model: Path) -> int:
        return model.stat().st_size

    def time(self, model: Path, case: Case) -> Timing:
        depth = case.prompt if case.decodes_after_prompt else 0
        # Its warm-up runs the whole prompt, which is wasted on one that takes a minute.
        warm_up = ["--no-warmup"] if case.prompt > 2048 else []
        prefill, peak = self._bench(model, "--n-prompt", case.prompt, "--n-gen", 0, *warm_up)
        decode, _ = self._bench(model, "--n-prompt", 0, "--n-gen", case.generate, "--n-depth", depth)
        return Timing(prefill, decode, peak)

    def perplexity(self, model: Path, windows: list[list[int]]) -> float:
        command = (sys.executable, BENCH / "peer" / "perplexity.py", model, self.threads)
        path = f"{self.root}:{self.root / 'site'}"
        return float(
            run(*command, stdin=json.dumps(windows), PYTHONPATH=path, LLAMA_CPP_LIB_PATH=self.programs)
        )

    def _bench(self, model: Path, *test: object) -> tuple[float, int]:
        """Tokens a second, and the peak memory in bytes."""
        settings = ("--model", model, "--threads", self.threads, "--repetitions", 1, "--output", "json")
        words = [str(word) for word in (self.programs / "llama-bench", *settings, *test)]
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            assert process.stdout is not None
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"{' '.join(words)} failed")
        return json.loads(output)[0]["avg_ts"], usage.ru_maxrss * 1024
