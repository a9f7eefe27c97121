"""`Weights` in other processes and in slices, and the host that calls share."""

import gzip
import json
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import weightport
from weightport import Failure

KEY = "encoder.layer.1.attention.attention.key.weight"
RECIPE = {
    "recipe": 2,
    "name": "toy",
    "version": "1",
    "default_route": ["a", "b"],
    "layouts": [
        {"name": "a", "has": ["toy.gain"]},
        {"name": "b", "has": ["first"], "rules": [{"rename": "toy.gain", "to": "first", "shape": ["D"]}]},
    ],
}


def load(source, **options):
    return weightport.load(source, framework="numpy", **{"target": "transformers"} | options)


def key_of(arrays):
    return np.split(arrays["blocks.1.attn.qkv.weight"], 3)[1]


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize("dtype", [None, "f16"])
def test_a_slice_is_what_numpy_gives(sample, arrays, in_memory, dtype):
    weights = load(arrays if in_memory else sample, target="refiners", dtype=dtype)
    indices = np.s_[
        ..., 0, -1, :0, 9:2, -3:, 1:500:3, (..., 2), (..., slice(1, None, 2)), (0, ..., -1), np.int64(0)
    ]  # fmt: skip
    for name, whole in weights.items():
        part = weights.get_slice(name)
        assert (part.shape, part.dtype) == (whole.shape, "F16" if dtype else "F32")
        for index in indices:
            try:
                expected = whole[index]
            except IndexError:
                with pytest.raises(IndexError):
                    part[index]
            else:
                np.testing.assert_array_equal(part[index], expected, strict=True)


def test_a_slice_refuses_what_is_no_box(sample):
    part = load(sample).get_slice(KEY)
    for index in (True, None, [0, 1], np.array([1]), 0.5):
        with pytest.raises(TypeError):
            part[index]
    for index in (64, -65, np.s_[::-1], (0, 0, 0), (..., ...)):
        with pytest.raises(IndexError):
            part[index]


def test_a_slice_leaves_the_rest_unread():
    table = np.arange(1 << 22, dtype="float32").reshape(4096, 1024)
    weightport.convert({"table": table}, "table.safetensors", target="as-is")
    part = load("table.safetensors", target="as-is", dtype="f32").get_slice("table")
    before = bytes_read()
    np.testing.assert_array_equal(part[2000:2010], table[2000:2010])
    assert bytes_read() - before < table.nbytes / 100


def test_a_pickle_holds_no_values_and_opens_its_files_from_anywhere(sample, arrays, monkeypatch):
    shutil.copy(sample, "model.npz")
    np.savez("more.npz", **{"norm.diff": np.ones(64, "float32")})
    weights = load("model.npz", lora="more.npz:2", progress=lambda *_: None)
    monkeypatch.chdir("/")
    assert len(pickle.dumps(weights)) < sample.stat().st_size / 20
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(weights))))
    np.testing.assert_array_equal(copy[KEY], key_of(arrays))
    np.testing.assert_array_equal(copy["layernorm.weight"], arrays["norm.weight"] + 2)


def test_a_pickle_of_a_state_dict_holds_it(arrays):
    copy = pickle.loads(pickle.dumps(load(arrays, dtype="f16")))
    np.testing.assert_array_equal(copy[KEY], key_of(arrays).astype("float16"), strict=True)


@pytest.mark.parametrize("changed", ["model.npz", "more.npz", "plan.json"])
def test_a_pickle_refuses_a_file_that_has_changed(changed):
    def save(name, value):
        np.savez("new.npz", **{"a.diff" if name == "more.npz" else "a.weight": np.float32([value])})
        if os.path.exists(name):
            shutil.copystat(name, "new.npz")
        os.replace("new.npz", name)

    save("model.npz", 1)
    save("more.npz", 2)
    Path("plan.json").write_text(json.dumps(weightport.plan("model.npz", lora="more.npz:0.25")))
    pickled = pickle.dumps(load("model.npz", target=None, lora="more.npz", plan="plan.json"))
    assert pickle.loads(pickled)["a.weight"].tolist() == [1.5]
    if changed == "plan.json":
        Path(changed).write_text(json.dumps(weightport.plan("model.npz", lora="more.npz:0.75")))
    else:
        save(changed, 3)
    with pytest.raises(weightport.Error, match="has changed") as caught:
        pickle.loads(pickled)["a.weight"]
    assert caught.value.kind == Failure.IO


def test_a_new_process_reads_it(sample, arrays):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply(load(sample).__getitem__, [KEY]), key_of(arrays))


def test_forked_processes_keep_what_they_decompress_apart():
    for number, name in enumerate("abc"):
        np.savez(f"{name}.npz", first=np.full(5 << 20, number + 1, "int32"), last=np.int32([number + 1]))
        Path(f"{name}.npz.gz").write_bytes(gzip.compress(Path(f"{name}.npz").read_bytes(), 1))
    python("""
import gc, os, weightport

def load(name):
    return weightport.load(f"{name}.npz.gz", target="as-is", framework="numpy")

def in_child(work):
    if (child := os.fork()) == 0:
        os._exit(0 if work() else 1)
    assert os.waitpid(child, 0)[1] == 0

a = load("a")
in_child(lambda: (a["first"] == 1).all())
in_child(lambda: globals().pop("a") and gc.collect() >= 0)
assert (a["first"] == 1).all()
reader, writer = os.pipe()
if (child := os.fork()) == 0:
    os.read(reader, 1)
    os._exit(0 if (load("c")["first"] == 3).all() else 1)
b = load("b")
os.write(writer, b"x")
assert os.waitpid(child, 0)[1] == 0
assert (b["first"] == 2).all()
""")


def test_a_fork_amid_other_threads_calls_can_call(sample):
    python(f"""
import os, signal, threading, weightport

def work():
    return len(weightport.load({str(sample)!r}, target="transformers", framework="numpy")[{KEY!r}]) == 64

def keep_working():
    while not done:
        work()

import numpy
done = False
threads = [threading.Thread(target=keep_working) for _ in range(3)]
for thread in threads:
    thread.start()
statuses = []
for _ in range(20):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(0 if work() else 1)
    statuses.append(os.waitpid(child, 0)[1])
done = True
assert not any(statuses), statuses
""")


def test_a_progress_callback_may_fork_and_call(sample):
    python(f"""
import os, weightport

def progress(*_):
    if (child := os.fork()) == 0:
        os._exit(0 if weightport.detect({str(sample)!r}).family == "dinov2" else 1)
    assert os.waitpid(child, 0)[1] == 0 and weightport.plugins()

weightport.convert({str(sample)!r}, "out.npz", progress=progress)
""")


def test_the_host_is_kept_until_the_plugins_change(monkeypatch):
    state = {"toy.gain": np.ones(3, "float32")}
    recipes = Path("data/weightport/plugins")
    weightport.inspect(state)
    loads = weightport._call.load_host.cache_info().misses
    assert weightport.inspect(state)["family"] is None
    assert weightport._call.load_host.cache_info().misses == loads

    recipes.mkdir(parents=True)
    (recipes / "toy.json").write_text(json.dumps(RECIPE))
    assert list(weightport.load(state)) == ["first"]
    (recipes / "toy.json").write_text(json.dumps(RECIPE).replace("first", "second"))
    assert list(weightport.load(state)) == ["second"]
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("elsewhere").absolute()))
    assert weightport.inspect(state)["family"] is None


def test_a_skipped_plugin_is_a_warning(sample):
    Path("broken.json").write_text("{")
    with pytest.warns(weightport.Warning, match=r"skipped .*broken\.json") as caught:
        weightport.detect(sample, plugins="broken.json")
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert len(weightport.plugins("broken.json")["skipped"]) == 1
