"""Parity tests: what weightport writes is loaded strictly by the real target class, and run.

WEIGHTPORT names the program.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

os.environ.setdefault("JAX_PLATFORMS", "cpu")
# Each JAX model runs once, so optimising it would take longer than running it.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")

pytest.register_assert_rewrite("parity")

PROGRAM = Path(os.environ.get("WEIGHTPORT") or Path(__file__).parents[2] / "build/bin/weightport").resolve()
DIFFERENCES = pytest.StashKey[dict]()


def pytest_configure(config):
    config.stash[DIFFERENCES] = {}


def pytest_terminal_summary(terminalreporter, config):
    if differences := config.stash.get(DIFFERENCES, {}):
        terminalreporter.section("largest absolute differences")
        for test, difference in differences.items():
            terminalreporter.line(f"{difference:.1e}  {test}")


class Weightport:
    """The program, run in one test's own folder and with none of the user's plugins."""

    def __init__(self, folder):
        self.folder = folder

    def run(self, *arguments):
        command = [PROGRAM, *map(str, arguments)]
        variables = os.environ | {"XDG_DATA_HOME": str(self.folder), "WEIGHTPORT_PLUGIN_PATH": ""}
        return subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True, timeout=300, check=False
        )

    def report(self, *arguments):
        done = self.run(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def convert(self, source, output, *arguments):
        """Returns the output's path, and keeps the report as `last`."""
        self.last = self.report("convert", source, output, *arguments)
        return self.folder / output

    def refusal(self, *arguments):
        done = self.run(*arguments)
        assert done.returncode == 1, done.stdout + done.stderr
        return done.stderr

    def asked(self, *arguments):
        """The settings that one refusal asks for."""
        return set(re.findall(r"--set (\w+)=", self.refusal("convert", *arguments)))

    def inexact(self, source, output, *arguments):
        """The words of a refusal that leaves nothing behind, and that --inexact turns into a warning."""
        words = self.refusal("convert", source, output, *arguments)
        assert "--inexact" in words
        assert not (self.folder / output).exists()
        self.convert(source, output, *arguments, "--inexact")
        assert self.warnings()
        return words

    def warnings(self):
        return "\n".join(self.last["warnings"])

    def dropped(self):
        return {entry["name"] for entry in self.last["dropped"]}

    def assumed(self):
        return {entry["key"] for entry in self.last["assumed"]}


@pytest.fixture
def weightport(tmp_path):
    assert PROGRAM.is_file(), f"{PROGRAM} does not exist: build it, or set WEIGHTPORT"
    return Weightport(tmp_path)


@pytest.fixture
def assert_close(request):
    """Compares two outputs, and keeps the test's largest difference for the closing table."""
    import numpy as np

    def check(actual, expected, tolerance):
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert actual.shape == expected.shape
        assert expected.std() > 100 * tolerance, "the output is too flat for this comparison to show a fault"
        difference = float(np.abs(actual - expected).max())
        differences = request.config.stash[DIFFERENCES]
        test = f"{request.node.path.stem}::{request.node.name}"
        differences[test] = max(difference, differences.get(test, 0))
        assert difference <= tolerance

    return check


@pytest.fixture(autouse=True)
def seeded_inference():
    from parity import torch

    torch.manual_seed(0)
    with torch.no_grad():
        yield
