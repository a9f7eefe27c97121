"""Qwen3.5, DeepSeek and gpt-oss in llama.cpp, and back in transformers."""

import json

import llama_cpp
import pytest
from language_models import (
    SIZES,
    TOKENS,
    check_gguf,
    check_lora,
    check_quantised,
    check_way_back,
    gguf,
    gguf_metadata,
    gguf_tensors,
    llama_quantize,
    logits_of,
    np,
    save_model,
    tiny,
    transformers,
)
from parity import change_json, from_pretrained, load, need, read_json, save, torch

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64, "rope_theta": 500.0}
SECTIONS = {"partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2], "mrope_interleaved": True}
QWEN = {
    "num_hidden_layers": 3,
    "full_attention_interval": 2,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_conv_kernel_dim": 3,
    "rms_norm_eps": 1e-6,
    "rope_parameters": {"rope_type": "default", "rope_theta": 500.0} | SECTIONS,
}
QWEN_MOE = QWEN | {
    "num_experts": 11,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 64,
}
DEEPSEEK = {
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "num_key_value_heads": 4,
    "q_lora_rank": 96,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 8,
    "v_head_dim": 16,
    "moe_intermediate_size": 32,
    "n_routed_experts": 12,
    "n_shared_experts": 2,
    "num_experts_per_tok": 3,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 1.5,
    "rms_norm_eps": 1e-6,
    "rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
}
GPT_OSS = {
    "num_hidden_layers": 3,
    "head_dim": 32,
    "num_local_experts": 5,
    "num_experts_per_tok": 2,
    "sliding_window": 12,
    "rope_parameters": YARN,
}
PLAIN_ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}}
MODELS = {
    "qwen35": ("qwen3_5_text", QWEN | {"tie_word_embeddings": True}),
    "qwen35-sections": ("qwen3_5_text", QWEN | PLAIN_ROPE | {"linear_num_value_heads": 2}),
    "qwen35moe": ("qwen3_5_moe_text", QWEN_MOE | {"rope_parameters": YARN | SECTIONS}),
    "v3": ("deepseek_v3", DEEPSEEK),
    "v3-halves": (
        "deepseek_v3",
        DEEPSEEK
        | PLAIN_ROPE
        | {"rope_interleave": False, "norm_topk_prob": False, "first_k_dense_replace": 0},
    ),
    "v3-dense": (
        "deepseek_v3",
        DEEPSEEK
        | {"first_k_dense_replace": 5, "q_lora_rank": None, "rope_interleave": False}
        | {"rope_parameters": YARN | {"attention_factor": 1.0}},
    ),
    "v2": (
        "deepseek_v2",
        DEEPSEEK
        | {"q_lora_rank": None, "rope_parameters": YARN | {"mscale": 0.707, "mscale_all_dim": 0.707}},
    ),
    "gpt-oss": ("gpt_oss", GPT_OSS),
    "gpt-oss-tied": ("gpt_oss", GPT_OSS | PLAIN_ROPE | {"tie_word_embeddings": True}),
}
# transformers adds 1e-6 to the squared lengths of the delta net's queries and keys; llama.cpp does not.
QWENS_TOLERANCE = 2e-3
WEIGHTS = "model.safetensors"


def make(folder, name, **changes):
    model_type, settings = MODELS[name]
    config = transformers.AutoConfig.for_model(
        model_type, **json.loads(json.dumps(SIZES | settings | changes))
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    for key, buffer in model.named_buffers():
        if key.endswith("e_score_correction_bias"):
            buffer.normal_(std=0.2)
    return save_model(folder / name, model)


def converted(weightport, folder, *arguments):
    return weightport.convert(folder, "out.gguf", "--force", *(arguments or ["--dtype", "f32"]))


@pytest.mark.parametrize("name", MODELS)
def test_there_and_back(weightport, tmp_path, assert_close, name):
    saved = make(tmp_path, name)
    path = check_gguf(weightport, saved, assert_close, tolerance=QWENS_TOLERANCE if "qwen" in name else 1e-4)
    assert weightport.warnings() == ""
    check_way_back(weightport, path, saved, assert_close, tolerance=1e-4)


@pytest.mark.parametrize("name", ["qwen35", "qwen35moe", "v3", "gpt-oss"])
def test_quantised_as_llama_quantize_does(weightport, tmp_path, name):
    saved = make(tmp_path, name, hidden_size=256)
    ours = check_quantised(weightport, saved.folder, ["q4_k_m", "q8_0"])
    back = weightport.convert(ours, "back/", "--target", "transformers")
    logits = logits_of(from_pretrained(transformers.AutoModelForCausalLM, back))
    for actual in (logits.numpy(), llama_cpp.logits(ours, TOKENS)):
        assert np.corrcoef(actual.ravel(), saved.logits.ravel())[0, 1] > 0.95


@pytest.mark.parametrize("name", ["qwen35", "gpt-oss"])
def test_lora(weightport, tmp_path, assert_close, name):
    modules = ["q_proj", "k_proj", "v_proj", "o_proj"] + ["up_proj", "down_proj"] * (name == "qwen35")
    check_lora(weightport, make(tmp_path, name), assert_close, QWENS_TOLERANCE, target_modules=modules)


@pytest.mark.parametrize(("model_type", "text"), [("qwen3_5", QWEN), ("qwen3_5_moe", QWEN_MOE)])
def test_the_text_part_of_qwens_releases(weightport, tmp_path, assert_close, model_type, text):
    released = {"attn_output_gate": True, "mlp_only_layers": [], "mtp_num_hidden_layers": 1}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}
    config = transformers.AutoConfig.for_model(
        model_type, text_config=json.loads(json.dumps(SIZES | text | released)), vision_config=vision
    )
    model = transformers.AutoModelForImageTextToText.from_config(config)
    saved = save_model(tmp_path / "model", model)
    # With fused experts, as the model holds them.
    weights = model.state_dict() | {"mtp.fc.weight": torch.ones(64, 128), "mtp.norm.weight": torch.ones(64)}
    save(weights, saved.folder / WEIGHTS)
    check_gguf(weightport, saved, assert_close, tolerance=QWENS_TOLERANCE)
    assert weightport.dropped() == {key for key in weights if key.startswith(("mtp.", "model.visual."))}
    assert weightport.warnings() == ""


def test_deepseeks_release_in_fp8(weightport, tmp_path, assert_close):
    saved = make(tmp_path, "v3")
    plain = load(saved.folder / WEIGHTS)
    further = {
        key.replace("layers.2.", "layers.3."): plain[key].clone() for key in plain if "layers.2." in key
    }
    further["model.layers.3.eh_proj.weight"] = torch.ones(64, 128)
    released = plain | further
    for key in [key for key in released if "_proj" in key]:
        rows, columns = released[key].shape
        scales = (1 + torch.rand(-(-rows // 32), -(-columns // 32))) / 64
        tiled = torch.kron(scales, torch.ones(32, 32))[:rows, :columns]
        released |= {key: (released[key] / tiled).to(torch.float8_e4m3fn), f"{key}_scale_inv": scales}
        if key in plain:
            plain[key] = released[key].float() * tiled
    save(plain, saved.folder / WEIGHTS)
    saved.model = from_pretrained(transformers.AutoModelForCausalLM, saved.folder)
    assert saved.logits.isfinite().all()

    save(released, saved.folder / WEIGHTS)
    config = read_json(saved.folder / "config.json")
    for key in ("rope_parameters", "rope_interleave", "head_dim", "qk_head_dim"):
        del config[key]
    config |= {
        "auto_map": {
            "AutoConfig": "configuration_deepseek.DeepseekV3Config",
            "AutoModelForCausalLM": "modeling_deepseek.DeepseekV3ForCausalLM",
        },
        "quantization_config": {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [32, 32]},
        "rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 64}
        | {"beta_fast": 32, "beta_slow": 1, "mscale": 1.0, "mscale_all_dim": 1.0},
        "rope_theta": 500,
        "num_nextn_predict_layers": 1,
        "scoring_func": "sigmoid",
        "topk_method": "noaux_tc",
        "moe_layer_freq": 1,
        "ep_size": 1,
    }
    (saved.folder / "config.json").write_text(json.dumps(config))
    check_gguf(weightport, saved, assert_close)
    assert weightport.dropped() == {key for key in released if "layers.3." in key}
    assert weightport.warnings() == ""


def rewritten(path, tensors, entries):
    """A copy of an F32 file with these tensors and counts. None removes one."""
    reader = gguf.GGUFReader(path)
    architecture = reader.fields["general.architecture"].contents()
    counts = {f"{architecture}.{key}": value for key, value in entries.items()}
    writer = gguf.GGUFWriter(path.with_name("other.gguf"), architecture)
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture", "weightport.")) and key not in counts:
            writer.add_key_value(key, field.contents(), *field.types)
    for key, value in counts.items():
        if value is not None:
            writer.add_uint32(key, value)
    for key, values in ({each.name: each.data for each in reader.tensors} | tensors).items():
        if values is not None:
            writer.add_tensor(key, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.with_name("other.gguf")


def test_deepseeks_older_files(weightport, tmp_path, assert_close):
    saved = make(tmp_path, "v3")
    tensors = {f"blk.{i}.attn_{part}_b.weight": None for i in range(3) for part in "kv"}
    for i, block in enumerate(saved.model.model.layers):
        tensors[f"blk.{i}.attn_kv_b.weight"] = block.self_attn.kv_b_proj.weight.numpy()
    sizes = {"head_count_kv": 4, "key_length": 40, "value_length": 16}
    sizes |= {"key_length_mla": None, "value_length_mla": None}
    path = converted(weightport, saved.folder)
    older = rewritten(path, tensors, {f"attention.{key}": value for key, value in sizes.items()})
    assert_close(llama_cpp.logits(older, TOKENS), saved.logits, 1e-4)
    check_way_back(weightport, older, saved, assert_close)
    softmax = rewritten(path, {}, {"expert_gating_func": None})
    assert "expert_gating_func" in weightport.inexact(softmax, "softmax/", "--target", "transformers")


def test_qwens_files_with_a_prediction_block(weightport, tmp_path, assert_close):
    saved = make(tmp_path, "qwen35")
    further = {f"blk.3.{name}.weight": np.ones(64, np.float32) for name in ("attn_norm", "nextn.enorm")}
    path = rewritten(
        converted(weightport, saved.folder), further, {"block_count": 4, "nextn_predict_layers": 1}
    )
    check_way_back(weightport, path, saved, assert_close, tolerance=1e-4)
    assert further.keys() <= weightport.dropped()


def test_deepseek_with_every_group_in_use(weightport, tmp_path, assert_close):
    check_gguf(weightport, make(tmp_path, "v3", topk_group=4), assert_close)


def test_gpt_oss_without_truncation(weightport, tmp_path, assert_close):
    saved = make(tmp_path, "gpt-oss", rope_parameters=YARN | {"truncate": False})
    path = converted(weightport, saved.folder)
    assert "truncate" in " ".join(weightport.last["notes"])
    check_way_back(weightport, path, saved, assert_close)


def test_mxfp4_is_only_repacked(weightport, tmp_path, assert_close):
    unpack = need("transformers.integrations.mxfp4").convert_moe_packed_tensors
    saved = make(tmp_path, "gpt-oss", num_experts_per_tok=5)
    plain = load(saved.folder / WEIGHTS)
    packed = dict(plain)
    for key in [key for key in plain if key.endswith("_proj")]:
        experts, columns, rows = packed.pop(key).shape
        blocks = torch.randint(256, (experts, rows, columns // 32, 16), dtype=torch.uint8)
        scales = torch.randint(120, 123, blocks.shape[:-1], dtype=torch.uint8)
        packed |= {f"{key}_blocks": blocks, f"{key}_scales": scales}
        plain[key] = unpack(blocks, scales, dtype=torch.float32)
    save(plain, saved.folder / WEIGHTS)
    saved.model = from_pretrained(transformers.AutoModelForCausalLM, saved.folder)
    unpacked = weightport.convert(saved.folder, "unpacked.gguf", "--dtype", "f32")
    exact = gguf_tensors(unpacked)
    quantised = gguf_tensors(llama_quantize(unpacked, tmp_path / "theirs.gguf", "q4_k_m"))
    save(packed, saved.folder / WEIGHTS)
    change_json(saved.folder / "config.json", quantization_config={"quant_method": "mxfp4"}, swiglu_limit=7.0)

    for arguments, others in ((["--quantize", "q4_k_m"], quantised), (["--dtype", "f32"], exact)):
        path = converted(weightport, saved.folder, *arguments)
        assert weightport.warnings() == ""
        for key, (kind, shape, data) in gguf_tensors(path).items():
            if key.endswith("_exps.weight"):
                values = gguf.dequantize(np.frombuffer(data, np.uint8), gguf.GGMLQuantizationType.MXFP4)
                assert (kind, shape) == ("MXFP4", exact[key][1])
                assert np.array_equal(values, np.frombuffer(exact[key][2], np.float32))
            else:
                assert (kind, shape, data) == others[key]
    assert gguf_metadata(path)["general.file_type"][1] == gguf.LlamaFileType.MOSTLY_MXFP4_MOE
    # llama.cpp rounds what it multiplies with MXFP4 to 8 bits.
    assert np.abs(llama_cpp.logits(path, TOKENS) - saved.logits.numpy()).mean() < 0.02
    check_way_back(weightport, path, saved, assert_close)

    floats = weightport.convert(
        saved.folder, "floats/", "--target", "transformers", "--dequantize", "--dtype", "bf16"
    )
    actual = load(floats / WEIGHTS)
    assert actual.keys() == plain.keys()
    assert all(torch.equal(actual[key], plain[key].bfloat16()) for key in plain)
    from_pretrained(transformers.AutoModelForCausalLM, floats)
    kept = weightport.convert(saved.folder, "kept/", "--target", "transformers", "--set", "sliding_window=8")
    assert read_json(kept / "config.json")["quantization_config"] == {"quant_method": "mxfp4"}


# What llama.cpp would compute otherwise, and what cannot be converted. The first key is to be named.
INEXACT = {
    "qwen35": [{"hidden_act": "gelu"}, {"attn_output_gate": False}, {"rms_norm_eps": 0.01}],
    "v3": [
        {"auto_map": {"AutoModel": "modeling_mine.MyModel"}},
        {"scoring_func": "softmax"},
        {"rms_norm_eps": 0.01},
        {"rope_scaling": YARN},
        {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 0.5}},
        {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0, "beta_fast": 4}},
        {"rope_scaling": {"rope_type": "linear", "factor": 2.0}},
    ],
    "v2": [{"topk_method": "group_limited_greedy"}, {"norm_topk_prob": True}],
    "gpt-oss": [{"layer_types": ["full_attention"] * 3}, {"swiglu_limit": 5.0}],
}
REFUSED = {
    "qwen35": [
        {"layer_types": ["linear_attention"] * 3},
        {"partial_rotary_factor": 0.1, "rope_parameters": None},
        {"linear_key_head_dim": 8},
        {"model_type": "qwen3_next"},
    ],
    "v3": [
        {"n_group": 5},
        {"q_lora_rank": 16},
        {"num_experts_per_tok": 13},
        {"model_type": "deepseek_v32"},
        {"model_type": "kimi_k2"},
    ],
    "v2": [{"topk_method": "noaux_tc"}],
    "gpt-oss": [{"num_local_experts": 4}, {"rope_scaling": None, "rope_parameters": None}],
}


@pytest.mark.parametrize("name", INEXACT)
def test_settings_are_refused_by_name(weightport, tmp_path, name):
    folder = make(tmp_path, name).folder
    config = read_json(folder / "config.json")
    for changes in INEXACT[name] + REFUSED[name]:
        (folder / "config.json").write_text(json.dumps(config | changes))
        words = weightport.refusal("convert", folder, "out.gguf")
        assert next(iter(changes)) in words
        assert ("--inexact" in words) == (changes in INEXACT[name]), words


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"linear_value_head_dim": 8}, "linear_value_head_dim"),
        ({"layer_types": ["linear_attention", "full_attention", "full_attention"]}, "layer_types"),
    ],
)
def test_qwens_that_llama_cpp_cannot_load(weightport, tmp_path, changes, key):
    folder = tiny(tmp_path / "model", "qwen3_5_text", **QWEN | changes).folder
    assert key in weightport.refusal("convert", folder, "out.gguf")


@pytest.mark.parametrize("name", ["qwen35", "v3"])
def test_a_block_that_lacks_a_tensor_of_its_kind(weightport, tmp_path, name):
    folder = make(tmp_path, name).folder
    weights = load(folder / WEIGHTS)
    ends = ("2.linear_attn.dt_bias", "1.self_attn.k_norm.weight", "0.mlp.up_proj.weight", "correction_bias")
    for missing in [key for key in weights if key.endswith(ends)]:
        save({key: each for key, each in weights.items() if key != missing}, folder / WEIGHTS)
        assert f"'{missing}' is missing" in weightport.refusal("convert", folder, "out.gguf")


def test_mlxs_names(weightport, tmp_path):
    folder = make(tmp_path, "qwen35moe").folder
    stack = {"model.layers.0.mlp.switch_mlp.up_proj.weight": torch.ones(11, 32, 64)}
    save(load(folder / WEIGHTS) | stack, folder / WEIGHTS)
    assert "MLX" in weightport.refusal("convert", folder, "out.gguf")


def test_openais_own_names(weightport, tmp_path):
    save(
        {"embedding.weight": torch.ones(8, 4), "block.0.attn.sinks": torch.ones(2)},
        tmp_path / "own" / WEIGHTS,
    )
    assert "original/" in weightport.refusal("convert", "own", "out.gguf")
