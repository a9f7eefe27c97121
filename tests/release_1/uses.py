"""Each use runs a program in an empty folder, and gives what can be seen of the result."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from observe import HERE, described, fields, make_input
from safetensors.numpy import save_file

# By name: the input, the output, and the options with which release 1 saved the plan.
PLANS = {
    "as-is": ("plain", "out.npz", "--target as-is --half --prefix module."),
    "diffusers": ("diffusers", "out/", "--target flax --set norm_num_groups=32"),
    "dinov2": ("dinov2", "out.pth", "--target original --set heads=2"),
    "eva02": ("eva02", "out.pth", "--target mmpretrain"),
    "llama": ("llama", "out/", "--target original --set heads=4"),
    "lora": ("lora", "out/", "--target diffusers"),
    "moge": ("moge", "out.safetensors", "--target original"),
    "perceiver": ("perceiver", "out.safetensors", "--set query_residual=false"),
    "whisper": ("whisper", "out.pth", "--target original --set heads=2"),
}
OUTPUTS = ("plain.safetensors", "plain.pth", "plain.npz", "plain.msgpack", "sharded/")
RECIPE = HERE / "plugins/notenet.json"
TO_ORIGINAL = ("--target", "original", "--set", "heads=2")


def built(weightport, name):
    """What this folder's CMakeLists.txt makes, in the program's build tree."""
    return weightport.path.parents[1] / "tests/release_1" / name


def saved_plan(weightport, name):
    source, output, _ = PLANS[name]
    make_input(source)
    weightport("convert", "in.safetensors", output, "--plan", HERE / f"plans/{name}.json")
    return described(output)


def tutorial(weightport, is_recipe):
    plugin = ("--plugins", RECIPE if is_recipe else built(weightport, "release_1_notenet.so"))
    make_input("notenet")
    plan = weightport.json("plan", "in.safetensors", *plugin)
    weightport("convert", "in.safetensors", "flax.safetensors", *plugin)
    weightport("convert", "flax.safetensors", "back.safetensors", "--target", "original", *plugin)
    return {
        "plan": [f"{each['name']} {each['dtype']} {each['shape']}" for each in plan["tensors"]],
        "dropped": plan["dropped"],
        "there": described("flax.safetensors"),
        "back": described("back.safetensors"),
    }


def context(weightport):
    save_file({"gain": np.ones(2, np.float32)}, "in.safetensors", {"author": "me"})
    Path("config.json").write_text('{"echo_me": true, "sizes": [1, 2.5], "inner": {"none": null}}')
    Path("params.json").write_text('{"dim": 8}')
    options = (
        "--plugins",
        built(weightport, "release_1_context.so"),
        "--family",
        "context",
        "--set",
        "heads=2",
    )
    weightport("convert", "in.safetensors", "out/", *options, "--template", "in.safetensors")
    return described("out/context.json")


def example(weightport, *command):

    make_input("dinov2", "model.safetensors")
    weightport("convert", "model.safetensors", "in.safetensors", *TO_ORIGINAL)
    variables = weightport.variables | {"PYTHONPATH": str(weightport.path.parents[1] / "python")}
    done = subprocess.run(
        [*command, "in.safetensors", "out.safetensors"], env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    printed = fields(json.loads(done.stdout)) if done.stdout.startswith("{") else done.stdout.splitlines()
    return {"printed": dict.fromkeys(sorted(printed), True), "wrote": described("out.safetensors")}


def compiled_example(weightport, name):
    return example(weightport, built(weightport, name))


def python_example(weightport):
    return example(weightport, sys.executable, HERE / "examples/convert.py")


def convert_reports(weightport):
    make_input("dinov2")
    make_input("notenet", "notenet.safetensors")
    Path("broken.pth").write_text("")
    yield weightport.json("convert", "in.safetensors", "out.pth", *TO_ORIGINAL, "--half")
    yield weightport.json("convert", "out.pth", "out/", "--target", "transformers", "--set", "heads=2")
    make_input("whisper", "whisper.safetensors")
    yield weightport.json(
        "convert", "whisper.safetensors", "whisper/", "--target", "transformers", "--set", "heads=2"
    )
    yield weightport.json("convert", "notenet.safetensors", "out.npz", "--plugins", RECIPE)
    yield weightport.json("convert", "in.safetensors", "p.npz", "--target", "as-is", "--prefix", "encoder.")
    many = ("in.safetensors", "broken.pth", "--out-dir", "many", "--target", "as-is")
    yield weightport.json("convert", *many, status=1)
    parts = ("convert", "in.safetensors", "parts/", "--target", "as-is", "--max-shard-size", "2kB")
    for step in (["--part", "1/1"], ["--part", "1/1"], ["--finish"]):
        yield weightport.json(*parts, *step)


def pipeline_reports(weightport):
    make_input("dinov2", "pipe/encoder/model.safetensors")
    make_input("plain", "pipe/head/model.safetensors")
    Path("pipe/model_index.json").write_text('{"encoder": ["a", "Encoder"], "head": ["b", "Head"]}')
    options = ("pipe", "out/", "--target", "transformers", "--set", "heads=2")
    yield weightport.json("convert", *options)
    yield weightport.json("verify", *options)


def inspect_reports(weightport):
    torch = pytest.importorskip("torch")
    tensors = {name: torch.from_numpy(array) for name, array in make_input("dinov2").items()}
    torch.save({"model": tensors, "epoch": 3}, "in.pth")
    make_input("plain", "unknown.safetensors")
    save_file({"lora_unet_conv_in.hada_w1_a": np.ones(2, np.float32)}, "near.safetensors", {"author": "me"})
    for file in ("in.pth", "unknown.safetensors", "near.safetensors"):
        yield weightport.json("inspect", file)


def detect_reports(weightport):
    make_input("dinov2")
    yield weightport.json("detect", "in.safetensors")


def plan_reports(weightport):
    for name in ("as-is", "dinov2", "whisper"):
        source, _, options = PLANS[name]
        make_input(source)
        yield weightport.json("plan", "in.safetensors", *options.split())
    make_input("dinov2")
    yield weightport.json("plan", "in.safetensors", "--target", "transformers")


def diff_reports(weightport):
    one = np.ones(2, np.float32)
    a = {"same": one, "values": one, "shape": one, "dtype": one, "old": 7 * one, "gone": 3 * one}
    b = {"same": one, "values": 2 * one, "shape": one[:1], "dtype": np.float16(one), "new": 7 * one}
    save_file(a, "a.safetensors")
    save_file(b | {"come": 5 * one}, "b.safetensors")
    save_file(a | {"values": np.nan * one}, "c.safetensors")
    for other in ("b.safetensors", "c.safetensors"):
        yield weightport.json("diff", "a.safetensors", other, status=1)


def verify_reports(weightport):
    make_input("dinov2")
    options = ("in.safetensors", "out/", "--target", "transformers", "--half", "--set", "heads=2")
    weightport("convert", *options)
    yield weightport.json("verify", *options)
    Path("out/config.json").write_text("{}")
    yield weightport.json("verify", *options, status=1)


def plugins_reports(weightport):
    Path("broken.json").write_text("{")
    make_input("notenet")
    yield weightport.json("plugins", "--plugins", "broken.json")
    yield weightport.json("plugins", "check", RECIPE, "in.safetensors")


def fields_of(weightport, reports):
    return dict.fromkeys(sorted(set().union(*map(fields, reports(weightport)))), True)


USES = {
    **{f"plan-{name}": partial(saved_plan, name=name) for name in PLANS},
    "recipe": partial(tutorial, is_recipe=True),
    "plugin-rebuilt": partial(tutorial, is_recipe=False),
    "plugin-context": context,
    **{
        f"example-{name}": partial(compiled_example, name=f"release_1_{name}")
        for name in ("c", "built_c", "cpp")
    },
    "example-python": python_example,
    **{
        reports.__name__: partial(fields_of, reports=reports)
        for reports in (
            convert_reports, pipeline_reports, inspect_reports, detect_reports, plan_reports, diff_reports,
            verify_reports, plugins_reports,
        )
    },
}  # fmt: skip
