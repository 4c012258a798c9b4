"""Times one 4096 x 4096 layer in the setting v8-k65536-4096, in bitfold and in upstream's layer class."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import MagicMock

import torch
from safetensors.torch import save_file
from vptq_random import bell, random_module

TIME_LAYER = Path(__file__).resolve().parent.parent / "build" / "bitfold-time-layer"
SIZE = 4096
ENTRY = {
    "in_features": SIZE,
    "out_features": SIZE,
    "vector_lens": [-1, 8],
    "num_centroids": [-1, 65536],
    "num_res_centroids": [-1, 4096],
    "group_num": 1,
    "group_size": SIZE,
    "outlier_size": 0,
    "enable_norm": True,
    "enable_perm": True,
    "indices_as_float": False,
    "is_indice_packed": True,
    "bias": False,
}


def upstream_milliseconds(tensors: dict[str, torch.Tensor], tokens: int) -> float:
    """The faster of its BF16 and float32 paths, by the median of three calls after a first."""
    # vptq imports this large package for one type annotation.
    sys.modules["sentence_transformers.SentenceTransformer"] = MagicMock()
    from vptq import VQuantLinear

    torch.set_grad_enabled(False)
    medians = []
    for dtype in [torch.bfloat16, torch.float32]:
        layer = VQuantLinear(**ENTRY, enable_proxy_error=False, dtype=dtype)
        layer.load_state_dict({name.removeprefix("layer."): tensor for name, tensor in tensors.items()})
        x = bell(1, tokens, SIZE).to(dtype)
        seconds = []
        for _ in range(4):
            start = time.perf_counter()
            layer(x)
            seconds.append(time.perf_counter() - start)
        medians.append(statistics.median(seconds[1:]))
    return 1000 * min(medians)


def bitfold_milliseconds(tensors: dict[str, torch.Tensor], tokens: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        save_file(tensors, Path(folder) / "model.safetensors")
        (Path(folder) / "config.json").write_text(json.dumps({"quant_config": {"layer": ENTRY}}))
        command = [str(TIME_LAYER), folder, "layer", str(tokens), "--benchmark_format=json"]
        report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return float(report["benchmarks"][0]["real_time"])


if __name__ == "__main__":
    torch.manual_seed(0)
    module = random_module("layer", ENTRY)
    for count in [1, 512]:
        ours, theirs = bitfold_milliseconds(module, count), upstream_milliseconds(module, count)
        print(f"{count:3} tokens: bitfold {ours:.2f} ms, upstream {theirs:.0f} ms, {theirs / ours:.1f} times")
