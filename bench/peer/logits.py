"""llama.cpp's logits at every token of a window, which needs llama-cpp-python's bindings on PYTHONPATH.

llama-perplexity scores only the second half of each window, so its figure cannot be set beside ours.
"""

import logging
from collections.abc import Iterator

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray


def logits_of(path: str, windows: list[list[int]], threads: int) -> Iterator[NDArray[np.float32]]:
    """Each is valid until the next."""
    logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(path.encode(), llama.llama_model_default_params())
    settings = llama.llama_context_default_params()
    settings.n_ctx = settings.n_batch = max(map(len, windows))
    settings.n_threads = settings.n_threads_batch = threads
    context = llama.llama_init_from_model(model, settings)
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
    for window in windows:
        llama.llama_memory_clear(llama.llama_get_memory(context), True)
        batch = llama.llama_batch_init(len(window), 0, 1)
        batch.n_tokens = len(window)
        for i, token in enumerate(window):
            batch.token[i], batch.pos[i], batch.n_seq_id[i], batch.logits[i] = token, i, 1, True
            batch.seq_id[i][0] = 0
        if llama.llama_decode(context, batch) != 0:
            raise RuntimeError("llama_decode failed")
        llama.llama_batch_free(batch)
        yield np.ctypeslib.as_array(llama.llama_get_logits(context), (len(window), vocabulary))
    llama.llama_free(context)
    llama.llama_model_free(model)
