"""Times commands against each other."""

import shutil
import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_megabytes: float


def run_once(command: Command, scratch: Path) -> Measurement:
    """Runs a command that writes into `scratch`, which is emptied again outside the timed span."""
    scratch.mkdir()
    usage = scratch / "peak"
    start = time.perf_counter()
    # A child of this process would start with our own peak; GNU time is far smaller than what it measures.
    done = subprocess.run(
        ["time", "-f", "%M", "-o", usage, *command], capture_output=True, text=True, check=False
    )
    seconds = time.perf_counter() - start
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    kibibytes = int(usage.read_text())
    shutil.rmtree(scratch)
    return Measurement(seconds, kibibytes * 1024 / 1e6)


def interleaved(commands: Mapping[str, tuple[Command, int]], scratch: Path) -> dict[str, Measurement]:
    """The median time and the highest peak of each command, over its number of rounds.

    They take turns, so that all meet the same machine. The first command also runs once untimed, to warm
    the cache.
    """
    run_once(next(iter(commands.values()))[0], scratch)
    runs: dict[str, list[Measurement]] = {name: [] for name in commands}
    for turn in range(max(rounds for _, rounds in commands.values())):
        for name, (command, rounds) in commands.items():
            if turn < rounds:
                runs[name].append(run_once(command, scratch))
    return {
        name: Measurement(statistics.median(m.seconds for m in done), max(m.peak_megabytes for m in done))
        for name, done in runs.items()
        if done
    }
