"""make_checkpoint.py LAYOUT.tsv OUTPUT [--sparse]: a checkpoint with a layout's names, dtypes and shapes.

A layout has a row a tensor: name, dtype and comma-separated shape, with tabs between them. A sparse
checkpoint is a safetensors file whose data is one hole.
"""

import math
import pickle
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from sparse import Row, write_sparse

DTYPES = {
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I32": torch.int32,
    "I64": torch.int64,
}


def read_layout(path: Path) -> list[Row]:
    rows = (line.split("\t") for line in path.read_text().splitlines())
    return [(name, dtype, [int(n) for n in shape.split(",") if n]) for name, dtype, shape in rows]


def write_random(rows: list[Row], output: Path) -> None:
    # Drawing every value would take longer than the benchmark. Each tensor starts elsewhere in the pool.
    pool = torch.randn(1_000_003, generator=torch.Generator().manual_seed(0)) / 20
    tensors = {}
    for number, (name, dtype, shape) in enumerate(rows):
        count = math.prod(shape)
        values = pool[number % 1000 :][:count].to(DTYPES[dtype])
        tensors[name] = values.repeat(-(-count // len(values)))[:count].reshape(shape).clone()
    if output.suffix == ".safetensors":
        save_file(tensors, output, {"format": "pt"})
    elif output.suffix == ".pickle":
        tree: dict[str, dict[str, object]] = {}
        for name, tensor in tensors.items():
            module, parameter = name.rsplit("/", 1)
            tree.setdefault(module, {})[parameter] = tensor.numpy()
        with output.open("wb") as file:
            pickle.dump(tree, file, protocol=4)
    else:
        torch.save(tensors, output)


if __name__ == "__main__":
    write = write_sparse if "--sparse" in sys.argv else write_random
    write(read_layout(Path(sys.argv[1])), Path(sys.argv[2]))
