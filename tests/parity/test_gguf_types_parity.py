"""The type and the bytes of each tensor of a GGUF file, against llama-quantize and the gguf package."""

import pytest
from language_models import (
    check_quantised,
    gguf,
    gguf_metadata,
    gguf_tensors,
    llama_quantize,
    np,
    tiny,
    transformers,
)
from parity import from_pretrained, load, torch

TYPES = ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q4_k_s", "q4_k_m", "q5_k_s", "q5_k_m", "q6_k"]
# Rows of 256, in matrices with few of them.
WIDE = {"hidden_size": 256, "head_dim": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
MODELS = {
    "every-type": ("qwen3", WIDE | {"intermediate_size": 256, "num_hidden_layers": 1}, TYPES),
    "narrow-and-tied": (
        "llama",
        {"intermediate_size": 40, "tie_word_embeddings": True, "dtype": torch.bfloat16},
        ["q4_k_m", "q5_k_s", "q6_k"],
    ),
    "eleven-blocks": ("mistral", {"num_hidden_layers": 11}, ["q4_k_s", "q4_k_m", "q5_k_m"]),
    "eight-experts": ("mixtral", {"num_local_experts": 8}, ["q4_0", "q4_k_s", "q5_k_m"]),
    "experts-by-block": (
        "qwen3_moe",
        {"num_hidden_layers": 9, "moe_intermediate_size": 32, "norm_topk_prob": True}
        | {"num_experts": 3, "num_experts_per_tok": 2},
        ["q4_k_s", "q4_k_m"],
    ),
    "eighty-blocks": ("llama", {"num_hidden_layers": 80, "hidden_size": 32}, ["q4_k_m"]),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_equals_llama_quantize(weightport, tmp_path, name):
    model_type, settings, types = MODELS[name]
    check_quantised(weightport, tiny(tmp_path / "model", model_type, **settings).folder, types)
    assert any("fall back" in note for note in weightport.last["notes"])


@pytest.mark.parametrize(
    ("stored", "option", "expected", "file_type"),
    [
        (torch.bfloat16, (), "BF16", "MOSTLY_BF16"),
        (torch.float32, (), "F16", "MOSTLY_F16"),
        (torch.float16, ("--dtype", "bf16"), "BF16", "MOSTLY_BF16"),
    ],
)
def test_matrices_take_the_dtype(weightport, tmp_path, stored, option, expected, file_type):
    tiny(tmp_path / "model", "mixtral", dtype=stored, num_local_experts=2)
    path = weightport.convert("model", "model.gguf", *option)
    for name, (dtype, shape, _) in gguf_tensors(path).items():
        assert dtype == ("F32" if len(shape) == 1 or "ffn_gate_inp" in name else expected), name
    assert gguf_metadata(path)["general.file_type"] == ("UINT32", gguf.LlamaFileType[file_type])
    assert "--dtype" in weightport.refusal(
        "convert", "model", "a.gguf", "--dtype", "f16", "--quantize", "q8_0"
    )


def test_a_gguf_file_takes_other_types(weightport, tmp_path):
    tiny(tmp_path / "model", "qwen2")
    half = weightport.convert("model", "half.gguf")
    small = weightport.convert(half, "small.gguf", "--quantize", "q4_k_m")
    assert not weightport.warnings()
    theirs = llama_quantize(half, tmp_path / "theirs.gguf", "q4_k_m")
    assert gguf_tensors(small) == gguf_tensors(theirs)
    ours, expected = gguf_metadata(small), gguf_metadata(theirs)
    assert all(ours[key] == expected[key] for key in expected if not key.startswith(("GGUF.", "weightport.")))

    weightport.convert(small, "smaller.gguf", "--quantize", "q4_0")
    assert "requantised" in weightport.warnings()
    plain = gguf_tensors(weightport.convert(small, "plain.gguf", "--dtype", "f32"))
    for each in gguf.GGUFReader(small).tensors:
        assert plain[each.name][2] == gguf.dequantize(each.data, each.tensor_type).tobytes()


@pytest.mark.parametrize("name", ["q3_k_m", "iq4_nl"])
def test_llama_quantizes_own_types_return(weightport, tmp_path, name):
    tiny(tmp_path / "model", "mixtral", **WIDE, num_local_experts=2, num_hidden_layers=1)
    small = llama_quantize(weightport.convert("model", "half.gguf"), tmp_path / "small.gguf", name)
    back = weightport.convert(small, "back/", "--target", "transformers")
    from_pretrained(transformers.MixtralForCausalLM, back)
    decoded = {
        each.name: gguf.dequantize(each.data, each.tensor_type) for each in gguf.GGUFReader(small).tensors
    }
    tensors = load(back / "model.safetensors")
    expert = tensors["model.layers.0.block_sparse_moe.experts.1.w3.weight"]
    assert np.array_equal(expert, decoded["blk.0.ffn_up_exps.weight"][1])
    keys = decoded["blk.0.attn_k.weight"].reshape(8, 2, 256).swapaxes(0, 1).reshape(16, 256)
    assert np.array_equal(tensors["model.layers.0.self_attn.k_proj.weight"], keys)
