"""Error feedback hides error where the Hessian says that no input goes, and few samples mislead it."""

import torch

_SHRINKAGES = (0.0, 0.1, 0.3, 1.0, 3.0)
_DAMPING = 0.04  # which the sweep adds


def _towards_diagonal(gram: torch.Tensor, amount: float) -> torch.Tensor:
    """An input that these samples leave idle may be a typical one for others."""
    energies = gram.diagonal()
    return gram + torch.diag(amount * (energies + energies.median().clamp(min=1e-3 * energies.mean())))


def _share_left(fitted: torch.Tensor, actual: torch.Tensor) -> float:
    """Of plain rounding's loss on the inputs of `actual`, after feedback that goes by `fitted`."""
    order = fitted.diagonal().argsort()
    factor, failure = torch.linalg.cholesky_ex(fitted[order][:, order])
    if failure or not actual.trace() > 0:
        return 1.0
    identity = torch.eye(len(order), device=factor.device)
    errors = torch.linalg.solve_triangular(factor / factor.diagonal(), identity, upper=False)
    return float(((errors @ actual[order][:, order]) * errors).sum() / actual.trace())


def shrunk(halves: list[torch.Tensor]) -> tuple[torch.Tensor, float]:
    """Their sum, shrunk as far as lets the first best foretell the last; and the share of loss left."""
    best, least = 0.0, torch.inf
    for amount in _SHRINKAGES:
        share = _share_left(_towards_diagonal(halves[0], amount + _DAMPING), halves[-1])
        if share >= least:
            break
        best, least = amount, share
    return _towards_diagonal(sum(halves[1:], halves[0]), best), least
