"""Times `bitfold serve` with one stream and with several, on a random-weight model of a published shape.

Each round asks for one stream, then for all at once. A rate is the tokens received over the time from the
first request to the last token, so it includes the prompts.
"""

import argparse
import http.client
import json
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from engines import BUILD, bitfold, run, serving

SAMPLINGS: dict[str, dict[str, float]] = {
    "greedy": {"temperature": 0},
    "top-k": {"temperature": 0.7, "top_k": 20, "top_p": 0.95},
    "unfiltered": {"temperature": 1},
}


def make_model(folder: Path, shape: str, method: str) -> Path:
    """With a tokenizer that has a word for every row of the embedding."""
    dense, compressed = folder / "dense", folder / "compressed"
    run(BUILD / "bitfold-make-model", shape, dense)
    size = json.loads((dense / "config.json").read_text())["vocab_size"]
    model = {"type": "BPE", "merges": [], "vocab": {f"w{token}": token for token in range(size)}}
    (dense / "tokenizer.json").write_text(json.dumps({"model": model}))
    bitfold("compress", dense, compressed, "--method", method)
    return compressed


def stream(address: str, request: dict[str, Any]) -> int:
    connection = http.client.HTTPConnection(address)
    options = {"stream": True, "stream_options": {"include_usage": True}, "ignore_eos": True}
    connection.request("POST", "/v1/completions", json.dumps(request | options))
    *_, usage, _done = connection.getresponse().read().decode().strip().split("\n\n")
    connection.close()
    return int(json.loads(usage.removeprefix("data: "))["usage"]["completion_tokens"])


def tokens_per_second(address: str, streams: int, prompt: int, request: dict[str, Any]) -> float:
    requests = [request | {"prompt": list(range(i * prompt, (i + 1) * prompt))} for i in range(streams)]
    start = time.perf_counter()
    with ThreadPoolExecutor(streams) as pool:
        tokens = sum(pool.map(lambda each: stream(address, each), requests))
    return tokens / (time.perf_counter() - start)


def measure(model: Path, arguments: argparse.Namespace) -> None:
    isa = [f"--isa={arguments.isa}"] if arguments.isa else []
    with serving(model, f"--slots={arguments.streams}", *isa) as url:
        address = urlsplit(url).netloc
        print(f"| Sampling | 1 stream | {arguments.streams} streams | Ratio |\n|---|---|---|---|")
        for name in arguments.sampling or SAMPLINGS:
            tokens_per_second(address, 1, 1, SAMPLINGS[name] | {"max_tokens": 4})  # to warm up
            request = SAMPLINGS[name] | {"max_tokens": arguments.generate}
            rounds = [
                [tokens_per_second(address, n, arguments.prompt, request) for n in (1, arguments.streams)]
                for _ in range(arguments.repeats)
            ]
            one, all_at_once = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {name} | {one:.1f} | {all_at_once:.1f} | {all_at_once / one:.2f}× |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="serve this checkpoint, and not a random one")
    parser.add_argument("--shape", default="qwen3-0.6b")
    parser.add_argument("--method", default="quanto:qint8")
    parser.add_argument("--isa")
    parser.add_argument("--sampling", choices=SAMPLINGS, action="append")
    parser.add_argument("--streams", type=int, default=8)
    parser.add_argument("--prompt", type=int, default=8)
    parser.add_argument("--generate", type=int, default=128)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        measure(arguments.model or make_model(Path(folder), arguments.shape, arguments.method), arguments)


if __name__ == "__main__":
    main()
