"""make_sample.py NAMES.tsv OUTPUT.safetensors: writes F32 tensors whose elements count up from 1."""

import json
import math
import struct
import sys
from pathlib import Path


def main(names: str, output: str) -> None:
    header = {}
    count = 0
    for line in Path(names).read_text(encoding="utf-8-sig").splitlines():
        name, dtype, sizes = line.split("\t")
        if dtype != "F32":
            sys.exit(f"{names}: {name} is {dtype}, and this script writes only F32")
        shape = [int(size) for size in sizes.split(",") if size]
        start, count = count, count + math.prod(shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [4 * start, 4 * count]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    Path(output).write_bytes(struct.pack(f"<Q{len(text)}s{count}f", len(text), text, *range(1, count + 1)))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2])
