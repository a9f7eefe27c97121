"""Real models, and files past the limits of 16 and 32 bits."""

import shutil
import zipfile
from pathlib import Path

import pytest
from libraries import converted, facts, load, need, safetensors, torch


@pytest.fixture(autouse=True)
def leave_no_files(tmp_path):
    yield
    shutil.rmtree(tmp_path)


@pytest.mark.hub
@pytest.mark.parametrize(
    "model", ["timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2", "openai/whisper-tiny"]
)
def test_a_real_model_survives_every_format(weightport, model):
    try:
        source = need("huggingface_hub").hf_hub_download(model, "model.safetensors")
    except (OSError, need("httpx").HTTPError) as error:
        pytest.skip(f"cannot download {model}: {error}")
    expected = facts(load(source))
    assert len(expected) > 100
    for output in ("out.pth", "out.npz", "out.msgpack", "out.safetensors"):
        assert converted(weightport, source, output) == expected
        source = output


@pytest.mark.large
@pytest.mark.parametrize("output", ["out.pth", "out.npz"])
def test_more_records_than_a_plain_zip_can_count(weightport, output):
    tensors = {f"w{number}": torch.tensor([number]) for number in range(66_000)}
    torch.save(tensors, "input.pth")
    assert converted(weightport, "input.pth", output) == facts(tensors)
    assert converted(weightport, output) == facts(tensors)


def test_a_header_that_is_read_and_written_in_pieces(weightport):
    dtypes = (torch.uint8, torch.float64, torch.float16, torch.float32)
    tensors = {
        f'"é{number:0200}': torch.tensor([number % 256], dtype=dtypes[number % 4]) for number in range(3000)
    }
    safetensors.save_file(tensors, "input.safetensors")
    assert converted(weightport, "input.safetensors") == facts(tensors)


def assert_same(found, tensors):
    """Without the copies that `facts` makes."""
    assert found.keys() == tensors.keys()
    for name, tensor in tensors.items():
        other = found[name] if torch.is_tensor(found[name]) else torch.from_numpy(found[name])
        assert other.dtype == tensor.dtype
        assert torch.equal(other, tensor)


@pytest.mark.large
@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_a_tensor_over_4_gib(weightport):
    # Bytes, so that the count of elements passes 32 bits too. No two words are alike.
    huge = torch.arange((1 << 29) + 1000).view(torch.uint8)
    tensors = {"before": torch.arange(3.0), "huge": huge, "z_after": torch.arange(5, dtype=torch.uint8)}
    torch.save(tensors, "input.pth")
    source = "input.pth"
    for output in ("a.safetensors", "b.pth", "c.safetensors", "d.npz", "e.msgpack", "f.safetensors"):
        weightport("convert", source, output, "--target", "as-is")
        Path(source).unlink()
        assert_same(load(output), tensors)
        if output == "b.pth":
            with zipfile.ZipFile(output) as archive:
                assert archive.testzip() is None
        source = output
