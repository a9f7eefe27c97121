"""Writes a tiny DINOv2 with random weights, in the original layout. Needs only the standard library.

usage: make_sample.py OUTPUT.safetensors
"""

import json
import math
import random
import struct
import sys
from pathlib import Path

WIDTH, BLOCKS, PATCH, GRID = 64, 2, 14, 4


def shapes() -> dict[str, list[int]]:
    tensors = {"cls_token": [1, 1, WIDTH], "pos_embed": [1, GRID * GRID + 1, WIDTH], "mask_token": [1, WIDTH]}
    layers = {"patch_embed.proj": [WIDTH, 3, PATCH, PATCH], "norm": [WIDTH]}
    for block in (f"blocks.{index}" for index in range(BLOCKS)):
        tensors |= {f"{block}.ls1.gamma": [WIDTH], f"{block}.ls2.gamma": [WIDTH]}
        layers |= {
            f"{block}.norm1": [WIDTH],
            f"{block}.attn.qkv": [3 * WIDTH, WIDTH],
            f"{block}.attn.proj": [WIDTH, WIDTH],
            f"{block}.norm2": [WIDTH],
            f"{block}.mlp.fc1": [4 * WIDTH, WIDTH],
            f"{block}.mlp.fc2": [WIDTH, 4 * WIDTH],
        }
    for layer, shape in layers.items():
        tensors |= {f"{layer}.weight": shape, f"{layer}.bias": shape[:1]}
    return tensors


def write_sample(path: Path) -> None:
    generator = random.Random(0)
    header: dict[str, object] = {}
    data = bytearray()
    for name, shape in shapes().items():
        start, count = len(data), math.prod(shape)
        data += struct.pack(f"<{count}f", *(generator.uniform(-0.1, 0.1) for _ in range(count)))
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    write_sample(Path(sys.argv[1]))
