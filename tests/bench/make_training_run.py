"""make_training_run.py FORMAT FOLDER RANKS MATRICES ROWS COLUMNS: a sharded checkpoint of F32 weights.

Each matrix has a vector beside it, as a layer has its norm.
"""

import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))
from training_runs import grid, save_dcp, save_dtensors, save_zero


def main() -> None:
    kind, folder = sys.argv[1:3]
    ranks, matrices, rows, columns = map(int, sys.argv[3:])
    # Each tensor starts elsewhere in one pool.
    pool = torch.randn(rows * columns + matrices, generator=torch.Generator().manual_seed(0))
    tensors = {}
    for number in range(matrices):
        tensors[f"layers.{number}.weight"] = pool[number:][: rows * columns].view(rows, columns)
        tensors[f"layers.{number}.norm"] = pool[number:][:rows]
    if kind == "zero":
        save_zero(folder, tensors, ranks)
    elif kind == "dtensors":
        save_dtensors(folder, tensors, ranks)
    else:
        save_dcp(folder, {"model": tensors}, {"dcp": grid(ranks), "dcp-grid": grid(ranks // 2, 2)}[kind])


if __name__ == "__main__":
    main()
