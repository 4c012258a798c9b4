"""Runs clang-tidy on every C++ file of a configured build, skipping those that passed before unchanged.

Usage: tidy.py BUILD_FOLDER [PATH_PREFIX ...]
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# From 22 on it passes over system headers, which is three times as fast.
CLANG_TIDY = "clang-tidy-22"
ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "bitfold" / "tidy"


def compiler_flags(command: str) -> list[str]:
    """The flags that shape the parse, without the output, the source and what only GCC knows."""
    flags = []
    words = iter(shlex.split(command)[1:])
    for word in words:
        if word in ("-o", "-c"):
            next(words)
        elif word not in ("-Werror", "-Wno-restrict"):
            flags.append(word)
    return flags


def fingerprint(source: Path, flags: list[str], version: str) -> str:
    """Covers all that the verdict depends on, but not where the checkout is."""
    rule = subprocess.run(["c++", "-MM", *flags, source], check=True, capture_output=True, text=True).stdout
    inputs = [ROOT / ".clang-tidy", *map(Path, shlex.split(rule.replace("\\\n", " "))[1:])]
    digest = hashlib.sha256(" ".join([version, *flags]).replace(str(ROOT), "").encode())
    for path in inputs:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def passes(source: Path, flags: list[str], version: str) -> bool:
    stamp = PASSED / fingerprint(source, flags, version)
    if stamp.exists():
        return True
    result = subprocess.run([CLANG_TIDY, "--quiet", source, "--", *flags], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    prefixes = tuple(str(Path(prefix).resolve()) for prefix in sys.argv[2:] or [str(ROOT)])
    units = [
        (Path(entry["file"]), compiler_flags(entry["command"]))
        for entry in json.loads((build / "compile_commands.json").read_text())
        if entry["file"].startswith(prefixes) and not Path(entry["file"]).is_relative_to(build)
    ]
    version = subprocess.run([CLANG_TIDY, "--version"], check=True, capture_output=True, text=True).stdout
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda unit: passes(unit[0], unit[1], version), units))
    print(f"clang-tidy: {sum(verdicts)} of {len(verdicts)} files are clean")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
