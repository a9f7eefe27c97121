"""Each format's own library, as the judge of what weightport reads and writes."""

import hashlib
import os
from pathlib import Path

import pytest

os.environ.setdefault("JAX_PLATFORMS", "cpu")

need = pytest.importorskip
np = need("numpy")
torch = need("torch")
safetensors = need("safetensors.torch")
flax = need("flax")
need("ml_dtypes")  # gives NumPy the names of bfloat16 and float8


def dtype_name(value):
    return str(value.dtype).removeprefix("torch.") if torch.is_tensor(value) else value.dtype.name


def row_major_bytes(value):
    if torch.is_tensor(value):
        dense = torch.empty(value.shape, dtype=value.dtype).copy_(value.detach())
        return dense.reshape(-1).view(torch.uint8).numpy().tobytes() if dense.numel() else b""
    array = np.asarray(value)
    return (array.byteswap() if array.dtype.byteorder == ">" else array).tobytes()


def facts(tensors):
    """What a conversion must keep, in a form that compares NaNs by their bits."""
    return {
        name: (dtype_name(value), tuple(value.shape), hashlib.sha256(row_major_bytes(value)).hexdigest())
        for name, value in tensors.items()
    }


def load(path):
    """The tensors by name."""
    suffix = Path(path).suffix
    if suffix == ".safetensors":
        return safetensors.load_file(path)
    if suffix == ".npz":
        with np.load(path) as arrays:
            return dict(arrays)
    if suffix == ".msgpack":
        tree = flax.serialization.msgpack_restore(Path(path).read_bytes())
        return flax.traverse_util.flatten_dict(tree, sep="/")
    return torch.load(path, weights_only=True, mmap=True)


def converted(weightport, source, output="out.safetensors", *arguments):
    """The facts of the output, as its own library loads it."""
    weightport("convert", source, output, "--target", "as-is", *arguments)
    return facts(load(output))
