import json

import pytest
from parity import assert_same_tensors, from_pretrained, load, need, randomised, save, torch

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
        | {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2},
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
    flax_model, params = open_flax(MODELS[kind][0], there)
    arrays = [jax.tree.map(lambda tensor: tensor.numpy(), each) for each in inputs.values()]
    outputs = jax.tree.leaves(jax.jit(flax_model.apply)({"params": params}, *arrays))
    for output, wanted in zip(outputs, expected, strict=True):
        assert_close(output.transpose(0, 3, 1, 2) if kind == "controlnet" else output, wanted, 5e-4)

    # Saved by Flax itself, whose configuration has keys of its own.
    type(flax_model)(**MODELS[kind][1]).save_pretrained(tmp_path / "saved", params)
    back = weightport.convert("saved", "back/", "--target", "diffusers")
    assert_same_tensors(load(back / WEIGHTS_FILE), model.state_dict())
    for output, wanted in zip(run_pytorch(from_pretrained(type(model), back), inputs), expected, strict=True):
        assert_close(output, wanted, 1e-5)


@every_model
def test_bare_weights_make_a_folder_once_the_rest_is_given(weightport, tmp_path, kind, assert_close):
    model, inputs = build(kind), inputs_of(kind)
    there = weightport.convert(save(model.state_dict(), tmp_path / "bare.bin"), "bare.msgpack")
    options = ["--target", "diffusers"]
    for key in ("attention_head_dim", "addition_time_embed_dim"):
        if key in MODELS[kind][1]:
            assert key in weightport.refusal("convert", there, "back/", *options)
            options += ["--set", f"{key}={json.dumps(model.config[key])}"]
    back = from_pretrained(type(model), weightport.convert(there, "back/", *options))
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


def test_a_value_that_flax_cannot_honour_is_reported_and_kept(weightport, tmp_path):
    build("unet", norm_num_groups=8).save_pretrained(tmp_path / "source")
    there = weightport.convert("source", "flax/")
    assert any("norm_num_groups" in note for note in weightport.last["notes"])
    back = weightport.convert(there, "back/", "--target", "diffusers")
    assert from_pretrained(diffusers.UNet2DConditionModel, back).config.norm_num_groups == 8


def test_another_unets_configuration_is_not_used(weightport, tmp_path):
    build("unet", cross_attention_dim=16, attention_head_dim=4).save_config(tmp_path / "mixed")
    source = save(build("unet").state_dict(), tmp_path / "mixed/unet.bin")
    assert "attention_head_dim" in weightport.refusal("convert", source, "flax/")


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

    def draw(pipeline):
        prompt = torch.linspace(-1, 1, 60).reshape(1, 5, 12)
        options = {"num_inference_steps": 2, "guidance_scale": 1, "output_type": "pt"}
        return pipeline(prompt_embeds=prompt, generator=torch.manual_seed(0), **options).images

    back = weightport.convert(there, "back/", "--target", "diffusers")
    assert_close(draw(diffusers.DiffusionPipeline.from_pretrained(back, **absent)), draw(source), 1e-4)


class PyTorchModule(torch.nn.Module):
    """Every matrix is square and every kernel a cube, so that no shape shows which way an axis goes."""

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(4, 4)
        self.convs = torch.nn.ModuleList(
            [torch.nn.Conv3d(4, 4, 4), torch.nn.Conv2d(4, 4, 4), torch.nn.Conv1d(4, 4, 4)]
        )
        self.norm = torch.nn.LayerNorm(4, eps=1e-6)
        self.dense = torch.nn.Linear(4, 4)
        self.gamma = torch.nn.Parameter(torch.ones(4))

    def forward(self, tokens):
        x = self.embed(tokens).movedim(-1, 1)
        for conv in self.convs:
            x = conv(x).sum(-1)
        return self.dense(self.norm(x)) * self.gamma


class FlaxModule(flax.linen.Module):
    @flax.linen.compact
    def __call__(self, tokens):
        x = flax.linen.Embed(4, 4, name="embed")(tokens)
        for number, rank in enumerate((3, 2, 1)):
            x = flax.linen.Conv(4, (4,) * rank, padding="VALID", name=f"convs_{number}")(x).sum(-2)
        x = flax.linen.Dense(4, name="dense")(flax.linen.LayerNorm(name="norm")(x))
        return x * self.param("gamma", flax.linen.initializers.ones, (4,))


def test_any_module_goes_to_a_template(weightport, tmp_path, assert_close):
    model, tokens = randomised(PyTorchModule()), torch.randint(4, (3, 11, 8, 5))
    shapes = jax.eval_shape(FlaxModule().init, jax.random.key(0), tokens.numpy())
    template = jax.tree.map(lambda leaf: torch.zeros(leaf.shape).numpy(), shapes)
    (tmp_path / "template.msgpack").write_bytes(flax.serialization.to_bytes(template))

    source = save(model.state_dict(), tmp_path / "model.pth")
    converted = weightport.convert(
        source, "model.msgpack", "--target", "flax", "--template", "template.msgpack"
    )
    params = flax.serialization.msgpack_restore(converted.read_bytes())
    assert_close(jax.jit(FlaxModule().apply)({"params": params}, tokens.numpy()), model(tokens), 2e-5)


@pytest.mark.parametrize(("outputs", "noted"), [(4, True), (6, False)])
def test_a_kernel_that_could_be_a_transposed_convolution_is_noted(weightport, tmp_path, outputs, noted):
    layers = {"conv": torch.nn.Conv2d(4, outputs, 3, bias=False), "dense": torch.nn.Linear(4, 4, bias=False)}
    shapes = {"conv": (3, 3, 4, outputs), "dense": (4, 4)}
    template = {name: {"kernel": torch.zeros(shape).numpy()} for name, shape in shapes.items()}
    (tmp_path / "template.msgpack").write_bytes(flax.serialization.to_bytes(template))

    source = save(torch.nn.ModuleDict(layers).state_dict(), tmp_path / "model.pth")
    weightport.convert(source, "model.msgpack", "--target", "flax", "--template", "template.msgpack")
    notes = " ".join(weightport.last["notes"])
    assert ("'conv.weight'" in notes and "transposed" in notes) == noted
    assert "more" not in notes and "dense" not in notes
