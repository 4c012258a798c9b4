"""`bitfold serve` beside llama-server, on the same GGUF: its cache, drafts, schemas, streams and sampling.

Where settings are compared, their servers all run, and take each request in turn.
"""

import argparse
import colorsys
import inspect
import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from urllib.request import Request, urlopen

import jsonschema
from engines import BENCH, bitfold, print_table, serving

TYPES = {"135M": "Q8_0", "360M": "Q8_0", "1.7B": "Q4_K_M"}
QUESTIONS = [
    "My sourdough is always dense. What could be wrong?",
    "Write the opening of a detective story set in Oslo.",
    "Who was Ada Lovelace?",
    "What are the arguments for and against a carbon tax?",
]
LETTER = (
    "Dear tenants, the water will be turned off on Tuesday from nine in the morning until about three, "
    "while we replace the main valve in the cellar. Please fill a few bottles the evening before, and do "
    "not start a washing machine after eight. The lift will be reserved for the plumbers until noon. If "
    "you are away on Tuesday, leave a key with the caretaker, who will check every flat for leaks once "
    "the water is back. Thank you for your patience."
)
STREAMS = 8


@dataclass
class Answer:
    text: str
    tokens: int
    seconds_to_start: float
    seconds_after: float


def ask(url: str, messages: str | list[dict[str, str]], **settings: object) -> Answer:
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    body = {"messages": messages, "temperature": 0, "max_tokens": 160, **settings}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    request = Request(
        f"{url}/v1/chat/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    text, tokens, times = "", 0, [time.perf_counter()]
    with urlopen(request) as events:
        for line in events:
            if not line.startswith(b"data: {"):
                continue
            chunk = json.loads(line.removeprefix(b"data: "))
            tokens = (chunk.get("usage") or {}).get("completion_tokens", tokens)
            if chunk["choices"] and (piece := chunk["choices"][0]["delta"].get("content")):
                text += piece
                times.append(time.perf_counter())
    return Answer(text, tokens, times[1] - times[0], time.perf_counter() - times[1])


def decode_rate(answers: list[Answer]) -> float:
    return sum(answer.tokens - 1 for answer in answers) / sum(answer.seconds_after for answer in answers)


class Bench:
    def __init__(self, peer: Path, text: Path, rounds: int) -> None:
        self.peer, self.text, self.rounds = peer, text, rounds
        self.prose = text.read_text()

    def model(self, size: str) -> Path:
        file_type = TYPES[size]
        file = self.peer / "assistant" / f"{size}-{file_type}.gguf"
        if not file.exists():
            file.parent.mkdir(exist_ok=True)
            source = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
            bitfold("compress", source, file, "--method", f"gguf:{file_type}", "--effort", "none")
        return file

    @contextmanager
    def llama(self, model: Path, *options: object) -> Iterator[str]:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        threads = len(os.sched_getaffinity(0))
        command = [
            self.peer / "build/bin/llama-server",
            "-m",
            model,
            "--port",
            port,
            "-t",
            threads,
            "-c",
            4096,
        ]
        with subprocess.Popen(list(map(str, [*command, *options])), stderr=subprocess.DEVNULL) as server:
            try:
                while not is_ready(url := f"http://127.0.0.1:{port}"):
                    assert server.poll() is None, f"llama-server refused {options}"
                    time.sleep(0.2)
                yield url
            finally:
                server.terminate()

    def second_turn(self) -> None:
        model = self.model("1.7B")
        first = [
            {"role": "system", "content": self.prose[:7400]},
            {"role": "user", "content": "Who is this about?"},
        ]
        rows, texts = [], []
        for name, server in {
            "bitfold": serving(model),
            "bitfold --no-prefix-cache": serving(model, "--no-prefix-cache"),
            "llama-server": self.llama(model, "-np", 1),
        }.items():
            with server as url:
                ask(url, "Hello", max_tokens=2)
                one = ask(url, first, max_tokens=48)
                turns = [
                    {"role": "assistant", "content": one.text},
                    {"role": "user", "content": "Tell me more."},
                ]
                two = ask(url, first + turns, max_tokens=48)
            texts.append(two.text)
            times = one.seconds_to_start, two.seconds_to_start, two.seconds_to_start / one.seconds_to_start
            rows.append([name, *(f"{each:.3f}" for each in times)])
        print_table("Seconds to the first token", "Server|First turn|Second|Ratio", rows)
        print("\nThe same answer without the cache:", texts[0] == texts[1])

    def tasks(self) -> dict[str, list[str]]:
        # In WikiText, a space comes before each comma.
        paragraph = max(self.prose[:6000].splitlines(), key=len)[:700]
        code = inspect.getsource(colorsys.rgb_to_hls)
        return {
            "Rewriting a letter": [f"Rewrite this letter with Friday in place of Tuesday.\n\n{LETTER}"],
            "Mending punctuation": [f"Copy this text, correcting only its punctuation:\n\n{paragraph}"],
            "Rewriting code": [f"Rewrite this with `maxc` renamed to `high`. Give only the code.\n\n{code}"],
            "Chat": QUESTIONS,
        }

    def drafts(self) -> None:
        model, small = self.model("1.7B"), self.model("135M")
        servers = {
            "bitfold": serving(model, "--draft=none"),
            "with n-grams": serving(model, "--draft=ngram"),
            "with 135M": serving(model, f"--draft={small}"),
            "llama-server": self.llama(model, "-np", 1),
            "with its n-grams": self.llama(model, "-np", 1, "--spec-type", "ngram-simple"),
            "with 135M too": self.llama(model, "-np", 1, "-md", small, "--spec-type", "draft-simple"),
        }
        rows, is_same = [], True
        with ExitStack() as stack:
            urls = [stack.enter_context(server) for server in servers.values()]
            for url in urls:
                ask(url, "Hello", max_tokens=8)
            for task, prompts in self.tasks().items():
                turns = [[ask(url, prompt) for url in urls] for prompt in prompts]
                is_same &= all(turn[0].text == turn[1].text == turn[2].text for turn in turns)
                rates = [decode_rate(list(answers)) for answers in zip(*turns, strict=True)]
                rows.append(
                    [task, *(f"{rate:.1f} ({rate / rates[i // 3 * 3]:.2f}×)" for i, rate in enumerate(rates))]
                )
        print_table("Tokens a second, 1.7B Q4_K_M", "|".join(["Task", *servers]), rows)
        print("\nThe same answers with drafts:", is_same)

    def schemas(self) -> None:
        model = self.model("360M")
        schemas = json.loads((BENCH / "schemas.json").read_text())

        def answer(url: str, subject: str, seed: int) -> Answer:
            form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schemas[subject]}}
            return ask(
                url,
                f"Give {subject} in JSON.",
                response_format=form,
                temperature=1,
                seed=seed,
                max_tokens=1000,
            )

        rows = []
        for name, server in {
            "bitfold": serving(model, "--draft=none"),
            "llama-server": self.llama(model, "-np", 1),
        }.items():
            bound, free, valid = [], [], []
            with server as url:
                for subject, schema in schemas.items():
                    bound.append(answer(url, subject, seed=0))
                    like = {"temperature": 1, "seed": 0, "max_tokens": bound[-1].tokens, "ignore_eos": True}
                    free.append(ask(url, f"Give {subject} in JSON.", **like))
                    with ThreadPoolExecutor(STREAMS) as pool:
                        seeds = range(1, 10 if name == "bitfold" else 1)
                        more = list(pool.map(partial(answer, url, subject), seeds))
                    valid += [is_valid(each.text, schema) for each in [bound[-1], *more]]
            cost = decode_rate(free) / decode_rate(bound) - 1
            rows.append(
                [
                    name,
                    f"{sum(valid)} of {len(valid)}",
                    f"{decode_rate(free):.1f}",
                    f"{decode_rate(bound):.1f}",
                    f"{cost:+.1%}",
                ]
            )
        print_table(
            f"{len(schemas)} schemas, 360M Q8_0", "Server|Valid|Free, tokens a second|Constrained|Cost", rows
        )

    def streams(self) -> None:
        def total_rate(url: str) -> float:
            prompts = [f"{time.time()}. {QUESTIONS[i % len(QUESTIONS)]}" for i in range(STREAMS)]
            start = time.perf_counter()
            with ThreadPoolExecutor(STREAMS) as pool:
                answers = list(
                    pool.map(lambda prompt: ask(url, prompt, max_tokens=128, ignore_eos=True), prompts)
                )
            return sum(answer.tokens for answer in answers) / (time.perf_counter() - start)

        rows = []
        for size in ("360M", "1.7B"):
            model = self.model(size)
            with ExitStack() as stack:
                servers = [
                    serving(model),
                    *(self.llama(model, "-np", STREAMS, "-fa", flash) for flash in ("on", "off")),
                ]
                urls = [stack.enter_context(server) for server in servers]
                rounds = [[total_rate(url) for url in urls] for _ in range(self.rounds)]
            ours, *theirs = map(median, zip(*rounds, strict=True))
            rows.append(
                [f"{size} {TYPES[size]}", f"{ours:.0f}", f"{max(theirs):.0f}", f"{ours / max(theirs):.2f}×"]
            )
        print_table(f"Tokens a second of {STREAMS} streams", "Model|bitfold|llama-server|Ratio", rows)

    def sampling(self) -> None:
        settings: list[dict[str, Any]] = [
            {},
            {"temperature": 0.7, "top_p": 0.9},
            {"temperature": 1, "top_p": 0.95},
            {"temperature": 1},
        ]
        with serving(self.model("360M"), "--draft=none") as url:
            turns = [
                [ask(url, prompt, ignore_eos=True, **each) for each in settings]
                for prompt in QUESTIONS * self.rounds
            ]
        rates = [decode_rate(list(answers)) for answers in zip(*turns, strict=True)]
        rows = [
            [each or "greedy", f"{rate:.1f}", f"{rates[0] / rate - 1:+.1%}"]
            for each, rate in zip(settings, rates, strict=True)
        ]
        print_table("Sampling, 360M Q8_0", "Settings|Tokens a second|Cost", rows)

    def cache_type(self) -> None:
        rows = []
        for size in ("360M", "1.7B"):
            options = [
                "--text",
                self.text,
                "--max-tokens",
                2048,
                "--reference",
                f"HuggingFaceTB/SmolLM2-{size}-Instruct",
            ]
            wide, narrow = (
                bitfold("eval", self.model(size), *options, "--cache-type", kind)["kl"]
                for kind in ("f16", "q8")
            )
            rows.append([f"{size} {TYPES[size]}", f"{wide:.4f}", f"{narrow:.4f}", f"{narrow - wide:+.4f}"])
        print_table("KL from the dense model", "Model|f16|q8|Added", rows)


def is_ready(url: str) -> bool:
    try:
        with urlopen(f"{url}/health"):
            return True
    except OSError:
        return False


def is_valid(text: str, schema: dict[str, Any]) -> bool:
    try:
        return bool(jsonschema.Draft202012Validator(schema).is_valid(json.loads(text)))
    except ValueError:
        return False


def main() -> None:
    parts = ["second_turn", "drafts", "schemas", "streams", "sampling", "cache_type"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path)
    parser.add_argument("--text", type=Path, required=True, help="prose, to prompt with and to score")
    parser.add_argument("--part", choices=parts, action="append")
    parser.add_argument("--rounds", type=int, default=1, help="of streams and of sampling")
    options = parser.parse_args()
    bench = Bench(options.peer, options.text, options.rounds)
    for part in options.part or parts:
        getattr(bench, part)()


if __name__ == "__main__":
    main()
