"""Replays a defining manifest at its model's true size, on random weights, and runs the result."""

import argparse
import copy
import json
import sys
import tempfile
from pathlib import Path

import torch
import vptq_random
from bitfold.torch import empty_weights, load_into
from engines import BUILD, bitfold, run
from torch import nn
from transformers import Qwen3Config, Qwen3ForCausalLM

SHAPES = {"quanto": "qwen3-0.6b", "orbitquant": "yue2-3b", "slidesparse": "bitnet-2b", "vptq": "llama-3.1-8b"}
YUE2_TWINS = {
    "self_attn": "nar_self_attn",
    "mlp": "nar_mlp",
    "input_layernorm": "nar_input_layernorm",
    "post_attention_layernorm": "nar_pre_mlp_layernorm",
}


def yue2_decoder() -> nn.Module:
    """A Qwen3 with a twin of each layer for audio. The dense adapters to its VAE are left out."""
    sizes = {"hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 28, "vocab_size": 184704}
    model: nn.Module = Qwen3ForCausalLM(Qwen3Config(**sizes, num_attention_heads=16, num_key_value_heads=8))
    for layer in model.get_submodule("model.layers").children():
        for name, twin in YUE2_TWINS.items():
            layer.add_module(twin, copy.deepcopy(layer.get_submodule(name)))
    return model


def run_yue2(folder: Path) -> None:
    with empty_weights():
        model = yue2_decoder()
    load_into(model, folder)
    for stack in ("text", "audio"):
        with torch.no_grad():
            logits = model(torch.arange(16)[None]).logits
        if not logits.isfinite().all():
            sys.exit(f"the logits of the {stack} layers are not finite")
        print(f"ran its {stack} layers through torch: logits {list(logits.shape)}")
        for layer in model.get_submodule("model.layers").children():
            for name, twin in YUE2_TWINS.items():
                setattr(layer, name, layer.get_submodule(twin))


def replay_vptq(manifest: Path, source: Path, out: Path) -> None:
    """Its codebooks would take hours to learn. So random ones stand in, and must be of the sizes planned."""
    run(BUILD / "bitfold-make-model", SHAPES["vptq"], source, "--sparse")
    planned = bitfold("compress", source, out, "--like", manifest, "--dry-run")
    vptq_random.write_model(json.loads(manifest.read_text()), out)
    schemes = [
        {m["name"]: m["scheme"] for m in each["modules"]} for each in (planned, bitfold("inspect", out))
    ]
    if schemes[0] != schemes[1]:
        sys.exit("the plan differs from the manifest")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    manifest = parser.parse_args().manifest
    wanted = bitfold("inspect", manifest)
    method = wanted["method"]
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        source, out = Path(scratch) / "source", Path(scratch) / "out"
        if method == "vptq":
            replay_vptq(manifest, source, out)
            verified = bitfold("verify", out)
        else:
            run(BUILD / "bitfold-make-model", SHAPES[method], source)
            print(f"compressed in {bitfold('compress', source, out, '--like', manifest)['seconds']:.0f} s")
            verified = bitfold("verify", out, "--source", source)
        if verified["module_count"] != wanted["module_count"]:
            sys.exit(f"{verified['module_count']} modules are compressed, not {wanted['module_count']}")
        print(f"verified {verified['module_count']} modules of {SHAPES[method]}")
        if method == "orbitquant":
            run_yue2(out)
        else:
            timed = bitfold("bench", out, "--prompt", 4, "--generate", 4, "--repeats", 1)
            speed, memory = timed["decode_tokens_per_s"], timed["peak_rss_bytes"]
            print(f"ran at {speed:.1f} tokens a second, in {memory / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
