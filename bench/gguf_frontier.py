"""bitfold's best GGUF in the bytes of each of llama.cpp's, both scored there against the dense model.

llama.cpp's side has an importance matrix. bitfold's has its default calibration, on none of the scored texts.
Run it with llama.cpp's bindings on PYTHONPATH, as `make bench-frontier` does.
"""

import argparse
import dataclasses
import json
import os
import subprocess
from pathlib import Path

import torch
from gguf_types import PROGRAM, log_probabilities, run, seconds_of
from peer.logits import logits_of

ROWS = ["--token-embedding-type q5_1 IQ4_NL", "IQ4_NL", "Q4_K_M", "Q5_K_M"]
STAGES = ["none", "quick", "normal --no-folding"]
WINDOW = 1024
CHAT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
QUESTIONS = [
    "My sourdough is always dense. What could be wrong?",
    "Write a shell command that finds the ten largest files, and explain it.",
    "Who was Ada Lovelace?",
    "Help me prepare for an interview as a nurse.",
    "Is 391 a prime number? Explain.",
    "Write the opening of a detective story set in Oslo.",
    "What are the arguments for and against a carbon tax?",
    "How do I teach a child to ride a bicycle?",
]


def ids_of(model: Path, *options: object) -> list[int]:
    ids: list[int] = json.loads(run(PROGRAM, "tokenize", model, *options, "--json"))["ids"]
    return ids


def chat_windows(dense: Path) -> list[list[int]]:
    """A larger model's answers, through the scored model's template."""
    files = [dense.with_name(f"chat {number}.json") for number in range(len(QUESTIONS))]
    speaker = dense.with_name("speaker.gguf")
    for question, file in zip(QUESTIONS, files, strict=True):
        if file.exists():
            continue
        if not speaker.exists():
            run(PROGRAM, "compress", CHAT_MODEL, speaker, "--method", "gguf:Q4_K_M", "--effort", "none")
        command = [str(PROGRAM), "chat", str(speaker), "-n", "200"]
        answer = subprocess.run(command, input=question, check=True, capture_output=True, text=True).stdout
        turns = [{"role": "user", "content": question}, {"role": "assistant", "content": answer.strip()}]
        file.write_text(json.dumps(turns))
    speaker.unlink(missing_ok=True)
    return [ids_of(dense, "--messages", file) for file in files]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path)
    parser.add_argument("--text", type=Path, required=True, help="prose to score")
    parser.add_argument("--importance", type=Path, required=True, help="other prose, for llama-imatrix")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--row", action="append", help="the options and the type for llama-quantize")
    parser.add_argument("--effort", default="normal")
    parser.add_argument(
        "--stages", action="store_true", help="add one stage at a time to each row's own types"
    )
    options = parser.parse_args()
    programs = options.peer / "build/bin"
    work = options.peer / "frontier" / options.model.replace("/", "--")
    work.mkdir(parents=True, exist_ok=True)
    dense, matrix, ours, theirs = (work / f"{name}.gguf" for name in ("dense", "imatrix", "ours", "theirs"))

    run(PROGRAM, "compress", options.model, dense, "--method", "gguf:F16", "--force")
    if not matrix.exists():
        run(programs / "llama-imatrix", "-m", dense, "-f", options.importance, "-o", matrix, "--chunks", 32)
    texts = {"Prose": options.text, "Code": Path(dataclasses.__file__)}
    windows = {name: ids_of(dense, "--file", file) for name, file in texts.items()}
    scored = {name: [ids[:WINDOW], ids[WINDOW : 2 * WINDOW]] for name, ids in windows.items()}
    scored["Chats"] = chat_windows(dense)
    expected = {name: log_probabilities(dense, each) for name, each in scored.items()}

    def kl_of(model: Path, text: str) -> float:
        logits = logits_of(str(model), scored[text], len(os.sched_getaffinity(0)))
        pairs = zip(expected[text], logits, strict=True)
        return float(
            torch.cat([(p.exp() * (p - torch.tensor(q).log_softmax(-1))).sum(-1) for p, q in pairs]).mean()
        )

    print(f"| llama.cpp's | bitfold's | MB | {' | '.join(scored)} | Seconds |")
    print("|---" * (len(scored) + 4) + "|")
    for row in options.row or ROWS:
        *flags, name = row.split()
        run(programs / "llama-quantize", "--imatrix", matrix, *flags, dense, theirs, name)
        to_beat = [kl_of(theirs, text) for text in scored]
        budget = f"--size {theirs.stat().st_size}B --effort {options.effort}"
        recipes = [budget]
        if options.stages:
            recipes = [f"--method gguf:{name} --effort {stage}" for stage in STAGES]
            recipes += [f"{budget} --no-folding", budget]
        for recipe in recipes:
            seconds = seconds_of(PROGRAM, "compress", options.model, ours, "--force", *recipe.split())
            pairs = zip((kl_of(ours, text) for text in scored), to_beat, strict=True)
            cells = " | ".join(f"{our:.4f} / {their:.4f} = {our / their:.2f}" for our, their in pairs)
            megabytes = ours.stat().st_size / 1e6
            print(f"| `{row}` | `{recipe}` | {megabytes:.1f} | {cells} | {seconds:.0f} |", flush=True)
    for file in (dense, ours, theirs):
        file.unlink()


if __name__ == "__main__":
    main()
