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
from ._shrinkage import shrunk

Run = Callable[[nn.Module, Any], Any]

_EVEN_SHARE = 0.5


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
        # Of the even samples and of the odd ones.
        self.grams: dict[int, torch.Tensor] = {}
        self.half = 0
        self.tokens = 0
        self.peaks: list[tuple[float, float]] = []
        self.leverage = 0.0
        # For each call in this sample: its input, and a zero that was added to its output.
        self.calls: list[tuple[torch.Tensor, torch.Tensor]] = []

    def __call__(self, _module: nn.Module, inputs: tuple[torch.Tensor, ...], y: torch.Tensor) -> torch.Tensor:
        if not inputs or y.numel() == 0:
            return y
        x = _rows(inputs[0])
        self.peaks.append((float(x.abs().max()), float(y.detach().abs().max())))
        if not torch.is_grad_enabled():
            self.add(x, None)
            return y
        zero = torch.zeros((), dtype=y.dtype, device=y.device, requires_grad=True).expand_as(y)
        self.calls.append((x.clone(), zero))  # the model may change its own in place
        return y + zero

    def add(self, x: torch.Tensor, gradient: torch.Tensor | None) -> None:
        """Tokens count by their effect on the output. A classifier reads one token in hundreds."""
        self.tokens += len(x)
        effects = _rows(gradient).square().sum(1) if gradient is not None else torch.zeros(len(x))
        if 0 < effects.sum() < torch.inf:
            self.leverage += float(effects @ x.square().sum(1))
            x = x * (_EVEN_SHARE + (1 - _EVEN_SHARE) * effects / effects.mean()).sqrt()[:, None]
        self.grams[self.half] = self.grams.get(self.half, 0) + x.T @ x

    def tensors(self, with_sensitivity: bool) -> dict[str, torch.Tensor]:
        """Uses the sums up, so that memory never holds them and all of the results."""
        gram, share_left = shrunk([self.grams.pop(half) for half in list(self.grams)])
        inputs, outputs = torch.tensor(self.peaks).T
        parts = {
            "hessian": gram.cpu() / self.tokens,
            "tokens": torch.tensor(float(self.tokens)),
            "input_peaks": inputs.contiguous(),
            "output_peaks": outputs.contiguous(),
        }
        if with_sensitivity:
            parts["sensitivity"] = torch.tensor(self.leverage * self.mean_square_weight * share_left)
        return parts


def _add_calls(probes: Iterable[_Probe], output: torch.Tensor | None, random: torch.Generator) -> None:
    """One random projection's gradient estimates the whole Jacobian's square, as in Hutchinson's trace."""
    calls = [(probe, x, zero) for probe in probes for x, zero in probe.calls]
    gradients = [None] * len(calls)
    if calls and output is not None and output.requires_grad:
        signs = (2 * torch.randint(2, output.shape, generator=random) - 1).to(output.device)
        projection = (output.float() * signs).sum() / output.detach().float().norm().clamp(min=1e-20)
        gradients = torch.autograd.grad(projection, [zero for _, _, zero in calls], allow_unused=True)
    for (probe, x, _), gradient in zip(calls, gradients, strict=True):
        probe.add(x, gradient)
        probe.calls.clear()


def calibrate(
    model: nn.Module, samples: Iterable[Any], path: Name, *, run: Run = call, sensitivities: bool = True
) -> None:
    """Runs the dense `model` on each sample, and writes to `path` what `compress(statistics=path)` needs.

    `sensitivities` favours the tokens and modules that matter most, for a backward pass a sample.
    """
    from safetensors.torch import save_file

    probes = {name: _Probe(module) for name, module in model.named_modules() if is_linear(module)}
    random = torch.Generator().manual_seed(0)
    with ExitStack() as stack, torch.set_grad_enabled(sensitivities):
        _evaluating(model, stack)
        for name, probe in probes.items():
            stack.enter_context(model.get_submodule(name).register_forward_hook(probe))
        for index, sample in enumerate(samples):
            for probe in probes.values():
                probe.half = index % 2
            _add_calls(probes.values(), _output_of(run(model, sample)), random)

    reached = {name: probe for name, probe in probes.items() if probe.tokens > 0}
    if not reached:
        raise UsageError("samples: none of them reached a Linear; give at least one, and the dense model")
    for name, probe in reached.items():
        if not all(gram.isfinite().all() for gram in probe.grams.values()):
            raise Error(f"{name}: its inputs are not finite; check the samples, or use float32")
    has_gradients = any(probe.leverage > 0 for probe in reached.values())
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
