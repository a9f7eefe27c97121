"""Makes inputs that never change, and describes outputs as their own libraries read them."""

import hashlib
import json
import math
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

HERE = Path(__file__).parent
DTYPES = {"F32": np.float32, "F16": np.float16, "I64": np.int64}


def make_input(name, path="in.safetensors"):
    """The values come from a hash, since NumPy may change its generators."""
    tensors = {}
    for line in (HERE / f"inputs/{name}.tsv").read_text().splitlines():
        tensor, dtype, sizes = line.split("\t")
        shape = [int(size) for size in sizes.split(",") if size]
        noise = np.frombuffer(hashlib.shake_128(tensor.encode()).digest(2 * math.prod(shape)), "<u2")
        tensors[tensor] = (noise / 2**13 + 1).astype(DTYPES[dtype]).reshape(shape)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path)
    return tensors


def digest(tensors):
    whole = hashlib.sha256()
    for name, value in sorted(tensors.items()):
        array = np.asarray(value)
        whole.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return f"{len(tensors)} tensors, {whole.hexdigest()[:32]}"


def described_tree(tree):
    torch = pytest.importorskip("torch")
    if not isinstance(tree, dict):
        return tree
    if tree and all(map(torch.is_tensor, tree.values())):
        return digest(tree)
    return {key: described_tree(value) for key, value in tree.items()}


def described(path):
    path = Path(path)
    if path.is_dir():
        return {file.name: described(file) for file in sorted(path.iterdir())}
    if path.suffix == ".json":
        return json.loads(path.read_text())
    if path.suffix == ".npz":
        return digest(np.load(path))
    if path.suffix == ".msgpack":
        flax = pytest.importorskip("flax")
        tree = flax.serialization.msgpack_restore(path.read_bytes())
        return digest(flax.traverse_util.flatten_dict(tree, sep="/"))
    if path.suffix == ".pth":
        return described_tree(pytest.importorskip("torch").load(path, weights_only=True))
    with safe_open(path, "numpy") as file:
        metadata = {key: text for key, text in file.metadata().items() if not key.endswith("version")}
    return {"tensors": digest(load_file(path)), "metadata": metadata}


def fields(value, path=""):
    """The type of every field of a report, as lines such as '.files[]: str'."""
    found = {f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"}
    if isinstance(value, dict):
        found.update(*(fields(item, f"{path}.{key}") for key, item in value.items()))
    if isinstance(value, list):
        found.update(*(fields(item, f"{path}[]") for item in value))
    return found
