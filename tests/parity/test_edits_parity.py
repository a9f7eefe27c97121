"""--keep-dtype, average, inspect and diff where weights are quantised, against gguf, llama.cpp and mlx-lm."""

import json

import llama_cpp
import pytest
from language_models import TOKENS, gguf, gguf_tensors, llama_quantize, mlx_logits, np, tiny
from parity import load, need, torch

SIZES = {"intermediate_size": 128}


def decoded(path):
    return {
        each.name: np.float64(gguf.dequantize(each.data, each.tensor_type))
        for each in gguf.GGUFReader(path).tensors
    }


def change(a, b):
    return np.linalg.norm(a - b) / np.linalg.norm(b)


def changes_in(weightport, a, b):
    report = json.loads(weightport.run("diff", a, b, "--json").stdout)
    assert (report["same"], report["only_in_a"], report["only_in_b"]) == (False, [], [])
    assert all(block["change"] is not None for block in report["blocks"]) and report["blocks"]
    return {item["name"]: item["change"] for item in report["different"] if item["elements"]}


def test_gguf_spares_what_is_named_and_types_the_rest_as_llama_quantize_does(weightport, tmp_path):
    tiny(tmp_path / "model", "llama", dtype=torch.bfloat16, num_hidden_layers=3)
    plain = weightport.convert("model", "plain.gguf")
    spared = ("--keep-dtype", "blk.0.*", "--keep-dtype", "output.weight")
    ours = weightport.convert("model", "ours.gguf", "--quantize", "q4_k_m", *spared)
    kept = {
        name: each for name, each in gguf_tensors(plain).items() if name.startswith(("blk.0.", "output."))
    }
    assert (
        gguf_tensors(ours) == gguf_tensors(llama_quantize(plain, tmp_path / "theirs.gguf", "q4_k_m")) | kept
    )
    assert np.isfinite(llama_cpp.logits(ours, TOKENS)).all()
    assert weightport.report("verify", "model", ours)["same"]

    half = gguf_tensors(weightport.convert(plain, "half/", "--half", *spared) / "model.gguf")
    assert {name: half[name] for name in kept} == kept
    assert (half["blk.1.ffn_up.weight"][0], half["blk.1.ffn_norm.weight"][0]) == ("F16", "F32")


def test_mlx_spares_what_its_own_predicate_would(weightport, tmp_path):
    mx, utils = need("mlx.core"), need("mlx_lm.utils")
    tiny(tmp_path / "model", "llama", **SIZES)
    model, config = utils.load_model(weightport.convert("model", "plain/", "--target", "mlx"))
    model, _ = utils.quantize_model(
        model, config, 64, 4, quant_predicate=lambda path, _: "down_proj" not in path
    )
    ours = weightport.convert("model", "ours/", "--quantize", "q4", "--keep-dtype", "*.down_proj.*")
    assert np.array_equal(mlx_logits(ours), np.array(model(mx.array([TOKENS]))[0]))
    assert "cannot spare" in weightport.refusal(
        "convert", "model", "x/", "--quantize", "q4", "--keep-dtype", "*.scales"
    )

    original, stored = load(tmp_path / "model/model.safetensors"), mx.load(str(ours / "model.safetensors"))
    expected = {}
    for module in (name.removesuffix(".scales") for name in stored if name.endswith(".scales")):
        values = mx.dequantize(
            *(stored[f"{module}.{part}"] for part in ("weight", "scales", "biases")), 64, 4
        )
        expected[f"{module}.weight"] = change(np.array(values), original[f"{module}.weight"].numpy())
    assert changes_in(weightport, ours, "model") == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("quantize", ["q8_0", "q4"])
def test_a_value_too_large_to_quantise_names_the_output_to_spare(weightport, tmp_path, quantize):
    saved = tiny(tmp_path / "model", "llama", **SIZES)
    saved.model.lm_head.weight.data[3, 3] = 1e35
    saved.model.save_pretrained(saved.folder)
    name = "lm_head.weight" if quantize == "q4" else "output.weight"
    command = ("convert", "model", "out/", "--quantize", quantize)
    assert weightport.refusal(*command).endswith(f"give --keep-dtype '{name}'\n")
    assert weightport.report(*command, "--keep-dtype", name)["kept_dtype"] == [name]


def test_the_error_of_a_gguf_copy_is_measured_across_layouts(weightport, tmp_path):
    tiny(tmp_path / "model", "llama")
    plain = weightport.convert("model", "plain.gguf", "--dtype", "f32")
    exact, rounded = decoded(plain), decoded(llama_quantize(plain, tmp_path / "small.gguf", "q4_0"))
    matrices = [name for name, values in exact.items() if values.ndim == 2]
    expected = {name: change(rounded[name], exact[name]) for name in matrices}
    assert changes_in(weightport, "small.gguf", "model") == pytest.approx(expected, rel=1e-6)
    expected = {name: change(exact[name], rounded[name]) for name in matrices}
    assert changes_in(weightport, "model", "small.gguf") == pytest.approx(expected, rel=1e-6)
    assert weightport.report("diff", "model", "small.gguf", "--atol", "1")["same"]
    # Without its tokenizer the model cannot go to GGUF, so the copy comes to it.
    (tmp_path / "model/tokenizer.json").unlink()
    found = changes_in(weightport, "model", "small.gguf")
    assert sorted(found.values()) == pytest.approx(sorted(expected.values()), rel=1e-6)

    for tensor in weightport.report("inspect", "small.gguf", "--stats", "--show", "output.weight")["tensors"]:
        values = rounded[tensor["name"]]
        figures = [values.min(), values.max(), values.mean(), values.std()]
        assert [tensor[key] for key in ("min", "max", "mean", "std")] == pytest.approx(figures)
        if tensor["name"] == "output.weight":
            assert tensor["values"][-1][-3:] == values[-1, -3:].tolist()


def test_an_average_is_quantised_from_f32_and_a_quantised_one_needs_dequantize(weightport, tmp_path):
    a, b = (tiny(tmp_path / name, "llama", dtype=torch.bfloat16) for name in "ab")
    other = b.model.state_dict()
    mean = {name: 0.25 * each + 0.75 * other[name] for name, each in a.model.state_dict().items()}
    weightport.report("average", "a", "b:3", "--to", "mean/")
    found = load(tmp_path / "mean/model.safetensors")
    assert all(torch.equal(found[name], each.bfloat16()) for name, each in mean.items())

    need("safetensors.torch").save_file(mean, tmp_path / "mean/model.safetensors")
    plain = weightport.convert("mean", "plain.gguf", "--dtype", "f32")
    weightport.report("average", "a", "b:3", "--to", "ours.gguf", "--quantize", "q8_0")
    theirs = llama_quantize(plain, tmp_path / "theirs.gguf", "q8_0")
    assert gguf_tensors(tmp_path / "ours.gguf") == gguf_tensors(theirs)

    command = ("average", plain, theirs, "--to", "both.gguf")
    assert "--dequantize" in weightport.refusal(*command)
    weightport.report(*command, "--dequantize")
    exact, rounded = decoded(plain), decoded(theirs)
    for name, values in decoded(tmp_path / "both.gguf").items():
        assert np.array_equal(values, np.float32((exact[name] + rounded[name]) / 2)), name


def test_dequantize_reaches_a_later_model_of_an_average_and_a_component_of_no_family(weightport, tmp_path):
    save_file = need("safetensors.torch").save_file
    codes = torch.tensor([[1.0, -2], [0.5, 3]]).to(torch.float8_e4m3fn)
    plain = 4 * codes.float()
    (tmp_path / "pipe/encoder").mkdir(parents=True)
    (tmp_path / "pipe/model_index.json").write_text(json.dumps({"encoder": ["x", "E"]}))
    stored = {"fc.weight": codes, "fc.weight_scale": torch.tensor(4.0)}
    save_file(stored, tmp_path / "pipe/encoder/model.safetensors")
    weightport.convert("pipe", "out/", "--dequantize")
    assert load(tmp_path / "out/encoder/model.safetensors").keys() == {"fc.weight"}
    assert torch.equal(load(tmp_path / "out/encoder/model.safetensors")["fc.weight"], plain)

    save_file({"fc.weight": 3 * plain}, tmp_path / "thrice.safetensors")
    command = ("average", "thrice.safetensors", "pipe/encoder", "--to", "mean.safetensors", "--dequantize")
    assert weightport.report(*command)["warnings"] == []
    assert torch.equal(load(tmp_path / "mean.safetensors")["fc.weight"], 2 * plain)


@pytest.mark.parametrize("names_its_dtype", [True, False])
def test_transformers_loads_a_value_that_was_spared_from_overflowing(weightport, tmp_path, names_its_dtype):
    saved = tiny(tmp_path / "model", "llama", **SIZES)
    saved.model.model.norm.weight.data[0] = 1e5
    saved.model.save_pretrained(saved.folder)
    if not names_its_dtype:
        config = json.loads((saved.folder / "config.json").read_text())
        del config["dtype"]
        (saved.folder / "config.json").write_text(json.dumps(config))
    for output, route in (("same/", ()), ("planned/", ("--target", "transformers"))):
        folder = weightport.convert("model", output, "--half", "--keep-dtype", "model.norm.weight", *route)
        assert type(saved.model).from_pretrained(folder).model.norm.weight[0] == 1e5
