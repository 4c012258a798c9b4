"""Kills, full disks and rivals leave OUT absent or whole. Memory does not grow with the work."""

import hashlib
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from tiny import Tiny

OLD, NEW = "quanto:qint8", "quanto:qint4"


def digest(folder):
    return {file.name: hashlib.sha256(file.read_bytes()).digest() for file in folder.iterdir()}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return Tiny(tmp_path_factory.mktemp("source") / "model", layers=12, hidden=512, mlp=1024).folder


@pytest.fixture(scope="module")
def whole(bitfold, source):
    """What each method writes when nothing goes wrong."""
    for method in (OLD, NEW):
        bitfold("compress", source, source.with_name(method), "--method", method)
    return {method: source.with_name(method) for method in (OLD, NEW)}


def stopped_while_writing(bitfold, source, out, seen_at=None):
    """Compresses over `out`, and is stopped as it starts to write. This process sees `out` at `seen_at`."""
    process = bitfold.start("compress", source, out, "--method", NEW, "--force", "--threads", 1)
    draft = (seen_at or out).with_name(".out.partial") / "draft" / "model.safetensors"
    os.setpriority(os.PRIO_PROCESS, process.pid, 19)
    while not draft.exists():
        assert process.poll() is None, process.stderr.read()
    process.send_signal(signal.SIGSTOP)
    return process


def test_fifty_kills(bitfold, source, whole, tmp_path):
    out, command = tmp_path / "out", ("compress", source, tmp_path / "out", "--method", NEW, "--force")
    start = time.perf_counter()
    bitfold(*command)
    duration = time.perf_counter() - start
    old, new = digest(whole[OLD]), digest(whole[NEW])

    moments, leftovers = random.Random(1), 0
    for kill in range(50):
        shutil.rmtree(out)
        if replaces := kill % 2:
            shutil.copytree(whole[OLD], out)
        process = bitfold.start(*command)
        time.sleep(moments.uniform(0, duration))
        process.send_signal(moments.choice([signal.SIGKILL] * 3 + [signal.SIGINT, signal.SIGTERM]))
        process.communicate()
        assert (digest(out) if out.exists() else None) in (new, old if replaces else None)
        leftovers += (tmp_path / ".out.partial").exists()

        bitfold(*command)
        assert digest(out) == new
        assert list(tmp_path.iterdir()) == [out]
    assert leftovers


@pytest.fixture
def small_disk(bitfold, tmp_path):
    """A program for which `tmp_path` is a file system of 80 MB, and where this process sees that."""
    script = 'mount -t tmpfs -o size=80m none "$0" && echo ready && read _'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this machine does not let a test mount a small file system")
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        yield bitfold.under(enter), Path(f"/proc/{holder.pid}/root{tmp_path}")


def test_a_disk_that_fills(source, whole, small_disk, tmp_path):
    bitfold, disk = small_disk
    out, filler = disk / "out", disk / "filler"
    shutil.copytree(whole[OLD], out)
    process = stopped_while_writing(bitfold, source, tmp_path / "out", seen_at=out)
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(80 << 20))
    process.send_signal(signal.SIGCONT)
    assert "free some space" in process.communicate()[1]
    assert process.returncode == 1
    assert digest(out) == digest(whole[OLD])
    assert sorted(disk.iterdir()) == [filler, out]

    command = ("compress", source, tmp_path / "out", "--method", NEW, "--force")
    assert "its disk has" in bitfold(*command, status=1).stderr
    filler.unlink()
    bitfold(*command)
    assert digest(out) == digest(whole[NEW])


@pytest.fixture(scope="module")
def plain_source(tmp_path_factory):
    """With no tokenizer, since llama.cpp has none like the tiny model's."""
    folder = Tiny(tmp_path_factory.mktemp("plain") / "model", layers=8, hidden=512, mlp=1024).folder
    (folder / "tokenizer.json").unlink()
    return folder


def test_a_gguf_is_whole_or_absent_after_a_kill(bitfold, plain_source, tmp_path):
    out = tmp_path / "out.gguf"
    command = ("compress", plain_source, out, "--effort", "none", "--force")
    start = time.perf_counter()
    bitfold(*command)
    duration, whole = time.perf_counter() - start, out.read_bytes()
    moments = random.Random(1)
    for kill in range(16):
        if kill % 2:
            out.unlink()
        process = bitfold.start(*command)
        time.sleep(moments.uniform(0, duration))
        process.kill()
        process.communicate()
        assert (kill % 2 and not out.exists()) or out.read_bytes() == whole
        bitfold(*command)
        assert list(tmp_path.iterdir()) == [out]


def test_a_gguf_that_does_not_fit_is_refused(plain_source, small_disk, tmp_path):
    bitfold, disk = small_disk
    assert "its disk has" in bitfold("export", plain_source, tmp_path / "out.gguf", status=1).stderr
    assert not list(disk.iterdir())


def test_leftovers_do_not_crowd_out_the_rerun(source, whole, small_disk, tmp_path):
    bitfold, disk = small_disk
    draft = disk / ".out.partial" / "draft"
    draft.mkdir(parents=True)
    (draft / "model.safetensors").write_bytes(bytes(79 << 20))
    bitfold("compress", source, tmp_path / "out", "--method", NEW)
    assert digest(disk / "out") == digest(whole[NEW])


def test_side_files_count_towards_the_space(small_disk, tmp_path, tmp_path_factory):
    bitfold, disk = small_disk
    model = Tiny(tmp_path_factory.mktemp("wordy") / "model").folder
    (model / "README.md").write_bytes(bytes(81 << 20))
    assert "its disk has" in bitfold("compress", model, tmp_path / "out", "--method", NEW, status=1).stderr
    assert not list(disk.iterdir())


def test_two_runs_do_not_mix(bitfold, source, whole, tmp_path):
    out = tmp_path / "out"
    first = stopped_while_writing(bitfold, source, out)
    assert "another bitfold" in bitfold("compress", source, out, "--method", OLD, "--force", status=1).stderr
    first.send_signal(signal.SIGCONT)
    first.communicate()
    assert digest(out) == digest(whole[NEW])

    for _ in range(10):
        rivals = [bitfold.start("compress", source, out, "--method", method, "--force") for method in whole]
        for rival in rivals:
            rival.communicate()
        assert 0 in [rival.returncode for rival in rivals]
        assert digest(out) in [digest(folder) for folder in whole.values()]


def test_a_source_that_shrinks_while_in_use(bitfold, source, tmp_path):
    copy = shutil.copytree(source, tmp_path / "copy")
    process = stopped_while_writing(bitfold, copy, tmp_path / "out")
    os.truncate(copy / "model.safetensors", 0)
    process.send_signal(signal.SIGCONT)
    assert "cut short" in process.communicate()[1]
    assert process.returncode == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("method", ["quanto", "orbitquant", "slidesparse", "quanto:qint4 --rounding gptq"])
def test_ten_times_the_layers_take_no_more_memory(bitfold, method, tmp_path):
    def peak(layers):
        model = Tiny(tmp_path / str(layers), layers=layers, hidden=256, mlp=512).folder
        (model / "text.txt").write_text("Some words. " * 20)
        options = [*method.split(), "--calibration", model / "text.txt", "--threads", 2]
        return bitfold.peak_megabytes("compress", model, tmp_path / f"out{layers}", "--method", *options)[0]

    assert peak(40) < peak(4) + 15  # of 94 MB more weights


def test_ten_times_the_text_takes_little_more_memory(bitfold, tmp_path):
    model = Tiny(tmp_path / "model", layers=1).folder

    def peak(lines):
        (tmp_path / "text.txt").write_text("1 line of some forty bytes, and no more\n" * lines)
        return bitfold.peak_megabytes("eval", model, "--text", tmp_path / "text.txt")[0]

    assert peak(25_000) < peak(2_500) + 15
