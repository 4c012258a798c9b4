"""The commands of the same names. Each returns what its command prints with `--json`."""

import json
import os
from functools import partial
from typing import Any

from . import _core
from ._calls import Name, Option, Progress, flags, interruptibly


def _parsed(text: str) -> dict[str, Any]:
    return dict(json.loads(text))


def compress(
    source: Name, out: Name, method: str | None = None, *, progress: Progress | None = None, **options: Option
) -> dict[str, Any]:
    """Writes a compressed checkpoint to `out`, which appears only when it is whole.

    `method` is as in "quanto:qint4". Other keywords are the command's options, such as `like` or `force`.
    """
    work = partial(_core.compress, os.fspath(source), os.fspath(out), flags({"method": method, **options}))
    return _parsed(interruptibly(work, progress))


def inspect(path: Name) -> dict[str, Any]:
    """Describes a checkpoint or a bare manifest."""
    return _parsed(interruptibly(partial(_core.inspect, os.fspath(path))))


def verify(
    path: Name, source: Name | None = None, *, progress: Progress | None = None, **options: Option
) -> dict[str, Any]:
    """Checks a checkpoint. Its faults are returned under "problems", and not raised."""
    work = partial(_core.verify, os.fspath(path), flags({"source": source, **options}))
    return _parsed(interruptibly(work, progress))


def evaluate(
    model: Name,
    text: Name | None = None,
    reference: Name | None = None,
    *,
    progress: Progress | None = None,
    **options: Option,
) -> dict[str, Any]:
    """Measures perplexity on the file `text` or our own, and the distance from a `reference` model."""
    work = partial(
        _core.evaluate, os.fspath(model), os.fspath(text or ""), flags({"reference": reference, **options})
    )
    return _parsed(interruptibly(work, progress))
