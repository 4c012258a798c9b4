"""Times a 6144 x 2048 W4A4 layer in bitfold and in every CPU path of the orbitquant package."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from copy import deepcopy
from itertools import cycle
from pathlib import Path
from typing import Any

os.environ["ORBITQUANT_KERNELS_AUTOFETCH"] = "0"

import orbitquant
import torch
from orbitquant.kernels import provision
from safetensors.torch import save_file

BUILD = Path(__file__).resolve().parent.parent / "build"
OUTPUTS, INPUTS = 6144, 2048
TOKENS = [1, 512]
COPIES = 40  # they take turns, and are too large for a cache, as in bitfold-time-layer
ENCODED_LAYERS = 8


def use_native_kernels(folder: Path) -> None:
    """Compiles the C++ kernels in upstream's package by upstream's own recipe, the first time."""
    os.environ["ORBITQUANT_KERNELS_CACHE"] = str(folder)
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)  # for ninja
    if not (built := list(folder.rglob("metadata.json"))):
        provision._jit_backend = lambda: "cpu"  # it would choose CUDA for any torch that supports it
        built = [provision.build_native_kernel_package_jit() / "metadata.json"]
    sys.path.insert(0, str(built[0].parent))


def median_seconds(work: Callable[[], object], budget: float = 1.0) -> float:
    """Of at least three calls, unless one alone takes longer than the budget."""
    times: list[float] = []
    while sum(times) < budget or (len(times) < 3 and times[0] < budget):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def encode_upstream(dense: Any, mode: str = "auto_fused") -> Any:
    config = orbitquant.OrbitQuantConfig(runtime_mode=mode)
    return orbitquant.OrbitQuantLinear.from_linear(dense, config=config, module_name="layer")


def time_upstream_path(layer: Any, dtype: Any) -> list[float]:
    layer(torch.randn(1, INPUTS, dtype=dtype))  # the reference path decodes its weights once, and keeps them
    layers = cycle([deepcopy(layer) for _ in range(COPIES)])
    for _ in range(COPIES):
        next(layers)(torch.randn(1, INPUTS, dtype=dtype))
    inputs = [torch.randn(tokens, INPUTS, dtype=dtype) for tokens in TOKENS]
    return [median_seconds(lambda x=x: next(layers)(x)) for x in inputs]  # type: ignore[misc]


def time_upstream(dense: Any) -> dict[str, list[float]]:
    encode_upstream(dense)  # solves the codebook
    encoding = median_seconds(lambda: encode_upstream(dense))
    return {
        f"orbitquant {mode}, {dtype}": [*time_upstream_path(encode_upstream(dense, mode), dtype), encoding]
        for mode in ["native_packed_matmul", "dequant_bf16"]
        for dtype in [torch.float32, torch.bfloat16]
    }


def time_bitfold(dense: Any, folder: Path) -> list[float]:
    """Encoding is the whole command, from starting the program to a finished checkpoint in `folder`."""
    source, packed = folder / "dense.safetensors", folder / "packed"
    save_file({f"layer{i}.weight": dense.weight.clone() for i in range(ENCODED_LAYERS)}, source)
    compress = [f"{BUILD}/bitfold", "compress", str(source), str(packed), "--method", "orbitquant", "--force"]
    encoding = median_seconds(lambda: subprocess.check_output(compress)) / ENCODED_LAYERS

    timing = [f"{BUILD}/bitfold-time-layer", str(packed), "layer0", *map(str, TOKENS)]
    report = subprocess.check_output([*timing, "--benchmark_format=json", "--benchmark_repetitions=3"])
    medians = [row for row in json.loads(report)["benchmarks"] if row.get("aggregate_name") == "median"]
    return [*(row["real_time"] / 1000 for row in medians), encoding]


def main() -> None:
    torch.set_grad_enabled(False)
    use_native_kernels(BUILD / "orbitquant-kernels")
    dense = torch.nn.Linear(INPUTS, OUTPUTS, bias=False, dtype=torch.bfloat16)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:  # upstream's encoding touches no disk either
        ours = time_bitfold(dense, Path(folder))
    theirs = time_upstream(dense)

    print(f"{'':50}" + "".join(f"{title:>14}" for title in ["1 token", "512 tokens", "encoding"]))
    for name, times in {**theirs, "bitfold": ours}.items():
        print(f"{name:50}" + "".join(f"{1000 * seconds:11.2f} ms" for seconds in times))
    ratios = [min(times[i] for times in theirs.values()) / seconds for i, seconds in enumerate(ours)]
    print(f"{'over the fastest of those':50}" + "".join(f"{ratio:13.1f}x" for ratio in ratios))


if __name__ == "__main__":
    main()
