import os
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._calls import Name, Option, flags, interruptibly
from ._errors import UsageError


class Checkpoint:
    """An opened checkpoint, whose Linears share one set of threads. Keywords are those of `Model`."""

    def __init__(self, name: Name, **options: Option) -> None:
        self.name = os.fspath(name)
        self._layers = interruptibly(partial(_core.open_layers, self.name, flags(options)))


class Linear:
    """One module of a checkpoint, with its bias. The weights stay compressed."""

    def __init__(self, checkpoint: Checkpoint | Name, module: str, **options: Option) -> None:
        if not isinstance(checkpoint, Checkpoint):
            checkpoint = Checkpoint(checkpoint, **options)
        elif options:
            raise UsageError(
                f"{', '.join(options)}: the checkpoint is already open; give these to Checkpoint"
            )
        self._layer = checkpoint._layers.layer(module)
        self.module = module
        self.in_features = self._layer.in_features
        self.out_features = self._layer.out_features

    def __call__(self, x: ArrayLike) -> NDArray[np.float32]:
        """From [..., in_features] to [..., out_features]."""
        inputs = np.require(x, np.float32, ["C", "A"])
        if inputs.shape[-1:] != (self.in_features,):
            raise UsageError(
                f"{self.module}: the input has shape {list(inputs.shape)}; "
                f"make its last axis {self.in_features} long"
            )
        outputs = np.empty((*inputs.shape[:-1], self.out_features), np.float32)
        self._layer.apply(inputs, outputs)
        return outputs
