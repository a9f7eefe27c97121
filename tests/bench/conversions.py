"""The tables `conversions`, `scaling` and `commands`."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass, replace

from harness import Bench, print_head
from sparse import write_mixture_of_experts


@dataclass(frozen=True)
class Work:
    name: str
    layout: str
    input: str
    output: str
    arguments: tuple[str, ...] = ()


CONVERSIONS = (
    Work("DINOv2-L", "dinov2-vitl14", ".pth", ".safetensors"),
    Work("DINOv2-L, --half", "dinov2-vitl14", ".pth", ".safetensors", ("--half",)),
    Work("EVA-02-L", "eva02-large", ".pt", ".pth"),
    Work("MoGe v2", "moge-v2-vitl", ".pt", ".safetensors"),
    Work("Perceiver language", "perceiver-language", ".pickle", ".safetensors"),
    Work("SD VAE", "sd-vae", ".safetensors", ".msgpack"),
    Work("SD 1.5 UNet", "sd15-unet", ".safetensors", ".msgpack"),
    Work("Llama 3.2 1B", "llama-3.2-1b", ".safetensors", ".pth", ("--target=original", "--set=heads=32")),
)


def conversions(bench: Bench) -> None:
    print_head("work", "input", "cp", "weightport", "× cp", "memory", "PyTorch", "its memory")
    for work in CONVERSIONS:
        if layout := bench.released(work.layout):
            with bench.checkpoint(layout, work.input) as source:
                bench.against_cp(work.name, source, work.output, work.arguments, torch=True)


def transposed(bench: Bench, name: str, count: int, shape: str) -> None:
    with bench.checkpoint(bench.made_up(count, shape), ".safetensors") as source:
        path = bench.plan(source, ["--target", "as-is"])
        plan = json.loads(path.read_text())
        plan["tensors"] = [
            {"name": tensor["name"], "value": {"op": "permute", "axes": [1, 0], "of": tensor["value"]}}
            for tensor in plan["tensors"]
        ]
        path.write_text(json.dumps(plan))
        bench.against_cp(name, source, ".safetensors", ["--plan", path])


def scaling(bench: Bench) -> None:
    print_head("work", "input", "cp", "weightport", "× cp", "memory")
    for count in (30, 300):
        with bench.checkpoint(bench.made_up(count, "4096,1024"), ".pth") as source:
            bench.against_cp(f"{count} matrices", source, ".safetensors", ["--target", "as-is"])
        transposed(bench, f"{count} matrices, transposed", count, "4096,1024")
    transposed(bench, "one matrix, transposed", 1, "23200,23200")
    for count in (20_000, 200_000):
        with bench.checkpoint(bench.made_up(count, "16,16"), ".safetensors") as source:
            bench.against_cp(f"{count:,} small tensors", source, ".safetensors", ["--target", "as-is"])


def commands(bench: Bench) -> None:
    print_head("command", "time", "memory")
    if layout := bench.released("dinov2-vitl14"):
        with bench.checkpoint(layout, ".pth") as source:
            output = bench.folder / "converted.safetensors"
            subprocess.run([bench.program, "convert", source, output, "--quiet"], check=True)
            os.sync()
            bench.alone("`detect`, DINOv2-L", "detect", source)
            bench.alone("`verify`, DINOv2-L", "verify", source, output)
            bench.alone("`diff`, DINOv2-L with itself", "diff", output, output)
            output.unlink()
    if layout := bench.released("llama-3.1-70b"):
        with bench.checkpoint(layout, ".safetensors", "--sparse") as source:
            bench.alone(
                "`plan`, Llama 3.1 70B, sparse", "plan", source, "--target=original", "--set=heads=64"
            )
    # Its own vocabulary, and one so small that the tensors alone count.
    for tokens in (129_280, 512):
        source = bench.folder / "mixture"
        count = write_mixture_of_experts(source, shards=160, tokens=tokens)
        name = f"`plan`, DeepSeek-V3 to GGUF, sparse: {count:,} tensors, {tokens:,} tokens"
        replace(bench, earlier=None).alone(name, "plan", source, "--target=gguf")  # Release 1 has no GGUF.
        shutil.rmtree(source)
