import json
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, SupportsIndex, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._calls import Name, Option, Progress, flags, interruptibly
from ._errors import Error

Prompt: TypeAlias = str | Iterable[SupportsIndex] | Iterable[Mapping[str, Any]]
"""Plain text, token ids, or chat messages."""
Object: TypeAlias = Mapping[str, Any]


def _ids(tokens: Iterable[SupportsIndex]) -> list[int]:
    ids = [operator.index(token) for token in tokens]
    for token in ids:
        if token.bit_length() > 31:
            raise Error(f"the prompt: token id {token} is out of range; use ids from the model's tokenizer")
    return ids


def _json(value: object) -> Option:
    """A string is JSON already, or a file's name."""
    if value is None or isinstance(value, str | os.PathLike):
        return value
    return json.dumps(value, default=list)


def _pieces(generation: _core.Generation) -> Iterator[str]:
    piece = interruptibly(generation.next)  # this one runs the whole prompt
    unwatched = _core.Watcher()
    while piece is not None:
        yield piece
        piece = generation.next(unwatched)


class Model:
    """A language model, dense or compressed. Calls from several threads take turns.

    Keywords are `threads`, `isa`, `device`, `exact`, `activation_bits`, `cache_type`, `cache_size`,
    `no_prefix_cache` and `draft`.
    """

    def __init__(self, name: Name, *, progress: Progress | None = None, **options: Option) -> None:
        if isinstance(size := options.get("cache_size"), int):
            options["cache_size"] = f"{size}B"
        self._model = interruptibly(partial(_core.open_model, os.fspath(name), flags(options)), progress)

    @property
    def context(self) -> int:
        """The most tokens that a text may have."""
        return self._model.context

    def tokenize(self, prompt: Prompt, *, special_tokens_in_messages: bool = False) -> list[int]:
        """Text gets its special tokens, and messages go through the chat template.

        A special token that a message spells stays text, unless `special_tokens_in_messages` is set.
        """
        if isinstance(prompt, str):
            return self._model.encode(prompt)
        items = list(prompt)
        if items and isinstance(items[0], Mapping):
            options = flags({"special_tokens_in_messages": special_tokens_in_messages})
            return self._model.encode_chat(json.dumps(items), options)
        return _ids(cast(list[SupportsIndex], items))

    def detokenize(self, tokens: Iterable[SupportsIndex]) -> str:
        """Special tokens give no text."""
        return self._model.decode(_ids(tokens))

    def stream(
        self,
        prompt: Prompt,
        max_tokens: int | None = None,
        *,
        json_schema: Object | Name | None = None,
        **sampling: float | None,
    ) -> Iterator[str]:
        """The answer, piece by piece. It is computed only as far as it is read.

        Keywords are `temperature`, `top_k`, `top_p`, `min_p`, `repetition_penalty`, `seed` and
        `ignore_generation_config`. Defaults are those of `bitfold run`.
        """
        options = flags({"max_tokens": max_tokens, "json_schema": _json(json_schema), **sampling})
        return _pieces(self._model.generate(self.tokenize(prompt), options))

    def generate(
        self,
        prompt: Prompt,
        max_tokens: int | None = None,
        *,
        json_schema: Object | Name | None = None,
        **sampling: float | None,
    ) -> str:
        """All that `stream` gives."""
        return "".join(self.stream(prompt, max_tokens, json_schema=json_schema, **sampling))

    def chat(
        self,
        messages: Iterable[Object],
        max_tokens: int | None = None,
        *,
        tools: Iterable[Object] | Name | None = None,
        tool_choice: str | Object | None = None,
        json_schema: Object | Name | None = None,
        variables: Object | None = None,
        **sampling: float | None,
    ) -> dict[str, Any]:
        """The assistant's message, with any `reasoning_content` and `tool_calls`, as in OpenAI's API.

        `tool_choice` is "auto", "none", "required" or a tool's name. `variables` go to the chat template.
        """
        rules: dict[str, Option] = {
            "tools": _json(tools),
            "tool_choice": tool_choice["function"]["name"]
            if isinstance(tool_choice, Mapping)
            else tool_choice,
            "json_schema": _json(json_schema),
            "var": [f"{name}={json.dumps(value)}" for name, value in (variables or {}).items()],
        }
        generation = self._model.chat(
            json.dumps(list(messages)), flags({"max_tokens": max_tokens, **rules, **sampling})
        )

        def finish(watcher: _core.Watcher) -> None:
            while generation.next(watcher) is not None:
                pass

        interruptibly(finish)
        return cast(dict[str, Any], json.loads(generation.message()))

    def forward(self, prompt: Prompt) -> NDArray[np.float32]:
        """Logits as [tokens, vocabulary], or the hidden states of a model with no head."""
        outputs = interruptibly(partial(self._model.forward, self.tokenize(prompt)))
        return outputs.reshape(-1, self._model.output_width)
