"""torch_baseline.py INPUT PLAN OUTPUT: the same conversion as a script does it: load, transform, save."""

import json
import pickle
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

DTYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16, "I64": torch.int64}


def load(path: Path) -> dict[str, torch.Tensor]:
    if path.suffix == ".safetensors":
        return load_file(path)
    if path.suffix != ".pickle":
        return dict(torch.load(path, weights_only=True))
    with path.open("rb") as file:
        tree = pickle.load(file)
    return {
        f"{module}/{name}": torch.from_numpy(array) for module in tree for name, array in tree[module].items()
    }


def evaluate(node: dict[str, Any], inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    match node["op"]:
        case "source":
            return inputs[node["name"]]
        case "fill":
            return torch.full(node["shape"], node["value"], dtype=DTYPES[node["dtype"]])
        case "concat":
            return torch.cat([evaluate(part, inputs) for part in node["inputs"]], node["axis"])
        case "slice":
            return evaluate(node["of"], inputs).narrow(
                node["axis"], node["start"], node["stop"] - node["start"]
            )
        case "permute":
            return evaluate(node["of"], inputs).permute(node["axes"])
        case "reshape":
            return evaluate(node["of"], inputs).reshape(node["shape"])
        case "cast":
            return evaluate(node["of"], inputs).to(DTYPES[node["dtype"]])
    raise ValueError(f"the baseline has no {node['op']}")


def save(tensors: dict[str, torch.Tensor], path: Path) -> None:
    if path.suffix == ".safetensors":
        save_file(tensors, path, {"format": "pt"})
    elif path.suffix == ".msgpack":
        from flax.serialization import msgpack_serialize
        from flax.traverse_util import unflatten_dict

        tree = unflatten_dict({name: tensor.numpy() for name, tensor in tensors.items()}, sep="/")
        path.write_bytes(msgpack_serialize(tree, in_place=True))
    else:
        torch.save(tensors, path)


if __name__ == "__main__":
    source, plan, output = map(Path, sys.argv[1:])
    weights = load(source)
    steps = json.loads(plan.read_text())["tensors"]
    save({step["name"]: evaluate(step["value"], weights).contiguous() for step in steps}, output)
