"""--drop, --rename and --keep-dtype, and the layout that an edit or a cast keeps."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from program import contents
from samples import dinov2, holds, load, metadata_of, plain, save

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


def renamed(tensors, old, new):
    return {new + name[len(old) :] if name.startswith(old) else name: each for name, each in tensors.items()}


def halved(tensors, *spared):
    return {name: each if name in spared else each.astype(np.float16) for name, each in tensors.items()}


@pytest.mark.parametrize(
    ("rules", "names"),
    [
        (["layer.=block."], ["block.0.weight", "block.1.weight"]),
        (["layer.0.="], ["weight", "layer.1.weight"]),
        (["=model."], ["model.layer.0.weight", "model.layer.1.weight"]),
        (["layer.0.=layer.1.", "layer.1.=layer.0."], ["layer.1.weight", "layer.0.weight"]),
        (["layer.0=first", "layer=other"], ["first.weight", "other.1.weight"]),
        (["layer.*.wei=h.*.li"], ["h.0.light", "h.1.light"]),
        (["*.1.*=*_last/*=x"], ["layer.0.weight", "layer_last/weight=x"]),
    ],
)
def test_a_rename_replaces_the_start_of_names(weightport, rules, names):
    tensors = save("in.safetensors", plain(2))
    weightport("convert", "in.safetensors", "out.safetensors", *(f"--rename={rule}" for rule in rules))
    assert holds("out.safetensors", dict(zip(names, tensors.values(), strict=True)))
    weightport("verify", "in.safetensors", "out.safetensors")


@pytest.mark.parametrize(
    ("options", "words", "status"),
    [
        ("--rename weight=w", "matches no tensor", 1),
        ("--rename layer.0=x --drop layer.0.*", "matches no tensor", 1),
        ("--rename layer.=x. --drop x.*", "matches no tensor", 1),
        ("--rename layer.0=layer.1", "both 'layer.0.weight' and 'layer.1.weight'", 1),
        ("--rename layer.0.weight=", "without a name", 1),
        ("--rename layer", "OLD=NEW", 2),
        ("--rename layer=*", "stands for none", 2),
        ("--half --keep-dtype layer.0", "matches no tensor", 1),
        ("--rename layer=x --half --keep-dtype layer.*", "matches no tensor", 1),
    ],
)
def test_an_edit_that_misses_or_would_lose_a_tensor_is_refused(weightport, options, words, status):
    save("in.safetensors", plain())
    assert words in weightport.refusal(
        "convert", "in.safetensors", "out.npz", *options.split(), status=status
    )


@pytest.mark.parametrize("wrapper", ["", "module."])
def test_a_family_is_detected_after_the_edits_which_a_plan_remembers(weightport, wrapper):
    save("clean.safetensors", dinov2())
    model = renamed(renamed(dinov2(), "blocks.", "stages."), "norm.", "new_norm.")
    save("in.safetensors", renamed(model | {"norm.bias": np.ones(3)}, "", wrapper))
    edits = ("--rename", "stages.=blocks.", "--rename", "new_norm.=norm.", "--drop", "norm.*")
    assert weightport.json("detect", "in.safetensors", *edits)["family"] == "dinov2"
    weightport("convert", "clean.safetensors", "expected.safetensors", *HEADS)
    weightport("convert", "in.safetensors", "out.safetensors", *HEADS, *edits)
    assert holds("out.safetensors", load("expected.safetensors"))
    weightport("verify", "in.safetensors", "out.safetensors")
    Path("plan.json").write_text(weightport("plan", "in.safetensors", "--json", *HEADS, *edits))
    weightport("convert", "in.safetensors", "again.safetensors", "--plan", "plan.json")
    assert Path("again.safetensors").read_bytes() == Path("out.safetensors").read_bytes()


def test_a_shared_tensor_stays_shared_under_new_names(weightport):
    save("in.safetensors", plain(1), {"layer.twin": "layer.0.weight"})
    weightport("convert", "in.safetensors", "out.safetensors", "--rename", "layer.=x.", "--half")
    assert holds("out.safetensors", halved(renamed(plain(1), "layer.", "x.")))
    assert {key: value for key, value in metadata_of("out.safetensors").items() if "twin" in key} == {
        "x.twin": "x.0.weight"
    }


def test_the_headers_list_of_quantised_layers_follows_a_rename(weightport):
    tensors = {f"{layer}.weight": np.ones((2, 2), np.uint8) for layer in "ab"}
    layers = {"a": {"format": "nvfp4"}, "b": {"format": "other"}, "a.absent": {}}
    save("in.safetensors", tensors, {"_quantization_metadata": json.dumps({"v": 1, "layers": layers})})
    weightport("convert", "in.safetensors", "out.safetensors", "--rename", "a.=b.", "--rename", "b.=net.b.")
    assert json.loads(metadata_of("out.safetensors")["_quantization_metadata"]) == {
        "v": 1,
        "layers": {"b": layers["a"], "net.b": layers["b"], "a.absent": {}},
    }


def test_a_cast_with_nowhere_to_go_keeps_the_layout_and_the_folder(weightport):
    tensors = save("in/model.safetensors", plain() | {"steps": np.array([70_000])})
    Path("in/config.json").write_text('{"torch_dtype": "float32"}')
    options = ("--half", "--keep-dtype", "*.2.*")
    report = weightport.json("convert", "in", *options)
    assert (report["output"], report["kept_dtype"]) == ("in.as-is/", ["layer.2.weight"])
    assert holds("in.as-is/model.safetensors", halved(tensors, "layer.2.weight", "steps"))
    assert json.loads(Path("in.as-is/config.json").read_text()) == {"torch_dtype": "float16"}
    weightport("verify", "in", "in.as-is")
    Path("plan.json").write_text(weightport("plan", "in", "--json", *options))
    weightport("convert", "in", "again/", "--plan", "plan.json")
    assert contents("again") == contents("in.as-is")


def test_a_cast_takes_the_default_route_or_its_refusal_and_otherwise_stays(weightport):
    save("in.safetensors", dinov2())
    assert weightport.json("convert", "in.safetensors", "a.npz", "--half")["target"] == "refiners"
    save("stray.safetensors", dinov2() | STRAYS)
    assert "probe.weight" in weightport.refusal("convert", "stray.safetensors", "b.npz", "--half")
    weightport("convert", "in.safetensors", "hub/", "--target", "transformers", *HEADS)
    assert "--target" in weightport.refusal("convert", "hub", "c.npz")
    weightport("convert", "hub", "c.npz", "--half")
    assert holds("c.npz", halved(load("hub/model.safetensors")))


def test_an_overflow_names_the_outputs_to_spare(weightport):
    model = dinov2()
    model["blocks.1.attn.qkv.bias"][70] = 1e6
    save("in.safetensors", model)
    command = ("convert", "in.safetensors", "out.safetensors", "--target", "transformers")
    weightport(*command)
    exact = load("out.safetensors")
    advice = shlex.split(weightport.refusal(*command, "--half", "-f").rpartition("give")[2])
    assert advice[::2] == ["--keep-dtype"] * 3 and all(name.endswith(".bias") for name in advice[1::2])
    weightport(*command, "--half", "-f", *advice)
    assert holds("out.safetensors", halved(exact, *advice))
    weightport("verify", "in.safetensors", "out.safetensors")


@pytest.mark.parametrize("config", [{"dtype": "float32"}, {"torch_dtype": "bfloat16"}, {}])
@pytest.mark.parametrize(("value", "dtype"), [(65519, "float16"), (-65520, "float32"), (-np.inf, "float16")])
def test_the_configuration_names_a_dtype_that_holds_what_is_spared(weightport, config, value, dtype):
    save("in/model.safetensors", plain() | {"gain": np.float32([1, value])})
    Path("in/config.json").write_text(json.dumps(config | {"model_type": "toy"}))
    options = ("--half", "--keep-dtype", "gain")
    weightport("convert", "in", "out/", *options)
    keys = config or ["torch_dtype"] * (dtype == "float32")
    assert json.loads(Path("out/config.json").read_text()) == dict.fromkeys(keys, dtype) | {
        "model_type": "toy"
    }
    weightport("verify", "in", "out")
    Path("plan.json").write_text(weightport("plan", "in", "--json", *options))
    weightport("convert", "in", "again/", "--plan", "plan.json")
    assert contents("again") == contents("out")


def test_a_component_that_is_spared_whole_keeps_the_dtype_in_its_configuration(weightport):
    for name in "ab":
        save(f"pipe/{name}/model.safetensors", plain(2))
        Path(f"pipe/{name}/config.json").write_text('{"dtype": "float32"}')
    Path("pipe/model_index.json").write_text(json.dumps({"a": ["x", "A"], "b": ["x", "B"]}))
    weightport("convert", "pipe", "out/", "--half", "--keep-dtype", "b/*")
    dtypes = [json.loads(Path(f"out/{name}/config.json").read_text())["dtype"] for name in "ab"]
    assert dtypes == ["float16", "float32"]
    weightport("verify", "pipe", "out")


def test_sparing_from_nothing_warns(weightport):
    save("in.safetensors", plain())
    report = weightport.json("convert", "in.safetensors", "out.npz", "--target", "as-is", "--keep-dtype", "*")
    assert report["warnings"] == ["--keep-dtype has no effect: nothing is cast or quantised"]


def test_a_pipeline_is_renamed_and_spared_in_every_component_or_in_one(weightport):
    for name in "ab":
        save(f"pipe/{name}/model.safetensors", plain(2))
    Path("pipe/model_index.json").write_text(json.dumps({"a": ["x", "A"], "b": ["x", "B"]}))
    edits = ("--rename", "b/layer.0=b/x", "--keep-dtype", "b/layer.1.*", "--keep-dtype", "layer.0.weight")
    weightport("convert", "pipe", "out/", "--half", *edits)
    assert holds("out/a/model.safetensors", halved(plain(2), "layer.0.weight"))
    assert holds("out/b/model.safetensors", halved(renamed(plain(2), "layer.0", "x"), "layer.1.weight"))
    weightport("verify", "pipe", "out")
