"""Comparisons that the conformance and interop tests share."""

import math
import os
from pathlib import Path

import torch
from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ.get("BITFOLD_SHARED", ROOT.parent / "shared"))
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def relative_l2(actual, expected):
    assert actual.shape == expected.shape
    return float((actual.double() - expected.double()).norm() / expected.double().norm())


def bfloat16_allowance(isa):
    """Tolerances are for float32. Two instruction sets round a batch to bfloat16, which moves the upstream
    tools' own logits by about 1%."""
    return 0.01 if isa in ("avx512bf16", "amx") else 0


def load_weights(folder):
    """Every tensor of a checkpoint, across its shards."""
    return {
        name: tensor
        for path in Path(folder).glob("*model*.safetensors")
        for name, tensor in load_file(path).items()
    }


def sketch(tensor):
    """A few numbers that depend on every element, and on its place: sums with unequal weights."""
    positions = torch.arange(1, tensor.numel() + 1, dtype=torch.float64)
    return torch.cos(torch.outer(torch.arange(1, 9), positions**2 % 1009)) @ tensor.flatten().double()


def assert_same_tensors(ours, theirs):
    """But for the empty weights that make a loader raise if it does not know the format."""
    assert sorted(name for name in ours if name in theirs or ours[name].numel() > 0) == sorted(theirs)
    for name, expected in theirs.items():
        assert (ours[name].dtype, ours[name].shape) == (expected.dtype, expected.shape), name
        assert torch.equal(ours[name].flatten().view(torch.uint8), expected.flatten().view(torch.uint8)), name


def expected_outputs(case):
    """A conformance case's input ids, and its logits or hidden states."""
    expected = load_file(case / "expected.safetensors")
    return expected["input_ids"], expected.get("logits", expected.get("hidden_states"))


def assert_expected_weights(exported, case):
    """Each `weight.<module>` of a conformance case, against the tensors of an export."""
    expected = load_file(case / "expected.safetensors")
    modules = [name.removeprefix("weight.") for name in expected if name.startswith("weight.")]
    assert modules
    for module in modules:
        assert relative_l2(exported[f"{module}.weight"], expected[f"weight.{module}"]) < 1e-6


def text_ids(model_folder, text_file, count):
    """The first ids of a text by the `tokenizers` package, with no special tokens."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(model_folder / "tokenizer.json"))
    text = text_file.read_text(encoding="utf-8")[: 20 * count]
    return tokenizer.encode(text, add_special_tokens=False).ids[:count]


@torch.no_grad()
def perplexity(model, ids, context):
    """Of a torch model whose tokenizer adds no BOS, over the windows that `bitfold eval` uses."""
    losses = []
    for window in torch.tensor(ids).split(context):
        logits = model(window[None]).logits[0, :-1].float()
        losses.append(torch.nn.functional.cross_entropy(logits, window[1:], reduction="none"))
    return math.exp(torch.cat(losses).double().mean())
