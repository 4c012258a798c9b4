"""Broken and hostile files get exit status 1, and a message with the file, the cause and the fix."""

import json
import math
import os
import re

import numpy as np
import pytest
from tiny import Tiny, write_header

UP = "model.layers.1.mlp.up_proj.weight"
INDEX = "model.safetensors.index.json"
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
COMPRESS, RUN = "compress", "run"
CASES = {}


def case(file, cause, commands=(COMPRESS, RUN)):
    """Registers a function that spoils a sound model."""

    def register(spoil):
        CASES[spoil.__name__] = (spoil, file, cause, commands)
        return spoil

    return register


def header_case(name, cause, **entry):
    CASES[name] = (
        lambda tiny: tiny.save(edit=lambda header: header[UP].update(entry)),
        "model.safetensors",
        cause,
        (COMPRESS, RUN),
    )


def config_case(name, file, cause, commands=(RUN,), **members):
    CASES[name] = (lambda tiny: tiny.write("config.json", tiny.config | members), file, cause, commands)


def text_case(name, file, cause, make_text, commands=(COMPRESS, RUN)):
    CASES[name] = (lambda tiny: (tiny.folder / file).write_text(make_text()), file, cause, commands)


text_case("lfs_weights", "model.safetensors", "git lfs pull", lambda: LFS_POINTER)
text_case("lfs_tokenizer", "tokenizer.json", "git lfs pull", lambda: LFS_POINTER, (RUN,))
text_case("web_page", "model.safetensors", "not a safetensors file", lambda: "<!DOCTYPE html><html>")
text_case("deep_nesting", "config.json", "nested", lambda: "[" * 10**6)
text_case("many_values", "config.json", "values", lambda: "[" + "0," * 30_000_000 + "0]")
header_case("overlap", "overlaps", data_offsets=[4, 4 + 4 * 76 * 52])
header_case("offsets_overflow", "2^63", data_offsets=[2**64 - 8, 4 * 76 * 52 - 8])
header_case("offsets_backwards", "offsets", data_offsets=[4 * 76 * 52, 0])
header_case("huge_shape", "impossibly large", shape=[2**40, 2**40])
header_case("huge_empty_shape", "impossibly large", shape=[2**40, 0], data_offsets=[0, 0])
header_case("many_axes", "impossibly large", shape=[76, 52] + [1] * 10**5)
header_case("negative_shape", "zero or more", shape=[-76, -52])
config_case("huge_layers", "config.json", "num_hidden_layers", num_hidden_layers=10**12)
config_case("huge_width", "model.safetensors", "shape", intermediate_size=2**20)
config_case("foreign_method", "", "awq", (COMPRESS, RUN), quantization_config={"quant_method": "awq"})
config_case("escape_codes", "config.json", "\\x1b]0;", model_type="\x1b]0;owned\x07\x9b2J")


@case("model-00002-of-00002.safetensors", "cut short")
def truncated_shard(tiny):
    os.truncate(tiny.shard()[1], 5000)


@case("model-00002-of-00002.safetensors", "missing")
def missing_shard(tiny):
    tiny.shard()[1].unlink()


@case("model-00001-of-00002.safetensors", "missing")
def missing_shard_and_index(tiny):
    tiny.shard()[0].unlink()
    (tiny.folder / INDEX).unlink()


@case(INDEX, "outside the folder")
def shard_outside(tiny):
    tiny.weights.rename(tiny.folder.parent / "other.safetensors")
    tiny.write(INDEX, {"weight_map": {UP: "../other.safetensors"}})


@case(INDEX, "from 1 to")
def empty_index(tiny):
    tiny.weights.unlink()
    tiny.write(INDEX, {"weight_map": {}})


@case("", f"{UP} is missing")
def missing_tensor(tiny):
    del tiny.tensors[UP]
    tiny.save()


@case("model.safetensors", f"{UP} has shape [52, 76]")
def misshapen_tensor(tiny):
    tiny.tensors[UP] = tiny.tensors[UP].T
    tiny.save()


@case("", "NaN")
def nan_weight(tiny):
    tiny.tensors[UP][5, 5] = math.nan
    tiny.save()


@case("", "infinit")
def infinite_norm(tiny):
    tiny.tensors["model.norm.weight"][5] = math.inf
    tiny.save()


@case("", "NaN")
def nan_in_an_untied_head(tiny):
    tiny.config["tie_word_embeddings"] = False
    tiny.tensors["lm_head.weight"] = tiny.tensors["model.embed_tokens.weight"].copy()
    tiny.tensors["lm_head.weight"][5, 5] = math.nan
    tiny.save()


@case("model.safetensors", "I8")
def integers_with_no_manifest(tiny):
    tiny.tensors[UP] = tiny.tensors[UP].astype(np.int8)
    tiny.save()


@case("", "save_pretrained")
def only_pickles(tiny):
    tiny.weights.rename(tiny.folder / "pytorch_model.bin")


@case("", "GGUF")
def only_gguf(tiny):
    tiny.weights.rename(tiny.folder / "model.gguf")


@case("model.safetensors", "link to nothing")
def copied_out_of_the_cache(tiny):
    tiny.weights.unlink()
    tiny.weights.symlink_to("../../blobs/0")


@case("config.json", "not an ordinary file")
def endless_config(tiny):
    (tiny.folder / "config.json").unlink()
    (tiny.folder / "config.json").symlink_to("/dev/zero")


@case("model.safetensors", "not an ordinary file")
def pipe_for_weights(tiny):
    tiny.weights.unlink()
    os.mkfifo(tiny.weights)


@case("config.json", "larger than")
def huge_config(tiny):
    os.truncate(tiny.folder / "config.json", 2**36)


@case("model.safetensors", "larger than")
def huge_header(tiny):
    write_header(tiny.weights, b"{" + b" " * 99_000_000 + b"}")


@case("model.safetensors", "longer than")
def endless_name(tiny):
    tiny.save(edit=lambda header: header.update({"a." * 10**6: header.pop(UP)}))


@case("tokenizer.json", "runs away", (RUN,))
def runaway_pattern(tiny):
    split = {"type": "Split", "pattern": {"Regex": "(a|aa)+$"}, "behavior": "Isolated"}
    tiny.write(
        "tokenizer.json", json.loads((tiny.folder / "tokenizer.json").read_text()) | {"pre_tokenizer": split}
    )


def refusal(bitfold, *arguments):
    megabytes, message = bitfold.peak_megabytes(*arguments, "--quiet", status=1)
    assert megabytes < 200
    assert re.fullmatch(r"bitfold: [^\x00-\x1f\x7f-\x9f]+: .+; [^\x00-\x1f\x7f-\x9f]+\n", message)
    return message


@pytest.mark.parametrize("name", CASES)
def test_files(bitfold, name, tmp_path):
    spoil, file, cause, commands = CASES[name]
    tiny = Tiny(tmp_path / "model")
    spoil(tiny)
    for command in commands:
        rest = [tmp_path / "out", "--method", "quanto"] if command == COMPRESS else ["-p", "a" * 100 + "b"]
        message = refusal(bitfold, command, tiny.folder, *rest)
        # A server's client may meet a runaway pattern, and is told no path.
        assert (file if name == "runaway_pattern" else str(tiny.folder / file)) in message
        assert cause in message
    assert not list(tmp_path.glob("*out*"))


def test_requests(bitfold, tmp_path):
    model, out = Tiny(tmp_path / "model").folder, tmp_path / "out"
    assert "'*.nothing'" in refusal(
        bitfold, "compress", model, out, "--method", "quanto", "--exclude", "*.nothing"
    )
    assert "holds 128" in refusal(bitfold, "run", model, "-p", "a" * 129)
    assert "from 0 to 257" in refusal(bitfold, "forward", model, "--tokens", "1,258", "-o", out)
    bitfold("compress", model, out, "--method", "quanto")
    assert "bitfold export" in refusal(bitfold, "compress", out, tmp_path / "twice", "--method", "orbitquant")


def test_every_way_to_logits_refuses_a_nan(bitfold, tmp_path):
    tiny, text = Tiny(tmp_path / "model"), tmp_path / "text.txt"
    nan_in_an_untied_head(tiny)
    text.write_text("Some words.")
    assert "NaN" in refusal(bitfold, "run", tiny.folder, "-p", "a", "--exact")
    assert "NaN" in refusal(bitfold, "eval", tiny.folder, "--text", text)
    assert "NaN" in refusal(bitfold, "forward", tiny.folder, "-p", "a", "-o", tmp_path / "logits.safetensors")


@pytest.mark.parametrize("name", ["SHA256SUMS", "other_quantization_map.json"])
def test_side_files_that_never_end(bitfold, name, tmp_path):
    out = tmp_path / "out"
    bitfold("compress", Tiny(tmp_path / "model").folder, out, "--method", "quanto")
    for usual in [*out.glob("q*map.json"), out / "SHA256SUMS"]:
        usual.unlink()
    os.mkfifo(out / name)
    assert f"{name}: it is not an ordinary file" in bitfold("verify", out, status=1).stdout
    (out / name).unlink()
    (out / name).touch()
    os.truncate(out / name, 2**36)
    assert "larger than" in bitfold("verify", out, status=1).stdout


def test_a_manifest_of_empty_lines(bitfold, tmp_path):
    (tmp_path / "map.json").write_text("\n" * 60_000_000)
    assert "in a row" in refusal(bitfold, "inspect", tmp_path / "map.json")


def test_names_cannot_drive_the_terminal_and_code_is_not_run(bitfold, tmp_path):
    tiny, out = Tiny(tmp_path / "model"), tmp_path / "out"
    tiny.tensors["\x1b[2J\x9b1m.weight"] = np.ones((4, 4), np.float32)
    tiny.config["auto_map"] = {"AutoModelForCausalLM": "custom.Model"}
    tiny.save()
    (tiny.folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    results = [
        bitfold("compress", tiny.folder, out, "--method", "quanto"),
        bitfold("inspect", out),
        bitfold("verify", out, "--source", tiny.folder),
        bitfold("inspect", out, "--json"),
    ]
    for result in results:
        assert "[2J" in result.stdout
        assert not re.search("[\x1b\x9b]", result.stdout + result.stderr)
    assert not (tmp_path / "ran").exists()
