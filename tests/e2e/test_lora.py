"""What the LoRA family refuses, asks for and keeps. tests/parity runs its outputs."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from samples import load, metadata_of, random_tensors, save

HEADER = "lora_adapter_metadata"
QUERY = "mid_block.attentions.0.transformer_blocks.0.attn1.to_q"
LAYER = "text_model.encoder.layers.0.self_attn.q_proj"
TO_KOHYA = ("convert", "run", "out.safetensors", "--target", "kohya")


def pairs(ranks, width=8, ends=("lora_A", "lora_B")):
    shapes = {}
    for module, rank in ranks.items():
        shapes |= {f"{module}.{ends[0]}.weight": [rank, width], f"{module}.{ends[1]}.weight": [width, rank]}
    return random_tensors(shapes)


def kohya_pairs(ranks, width=8):
    return pairs(
        {name.replace(".", "_"): rank for name, rank in ranks.items()}, width, ("lora_down", "lora_up")
    )


def save_run(place, **keys):
    """An adapter of rank 2, with these keys in its header or beside it."""
    keys = {"r": 2, "lora_alpha": 6} | keys
    if place == HEADER:
        header = {HEADER: json.dumps({f"unet.{key}": value for key, value in keys.items()})}
        save("run/adapter_model.safetensors", pairs({f"unet.{QUERY}": 2}), header)
    else:
        save("run/adapter_model.safetensors", pairs({f"base_model.model.{QUERY}": 2}))
        Path("run", place).write_text(json.dumps(keys))


def alphas(path="out.safetensors"):
    return [float(value) for name, value in load(path).items() if name.endswith(".alpha")]


both_places = pytest.mark.parametrize("place", [HEADER, "adapter_config.json"])


@both_places
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("use_dora", True),
        ("peft_type", "ADALORA"),
        ("init_lora_weights", "olora"),
        ("bias", "all"),
        ("new_gain", 2),
    ],
)
def test_a_key_that_changes_the_adapter_is_not_dropped(weightport, place, key, value):
    save_run(place, **{key: value}, new_feature=None, lora_dropout=0.1)
    message = weightport.refusal(*TO_KOHYA)
    assert key in message and place in message and "new_feature" not in message and "dropout" not in message
    weightport(*TO_KOHYA, "--inexact")
    assert alphas() == [6]


@both_places
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("r", 4),
        ("rank_pattern", {"to_q": 4}),
        ("lora_alpha", "6"),
        ("lora_alpha", 0),
        ("use_rslora", "yes"),
        ("alpha_pattern", {"to_[qk": 1}),
        ("alpha_pattern", {"(.*.*)*(.*.*)*x": 1}),
    ],
    ids=str,
)
def test_a_strength_that_cannot_be_followed(weightport, place, key, value):
    save_run(place, **{key: value})
    assert ("alpha of 0" if value == 0 else f"'{key}' in {place}") in weightport.refusal(*TO_KOHYA)


@both_places
@pytest.mark.parametrize(
    "patterns",
    [
        {"to_q": 1, "attn1.to_q": 2},
        {"to_k": 1, "o_q": 2, "^to_q": 3, "attn1": 4, "attn1.to.q": 5},
        {r"attn\d\.to_(k|v)": 1, r"^mid_.*\.to_[qk]": 2, ".*": 3},
        {r"(?P<n>\d)\.transformer_blocks\.(?P=n)\.at{,2}n1\.to_q\Z": 1},
        {"to_k|to_q": 1},
        {r"to\.q": 1, r"attn1\.to_q$": 2},
        {"attn2.*": 1},
    ],
    ids=str,
)
def test_the_first_pattern_that_matches_gives_the_alpha(weightport, place, patterns):
    save_run(place, alpha_pattern=patterns)
    weightport(*TO_KOHYA)
    as_peft_does = [alpha for key, alpha in patterns.items() if re.match(rf"(.*\.)?({key})$", QUERY)]
    assert alphas() == [*as_peft_does, 6][:1]


def test_an_adapter_of_a_controlnet(weightport):
    save_run("adapter_config.json", auto_mapping={"base_model_class": "ControlNetModel"})
    assert "ControlNetModel" in weightport.refusal(*TO_KOHYA)


@pytest.mark.parametrize("prefix", ["base_model.model.", "unet.base_model.model."])
def test_pefts_weights_without_their_configuration_ask_for_alpha(weightport, prefix):
    save("run/adapter_model.safetensors", pairs({prefix + QUERY: 2}))
    assert "--set lora_alpha" in weightport.refusal(*TO_KOHYA)
    weightport(*TO_KOHYA, "--set", "lora_alpha=3")
    assert alphas() == [3]


@both_places
def test_a_setting_overrules_the_configuration_with_a_warning(weightport, place):
    save_run(place)
    assert place in weightport.run(*TO_KOHYA, "--set", "lora_alpha=3").stderr and alphas() == [3]


def test_the_header_holds_under_a_prefix_and_beside_a_configuration(weightport):
    save_run(HEADER)
    Path("run/adapter_config.json").write_text('{"r": 9, "lora_alpha": 1}')
    weightport(*TO_KOHYA, "--prefix", "unet.")
    assert alphas() == [6]


@both_places
@pytest.mark.parametrize("output", ["out.bin", "out.npz"])
def test_only_an_adapter_at_full_strength_goes_without_a_header(weightport, place, output):
    save_run(place)
    assert HEADER in weightport.refusal("convert", "run", output, "--target", "diffusers")
    save_run(place, lora_alpha=2)
    weightport("convert", "run", output, "--target", "diffusers")


def test_a_header_that_fits_the_names_is_kept_whatever_it_says(weightport):
    save_run(HEADER, lora_alpha=2, alpha_pattern={"to_[qk]": 1})
    weightport("convert", "run", "out.safetensors", "--target", "diffusers", "--half")
    assert metadata_of("out.safetensors")[HEADER] == metadata_of("run/adapter_model.safetensors")[HEADER]
    assert HEADER in weightport.refusal("convert", "run", "out.bin", "--target", "diffusers")


def test_mixed_ranks_need_the_header(weightport):
    save("mixed.safetensors", kohya_pairs({f"lora_unet_{QUERY}": 2, "lora_unet_time_embed_0": 3}))
    assert HEADER in weightport.refusal("convert", "mixed.safetensors", "out.bin")
    save("apart.safetensors", kohya_pairs({f"lora_unet_{QUERY}": 2, f"lora_te_{LAYER}": 3}))
    weightport("convert", "apart.safetensors", "out.bin")


@pytest.mark.parametrize("target", ["kohya", "diffusers"])
@pytest.mark.parametrize("output", ["out/", "out.safetensors"])
def test_an_adapter_is_never_sharded(weightport, target, output):
    save_run(HEADER)
    done = weightport.run("convert", "run", output, "--target", target, "--max-shard-size", "64")
    assert done.returncode != 0 and "shard" in done.stderr and not Path(output).exists()


def test_an_encoder_that_two_models_share_asks_for_the_model(weightport):
    save("run/adapter_model.safetensors", pairs({f"text_encoder.{LAYER}": 2}, width=768))
    assert "--set model" in weightport.refusal(*TO_KOHYA)
    for model, prefix in (("sd1", "lora_te_"), ("sdxl", "lora_te1_")):
        weightport(*TO_KOHYA, "--set", f"model={model}", "--force")
        assert all(name.startswith(prefix) for name in load("out.safetensors"))


@pytest.mark.parametrize(("width", "prefix"), [(768, "lora_te_"), (2048, "lora_te1_")])
def test_the_width_of_the_text_tells_the_model(weightport, width, prefix):
    key = "unet." + QUERY.replace("attn1.to_q", "attn2.to_k")
    save("run/adapter_model.safetensors", pairs({f"text_encoder.{LAYER}": 2}, 768) | pairs({key: 2}, width))
    weightport(*TO_KOHYA)
    assert f"{prefix}{LAYER.replace('.', '_')}.alpha" in load("out.safetensors")


def test_a_kohya_header_keeps_its_record_of_training_but_not_of_its_tensors(weightport):
    tensors = kohya_pairs({f"lora_te1_{LAYER}": 2}, width=768)
    stale = dict.fromkeys(["sshs_model_hash", "modelspec.hash_sha256", "ss_network_alpha"], "1")
    save("in.safetensors", tensors, stale | {"ss_base_model_version": "sdxl_base_v1-0"})
    weightport("convert", "in.safetensors", "run/")
    weightport(*TO_KOHYA)
    assert tensors.keys() < load("out.safetensors").keys()
    kept = metadata_of("out.safetensors").keys()
    assert "ss_base_model_version" in kept and not kept & {HEADER, *stale}


def test_kohya_names_from_transformers_5_get_their_text_model(weightport):
    tensors = save("run/adapter.safetensors", kohya_pairs({"lora_te2_encoder_layers_0_mlp_fc1": 2}))
    weightport(*TO_KOHYA)
    up = load("out.safetensors")["lora_te2_text_model_encoder_layers_0_mlp_fc1.lora_up.weight"]
    assert np.array_equal(up, tensors["lora_te2_encoder_layers_0_mlp_fc1.lora_up.weight"])


@pytest.mark.parametrize("path", ["time_embedding.linear_1", QUERY.replace("blocks.0", "blocks.1")])
def test_a_layer_that_sd_scripts_would_pass_over_is_named(weightport, path):
    save("run/adapter.safetensors", pairs({f"unet.{path}": 2}))
    assert path.replace(".", "_") in weightport.json(*TO_KOHYA)["warnings"][0]


def test_one_module_in_two_spellings(weightport):
    save(
        "run/adapter.safetensors",
        pairs({QUERY: 2}) | pairs({f"unet.{QUERY}": 2}, ends=("lora.down", "lora.up")),
    )
    assert "the same module" in weightport.refusal(*TO_KOHYA)
