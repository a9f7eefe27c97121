"""A folder of models with a model_index.json."""

import errno
import json
from pathlib import Path

import pytest
from program import contents, listing
from samples import dinov2, plain, save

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


def test_a_fault_in_the_last_copy_leaves_nothing(faulty):
    assert "No space left" in faulty.with_env(FAULT=f"fallocate 4 {errno.ENOSPC}").refusal(*CONVERT)


def test_the_output_never_lies_within_the_input(weightport):
    assert "within the input" in weightport.refusal("convert", "pipe", "pipe/out/", *OPTIONS, "--force")


def test_it_is_one_of_many_inputs(weightport):
    weightport(*CONVERT)
    weightport("convert", "--out-dir", "many", "pipe/", *OPTIONS)
    assert contents("many/pipe") == contents("out")


@pytest.mark.parametrize("command", ["inspect", "detect", "plan"])
def test_a_command_for_one_model_names_the_components(weightport, command):
    assert "encoder" in weightport.refusal(command, "pipe")
