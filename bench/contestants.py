"""bitfold, llama.cpp and the machine's limits, each timed as its own program."""

import ctypes
import itertools
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from engines import BUILD, bitfold, run

# What llama.cpp must have been built with, for each instruction set that bitfold would use.
PEER_FEATURES = {
    "avx2": ["AVX2", "FMA", "F16C"],
    "avxvnni": ["AVX2", "FMA", "F16C", "AVX_VNNI"],
    "avx512": ["AVX2", "AVX512", "AVX512_VNNI"],
    "avx512vbmi": ["AVX2", "AVX512", "AVX512_VNNI", "AVX512_VBMI"],
    "neon": ["NEON", "DOTPROD"],
}
GENERATED = 32
GREEDY = ("--temperature", 0)
# llama.cpp's defaults.
SAMPLED = ("--temperature", 0.8, "--top-k", 40, "--top-p", 0.95, "--min-p", 0.05)

Settings = tuple[object, ...]


@dataclass(frozen=True)
class Timing:
    """In tokens a second, and bytes. The prompt and then `GENERATED` tokens fill a context."""

    prefill: float
    decode: float
    peak_memory: float


@dataclass(frozen=True)
class Limits:
    """A second, on all cores."""

    read_bytes: float
    int8_macs: float
    float_macs: float


class Bitfold:
    def __init__(self, isa: str | None) -> None:
        machine = json.loads(run(BUILD / "bitfold-limits", *([isa] if isa else [])))
        self.isa: str = machine["isa"]
        self.threads: int = machine["threads"]

    def limits(self) -> Limits:
        found = json.loads(run(BUILD / "bitfold-limits", self.isa))
        return Limits(found["read_bytes_per_s"], found["int8_mac_per_s"], found["float32_mac_per_s"])

    def time(self, model: Path, context: int, settings: Settings = GREEDY) -> Timing:
        counts = ("--prompt", context - GENERATED, "--generate", GENERATED, "--repeats", 1)
        speeds = bitfold("bench", model, *counts, "--threads", self.threads, "--isa", self.isa, *settings)
        return Timing(speeds["prefill_tokens_per_s"], speeds["decode_tokens_per_s"], speeds["peak_rss_bytes"])


class LlamaCpp:
    """A build made by tools/build-peer.sh. It is fed random tokens, and spends no time on choosing any."""

    # Where there is AMX, it is llama.cpp's way of repacking.
    SETTINGS = tuple(
        ("--flash-attn", attention, repacking)
        for attention, repacking in itertools.product(("on", "off"), ("--repack", "--no-repack"))
    )

    def __init__(self, root: Path, threads: int, isa: str) -> None:
        self.programs, self.threads = root / "build" / "bin", threads
        library = ctypes.CDLL(str(self.programs / "libllama.so"))
        library.llama_print_system_info.restype = ctypes.c_char_p
        self.features: str = library.llama_print_system_info().decode().strip(" |")
        missing = [
            feature for feature in PEER_FEATURES.get(isa, []) if f" {feature} = 1" not in self.features
        ]
        if missing:
            sys.exit(
                f"{root}: this llama.cpp was built without {', '.join(missing)}, which the processor has, so "
                "timing it would be unfair. Delete the folder, and `make bench` will build it anew."
            )

    def time(self, model: Path, context: int, settings: Settings) -> Timing:
        counts = ("-npp", context - GENERATED, "-ntg", GENERATED, "-npl", 1, "--ctx-size", context)
        command = (self.programs / "llama-batched-bench", "--model", model, "--threads", self.threads)
        words = [str(word) for word in (*command, *counts, *settings, "--output-format", "jsonl")]
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
            assert process.stdout is not None
            lines = [line for line in process.stdout if line.startswith("{")]
            _, status, usage = os.wait4(process.pid, 0)
        if status != 0 or not lines:
            sys.exit(f"{' '.join(words)} failed")
        speeds = json.loads(lines[0])
        return Timing(speeds["speed_pp"], speeds["speed_tg"], usage.ru_maxrss * 1024)
