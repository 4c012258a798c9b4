"""Runs a torch model of any architecture on bitfold's kernels."""

import copy
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from . import _linear
from ._calls import Name, Option
from ._errors import Error
from ._measuring import Run, calibrate, call, distance, is_linear
from ._stored import Stored, stored_for

__all__ = ["Linear", "calibrate", "compare", "empty_weights", "load_into"]

_Model = TypeVar("_Model", bound=nn.Module)


class _Product(torch.autograd.Function):
    """Without it, a backward pass would stop here and say nothing."""

    @staticmethod
    def forward(_: object, x: torch.Tensor, linear: _linear.Linear) -> torch.Tensor:
        return torch.from_numpy(linear(x.detach().to("cpu", torch.float32).numpy())).to(x.device, x.dtype)

    @staticmethod
    def backward(_: object, *gradients: torch.Tensor) -> NoReturn:
        raise Error("bitfold.torch.Linear: it has no gradient; train on the output of `bitfold export`")


class _Weight(torch.Tensor):
    """It has a shape, a type and a device, and is decoded only when something computes with it."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls: type["_Weight"], stored: Stored, like: torch.Tensor) -> "_Weight":
        weight: _Weight = cls._make_wrapper_subclass(cls, stored.shape, dtype=like.dtype, device=like.device)
        weight.decode = lambda: stored.read().to(like)
        return weight

    @classmethod
    def __torch_dispatch__(cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(cls, lambda weight: weight.decode(), (args, kwargs or {}))
        return function(*args, **kwargs)


class Linear(nn.Module):
    """Stands for a compressed `nn.Linear`, bias included. It is for inference only."""

    def __init__(self, linear: _linear.Linear, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.linear = linear
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self._stored: Stored | None = None
        self.register_buffer("_empty", torch.empty(0, dtype=dtype, device="cpu"), persistent=False)
        self.register_buffer("bias", None, persistent=False)

    @property
    def weight(self) -> torch.Tensor:
        """Some models ask it for its type, and a few multiply by it themselves."""
        return self._empty if self._stored is None else _Weight(self._stored, self._empty)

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


def _is_replaceable(model: nn.Module, name: str) -> bool:
    module, parent = model.get_submodule(name), model.get_submodule(name.rpartition(".")[0])
    # These two read their children's weights, and do not call them.
    return is_linear(module) and not isinstance(parent, nn.MultiheadAttention | nn.TransformerEncoderLayer)


def _abridged(names: Iterable[str], shown: int = 5) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:shown]) + (f" and {len(ordered) - shown} more" if len(ordered) > shown else "")


def _require_fit(origin: str, tensors: dict[str, torch.Tensor], stored: dict[str, Stored]) -> None:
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
        if origin.endswith(".gguf"):
            fix += ". A GGUF has only the text model, and `bitfold export` gives that in transformers' form"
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


def _training_only(tensors: dict[str, torch.Tensor]) -> dict[str, Stored]:
    """Speech models are published without the vector that masks their input in training."""
    return {
        name: Stored(list(tensor.shape), torch.zeros(tensor.shape).clone)
        for name, tensor in tensors.items()
        if name.endswith("masked_spec_embed")
    }


def _replacement(
    checkpoint: _linear.Checkpoint, module: str, weight: Stored, bias: Stored | None, dtype: torch.dtype
) -> Linear:
    linear = Linear(_linear.Linear(checkpoint, module), dtype)
    linear._stored = weight
    linear.bias = None if bias is None else bias.read().to(dtype)
    return linear


def _values(
    tensors: dict[str, torch.Tensor], stored: dict[str, Stored], names: list[str]
) -> dict[str, torch.Tensor]:
    """Tied tensors are one object, and stay one, unless the checkpoint gives them different values."""
    sources: dict[int, Stored] = {}
    for name in sorted(stored, key=lambda name: stored[name].compressed is not None):
        sources.setdefault(id(tensors[name]), stored[name])

    shared: dict[int, torch.Tensor] = {}
    values = {}
    for name in names:
        old = tensors[name]
        if id(old) not in sources:
            continue
        if id(old) not in shared:
            shared[id(old)] = _like(old, sources[id(old)].read())
        values[name] = shared[id(old)]
        if name in stored and stored[name] is not sources[id(old)]:
            own = _like(old, stored[name].read())
            if not torch.equal(own, values[name]):
                values[name] = own
    return values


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
    contents = stored_for(model, checkpoint._layers)
    stored = {name: contents[name] for name in tensors if name in contents}
    stored = _training_only(tensors) | stored
    _require_fit(checkpoint.name, tensors, stored)
    if unused := contents.keys() - stored.keys():
        warnings.warn(f"{checkpoint.name}: the model has no place for {_abridged(unused)}", stacklevel=2)

    linears = {}
    for name, each in stored.items():
        module = name.removesuffix(".weight")
        if each.compressed and each.compressed.is_linear and _is_replaceable(model, module):
            bias = stored.get(f"{module}.bias")
            linears[module] = _replacement(
                checkpoint, each.compressed.module, each, bias, tensors[name].dtype
            )

    values = _values(tensors, stored, [name for name in tensors if name.rpartition(".")[0] not in linears])

    for name, value in (values | linears).items():
        _assign(model, name, value)
    model.eval()
    return model


def compare(
    dense: nn.Module, small: nn.Module | Name, samples: Iterable[Any], *, run: Run = call
) -> dict[str, float]:
    """How far a compressed model's outputs are from the dense one's. `small` may name a checkpoint."""
    if not isinstance(small, nn.Module):
        small = load_into(copy.deepcopy(dense), small)
    return distance(dense, small, samples, run)
