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
    torch,
)

diffusers = need("diffusers")
flax = need("flax")
jax = need("jax")

# Widths are multiples of 32, since the Flax classes fix that many groups.
LEVELS = {"block_out_channels": (32, 64), "layers_per_block": 1}
CONDITIONED = LEVELS | {
    "cross_attention_dim": 12,
    "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
}
MODELS = {
    "unet": (
        "UNet2DConditionModel",
        CONDITIONED | {"up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"), "attention_head_dim": 2},
    ),
    "unet-xl": (
        "UNet2DConditionModel",
        CONDITIONED
        | {
            "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D"),
            "up_block_types": ("CrossAttnUpBlock2D", "UpBlock2D"),
            "attention_head_dim": (2, 4),
            "transformer_layers_per_block": (1, 2),
            "use_linear_projection": True,
            "addition_embed_type": "text_time",
            "addition_time_embed_dim": 4,
            "projection_class_embeddings_input_dim": 6 * 4 + 10,
        },
    ),
    "controlnet": (
        "ControlNetModel",
        CONDITIONED | {"attention_head_dim": 2, "conditioning_embedding_out_channels": (4, 6, 8, 10)},
    ),
    "vae": (
        "AutoencoderKL",
        LEVELS
        | {
            "down_block_types": ("DownEncoderBlock2D",) * 2,
            "up_block_types": ("UpDecoderBlock2D",) * 2,
            "scaling_factor": 0.13025,
        },
    ),
}
WEIGHTS_FILE = "diffusion_pytorch_model.safetensors"
every_model = pytest.mark.parametrize("kind", MODELS)


def build(kind, **changes):
    class_name, arguments = MODELS[kind]
    return randomised(getattr(diffusers, class_name)(**arguments | changes))


def inputs_of(kind):
    if kind == "vae":
        return {"sample": torch.randn(1, 3, 8, 8)}
    inputs = {"sample": torch.randn(1, 4, 8, 8), "timestep": torch.tensor([7])}
    inputs["encoder_hidden_states"] = torch.randn(1, 5, 12)
    if kind == "unet-xl":
        inputs["added_cond_kwargs"] = {"text_embeds": torch.randn(1, 10), "time_ids": torch.rand(1, 6)}
    if kind == "controlnet":
        inputs["controlnet_cond"] = torch.randn(1, 3, 64, 64)
    return inputs


def run_pytorch(model, inputs):
    return jax.tree.leaves(model(**inputs, return_dict=False))


def open_flax(class_name, folder):
    model, params = getattr(diffusers, f"Flax{class_name}").from_pretrained(folder)
    # from_pretrained only warns of a tensor that is missing, and drops one that is left over.
    stored = flax.serialization.msgpack_restore((folder / "diffusion_flax_model.msgpack").read_bytes())
    expected = flax.core.unfreeze(jax.eval_shape(model.init_weights, jax.random.key(0)))
    assert jax.tree.map(lambda leaf: leaf.shape, stored) == jax.tree.map(lambda leaf: leaf.shape, expected)
    return model, params


@pytest.fixture
def exact_gelu(monkeypatch):
    """Flax approximates the GELU, which would hide a small fault."""
    monkeypatch.setattr(flax.linen, "gelu", lambda x: jax.nn.gelu(x, approximate=False))


@every_model
@pytest.mark.usefixtures("exact_gelu")
def test_folders_run_in_both_frameworks(weightport, tmp_path, kind, assert_close):
    model, inputs = build(kind), inputs_of(kind)
    expected = run_pytorch(model, inputs)
    model.save_pretrained(tmp_path / "source")

    there = weightport.convert("source", "flax/")
    assert not weightport.warnings()
    flax_model, params = open_flax(MODELS[kind][0], there)
    arrays = [jax.tree.map(lambda tensor: tensor.numpy(), each) for each in inputs.values()]
    outputs = jax.tree.leaves(jax.jit(flax_model.apply)({"params": params}, *arrays))
    for output, wanted in zip(outputs, expected, strict=True):
        assert_close(output.transpose(0, 3, 1, 2) if kind == "controlnet" else output, wanted, 5e-4)

    # Saved by Flax itself, whose configuration has keys of its own.
    type(flax_model)(**MODELS[kind][1]).save_pretrained(tmp_path / "saved", params)
    back = weightport.convert("saved", "back/", "--target", "diffusers")
    assert not weightport.warnings()
    assert_same_tensors(load(back / WEIGHTS_FILE), model.state_dict())
    for output, wanted in zip(run_pytorch(from_pretrained(type(model), back), inputs), expected, strict=True):
        assert_close(output, wanted, 1e-5)


@every_model
def test_a_single_file_reaches_flax_in_one_pass(weightport, tmp_path, kind):
    build(kind).save_pretrained(tmp_path / "source")
    single = weightport.convert("source", "single.safetensors", "--target", "single-file")
    direct = weightport.convert(single, "direct/", "--target", "flax", "--base", "source")
    assert weightport.report("diff", direct, weightport.convert("source", "flax/"))["same"]
    assert read_json(direct / "config.json") == read_json(tmp_path / "flax/config.json")
    assert_same_tensors(load(weightport.convert(direct, "back.pt", "--target", "single-file")), load(single))


@every_model
def test_bare_weights_make_a_folder_once_the_rest_is_given(weightport, tmp_path, kind, assert_close):
    model, inputs = build(kind), inputs_of(kind)
    there = weightport.convert(save(model.state_dict(), tmp_path / "bare.bin"), "bare.msgpack")
    options = ["--target", "diffusers"]
    for key in ("attention_head_dim", "addition_time_embed_dim", "scaling_factor"):
        if key in MODELS[kind][1]:
            assert key in weightport.refusal("convert", there, "back/", *options)
            options += ["--set", f"{key}={json.dumps(model.config[key])}"]
    back = from_pretrained(type(model), weightport.convert(there, "back/", *options))
    assert back.config.get("scaling_factor") == model.config.get("scaling_factor")
    for output, wanted in zip(run_pytorch(back, inputs), run_pytorch(model, inputs), strict=True):
        assert_close(output, wanted, 1e-5)


@pytest.mark.parametrize(
    "changes",
    [
        {"mid_block_type": None},
        {"layers_per_block": (1, 2)},
        {"only_cross_attention": (True, False)},
        {"cross_attention_dim": (12, 16), "in_channels": 9},
        {"time_embedding_dim": 48, "conv_in_kernel": 1},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_an_unusual_unet_is_configured_from_its_shapes(weightport, tmp_path, changes):
    model = build("unet", **changes).bfloat16()
    there = weightport.convert(save(model.state_dict(), tmp_path / "bare.bin"), "bare.msgpack")
    back = weightport.convert(there, "back/", "--target", "diffusers", "--set", "attention_head_dim=2")
    assert_same_tensors(from_pretrained(type(model), back).bfloat16().state_dict(), model.state_dict())


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("unet", "norm_num_groups", 8),
        ("unet", "class_embed_type", "identity"),
        ("unet", "norm_eps", 1e-3),
        ("unet", "act_fn", "mish"),
        ("unet", "center_input_sample", True),
        ("controlnet", "global_pool_conditions", True),
        ("controlnet", "transformer_layers_per_block", 2),
        ("vae", "shift_factor", 0.1),
    ],
)
def test_a_value_that_flax_ignores_is_inexact_and_kept(weightport, tmp_path, kind, key, value):
    model = build(kind, **{key: value})
    model.save_pretrained(tmp_path / "source")
    for output in ("flax.msgpack", "flax/"):
        assert key in weightport.inexact("source", output)
    back = weightport.convert("flax", "back/", "--target", "diffusers")
    assert from_pretrained(type(model), back).config[key] == value


def test_a_key_of_a_later_diffusers_is_named(weightport, tmp_path):
    build("vae").save_pretrained(tmp_path / "source")
    change_json(tmp_path / "source/config.json", later=1)
    assert read_json(weightport.convert("source", "flax/") / "config.json")["later"] == 1
    assert "later" in weightport.warnings()


@pytest.mark.parametrize(("key", "value"), [("cross_attention_dim", 16), ("layers_per_block", 2)])
def test_another_unets_configuration_is_refused(weightport, tmp_path, key, value):
    build("unet", **{key: value}).save_config(tmp_path / "mixed")
    source = save(build("unet").state_dict(), tmp_path / "mixed/unet.bin")
    assert f"{key} = {value}" in weightport.refusal("convert", source, "flax/")


def test_the_base_gives_a_bare_vaes_scaling(weightport, tmp_path):
    model = build("vae")
    model.save_pretrained(tmp_path / "base")
    source = save(model.state_dict(), tmp_path / "bare.bin")
    assert weightport.asked(source, "flax/") == {"scaling_factor"}
    assert (
        read_json(weightport.convert(source, "flax/", "--base", "base") / "config.json")["scaling_factor"]
        == 0.13025
    )


def test_a_whole_pipeline_there_and_back(weightport, tmp_path, assert_close):
    transformers = need("transformers")
    sizes = {"hidden_size": 12, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    absent = {"tokenizer": None, "safety_checker": None, "feature_extractor": None}
    source = diffusers.StableDiffusionPipeline(
        unet=build("unet", sample_size=8),
        vae=build("vae", scaling_factor=0.5),
        text_encoder=transformers.CLIPTextModel(transformers.CLIPTextConfig(**sizes)),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        requires_safety_checker=False,
        **absent,
    )
    source.save_pretrained(tmp_path / "source")

    there = weightport.convert("source", "flax/", "--target", "flax")
    assert {component["name"] for component in weightport.last["components"]} == {"unet", "vae"}
    assert "text_encoder" in {component["name"] for component in weightport.last["unconverted"]}
    index = json.loads((there / "model_index.json").read_text())
    for name in ("unet", "vae"):
        assert index[name] == ["diffusers", f"Flax{MODELS[name][0]}"]
        open_flax(MODELS[name][0], there / name)

    single = weightport.convert("source", "single.safetensors", "--target", "single-file")
    direct = weightport.convert(single, "direct/", "--target", "flax", "--base", "source")
    assert all(weightport.report("diff", direct / name, there / name)["same"] for name in ("unet", "vae"))
    assert read_json(direct / "model_index.json") == index
    from_pretrained(transformers.CLIPTextModel, direct / "text_encoder")

    def draw(pipeline):
        prompt = torch.linspace(-1, 1, 60).reshape(1, 5, 12)
        options = {"num_inference_steps": 2, "guidance_scale": 1, "output_type": "pt"}
        return pipeline(prompt_embeds=prompt, generator=torch.manual_seed(0), **options).images

    back = weightport.convert(there, "back/", "--target", "diffusers")
    assert_close(draw(diffusers.DiffusionPipeline.from_pretrained(back, **absent)), draw(source), 1e-4)
