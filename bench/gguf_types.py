"""Each GGUF type with no calibration, beside llama-quantize's with no importance matrix: size, KL and time.

Both start from the same BF16 GGUF, and bitfold runs both results.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import torch
from safetensors.torch import load_file

PROGRAM = Path(__file__).resolve().parent.parent / "build" / "bitfold"
# Those that llama-quantize writes without an importance matrix.
TYPES = "Q8_0 Q6_K Q5_K_M Q5_1 Q5_0 Q4_K_M Q4_1 Q4_0 IQ4_NL IQ4_XS Q3_K_M IQ3_S Q2_K"


def run(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout


def seconds_of(*command: object) -> float:
    start = time.perf_counter()
    run(*command)
    return time.perf_counter() - start


def log_probabilities(model: Path, windows: list[list[int]]) -> list[torch.Tensor]:
    file = model.with_name("logits.safetensors")
    results = []
    for window in windows:
        run(PROGRAM, "forward", model, "--tokens", ",".join(map(str, window)), "-o", file)
        results.append(load_file(file)["logits"].log_softmax(-1))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path)
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--types", default=TYPES)
    parser.add_argument("--windows", type=int, default=4, help="of 512 tokens")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        dense, ours, theirs = (Path(scratch, f"{name}.gguf") for name in ("dense", "ours", "theirs"))
        run(PROGRAM, "compress", options.model, dense, "--method", "gguf:BF16")
        ids = json.loads(run(PROGRAM, "tokenize", dense, "--file", options.text, "--json"))["ids"]
        windows = [ids[512 * i : 512 * (i + 1)] for i in range(options.windows)]
        expected = log_probabilities(dense, windows)

        def kl_of(model: Path) -> float:
            pairs = zip(expected, log_probabilities(model, windows), strict=True)
            return float(torch.cat([(p.exp() * (p - q)).sum(-1) for p, q in pairs]).mean())

        print("| Type | MB | KL | llama-quantize's | Seconds | llama-quantize's |\n|---|---|---|---|---|---|")
        for name in options.types.split():
            flags = ["--method", f"gguf:{name}", "--effort", "none", "--force"]
            our_time = seconds_of(PROGRAM, "compress", dense, ours, *flags)
            their_time = seconds_of(options.peer / "build/bin/llama-quantize", dense, theirs, name)
            cells = f"{kl_of(ours):.4f} | {kl_of(theirs):.4f} | {our_time:.1f} | {their_time:.1f}"
            print(f"| {name} | {ours.stat().st_size / 1e6:.0f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
