"""Times bitfold beside optimum-quanto on one random-weight model of a published shape, in qint8.

Upstream runs in bfloat16 and in float32, and its best in each phase is the figure to beat. Its int8
activations are left out unless asked for: without VNNI they prefill over ten times slower than either.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from engines import BUILD, bitfold
from optimum.quanto import Calibration, freeze, qint8, quantize
from transformers import AutoModelForCausalLM


@dataclass
class Speeds:
    prefill: float
    decode: float


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_compression(dense: Path, compressed: Path, repeats: int) -> None:
    """`compress` flushes its output to disk, so the copy is timed both with and without a flush."""
    copy = dense.with_name("copy")
    rounds = []
    for _ in range(repeats):
        shutil.rmtree(compressed, ignore_errors=True)
        os.sync()
        copying = seconds_of(lambda: subprocess.run(["cp", "-r", "--reflink=never", dense, copy], check=True))
        flushing = seconds_of(os.sync)
        shutil.rmtree(copy)
        os.sync()
        compressing = seconds_of(lambda: bitfold("compress", dense, compressed, "--method", "quanto:qint8"))
        rounds.append((compressing, copying, copying + flushing))
    compressing, copying, flushed = map(statistics.median, zip(*rounds, strict=True))
    print(f"compress {compressing:.2f} s; cp {copying:.2f} s; cp and sync {flushed:.2f} s", flush=True)


def load_upstream(dense: Path, dtype: Any, activations: Any) -> Any:
    model = AutoModelForCausalLM.from_pretrained(dense, dtype=dtype)
    quantize(model, weights=qint8, activations=activations, exclude="lm_head")
    if activations is not None:
        with Calibration():
            model(torch.arange(8)[None])
    freeze(model)
    model(torch.arange(1)[None])
    return model


def time_upstream(model: Any, prompt: int, generate: int) -> Speeds:
    arrivals = [time.perf_counter()]
    ids, cache = torch.randint(model.config.vocab_size, (1, prompt)), None
    for _ in range(1 + generate):
        output = model(ids, past_key_values=cache, logits_to_keep=1)
        ids, cache = output.logits.argmax(-1), output.past_key_values
        arrivals.append(time.perf_counter())
    return Speeds(prompt / (arrivals[1] - arrivals[0]), generate / (arrivals[-1] - arrivals[1]))


def time_ours(model: Path, prompt: int, generate: int) -> Speeds:
    result = bitfold("bench", model, "--prompt", prompt, "--generate", generate, "--repeats", 1)
    return Speeds(result["prefill_tokens_per_s"], result["decode_tokens_per_s"])


def median_of(runs: list[Speeds]) -> Speeds:
    return Speeds(
        statistics.median(run.prefill for run in runs), statistics.median(run.decode for run in runs)
    )


def compare(models: dict[str, Any], compressed: Path, prompt: int, generate: int, repeats: int) -> None:
    runs: dict[str, list[Speeds]] = {name: [] for name in ["bitfold", *models]}
    for _ in range(repeats):  # in turn, so that a slow spell of the machine falls on every side
        runs["bitfold"].append(time_ours(compressed, prompt, generate))
        for name, model in models.items():
            runs[name].append(time_upstream(model, prompt, generate))

    medians = {name: median_of(speeds) for name, speeds in runs.items()}
    print(f"\n{f'prompt of {prompt}, tokens/s':44}{'prefill':>9}{'decode':>9}")
    for name, speeds in medians.items():
        print(f"{name:44}{speeds.prefill:9.1f}{speeds.decode:9.1f}")
    ours = medians.pop("bitfold")
    prefill = ours.prefill / max(speeds.prefill for speeds in medians.values())
    decode = ours.decode / max(speeds.decode for speeds in medians.values())
    print(f"{'bitfold over the best of them':44}{prefill:8.2f}x{decode:8.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", default="qwen3-0.6b")
    parser.add_argument("--prompt", type=int, nargs="+", default=[128, 512])
    parser.add_argument("--generate", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--int8-activations", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(bitfold("info")["threads"])
    torch.set_grad_enabled(False)

    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        dense, compressed = Path(folder, "dense"), Path(folder, "qint8")
        subprocess.run([BUILD / "bitfold-make-model", options.shape, dense], check=True)
        time_compression(dense, compressed, options.repeats)
        ways = {"bfloat16": (torch.bfloat16, None), "float32": (torch.float32, None)}
        if options.int8_activations:
            ways["float32, qint8 activations"] = (torch.float32, qint8)
        models = {f"optimum-quanto, {name}": load_upstream(dense, *way) for name, way in ways.items()}
        for prompt in options.prompt:
            compare(models, compressed, prompt, options.generate, options.repeats)


if __name__ == "__main__":
    main()
