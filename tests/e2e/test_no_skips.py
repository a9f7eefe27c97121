"""WEIGHTPORT_NO_SKIPS, on a suite of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SUITE = """
import pytest

def test_package(): pytest.importorskip("no_such_package")

@pytest.mark.skipif(True, reason="needs a program")
def test_program(): pass

def test_network(): pytest.skip("cannot download a model")
"""


@pytest.mark.parametrize(("value", "outcome"), [("", "4 skipped"), ("1", "1 failed, 1 skipped, 2 errors")])
def test_only_the_network_excuses_a_skip(value, outcome):
    shutil.copy(Path(__file__).parents[1] / "conftest.py", ".")
    Path("test_some.py").write_text(SUITE)
    Path("test_whole.py").write_text("import pytest\npytest.importorskip('no_such_package')")
    variables = os.environ | {"WEIGHTPORT_NO_SKIPS": value, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors"]
    assert outcome in subprocess.run(command, env=variables, capture_output=True, text=True).stdout
