"""Runs a torch model of any architecture on bitfold's kernels."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, TypeVar

import torch
from torch import nn

from . import _core, _linear
from ._calls import Name, Option
from ._errors import Error

__all__ = ["Linear", "empty_weights", "load_into"]

_Model = TypeVar("_Model", bound=nn.Module)

_DTYPES = {
    "BOOL": "bool", "U8": "uint8", "U16": "uint16", "U32": "uint32", "U64": "uint64",
    "I8": "int8", "I16": "int16", "I32": "int32", "I64": "int64",
    "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64",
    "C64": "complex64", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz",
}  # fmt: skip


class _Product(torch.autograd.Function):
    """Without it, a backward pass would stop here and say nothing."""

    @staticmethod
    def forward(_: object, x: torch.Tensor, linear: _linear.Linear) -> torch.Tensor:
        return torch.from_numpy(linear(x.detach().to("cpu", torch.float32).numpy())).to(x.device, x.dtype)

    @staticmethod
    def backward(_: object, *gradients: torch.Tensor) -> NoReturn:
        raise Error("bitfold.torch.Linear: it has no gradient; train on the output of `bitfold export`")


class Linear(nn.Module):
    """Stands for a compressed `nn.Linear`, bias included. It is for inference only."""

    def __init__(self, linear: _linear.Linear, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.linear = linear
        self.in_features, self.out_features = linear.in_features, linear.out_features
        # Some models ask a layer's weight for its type and device.
        self.register_buffer("weight", torch.empty(0, dtype=dtype, device="cpu"), persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return _Product.apply(x, self.linear)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"


@contextmanager
def empty_weights() -> Iterator[None]:
    """Modules made inside it have parameters that take no memory, and real buffers."""

    def to_meta(_module: nn.Module, _name: str, parameter: nn.Parameter) -> nn.Parameter:
        return parameter if parameter.is_meta else nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with nn.modules.module.register_module_parameter_registration_hook(to_meta):
        yield


@dataclass
class _Stored:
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


def _contents(layers: _core.Layers) -> dict[str, _Stored]:
    plain = {each.name: _Stored(each.shape, partial(_read, layers, each)) for each in layers.plain_tensors()}
    return plain | {
        f"{each.module}.weight": _Stored(each.shape, partial(_decode, layers, each), each)
        for each in layers.compressed_weights()
    }


def _renamed(stored: dict[str, _Stored], model: nn.Module) -> dict[str, _Stored]:
    """transformers keeps a base model under a prefix, which either side may lack."""
    prefix = getattr(model, "base_model_prefix", "") + "."
    expected = model.state_dict().keys()
    spellings = [
        stored,
        {name.removeprefix(prefix): each for name, each in stored.items()},
        {prefix + name: each for name, each in stored.items()},
    ]
    return max(spellings, key=lambda spelling: len(spelling.keys() & expected))


def _is_replaceable(model: nn.Module, name: str) -> bool:
    module, parent = model.get_submodule(name), model.get_submodule(name.rpartition(".")[0])
    is_linear = isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D"
    # These two read their children's weights, and do not call them.
    return is_linear and not isinstance(parent, nn.MultiheadAttention | nn.TransformerEncoderLayer)


def _abridged(names: Iterable[str], shown: int = 5) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:shown]) + (f" and {len(ordered) - shown} more" if len(ordered) > shown else "")


def _require_fit(origin: str, tensors: dict[str, torch.Tensor], stored: dict[str, _Stored]) -> None:
    fix = "check that the model and the checkpoint have one config"
    if misshapen := [name for name in stored if list(tensors[name].shape) != stored[name].shape]:
        raise Error(f"{origin}: the model has other shapes for {_abridged(misshapen)}; {fix}")
    filled = {id(tensors[name]) for name in stored}
    missing = [
        name
        for name, tensor in tensors.items()
        if id(tensor) not in filled and (isinstance(tensor, nn.Parameter) or tensor.is_meta)
    ]
    if lacking := [name for name in missing if isinstance(tensors[name], nn.Parameter)]:
        raise Error(f"{origin}: it lacks {_abridged(lacking)}; {fix}")
    if missing:
        raise Error(
            f"{origin}: it does not hold the buffers {_abridged(missing)}, which are on the meta device; "
            "make the model inside `with bitfold.torch.empty_weights()`"
        )


def _assign(model: nn.Module, name: str, value: Any) -> None:
    owner, _, attribute = name.rpartition(".")
    setattr(model.get_submodule(owner), attribute, value)


def _like(old: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    values = values.to("cpu" if old.is_meta else old.device, old.dtype)
    return nn.Parameter(values, requires_grad=False) if isinstance(old, nn.Parameter) else values


def load_into(model: _Model, checkpoint: _linear.Checkpoint | Name, **options: Option) -> _Model:
    """Fills `model` from a checkpoint, and returns it in evaluation mode.

    Each compressed `nn.Linear` gives way to a `Linear`, and its dense weight is never made. Other compressed
    modules, such as convolutions, are decoded. If this raises, the model is as it was.
    """
    if not isinstance(checkpoint, _linear.Checkpoint):
        checkpoint = _linear.Checkpoint(checkpoint, **options)
    tensors = dict(
        [*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)]
    )
    contents = _renamed(_contents(checkpoint._layers), model)
    stored = {name: each for name, each in contents.items() if name in tensors}
    _require_fit(checkpoint.name, tensors, stored)
    if unused := contents.keys() - stored.keys():
        warnings.warn(f"{checkpoint.name}: the model has no place for {_abridged(unused)}", stacklevel=2)

    linears = {}
    for name, each in stored.items():
        module = name.removesuffix(".weight")
        if each.compressed and each.compressed.is_linear and _is_replaceable(model, module):
            linears[module] = Linear(_linear.Linear(checkpoint, each.compressed.module), tensors[name].dtype)

    # Tied tensors are one object, and stay one.
    sources = {id(tensors[name]): each for name, each in stored.items() if each.compressed}
    sources |= {id(tensors[name]): each for name, each in stored.items() if not each.compressed}
    kept = {name: old for name, old in tensors.items() if name.rpartition(".")[0] not in linears}
    distinct = {id(old): old for old in kept.values() if id(old) in sources}
    values = {key: _like(old, sources[key].read()) for key, old in distinct.items()}

    for name, old in kept.items():
        if id(old) in values:
            _assign(model, name, values[id(old)])
    for name, linear in linears.items():
        _assign(model, name, linear)
    model.eval()
    return model
