"""Sharded checkpoints of any number of ranks, written by one process from PyTorch's own classes.

tests/parity has the real trainers write theirs. These can be large, oddly cut or broken.
"""

import collections
import io
import itertools
import pickle
from pathlib import Path
from unittest import mock

import torch
from torch.distributed.checkpoint import metadata as dcp
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta


def share(length, rank, ranks):
    """Start and size, as torch.chunk cuts: the last ranks get less, or nothing."""
    width = -(-length // ranks)
    start = min(rank * width, length)
    return start, min(width, length - start)


def grid(*counts):
    """Cuts a shape into so many pieces along each of its first axes."""

    def boxes(shape):
        padded = (*counts, *[1] * len(shape))
        axes = [[share(length, k, n) for k in range(n)] for length, n in zip(shape, padded, strict=False)]
        return [([s for s, _ in box], [n for _, n in box]) for box in itertools.product(*axes)]

    return boxes


def leaves(tree, path=()):
    if isinstance(tree, dict | list):
        for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(value, (*path, key))
    else:
        yield path, tree


def save_dcp(folder, tree, boxes, stored=lambda piece: piece.clone()):
    """Rank K writes each tensor's box K. Returns the metadata."""
    Path(folder).mkdir(parents=True)
    metadata = dcp.Metadata({}, planner_data={}, storage_data={})
    for path, tensor in leaves(tree):
        key = ".".join(map(str, path))
        metadata.planner_data[key] = path
        chunks = [dcp.ChunkStorageMetadata(torch.Size(at), torch.Size(n)) for at, n in boxes(tensor.shape)]
        properties = dcp.TensorProperties(tensor.dtype)
        metadata.state_dict_metadata[key] = dcp.TensorStorageMetadata(properties, tensor.shape, chunks)
        for rank, chunk in enumerate(chunks):
            box = tuple(slice(at, at + n) for at, n in zip(chunk.offsets, chunk.sizes, strict=True))
            torch.save(stored(tensor[box]), piece := io.BytesIO())
            with Path(folder, name := f"__{rank}_0.distcp").open("ab") as file:
                place = _StorageInfo(name, file.tell(), file.write(piece.getbuffer()))
            metadata.storage_data[dcp.MetadataIndex(key, chunk.offsets, rank)] = place
    write_metadata(folder, metadata)
    return metadata


def write_metadata(folder, metadata, name=".metadata"):
    Path(folder, name).write_bytes(pickle.dumps(metadata))


def dtensor(whole, rank, ranks, placement=None):
    """A rank's own, with no process group."""
    with mock.patch("torch.distributed.device_mesh.get_rank", return_value=rank):
        mesh = DeviceMesh("cpu", torch.arange(ranks), _init_backend=False)
    spec = DTensorSpec(mesh, (placement or Shard(0),), TensorMeta(whole.shape, whole.stride(), whole.dtype))
    return DTensor(whole.narrow(0, *share(len(whole), rank, ranks)).clone(), spec, requires_grad=False)


def save_dtensors(folder, tensors, ranks):
    Path(folder).mkdir(parents=True)
    for rank in range(ranks):
        state = {name: dtensor(tensor, rank, ranks) for name, tensor in tensors.items()}
        torch.save(state, Path(folder, f"model_world_size_{ranks}_rank_{rank}.pt"))


def padded_share(tensor, rank, ranks):
    start, size = share(tensor.numel(), rank, ranks)
    padding = -(-tensor.numel() // ranks) - size
    return torch.cat([tensor.reshape(-1)[start : start + size], tensor.new_zeros(padding)])


def save_zero(folder, tensors, ranks, stage=3, frozen=None, moments=None):
    """Returns the step's folder."""
    step = Path(folder, "global_step1")
    step.mkdir(parents=True)
    Path(folder, "latest").write_text(step.name)
    frozen = frozen or {}
    model = {
        "module": {
            name: torch.empty(0) if stage == 3 else v.bfloat16() for name, v in (tensors | frozen).items()
        },
        "buffer_names": [],
        "param_shapes": [collections.OrderedDict((name, tensor.shape) for name, tensor in tensors.items())],
        "frozen_param_shapes": {name: tensor.shape for name, tensor in frozen.items()} if stage > 1 else None,
        "frozen_param_fragments": frozen if stage > 1 else None,
        "shared_params": {},
        "global_steps": 1,
    }
    if stage < 3:
        torch.save(model, step / "mp_rank_00_model_states.pt")
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors.values()])
    for rank in range(ranks):
        state = {"zero_stage": stage, "partition_count": ranks if stage == 3 else [ranks], "moments": moments}
        if stage == 3:
            state["fp32_flat_groups"] = [torch.cat([padded_share(v, rank, ranks) for v in tensors.values()])]
            model["frozen_param_fragments"] = {
                name: padded_share(v, rank, ranks) for name, v in frozen.items()
            }
            torch.save(model, step / f"zero_pp_rank_{rank}_mp_rank_00_model_states.pt")
        else:
            state["single_partition_of_fp32_groups"] = [
                flat.narrow(0, *share(len(flat), rank, ranks)).clone()
            ]
        torch.save({"optimizer_state_dict": state}, step / f"zero_pp_rank_{rank}_mp_rank_00_optim_states.pt")
    return step
