"""A small Llama with a tokenizer, written byte by byte so that a test can get any part of it wrong."""

import json
import struct
from pathlib import Path

import numpy as np

DTYPES = {"float32": "F32", "float16": "F16", "int64": "I64", "int8": "I8"}
TEMPLATE = "{% for m in messages %}\n{{ m.role }}: {{ m.content }}\n{% endfor %}\nassistant:"


def write_safetensors(path, tensors, *, edit=lambda header: None, misalign=0):
    header, data = {}, bytearray()
    for name, values in tensors.items():
        offsets = [len(data), len(data) + values.nbytes]
        header[name] = {"dtype": DTYPES[values.dtype.name], "shape": values.shape, "data_offsets": offsets}
        data += values.tobytes()
    edit(header)
    text = json.dumps(header).encode()
    write_header(path, text + b" " * (-len(text) % 8 + misalign), data)


def write_header(path, text, data=b""):
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)


class Tiny:
    """No vector width divides its sizes. The tokenizer has a token for each byte, then <s> and </s>."""

    def __init__(self, folder, layers=2, hidden=52, mlp=76, vocabulary=258):
        self.folder = Path(folder)
        self.weights = self.folder / "model.safetensors"
        self.config = {
            "model_type": "llama",
            "architectures": ["LlamaForCausalLM"],
            "num_hidden_layers": layers,
            "hidden_size": hidden,
            "intermediate_size": mlp,
            "num_attention_heads": 2,
            "vocab_size": vocabulary,
            "max_position_embeddings": 128,
            "tie_word_embeddings": True,
        }
        shapes = {f"self_attn.{name}_proj": (hidden, hidden) for name in "qkvo"}
        shapes |= {
            "mlp.gate_proj": (mlp, hidden),
            "mlp.up_proj": (mlp, hidden),
            "mlp.down_proj": (hidden, mlp),
        }
        shapes |= {"input_layernorm": (hidden,), "post_attention_layernorm": (hidden,)}
        shapes = {
            f"layers.{layer}.{name}": shape for layer in range(layers) for name, shape in shapes.items()
        }
        shapes |= {"norm": (hidden,), "embed_tokens": (vocabulary, hidden)}
        random = np.random.default_rng(0)
        self.tensors = {
            f"model.{name}.weight": random.standard_normal(shape, np.float32) / shape[-1] ** 0.5
            + (len(shape) == 1)
            for name, shape in shapes.items()
        }

        self.folder.mkdir(parents=True)
        vocab = {f"<0x{byte:02X}>": byte for byte in range(256)} | {"<s>": 256, "</s>": 257}
        model = {"type": "BPE", "byte_fallback": True, "merges": [], "vocab": vocab}
        steps = {"pre_tokenizer": {"type": "Digits"}, "decoder": {"type": "ByteFallback"}}
        self.write("tokenizer.json", {"model": model, **steps})
        self.write("tokenizer_config.json", {"eos_token": "</s>", "note": "née"})
        (self.folder / "chat_template.jinja").write_text(TEMPLATE)
        self.save()

    def write(self, name, value):
        (self.folder / name).write_text(json.dumps(value, indent=2, ensure_ascii=False))

    def save(self, **how):
        self.write("config.json", self.config)
        write_safetensors(self.weights, self.tensors, **how)

    def shard(self, listed=slice(None)):
        """In two. The index lists only some of each shard's tensors."""
        self.weights.unlink()
        names, weight_map = list(self.tensors), {}
        shards = [self.folder / f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
        for shard, part in zip(shards, (names[::2], names[1::2]), strict=True):
            write_safetensors(shard, {name: self.tensors[name] for name in part})
            weight_map |= dict.fromkeys(part[listed], shard.name)
        self.write("model.safetensors.index.json", {"weight_map": weight_map})
        return shards
