"""A checkpoint's tensors, under the names that a torch model has for them."""

import copy
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

from . import _core

_DTYPES = {
    "BOOL": "bool", "U8": "uint8", "U16": "uint16", "U32": "uint32", "U64": "uint64",
    "I8": "int8", "I16": "int16", "I32": "int32", "I64": "int64",
    "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64",
    "C64": "complex64", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz",
}  # fmt: skip


@dataclass
class Stored:
    """A tensor of the dense model, as the checkpoint has it."""

    shape: list[int]
    read: Callable[[], torch.Tensor]
    compressed: _core.CompressedWeight | None = None


def _read(layers: _core.Layers, stored: _core.PlainTensor) -> torch.Tensor:
    tensor = torch.empty(stored.shape, dtype=getattr(torch, _DTYPES[stored.dtype]), device="cpu")
    layers.read(stored.name, tensor.view(-1).view(torch.uint8).numpy())
    return tensor


def _decode(layers: _core.Layers, stored: _core.CompressedWeight) -> torch.Tensor:
    return torch.from_numpy(layers.decode(stored.module)).view(stored.shape)


def _with_best_prefix(stored: dict[str, Stored], model: nn.Module) -> dict[str, Stored]:
    """transformers keeps a base model under a prefix, which either side may lack."""
    prefix = getattr(model, "base_model_prefix", "") + "."
    expected = model.state_dict().keys()
    spellings = [
        stored,
        {name.removeprefix(prefix): each for name, each in stored.items()},
        {prefix + name: each for name, each in stored.items()},
    ]
    return max(spellings, key=lambda spelling: len(spelling.keys() & expected))


def _is_converted_on_loading(model: nn.Module) -> bool:
    transformers = sys.modules.get("transformers")
    return (
        transformers is not None
        and int(transformers.__version__.partition(".")[0]) >= 5
        and isinstance(model, transformers.PreTrainedModel)
    )


def _numbers_in_order(name: str) -> list[int | str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def _converted(stored: dict[str, Stored], model: nn.Module) -> dict[str, Stored]:
    """transformers 5 renames tensors as it loads them, and merges some, such as a mixture's experts."""
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightConverter, rename_source_key

    rules = get_model_conversion_mapping(model)
    converters = [rule for rule in rules if isinstance(rule, WeightConverter)]
    renamings = [rule for rule in rules if not isinstance(rule, WeightConverter)]
    expected, prefix = model.state_dict(), model.base_model_prefix

    placed, merges = {}, {}
    for name in sorted(stored, key=_numbers_in_order):
        target, pattern = rename_source_key(name, renamings, converters, prefix, expected)
        if target not in expected:
            placed[rename_source_key(name, [], [], prefix, expected)[0]] = stored[name]
        elif pattern is None:
            placed[target] = stored[name]
        else:
            if target not in merges:
                merges[target] = copy.deepcopy(next(c for c in converters if pattern in c.source_patterns))
            merges[target].add_tensor(target, name, pattern, stored[name].read)

    for target, merge in merges.items():
        for name, result in merge.convert(target, model=model, config=model.config).items():
            tensor = (result[0] if isinstance(result, list) else result).to(expected[target].dtype)
            placed[name] = Stored(list(tensor.shape), tensor.contiguous)
    return placed


def stored_for(model: nn.Module, layers: _core.Layers) -> dict[str, Stored]:
    """A tensor for which the model has no place keeps its own name."""
    stored = {each.name: Stored(each.shape, partial(_read, layers, each)) for each in layers.plain_tensors()}
    for each in layers.compressed_weights():
        stored[f"{each.module}.weight"] = Stored(each.shape, partial(_decode, layers, each), each)
    return _converted(stored, model) if _is_converted_on_loading(model) else _with_best_prefix(stored, model)
