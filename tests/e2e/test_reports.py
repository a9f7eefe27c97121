"""inspect, detect and plan"""

import argparse
import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from program import contents, listing
from samples import dinov2, holds, load, plain, random_tensors, save


@pytest.fixture(autouse=True)
def tensors():
    return save("vit.safetensors", dinov2(blocks=12, width=8), {"author": "someone"})


def test_inspect_reports_on_a_known_family(weightport, tensors):
    report = weightport.json("inspect", "vit.safetensors")
    assert (report["format"], report["metadata"]) == ("safetensors", {"author": "someone"})
    family = report["family"]
    assert (family["family"], family["layout"]) == ("dinov2", "original")
    assert sorted(family["targets"]) == ["refiners", "timm", "transformers"]
    parameters = sum(value.size for value in tensors.values())
    assert report["dtypes"] == {
        "F32": {"tensors": len(tensors), "parameters": parameters, "bytes": 4 * parameters}
    }
    assert {item["name"]: tuple(item["shape"]) for item in report["tensors"]} == {
        name: value.shape for name, value in tensors.items()
    }


def test_inspect_folds_repeated_blocks(weightport):
    text = weightport("inspect", "vit.safetensors")
    assert "blocks.{0..11}." in text and text.count("qkv") == 1


def test_inspect_never_folds_a_gap_or_an_odd_block_away(weightport):
    shapes = {f"blocks.{index}": [3 if index == 4 else 2] for index in [0, 1, 2, 3, 4, 5, 6, 8, 9, 10]}
    save("odd.safetensors", random_tensors(shapes))
    rows = re.findall(r"(\S+) +F32 (\[\d\])", weightport("inspect", "odd.safetensors"))
    assert sorted(rows) == [("4", "[3]"), ("{0..3}", "[2]"), ("{5..6}", "[2]"), ("{8..10}", "[2]")]


def test_inspect_says_what_keeps_the_nearest_family_from_matching(weightport, tensors):
    save("deit.safetensors", tensors | random_tensors({"pos_embed": [1, 16, 8]}))
    report = weightport.json("inspect", "deit.safetensors")
    assert report["family"] is None and report["nearest"][0]["family"] == "dinov2"
    assert (
        "pos_embed"
        in weightport("inspect", "deit.safetensors").partition("Nearest")[2].partition("Targets")[0]
    )


def test_inspect_shows_what_stands_beside_the_weights(weightport):
    training = {"model": plain(), "optimizer": plain(count=3), "epoch": 7, "args": argparse.Namespace(lr=1)}
    Path("last.pkl").write_bytes(pickle.dumps(training))
    report = weightport.json("inspect", "last.pkl")
    assert report["found_under"] == "model" and "argparse.Namespace" in report["globals"]
    assert {"name": "optimizer", "tensors": 3} in report["left_out"]
    text = weightport("inspect", "last.pkl")
    assert "optimizer (3 tensors)" in text and "epoch = 7" in text and "argparse.Namespace" in text
    assert len(weightport.json("inspect", "last.pkl", "--select", "optimizer")["tensors"]) == 3


def test_inspect_shows_a_file_with_several_sets_of_weights(weightport):
    Path("last.pkl").write_bytes(pickle.dumps({"model": plain(), "ema": plain()}))
    assert "--select" in weightport.refusal("convert", "last.pkl", "--target", "as-is")
    done = weightport.run("inspect", "last.pkl", "--json")
    assert done.returncode == 0 and "--select" in done.stderr
    assert len(json.loads(done.stdout)["tensors"]) == 8


def test_detect(weightport):
    report = weightport.json("detect", "vit.safetensors")
    assert (report["family"], report["layout"]) == ("dinov2", "original")
    assert report["variant"] and any("cls_token" in line for line in report["evidence"])
    assert "dinov2" in weightport("detect", "vit.safetensors", "--target", "as-is")
    save("plain.npz", plain())
    assert "unknown family" in weightport.refusal("detect", "plain.npz", "--json")


def test_a_plan_is_a_folded_table_and_writes_nothing(weightport):
    rows = [line.split() for line in weightport("plan", "vit.safetensors", "--half").splitlines()]
    name = "Transformer.TransformerLayer_{1..12}.Residual_1.SelfAttention.Distribute.Linear_2.bias"
    assert [name, "F16", "[8]", "blocks.{0..11}.attn.qkv.bias[8:16]", "|", "cast", "F16"] in rows
    assert len(rows) < 40 and ["Dropped", "mask_token:"] in [row[:2] for row in rows]
    assert listing() == ["vit.safetensors"]


@pytest.mark.parametrize("options", ["--target transformers --set heads=2 --half", "--target as-is"])
def test_a_saved_plan_gives_the_same_bytes_with_no_plugin(weightport, bare, options):
    Path("plan.json").write_text(weightport("plan", "vit.safetensors", *options.split(), "--json"))
    weightport("convert", "vit.safetensors", "direct/", *options.split())
    bare("convert", "vit.safetensors", "saved/", "--plan", "plan.json")
    assert contents("saved") == contents("direct")
    bare("verify", "vit.safetensors", "saved/", "--plan", "plan.json")


def test_a_saved_plan_remembers_how_the_weights_were_found(weightport):
    wanted = plain()
    inside = {f"net.{name}": value for name, value in wanted.items()}
    Path("last.pkl").write_bytes(pickle.dumps({"model": plain(seed=1), "ema": inside}))
    plan = weightport(
        "plan", "last.pkl", "--target", "as-is", "--select", "ema", "--prefix", "net.", "--json"
    )
    Path("plan.json").write_text(plan)
    weightport("convert", "last.pkl", "out.npz", "--plan", "plan.json")
    assert holds("out.npz", wanted)


def test_a_plan_that_was_saved_on_windows(weightport, tensors):
    plan = weightport("plan", "vit.safetensors", "--target", "as-is", "--json")
    Path("plan.json").write_text(plan, "utf-8-sig", newline="\r\n")
    weightport("convert", "vit.safetensors", "out.npz", "--plan", "plan.json")
    assert holds("out.npz", tensors)


def run_edited(program, edit):
    plan = program.json("plan", "vit.safetensors", "--target", "as-is")
    edit(plan["tensors"])
    Path("plan.json").write_text(json.dumps(plan))
    return ("convert", "vit.safetensors", "out.npz", "--plan", "plan.json")


def test_an_edited_plan_runs(weightport, tensors):
    def add_a_transpose(outputs):
        source = {"op": "source", "name": "mask_token"}
        outputs.append({"name": "column", "value": {"op": "permute", "axes": [1, 0], "of": source}})

    weightport(*run_edited(weightport, add_a_transpose))
    assert np.array_equal(load("out.npz")["column"], tensors["mask_token"].T)


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda outputs: outputs.pop(), "neither uses nor drops"),
        (lambda outputs: outputs[0].update(name="norm.bias"), "norm.bias"),
        (lambda outputs: outputs[0].update(shpae=[1]), "shpae"),
    ],
)
def test_a_plan_that_was_edited_wrongly_is_refused(weightport, edit, said):
    message = weightport.refusal(*run_edited(weightport, edit))
    assert "plan.json" in message and said in message


@pytest.mark.parametrize(
    "text", [None, "", "[1]", '{"input": 3', "[" * 100_000], ids=lambda text: str(text)[:12]
)
def test_a_file_that_is_no_plan(weightport, text):
    if text is not None:
        Path("plan.json").write_text(text)
    assert "plan.json" in weightport.refusal("convert", "vit.safetensors", "out.npz", "--plan", "plan.json")
