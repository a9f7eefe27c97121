import os
import shutil
from pathlib import Path

import pytest

pytest.register_assert_rewrite("program")
from file_server import FileServer
from mock_hub import Hub
from program import Program

PROGRAM = Path(os.environ.get("WEIGHTPORT") or Path(__file__).parents[2] / "build/bin/weightport").resolve()


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def weightport(tmp_path_factory):
    """The program, with none of the user's plugins, downloads, tokens or proxies."""
    assert PROGRAM.is_file(), f"{PROGRAM} is missing: build it, or set WEIGHTPORT"
    home = tmp_path_factory.mktemp("home")
    return Program(PROGRAM).with_env(
        XDG_DATA_HOME=home / "data",
        XDG_CACHE_HOME=home / "cache",
        WEIGHTPORT_PLUGIN_PATH="",
        HF_TOKEN="",
        HUGGING_FACE_HUB_TOKEN="",
        HF_TOKEN_PATH="",
        HF_HUB_DISABLE_IMPLICIT_TOKEN="",
        HF_HOME="",
        HF_HUB_CACHE="",
        HUGGINGFACE_HUB_CACHE="",
        HF_ENDPOINT="",
        HF_HUB_OFFLINE="",
        TRANSFORMERS_OFFLINE="",
        WEIGHTPORT_OFFLINE="",
        CURL_CA_BUNDLE="",
        no_proxy="127.0.0.1",
    )


@pytest.fixture
def server():
    with FileServer() as server:
        yield server


@pytest.fixture
def elsewhere():
    with FileServer() as server:
        yield server


@pytest.fixture
def hub(weightport, server, elsewhere):
    return Hub(weightport, server, elsewhere)


@pytest.fixture(scope="session")
def support():
    """The folder of the libraries that are built from support/."""
    folder = PROGRAM.parents[1] / "tests/e2e/support"
    assert list(folder.glob("*.so")), f"{folder} has no libraries: build the target e2e_support"
    return folder


@pytest.fixture
def ggml():
    if not (PROGRAM.parents[1] / "lib/weightport/weightport-ggml.so").exists():
        pytest.skip("this build has no ggml")


@pytest.fixture
def faulty(weightport, support):
    """The program with support/faults.c preloaded."""
    return weightport.with_env(LD_PRELOAD=support / "libe2e_faults.so")


@pytest.fixture
def bare(weightport, tmp_path_factory):
    """The program on a copy of the host library, which has no plugin or helper program beside it."""
    prefix = tmp_path_factory.mktemp("bare")
    (prefix / "lib").mkdir()
    for library in PROGRAM.parents[1].glob("lib/libweightport.so*"):
        shutil.copy(library, prefix / "lib", follow_symlinks=False)
    return weightport.with_env(LD_PRELOAD=prefix / "lib/libweightport.so", PATH="/usr/bin:/bin")
