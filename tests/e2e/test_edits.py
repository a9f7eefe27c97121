"""--drop."""

import json
from pathlib import Path

import pytest
from samples import dinov2, holds, metadata_of, plain, save

HEADS = ("--set", "heads=2")
STRAYS = {"probe.weight": plain()["layer.0.weight"], "steps[0]": plain()["layer.1.weight"]}


def without(tensors, *names):
    return {name: tensor for name, tensor in tensors.items() if name not in names}


@pytest.mark.parametrize("wrapper", ["", "module."])
def test_a_refusal_over_strays_suggests_dropping_them_and_the_default_route_is_then_taken(
    weightport, wrapper
):
    model = {wrapper + name: tensor for name, tensor in dinov2().items()}
    save("clean.safetensors", model)
    save("in.safetensors", model | STRAYS)
    assert "--drop" in weightport.refusal("convert", "in.safetensors", "out.safetensors", *HEADS)

    drops = ("--drop", "pro*.w*", "--drop", "steps[0]")
    report = weightport.json("convert", "in.safetensors", "out.safetensors", *HEADS, *drops)
    assert report["family"] == weightport.json("detect", "in.safetensors", *drops)["family"] == "dinov2"
    assert STRAYS.keys() <= {entry["name"] for entry in report["dropped"]}
    weightport("convert", "clean.safetensors", "expected.safetensors", *HEADS)
    weightport("diff", "out.safetensors", "expected.safetensors")
    weightport("verify", "in.safetensors", "out.safetensors")

    Path("plan.json").write_text(weightport("plan", "in.safetensors", "--json", *HEADS, *drops))
    assert (
        weightport.json("convert", "in.safetensors", "again.safetensors", "--plan", "plan.json")["dropped"]
        == report["dropped"]
    )
    assert Path("again.safetensors").read_bytes() == Path("out.safetensors").read_bytes()


def test_an_unknown_family_keeps_its_layout_and_its_files(weightport):
    save("in/model.safetensors", plain())
    Path("in/config.json").write_text('{"layers":4}')
    assert "layer.1.weight" in weightport("convert", "in", "out/", "--drop", "*.1.*")
    assert holds("out/model.safetensors", without(plain(), "layer.1.weight"))
    assert Path("out/config.json").read_text() == '{"layers":4}'


@pytest.mark.parametrize(
    ("pattern", "words"),
    [("layer.1", "matches no tensor"), ("layer.?.weight", "matches no tensor"), ("*", "leaves none")],
)
def test_a_pattern_must_match_some_whole_names_and_not_all(weightport, pattern, words):
    save("in.safetensors", plain())
    arguments = ("in.safetensors", "out.safetensors", "--drop", "layer.0.weight", "--drop", pattern)
    assert words in weightport.refusal("convert", *arguments)


def test_a_shared_tensor_outlives_the_name_that_it_was_stored_under(weightport):
    save("in.safetensors", plain(2), {"twin": "layer.0.weight"})
    weightport("convert", "in.safetensors", "out.safetensors", "--drop", "layer.0.weight")
    assert holds(
        "out.safetensors", without(plain(2), "layer.0.weight") | {"twin": plain(2)["layer.0.weight"]}
    )
    assert "twin" not in metadata_of("out.safetensors")


def test_a_pipeline_loses_them_in_every_component_or_in_one(weightport):
    for name in "ab":
        save(f"pipe/{name}/model.safetensors", plain())
    Path("pipe/model_index.json").write_text(json.dumps({"a": ["x", "A"], "b": ["x", "B"]}))
    drops = ("--drop", "layer.0.*", "--drop", "b/layer.1.*")
    weightport("convert", "pipe", "out/", *drops)
    assert holds("out/a/model.safetensors", without(plain(), "layer.0.weight"))
    assert holds("out/b/model.safetensors", without(plain(), "layer.0.weight", "layer.1.weight"))
    weightport("verify", "pipe", "out")
    Path("plan.json").write_text(weightport("plan", "pipe", "--json", *drops))
    weightport("verify", "pipe", "out", "--plan", "plan.json")
    assert "matches no tensor" in weightport.refusal("convert", "pipe", "other/", "--drop", "c/*")
