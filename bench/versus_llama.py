"""Times bitfold and llama.cpp in turn on the same GGUF files, and bitfold's other formats beside them.

The machine's limits are measured around each of bitfold's runs, since a shared host's change by the minute.
Tables are Markdown.
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from contestants import GENERATED, GREEDY, SAMPLED, Bitfold, Limits, LlamaCpp, Settings, Timing
from engines import BUILD, bitfold, print_table, run
from gguf import GGUFReader
from huggingface_hub import snapshot_download

SHORT, LONG = 512, 8192
# Any other name is a shape of bitfold-make-model, with random weights.
REAL_MODELS = {
    f"smollm2-{size.lower()}": f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("360M", "1.7B")
}
PLANS = {
    "quick": {SHORT: {"smollm2-1.7b": "Q8_0 Q4_K_M"}, LONG: {}},
    "full": {
        SHORT: {
            "smollm2-1.7b": "Q8_0 Q6_K Q5_K_M Q4_K_M Q4_0 IQ4_XS Q3_K_M IQ3_S Q2_K IQ2_XS",
            "qwen3-0.6b": "Q8_0 Q4_K_M",
            "llama-3.1-8b": "Q4_K_M",
            "qwen3.5-0.8b": "Q4_K_M",
            "qwen3-moe-2.5b": "Q4_K_M",
        },
        LONG: {"smollm2-1.7b": "Q4_K_M", "qwen3-0.6b": "Q4_K_M", "llama-3.1-8b-eighth": "Q4_K_M"},
    },
}
FORMATS_MODEL = "smollm2-360m"
# With the bits that a layer's weight takes in memory. Their dense heads are read through a screen.
FORMATS = {
    "dense": 16,
    "quanto:qint8": 8,
    "slidesparse:2:8 --mode sparsegpt": 7,
    "quanto:qint4": 4.4,
    "orbitquant:w4a8": 4,
    "orbitquant:w4a4": 4,
    "vptq --bits 4 --effort quick": 4,
}
SCREEN_BITS = 6


@dataclass(frozen=True)
class Work:
    """What no program can avoid, for one token."""

    weight_bytes: float
    weight_macs: float
    cache_bytes_per_position: float
    attention_macs_per_position: float

    def shares(self, timing: Timing, limits: Limits, context: int) -> tuple[float, float]:
        """Of the arithmetic peaks in prefill, and of bandwidth in decode."""
        prompt = context - GENERATED
        seconds = self.weight_macs / limits.int8_macs
        seconds += prompt / 2 * self.attention_macs_per_position / limits.float_macs
        read = self.weight_bytes + (prompt + GENERATED / 2) * self.cache_bytes_per_position
        return timing.prefill * seconds, timing.decode * read / limits.read_bytes


def work_of(dense: Path, weight_bytes: Callable[[int, int], float]) -> Work | None:
    """For a plain transformer. `weight_bytes` is given the weights of the layers, and of the head."""
    config = json.loads((dense / "config.json").read_text())
    if config["model_type"] not in ("llama", "qwen3"):
        return None
    hidden, layers, heads = config["hidden_size"], config["num_hidden_layers"], config["num_attention_heads"]
    width = config.get("head_dim", hidden // heads)
    queries, keys = heads * width, config["num_key_value_heads"] * width
    layer = hidden * (2 * queries + 2 * keys + 3 * config["intermediate_size"])
    # A prompt needs only the keys and values of its last layer.
    return Work(
        weight_bytes(layers * layer, config["vocab_size"] * hidden),
        (layers - 1) * layer + 2 * hidden * keys,
        layers * 4 * keys,
        (layers - 1) * 2 * queries,
    )


def streamed_bytes(gguf: Path) -> int:
    sizes = {tensor.name: int(tensor.n_bytes) for tensor in GGUFReader(gguf).tensors}
    return sum(sizes.values()) - (sizes["token_embd.weight"] if "output.weight" in sizes else 0)


def medians(rows: Sequence[Sequence[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*rows, strict=True)]


def speed(tokens_per_second: float) -> str:
    return f"{tokens_per_second:.{0 if tokens_per_second >= 100 else 1}f}"


class Entrant:
    """One of bitfold's models, and its runs."""

    def __init__(self, contest: "Contest", model: Path, work: Work | None, context: int) -> None:
        self.contest, self.model, self.work, self.context = contest, model, work, context
        self.timings: dict[Settings, list[Timing]] = {GREEDY: [], SAMPLED: []}
        self.shares: list[tuple[float, float]] = []

    def run(self, settings: Settings) -> None:
        ours = self.contest.ours
        before, timing, after = ours.limits(), ours.time(self.model, self.context, settings), ours.limits()
        self.contest.limits += [before, after]
        self.timings[settings].append(timing)
        if self.work:
            self.shares.append(
                self.work.shares(timing, Limits(*medians([astuple(before), astuple(after)])), self.context)
            )

    def median(self, settings: Settings) -> Timing:
        return Timing(*medians([astuple(timing) for timing in self.timings[settings]]))

    def share_cells(self) -> list[str]:
        return [f"{share:.0%}" for share in medians(self.shares)] or ["", ""]


class Contest:
    def __init__(self, folder: Path, peer: Path, isa: str | None, rounds: int) -> None:
        self.folder, self.rounds = folder, rounds
        self.ours = Bitfold(isa)
        self.theirs = LlamaCpp(peer, self.ours.threads, self.ours.isa)
        self.limits: list[Limits] = []

    def dense(self, name: str) -> Path:
        path = self.folder / name
        if not path.exists() and name in REAL_MODELS:
            path.symlink_to(snapshot_download(REAL_MODELS[name], allow_patterns=["*.json", "*.safetensors"]))
        elif not path.exists():
            run(BUILD / "bitfold-make-model", name, path)
        return path

    def compressed(self, name: str, recipe: str) -> Path:
        suffix = ".gguf" if recipe.startswith("gguf") else ""
        path = self.folder / f"{name}-{''.join(filter(str.isalnum, recipe))}{suffix}"
        if not path.exists():
            bitfold("compress", self.dense(name), path, "--method", *recipe.split())
        return path

    def gguf_entrant(self, name: str, recipe: str, context: int) -> Entrant:
        model = self.compressed(name, recipe)
        return Entrant(self, model, work_of(self.dense(name), lambda *_: streamed_bytes(model)), context)

    def race(self, name: str, kind: str, context: int) -> list[str]:
        """The peer tries all of its settings in the first round, and goes on with the best for each phase."""
        ours = self.gguf_entrant(name, f"gguf:{kind} --effort none", context)
        # At length attention is what tells, so repacking is settled on a short prompt.
        candidates: Sequence[Settings] = self.theirs.SETTINGS
        if context > SHORT:
            best = max(candidates[:2], key=lambda tried: self.theirs.time(ours.model, SHORT, tried).prefill)
            candidates = [tried for tried in candidates if tried[-1] == best[-1]]
        theirs: dict[Settings, list[Timing]] = {settings: [] for settings in candidates}
        for _ in range(self.rounds if context == SHORT else 1):
            ours.run(GREEDY)
            for settings, timings in theirs.items():
                timings.append(self.theirs.time(ours.model, context, settings))
            ours.run(SAMPLED)
            typical = {
                settings: Timing(*medians([astuple(timing) for timing in timings]))
                for settings, timings in theirs.items()
            }
            prefills = max(typical, key=lambda tried: typical[tried].prefill)
            decodes = max(typical, key=lambda tried: typical[tried].decode)
            theirs = {settings: theirs[settings] for settings in (prefills, decodes)}

        greedy, (of_peak, of_bandwidth) = ours.median(GREEDY), ours.share_cells()
        prefill, decode = typical[prefills].prefill, typical[decodes].decode
        memory = min(timing.peak_memory for timing in typical.values())
        return [
            *(name, f"`{kind}`"),
            *(speed(greedy.prefill), of_peak, speed(prefill), f"**{greedy.prefill / prefill:.1f}×**"),
            *(speed(greedy.decode), speed(ours.median(SAMPLED).decode), of_bandwidth),
            *(speed(decode), f"**{greedy.decode / decode:.2f}×**"),
            f"{greedy.peak_memory / 1e6:.0f} / {memory / 1e6:.0f}",
        ]

    def report_races(self, context: int, kinds: dict[str, str]) -> None:
        rows = [self.race(name, kind, context) for name in kinds for kind in kinds[name].split()]
        header = "Model|Type|Prefill|Of peak|llama.cpp|Ratio|Decode|Sampling|Of bandwidth|llama.cpp|Ratio|MB"
        print_table(f"Tokens a second from the same GGUF, in a context of {context}", header, rows)

    def format_entrant(self, recipe: str) -> Entrant:
        if recipe.startswith("gguf"):
            return self.gguf_entrant(FORMATS_MODEL, recipe, SHORT)
        dense = self.dense(FORMATS_MODEL)
        work = work_of(dense, lambda layers, head: (layers * FORMATS[recipe] + head * SCREEN_BITS) / 8)
        return Entrant(
            self, dense if recipe == "dense" else self.compressed(FORMATS_MODEL, recipe), work, SHORT
        )

    def quality_cells(self, model: Path, text: Path) -> list[str]:
        scored = ("eval", model, "--text", text, "--max-tokens", 4096, "--isa", self.ours.isa)
        tuned, exact = bitfold(*scored, "--reference", self.dense(FORMATS_MODEL)), bitfold(*scored, "--exact")
        return [f"{tuned['kl']:.4f}", f"{tuned['perplexity'] / exact['perplexity'] - 1:+.2%}"]

    def report_formats(self, text: Path) -> None:
        recipes = [*FORMATS, "gguf:Q8_0 --effort none", "gguf:Q4_0 --effort none"]
        entrants = {recipe: self.format_entrant(recipe) for recipe in recipes}
        for _ in range(self.rounds):
            for entrant in entrants.values():
                entrant.run(GREEDY)
                entrant.run(SAMPLED)
        rows = []
        for recipe, entrant in entrants.items():
            greedy, (of_peak, of_bandwidth) = entrant.median(GREEDY), entrant.share_cells()
            decodes = (speed(greedy.decode), speed(entrant.median(SAMPLED).decode), of_bandwidth)
            rows.append(
                [f"`{recipe}`", speed(greedy.prefill), of_peak, *decodes, f"{greedy.peak_memory / 1e6:.0f}"]
            )
            rows[-1] += self.quality_cells(entrant.model, text)
        header = "Method|Prefill|Of peak|Decode|Sampling|Of bandwidth|MB|KL|Perplexity against `--exact`"
        print_table(f"Every format of {FORMATS_MODEL}, in a context of {SHORT}", header, rows)

    def report_limits(self) -> None:
        names = ("Memory read, GB/s", "int8, GMAC/s", "float32, GMAC/s")
        columns = zip(*map(astuple, self.limits), strict=True)
        rows = [
            [name, *(f"{pick(column) / 1e9:.0f}" for pick in (statistics.median, min, max))]
            for name, column in zip(names, columns, strict=True)
        ]
        print_table("The machine meanwhile", "Limit|Median|Least|Most", rows)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="the folder that tools/build-peer.sh made")
    parser.add_argument(
        "--text", type=Path, help="text to score the other formats on, which are left out without it"
    )
    parser.add_argument("--isa", help="the instruction set that the peer was held to (default: the best)")
    parser.add_argument("--rounds", type=int, help="runs of each, for a median (default: 3; --quick: 1)")
    parser.add_argument("--quick", action="store_true", help="two types of one model")
    parser.add_argument(
        "--models",
        nargs="*",
        help=f"only these: {', '.join(REAL_MODELS)}, or shapes of bitfold-make-model; "
        "with none, only the other formats",
    )
    parser.add_argument("--types", nargs="+", help="in place of each model's own")
    parser.add_argument("--contexts", nargs="+", type=int, choices=(SHORT, LONG), default=(SHORT, LONG))
    parser.add_argument("--keep", type=Path, help="keep the models (50 GB) in this folder for the next run")
    options = parser.parse_args()
    if not (options.peer / "build/bin/llama-batched-bench").is_file():
        parser.error(f"{options.peer} has no llama-batched-bench; `make bench` builds it")
    if options.text and not options.text.is_file():
        parser.error(f"--text {options.text}: there is no such file")
    if options.rounds is None:
        options.rounds = 1 if options.quick else 3
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if not options.text and not any(races(options, context) for context in options.contexts):
        parser.error("these options leave nothing to time; name some --models, or give --text")
    return options


def races(options: argparse.Namespace, context: int) -> dict[str, str]:
    """Each model's types."""
    plan = PLANS["quick" if options.quick else "full"][context]
    names = plan if options.models is None else options.models
    return {name: " ".join(options.types or [plan.get(name, "Q4_K_M")]) for name in names}


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        contest = Contest(folder, options.peer, options.isa, options.rounds)
        print(f"bitfold: {contest.ours.isa}, {contest.ours.threads} threads")
        print(f"llama.cpp: {contest.theirs.features}")
        for context in options.contexts:
            if kinds := races(options, context):
                contest.report_races(context, kinds)
        if options.text:
            contest.report_formats(options.text)
        if contest.limits:
            contest.report_limits()


if __name__ == "__main__":
    main()
