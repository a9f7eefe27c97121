"""The manual's recipes: one that extends a bundled family, and the example that writes a folder."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from samples import dinov2, holds, load, random_tensors, save

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "sdk/examples"


@pytest.fixture
def extended(weightport):
    """The program with the tutorial's extension of dinov2."""
    blocks = re.findall(r"```json\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)
    (recipe,) = [block for block in blocks if '"extends"' in block]
    Path("plugins").mkdir()
    Path("plugins/acme.json").write_text(recipe)
    return weightport.with_env(WEIGHTPORT_PLUGIN_PATH=Path("plugins").absolute())


@pytest.fixture
def original():
    return save("original.safetensors", dinov2())


def route(report):
    return report["family"], report["source"], report["target"]


def test_an_added_layout_is_reached_from_and_reaches_the_familys_own(weightport, extended, original):
    there = extended.json("convert", "original.safetensors", "acme.safetensors", "--target", "acme")
    assert route(there) == ("dinov2", "original", "acme")
    acme = load("acme.safetensors")
    key = original["blocks.1.attn.qkv.weight"][64:128]
    np.testing.assert_array_equal(acme["body.1.attention.attention.key.weight"], key)
    np.testing.assert_array_equal(acme["last.bias"], original["norm.bias"])

    back = extended.json("convert", "acme.safetensors", "refiners.safetensors", "--target", "refiners")
    assert route(back) == ("dinov2", "acme", "refiners")
    weightport("convert", "original.safetensors", "direct.safetensors", "--target", "refiners")
    assert holds("refiners.safetensors", load("direct.safetensors"))
    extended("convert", "acme.safetensors", "again.safetensors", "--target", "original")
    assert holds("again.safetensors", original)


def test_a_route_through_two_plugins_is_one_plan_over_the_input(extended, original):
    plan = extended("plan", "original.safetensors", "--target", "acme", "--json")
    sources = set()
    json.loads(
        plan, object_hook=lambda node: sources.add(node["name"]) if node.get("op") == "source" else node
    )
    assert sources == set(original)


def test_the_other_commands_know_an_added_layout(extended, original):
    extended("convert", "original.safetensors", "acme.safetensors", "--target", "acme")
    detected = extended.json("detect", "acme.safetensors")
    assert (detected["family"], detected["layout"]) == ("dinov2", "acme")
    assert re.search(r"dinov2.*acme", extended("inspect", "acme.safetensors"), re.DOTALL)
    extended("verify", "original.safetensors", "acme.safetensors")
    save("other.safetensors", dinov2(seed=1))
    extended("verify", "other.safetensors", "acme.safetensors", status=1)
    extended("plugins", "check", "plugins/acme.json", "acme.safetensors")


def test_an_extension_leaves_the_family_as_it_was(weightport, extended, original):
    assert route(extended.json("convert", "original.safetensors", "out.safetensors")) == (
        "dinov2",
        "original",
        "refiners",
    )
    extended("convert", "original.safetensors", "hf.safetensors", "--target", "transformers")
    assert extended.json("detect", "hf.safetensors")["family"] == "dinov2"


def test_the_owner_writes_the_configuration_of_a_folder(weightport, extended, original):
    extended("convert", "original.safetensors", "acme.safetensors", "--target", "acme")
    arguments = ("--target", "transformers", "--set", "heads=2")
    extended("convert", "acme.safetensors", "from_acme/", *arguments)
    weightport("convert", "original.safetensors", "direct/", *arguments)
    config = json.loads(Path("from_acme/config.json").read_text())
    assert config == json.loads(Path("direct/config.json").read_text()) and config["num_attention_heads"] == 2


@pytest.fixture
def built(weightport):
    """The folder where the build puts the plugins of the SDK's own tests."""
    return weightport.path.parents[1] / "tests/sdk"


def test_the_example_is_a_recipe_in_a_library_and_writes_a_config(weightport, built):
    rows = [line.split("\t") for line in (EXAMPLES / "notenet.tsv").read_text().splitlines()]
    save("in.safetensors", random_tensors({name: json.loads(f"[{shape}]") for name, _, shape in rows}))
    library = shutil.copy(built / "examples/plugins/notenet.so", ".")
    report = weightport.json("convert", "in.safetensors", "flax/", "--plugins", library)
    assert json.loads(Path("flax/config.json").read_text()) == {"width": 8, "bars": 2, "heads": 2}
    assert [entry["key"] for entry in report["assumed"]] == ["heads"]
    weightport("verify", "in.safetensors", "flax", "--plugins", library)
    assert Path("flax/flax_model.msgpack").is_file()


def test_a_fault_of_a_recipe_in_a_library_is_listed(weightport, built):
    library = built / "plugins/faulty_outline.so"
    (skipped,) = weightport.json("plugins", "--plugins", library)["skipped"]
    assert skipped["reason"] == "layout 'hub': unknown field 'hass'"
    assert "hass" in weightport("plugins", "check", library, status=1)


def mirror(rule):
    layouts = [{"name": "here", "has": ["left"]}, {"name": "there", "has": ["right"], "rules": [rule]}]
    return json.dumps({"recipe": 1, "name": "mirror", "version": "1", "layouts": layouts})


def test_a_faulty_rule_is_listed_but_troubles_no_other_model(weightport, original):
    Path("mirror.json").write_text(mirror({"rename": "left"}))
    report = weightport.json("plugins", "--plugins", "mirror.json")
    assert "mirror" not in [plugin["name"] for plugin in report["plugins"]]
    assert [each["reason"] for each in report["skipped"]] == [
        "layout 'there': rule 1 (rename 'left'): the field 'to' is missing"
    ]
    done = weightport.run("detect", "original.safetensors", "--plugins", "mirror.json")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_faulty_recipe_does_not_keep_its_name_from_a_sound_one(weightport):
    Path("a.json").write_text(mirror({"rename": "left"}))
    Path("b.json").write_text(mirror({"rename": "left", "to": "right"}))
    left = save("in.safetensors", random_tensors({"left": [2]}))["left"]
    weightport("convert", "in.safetensors", "out.safetensors", "--plugins", ".")
    assert holds("out.safetensors", {"right": left})


def test_every_rule_and_row_of_the_reference_is_sound(weightport):
    spans = re.findall(r'`(\{"[a-z]+": .*?\})`', (ROOT / "docs/rules.md").read_text())
    examples = [json.loads(span) for span in spans if not span.startswith('{"act"')]
    rows = [each for each in examples if {"key", "keys"} & set(each)]
    rules = [each for each in examples if each not in rows]
    assert len(rows) > 5 and len(rules) > 15
    layouts = [
        {"name": "hub", "has": [], "config": {"file": "config.json"}},
        {"name": "port", "has": [], "rules": rules},
    ]
    recipe = {"recipe": 2, "name": "reference", "version": "1", "layouts": layouts, "config": rows}
    Path("reference.json").write_text(json.dumps(recipe))
    assert weightport.json("plugins", "--plugins", "reference.json")["skipped"] == []


def test_the_owner_checks_what_an_extension_starts_from(weightport, extended, original):
    weightport("convert", "original.safetensors", "hub.safetensors", "--target", "transformers")
    tensors = load("hub.safetensors")
    del tensors["encoder.layer.1.norm2.bias"]
    save("short.safetensors", tensors)
    assert "norm2.bias" in extended.refusal(
        "convert", "short.safetensors", "out.safetensors", "--target", "acme"
    )


def with_recipe(weightport, layouts, config=(), **more):
    recipe = {"recipe": 2, "name": "mine", "version": "1", "layouts": layouts, "config": config, **more}
    Path("mine.json").write_text(json.dumps(recipe))
    return weightport.with_env(WEIGHTPORT_PLUGIN_PATH=Path("mine.json").absolute())


def test_a_configuration_has_no_gap_filled_across_an_extension(weightport, original):
    names = {"embeddings": "a", "encoder": "b", "layernorm": "c"}
    hub = {"name": "transformers", "config": {"model_type": "dinov2", "architecture": "Dinov2Model"}}
    mine = {
        "name": "mine",
        "has": ["a.cls_token"],
        "config": {"file": "own.json"},
        "rules": [{"rename": f"{old}.{{...}}", "to": f"{new}.{{...}}"} for old, new in names.items()],
    }
    rows = [{"keys": {"transformers": {"name": "num_attention_heads", "if_absent": 12}, "mine": "h"}}]
    program = with_recipe(weightport, [hub, mine], rows, extends="dinov2")
    job = ("convert", "original.safetensors", "mine/", "--target", "mine")
    assert "layer_norm_eps" in program.refusal(*job, "--set", "heads=2")
    assert "--set heads" in program.refusal(*job, "--inexact")
    program(*job, "--set", "heads=2", "--inexact")
    back = program.json("convert", "mine", "back/", "--target", "transformers")
    config = json.loads(Path("back/config.json").read_text())
    assert (config["num_attention_heads"], "_partial" in config) == (2, False)
    assert "layer_norm_eps" in [each["key"] for each in back["assumed"]]


def test_a_nested_index_is_counted_and_a_build_line_filled(weightport):
    layouts = [
        {"name": "a", "has": ["l.{n}.x.{e}.w"]},
        {
            "name": "b",
            "has": ["m.{n}.{e}"],
            "config": {"file": "config.json"},
            "build": "Moe({moe.experts}, {depth}, {depth})",
            "rules": [{"rename": "l.{n}.x.{e}.w", "to": "m.{n}.{e}"}],
        },
    ]
    program = with_recipe(
        weightport, layouts, [{"key": "moe.experts", "count": "e"}, {"key": "depth", "count": "n"}]
    )
    tensors = save(
        "in.safetensors", random_tensors({f"l.{n}.x.{e}.w": (2,) for n in range(2) for e in range(3)})
    )
    assert program.json("plan", "in.safetensors", "--target", "b")["build"] == "Moe(3, 2, 2)"
    tensors.popitem()
    save("in.safetensors", tensors)
    assert "{e}" in program.refusal("plan", "in.safetensors", "--target", "b")


def test_a_head_that_the_configuration_unties_is_not_taken_from_the_embedding(weightport):
    layouts = [
        {"name": "a", "has": ["embed.weight"], "tied": [{"name": "lm_head.weight", "to": "embed.weight"}]},
        {"name": "b", "has": ["table"], "rules": [{"rename": "embed.weight", "to": "table"}]},
    ]
    save("in/model.safetensors", random_tensors({"embed.weight": (2, 2)}))
    Path("in/config.json").write_text('{"tie_word_embeddings": false}')
    assert "lm_head" in with_recipe(weightport, layouts).refusal("plan", "in", "--target", "b")
