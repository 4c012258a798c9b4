"""Compresses Hugging Face checkpoints, and runs them. `bitfold.torch` serves any torch model."""

from importlib import import_module
from types import ModuleType

from . import _core
from ._errors import Error, UsageError
from ._jobs import compress, evaluate, inspect, verify
from ._linear import Checkpoint, Linear
from ._model import Model

__all__ = [
    "Checkpoint",
    "Error",
    "Linear",
    "Model",
    "UsageError",
    "compress",
    "evaluate",
    "inspect",
    "verify",
]
__version__ = _core.version()


def __getattr__(name: str) -> ModuleType:
    if name == "torch":  # optional, and slow to import
        return import_module(".torch", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
