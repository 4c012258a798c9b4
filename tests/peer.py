"""llama.cpp as an oracle, through its bindings. `make interop` builds it."""

import contextlib
import ctypes
import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from oracle import ROOT, text_ids
from transformers import AutoTokenizer

PEER = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "bitfold" / "peer"
# Files of llama.cpp's own tests: real vocabularies, texts, and the ids that transformers gives them.
VOCABULARIES = PEER / "vendor/llama.cpp/models"


@functools.cache
def bindings():
    os.environ["LLAMA_CPP_LIB_PATH"] = str(PEER / "build/bin")
    sys.path += [str(PEER), str(PEER / "site")]
    import llama_cpp

    llama_cpp.llama_backend_init()
    return llama_cpp


def quantize(source, output, file_type, *, pure=False, importance=None):
    """`importance` maps each matrix's name to a weight for each of its columns."""
    llama = bindings()
    settings = llama.llama_model_quantize_default_params()
    settings.ftype, settings.pure = file_type, pure
    if importance:
        entry = llama.llama_model_imatrix_data
        floats = ctypes.POINTER(ctypes.c_float)
        entries = [
            entry(name.encode(), row.ctypes.data_as(floats), len(row)) for name, row in importance.items()
        ]
        settings.imatrix = (entry * (len(entries) + 1))(*entries)
    assert llama.llama_model_quantize(bytes(source), bytes(output), ctypes.byref(settings)) == 0


CONVERT = """
import sys
from pathlib import Path
from conversion import get_model_class
from conversion.base import ModelBase, ModelType, get_model_architecture, gguf

def no_vocabulary(model):
    model.gguf_writer.add_tokenizer_model("none")
    model.gguf_writer.add_vocab_size(model.hparams["vocab_size"])

for source, output in zip(map(Path, sys.argv[1::2]), map(Path, sys.argv[2::2])):
    name = get_model_architecture(ModelBase.load_hparams(source, False), ModelType.TEXT)
    model = get_model_class(name)
    if not (source / "tokenizer_config.json").exists():
        model.set_vocab, model.no_mtp = no_vocabulary, True
    model(source, gguf.LlamaFileType.ALL_F32, output).write()
"""


def convert(outputs):
    """Runs llama.cpp's converter on each folder. It has its own `gguf` package, and so its own process."""
    root = PEER / "vendor/llama.cpp"
    paths = [str(path) for pair in outputs.items() for path in pair]
    environment = os.environ | {"PYTHONPATH": f"{root}:{root / 'gguf-py'}"}
    result = subprocess.run(
        [sys.executable, "-c", CONVERT, *paths], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-500:]


@contextlib.contextmanager
def loaded(path, **settings):
    model = bindings().Llama(str(path), verbose=False, **settings)
    with contextlib.closing(model):
        yield model


def logits(path, ids):
    """With no tokenizer needed, and with nothing rounded that need not be."""
    llama = bindings()
    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    assert model, f"llama.cpp does not load {path}"
    settings = llama.llama_context_default_params()
    settings.n_ctx = settings.n_batch = len(ids)
    settings.n_threads = settings.n_threads_batch = 2
    settings.type_k = settings.type_v = llama.GGML_TYPE_F32
    settings.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
    context = llama.llama_init_from_model(model, settings)
    batch = llama.llama_batch_init(len(ids), 0, 1)
    batch.n_tokens = len(ids)
    for i, token in enumerate(ids):
        batch.token[i], batch.pos[i], batch.n_seq_id[i], batch.logits[i] = int(token), i, 1, True
        batch.seq_id[i][0] = 0
    assert llama.llama_decode(context, batch) == 0
    shape = (len(ids), llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model)))
    result = torch.tensor(np.ctypeslib.as_array(llama.llama_get_logits(context), shape))
    llama.llama_batch_free(batch)
    llama.llama_free(context)
    llama.llama_model_free(model)
    return result


def kl_between(reference, other):
    expected = reference.log_softmax(-1)
    return float((expected.exp() * (expected - other.log_softmax(-1))).sum(-1).mean())


def assert_runs_real_model(bitfold, forward, source, shared, path):
    """Writes the model to `path`, and has llama.cpp tokenize, render a chat and predict with it."""
    bitfold("compress", source, path, "--effort", "none")
    text = shared / "text/wikitext2-test.txt"
    ids = text_ids(source, text, 20_000)
    chat = [{"role": "user", "content": "Où est 東京?\n"}, {"role": "assistant", "content": "In Japan."}]
    with loaded(path, vocab_only=True) as model:
        assert model.tokenize(text.read_text()[:400_000].encode())[: len(ids)] == ids
        formatter = bindings().llama_chat_format.Jinja2ChatFormatter(
            model.metadata["tokenizer.chat_template"], "", ""
        )
        rendered = model.tokenize(formatter(messages=chat).prompt.encode(), special=True)
        tokenizer = AutoTokenizer.from_pretrained(source)
        assert rendered == tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        assert model.token_eos() == tokenizer.eos_token_id
        assert model.metadata["general.license"] == "apache-2.0"

    bitfold("eval", path, "--reference", source, "--text", ROOT / "LICENSE", "--max-tokens", 64)
    reference, ours, theirs = forward(source, ids[:512]), forward(path, ids[:512]), logits(path, ids[:512])
    loss = kl_between(reference, ours)
    # Against K blocks, llama.cpp rounds 256 activations at once, and may by chance land nearer the source.
    assert kl_between(reference, theirs) < max(1.05 * loss, loss + 0.003)
    assert kl_between(ours, theirs) < loss / 3

    size = path.stat().st_size / 1e6
    peak, _ = bitfold.peak_megabytes("run", path, "-p", "Once upon a time", "-n", 16)
    assert peak < size + max(60, size / 10)
