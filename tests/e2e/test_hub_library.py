"""huggingface_hub's cache, token and variables. That library says where they are, and fills the cache."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from downloads import BODY, NEWER, NEWER_BODY, TENSORS, cached, convert, gives
from mock_hub import NAME, REPO, entry_for
from program import contents

FILES = {"model.safetensors": BODY, "config.json": b'{"a": 1}', "README.md": b"# Net"}


def in_library(program, code):
    """It reads the variables when it is imported, and does not take an empty one for unset."""
    pytest.importorskip("huggingface_hub")
    variables = os.environ | program.variables | {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}
    variables = {name: value for name, value in variables.items() if value}
    imports = "import json; from huggingface_hub import constants, snapshot_download, utils"
    command = [sys.executable, "-c", f"{imports}; print(json.dumps({code}))"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def program(hub, tmp_path):
    return hub.program.with_env(HF_HOME=tmp_path / "hf")


def test_what_the_library_has_cached(hub, program):
    commit = hub.publish(FILES)
    # To the library, another port of one host is still the hub.
    large = entry_for("model.safetensors", BODY)["lfs"]["oid"]
    hub.files["model.safetensors"].headers = {"X-Repo-Commit": commit, "X-Linked-Etag": large}
    snapshot = Path(in_library(program, f"snapshot_download('{REPO}', ignore_patterns='*.md')"))
    before, asked = contents("hf"), len(hub.server.requests)
    hub.store.stop()
    offline = program.with_env(HF_HUB_OFFLINE=1)
    offline("convert", NAME, "first/", "--target", "as-is")
    assert (
        set(contents("first")) == {"model.safetensors", "config.json"} and len(hub.server.requests) == asked
    )

    program("convert", NAME, "second/", "--target", "as-is")
    assert set(contents("second")) == set(FILES) and contents("hf") == before
    stored = Path(program.variables["XDG_CACHE_HOME"]).rglob("*")
    assert sum(path.lstat().st_size for path in stored if path.is_file()) < 10_000

    # An edited file is not the hub's.
    (snapshot / "config.json").write_bytes(b'{"a": 2}')
    program("convert", NAME, "third/", "--target", "as-is")
    assert contents("third") == contents("second")

    shutil.rmtree("hf")
    assert "HF_HUB_OFFLINE forbids" in offline.refusal(*convert(NAME))


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"XDG_CACHE_HOME": ""},
        {"HF_HOME": "~/moved", "HUGGING_FACE_HUB_TOKEN": "older"},
        {"HF_HOME": "$HOME/moved", "HUGGINGFACE_HUB_CACHE": "${HOME}/old", "HF_TOKEN_PATH": "~/mine"},
        {
            "HF_HUB_CACHE": "new",
            "HUGGINGFACE_HUB_CACHE": "old",
            "HF_TOKEN": " a\n",
            "HUGGING_FACE_HUB_TOKEN": "b",
        },
        {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "yes", "HF_TOKEN": "a"},
    ],
    ids=lambda variables: "-".join(variables),
)
def test_the_variables_mean_what_they_mean_to_the_library(hub, tmp_path, variables):
    program = hub.program.with_env(HOME=tmp_path, XDG_CACHE_HOME=tmp_path / "xdg").with_env(**variables)
    for place in ("xdg/huggingface/token", ".cache/huggingface/token", "moved/token", "mine"):
        Path(place).parent.mkdir(parents=True, exist_ok=True)
        Path(place).write_text(f"saved in {place}\r\n")
    code = "[constants.HF_HUB_CACHE, utils.build_hf_headers().get('authorization')]"
    cache, authorization = in_library(program, code)
    blob = Path(cache, "models--" + REPO.replace("/", "--"), "blobs", entry_for("a.bin", BODY)["lfs"]["oid"])
    blob.parent.mkdir(parents=True)
    blob.write_bytes(BODY)
    hub.publish(FILES)
    assert gives(program, NAME, TENSORS) and hub.store.requests == []
    assert set(hub.server.seen("Authorization")) == {authorization}


@pytest.mark.parametrize("variable", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "WEIGHTPORT_OFFLINE"])
def test_offline_from_our_own_cache(hub, program, variable):
    hub.publish(FILES)
    offline = program.with_env(**{variable: "true"})
    assert variable in offline.refusal(*convert(NAME)) and hub.server.requests == []
    assert gives(program, NAME, TENSORS)
    hub.publish(FILES | {"model.safetensors": NEWER_BODY})
    asked = len(hub.server.requests)
    offline("convert", NAME, "out/", "--target", "as-is")
    assert set(contents("out")) == set(FILES) and len(hub.server.requests) == asked
    assert gives(program, NAME, NEWER) and gives(offline, NAME, NEWER)


def test_a_hub_that_is_down_does_not_pass_for_an_unchanged_one(hub, program):
    hub.publish(FILES)
    assert gives(program, NAME, TENSORS) and BODY in cached(program).values()
    hub.server.stop()
    assert "HF_HUB_OFFLINE=1" in program.refusal(*convert(NAME))
