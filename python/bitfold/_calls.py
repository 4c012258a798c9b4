"""How Python calls the library: keywords become flags, and long work stays interruptible."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeAlias, TypeVar

from . import _core

Name: TypeAlias = str | os.PathLike[str]
"""A folder, a file, or a model on the Hub."""
Option: TypeAlias = Name | float | Sequence[Name] | None
Progress: TypeAlias = Callable[[str, int, int], object]
"""Is told the activity, how much of it is done, and the total."""

_Result = TypeVar("_Result")
_POLL_SECONDS = 0.1


def flags(options: Mapping[str, Option]) -> list[tuple[str, str]]:
    """True is a switch, a list repeats its option, and None and False leave it out."""
    spelled = []
    for keyword, option in options.items():
        for value in option if isinstance(option, list | tuple) else [option]:
            if value is not None and value is not False:
                text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
                spelled.append(("--" + keyword.replace("_", "-"), "" if value is True else text))
    return spelled


def interruptibly(work: Callable[[_core.Watcher], _Result], progress: Progress | None = None) -> _Result:
    """Python handles signals only while it runs Python, so the work has another thread and this one waits."""
    watcher = _core.Watcher()
    with ThreadPoolExecutor(1, "bitfold") as executor:
        try:
            future = executor.submit(work, watcher)
            while not wait([future], _POLL_SECONDS).done:
                if progress and (report := watcher.take_report()):
                    progress(report.activity, report.done, report.total)
        except BaseException:
            watcher.cancel()  # leaving the executor then waits for partial files to be removed
            raise
    for message in watcher.take_warnings():
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return future.result()
