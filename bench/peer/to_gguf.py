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


def name_sub_norms(converter: Any) -> None:
    """The converter knows BitNet's extra norms only by the names that an earlier model gave them."""
    names = converter.tensor_map.mapping
    for layer in range(converter.block_count):
        scope = f"model.layers.{layer}"
        names[f"{scope}.self_attn.attn_sub_norm"] = names[f"{scope}.self_attn.inner_attn_ln"]
        names[f"{scope}.mlp.ffn_sub_norm"] = names[f"{scope}.mlp.ffn_layernorm"]


def main() -> None:
    folder, output = map(Path, sys.argv[1:])
    architecture = json.loads((folder / "config.json").read_text())["architectures"][0]
    converter = get_model_class(architecture)(folder, gguf.LlamaFileType.MOSTLY_BF16, output)
    converter.set_vocab = MethodType(set_no_vocabulary, converter)
    if converter.model_arch == gguf.MODEL_ARCH.BITNET:
        name_sub_norms(converter)
    converter.write()


if __name__ == "__main__":
    main()
