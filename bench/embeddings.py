"""`bitfold serve` beside sentence-transformers: the same texts and threads, and how near the vectors are."""

import argparse
import base64
import json
import os
import tempfile
import time
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from engines import BUILD, bitfold, print_table, serving
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer

Vectors = NDArray[np.float32]
METHODS = ["quanto:qint8", "compressed-tensors:w8a8", "gguf:Q8_0"]


def fastest(embed: Callable[[], Vectors], repeats: int) -> tuple[float, Vectors]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        vectors = embed()
        seconds.append(time.perf_counter() - start)
    return min(seconds), vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def served(url: str, texts: list[str]) -> Vectors:
    body = json.dumps({"model": "m", "input": texts, "encoding_format": "base64"}).encode()
    request = urllib.request.Request(f"{url}/v1/embeddings", body, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        items = json.load(response)["data"]
    return np.stack([np.frombuffer(base64.b64decode(item["embedding"]), np.float32) for item in items])


def time_server(model: Path | str, texts: list[str], repeats: int) -> tuple[float, Vectors]:
    with serving(model, "--name=m", "--quiet") as url:
        return fastest(partial(served, url, texts), repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="its sentences are embedded")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--count", type=int, default=512)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    sentences = (sentence.strip() for sentence in options.text.read_text().replace("\n", " . ").split(" . "))
    texts = [sentence for sentence in sentences if 20 < len(sentence) < 600][: options.count]

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    oracle = SentenceTransformer(options.model, device="cpu")
    theirs, expected = fastest(lambda: np.asarray(oracle.encode(texts)), options.repeats)
    rows = [["sentence-transformers", f"{len(texts) / theirs:.0f}", "", "", ""]]
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        for method in ["dense", *METHODS]:
            model = options.model if method == "dense" else Path(scratch) / method.replace(":", "-")
            if method != "dense":
                bitfold("compress", options.model, model, "--method", method)
            ours, vectors = time_server(model, texts, options.repeats)
            cosines = (vectors * expected).sum(1)
            speeds = [f"{len(texts) / ours:.0f}", f"**{theirs / ours:.2f}×**"]
            rows.append([f"`{method}`", *speeds, f"{cosines.mean():.6f}", f"{cosines.min():.6f}"])
    print_table(options.model, "Model|Sentences a second|Ratio|Mean cosine|Worst", rows)


if __name__ == "__main__":
    main()
