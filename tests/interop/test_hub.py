"""The cache that bitfold and huggingface_hub share, behind a mirror with and without the tree listing."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

NAME = "org/tiny"
COMMIT = "c" * 40


def git_sha1(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Mirror(BaseHTTPRequestHandler):
    def answer(self):
        files, route = self.server.files, self.path.split("?")[0]
        if route.startswith(f"/api/models/{NAME}/revision/"):
            return json.dumps({"sha": COMMIT, "siblings": [{"rfilename": path} for path in files]}).encode()
        if route.startswith(f"/api/models/{NAME}/tree/") and self.server.has_tree:
            tree = [
                {"type": "file", "path": path, "oid": git_sha1(data), "size": len(data)}
                for path, data in files.items()
            ]
            return json.dumps(tree).encode()
        return files.get(route.split("/", 5)[-1]) if route.startswith(f"/{NAME}/resolve/") else None

    def do_HEAD(self):
        body = self.answer()
        self.send_response(404 if body is None else 200)
        body = body or b""
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{git_sha1(body)}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return body

    def do_GET(self):
        self.server.downloads.append(self.path.rsplit("/", 1)[-1])
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=64, **sizes))


@pytest.fixture(params=[True, False], ids=["tree", "no-tree"])
def mirror(request, model, tmp_path, monkeypatch):
    model.save_pretrained(tmp_path / "published")
    files = {path.name: path.read_bytes() for path in (tmp_path / "published").iterdir()}
    files |= {"pytorch_model.bin": b"pickle", "onnx/model.onnx": b"graph"}
    sums = "".join(f"{hashlib.sha256(data).hexdigest()}  {path}\n" for path, data in files.items())
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.files, server.has_tree, server.downloads = (
            files | {"SHA256SUMS": sums.encode()},
            request.param,
            [],
        )
        server.url, server.cache = f"http://127.0.0.1:{server.server_port}", tmp_path / "cache"
        settings = {
            "HF_ENDPOINT": server.url,
            "HF_HUB_CACHE": server.cache,
            "HF_HUB_OFFLINE": 0,
            "no_proxy": "127.0.0.1",
        }
        for name, value in (settings | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": 1}).items():
            monkeypatch.setenv(name, str(value))
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_hugging_face_loads_offline_what_bitfold_fetched(bitfold, mirror, model):
    bitfold("inspect", NAME)
    bitfold("verify", NAME)
    assert not {"pytorch_model.bin", "model.onnx"} & set(mirror.downloads)

    offline = {"cache_dir": mirror.cache, "local_files_only": True}
    assert snapshot_download(NAME, **offline).endswith(COMMIT)
    assert torch.equal(
        AutoModelForCausalLM.from_pretrained(NAME, **offline).lm_head.weight, model.lm_head.weight
    )
    assert not scan_cache_dir(mirror.cache).warnings


def test_bitfold_uses_what_hugging_face_fetched(bitfold, mirror):
    for file in ("config.json", "model.safetensors"):
        hf_hub_download(NAME, file, endpoint=mirror.url, cache_dir=mirror.cache, token=False)
    bitfold("verify", NAME)
    assert mirror.downloads.count("model.safetensors") == 1
