"""A running `bitfold serve`, and tiny models for it."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

import openai
import torch
from prometheus_client.parser import text_string_to_metric_families
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, LlamaModel, PreTrainedTokenizerFast

MODEL = "org/tiny"
END = 256
TEMPLATE = (
    "{% if shout %}!{% endif %}{{ reasoning_effort }}{% for m in messages %}"
    "{% if m.content == 'refuse' %}{{ raise_exception('no refusing') }}{% endif %}"
    "{{ m.role }}: {{ m.content }}</s>{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


@torch.no_grad()
def save_tiny_model(folder, *, bare=False, template=TEMPLATE, special_tokens=()):
    """One token a byte, so that its random text splits characters, then </s>. Returns both halves."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>", chat_template=template)
    tokenizer.add_tokens(list(special_tokens), special_tokens=True)
    tokenizer.save_pretrained(folder)

    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = LlamaConfig(
        **sizes, vocab_size=len(tokenizer), max_position_embeddings=1 << 20, eos_token_id=END
    )
    torch.manual_seed(0)
    model = (LlamaModel if bare else LlamaForCausalLM)(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.add_(0.2 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    return model, tokenizer


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Server:
    def __init__(self, process):
        self.process = process
        self.url = json.loads(process.stdout.readline())["url"]
        self.address = (urlsplit(self.url).hostname, urlsplit(self.url).port)
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="unused", max_retries=0, timeout=120)

    def complete(self, prompt="Hello", **parameters):
        return self.client.completions.create(model=MODEL, prompt=prompt, **parameters)

    def chat(self, content="Hello", **parameters):
        parameters.setdefault("messages", [{"role": "user", "content": content}])
        return self.client.chat.completions.create(model=MODEL, **parameters)

    def request(self, method, path, body=None):
        with contextlib.closing(http.client.HTTPConnection(*self.address, timeout=120)) as connection:
            connection.request(method, path, body)
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def connect(self):
        return socket.create_connection(self.address, timeout=120)

    def load(self):
        """The requests in hand, and the busy slots."""
        status, health = self.request("GET", "/health")
        assert (status, health["status"]) == (200, "ok")
        return health["requests"], health["busy_slots"]

    def metrics(self):
        with urlopen(f"{self.url}/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
            return {
                sample.name.removeprefix("bitfold_"): sample.value
                for each in families
                for sample in each.samples
            }

    def resident_bytes(self):
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")


@contextlib.contextmanager
def serving(bitfold, model, *options, name=MODEL, **environment):
    command = [bitfold.path, "serve", model, "--port", 0, "--json", *options]
    command += ["--name", name] if name else []
    with subprocess.Popen(map(str, command), stdout=subprocess.PIPE, env=os.environ | environment) as process:
        try:
            server = Server(process)
            with server.client:
                yield server
            if process.poll() is None:
                process.terminate()
                assert process.wait(120) == 0
        finally:
            process.kill()
