"""Checkpoints that real trainers have sharded, against what their own scripts consolidate."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from parity import need, safetensors, torch

DEEPSPEED = Path(os.environ.get("WEIGHTPORT_DEEPSPEED") or Path(__file__).parents[2] / "build/deepspeed")


def trained(library, folder, **variables):
    command = [sys.executable, Path(__file__).with_name("trainers.py"), library, folder]
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=600, check=False
    )
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def by_pytorch(tmp_path_factory):
    need("torch.distributed.tensor")
    return trained("pytorch", tmp_path_factory.mktemp("pytorch"))


@pytest.fixture(scope="module")
def by_deepspeed(tmp_path_factory):
    if not DEEPSPEED.is_dir():
        pytest.skip(f"there is no {DEEPSPEED}; docs/training.md says how to install it")
    return trained("deepspeed", tmp_path_factory.mktemp("deepspeed"), PYTHONPATH=str(DEEPSPEED))


def assert_same(path, expected):
    torch.testing.assert_close(safetensors.load_file(path), dict(expected), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["dcp-fsdp2", "dcp-fsdp2-over-tp", "dcp-mesh", "ranks-fsdp2", "ranks-mesh"])
def test_pytorch(weightport, by_pytorch, name):
    output = weightport.convert(by_pytorch / name, "out.safetensors", "--target", "as-is")
    assert_same(output, torch.load(by_pytorch / f"{name}.pt")["model"])


@pytest.mark.large
@pytest.mark.parametrize(
    "name", ["zero1", "zero1-frozen", "zero2-frozen", "zero2-aligned", "zero3", "zero3-frozen"]
)
def test_deepspeed(weightport, by_deepspeed, name):
    output = weightport.convert(by_deepspeed / name, "out.safetensors", "--target", "as-is")
    expected = torch.load(by_deepspeed / f"{name}.pt")
    if name == "zero1-frozen":
        assert "up.weight" not in expected, "zero_to_fp32.py no longer loses the frozen parameters of stage 1"
        in_stage_2 = torch.load(by_deepspeed / "zero2-frozen.pt")
        expected |= {key: in_stage_2[key] for key in ("up.weight", "up.bias")}
    assert_same(output, expected)


@pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:TypedStorage")
def test_a_llama_becomes_a_folder_and_a_quantised_gguf(weightport, tmp_path, assert_close):
    import language_models as models

    saved = models.tiny(tmp_path / "run", "llama")
    plain = weightport.convert(saved.folder, "plain.gguf", "--dtype", "f32")
    (saved.folder / "model.safetensors").unlink()
    state = {"model": saved.model.state_dict(), "optimizer": {"step": torch.tensor(1)}}
    need("torch.distributed.checkpoint").save(
        state, checkpoint_id=saved.folder / "pytorch_model_fsdp_0", no_dist=True
    )

    folder = weightport.convert(saved.folder, "out/", "--target", "transformers")
    assert all(path.suffix in (".json", ".safetensors") for path in folder.iterdir())
    model = models.from_pretrained(models.transformers.AutoModelForCausalLM, folder)
    assert_close(models.logits_of(model), saved.logits, 1e-6)
    theirs = models.llama_quantize(plain, tmp_path / "theirs.gguf", "q8_0")
    ours = weightport.convert(saved.folder, "ours.gguf", "--quantize", "q8_0")
    assert models.gguf_tensors(ours) == models.gguf_tensors(theirs)
