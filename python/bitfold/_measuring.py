"""Calibrates and scores any torch model, on the user's own inputs."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from ._calls import Name
from ._errors import Error, UsageError

Run = Callable[[nn.Module, Any], Any]

_DAMPING = 0.04


def is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D"


def call(model: nn.Module, sample: Any) -> Any:
    """A mapping is taken as keywords, and a tuple as several arguments."""
    if isinstance(sample, Mapping):
        return model(**sample)
    return model(*sample) if isinstance(sample, tuple) else model(sample)


def _output_of(result: Any) -> torch.Tensor | None:
    """The first tensor of floats that is more than a loss."""
    tensors = (leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor))
    return next((tensor for tensor in tensors if tensor.is_floating_point() and tensor.ndim > 0), None)


def _evaluating(model: nn.Module, stack: ExitStack) -> None:
    for module in model.modules():
        stack.callback(setattr, module, "training", module.training)
    model.eval()


def _rows(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().reshape(-1, tensor.shape[-1]).float()


class _Probe:
    """Sums up one Linear's inputs, and how much the model's output hangs on its outputs."""

    def __init__(self, module: nn.Module) -> None:
        self.mean_square_weight = float(module.get_parameter("weight").detach().float().square().mean())
        self.gram: torch.Tensor | float = 0.0
        self.tokens = 0
        self.peaks: list[tuple[float, float]] = []
        self.leverage = 0.0
        # For each call in this sample: a zero that was added to the output, and each input's squared length.
        self.calls: list[tuple[torch.Tensor, torch.Tensor]] = []

    def __call__(self, _module: nn.Module, inputs: tuple[torch.Tensor, ...], y: torch.Tensor) -> torch.Tensor:
        if not inputs or y.numel() == 0:
            return y
        x = _rows(inputs[0])
        self.gram = self.gram + x.T @ x
        self.tokens += len(x)
        self.peaks.append((float(x.abs().max()), float(y.detach().abs().max())))
        if not torch.is_grad_enabled():
            return y
        zero = torch.zeros((), dtype=y.dtype, device=y.device, requires_grad=True).expand_as(y)
        self.calls.append((zero, x.square().sum(1)))
        return y + zero

    def tensors(self, with_sensitivity: bool) -> dict[str, torch.Tensor]:
        hessian = torch.as_tensor(self.gram).cpu() / self.tokens
        inputs, outputs = torch.tensor(self.peaks).T
        parts = {
            "hessian": hessian,
            "tokens": torch.tensor(float(self.tokens)),
            "input_peaks": inputs.contiguous(),
            "output_peaks": outputs.contiguous(),
        }
        if with_sensitivity:
            cost = self.leverage * self.mean_square_weight * _share_left_by_feedback(hessian)
            parts["sensitivity"] = torch.tensor(cost)
        return parts


def _share_left_by_feedback(hessian: torch.Tensor) -> float:
    """Feedback pays only for the part of each input that the ones after it do not predict."""
    energies = hessian.diagonal().double()
    if not energies.sum() > 0:
        return 1.0
    order = energies.argsort()
    damped = hessian.double() + torch.diag(_DAMPING * energies.clamp(min=float(energies.mean()) * 1e-3))
    factor = torch.linalg.cholesky_ex(damped[order][:, order]).L
    return float(factor.diagonal().square().sum() / energies.sum())


def _add_leverages(probes: Iterable[_Probe], output: torch.Tensor, random: torch.Generator) -> None:
    """One random projection's gradient estimates the whole Jacobian's square, as in Hutchinson's trace."""
    calls = [(probe, zero, lengths) for probe in probes for zero, lengths in probe.calls]
    signs = (2 * torch.randint(2, output.shape, generator=random) - 1).to(output.device)
    projection = (output.float() * signs).sum() / output.detach().float().norm().clamp(min=1e-20)
    gradients = torch.autograd.grad(projection, [zero for _, zero, _ in calls], allow_unused=True)
    for (probe, _, lengths), gradient in zip(calls, gradients, strict=True):
        if gradient is not None:
            probe.leverage += float(_rows(gradient).square().sum(1) @ lengths)


def calibrate(
    model: nn.Module, samples: Iterable[Any], path: Name, *, run: Run = call, sensitivities: bool = True
) -> None:
    """Runs the dense `model` on each sample, and writes to `path` what `compress(statistics=path)` needs.

    `sensitivities` lets a budget favour the modules that matter, and costs a backward pass for each sample.
    """
    from safetensors.torch import save_file

    probes = {name: _Probe(module) for name, module in model.named_modules() if is_linear(module)}
    random = torch.Generator().manual_seed(0)
    has_gradients = False
    with ExitStack() as stack, torch.set_grad_enabled(sensitivities):
        _evaluating(model, stack)
        for name, probe in probes.items():
            stack.enter_context(model.get_submodule(name).register_forward_hook(probe))
        for sample in samples:
            output = _output_of(run(model, sample))
            if output is not None and output.requires_grad and any(probe.calls for probe in probes.values()):
                _add_leverages(probes.values(), output, random)
                has_gradients = True
            for probe in probes.values():
                probe.calls.clear()

    reached = {name: probe for name, probe in probes.items() if probe.tokens > 0}
    if not reached:
        raise UsageError("samples: none of them reached a Linear; give at least one, and the dense model")
    if broken := [
        name for name, probe in reached.items() if not torch.as_tensor(probe.gram).isfinite().all()
    ]:
        raise Error(
            f"{broken[0]}: its inputs are NaN or infinite; check the samples, or run the model in float32"
        )
    tensors = {
        f"{name}.{part}": tensor
        for name, probe in reached.items()
        for part, tensor in probe.tensors(has_gradients).items()
    }
    save_file(tensors, os.fspath(path))


def distance(dense: nn.Module, small: nn.Module, samples: Iterable[Any], run: Run) -> dict[str, float]:
    errors, cosines = [], []
    with ExitStack() as stack, torch.no_grad():
        _evaluating(dense, stack)
        _evaluating(small, stack)
        for sample in samples:
            outputs = []
            for model in (dense, small):
                with torch.random.fork_rng():  # so that both draw the same noise
                    outputs.append(_output_of(run(model, sample)))
            expected, actual = outputs
            if expected is None or actual is None or expected.shape != actual.shape:
                raise UsageError(
                    "run: the two models give no floats of one shape; return a tensor to compare"
                )
            errors.append(
                float((_rows(actual) - _rows(expected)).square().sum() / _rows(expected).square().sum())
            )
            cosines.append(torch.cosine_similarity(_rows(actual), _rows(expected)).cpu())
    if not errors:
        raise UsageError("samples: there are none; give at least one")
    return {
        "relative_error": (sum(errors) / len(errors)) ** 0.5,
        "cosine": float(torch.cat(cosines).mean()),
        "worst_cosine": float(torch.cat(cosines).min()),
    }
