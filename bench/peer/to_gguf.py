"""Converts a checkpoint with llama.cpp's own converter, but with no vocabulary: both sides are fed token ids.

Usage: to_gguf.py FOLDER OUTPUT, with llama.cpp's source and its gguf-py on PYTHONPATH.
"""

import json
import sys
from pathlib import Path
from types import MethodType
from typing import Any

import gguf
from conversion import get_model_class


def set_no_vocabulary(converter: Any) -> None:
    converter.gguf_writer.add_tokenizer_model("none")
    if converter.model_arch != gguf.MODEL_ARCH.LLAMA:  # whose converter has said it already
        converter.gguf_writer.add_vocab_size(converter.hparams["vocab_size"])


def main() -> None:
    folder, output = map(Path, sys.argv[1:])
    architecture = json.loads((folder / "config.json").read_text())["architectures"][0]
    converter = get_model_class(architecture)(folder, gguf.LlamaFileType.MOSTLY_BF16, output)
    converter.set_vocab = MethodType(set_no_vocabulary, converter)
    converter.write()


if __name__ == "__main__":
    main()
