"""What the tensors of a Llama cannot tell is asked for, and what Meta's code cannot do is refused."""

import json

import pytest
from parity import (
    assert_same_tensors,
    change_json,
    from_pretrained,
    load,
    need,
    randomised,
    read_json,
    save,
    settings,
    torch,
    without,
)

transformers = need("transformers")

SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "vocab_size": 40,
}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
TO_META = ("--target", "original")
GENERATION = settings(eos_token_id=2, max_position_embeddings=16384)
TOKENS = torch.arange(48).reshape(1, 48) % 40


def saved(folder, **changes):
    config = transformers.LlamaConfig(**SIZES | {"max_position_embeddings": 16384} | changes)
    model = randomised(transformers.LlamaForCausalLM(config))
    model.save_pretrained(folder)
    return model


def logits(folder):
    return from_pretrained(transformers.LlamaForCausalLM, folder)(TOKENS).logits


@pytest.mark.parametrize(
    ("rope", "setting"),
    [
        ({"rope_type": "default"}, "rope_scaling=none"),
        ({"rope_type": "default"}, "rope_scaling=null"),
        (LLAMA3, "rope_scaling=8"),
        (LLAMA3, "use_scaled_rope=true"),
        (LLAMA3, f"rope_scaling={json.dumps(LLAMA3)}"),
    ],
    ids=["none", "null", "factor", "flag", "object"],
)
def test_bare_weights_are_asked_for_all_at_once(weightport, tmp_path, rope, setting, assert_close):
    model = saved(tmp_path / "model", rope_parameters=rope | {"rope_theta": 5e5}, rms_norm_eps=1e-2)
    bare = weightport.convert("model", "bare.pth", *TO_META)
    given = {
        "heads": 4,
        "rope_theta": 5e5,
        "rms_norm_eps": 1e-2,
        "eos_token_id": [2, 3],
        "max_position_embeddings": 16384,
    }
    assert weightport.asked(bare, "back/") == {"rope_scaling", *given}
    assert weightport.asked(bare, "back.safetensors") == {"heads"}
    assert weightport.asked(bare, "meta/", *TO_META) == {"heads", "rope_theta", "norm_eps", "use_scaled_rope"}

    back = weightport.convert(bare, "back/", *settings(**given, pad_token_id=0), "--set", setting)
    assert not weightport.warnings()
    assert_close(logits(back), model(TOKENS).logits, 1e-6)
    generation = from_pretrained(type(model), back).generation_config
    assert (generation.eos_token_id, generation.pad_token_id) == ([2, 3], 0)


def test_the_base_gives_what_is_asked_for(weightport, tmp_path, assert_close):
    model = saved(
        tmp_path / "model", rope_parameters=LLAMA3 | {"factor": 32.0, "rope_theta": 5e5}, eos_token_id=7
    )
    assert "32" in weightport.inexact("model", "meta/", *TO_META)
    for source in ("meta", weightport.convert("model", "bare.pth", *TO_META, "--inexact")):
        back = weightport.convert(source, "back/", "--base", "model", "--force")
        assert_close(logits(back), model(TOKENS).logits, 1e-6)
        assert read_json(back / "config.json")["eos_token_id"] == 7


def test_llama_3_2_is_asked_for_the_factor_on_which_its_makers_differ(weightport, tmp_path):
    layer = {f"attention.w{each}": (2048, 2048) for each in "qkvo"} | {
        "attention_norm": (2048,),
        "ffn_norm": (2048,),
    }
    layer |= {"feed_forward.w1": (8, 2048), "feed_forward.w3": (8, 2048), "feed_forward.w2": (2048, 8)}
    shapes = {f"layers.0.{name}": shape for name, shape in layer.items()} | {"norm": (2048,)}
    tensors = {f"{name}.weight": torch.zeros(shape).bfloat16() for name, shape in shapes.items()}
    embedding = torch.zeros(1, 2048).bfloat16().expand(128256, 2048)
    tensors["tok_embeddings.weight"] = tensors["output.weight"] = embedding
    save(tensors, tmp_path / "meta/consolidated.00.pth")
    (tmp_path / "meta/params.json").write_text(json.dumps({"n_heads": 32, "use_scaled_rope": True}))
    assert weightport.asked("meta", "model/", *GENERATION) == {"rope_scaling"}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("num_hidden_layers", 3),
        ("vocab_size", 41),
        ("hidden_size", 36),
        ("num_key_value_heads", 4),
        ("tie_word_embeddings", True),
    ],
)
def test_a_file_that_the_shapes_contradict_is_refused(weightport, tmp_path, key, value):
    saved(tmp_path / "model")
    change_json(tmp_path / "model/config.json", **{key: value})
    assert f"{key} = {json.dumps(value)}" in weightport.refusal("convert", "model", "meta.pth", *TO_META)


@pytest.mark.parametrize("key", ["head_dim", "hidden_dim"])
def test_a_forks_size_that_the_shapes_contradict_is_refused(weightport, tmp_path, key):
    saved(tmp_path / "model")
    change_json(weightport.convert("model", "meta/", *TO_META) / "params.json", **{key: 16})
    assert f"{key} = 16" in weightport.refusal("convert", "meta", "back.safetensors")


def test_a_head_count_against_the_models_own_warns(weightport, tmp_path):
    saved(tmp_path / "model")
    expected = load(weightport.convert("model", "own.pth", *TO_META))
    change_json(tmp_path / "model/config.json", num_attention_heads=4.0)
    assert_same_tensors(load(weightport.convert("model", "real.pth", *TO_META)), expected)
    weightport.convert("model", "other.pth", *TO_META, "--set", "heads=2")
    assert "--set heads=2" in weightport.warnings() and "num_attention_heads" in weightport.warnings()


@pytest.mark.parametrize(
    ("changes", "word"),
    [
        ({"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}}, "linear"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "dynamic"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        (
            {"rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.5}},
            "partial_rotary_factor",
        ),
        ({"is_causal": False}, "is_causal"),
        ({"sliding_window": 16}, "sliding_window"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
    ],
)
def test_what_metas_code_lacks_is_inexact(weightport, tmp_path, changes, word):
    saved(tmp_path / "model")
    change_json(tmp_path / "model/config.json", **changes)
    for output in ("meta/", "meta.pth"):
        assert word in weightport.inexact("model", output, *TO_META)
    same = weightport.convert("model", "same/", "--target", "transformers")
    assert read_json(same / "config.json").items() >= changes.items()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("use_hf_rope", True),
        ("no_rope_layer_interval", 4),
        ("embedding_scale_factor", 12),
        ("residual_multiplier", 0.22),
        ("act_fn", "gelu"),
        ("rope_freq_base", 5.0),
        ("yarn", {"factor": 4}),
        ("never_heard_of", 1),
    ],
)
def test_a_forks_key_is_inexact(weightport, tmp_path, key, value):
    saved(tmp_path / "model")
    change_json(weightport.convert("model", "meta/", *TO_META) / "params.json", **{key: value})
    assert key in weightport.inexact("meta", "back.safetensors")


def test_a_forks_words_for_the_usual_are_honoured(weightport, tmp_path, assert_close):
    model = saved(tmp_path / "model", rope_parameters={"rope_type": "default", "rope_theta": 50.0})
    params = weightport.convert("model", "meta/", *TO_META) / "params.json"
    fork = {"rope_freq_base": 50.0, "use_hf_rope": False, "act_fn": "silu", "max_seq_len": 128}
    params.write_text(json.dumps(without(read_json(params), {"rope_theta"}) | fork))
    assert_close(logits(weightport.convert("meta", "back/", *GENERATION)), model(TOKENS).logits, 1e-6)


def test_a_trainers_keys_convert_and_an_unknown_one_is_named(weightport, tmp_path):
    saved(tmp_path / "model")
    usual = {
        "_name_or_path": "x",
        "unsloth_version": "1",
        "sliding_window": None,
        "max_length": 9,
        "is_causal": True,
    }
    change_json(tmp_path / "model/config.json", **usual, run_id=7)
    weightport.convert("model", "meta/", *TO_META)
    assert "run_id" in weightport.warnings()
    assert not any(key in weightport.warnings() for key in usual)


def test_a_setting_reaches_into_transformers_5s_rope(weightport, tmp_path, assert_close):
    model = saved(tmp_path / "model", rope_parameters=LLAMA3 | {"rope_theta": 50.0})
    change_json(tmp_path / "model/config.json", rope_parameters=LLAMA3 | {"rope_theta": 1e4})
    mended = weightport.convert("model", "mended/", "--target", "transformers", "--set", "rope_theta=50")
    assert "rope_theta" in weightport.warnings()
    assert_close(logits(mended), model(TOKENS).logits, 1e-6)


def test_a_tied_model_may_be_stored_under_either_name(weightport, tmp_path):
    model = saved(tmp_path / "model", tie_word_embeddings=True)
    expected = load(weightport.convert("model", "meta.pth", *TO_META))
    save(without(model.state_dict(), {"model.embed_tokens.weight"}), tmp_path / "model/model.safetensors")
    assert_same_tensors(load(weightport.convert("model", "again.pth", *TO_META)), expected)

    plan = weightport.report("plan", "meta.pth", "--set", "heads=4")
    assert {each["name"] for each in plan["tensors"] + plan["tied"]} == model.state_dict().keys()


def test_a_copied_generation_file_follows_the_configuration(weightport, tmp_path):
    model = saved(tmp_path / "model", eos_token_id=2)
    weightport.convert("model", "meta/", *TO_META)
    back = weightport.convert("meta", "back/", "--base", "model", "--set", "eos_token_id=7")
    assert from_pretrained(type(model), back).generation_config.eos_token_id == 7
    change_json(back / "config.json", eos_token_id=9)
    (back / "generation_config.json").unlink()
    again = weightport.convert("back", "again/", "--target", "transformers", "--base", "model")
    assert from_pretrained(type(model), again).generation_config.eos_token_id == [2, 9]


def test_a_quantisation_on_loading_is_not_dropped_in_silence(weightport, tmp_path):
    saved(tmp_path / "model")
    change_json(tmp_path / "model/config.json", quantization_config={"quant_method": "bitnet"})
    assert "quantization_config" in weightport.inexact("model", "meta/", *TO_META)
