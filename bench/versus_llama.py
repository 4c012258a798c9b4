"""Measures the machine's limits, then bitfold and llama.cpp in turn on the same shapes and threads.

Speeds come from random weights in published shapes, and perplexities from a real model. Tables are Markdown.
"""

import argparse
import itertools
import json
import statistics
import tempfile
import time
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from engines import BUILD, Bitfold, Case, LlamaCpp, Timing, bitfold, print_table, run
from huggingface_hub import snapshot_download
from safetensors.numpy import save_file

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHORT = Case(prompt=512, generate=64, decodes_after_prompt=False)
LONG = Case(prompt=4064, generate=32, decodes_after_prompt=True)
FOUR_BITS = ("Q4_0", "IQ4_NL", "Q4_K_M")
HEAD_SCREEN_BITS = 4


@dataclass(frozen=True)
class Match:
    shape: str
    ours: str
    theirs: tuple[str, ...]
    bits_in_memory: float


MATCHES = [
    Match("qwen3-0.6b", "quanto:qint8", ("Q8_0",), 8),
    Match("qwen3-0.6b", "orbitquant:w4a4", FOUR_BITS, 4),
    Match("qwen3-0.6b", "orbitquant:w4a8", FOUR_BITS, 4),
    Match("qwen3-0.6b", "quanto:qint4", FOUR_BITS, 4.25),
    Match("bitnet-2b", "slidesparse:2:2 --bitnet", ("TQ2_0",), 2),
]

# Both programs run the very same file of these.
SAME_FILE_SHAPES = ("qwen3.5-0.8b", "qwen3-moe-2.5b")
SAME_FILE_TYPES = ("Q4_0", "Q4_K_M", "Q8_0")

Entrant = tuple[str, str]  # a shape and a recipe


def megabytes(count: float) -> str:
    return f"{count / 1e6:.0f}"


def measure_limits(isa: str | None) -> Any:
    return json.loads(run(BUILD / "bitfold-limits", *([isa] if isa else [])))


class Contest:
    def __init__(self, folder: Path, peer: Path, matches: list[Match], isa: str | None) -> None:
        self.folder, self.matches = folder, matches
        self.limits = measure_limits(isa)
        self.ours = Bitfold(self.limits["threads"], self.limits["isa"])
        self.theirs = LlamaCpp(peer, self.limits["threads"], self.limits["isa"])
        self.fastest: dict[Match, list[str]] = {match: list(match.theirs) for match in matches}

    def engine(self, recipe: str) -> Bitfold | LlamaCpp:
        return self.ours if ":" in recipe else self.theirs

    def dense(self, shape: str) -> Path:
        path = self.folder / shape
        if not path.exists() and shape == "real":
            path.symlink_to(snapshot_download(REAL_MODEL, allow_patterns=["*.json", "*.safetensors"]))
        elif not path.exists():
            run(BUILD / "bitfold-make-model", shape, path)
        return path

    def model(self, shape: str, recipe: str) -> Path:
        return self.engine(recipe).compress(self.dense(shape), recipe)

    def report_limits(self) -> None:
        layer = self.folder / "layer"
        layer.mkdir(exist_ok=True)
        weights = np.random.default_rng(0).standard_normal((4096, 4096), dtype=np.float32)
        save_file({"proj.weight": weights}, layer / "model.safetensors")
        model = self.model("layer", "quanto:qint8")

        def product_and_limits() -> tuple[float, float, float]:
            flags = (f"--isa={self.ours.isa}", "--benchmark_format=json")
            timing = json.loads(run(BUILD / "bitfold-time-layer", model, "proj", 512, *flags))
            limits = measure_limits(self.ours.isa)
            return timing["benchmarks"][0]["MAC"], limits["int8_mac_per_s"], limits["float32_mac_per_s"]

        # In turn, since a virtual machine's two processors may share a core for a while.
        product, peak, float_peak = map(
            statistics.median, zip(*(product_and_limits() for _ in range(5)), strict=True)
        )
        print(f"bitfold: {self.limits['isa']}, {self.limits['threads']} threads")
        print(f"llama.cpp: {self.theirs.features}")
        rows = [
            ("Memory read", f"{self.limits['read_bytes_per_s'] / 1e9:.1f} GB/s"),
            ("float32 peak", f"{float_peak / 1e9:.0f} GMAC/s"),
            ("int8 peak", f"{peak / 1e9:.0f} GMAC/s"),
            (
                "`qint8`, 4096×4096, 512 tokens",
                f"{product / 1e9:.0f} GMAC/s, {product / peak:.0%} of the peak",
            ),
        ]
        print_table("The machine", "Limit|Measured", rows)

    def time_in_turn(self, case: Case, repeats: int) -> dict[Entrant, Timing]:
        """Round by round, so that a slow spell of the machine falls on both sides."""
        entrants = [
            (match.shape, recipe) for match in self.matches for recipe in (match.ours, *self.fastest[match])
        ]
        models = {entrant: self.model(*entrant) for entrant in entrants}
        run("sync")
        runs: dict[Entrant, list[Timing]] = {entrant: [] for entrant in models}
        for _ in range(repeats):
            for entrant, model in models.items():
                runs[entrant].append(self.engine(entrant[1]).time(model, case))
        return {
            entrant: Timing(*map(statistics.median, zip(*map(astuple, timings), strict=True)))
            for entrant, timings in runs.items()
        }

    def bytes_per_token(self, match: Match, case: Case) -> float:
        """What decode must read: the weights, the head's screen, and the 16-bit keys and values so far."""
        model = self.model(match.shape, match.ours)
        config = json.loads((model / "config.json").read_text())
        bits = bitfold("inspect", model)["weight_count"] * match.bits_in_memory
        bits += config["vocab_size"] * config["hidden_size"] * HEAD_SCREEN_BITS
        positions = case.generate / 2 + (case.prompt if case.decodes_after_prompt else 0)
        bits += (
            positions * config["num_hidden_layers"] * config["num_key_value_heads"] * config["head_dim"] * 32
        )
        return float(bits / 8)

    def race(self, title: str, case: Case, repeats: int) -> dict[Entrant, Timing]:
        timings = self.time_in_turn(case, repeats)
        rows = []
        for match in self.matches:
            ours = timings[match.shape, match.ours]
            cells, winners = [match.shape, f"`{match.ours}`"], set()
            for phase in ("prefill", "decode"):
                best, recipe = max(
                    (getattr(timings[match.shape, name], phase), name) for name in self.fastest[match]
                )
                speed = getattr(ours, phase)
                cells += [f"{speed:.1f}", f"{best:.1f} ({recipe})", f"**{speed / best:.2f}×**"]
                winners.add(recipe)
            share = ours.decode * self.bytes_per_token(match, case) / self.limits["read_bytes_per_s"]
            rows.append([*cells, f"{share:.0%}"])
            self.fastest[match] = sorted(winners)
        print_table(title, "Shape|bitfold|Prefill|llama.cpp|Ratio|Decode|llama.cpp|Ratio|Of bandwidth", rows)
        return timings

    def race_on_the_same_file(self, shapes: list[str], types: list[str], repeats: int) -> None:
        rows = []
        for shape, kind in itertools.product(shapes, types):
            model = self.folder / f"{shape}-{kind}.gguf"
            if not model.exists():
                bitfold("compress", self.dense(shape), model, "--method", f"gguf:{kind}", "--effort", "none")
                run("sync")
            rounds = [(self.ours.time(model, SHORT), self.theirs.time(model, SHORT)) for _ in range(repeats)]
            cells = [shape, f"`{kind}`"]
            for phase in ("prefill", "decode"):
                ours, theirs = (
                    statistics.median(getattr(pair[side], phase) for pair in rounds) for side in (0, 1)
                )
                cells += [f"{ours:.1f}", f"{theirs:.1f}", f"**{ours / theirs:.2f}×**"]
            rows.append(cells)
        print_table(
            "Tokens a second, from the same GGUF",
            "Shape|Type|Prefill|llama.cpp|Ratio|Decode|llama.cpp|Ratio",
            rows,
        )

    def report_costs(self, timings: dict[Entrant, Timing], text: Path | None) -> None:
        rows = []
        for (shape, recipe), timing in timings.items():
            size = self.engine(recipe).file_bytes(self.model(shape, recipe))
            # Only a model trained for it survives being made ternary.
            scored = text is not None and shape != "bitnet-2b"
            quality = self.real_model_cells(recipe, text) if text and scored else ["", ""]
            speeds = (f"{timing.prefill:.1f}", f"{timing.decode:.1f}")
            rows.append(
                [shape, f"`{recipe}`", *speeds, megabytes(size), megabytes(timing.peak_memory), *quality]
            )
        header = "Shape|Type|Prefill|Decode|File, MB|Memory, MB|Real model, MB|Its perplexity"
        print_table("What each speed costs", header, rows)

    def real_model_cells(self, recipe: str, text: Path, tokens: int = 8192, context: int = 2048) -> list[str]:
        model = self.model("real", recipe)
        size = megabytes(self.engine(recipe).file_bytes(model))
        if self.engine(recipe) is self.theirs:
            ids = bitfold("tokenize", self.dense("real"), "--file", text)["ids"][:tokens]
            windows = [ids[first : first + context] for first in range(0, len(ids), context)]
            return [size, f"{self.theirs.perplexity(model, windows):.2f}"]
        command = ("eval", model, "--text", text, "--max-tokens", tokens, "--context", context)
        ways = (["--isa", self.ours.isa], ["--exact"])
        default, exact = (bitfold(*command, *way)["perplexity"] for way in ways)
        return [size, f"{default:.2f} (`--exact` {exact:.2f})"]

    def report_loading(self, repeats: int = 7) -> None:
        def seconds(*command: object) -> float:
            start = time.perf_counter()
            run(*command)
            return time.perf_counter() - start

        rows = []
        for match in self.matches:
            model = self.model(match.shape, match.ours)
            reading = ("sh", "-c", 'cat "$0"/*.safetensors >/dev/null', model)
            flags = ("--tokens", 1, "--isa", self.ours.isa, "-o", self.folder / "logits.safetensors")
            starting = (BUILD / "bitfold", "forward", model, *flags)
            rounds = [(seconds(*reading), seconds(*starting)) for _ in range(repeats)]
            read, first = map(statistics.median, zip(*rounds, strict=True))
            rows.append(
                [match.shape, f"`{match.ours}`", f"{first:.2f}", f"{read:.2f}", f"{first / read:.1f}×"]
            )
        print_table("From a warm cache, in seconds", "Shape|bitfold|Start to first logits|`cat`|Ratio", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="the folder that tools/build-peer.sh made")
    parser.add_argument("--text", type=Path, help="text for the perplexities, which are left out without it")
    parser.add_argument("--isa", help="the instruction set that the peer was held to (default: the best)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--shapes", nargs="+", default=sorted({*(match.shape for match in MATCHES), *SAME_FILE_SHAPES})
    )
    parser.add_argument(
        "--types", nargs="+", default=SAME_FILE_TYPES, help="for the shapes that share a GGUF"
    )
    parser.add_argument("--no-long", action="store_true", help="leave out the context of 4096 tokens")
    parser.add_argument("--keep", type=Path, help="keep the models (30 GB) in this folder for the next run")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        matches = [match for match in MATCHES if match.shape in options.shapes]
        contest = Contest(folder, options.peer, matches, options.isa)
        if shared := [shape for shape in SAME_FILE_SHAPES if shape in options.shapes]:
            contest.race_on_the_same_file(shared, options.types, options.repeats)
        if not matches:
            return
        contest.report_limits()
        timings = contest.race(
            "Tokens a second: a prompt of 512, and decode from an empty context", SHORT, options.repeats
        )
        contest.report_costs(timings, options.text)
        contest.report_loading()
        if not options.no_long:
            contest.race("Tokens a second: a prompt of 4064, and decode up to 4096", LONG, repeats=1)


if __name__ == "__main__":
    main()
