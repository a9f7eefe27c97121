"""hf:// from Python and C, against a hub on loopback."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import weightport
from test_commands import PROGRAM, by_c

sys.path.insert(0, str(Path(__file__).parents[1] / "e2e"))
from file_server import FileServer
from mock_hub import NAME, Hub
from program import Program

WEIGHT = np.arange(400_000, dtype=np.float32).reshape(400, 1000)


def publish(hub, weight):
    return hub.publish({"model.safetensors": safetensors.numpy.save({"w": weight}), "vocab.txt": b"a"})


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with FileServer() as server, FileServer() as store:
        for name in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "WEIGHTPORT_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        variables = {
            "HF_ENDPOINT": server.url,
            "HF_TOKEN": "hf_made_up",
            "HF_HUB_CACHE": tmp_path / "theirs",
            "XDG_CACHE_HOME": tmp_path / "cache",
            "no_proxy": "127.0.0.1",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        hub = Hub(Program(PROGRAM), server, store)
        publish(hub, WEIGHT)
        yield hub


def test_weights_are_downloaded_once_and_when_they_are_first_read(hub):
    assert weightport.inspect(NAME)["parameters"] == WEIGHT.size
    weights = weightport.load(NAME, target="as-is", framework="numpy")
    assert list(weights) == ["w"] and hub.downloads() == []
    assert np.array_equal(weights.get_slice("w")[398:, 5], WEIGHT[398:, 5])
    assert np.array_equal(pickle.loads(pickle.dumps(weights))["w"], WEIGHT)
    weightport.convert(Path(NAME), "out/", dtype="bf16")
    assert weightport.verify(NAME, "out/") and Path("out/vocab.txt").read_text() == "a"
    assert hub.downloads() == ["model.safetensors"]


def test_weights_never_take_values_from_a_later_commit(hub):
    weights = weightport.load(NAME, target="as-is", framework="numpy")
    pickled = pickle.dumps(weights)
    publish(hub, -WEIGHT)
    assert np.array_equal(weights["w"], WEIGHT)
    with pytest.raises(weightport.Error, match="has changed"):
        pickle.loads(pickled)["w"]


def test_c_reads_the_headers_alone_and_converts(hub):
    assert by_c("inspect", [NAME], {})[1]["parameters"] == WEIGHT.size and hub.downloads() == []
    assert by_c("convert", [NAME, "out.npz"], {"--target": "as-is"})[0] is True
    assert np.array_equal(np.load("out.npz")["w"], WEIGHT)
