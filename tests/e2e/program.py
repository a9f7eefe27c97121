"""Runs the program under test."""

import json
import os
import signal
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

PATIENCE = 120  # seconds; only a hang takes so long


@dataclass(frozen=True)
class Program:
    path: Path
    variables: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)

    def with_env(self, **variables):
        return replace(self, variables=self.variables | {key: str(value) for key, value in variables.items()})

    def with_options(self, **options):
        """Takes those of subprocess.Popen."""
        return replace(self, options=self.options | options)

    def start(self, *arguments):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [self.path, *map(str, arguments)],
            env=os.environ | self.variables,
            encoding="utf-8",
            **options | self.options,
        )

    def start_until(self, call, time, *arguments):
        """Returns once the process has stopped itself at that call. Needs support/faults.c preloaded."""
        process = self.with_env(FAULT=f"{call} {time} 0").start(*arguments)
        ending = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        assert ending.si_code == os.CLD_STOPPED, wait_for(process)
        return process

    def run(self, *arguments):
        """Any ending, as a CompletedProcess."""
        return wait_for(self.start(*arguments))

    def __call__(self, *arguments, status=0):
        """Asserts the exit status, and returns stdout."""
        done = self.run(*arguments)
        assert done.returncode == status, done
        return done.stdout

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--json", status=status))

    def refusal(self, *arguments, status=1):
        """Asserts a message with no result, and that the working directory is as it was. Returns stderr."""
        before = listing()
        done = self.run(*arguments)
        assert (done.returncode, done.stdout) == (status, ""), done
        assert done.stderr.startswith("weightport: ")
        assert listing() == before
        return done.stderr


def wait_for(process):
    with process:
        try:
            stdout, stderr = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def resume(process):
    process.send_signal(signal.SIGCONT)
    return wait_for(process)


def listing(folder="."):
    """Every file and folder below, hidden ones too."""
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*"))


def contents(folder="."):
    return {name: Path(folder, name).read_bytes() for name in listing(folder) if Path(folder, name).is_file()}
