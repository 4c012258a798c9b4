"""Prints the perplexity and KL divergence of each SlideSparse pruning mode, as rows of a Markdown table."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

MODES = ["sparsegpt", "magnitude", "wanda", "random"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a dense model: a folder or a Hub name")
    parser.add_argument("texts", type=Path, help="the folder of wikitext2-valid.txt and wikitext2-test.txt")
    parser.add_argument("patterns", nargs="+", help="such as 2:8")
    parser.add_argument("--program", default=Path(__file__).parent.parent / "build" / "bitfold")
    arguments = parser.parse_args()

    def bitfold(*words: object) -> Any:
        command = [arguments.program, *map(str, words), "--json", "--quiet"]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    calibration = ["--calibration", arguments.texts / "wikitext2-valid.txt", "--calibration-tokens", 8192]
    test = ["--text", arguments.texts / "wikitext2-test.txt", "--max-tokens", 8192]
    for pattern in arguments.patterns:
        for mode in MODES:
            with tempfile.TemporaryDirectory() as folder:
                output = Path(folder) / "model"
                method = ["--method", f"slidesparse:{pattern}", "--mode", mode]
                bitfold("compress", arguments.model, output, *method, *calibration)
                result = bitfold("eval", output, *test, "--reference", arguments.model)
            figures = "{perplexity:.2f} | {kl:.3f} | {top1_agreement:.1%}".format(**result)
            print(f"| {pattern} | `{mode}` | {figures} |", flush=True)


if __name__ == "__main__":
    main()
