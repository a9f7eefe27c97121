import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("e2e.program")
from e2e.program import Program

PROGRAM = Path(os.environ.get("WEIGHTPORT") or Path(__file__).parents[2] / "build/bin/weightport").resolve()


@pytest.fixture
def weightport(tmp_path, monkeypatch):
    """The program, in an empty folder and with none of the user's plugins."""
    monkeypatch.chdir(tmp_path)
    return Program(PROGRAM).with_env(XDG_DATA_HOME=tmp_path, WEIGHTPORT_PLUGIN_PATH="")
