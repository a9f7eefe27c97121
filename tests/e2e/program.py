"""Runs the program under test."""

import json
import os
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


def listing(folder="."):
    """Every file and folder below, hidden ones too."""
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*"))


def contents(folder="."):
    return {name: Path(folder, name).read_bytes() for name in listing(folder) if Path(folder, name).is_file()}
