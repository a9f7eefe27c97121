"""diff and verify"""

import json
import resource
from pathlib import Path

import numpy as np
import pytest
from program import listing
from samples import change_one_byte, dinov2, load, plain, save


def floats(*values):
    return np.array(values, np.float32)


def diff(weightport, a, b, *options, status=1):
    save("a.safetensors", a)
    save("b.npz", b)
    return weightport.json("diff", "a.safetensors", "b.npz", *options, status=status)


def test_the_same_tensors_in_two_formats(weightport):
    report = diff(weightport, plain(), plain(), status=0)
    assert (report["same"], report["compared"]) == (True, 4)
    assert "same: 4 tensors" in weightport("diff", "a.safetensors", "b.npz")


def test_names_shapes_and_dtypes(weightport):
    a = {"old": floats(1, 2), "gone": floats(3), "shape": floats(1, 2), "dtype": floats(1)}
    b = {"new": floats(1, 2), "come": floats(4), "shape": floats([1, 2]), "dtype": np.float16([1])}
    report = diff(weightport, a, b)
    assert (report["only_in_a"], report["only_in_b"]) == (["gone"], ["come"])
    assert report["renamed"] == [{"a": "old", "b": "new"}]
    assert {item["name"]: item["kind"] for item in report["different"]} == {
        "shape": "shape",
        "dtype": "dtype",
    }
    text = weightport("diff", "a.safetensors", "b.npz", status=1)
    for line in ["F32 [2] in A, F32 [1, 2] in B", "F32 [1] in A, F16 [1] in B", "old in A equals new in B"]:
        assert line in text


@pytest.mark.parametrize(
    ("options", "status"),
    [("", 1), ("--atol 0.4", 1), ("--atol 0.5", 0), ("--rtol 0.1", 1), ("--rtol 0.125", 0)],
)
def test_tolerances(weightport, options, status):
    report = diff(weightport, {"w": floats(1, 4.5)}, {"w": floats(1, 4)}, *options.split(), status=status)
    assert (report["max_abs"], report["max_rel"]) == (0.5, 0.125)


@pytest.mark.parametrize(("dtype", "value"), [(np.int64, -(2**60)), (np.uint64, 2**63 - 1)])
def test_integers_beyond_a_double_are_told_apart(weightport, dtype, value):
    a, b = ({"w": np.array([number], dtype)} for number in (value, value + 1))
    assert diff(weightport, a, b, "--atol", "0.5")["max_abs"] == 1


def test_another_dtype_alone_is_a_difference_only_without_a_tolerance(weightport):
    rounded = {"w": floats(0.1)}, {"w": np.float16([0.1])}
    assert diff(weightport, *rounded, "--atol", "0.001", status=0)["different"] == []
    assert diff(weightport, *rounded, "--atol", "1e-6")["different"][0]["elements"] == 1
    diff(weightport, {"w": floats(0.5)}, {"w": np.float16([0.5])})
    assert "1 different in dtype alone" in weightport("diff", "a.safetensors", "b.npz", status=1)


def test_nan_and_infinity(weightport):
    odd = {"w": floats(np.nan, np.inf, -np.inf)}
    report = diff(weightport, odd, {"w": floats(0, 0, 0)}, "--atol", "1e30")
    assert report["non_finite"] == [{"name": "w", "in": "a", "nan": 1, "inf": 2}]
    assert "1 NaN, 2 infinite in A" in weightport("diff", "a.safetensors", "b.npz", status=1)
    assert len(diff(weightport, odd, odd, status=0)["non_finite"]) == 2


def test_each_side_has_its_own_prefix(weightport):
    diff(weightport, {"x.w": floats(1)}, {"y.w": floats(1)}, "--prefix", "x.", "--prefix-b", "y.", status=0)


def test_one_changed_byte_is_found_and_named(weightport):
    name = "encoder.layer.1.attention.attention.key.weight"
    save("vit.safetensors", dinov2())
    for output in ("good.safetensors", "bad.safetensors"):
        weightport("convert", "vit.safetensors", output, "--target", "transformers")
    change_one_byte("bad.safetensors", name, offset=400)
    for command in (("verify", "vit.safetensors"), ("diff", "good.safetensors")):
        (item,) = weightport.json(*command, "bad.safetensors", status=1)["different"]
        assert (item["name"], item["elements"], item["first"]) == (name, 1, 100)
        assert name in weightport(*command, "bad.safetensors", status=1)


@pytest.mark.parametrize(
    ("output", "options", "target", "dtype"),
    [
        ("out.safetensors", "", "refiners", None),
        ("out.npz", "--target transformers --half", "transformers", "F16"),
        ("out.npz", "--max-shard-size 100kB", "refiners", None),
        ("out.pth", "--target as-is --dtype bf16", "as-is", "BF16"),
        ("out/", "--target transformers --set heads=2 --max-shard-size 100kB -f", "transformers", None),
    ],
)
def test_verify_infers_the_target_and_dtype_and_takes_converts_options(
    weightport, output, options, target, dtype
):
    save("vit.safetensors", dinov2())
    weightport("convert", "vit.safetensors", output, *options.split())
    files = listing()
    for given in ([], options.split()):
        report = weightport.json("verify", "vit.safetensors", output, *given)
        assert (report["same"], report["target"], report["dtype"]) == (True, target, dtype)
    assert listing() == files


def test_diff_finds_shards_by_the_name_that_convert_was_given(weightport):
    save("in.safetensors", plain())
    weightport("convert", "in.safetensors", "out.npz", "--target", "as-is", "--max-shard-size", "1kB")
    assert "out.npz" not in listing()
    weightport("diff", "in.safetensors", "out.npz")


def test_verify_holds_the_output_to_the_options_that_are_given(weightport):
    save("vit.safetensors", dinov2())
    weightport("convert", "vit.safetensors", "out.npz")
    weightport("verify", "vit.safetensors", "out.npz", "--half", status=1)
    weightport("verify", "vit.safetensors", "out.npz", "--target", "transformers", status=1)


def test_verify_compares_the_values_in_a_folders_configuration(weightport):
    save("vit.safetensors", dinov2())
    arguments = ("vit.safetensors", "out/", "--target", "transformers", "--set", "heads=2")
    weightport("convert", *arguments)
    path = Path("out/config.json")
    config = json.loads(path.read_text())
    path.write_text(json.dumps(config, indent=8), "utf-8-sig", newline="\r\n")
    weightport("verify", *arguments)

    path.write_text(json.dumps(config | {"num_attention_heads": 4}))
    assert "config.json: 'num_attention_heads': 2 expected, 4 found" in weightport(
        "verify", *arguments, status=1
    )
    assert "2 expected, 4 found" in weightport("verify", "vit.safetensors", "out/", status=1)
    path.unlink()
    report = weightport.json("verify", *arguments, status=1)
    assert report["different_files"] == [{"name": "config.json", "reason": "it is missing"}]
    weightport("verify", "vit.safetensors", "out/model.safetensors")


def test_verify_uses_the_settings_that_an_output_was_made_with_or_names_the_option(weightport):
    save("vit.safetensors", dinov2())
    for output in ("out.safetensors", "out.npz"):
        weightport("convert", "vit.safetensors", output, "--set", "refiners_version=0.4")
    weightport("verify", "vit.safetensors", "out.safetensors")
    assert "--set" in weightport("verify", "vit.safetensors", "out.npz", "--target", "refiners", status=1)


def test_verify_tells_a_conversion_within_one_layout_from_a_change_of_format(weightport):
    save("vit.safetensors", dinov2())
    weightport("convert", "vit.safetensors", "same.safetensors", "--target", "original")
    weightport("convert", "same.safetensors", "copy.safetensors", "--target", "as-is")
    assert weightport.json("verify", "vit.safetensors", "same.safetensors")["target"] == "original"
    assert weightport.json("verify", "same.safetensors", "copy.safetensors")["target"] == "as-is"


def test_verify_names_what_is_missing_and_what_is_too_much(weightport):
    save("vit.safetensors", dinov2())
    weightport("convert", "vit.safetensors", "out.npz", "--target", "transformers")
    tensors = load("out.npz") | {"stray": floats(1)}
    del tensors["layernorm.bias"]
    save("out.npz", tensors)
    lines = [
        line.split() for line in weightport("verify", "vit.safetensors", "out.npz", status=1).splitlines()
    ]
    assert ["Missing", "layernorm.bias"] in lines and ["Unexpected", "stray"] in lines


def test_a_tensor_that_is_larger_than_the_memory_allowed_streams(weightport):
    save("big.safetensors", {"w": np.zeros(100_000_000, np.uint8)})
    limited = weightport.with_options(
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (64_000_000,) * 2)
    )
    limited("convert", "big.safetensors", "big.pth", "--target", "as-is")
    change_one_byte("big.safetensors", "w", offset=99_999_999)
    for command in ("verify", "diff"):
        (item,) = limited.json(command, "big.safetensors", "big.pth", status=1)["different"]
        assert (item["name"], item["first"]) == ("w", 99_999_999)
