"""Writing an output loses nothing of the user's, and gives away nothing of theirs."""

import hashlib
import json
import os
import shlex
import shutil
import signal
import stat
import subprocess

import pytest
from gguf import GGUFReader
from huggingface_hub import ModelCard
from tiny import Tiny

QUANTO = ("--method", "quanto")
GPTQ = ("--method", "quanto:qint4", "--rounding", "gptq", "--calibration-tokens", 64)
TEXT = "".join(f"Line {number} of some text.\n" for number in range(20))


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(autouse=True)
def usual_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


@pytest.fixture
def model(tmp_path):
    return Tiny(tmp_path / "model").folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(params=["compress", "dry run", "export"])
def write_folder(request, bitfold, model):
    options = {"compress": QUANTO, "dry run": (*QUANTO, "--dry-run"), "export": ()}[request.param]
    command = "export" if request.param == "export" else "compress"
    return lambda out, *more, **how: bitfold(command, model, out, *options, *more, **how)


@pytest.fixture(params=["forward", "compare"])
def write_file(request, bitfold, model, tmp_path):
    text = put(tmp_path / "scored.txt", TEXT)
    call = {
        "forward": ("forward", model, "--tokens", "1,2", "-o"),
        "compare": ("compare", model, "--text", text, "--max-tokens", 16, *QUANTO, "--html"),
    }[request.param]
    return lambda *more, **how: bitfold(*call, *more, **how)


@pytest.mark.parametrize("spelling", ["Documents/", "absent/../Documents", "link", "absent/../link/."])
def test_a_folder_that_is_no_checkpoint_survives(write_folder, spelling, tmp_path):
    put(tmp_path / "Documents/README.md")
    (tmp_path / "link").symlink_to("Documents")
    before = contents(tmp_path)
    assert "already exists" in write_folder(f"{tmp_path}/{spelling}", status=1).stderr
    assert "holds no checkpoint" in write_folder(f"{tmp_path}/{spelling}", "--force", status=1).stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize(
    "file", ["notes.txt", "train.py", "runs/1/log.json", ".git/HEAD", "lora.safetensors"]
)
def test_force_spares_a_checkpoint_with_a_file_of_the_users(bitfold, write_folder, model, out, ours, file):
    bitfold("compress", model, out, *QUANTO) if ours else shutil.copytree(model, out)
    put(out / file)
    assert file in write_folder(out, "--force", status=1).stderr
    (out / file).unlink()
    write_folder(out, "--force")


@pytest.mark.parametrize("file", ["README.md", "chat_template.jinja"])
def test_force_spares_a_side_file_that_was_added_or_edited(bitfold, write_folder, model, out, file):
    bitfold("compress", model, out, *QUANTO)
    put(out / file)
    assert file in write_folder(out, "--force", status=1).stderr
    assert bitfold.json("verify", out)["ok"]


@pytest.mark.parametrize("method", ["quanto", "orbitquant", "orbitquant --layout artifact", "slidesparse"])
def test_force_replaces_each_method_even_when_damaged(bitfold, model, out, method):
    out.mkdir()
    bitfold("compress", model, out, "--method", *method.split(), "--force")
    os.truncate(out / "model.safetensors", 100)
    bitfold("export", model, out, "--force")
    assert bitfold.json("verify", out)["method"] == "dense"


def test_no_input_is_replaced(bitfold, model, out):
    bitfold("compress", model, out, *QUANTO)
    before = contents(out)
    for options in (("--like", out), (*GPTQ, "--calibration", out / "chat_template.jinja")):
        assert "is an input" in bitfold("compress", model, out, "--force", *options, status=1).stderr
    assert contents(out) == before


def test_a_file_replaces_only_an_empty_one_or_its_own_kind(write_file, tmp_path):
    path = put(tmp_path / "result", "")
    write_file(path)
    path.chmod(0o640)
    write_file(path)
    assert path.stat().st_size > 0 and mode(path) == 0o640

    for text in ("mine", '<!DOCTYPE html>\n<html lang="en">'):
        put(path, text)
        assert "--force" in write_file(tmp_path / "absent/../result", status=1).stderr
        assert path.read_text() == text
    write_file(path, "--force")
    assert path.stat().st_size > 100


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_file_never_replaces_part_of_the_model(write_file, model, file, tmp_path):
    before = contents(model)
    os.link(model / file, tmp_path / "twin")
    for path in (model / "absent/.." / file, tmp_path / "twin"):
        assert "is an input" in write_file(path, "--force", status=1).stderr
    assert contents(model) == before


def test_a_place_that_cannot_be_written_is_refused(write_folder, tmp_path):
    assert "not a directory" in write_folder(put(tmp_path / "file") / "out", status=1).stderr
    (tmp_path / "link").symlink_to("nowhere")
    assert "link to nothing" in write_folder(tmp_path / "link", "--force", status=1).stderr


def test_only_what_loaders_read_and_publishers_owe_is_copied(bitfold, tmp_path, out):
    tiny = Tiny(tmp_path / "model")
    tiny.write("config.json", tiny.config | {"auto_map": {"AutoModel": "org/repo--net.Net"}})
    tiny.write("modules.json", [{"path": ""}, {"path": "head"}])
    own = {"net.py": "from .layers import Norm", "layers.py": "", "tokenization_x.py": "'ice.model'"}
    own |= dict.fromkeys(["ice.model", "source.spm", "vocab.txt", "head/model.safetensors"], "")
    own |= dict.fromkeys(
        ["COPYING", "Licence.txt", "LICENSE-APACHE-2.0", "LICENSES/MIT.txt", "README.md"], ""
    )
    private = ["hf_token.txt", "train.py", "train.json", "notes.md", "license_key.txt", "head/log.txt"]
    expected = {*contents(tiny.folder), *own, "SHA256SUMS"}
    for name, text in (own | dict.fromkeys([*private, "runs/config.json", ".env"], "secret")).items():
        put(tiny.folder / name, text)

    (note,) = bitfold.json("export", tiny.folder, out)["notes"]
    assert set(contents(out)) == expected
    assert all(name in note for name in [*private, "runs"])


def test_the_calibration_text_is_not_copied(bitfold, model, out):
    result = bitfold("compress", model, out, *GPTQ, "--calibration", put(model / "README.md", TEXT))
    assert "README.md (the calibration text)" in result.stdout
    assert not (out / "MODEL_CARD_OF_SOURCE.md").exists()


@pytest.mark.parametrize("target", ["../private/README.md", ".git/config", "hf_token.txt"])
def test_a_link_brings_in_no_other_file(bitfold, model, out, target):
    put(model / target, "secret")
    (model / "README.md").symlink_to(target)
    assert "README.md (a link" in bitfold("compress", model, out, *QUANTO).stdout
    assert not (out / "MODEL_CARD_OF_SOURCE.md").exists()
    (model / "vocab.txt").symlink_to(target)
    assert "vocab.txt" in bitfold("compress", model, out, *QUANTO, "--force", status=1).stderr


def test_a_model_may_be_links_to_its_own_files(bitfold, model, out, tmp_path):
    (tmp_path / "links").mkdir()
    for file in model.iterdir():
        (tmp_path / "links" / file.name).symlink_to(file)
    bitfold("export", tmp_path / "links", out)
    assert (out / "tokenizer.json").read_bytes() == (model / "tokenizer.json").read_bytes()


@pytest.mark.parametrize(
    ("folder", "weights", "expected"),
    [(0o755, 0o444, 0o644), (0o700, 0o644, 0o600), (0o755, 0o600, 0o600), (0o750, 0o644, 0o640)],
)
def test_the_output_is_no_more_readable_than_the_source(bitfold, model, out, folder, weights, expected):
    model.chmod(folder)
    (model / "model.safetensors").chmod(weights)
    (model / "chat_template.jinja").chmod(0o600)
    bitfold("compress", model, out, *QUANTO)
    assert mode(out) & 0o666 == mode(out / "model.safetensors") == mode(out / "config.json") == expected
    assert mode(out / "chat_template.jinja") == 0o600


def test_force_keeps_permissions(bitfold, model, out):
    bitfold("compress", model, out, *QUANTO)
    out.chmod(0o2710)
    (out / "model.safetensors").chmod(0o600)
    bitfold("export", model, out, "--force")
    assert (mode(out), mode(out / "model.safetensors")) == (0o2710, 0o600)


def test_a_page_names_no_local_path(bitfold, model, tmp_path):
    text, page = put(tmp_path / "text.txt", TEXT), tmp_path / "page.html"
    bitfold("compare", model, "--text", text, *QUANTO, "--method", "quanto --include none", "--html", page)
    assert "failed" in page.read_text()
    assert tmp_path.name not in page.read_text()


def test_the_checksums_are_those_of_sha256sum(bitfold, model, out):
    bitfold("compress", model, out, *QUANTO)
    checked = subprocess.run(["sha256sum", "--strict", "-c", "SHA256SUMS"], cwd=out, capture_output=True)
    assert (checked.returncode, checked.stdout) == (0, b"model.safetensors: OK\n")

    with (out / "model.safetensors").open("r+b") as weights:
        weights.seek(-1, os.SEEK_END)
        weights.write(b"\x01")
    assert "SHA-256" in bitfold("verify", out, status=1).stdout
    assert "SHA-256" in bitfold("export", out, out.with_name("dense"), status=1).stderr


@pytest.mark.parametrize("damaged", [None, "model.safetensors", "chat_template.jinja"])
def test_the_hubs_checksums_count(bitfold, model, out, damaged, tmp_path):
    repository = tmp_path / "hub/models--org--tiny"
    snapshot = repository / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (repository / "blobs").mkdir()
    put(model / "SHA256SUMS", f"{'0' * 64}  model.gguf\n")
    for name, data in contents(model).items():
        large = name.endswith(".safetensors")
        blob = (hashlib.sha256(data) if large else hashlib.sha1(b"blob %d\0" % len(data) + data)).hexdigest()
        (repository / "blobs" / blob).write_bytes(data[:-1] + b"." if name == damaged else data)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")

    problems = json.loads(bitfold("verify", snapshot, "--json", status=bool(damaged)).stdout)["problems"]
    assert [damaged in problem and "Hub's checksum" in problem for problem in problems] == [True] * bool(
        damaged
    )
    bitfold("export", snapshot, out, status=damaged == "model.safetensors")


def reading_its_text(bitfold, model, out, tmp_path):
    """A calibrated job that has begun its output, and the pipe on which it waits for its text."""
    os.mkfifo(tmp_path / "pipe")
    process = bitfold.start("compress", model, out, *GPTQ, "--calibration", tmp_path / "pipe")
    return process, (tmp_path / "pipe").open("w")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_job_that_reports_no_progress(bitfold, model, out, stop, tmp_path):
    process, pipe = reading_its_text(bitfold, model, out, tmp_path)
    with pipe:
        assert mode(tmp_path / ".out.partial") == 0o700
        process.send_signal(stop)
        process.communicate(timeout=60)
    assert process.returncode == -stop
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model", "pipe"]


@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer.json"])
@pytest.mark.parametrize("replace", [shutil.copyfile, os.rename])
def test_a_source_that_changes_stops_the_job(bitfold, model, out, file, replace, tmp_path):
    os.utime(model / file, (0, 0))
    process, pipe = reading_its_text(bitfold, model, out, tmp_path)
    with pipe:
        replace(shutil.copyfile(model / file, tmp_path / "new"), model / file)
        pipe.write(TEXT)
    assert f"{file}: it changed while in use" in process.communicate()[1]
    assert not out.exists()


def test_a_file_added_during_the_job_is_not_lost(bitfold, model, out, tmp_path):
    process, pipe = reading_its_text(bitfold, model, out, tmp_path)
    with pipe:
        put(out / "notes.txt")
        pipe.write(TEXT)
    assert "already exists" in process.communicate()[1]
    assert contents(out) == {"notes.txt": b"mine"}


@pytest.mark.parametrize("dry_run", [(), ("--dry-run",)])
def test_a_dry_run_refuses_what_calibration_would(bitfold, tmp_path, out, dry_run):
    tiny = Tiny(tmp_path / "model")

    def refusal(*options):
        return bitfold("compress", tiny.folder, out, *GPTQ, *options, *dry_run, status=1).stderr

    assert "absent.txt" in refusal("--calibration", tmp_path / "absent.txt")
    assert "too little text" in refusal("--calibration", put(tmp_path / "empty.txt", ""))
    tiny.write("config.json", tiny.config | {"architectures": ["LlamaModel"]})
    (tiny.folder / "tokenizer.json").unlink()
    assert "no tokenizer.json" in refusal()
    tiny.write("config.json", tiny.config | {"model_type": "unheard_of"})
    assert "unheard_of" in refusal()


def test_hidden_folders_of_the_users_are_not_taken_for_leftovers(bitfold, model, out):
    notes = [put(out.with_name(f".out.{purpose}") / "notes.txt") for purpose in ["partial", "resume"]]
    for options in [[], ["--dry-run"]]:
        assert "files of yours" in bitfold("compress", model, out, *QUANTO, *options, status=1).stderr
    notes[0].unlink()
    bitfold("compress", model, out, *QUANTO)
    assert notes[1].exists()


def test_private_notes_and_paths_stay_behind(bitfold, tmp_path, out):
    model = Tiny(tmp_path / "private" / "model").folder
    model.parent.chmod(0o700)
    for name in ["README_internal.md", "notice_to_staff.docx", "README_zh.md", "NOTICE"]:
        put(model / name)
    config = json.loads((model / "config.json").read_text())
    put(model / "config.json", json.dumps(config | {"_name_or_path": "/home/someone/run"}))
    bitfold("compress", model, out, *QUANTO)
    documents = {name for name in contents(out) if name.lower().startswith(("readme", "notice"))}
    assert documents == {"NOTICE", "README.md", "README_zh.md"}
    assert "someone" not in (out / "config.json").read_text()
    assert (mode(out), mode(out / "model.safetensors")) == (0o700, 0o600)


def test_a_file_cannot_damage_the_model_that_it_comes_from(bitfold, model, out):
    bitfold("compress", model, out, *QUANTO)
    bitfold("forward", out, "--tokens", 1, "-o", out / "SHA256SUMS", "--force", status=1)
    (model / "model.safetensors").rename(model / "weights.safetensors")
    for name in ["logits.safetensors", "model.safetensors"]:
        assert "for weights" in bitfold("forward", model, "--tokens", 1, "-o", model / name, status=1).stderr


def test_an_edited_page_is_the_users(bitfold, model, tmp_path):
    page = tmp_path / "page.html"
    command = ["compare", model, "--text", put(tmp_path / "text", TEXT), *QUANTO, "--html", page]
    bitfold(*command)
    bitfold(*command)
    put(page, page.read_text().replace("<h1", "<p>mine</p><h1"))
    assert "--force" in bitfold(*command, status=1).stderr


@pytest.mark.parametrize(
    "name, text, needs_source",
    [
        ("quanto_qmap.json", "{}", False),
        ("config.json", "{}", False),
        ("chat_template.jinja", "\n", False),
        ("generation_config.json", '{"do_sample": true, "temperature": "hot"}', False),
        ("added_tokens.json", '{"ab": 258}', True),
    ],
)
def test_verify_finds_a_side_file_that_spoils_the_model(bitfold, model, out, name, text, needs_source):
    bitfold("compress", model, out, *QUANTO)
    put(out / name, text)
    assert name in bitfold("verify", out, *["--source", model] * needs_source, status=1).stdout


@pytest.mark.parametrize(
    ("entries", "licence"),
    [
        ("license: mit\nlanguage: [\n  en,\n  fr\n]", "mit"),
        ("language:\n\n# two\n- en\n- fr\nlicense: other # see below", "other"),
        ("license: [mit, 'cc-by-nc-4.0']\r\nlanguage:\r\n  - en\r\n  - fr", "mit, cc-by-nc-4.0"),
    ],
)
def test_the_licence_survives_any_card(bitfold, model, tmp_path, entries, licence):
    (model / "README.md").write_bytes(f"---\ntags: [a]\n{entries}\n---\nCafé".encode("cp1252"))
    (model / "tokenizer.json").unlink()
    bitfold("compress", model, tmp_path / "out", *QUANTO)
    card = ModelCard.load(tmp_path / "out/README.md").data
    assert card.language == ["en", "fr"]
    assert card.license in (licence, licence.split(", "))
    printed = bitfold("export", model, tmp_path / "$it's.gguf").stdout
    assert shlex.split(printed.splitlines()[-1])[-1] == str(tmp_path / "$it's.gguf")
    assert GGUFReader(tmp_path / "$it's.gguf").fields["general.license"].contents() == licence
