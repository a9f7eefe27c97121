"""Llama and its descendants in llama.cpp and mlx-lm, and back in transformers."""

import json

import llama_cpp
import pytest
from language_models import (
    SIZES,
    TEMPLATE,
    TEXTS,
    check_gguf,
    check_lora,
    check_mlx,
    check_mlx_quantised,
    check_way_back,
    gguf_metadata,
    gguf_tensors,
    logits_of,
    save_model,
    sentencepiece,
    tiny,
    transformers,
)
from parity import change_json, from_pretrained, hub_model, load, need, read_json, save, torch

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
MINISTRAL = YARN | {"original_max_position_embeddings": 32, "factor": 8.0, "llama_4_scaling_beta": 0.3}
LONGROPE = {
    "rope_type": "longrope",
    "factor": 4.0,
    "original_max_position_embeddings": 64,
    "short_factor": [1.0] * 8,
    "long_factor": [1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0],
}
QWEN3_MOE = {"head_dim": 32, "num_experts": 11, "num_experts_per_tok": 3, "moe_intermediate_size": 64}


def rope(scaling=None, theta=500.0, **more):
    return {"rope_parameters": (scaling or {"rope_type": "default"}) | {"rope_theta": theta} | more}


# The model's type, its settings, and whether mlx-lm computes the same.
MODELS = {
    "llama": ("llama", rope(LLAMA3, 5e4) | {"tie_word_embeddings": True, "head_dim": 32}, True),
    "llama-biases": (
        "llama",
        rope({"rope_type": "linear", "factor": 2.0}) | {"attention_bias": True, "mlp_bias": True},
        True,
    ),
    "llama-longrope": ("llama", rope(LONGROPE), True),
    "mistral": (
        "mistral",
        rope() | {"head_dim": 8, "sliding_window": None, "tokenizer": sentencepiece},
        True,
    ),
    "ministral3": (
        "ministral3",
        rope(MINISTRAL, mscale=1.0, mscale_all_dim=1.0, beta_fast=4.0, beta_slow=0.5) | {"head_dim": 32},
        True,
    ),
    "ministral3-mscale": (
        "ministral3",
        rope(MINISTRAL, mscale=0.7, mscale_all_dim=2.0) | {"head_dim": 16},
        True,
    ),
    "mixtral": ("mixtral", rope() | {"num_local_experts": 4, "num_experts_per_tok": 3}, True),
    "qwen2": ("qwen2", rope(YARN) | {"tie_word_embeddings": True}, True),
    "qwen2-amplitude": ("qwen2", rope(YARN, attention_factor=0.8), False),
    "qwen3": ("qwen3", rope(YARN, mscale=2.0, mscale_all_dim=0.5) | {"head_dim": 32}, True),
    "qwen3moe": ("qwen3_moe", rope() | QWEN3_MOE | {"norm_topk_prob": True}, True),
}


def named(tmp_path, name, **changes):
    model_type, settings, _ = MODELS[name]
    return tiny(tmp_path / "model", model_type, **settings | changes)


@pytest.mark.parametrize("name", MODELS)
def test_each_runtime_computes_the_same(weightport, tmp_path, name, assert_close):
    saved = named(tmp_path, name)
    path = check_gguf(weightport, saved, assert_close)
    assert "does not know" not in weightport.warnings()
    assert ("output.weight" in gguf_tensors(path)) != saved.model.config.tie_word_embeddings
    check_way_back(weightport, path, saved, assert_close)
    if MODELS[name][2]:
        check_mlx(weightport, saved, assert_close)
    else:
        assert "attention_factor" in weightport.inexact("model", "mlx/", "--target", "mlx")


@pytest.mark.parametrize(("name", "in_memory"), [("mistral", False), ("ministral3", True)])
def test_mistral_3_gives_its_text_part(weightport, tmp_path, name, in_memory, assert_close):
    model_type, settings, _ = MODELS[name]
    text = SIZES | {key: value for key, value in settings.items() if key != "tokenizer"}
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Mistral3Config(
        text_config=json.loads(json.dumps(text)) | {"model_type": model_type},
        vision_config=vision | {"head_dim": 8, "image_size": 28},
        image_token_index=415,
        tie_word_embeddings=in_memory,
    )
    model = transformers.Mistral3ForConditionalGeneration(config)
    saved = save_model(tmp_path / "model", model, save_original_format=not in_memory)
    path = check_gguf(weightport, saved, assert_close)
    towers = {
        key for key in load(saved.folder / "model.safetensors") if "vision" in key or "projector" in key
    }
    assert towers and weightport.dropped() == towers
    assert gguf_metadata(path)["general.architecture"] == ("STRING", "mistral3")
    check_way_back(weightport, path, saved, assert_close)
    check_mlx(weightport, saved, assert_close)


@pytest.mark.parametrize("name", ["mixtral", "qwen3moe"])
def test_experts_in_any_form_give_the_same_file(weightport, tmp_path, name, assert_close):
    saved = named(tmp_path, name)
    expected = weightport.convert("model", "separate.gguf").read_bytes()
    mlx = weightport.convert("model", "mlx/", "--target", "mlx")
    assert gguf_tensors(weightport.convert(mlx, "stacked.gguf")) == gguf_tensors(tmp_path / "separate.gguf")
    back = weightport.convert(mlx, "back/", "--target", "transformers")
    assert_close(logits_of(from_pretrained(type(saved.model), back)), saved.logits, 1e-6)

    fused = saved.model.state_dict()
    assert "model.layers.0.mlp.experts.gate_up_proj" in fused
    save(fused, saved.folder / "model.safetensors")
    assert weightport.convert("model", "fused.gguf").read_bytes() == expected
    assert not weightport.dropped()


@pytest.mark.parametrize(
    ("name", "bits", "dtype"),
    [("llama", 4, torch.bfloat16), ("qwen3moe", 4, torch.float16), ("mixtral", 8, torch.float32)],
)
def test_mlx_quantises_as_we_do(weightport, tmp_path, name, bits, dtype):
    saved = named(tmp_path, name, dtype=dtype)
    folder = check_mlx_quantised(weightport, saved.folder, bits)
    _, tokenizer = need("mlx_lm").load(str(folder))
    assert (tokenizer.encode(TEXTS[0]), tokenizer.chat_template) == (saved.encode(TEXTS[0]), TEMPLATE)
    assert "--dequantize" in weightport.refusal("convert", folder, "again.gguf")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("llama", {"target_modules": "all-linear", "use_rslora": True}),
        ("mistral", {"target_modules": ["k_proj", "embed_tokens", "lm_head"], "rank_pattern": {"k_proj": 2}}),
        ("qwen2", {"target_modules": "all-linear"}),
        ("qwen3moe", {"target_modules": ["q_proj", "o_proj"]}),
    ],
)
def test_a_lora_gives_pefts_logits(weightport, tmp_path, name, settings, assert_close):
    adapter = check_lora(weightport, named(tmp_path, name), assert_close, **settings)
    assert {dtype for dtype, *_ in gguf_tensors(adapter).values()} == {"F32"}


def test_fp8_needs_no_flag(weightport, tmp_path, assert_close):
    saved = named(tmp_path, "qwen3", dtype=torch.bfloat16)
    tensors = load(saved.folder / "model.safetensors")
    for name, parameter in saved.model.named_parameters():
        if name.endswith("_proj.weight"):
            scales = (0.5 + torch.rand([-(-size // 48) for size in parameter.shape])) / 100
            spread = scales.repeat_interleave(48, 0).repeat_interleave(48, 1)[
                : len(parameter), : parameter.shape[1]
            ]
            tensors[name], tensors[name + "_scale_inv"] = (parameter / spread).to(torch.float8_e4m3fn), scales
            parameter.copy_(tensors[name].float() * spread)
    save(tensors, saved.folder / "model.safetensors")
    quantisation = {"quant_method": "fp8", "weight_block_size": [48, 48]}
    change_json(saved.folder / "config.json", quantization_config=quantisation)
    check_gguf(weightport, saved, assert_close)
    assert {dtype for dtype, *_ in gguf_tensors(weightport.convert("model", "usual.gguf")).values()} == {
        "BF16",
        "F32",
    }
    mlx = weightport.convert("model", "mlx/", "--target", "mlx")
    assert {tensor.dtype for tensor in load(mlx / "model.safetensors").values()} == {torch.bfloat16}
    plain = weightport.convert(
        "model", "plain/", "--target", "transformers", "--dequantize", "--dtype", "f32"
    )
    assert "quantization_config" not in read_json(plain / "config.json")
    assert_close(logits_of(from_pretrained(type(saved.model), plain)), saved.logits, 1e-6)


@pytest.mark.parametrize("parts", [1, 2])
def test_metas_files_reach_gguf_in_one_pass(weightport, tmp_path, parts, assert_close):
    scaling = rope(LLAMA3 | {"factor": 8.0}, 5e4)
    saved = tiny(tmp_path / "model", "llama", sentencepiece, tie_word_embeddings=parts == 1, **scaling)
    expected = gguf_tensors(weightport.convert("model", "direct.gguf", "--dtype", "f32"))
    meta = weightport.convert("model", "meta/", "--target", "original")
    whole = load(meta / "consolidated.00.pth")
    for part in range(parts):
        axes = {name: int(".wo." in name or ".w2." in name) for name in whole}
        cut = {
            name: each.chunk(parts, axes[name])[part] if each.ndim > 1 else each
            for name, each in whole.items()
        }
        save({name: each.clone() for name, each in cut.items()}, meta / f"consolidated.0{part}.pth")
    if parts > 1:
        (meta / "tokenizer.model").unlink()
    saved.folder = meta
    base = ("--base", "model") if parts > 1 else ()
    path = check_gguf(weightport, saved, assert_close, *base)
    assert gguf_tensors(path) == expected
    assert gguf_metadata(path)["llama.context_length"] == ("UINT32", 256 if base else 131072)
    check_mlx(weightport, saved, assert_close, *base)

    change_json(meta / "params.json", use_hf_rope=True)
    assert "use_hf_rope" in weightport.inexact(meta, "fork.gguf", *base)
    (meta / "params.json").unlink()
    assert weightport.asked(meta, "bare.gguf") == {"heads", "rms_norm_eps", "rope_theta", "rope_scaling"}


@pytest.mark.hub
def test_smollm2_continues_a_prompt_as_in_transformers(weightport):
    folder = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json", "tokenizer_config.json")
    path = weightport.convert(folder, "smol.gguf", "--dtype", "f16")
    assert not weightport.warnings()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    [tokens] = llama_cpp.tokenize(path, [prompt])
    assert tokens == tokenizer(prompt).input_ids
    made = llama_cpp.generate(path, tokens, 8)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    assert model(torch.tensor([tokens + made])).logits[0, len(tokens) - 1 : -1].argmax(-1).tolist() == made
    assert "Paris" in tokenizer.decode(made)
    path.unlink()
