"""Has Orbax save checkpoints from eight devices, and notes what it restores from each.

usage: orbax_checkpoints.py FOLDER. It is a process of its own because JAX counts its devices once.
"""

import hashlib
import json
import os
import sys
from pathlib import Path

os.environ |= {
    "JAX_PLATFORMS": "cpu",
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    "XLA_FLAGS": "--xla_force_host_platform_device_count=8",
}

import jax
import ml_dtypes
import numpy as np
import orbax.checkpoint as ocp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

MESH = Mesh(np.array(jax.devices()).reshape(2, 4), ("data", "model"))
RANDOM = np.random.default_rng(0)


def array(shape, *axes, dtype=np.float32):
    values = (9 * RANDOM.standard_normal(shape)).astype(dtype)
    return jax.device_put(values, NamedSharding(MESH, PartitionSpec(*axes)))


def train_state():
    params = {
        "embed": array((40, 24), "data", "model"),
        "model": {"kernel": array((6, 20), None, "model", dtype=ml_dtypes.bfloat16)},
        "layers": [{"conv": array((3, 8, 5, 6), None, "model", None, "data")}, {"bias": array((7,))}],
        "with.dot/and slash": array((8,), ("data", "model"), dtype=np.float16),
        "fp8": array((4, 4), "model", dtype=ml_dtypes.float8_e4m3fn),
        "counts": array((5,), dtype=np.int8),
        "mask": array((6,), "data", dtype=bool),
        "zeros": jax.device_put(np.zeros((4, 3), np.float32), NamedSharding(MESH, PartitionSpec("data"))),
        "scale": array(()),
        "on_host": RANDOM.standard_normal((37, 11)),
    }
    optimizer = ({"mu": array((40, 24), "data"), "count": array((), dtype=np.int32)}, None)
    return {"params": params, "batch_stats": {"mean": array((4,))}, "opt_state": optimizer, "step": 7}


def facts_of(restored):
    leaves = jax.tree_util.tree_leaves_with_path(restored["params"] | restored["batch_stats"])
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): (
            leaf.dtype.name,
            leaf.shape,
            hashlib.sha256(np.asarray(leaf).tobytes()).hexdigest(),
        )
        for path, leaf in leaves
    }


def main(folder):
    state = train_state()
    small_chunks = jax.tree.map(lambda _: ocp.SaveArgs(chunk_byte_size=64), state)
    variants = {
        "zarr2-ocdbt": ({}, None),
        "zarr3-ocdbt": ({"use_zarr3": True}, small_chunks),
        "zarr2-files": ({"use_ocdbt": False}, None),
        "zarr3-files": ({"use_ocdbt": False, "use_zarr3": True}, None),
        "uncompressed": ({"use_compression": False}, None),
    }
    expected = {}
    for name, (options, save_args) in variants.items():
        with ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)) as checkpointer:
            checkpointer.save(folder / name, args=ocp.args.PyTreeSave(state, save_args=save_args))
            expected[name] = facts_of(checkpointer.restore(folder / name))

    with ocp.CheckpointManager(folder / "run") as manager:
        items = {"state": ocp.args.StandardSave(state), "notes": ocp.args.JsonSave({"rate": 0.1})}
        manager.save(7, args=ocp.args.Composite(**items))
        manager.wait_until_finished()
        expected["run/7"] = facts_of(manager.restore(7)["state"])
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
