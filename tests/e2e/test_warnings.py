"""What a conversion says of casts and settings, and what a refusal advises."""

import json
import resource
from pathlib import Path

import numpy as np
import pytest
from samples import dinov2, holds, load, metadata_of, plain, save


def test_a_cast_names_the_tensors_that_hold_nan_or_become_zeros(weightport):
    late_nan = np.ones(1_000_000, "f4")
    late_nan[-1] = np.nan
    values = {
        "tiny": [1e-9, -1e-9],
        "zeros": [0, -0.0],
        "some": [1e-9, 1],
        "mask": [-np.inf, 0],
        "broken": late_nan,
    }
    save("in.npz", {name: np.array(value, "f4") for name, value in values.items()})
    arguments = ("convert", "in.npz", "out.npz", "--target", "as-is", "--force")
    nan, zeros = weightport.json(*arguments, "--half")["warnings"]
    assert nan.endswith("NaN in 'broken'") and "all of 'tiny' to zeros" in zeros
    assert f"warning: {zeros}" in weightport.run(*arguments, "--half").stderr
    assert weightport.json(*arguments)["warnings"] == []


def test_a_setting_without_effect_is_named(weightport):
    save("vit.safetensors", dinov2())

    def warnings(output, target, setting):
        return weightport.json(
            "convert", "vit.safetensors", output, "--target", target, "--set", setting, "-f"
        )["warnings"]

    assert warnings("out.npz", "refiners", "refiners_version=0.4") == []
    assert warnings("out/", "transformers", "heads=2") == []
    assert (
        "--set refiners_version has no effect"
        in warnings("out.npz", "transformers", "refiners_version=0.4")[0]
    )
    assert "--set heads has no effect" in warnings("out.npz", "transformers", "heads=2")[0]
    again = ("convert", "out/", "again/", "--target", "transformers", "--set", "heads=2")
    assert weightport.json(*again)["warnings"] == []


def test_the_hint_for_a_prefix_looks_to_any_depth_and_works(weightport):
    prefixes = ["model._orig_mod.dinov2.", "teachers.0.vit."]
    save(
        "in.safetensors",
        plain() | {start + name: value for start in prefixes for name, value in dinov2().items()},
    )
    message = weightport.refusal("convert", "in.safetensors", "out.npz")
    assert message.count("With --prefix") == 2
    for prefix in prefixes:
        assert f"--prefix {prefix} it is dinov2" in message
        weightport("convert", "in.safetensors", "out.npz", "--prefix", prefix, "--force")


def test_a_refusal_and_a_plan_use_the_inputs_own_names(weightport):
    wrapped = {name.replace(".attn.", "._orig_mod.attn."): value for name, value in dinov2().items()}
    save("plain.safetensors", dinov2())
    save("in.safetensors", wrapped)
    Path("plan.json").write_text(weightport("plan", "in.safetensors", "--json"))
    weightport("convert", "in.safetensors", "planned.npz", "--plan", "plan.json")
    weightport("convert", "plain.safetensors", "plain.npz")
    assert holds("planned.npz", load("plain.npz"))
    save("in.safetensors", wrapped | {"blocks.1._orig_mod.attn.stray": np.zeros(1, "f4")})
    assert "'blocks.1._orig_mod.attn.stray'" in weightport.refusal("convert", "in.safetensors", "out.npz")


def test_a_name_that_only_the_header_holds_is_not_lost(weightport):
    tensors = save("in.safetensors", plain(), {"head.weight": "layer.0.weight"})
    weightport("convert", "in.safetensors", "out.npz", "--target", "as-is")
    assert holds("out.npz", tensors | {"head.weight": tensors["layer.0.weight"]})
    weightport("convert", "in.safetensors", "out.safetensors", "--target", "as-is")
    assert (
        holds("out.safetensors", tensors)
        and metadata_of("out.safetensors")["head.weight"] == "layer.0.weight"
    )
    weightport("convert", "in.safetensors", "head.safetensors", "--target", "as-is", "--prefix", "head.")
    assert holds("head.safetensors", {"weight": tensors["layer.0.weight"]})
    for output in ("out.npz", "out.safetensors"):
        weightport("verify", "in.safetensors", output)


def test_a_header_that_changes_the_meaning_is_left_out_only_on_request(weightport):
    save("in.safetensors", plain(), {"lora_adapter_metadata": '{"lora_alpha": 8}'})
    arguments = ("convert", "in.safetensors", "out.npz", "--target", "as-is")
    assert "lora_adapter_metadata" in weightport.refusal(*arguments)
    weightport(*arguments, "--inexact")


@pytest.mark.parametrize(
    "command", [("inspect",), ("plan", "--target", "as-is"), ("plan", "--plan", "plan.json")]
)
def test_running_out_of_memory_is_a_message(weightport, command):
    save("in.safetensors", plain(count=8000, elements=1))
    Path("plan.json").write_text(weightport("plan", "in.safetensors", "--target", "as-is", "--json"))
    endings = set()
    for megabytes in (3, 5, 7, 9, 11, 13, 64):
        limit = (resource.RLIMIT_DATA, (megabytes << 20,) * 2)
        limited = weightport.with_options(preexec_fn=lambda limit=limit: resource.setrlimit(*limit))
        done = limited.run(command[0], "in.safetensors", *command[1:], "--json")
        endings.add((done.returncode, "out of memory" in done.stderr))
    assert endings == {(0, False), (1, True)} and json.loads(done.stdout)
