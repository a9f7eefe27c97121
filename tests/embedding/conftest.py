import os
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = Path(os.environ.get("WEIGHTPORT") or ROOT / "build/bin/weightport").resolve()
PACKAGES = PROGRAM.parents[1] / "python"
sys.path.insert(0, str(PACKAGES))


@pytest.fixture(autouse=True)
def alone_with_the_package(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(PACKAGES))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.delenv("WEIGHTPORT_PLUGIN_PATH", raising=False)


@pytest.fixture(scope="session")
def dinov2():
    """A tiny DINOv2 in the original layout."""
    shapes = runpy.run_path(ROOT / "docs/examples/make_sample.py")["shapes"]()
    generator = np.random.default_rng(0)
    return {name: generator.standard_normal(shape, np.float32) for name, shape in shapes.items()}


@pytest.fixture
def arrays(dinov2):
    """A copy that a test may change."""
    return {name: array.copy() for name, array in dinov2.items()}


@pytest.fixture
def sample(arrays, tmp_path_factory):
    """The model as a file, outside the working directory."""
    path = tmp_path_factory.mktemp("input") / "sample.npz"
    np.savez(path, **arrays)
    return path
