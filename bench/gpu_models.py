"""Times whole models on a GPU: bitfold and llama.cpp's CUDA build, on the same GGUFs of random weights."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from engines import BUILD, bitfold, print_table, run

PROMPT = 512
GENERATED = 128
KERNELS = {"usual": {}, "tiles": {"BITFOLD_CUDA_TILES": 1, "BITFOLD_CUDA_WARPGROUPS": 1}}


def make_gguf(dense: Path, kind: str) -> Path:
    path = dense.with_name(f"{dense.name}-{kind}.gguf")
    if not path.exists() and kind == "BF16":
        bitfold("export", dense, path)
    elif not path.exists():
        bitfold("compress", dense, path, "--method", f"gguf:{kind}", "--effort", "none")
    return path


def time_ours(model: Path, **environment: object) -> tuple[float, float]:
    counts = ("--prompt", PROMPT, "--generate", GENERATED, "--repeats", 5)
    speeds = bitfold("bench", model, "--device", "cuda", *counts, **environment)
    return speeds["prefill_tokens_per_s"], speeds["decode_tokens_per_s"]


def time_theirs(peer: Path, model: Path) -> tuple[float, float]:
    """The better of flash attention on and off. It decodes from an empty context, and samples nothing."""
    settings = ("--n-gpu-layers", 999, "--flash-attn", "on,off", "--repetitions", 5, "--output", "json")
    counts = ("--n-prompt", PROMPT, "--n-gen", GENERATED)
    tests = json.loads(run(peer / "build" / "bin" / "llama-bench", "--model", model, *settings, *counts))
    if not all("CUDA" in test["backends"] and test["gpu_info"] for test in tests):
        raise SystemExit(f"{peer}: this llama.cpp did not use a GPU. Delete the folder, and run this again.")

    def best(count: str) -> float:
        return float(max(statistics.median(test["samples_ts"]) for test in tests if test[count] > 0))

    return best("n_prompt"), best("n_gen")


def race(peer: Path, model: Path) -> list[list[str]]:
    peers = time_theirs(peer, model)
    rows = []
    for name, environment in KERNELS.items():
        rows.append([name])
        for ours, theirs in zip(time_ours(model, **environment), peers, strict=True):
            rows[-1] += [f"{ours:,.0f}", f"{theirs:,.0f}", f"**{ours / theirs:.2f}×**"]
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="the folder that tools/build-peer.sh made for cuda")
    parser.add_argument("--shapes", nargs="+", default=["qwen3-0.6b", "llama-3.1-8b"])
    parser.add_argument("--types", nargs="+", default=["Q4_K_M", "Q8_0", "BF16"])
    parser.add_argument("--keep", type=Path, help="keep the models (50 GB) in this folder for the next run")
    options = parser.parse_args()

    rows = []
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        for shape in options.shapes:
            dense = (options.keep or Path(scratch)) / shape
            if not dense.exists():
                run(BUILD / "bitfold-make-model", shape, dense)
            for kind in options.types:
                model = make_gguf(dense, kind)
                rows += [[shape, f"`{kind}`", *cells] for cells in race(options.peer, model)]
                if not options.keep:
                    model.unlink()
    title = f"Tokens a second: a prompt of {PROMPT}, and {GENERATED} more"
    print_table(title, "Shape|Type|Kernels|Prefill|llama.cpp|Ratio|Decode|llama.cpp|Ratio", rows)


if __name__ == "__main__":
    main()
