import json
import os
import stat
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from program import contents, listing
from samples import dinov2, holds, load, metadata_of, plain, save

KEY = "Transformer.TransformerLayer_2.Residual_1.SelfAttention.Distribute.Linear_2.weight"


@pytest.fixture(autouse=True)
def tensors():
    return save("in/vit.safetensors", dinov2())


def test_with_no_flag_it_detects_converts_and_says_what_it_did(weightport, tensors):
    done = weightport.run("convert", "in/vit.safetensors")
    assert (done.returncode, done.stderr) == (0, "")
    assert np.array_equal(load("vit.safetensors")[KEY], tensors["blocks.1.attn.qkv.weight"][64:128])
    summary = dict(line.split(maxsplit=1) for line in done.stdout.splitlines() if line[0] != " ")
    assert "dinov2" in summary["Detected"] and "original" in summary["Detected"]
    assert summary["Wrote"].startswith("vit.safetensors: layout refiners, 42 tensors")
    assert summary["Dropped"].startswith("mask_token: ")
    assert "ViT(" in summary["Build"]


def test_the_report(weightport):
    report = weightport.json("convert", "in/vit.safetensors", "out.safetensors", "--half")
    written = load("out.safetensors")
    expected = {
        "input": "in/vit.safetensors",
        "format": "safetensors",
        "family": "dinov2",
        "source": "original",
        "target": "refiners",
        "output": "out.safetensors",
        "files": ["out.safetensors"],
        "tensors": len(written),
        "bytes": sum(value.nbytes for value in written.values()),
        "dtype": "F16",
    }
    assert {key: report[key] for key in expected} == expected
    assert [item["name"] for item in report["dropped"]] == ["mask_token"]


@pytest.mark.parametrize(
    "arguments",
    [
        "--from in/vit.safetensors --to a/b/out.safetensors",
        "--to a/b/out.safetensors in/vit.safetensors",
        "a/b/out.safetensors --from=in/vit.safetensors",
        "--set heads=1 in/vit.safetensors a/b/out.safetensors",
    ],
)
def test_from_to_and_half_into_folders_that_are_made(weightport, tensors, arguments):
    weightport("convert", *arguments.split(), "--half")
    expected = tensors["blocks.1.attn.qkv.weight"][64:128].astype(np.float16)
    assert load("a/b/out.safetensors")[KEY].tobytes() == expected.tobytes()


def test_bf16(weightport, tensors):
    weightport("convert", "in/vit.safetensors", "out.safetensors", "--target", "as-is", "--dtype", "bf16")
    assert holds(
        "out.safetensors", {name: value.astype(ml_dtypes.bfloat16) for name, value in tensors.items()}
    )


def test_the_default_output_has_the_targets_extension_and_is_never_the_input(weightport):
    os.chdir("in")
    assert weightport.json("convert", "vit.safetensors")["output"] == "vit.refiners.safetensors"
    back = weightport.json("convert", "vit.refiners.safetensors", "--target", "original")
    assert back["output"] == "vit.refiners.pth"
    assert listing() == ["vit.refiners.pth", "vit.refiners.safetensors", "vit.safetensors"]


def test_an_output_that_exists_needs_force(weightport):
    Path("vit.safetensors").write_text("mine")
    assert "--force" in weightport.refusal("convert", "in/vit.safetensors")
    assert Path("vit.safetensors").read_text() == "mine"
    assert weightport("convert", "in/vit.safetensors", "--force", "--quiet") == ""
    assert KEY in load("vit.safetensors")


def test_the_output_has_the_users_usual_permissions(weightport):
    weightport.with_options(umask=0o027)("convert", "in/vit.safetensors")
    assert stat.S_IMODE(os.stat("vit.safetensors").st_mode) == 0o640


def test_the_bytes_depend_on_neither_path_nor_threads(weightport):
    save("in/vit.safetensors", dinov2(width=256))
    os.link("in/vit.safetensors", "other.bin")
    weightport("convert", "in/vit.safetensors", "one/out.safetensors", "--threads", 1)
    weightport("convert", "other.bin", "four/out.safetensors", "--threads", 4)
    assert contents("one") == contents("four")
    provenance = metadata_of("one/out.safetensors")
    assert provenance["weightport.version"] == weightport("--version").split()[1]
    route = [provenance[f"weightport.{key}"] for key in ("family", "source", "target")]
    assert route == ["dinov2", "original", "refiners"] and provenance["weightport.plugin_version"]


def test_a_folder_has_a_configuration_and_reports_what_was_assumed(weightport):
    save("in/vit.safetensors", dinov2(blocks=1, width=384))
    arguments = ("convert", "in/vit.safetensors", "out/", "--target", "transformers")
    assert "num_attention_heads = 6" in weightport(*arguments).partition("Assumed")[2]
    assert listing("out") == ["config.json", "model.safetensors", "preprocessor_config.json"]

    report = weightport.json(*arguments, "--set", "heads=4", "--force")
    assert "num_attention_heads" not in [item["key"] for item in report["assumed"]]
    config = json.loads(Path("out/config.json").read_text())
    assert (config["hidden_size"], config["num_hidden_layers"], config["num_attention_heads"]) == (384, 1, 4)


def test_a_value_that_cannot_be_known_is_asked_for_only_by_a_folder(weightport):
    save("narrow.safetensors", dinov2(width=24))
    weightport("convert", "narrow.safetensors", "out.safetensors", "--target", "transformers")
    assert "--set heads=" in weightport.refusal(
        "convert", "narrow.safetensors", "out/", "--target", "transformers"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(("options", "dtype"), [([], "float32"), (["--dtype", "bf16"], "bfloat16")])
def test_as_is_keeps_a_configuration_as_python_wrote_it(weightport, encoding, options, dtype):
    def config(dtype):
        return {"torch_dtype": dtype, "limit": [0.0, float("inf")], "text": {"dtype": dtype}, "é": "float32"}

    Path("in/config.json").write_text(json.dumps(config("float32"), ensure_ascii=False), encoding)
    weightport("convert", "in", "out/", "--target", "as-is", *options)
    assert json.loads(Path("out/config.json").read_text("utf-8")) == config(dtype)


@pytest.mark.parametrize(
    "name", ["diffusion_flax_model.msgpack", "flax_model.msgpack", "pytorch_lora_weights.safetensors"]
)
def test_as_is_keeps_the_name_that_a_library_looks_for(weightport, name):
    weightport("convert", "in", f"named/{name}", "--target", "as-is")
    weightport("convert", "named", "out/", "--target", "as-is", "--half")
    assert listing("out") == [name]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--source", "transformers"], "Leave out --source"),
        (["--target", "refiners", "--template", "in"], "--template takes it to"),
    ],
)
def test_an_option_that_turns_detection_aside_is_named(weightport, options, said):
    assert said in weightport.refusal("convert", "in", "out.npz", *options)


def test_the_configurations_dtype_cannot_be_set_apart_from_the_weights(weightport):
    Path("in/config.json").write_text(
        '{"model_type": "dinov2", "num_attention_heads": 2, "dtype": "float32"}'
    )
    arguments = ("convert", "in", "out/", "--target", "transformers", "--set", "dtype=float16")
    assert "Give --dtype" in weightport.refusal(*arguments, status=2)


def test_as_is_notes_what_a_prefix_may_have_spoilt(weightport):
    def notes(output, prefix):
        return weightport.json("convert", "in", output, "--target", "as-is", "--prefix", prefix)["notes"]

    Path("in/config.json").write_text("{}")
    assert notes("right.npz", "blocks.") == []
    assert "Was --prefix 'blocks.' meant?" in notes("dotted.npz", "blocks")[0]
    assert "lacks a configuration" in notes("out/", "blocks.")[0]
    assert listing("out") == ["model.safetensors"]


def test_a_saved_cast_changes_the_configuration_too(weightport):
    Path("in/config.json").write_text('{"dtype": "float32"}')
    Path("plan.json").write_text(weightport("plan", "in", "--target", "as-is", "--half", "--json"))
    assert weightport.json("convert", "in", "out/", "--plan", "plan.json")["dtype"] == "F16"
    assert json.loads(Path("out/config.json").read_text()) == {"dtype": "float16"}


def test_fewer_shards_replace_all_of_the_earlier_ones(weightport, tensors):
    arguments = ("convert", "in/vit.safetensors", "out/", "--target", "as-is")
    weightport(*arguments, "--max-shard-size", "100kB")
    assert len(listing("out")) > 5 and holds("out", tensors)
    Path("out/notes.txt").write_text("mine")
    weightport(*arguments, "--force")
    assert listing("out") == ["model.safetensors", "notes.txt"]


def test_no_more_shards_are_written_than_can_be_read(weightport):
    save("many.safetensors", plain(count=10_001, elements=1))
    arguments = ("convert", "many.safetensors", "out/", "--target", "as-is", "--max-shard-size", "1")
    assert "10001 shards" in weightport.refusal(*arguments)
    assert not Path("out").exists()


def test_a_prefix_takes_a_model_out_and_reports_the_rest(weightport, tensors):
    save("depth.safetensors", {f"pretrained.{name}": value for name, value in tensors.items()} | plain())
    assert "--prefix pretrained." in weightport.refusal("convert", "depth.safetensors", "out.npz")
    summary = weightport("convert", "depth.safetensors", "out.npz", "--prefix", "pretrained.")
    assert "layer. (4 tensors)" in summary and KEY in load("out.npz")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12345\n", "Git LFS"),
        (b"<!DOCTYPE html><html></html>", "HTML"),
        (b"\x89HDF\r\n\x1a\n" + bytes(100), "HDF5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("command", ["convert", "inspect"])
def test_a_file_that_is_no_checkpoint_is_named_for_what_it_is(weightport, command, content, cause):
    Path("model.pth").write_bytes(content)
    message = weightport.refusal(command, "model.pth")
    assert "model.pth" in message and cause in message


def test_an_input_that_is_not_there(weightport):
    assert "absent.pth: " in weightport.refusal("convert", "absent.pth")


class TestResize:
    PLAIN = ("convert", "in/vit.safetensors", "out/", "--target", "transformers", "--set", "heads=1")
    ARGUMENTS = (*PLAIN, "--set", "image_size=84")

    @pytest.fixture
    def with_helper(self, weightport, bare, tmp_path_factory):
        """The program with DINOv2's plugin, and a shell script for its weightport-compute."""
        (plugin,) = [item for item in weightport.json("plugins")["plugins"] if item["name"] == "dinov2"]
        folder = tmp_path_factory.mktemp("helpers")

        def make(script):
            if script:
                (folder / "weightport-compute").write_text(f"#!/bin/sh\n{script}\n")
                (folder / "weightport-compute").chmod(0o755)
            return bare.with_env(WEIGHTPORT_PLUGIN_PATH=plugin["path"], PATH=folder)

        return make

    def test_the_configuration_follows(self, weightport):
        weightport(*self.ARGUMENTS)
        assert load("out/model.safetensors")["embeddings.position_embeddings"].shape == (1, 6 * 6 + 1, 64)
        assert json.loads(Path("out/config.json").read_text())["image_size"] == 84

    def test_only_a_resize_needs_the_helper(self, with_helper):
        assert "weightport-compute" in with_helper(None).refusal(*self.ARGUMENTS)
        with_helper(None)(*self.PLAIN)

    @pytest.mark.parametrize(
        ("script", "said"),
        [
            ("kill -KILL $$", "signal 9"),
            ("echo no libtorch >&2; exit 127", "no libtorch"),
            ("echo too little", "exit status 0"),
        ],
    )
    def test_a_helper_that_dies(self, with_helper, script, said):
        message = with_helper(script).refusal(*self.ARGUMENTS)
        assert "weightport-compute" in message and said in message
