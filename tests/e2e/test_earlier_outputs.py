"""An output never harms what is there, and never mixes with it."""

import json
import stat
from pathlib import Path

import pytest
from program import contents, listing
from samples import holds, plain, save

CONVERT = ("convert", "model", "out/", "--target", "as-is")
LOADED_NAMES = [
    "pytorch_model.bin",
    "model.fp16.safetensors",
    "pytorch_model.fp16-00001-of-00002.bin",
    "pytorch_model.bin.index.json",
    "model.safetensors.index.fp16.json",
    "adapter_model.safetensors",
    "adapter_config.json",
    "consolidated.01.pth",
    "diffusion_pytorch_model.safetensors",
    "flax_model.msgpack",
    "params.json",
    "model_index.json",
]


@pytest.fixture(autouse=True)
def tensors():
    Path("out").mkdir()
    Path("model").mkdir()
    Path("model/config.json").write_text('{"model_type": "a"}')
    return save("model/model.safetensors", plain())


@pytest.mark.parametrize("name", LOADED_NAMES)
def test_another_models_file_needs_force_and_then_goes(weightport, name):
    Path("out", name).write_text('{"peft_type": "LORA", "n_layers": 2, "_class_name": "P"}')
    assert f"{name} already exists" in weightport.refusal(*CONVERT)
    weightport(*CONVERT, "--force")
    assert listing("out") == ["config.json", "model.safetensors"]


def test_force_leaves_what_no_loader_would_take(weightport):
    others = ["epoch-3.ckpt", "model.pth", "my_model.safetensors", "notes.txt", "params.json"]
    for name in others:
        Path("out", name).write_text("{}")
    weightport(*CONVERT, "--force")
    assert listing("out") == sorted([*others, "config.json", "model.safetensors"])


@pytest.mark.parametrize(("earlier", "stays"), [("a", True), ("b", False)], ids=["this model", "another"])
def test_a_tokenizer_goes_with_the_model_that_it_belongs_to(weightport, earlier, stays):
    Path("out/config.json").write_text(json.dumps({"model_type": earlier, "dtype": "float16"}))
    Path("out/tokenizer.json").write_text("{}")
    assert "already exists" in weightport.refusal(*CONVERT)
    weightport(*CONVERT, "--force")
    assert Path("out/tokenizer.json").exists() == stays


def test_one_file_replaces_its_own_earlier_shards(weightport, tensors):
    lone = ("convert", "model", "out/w.safetensors", "--target", "as-is")
    weightport(*lone, "--max-shard-size", "500")
    weightport("convert", "out/w.safetensors.index.json", "out/w.safetensors", "--target", "as-is")
    Path("out/w.safetensors").unlink()
    assert "already exists" in weightport.refusal(*lone)
    weightport(*lone, "--force")
    assert listing("out") == ["w.safetensors"] and holds("out/w.safetensors", tensors)


def test_a_template_or_a_plan_is_an_input(weightport):
    save("linear.safetensors", {"fc.weight": plain()["layer.0.weight"].reshape(4, 25)})
    save("init.npz", {"fc/kernel": plain()["layer.0.weight"].reshape(25, 4)})
    templated = ("convert", "linear.safetensors", "--target", "flax", "--template", "init.npz", "--force")
    weightport(*templated, "--to", "fine.npz")
    assert "is the input" in weightport.refusal(*templated, "--to", "init.npz")
    Path("plan.pth").write_text(weightport("plan", "model", "--target", "as-is", "--json"))
    assert "is the input" in weightport.refusal(
        "convert", "model", "plan.pth", "--plan", "plan.pth", "--force"
    )


@pytest.mark.parametrize("options", [[], ["--max-shard-size", "500"]], ids=["one name", "other names"])
def test_a_replacement_is_synced_first_and_keeps_the_mode(faulty, options):
    logged = faulty.with_env(FAULT_LOG="calls")
    logged(*CONVERT)
    assert "fsync" not in Path("calls").read_text()
    Path("out/model.safetensors").chmod(0o600)
    Path("calls").unlink()
    logged(*CONVERT, *options, "--force")
    calls = Path("calls").read_text().split()
    assert calls[: calls.index("name")].count("fsync") == len(contents("out"))
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path("out").glob("*.safetensors")} == {0o600}


@pytest.mark.parametrize(
    "arguments",
    [
        ("model", "s3://me:secret@bucket/out.safetensors?secret"),
        ("model", "http://me:secret@127.0.0.1/out/?secret"),
        ("model", "--out-dir", "gs://me:secret@bucket/?secret"),
        ("ftp://me:secret@127.0.0.1/in.pth?secret", "out.npz"),
        ("model", "out.npz", "--base", "http://me:secret@127.0.0.1/base?secret"),
        ("model", "out.npz", "--plan", "http://me:secret@127.0.0.1/plan.json?secret"),
        ("s3://me:secret@bucket/out/?secret", "--finish"),
    ],
)
def test_a_url_where_a_path_must_stand_is_refused_and_not_printed(weightport, arguments):
    message = weightport.refusal("convert", *arguments, status=2)
    assert "URL" in message and "secret" not in message
