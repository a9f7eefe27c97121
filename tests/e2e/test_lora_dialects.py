"""The names that adapters come with, and how their model is told. tests/parity runs the outputs."""

import json

import numpy as np
import pytest
from samples import load, metadata_of, random_tensors, save

QKV = "double_blocks.0.img_attn.qkv"
ATTENTION = "transformer.transformer_blocks.0.attn"
CLIP = "text_model.encoder.layers.0.mlp.fc1"
T5 = "encoder.block.0.layer.0.SelfAttention.q"
ENDS = [
    ("lora_down", "lora_up"),
    ("lora_A", "lora_B"),
    ("lora_A.default", "lora_B.default"),
    ("lora.down", "lora.up"),
    ("lora_linear_layer.down", "lora_linear_layer.up"),
]
PREFIXES = ["lora_unet_", "lora_transformer_", "lycoris_", "diffusion_model.", "transformer.", "unet."]
PREFIXES += ["base_model.model.", ""]


def pair(stem, rows=8, columns=8, ends=ENDS[1]):
    return random_tensors({f"{stem}.{ends[0]}.weight": [2, columns], f"{stem}.{ends[1]}.weight": [rows, 2]})


def flat(path):
    return path.replace(".", "_")


def arguments(tensors, target, *more):
    save("in.safetensors", tensors)
    return "convert", "in.safetensors", "out.safetensors", "--force", "--target", target, *more


def stems():
    return {name.removesuffix(".alpha") for name in load("out.safetensors") if name.endswith(".alpha")}


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize(
    ("component", "single_file", "diffusers"),
    [
        ("transformer", "blocks.{}.cross_attn.o", "blocks.{}.attn2.to_out.0"),
        (
            "unet",
            "middle_block.1.transformer_blocks.{}.ff.net.2",
            "mid_block.attentions.0.transformer_blocks.{}.ff.net.2",
        ),
    ],
)
def test_any_prefix_with_any_path_and_any_end(weightport, prefix, component, single_file, diffusers):
    tensors, expected = {}, {}
    for n, (path, ends) in enumerate((path, ends) for path in (single_file, diffusers) for ends in ENDS):
        stem = prefix + (flat(path) if prefix.endswith("_") else path).format(n)
        down, up = (tensors.setdefault(name, value + n) for name, value in pair(stem, ends=ends).items())
        tensors[f"{stem}.alpha"] = np.array(4.0)
        module = f"{component}.{diffusers.format(n)}"
        expected |= {f"{module}.lora_A.weight": down, f"{module}.lora_B.weight": 2 * up}
    weightport(*arguments(tensors, "diffusers"))
    np.testing.assert_equal(load("out.safetensors"), expected)


def test_xlabs_names(weightport):
    tensors = {}
    for name, rows in (("qkv_lora1", 24), ("proj_lora1", 8), ("qkv_lora2", 24), ("proj_lora2", 8)):
        tensors |= pair(f"double_blocks.0.processor.{name}", rows, ends=("down", "up"))
    tensors["double_blocks.0.processor.qkv_lora2.up.weight"] += 1
    weightport(*arguments(tensors, "comfyui"))
    block = "diffusion_model.double_blocks.0"
    assert stems() == {
        f"{block}.{stream}_attn.{part}" for stream in ("img", "txt") for part in ("qkv", "proj")
    }
    up = load("out.safetensors")[f"{block}.txt_attn.qkv.lora_up.weight"]
    assert np.array_equal(up, tensors["double_blocks.0.processor.qkv_lora2.up.weight"])


@pytest.mark.parametrize(
    ("block", "width", "expected"),
    [
        (0, 1536, "joint_blocks.0.x_block.attn.qkv"),
        (0, 6144, QKV),
        (40, 3072, "transformer_blocks.40.attn.to_q"),
        (0, 3072, "flux1, flux2 or qwen-image"),
        (0, 8, "sd3, flux1, flux2 or qwen-image"),
    ],
)
def test_shared_paths_are_told_by_the_released_sizes_or_asked_for(weightport, block, width, expected):
    command = arguments(pair(f"transformer.transformer_blocks.{block}.attn.to_q", width, width), "comfyui")
    if " or " in expected:
        message = weightport.refusal(*command)
        assert "--set model" in message and expected in " ".join(message.split())
        command, expected = (*command, "--set", "model=flux1"), QKV
    weightport(*command)
    assert stems() == {f"diffusion_model.{expected}"}


@pytest.mark.parametrize(("widths", "part"), [(7, "proj_mlp"), (9, "attn.to_qkv_mlp_proj")])
def test_the_rows_of_a_single_block_tell_which_flux(weightport, widths, part):
    weightport(*arguments(pair("lora_unet_single_blocks_0_linear1", widths * 3072, 3072), "diffusers"))
    assert f"transformer.single_transformer_blocks.0.{part}.lora_B.weight" in load("out.safetensors")


def test_an_uncovered_part_gets_zero_rows(weightport):
    tensors = pair("transformer.single_transformer_blocks.0.attn.to_k")
    weightport(*arguments(tensors, "kohya"))
    up = load("out.safetensors")["lora_unet_single_blocks_0_linear1.lora_up.weight"]
    assert np.array_equal(up, np.pad([*tensors.values()][1], [(8, 40), (0, 0)]))


def test_parts_of_different_types_are_fused_without_loss(weightport):
    half = {name: value.astype(np.float16) for name, value in pair(f"{ATTENTION}.to_q").items()}
    full = pair(f"{ATTENTION}.to_v")
    weightport(*arguments(half | full, "comfyui", "--set", "model=flux1"))
    down = load("out.safetensors")[f"diffusion_model.{QKV}.lora_down.weight"]
    assert np.array_equal(down, np.concatenate([next(iter(each.values())) for each in (half, full)]))


@pytest.mark.parametrize("target", ["kohya", "comfyui"])
def test_text_encoders_and_unets_keep_kohyas_names(weightport, target):
    tensors = pair(f"transformer.{QKV}", 24) | pair(f"text_encoder.{CLIP}") | pair(f"text_encoder_2.{T5}")
    weightport(*arguments(tensors, target))
    assert {f"lora_te1_{flat(CLIP)}", f"lora_te3_{flat(T5)}"} < stems()
    weightport(*arguments(pair("diffusion_model.time_embed.0") | pair(f"text_encoder.{CLIP}"), target))
    assert stems() == {"lora_unet_time_embedding_linear_1", f"lora_te_{flat(CLIP)}"}


@pytest.mark.parametrize(
    ("prefix", "target"), [("lora_unet_", "comfyui"), ("lycoris_", "comfyui"), ("lycoris_", "kohya")]
)
def test_a_unets_alpha_becomes_its_rank(weightport, prefix, target):
    stem = f"{prefix}middle_block_1_proj_in"
    tensors = pair(stem, ends=ENDS[0])
    down, up = tensors.values()
    weightport(*arguments(tensors | {f"{stem}.alpha": np.array(1)}, target))
    expected = {"lora_down.weight": down, "lora_up.weight": up / 2, "alpha": np.float32(2)}
    np.testing.assert_equal(
        load("out.safetensors"),
        {f"lora_unet_mid_block_attentions_0_proj_in.{end}": value for end, value in expected.items()},
    )


def test_comfyui_takes_a_clip_of_either_stable_diffusion(weightport):
    tensors = pair(f"text_encoder.{CLIP}", 3072, 768)
    assert "--set model" in weightport.refusal(*arguments(tensors, "kohya"))
    weightport(*arguments(tensors, "comfyui"))
    assert stems() == {f"lora_te_{flat(CLIP)}"}


def test_a_file_with_some_alphas_is_not_pefts_own(weightport):
    plain = pair("base_model.model.conv_in")
    assert "--set lora_alpha" in weightport.refusal(*arguments(plain, "diffusers"))
    other = pair("base_model.model.conv_out") | {"base_model.model.conv_out.alpha": np.array(4.0)}
    weightport(*arguments(plain | other, "diffusers"))
    assert np.array_equal(load("out.safetensors")["unet.conv_in.lora_B.weight"], [*plain.values()][1])


def test_diffusers_would_pass_over_t5(weightport):
    command = arguments(pair(f"lora_unet_{flat(QKV)}", 24) | pair(f"lora_te3_{flat(T5)}"), "diffusers")
    assert f"lora_te3_{flat(T5)}" in weightport.refusal(*command)
    weightport(*command, "--inexact")
    assert f"text_encoder_2.{T5}.lora_A.weight" in load("out.safetensors")


def test_pefts_prefix_on_a_transformer_is_at_full_strength_with_a_warning(weightport):
    report = weightport.json(*arguments(pair(f"base_model.model.{QKV}", 24), "diffusers"))
    header = json.loads(metadata_of("out.safetensors")["lora_adapter_metadata"])
    assert "lora_alpha" in report["warnings"][0] and header["transformer.lora_alpha"] == 2


@pytest.mark.parametrize(
    ("stem", "rows", "columns"),
    [
        ("diffusion_model.double_blocks.0.img_attn.gate", 8, 8),
        ("diffusion_model.blocks.0.self_attn.q", 8, 8),
        ("diffusion_model.double_blocks.0.img_attn.norm.key_norm", 8, 8),
        ("diffusion_model.double_blocks.1.img_attn.qkv", 27, 8),
        ("diffusion_model.final_layer.adaLN_modulation.1", 8, 8),
        (f"{ATTENTION}.to_k", 8, 8),
        (f"{ATTENTION}.add_k_proj", 4, 8),
        (f"{ATTENTION}.add_k_proj", 4, 4),
        (f"lora_te2_{flat(CLIP)}", 8, 8),
        ("single_blocks.0.processor.proj_lora", 8, 8),
    ],
)
def test_a_module_that_cannot_be_placed_is_refused_by_its_own_name(weightport, stem, rows, columns):
    sound = pair(f"diffusion_model.{QKV}", 24) | pair(f"{ATTENTION}.add_q_proj") | pair("img_in")
    assert stem in weightport.refusal(*arguments(sound | pair(stem, rows, columns), "kohya"))


def test_a_model_that_lacks_the_modules_is_refused(weightport):
    command = arguments(pair(f"diffusion_model.{QKV}", 24), "kohya")
    assert QKV in weightport.refusal(*command, "--set", "model=wan")
    assert "qwen-image" in weightport.refusal(*command, "--set", "model=flux")


@pytest.mark.parametrize("end", ["diff", "diff_b", "dora_scale", "lokr_w1", "lora_mid.weight", "lora_B.bias"])
def test_other_kinds_are_only_merged(weightport, end):
    name = f"diffusion_model.{QKV}.{end}"
    tensors = pair(f"diffusion_model.{QKV}", 24) | random_tensors({name: [24]})
    message = weightport.refusal(*arguments(tensors, "diffusers"))
    assert name in message and "--lora" in message
