"""A folder of models with a model_index.json."""

import errno
import json
import shutil
from pathlib import Path

import pytest
from program import contents, listing
from samples import change_one_byte, dinov2, holds, plain, save

OPTIONS = ("--target", "transformers", "--set", "heads=2")
CONVERT = ("convert", "pipe", "out/", *OPTIONS)
INDEX = {"encoder": ["a", "Encoder"], "head": ["b", "Head"], "scheduler": ["c", "Scheduler"]}


@pytest.fixture(autouse=True)
def pipeline():
    save("pipe/encoder/weights.safetensors", dinov2(blocks=1, width=8))
    save("pipe/head/model.safetensors", plain())
    texts = {"model_index.json": json.dumps(INDEX), "scheduler/steps.json": "{}", ".git/HEAD": "main"}
    for name, text in texts.items():
        Path("pipe", name).parent.mkdir(exist_ok=True)
        Path("pipe", name).write_text(text)


def test_known_components_are_converted_and_the_others_copied_and_named(weightport):
    report = weightport.json(*CONVERT)
    assert [(item["name"], item["family"]) for item in report["components"]] == [("encoder", "dinov2")]
    assert [item["name"] for item in report["unconverted"]] == ["head", "scheduler"]
    assert report["copied"] == ["head/model.safetensors", "scheduler/steps.json"]

    weightport("convert", "pipe/encoder", "alone/", *OPTIONS)
    assert contents("out/encoder") == contents("alone")
    assert all(contents("out")[name] == contents("pipe")[name] for name in report["copied"])
    assert json.loads(Path("out/model_index.json").read_text()) == INDEX and ".git" not in listing("out")
    assert "head: no plugin recognises it" in weightport(*CONVERT, "--force")


@pytest.mark.parametrize(("target", "settings"), [("transformers", ["--set", "heads=2"]), ("as-is", [])])
def test_verify_infers_the_target_and_dtype(weightport, target, settings):
    weightport("convert", "pipe", "out/", "--target", target, "--half", *settings)
    report = weightport.json("verify", "pipe", "out", *settings)
    assert (report["same"], report["target"], report["dtype"]) == (True, target, "F16")


def test_verify_names_every_wrong_tensor_and_file(weightport):
    weightport(*CONVERT)
    change_one_byte("out/encoder/model.safetensors", "layernorm.bias")
    change_one_byte("out/head/model.safetensors", "layer.0.weight")
    Path("out/encoder/config.json").unlink()
    Path("out/scheduler/steps.json").unlink()
    Path("out/model_index.json").write_text(json.dumps(INDEX | {"head": None}))
    report = weightport.json("verify", "pipe", "out/", *OPTIONS, status=1)
    assert [item["name"] for item in report["different"]] == ["encoder/layernorm.bias"]
    assert [item["name"] for item in report["different_files"]] == [
        "encoder/config.json",
        "model_index.json",
        "head/model.safetensors",
        "scheduler/steps.json",
    ]


def test_a_fault_in_the_last_copy_leaves_nothing(faulty):
    assert "No space left" in faulty.with_env(FAULT=f"fallocate 4 {errno.ENOSPC}").refusal(*CONVERT)


def test_the_output_never_lies_within_the_input(weightport):
    assert "within the input" in weightport.refusal("convert", "pipe", "pipe/out/", *OPTIONS, "--force")


def test_a_component_without_weights_is_refused(weightport):
    Path("pipe/head/model.safetensors").rename("pipe/head/config.json")
    assert "'head' has no weights" in weightport.refusal(*CONVERT)
    shutil.rmtree("pipe/head")
    assert "'head' has no weights" in weightport.refusal(*CONVERT)


def test_only_listed_folders_are_components_and_all_else_is_copied_or_named(weightport):
    Path("pipe/checkpoint-500").mkdir()
    Path("pipe/checkpoint-500/optimizer.bin").write_text("not weights")
    save("pipe/whole-pruned.safetensors", dinov2(blocks=1, width=8) | plain())
    save("pipe/encoder/weights.fp16.safetensors", dinov2(blocks=1, width=8))
    Path("pipe/README.md").write_text("# A pipeline")
    report = weightport.json(*CONVERT)
    assert "README.md" in report["copied"]
    assert [item["name"] for item in report["not_copied"]] == ["checkpoint-500/", "whole-pruned.safetensors"]
    assert [item["name"] for item in report["components"][0]["not_copied"]] == ["weights.fp16.safetensors"]


def test_a_cast_covers_a_component_that_no_plugin_knows(weightport):
    weightport(*CONVERT, "--half")
    assert holds("out/head/model.safetensors", {name: value.astype("f2") for name, value in plain().items()})


def test_the_index_keeps_what_only_python_reads(weightport):
    Path("pipe/model_index.json").write_text(json.dumps(INDEX | {"limit": float("inf"), "seed": 10**30}))
    weightport(*CONVERT)
    assert json.loads(Path("out/model_index.json").read_text()) == INDEX | {
        "limit": float("inf"),
        "seed": 10**30,
    }


def test_a_hub_caches_folder_opens(weightport):
    Path("models--a--b/blobs").mkdir(parents=True)
    shutil.copytree("pipe", "models--a--b/snapshots/abc")
    weightport(*CONVERT)
    weightport("convert", "models--a--b", "cached/", *OPTIONS)
    assert contents("cached") == contents("out")


@pytest.mark.parametrize("component", ["encoder", "head"])
def test_another_models_weights_in_a_component_need_force_and_then_go(weightport, component):
    Path("out", component).mkdir(parents=True)
    Path("out", component, "pytorch_model.bin").write_text("earlier")
    assert "pytorch_model.bin already exists" in weightport.refusal(*CONVERT)
    weightport(*CONVERT, "--force")
    assert "pytorch_model.bin" not in listing(f"out/{component}")


def test_a_saved_plan_and_parts_give_the_same_files(weightport):
    weightport(*CONVERT)
    Path("plan.json").write_text(weightport("plan", "pipe", *OPTIONS, "--json"))
    weightport("convert", "pipe", "planned/", "--plan", "plan.json")
    for last in (["--part", "2/2"], ["--part", "1/2"], ["--finish"]):
        weightport("convert", "pipe", "parts/", *OPTIONS, *last)
    assert contents("planned") == contents("parts") == contents("out")
    assert "encoder/layernorm.bias" in weightport("plan", "pipe", *OPTIONS)


def test_it_is_one_of_many_inputs(weightport):
    weightport(*CONVERT)
    weightport("convert", "--out-dir", "many", "pipe/", *OPTIONS)
    assert contents("many/pipe") == contents("out")


@pytest.mark.parametrize("command", ["inspect", "detect"])
def test_a_command_for_one_model_names_the_components(weightport, command):
    assert "encoder" in weightport.refusal(command, "pipe")
