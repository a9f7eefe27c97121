"""Runs clang-tidy on every unit of a build, except those that passed before with the very same inputs.

usage: tidy.py CLANG_TIDY BUILD_FOLDER [PART_OF_A_PATH ...]
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "weightport-dev" / "tidy"

Unit = dict[str, str]


def output_of(*command: str, folder: str | None = None) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def portable(text: str) -> bytes:
    """The same for every checkout of the project."""
    return text.replace(str(ROOT), "").encode(errors="surrogateescape")


@cache
def digest_of(file: Path) -> bytes:
    return hashlib.sha256(portable(file.read_text(errors="surrogateescape"))).digest()


def fingerprint(unit: Unit, tool: str) -> str:
    """Covers the tool, its checks, the compiler's flags and every file that the unit includes."""
    command = shlex.split(unit["command"])
    output_flag = command.index("-o")
    del command[output_flag : output_flag + 2]
    rule = output_of(*command, "-M", folder=unit["directory"]).replace("\\\n", " ")
    digest = hashlib.sha256(portable(tool + unit["command"] + " ".join(rule.split())))
    for name in re.split(r"(?<!\\)\s+", rule.strip())[1:]:
        digest.update(digest_of(Path(unit["directory"], name.replace("\\ ", " "))))
    return digest.hexdigest()


def is_ours(file: Path, build: Path) -> bool:
    """nanobind's sources are compiled too, from inside the environment."""
    if file.is_relative_to(build):
        return "Unity" in file.parts
    return file.is_relative_to(ROOT)


def main() -> int:
    clang_tidy, build, wanted = sys.argv[1], Path(sys.argv[2]).resolve(), sys.argv[3:] or [""]
    config = f"--config-file={ROOT / '.clang-tidy'}"
    tool = output_of(clang_tidy, "--version") + output_of(clang_tidy, config, "--dump-config")
    # clang-tidy checks a file once for each command that compiles it, so each file is named once.
    units: dict[str, list[Unit]] = {}
    for unit in json.loads((build / "compile_commands.json").read_text()):
        if is_ours(Path(unit["file"]), build) and any(part in unit["file"] for part in wanted):
            units.setdefault(unit["file"], []).append(unit)
    PASSED.mkdir(parents=True, exist_ok=True)

    def check(file: str) -> str:
        stamps = [PASSED / fingerprint(unit, tool) for unit in units[file]]
        if all(stamp.exists() for stamp in stamps):
            return "unchanged"
        start = time.monotonic()
        command = [clang_tidy, config, "--quiet", "-p", str(build), file]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        print(f"{time.monotonic() - start:5.0f} s  {os.path.relpath(file, ROOT)}", flush=True)
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
            return "failed"
        for stamp in stamps:
            stamp.touch()
        return "clean"

    with ThreadPoolExecutor(int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", "1"))) as pool:
        outcomes = list(pool.map(check, units))
    print(
        "clang-tidy:",
        ", ".join(f"{outcomes.count(kind)} {kind}" for kind in ("clean", "unchanged", "failed")),
    )
    return 1 if "failed" in outcomes or not outcomes else 0


if __name__ == "__main__":
    sys.exit(main())
