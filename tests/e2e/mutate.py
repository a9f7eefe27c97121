"""Converts damaged copies of conformance inputs. Each run must end in exit 0 with its output, or in exit 1
with a message and no file; never in a signal or a hang, and within 1 GB of memory.

usage: mutate.py PROGRAM SUITE_FOLDER... [--count N] [--first N]
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SECONDS = 10
WITHIN_1_GB = ["sh", "-c", 'ulimit -d 1048576 && exec "$@"', "sh"]


def place_in(data: bytearray, generator: random.Random) -> int:
    """Mostly near an end, where the formats keep their headers and directories."""
    distance = generator.randrange(min(len(data), generator.choice([64, 1024, 8192, len(data)])))
    return generator.choice([distance, len(data) - 1 - distance])


def damage(path: Path, generator: random.Random) -> str:
    data = bytearray(path.read_bytes())
    if generator.random() < 0.25:
        del data[place_in(data, generator) :]
        done = f"cut to {len(data)} bytes"
    else:
        places = [place_in(data, generator) for _ in range(generator.choice([1, 1, 2, 8]))]
        for place in places:
            values = [0, 0x7F, 0xFF, data[place] ^ 1 << generator.randrange(8), generator.randrange(256)]
            data[place] = generator.choice([value for value in values if value != data[place]])
        done = f"changed at {places}"
    path.unlink()  # the copy may be read-only, like its original
    path.write_bytes(data)
    return f"{path.name} {done}"


def files_of(case: Path) -> list[Path]:
    """The input, and what stands beside it, such as a configuration or a template."""
    files = (path for path in case.rglob("*") if path.name not in ("case.json", "expected.json"))
    return sorted(path for path in files if path.is_file() and path.stat().st_size > 0)


def ending_of(program: Path, case: Path, output_folder: Path) -> str:
    """Either "converted", "refused" or what went wrong."""
    description = json.loads((case / "case.json").read_text(encoding="utf-8"))
    output = output_folder / description["output"]
    command = [*WITHIN_1_GB, program, "convert", description["input"], output, *description["args"]]
    before = sorted(case.rglob("*"))
    try:
        done = subprocess.run(command, cwd=case, capture_output=True, timeout=SECONDS)
    except subprocess.TimeoutExpired:
        return f"no end in {SECONDS} s"
    message = done.stderr.decode(errors="replace")
    if done.returncode not in (0, 1) or "out of memory" in message or (done.returncode == 1 and not message):
        return f"exit {done.returncode}: {message}"
    left = list(output_folder.iterdir())
    if left != ([output] if done.returncode == 0 else []) or sorted(case.rglob("*")) != before:
        return f"exit {done.returncode}, and the files {left}"
    return "converted" if done.returncode == 0 else "refused"


def try_mutation(program: Path, cases: list[Path], seed: int) -> str:
    generator = random.Random(seed)
    original = cases[seed % len(cases)]
    with tempfile.TemporaryDirectory() as scratch:
        case = shutil.copytree(original, Path(scratch, "case"), symlinks=True)
        path = generator.choice(files_of(case))
        path.parent.chmod(0o700)
        done = damage(path, generator)
        Path(scratch, "output").mkdir()
        ending = ending_of(program, case, Path(scratch, "output"))
    if ending in ("converted", "refused"):
        return ending
    print(f"FAIL --first {seed} --count 1: {original}: {done}: {ending}", flush=True)
    return "failed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n\n")[0])
    parser.add_argument("program", type=Path)
    parser.add_argument("suites", type=Path, nargs="+")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()

    cases: list[Path] = []
    for suite in options.suites:
        found = [path.parent for path in sorted(suite.rglob("case.json")) if files_of(path.parent)]
        if not found:
            parser.error(f"no case under {suite}")
        cases += found
    seeds = range(options.first, options.first + options.count)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        endings = Counter(pool.map(lambda seed: try_mutation(options.program.resolve(), cases, seed), seeds))
    print(
        f"{options.count} mutations of {len(cases)} cases: {endings['converted']} converted, "
        f"{endings['refused']} refused, {endings['failed']} failed"
    )
    return 1 if endings["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
