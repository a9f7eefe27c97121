"""The generators' transformers and Wan's VAE, between single files and diffusers' folders."""

import json

import pytest
from parity import (
    assert_same_tensors,
    change_json,
    from_pretrained,
    load,
    need,
    prefixed,
    read_json,
    save,
    torch,
    without,
)

diffusers = need("diffusers", minversion="0.43")
tiny = need("tiny_transformers")

WEIGHTS = "diffusion_pytorch_model.safetensors"
PREFIX = "model.diffusion_model."
IMAGE = {"in_channels": 9, "image_dim": 14, "added_kv_proj_dim": 32}
VARIANTS = {
    **{name: (name, {}) for name in tiny.MODELS},
    "sd3.5-large": ("sd3", {"qk_norm": "rms_norm"}),
    "sd3.5-medium": ("sd3", {"qk_norm": "rms_norm", "dual_attention_layers": (0, 1)}),
    "sd3-one-block": ("sd3", {"num_layers": 1, "patch_size": 1, "dual_attention_layers": (0,)}),
    "flux1-schnell": ("flux1", {"guidance_embeds": False}),
    "flux1-fill": ("flux1", {"in_channels": 24, "out_channels": 8}),
    "flux2-klein": ("flux2", {"guidance_embeds": False, "mlp_ratio": 2.3, "timestep_guidance_channels": 20}),
    "wan2.1-image": ("wan", IMAGE),
    "wan-image-as-text": ("wan", {"image_dim": 14}),
    "wan2.2-image": ("wan", {"in_channels": 9, "cross_attn_norm": False}),
    "qwen-image-layered": ("qwen-image", {"use_additional_t_cond": True, "use_layer3d_rope": True}),
}
each_model = pytest.mark.parametrize("name", tiny.MODELS)


def single_file_of(weightport, model):
    """Its tensors, with nothing of the folder's or of the conversion's beside them."""
    model.save_pretrained(weightport.folder / "source")
    return load(weightport.convert("source", "written.safetensors", "--target", "single-file"))


def alone(weightport, tensors):
    return save(tensors, weightport.folder / "alone" / "model.safetensors")


def to_folder(weightport, name, tensors, *more):
    return weightport.convert(alone(weightport, tensors), "out/", "--set", tiny.SETTINGS[name], *more)


def output_of(model, inputs):
    return model(**inputs, return_dict=False)[0][0]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_transformer_goes_there_and_back(weightport, assert_close, variant):
    name, changes = VARIANTS[variant]
    model = tiny.build(name, **changes)
    tensors = single_file_of(weightport, model)
    assert not weightport.warnings()
    assert_same_tensors(tiny.read_single_file(model, tensors), model.state_dict())

    flags = () if "qk_norm" in changes else ("--set", tiny.SETTINGS[name])  # SD 3.5's norms tell its heads.
    folder = weightport.convert(alone(weightport, tensors), "out/", *flags)
    assert (weightport.last["family"], weightport.last["source"]) == (name, "single-file")
    assert not weightport.warnings()
    assert read_json(folder / "config.json")["_class_name"] == type(model).__name__
    assert_same_tensors(load(folder / WEIGHTS), model.state_dict())
    inputs = tiny.inputs(name, **changes)
    assert_close(output_of(from_pretrained(type(model), folder), inputs), output_of(model, inputs), 1e-6)
    assert_same_tensors(
        load(weightport.convert(folder, "back.safetensors", "--target", "single-file")), tensors
    )


def test_wan_from_first_and_last_frames(weightport, assert_close):
    """diffusers' own function leaves this one tensor of the release under its old name."""
    changes = IMAGE | {"pos_embed_seq_len": 6}
    model = tiny.build("wan", **changes)
    tensors = single_file_of(weightport, model)
    assert torch.equal(tensors["img_emb.emb_pos"], model.condition_embedder.image_embedder.pos_embed)
    loaded, inputs = (
        from_pretrained(type(model), to_folder(weightport, "wan", tensors)),
        tiny.inputs("wan", **changes),
    )
    assert_close(output_of(loaded, inputs), output_of(model, inputs), 1e-6)


@each_model
def test_a_prefix_and_leftovers_go_and_a_stray_is_refused(weightport, name):
    model = tiny.build(name)
    tensors = prefixed(single_file_of(weightport, model), PREFIX)
    leftovers = {"betas": torch.ones(3), "denoiser.sigmas": torch.ones(3), "model_ema.decay": torch.ones(())}
    if name == "z-image":
        leftovers[PREFIX + "norm_final.weight"] = torch.ones(32)
    assert_same_tensors(load(to_folder(weightport, name, tensors | leftovers) / WEIGHTS), model.state_dict())
    assert weightport.dropped() == set(leftovers)

    assert weightport.asked(alone(weightport, tensors), "x/") == {tiny.SETTINGS[name].split("=")[0]}
    stray = PREFIX + "stray.weight"
    assert stray in weightport.refusal("convert", alone(weightport, tensors | {stray: torch.ones(1)}), "x/")
    missing = max(each for each in tensors if ".1." in each)
    assert missing in weightport.refusal("convert", alone(weightport, without(tensors, {missing})), "x/")


@pytest.mark.parametrize(
    "missing", ["1.context_block.mlp.fc1", "0.x_block.attn2.proj", "2.x_block.attn.ln_k", "1.x_block", "1"]
)
def test_no_part_of_an_sd3_block_is_optional(weightport, missing):
    tensors = single_file_of(weightport, tiny.build("sd3", qk_norm="rms_norm", dual_attention_layers=(0,)))
    start = f"joint_blocks.{missing}."
    rest = {name: tensor for name, tensor in tensors.items() if not name.startswith(start)}
    assert start in weightport.refusal("convert", alone(weightport, rest), "out/")


@pytest.mark.parametrize("name", ["flux1", "flux2"])
def test_fluxs_norms_are_read_as_weights_too(weightport, name):
    tensors = single_file_of(weightport, tiny.build(name))
    path = alone(
        weightport, {key.replace("_norm.scale", "_norm.weight"): each for key, each in tensors.items()}
    )
    assert_same_tensors(load(weightport.convert(path, "out.safetensors", "--target", "single-file")), tensors)


@pytest.mark.parametrize("value", ["[4,6,4]", "[5,5,6]", "[20,-4]", "4,6,6", "16", "{}"])
def test_rotary_axes_must_fill_a_head(weightport, value):
    path = alone(weightport, single_file_of(weightport, tiny.build("flux1")))
    assert "axes_dims_rope" in weightport.refusal("convert", path, "out/", "--set", f"axes_dims_rope={value}")


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [("flux2", "rope_theta", 500), ("z-image", "t_scale", 1.0), ("wan", "eps", 1e-3)],
)
def test_what_a_single_file_cannot_hold_is_inexact_and_comes_back_from_the_base(weightport, name, key, value):
    tiny.build(name, **{key: value}).save_pretrained(weightport.folder / "source")
    assert key in weightport.inexact("source", "model.safetensors", "--target", "single-file")
    folder = weightport.convert("model.safetensors", "out/", "--base", "source")
    assert read_json(folder / "config.json")[key] == value


def test_a_pipeline_as_the_base_gives_each_model_its_configuration(weightport):
    base = weightport.folder / "base"
    models = {"transformer": tiny.build("wan"), "vae": diffusers.AutoencoderKLWan(base_dim=2, dropout=0.25)}
    for component, model in models.items():
        model.save_pretrained(base / component)
    index = {component: ["diffusers", type(model).__name__] for component, model in models.items()}
    (base / "model_index.json").write_text(json.dumps({"_class_name": "WanPipeline", **index}))
    for component, key in (("transformer", "num_attention_heads"), ("vae", "dropout")):
        path = weightport.convert(base / component, f"{component}.safetensors", "--target", "single-file")
        folder = weightport.convert(path, f"{component}/", "--base", base)
        assert read_json(folder / "config.json")[key] == models[component].config[key]


def test_a_base_with_other_parts_is_refused(weightport):
    path = alone(weightport, single_file_of(weightport, tiny.build("sd3")))
    change_json(weightport.folder / "source/config.json", qk_norm="rms_norm")
    assert "qk_norm" in weightport.refusal("convert", path, "out/", "--base", "source")


def test_wans_own_folder_tells_the_heads(weightport, assert_close):
    model = tiny.build("wan")
    folder = save(single_file_of(weightport, model), weightport.folder / "own" / WEIGHTS).parent
    own = {"dim": 32, "eps": 1e-6, "ffn_dim": 24, "freq_dim": 20, "in_dim": 4, "model_type": "t2v"}
    own |= {"_class_name": "WanModel", "num_heads": 2, "num_layers": 2, "out_dim": 4, "text_len": 512}
    (folder / "config.json").write_text(json.dumps(own))
    out = weightport.convert(folder, "out/")
    assert read_json(out / "config.json").keys() <= {"_diffusers_version", "_class_name", *model.config}
    inputs = tiny.inputs("wan")
    assert_close(output_of(from_pretrained(type(model), out), inputs), output_of(model, inputs), 1e-6)


def test_qwens_edit_marker_is_zero_cond_t(weightport, assert_close):
    model = tiny.build("qwen-image", zero_cond_t=True)
    tensors = single_file_of(weightport, model)
    assert tensors["__index_timestep_zero__"].shape == (0,)
    loaded = from_pretrained(type(model), to_folder(weightport, "qwen-image", tensors))
    inputs = tiny.inputs("qwen-image")
    assert_close(output_of(loaded, inputs), output_of(model, inputs), 1e-6)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {
            "dim_mult": [2, 3],
            "num_res_blocks": 1,
            "temperal_downsample": [True],
            "decoder_base_dim": 4,
            "z_dim": 3,
        },
    ],
    ids=["released", "other"],
)
def test_wans_vae_goes_there_and_back(weightport, assert_close, changes):
    model = tiny.randomised(diffusers.AutoencoderKLWan(base_dim=2, **changes))
    tensors = single_file_of(weightport, model)
    if not changes:  # diffusers' function knows only the released numbering.
        assert_same_tensors(tiny.read_single_file(model, tensors), model.state_dict())
    folder = weightport.convert(alone(weightport, prefixed(tensors, "vae.") if changes else tensors), "out/")
    assert weightport.last["family"] == "wan-vae"
    assert_same_tensors(load(folder / WEIGHTS), model.state_dict())
    loaded, video = from_pretrained(type(model), folder), torch.randn(1, 3, 5, 8, 8)
    assert loaded.config.latents_std == model.config.latents_std
    assert_close(loaded(video).sample, model(video).sample, 1e-6)


def test_other_latents_of_wans_vae_are_inexact(weightport):
    diffusers.AutoencoderKLWan(base_dim=2, latents_mean=[0.0] * 16).save_pretrained(
        weightport.folder / "source"
    )
    assert "latents_mean" in weightport.inexact("source", "vae.safetensors", "--target", "single-file")


@pytest.mark.parametrize("name", ["flux1", "wan"])
def test_a_gguf_file_is_dequantised_when_asked(weightport, name):
    gguf = need("gguf")
    model = tiny.build(name)
    tensors, path = single_file_of(weightport, model), weightport.folder / "model.gguf"
    writer, kind = gguf.GGUFWriter(path, name), gguf.GGMLQuantizationType.Q8_0
    for key, tensor in tensors.items():
        if tensor.ndim == 2 and tensor.shape[1] % 32 == 0:
            blocks = gguf.quantize(tensor.numpy(), kind)
            writer.add_tensor(key, blocks, raw_dtype=kind)
            tensors[key] = torch.from_numpy(gguf.dequantize(blocks, kind))
        else:  # ggml leaves out a first axis of length 1.
            writer.add_tensor(key, tensor.squeeze(0).numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    flags = ("--set", tiny.SETTINGS[name])
    assert "--dequantize" in weightport.refusal("convert", path, "out/", *flags)
    folder = weightport.convert(path, "out/", *flags, "--dequantize")
    assert_same_tensors(load(folder / WEIGHTS), tiny.read_single_file(model, tensors))


def json_tensor(value):
    return torch.tensor(list(json.dumps(value).encode()), dtype=torch.uint8)


def scaled(tensors, style):
    """The file, the values that it stands for, and its header. Its biases are plain FP8."""
    stored, values, layers = {}, {}, {}
    for name, tensor in tensors.items():
        layer = name.removesuffix(".weight")
        if tensor.ndim != 2 or "blocks" not in name:
            stored[name] = tensor.to(torch.float8_e4m3fn) if name.endswith("bias") else tensor
            values[name] = stored[name].float()
            continue
        scale = tensor.abs().max() / 448
        stored[name] = (tensor / scale).to(torch.float8_e4m3fn)
        values[name] = stored[name].float() * scale
        layers[layer] = {"format": "float8_e4m3fn"}
        ends = ("scale_weight", "scale_input") if style == "old" else ("weight_scale", "input_scale")
        stored |= {f"{layer}.{ends[0]}": scale, f"{layer}.{ends[1]}": torch.ones(())}
        if style == "new":
            stored[f"{layer}.comfy_quant"] = json_tensor(layers[layer])
    if style == "old":
        stored["scaled_fp8"] = torch.zeros(2).to(torch.float8_e4m3fn)
    return (
        stored,
        values,
        {"_quantization_metadata": json.dumps({"layers": layers})} if style == "header" else {},
    )


@pytest.mark.parametrize(("style", "prefix"), [("old", ""), ("old", PREFIX), ("new", PREFIX), ("header", "")])
def test_scaled_fp8_is_multiplied_and_rounded_once(weightport, style, prefix):
    model = tiny.build("flux1")
    stored, values, header = scaled(single_file_of(weightport, model), style)
    files, path = need("safetensors.torch"), weightport.folder / "scaled.safetensors"
    files.save_file(prefixed(stored, prefix), path, header)
    flags = ("--set", tiny.SETTINGS["flux1"])
    assert "--dtype" in weightport.refusal("convert", path, "out/", *flags)

    folder = weightport.convert(path, "out/", *flags, "--dtype", "bf16")
    expected = tiny.read_single_file(model, {name: each.bfloat16() for name, each in values.items()})
    assert_same_tensors(load(folder / WEIGHTS), expected)
    marks = ("scale_input", "input_scale", "scaled_fp8", "comfy_quant")
    assert weightport.dropped() == {prefix + name for name in stored if name.endswith(marks)}
    assert b"_quantization_metadata" not in (folder / WEIGHTS).read_bytes()
    assert weightport.report("verify", path, folder)["same"]

    lost = "double_blocks.1.img_mlp.0." + ("scale_weight" if style == "old" else "weight_scale")
    files.save_file(prefixed(without(stored, {lost}), prefix), path, header)
    assert lost in weightport.refusal("convert", path, "x/", *flags, "--dtype", "bf16")


@pytest.mark.parametrize("style", ["old", "header"])
def test_an_adapter_is_added_to_scaled_fp8s_products(weightport, style):
    stored, values, header = scaled(single_file_of(weightport, tiny.build("wan")), style)
    need("safetensors.torch").save_file(stored, weightport.folder / "scaled.safetensors", header)
    change = torch.randn(32, 32)
    adapter = save({"diffusion_model.blocks.1.self_attn.q.diff": change}, weightport.folder / "a.safetensors")
    arguments = ("scaled.safetensors", "out.safetensors", "--lora", adapter)
    assert "--dtype" in weightport.refusal("convert", *arguments)
    merged = weightport.convert(*arguments, "--dtype", "f32")
    values["blocks.1.self_attn.q.weight"] += change
    assert_same_tensors(load(merged), values)
    assert b"_quantization_metadata" not in merged.read_bytes()


@pytest.mark.parametrize(
    ("description", "word"),
    [({"format": "nvfp4"}, "nvfp4"), ({"format": "float8_e4m3fn", "convrot": True}, "convrot")],
)
def test_comfyuis_other_quantisations_are_refused(weightport, description, word):
    stored, *_ = scaled(single_file_of(weightport, tiny.build("flux2")), "new")
    stored["single_blocks.0.linear1.comfy_quant"] = json_tensor(description)
    words = weightport.refusal("convert", alone(weightport, stored), "out/", "--dtype", "bf16")
    assert word in words
    assert "single_blocks.0.linear1" in words


@each_model
def test_plain_fp8_is_kept_or_cast(weightport, name):
    model = tiny.build(name).to(torch.float8_e4m3fn)
    tensors = single_file_of(weightport, model)
    folder = to_folder(weightport, name, tensors)
    assert_same_tensors(load(folder / WEIGHTS), model.state_dict())
    cast = weightport.convert(folder, "cast/", "--target", "diffusers", "--dtype", "bf16")
    assert_same_tensors(load(cast / WEIGHTS), model.to(torch.bfloat16).state_dict())
