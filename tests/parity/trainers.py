"""trainers.py pytorch|deepspeed FOLDER: trains small models on several processes, and saves them there.

Beside each checkpoint, NAME.pt holds what its library makes of it. The processes meet on loopback.
"""

import os
import sys
from pathlib import Path

os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1", DS_ACCELERATOR="cpu")

import torch
import torch.distributed as dist
from torch import nn


class Net(nn.Module):
    """Few of its sizes divide by the ranks, and the gate has fewer rows than there are ranks."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed = nn.Embedding(11, 7)
        self.up = nn.Linear(7, 12)
        self.down = nn.Linear(12, 7)
        self.gate = nn.Linear(7, 2)
        self.head = nn.Linear(7, 11, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("table", torch.randn(3, 5))
        self.register_buffer("ids", torch.arange(5))

    def forward(self, ids):
        hidden = self.down(self.up(self.embed(ids)).relu())
        return self.head(hidden).square().mean() + self.gate(hidden).square().mean()


def with_pytorch(folder, rank, ranks):
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    line = init_device_mesh("cpu", (ranks,))
    square = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))

    def save_dcp(name, state, **how):
        dcp.save(state, storage_writer=dcp.FileSystemWriter(folder / name, **how))
        if rank == 0:
            dcp_to_torch_save(folder / name, folder / f"{name}.pt")

    def save_ranks(name, state):
        (folder / name).mkdir(exist_ok=True)
        torch.save(state, folder / name / f"model_world_size_{ranks}_rank_{rank}.pt")
        whole = {
            key: value.full_tensor() if isinstance(value, DTensor) else value for key, value in state.items()
        }
        if rank == 0:
            torch.save({"model": whole}, folder / f"{name}.pt")

    model = fully_shard(Net(), mesh=line)
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.arange(5) + rank).backward()
    optimizer.step()
    save_dcp("dcp-fsdp2", {"model": model.state_dict(), "optimizer": optimizer.state_dict()}, thread_count=2)
    model.table += rank  # as running statistics differ from rank to rank
    save_ranks("ranks-fsdp2", model.state_dict())

    model = parallelize_module(Net(), square["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    state = fully_shard(model, mesh=square["dp"]).state_dict()
    save_dcp("dcp-fsdp2-over-tp", {"model": state}, single_file_per_rank=False)

    whole = torch.randn(7, 3, 5, 2)
    placements = {
        "two_axes": [Shard(0), Shard(2)],
        "crossed": [Shard(2), Shard(1)],
        "one_axis_twice": [Shard(0), Shard(0)],
        "with_empty_pieces": [Shard(3), Shard(3)],
        "hybrid": [Replicate(), Shard(1)],
        "replica": [Replicate(), Replicate()],
    }
    state = {name: distribute_tensor(whole, square, how) for name, how in placements.items()}
    state |= {
        "bf16_on_a_submesh": distribute_tensor(whole.bfloat16(), square["tp"], [Shard(1)]),
        "channels_last": whole.to(memory_format=torch.channels_last),
        "scalar": torch.tensor(3),
        "empty": torch.empty(0, 3),
    }
    save_dcp("dcp-mesh", {"model": state})
    save_ranks("ranks-mesh", state)


def with_deepspeed(folder, rank, ranks):
    import deepspeed
    from deepspeed.utils.zero_to_fp32 import convert_zero_checkpoint_to_fp32_state_dict

    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # or it compiles a quicker all-reduce
    for name, stage, bf16, more in [
        ("zero1", 1, False, {}),
        ("zero1-frozen", 1, True, {}),
        ("zero2-frozen", 2, True, {}),
        ("zero2-aligned", 2, True, {"parameter_alignment": True}),
        ("zero3", 3, False, {}),
        ("zero3-frozen", 3, True, {"sub_group_size": 20}),
    ]:
        model = Net()
        model.up.requires_grad_(not name.endswith("frozen"))
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        groups = [{"params": [parameter for parameter in trained if parameter.ndim == n]} for n in (2, 1)]
        buckets = {"reduce_bucket_size": 10_000, "allgather_bucket_size": 10_000}
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "zero_optimization": {"stage": stage, **buckets, **more},
            "bf16": {"enabled": bf16},
        }
        engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(groups), config=config)
        engine.backward(engine(torch.arange(5) + rank))
        engine.step()
        engine.save_checkpoint(folder / name)
        dist.barrier()
        if rank == 0:
            convert_zero_checkpoint_to_fp32_state_dict(str(folder / name), str(folder), max_shard_size=None)
            (folder / "pytorch_model.bin").rename(folder / f"{name}.pt")


def run(rank, ranks, train, folder):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
    dist.init_process_group(
        "gloo", store=dist.FileStore(str(folder / "store"), ranks), rank=rank, world_size=ranks
    )
    train(folder, rank, ranks)
    dist.barrier()


if __name__ == "__main__":
    # Forked ranks share these imports, which take longer than all the rest.
    for module in ("torch._dynamo", "torch.distributed.checkpoint", "torch.distributed.fsdp"):
        __import__(module)
    train, ranks = {"pytorch": (with_pytorch, 4), "deepspeed": (with_deepspeed, 3)}[sys.argv[1]]
    if train is with_deepspeed:
        __import__("deepspeed")
    torch.multiprocessing.start_processes(run, (ranks, train, Path(sys.argv[2])), ranks, start_method="fork")
