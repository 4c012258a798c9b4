"""Records what a release writes, and what that decodes to, in an archive for test_releases.py.

    PYTHONPATH=tests python tests/releases/record.py PROGRAM tests/releases/RELEASE.tar.xz

An archive is made once, by the release that it is named for, and never again.
"""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
from oracle import load_weights, sketch
from safetensors.torch import load_file, save_file
from tiny import Tiny

TOKENS = [256, 72, 101, 108, 108, 111]
CALIBRATED = "--calibration-tokens 256"
#: By source, then by name.
CHECKPOINTS = {
    "llama": {
        "quanto-qint8": "quanto",
        "quanto-qint4-head": "quanto:qint4 --quantize-head",
        "quanto-qint2-hqq": "quanto:qint2 --optimizer hqq",
        "quanto-qfloat8-activations": f"quanto:qfloat8 --activations qfloat8 {CALIBRATED}",
        "orbitquant-w4a4": "orbitquant",
        "orbitquant-w3a3-artifact": "orbitquant:w3a3 --layout artifact",
        "orbitquant-w6a6-adaln": "orbitquant:w6a6 --modules-to-use-adaln down_proj",
        "slidesparse-int8": "slidesparse:2:8",
        "slidesparse-fp8-compressed": "slidesparse:2:6 --output-dtype fp8_e4m3 --compress",
        "slidesparse-bf16-unslid": "slidesparse:2:4 --output-dtype bf16 --skip-slide",
        "vptq-3bit": f"vptq:3bit {CALIBRATED}",
        "vptq-groups-outliers": f"vptq:v4-k16-16 --group-num 2 --npercent 10 {CALIBRATED}",
    },
    "bitnet": {"slidesparse-ternary": "slidesparse:2:2"},
}


def write_source(folder):
    """The MLP is wide enough for quanto to cut it into groups."""
    model = Tiny(folder, layers=1, hidden=32, mlp=160)
    model.config["dtype"] = "bfloat16"
    if folder.name == "bitnet":
        model.config |= {
            "model_type": "bitnet",
            "architectures": ["BitNetForCausalLM"],
            "hidden_act": "relu2",
        }
        for name, width in (("self_attn.attn_sub_norm", 32), ("mlp.ffn_sub_norm", 160)):
            model.tensors[f"model.layers.0.{name}.weight"] = np.linspace(0.5, 1.5, width, dtype=np.float32)
    model.save()
    tensors = {name: torch.from_numpy(values).bfloat16() for name, values in model.tensors.items()}
    save_file(tensors, model.weights, {"format": "pt"})


def record(program, root, scratch):
    def run(*arguments):
        subprocess.run([program, *arguments, "--quiet", "--isa", "portable"], cwd=root, check=True)

    (root / "expected").mkdir()
    for source, checkpoints in CHECKPOINTS.items():
        write_source(root / source)
        for name, method in checkpoints.items():
            dense, logits = scratch / name, scratch / f"{name}.safetensors"
            run("compress", source, name, "--method", *method.split())
            run("export", name, dense, "--dtype", "f32")
            run("forward", name, "--tokens", ",".join(map(str, TOKENS)), "--exact", "-o", logits)
            expected = {tensor: sketch(values) for tensor, values in load_weights(dense).items()}
            expected |= {"tokens": torch.tensor(TOKENS), "logits": load_file(logits)["logits"][-1].clone()}
            save_file(expected, root / "expected" / f"{name}.safetensors", {"source": source})


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as scratch:
        record(Path(sys.argv[1]).resolve(), Path(root), Path(scratch))
        with tarfile.open(sys.argv[2], "x:xz") as archive:
            archive.add(root, ".", filter=anonymous)
