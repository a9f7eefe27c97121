"""sd-scripts is not a package, so kohya adapters are applied by definition: W + alpha / rank * up @ down."""

import copy
import itertools
import re

import pytest
from parity import assert_same_tensors, load, need, prefixed, randomised, safetensors, save, torch, without

diffusers = need("diffusers")
transformers = need("transformers")
peft = need("peft")

KOHYA_PREFIXES = {"unet": "lora_unet_", "text_encoder": "lora_te1_", "text_encoder_2": "lora_te2_"}
SGM_RESNET_PARTS = {
    "conv1": "in_layers.2",
    "conv2": "out_layers.3",
    "time_emb_proj": "emb_layers.1",
    "conv_shortcut": "skip_connection",
}


def build_components(linear_projection=True):
    """Two layers a block, for SGM's numbers to hold; and upsamplers both with attention and without."""
    unet = diffusers.UNet2DConditionModel(
        block_out_channels=(8, 16, 16, 16),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        transformer_layers_per_block=(1, 1, 2, 1),
        use_linear_projection=linear_projection,
        cross_attention_dim=12,
        attention_head_dim=2,
        norm_num_groups=2,
        addition_embed_type="text_time",
        addition_time_embed_dim=2,
        projection_class_embeddings_input_dim=12 + 6 * 2,
    )
    sizes = {"hidden_size": 12, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = transformers.CLIPTextConfig(
        vocab_size=20, projection_dim=12, bos_token_id=0, eos_token_id=2, **sizes
    )
    # Since transformers 5, only the second has the `text_model.` in its paths that adapters have.
    encoders = [transformers.CLIPTextModel(config), transformers.CLIPTextModelWithProjection(config)]
    return dict(zip(KOHYA_PREFIXES, map(randomised, [unet, *encoders]), strict=True))


def pipeline_of(components):
    absent = {"vae": None, "tokenizer": None, "tokenizer_2": None, "scheduler": None}
    return diffusers.StableDiffusionXLPipeline(**copy.deepcopy(components), **absent, add_watermarker=False)


def run(components):
    tokens = torch.arange(3, 10)[None]
    first, second = (components[name].eval()(tokens) for name in ("text_encoder", "text_encoder_2"))
    sample = torch.randn(1, 4, 16, 16, generator=torch.Generator().manual_seed(0))
    added = {"text_embeds": second.text_embeds, "time_ids": torch.ones(1, 6)}
    noise = components["unet"].eval()(sample, 7, first.last_hidden_state, added_cond_kwargs=added).sample
    return torch.cat(
        [each.flatten() for each in (first[0], second.last_hidden_state, second.text_embeds, noise)]
    )


def sgm_paths(unet):
    """Numbers the blocks as SGM does, by counting them in the order that they run."""
    paths = {"mid_block.resnets.0": "middle_block.0", "mid_block.attentions.0": "middle_block.1"}
    paths["mid_block.resnets.1"] = "middle_block.2"
    paths |= {"conv_in": "input_blocks.0.0", "conv_out": "out.2"}
    for n, layer in ((0, "linear_1"), (2, "linear_2")):
        paths |= {f"time_embedding.{layer}": f"time_embed.{n}", f"add_embedding.{layer}": f"label_emb.0.{n}"}
    number = itertools.count(1)
    for level, block in enumerate(unet.down_blocks):
        for layer, n in zip(range(len(block.resnets)), number, strict=False):
            paths[f"down_blocks.{level}.resnets.{layer}"] = f"input_blocks.{n}.0"
            paths[f"down_blocks.{level}.attentions.{layer}"] = f"input_blocks.{n}.1"
        paths[f"down_blocks.{level}.downsamplers.0.conv"] = f"input_blocks.{next(number)}.0.op"
    number = itertools.count()
    for level, block in enumerate(unet.up_blocks):
        for layer, n in zip(range(len(block.resnets)), number, strict=False):
            paths[f"up_blocks.{level}.resnets.{layer}"] = f"output_blocks.{n}.0"
            paths[f"up_blocks.{level}.attentions.{layer}"] = f"output_blocks.{n}.1"
        paths[f"up_blocks.{level}.upsamplers.0"] = f"output_blocks.{n}.{1 + hasattr(block, 'attentions')}"
    return paths


def kohya_modules(components, sgm=False):
    """Every linear and convolutional layer, by its kohya name."""
    renumbered = sgm_paths(components["unet"]) if sgm else {}
    modules = {}
    for component, model in components.items():
        for path, module in model.named_modules():
            if isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
                name = f"text_model.{path}" if path.startswith("encoder.") else path
                for ours, theirs in renumbered.items():
                    if path.startswith(ours):
                        rest = path.removeprefix(ours)
                        name = theirs + (f".{SGM_RESNET_PARTS[rest[1:]]}" if "resnets" in ours else rest)
                modules[KOHYA_PREFIXES[component] + name.replace(".", "_")] = module
    return modules


def random_adapter(components, sgm):
    """Ranks and alphas both vary; an alpha may be absent, zero or an integer."""
    adapter = {}
    alphas = itertools.cycle(
        [torch.tensor(1.5), None, torch.tensor(0.0), torch.tensor(2), torch.tensor(0.5).half()]
    )
    for (name, module), rank in zip(kohya_modules(components, sgm).items(), itertools.cycle([2, 4, 4, 3])):
        outputs, *inputs = module.weight.shape
        adapter[f"{name}.lora_down.weight"] = torch.randn(rank, *inputs) * module.weight[0].numel() ** -0.5
        adapter[f"{name}.lora_up.weight"] = 0.2 * torch.randn(outputs, rank, *[1] * len(inputs[1:]))
        if (alpha := next(alphas)) is not None:
            adapter[f"{name}.alpha"] = alpha.clone()
    return adapter


def with_kohya_adapter(components, adapter, sgm=False):
    components = copy.deepcopy(components)
    modules = kohya_modules(components, sgm)
    for name in {name.split(".")[0] for name in adapter}:
        down, up = adapter[f"{name}.lora_down.weight"], adapter[f"{name}.lora_up.weight"]
        alpha = float(adapter.get(f"{name}.alpha", 0)) or len(down)
        weight = modules[name].weight
        weight += alpha / len(down) * (up.flatten(1) @ down.flatten(1)).view_as(weight)
    return components


def with_diffusers_adapter(components, path):
    pipeline = pipeline_of(components)
    pipeline.load_lora_weights(str(path.parent), weight_name=path.name)
    return pipeline.components


@pytest.mark.parametrize("sgm", [False, True], ids=["sd1-convolutions", "sdxl-sgm-names"])
def test_mixed_ranks_run_in_diffusers_and_come_back(weightport, tmp_path, sgm, assert_close):
    components = build_components(linear_projection=sgm)
    adapter = random_adapter(components, sgm)
    expected = run(with_kohya_adapter(components, adapter, sgm))
    assert (expected - run(components)).abs().max() > 0.1

    folder = weightport.convert(save(adapter, tmp_path / "kohya.safetensors"), "adapter/")
    there = folder / "pytorch_lora_weights.safetensors"
    assert_close(run(with_diffusers_adapter(components, there)), expected, 1e-4)

    back = weightport.convert(there, "back.safetensors", "--target", "kohya")
    assert_close(run(with_kohya_adapter(components, load(back))), expected, 1e-4)
    assert_same_tensors(load(weightport.convert(back, "again.safetensors")), load(there))


def test_an_adapter_at_full_strength_comes_back_bit_for_bit(weightport, tmp_path):
    adapter = {
        name: tensor.bfloat16() for name, tensor in random_adapter(build_components(), sgm=False).items()
    }
    adapter = without(adapter, [name for name in adapter if name.endswith(".alpha")])
    for name in [name for name in adapter if name.endswith(".lora_down.weight")]:
        adapter[name.replace("lora_down.weight", "alpha")] = torch.tensor(float(len(adapter[name])))
    there = weightport.convert(save(adapter, tmp_path / "kohya.safetensors"), "there.safetensors")
    assert_same_tensors(load(weightport.convert(there, "back.safetensors", "--target", "kohya")), adapter)


@pytest.mark.parametrize("use_rslora", [False, True], ids=["alphas", "rslora"])
def test_the_scale_in_a_diffusers_header_is_carried_over(weightport, tmp_path, use_rslora, assert_close):
    components = build_components()
    config = peft.LoraConfig(
        r=4,
        lora_alpha=2,
        target_modules=["to_q", "to_v", "conv1"],
        rank_pattern={"conv1": 2},
        alpha_pattern={"attn2.to_v": 7, "^mid_block.resnets.0.conv1": 3},
        use_rslora=use_rslora,
        init_lora_weights=False,
    )
    unet = copy.deepcopy(components["unet"])
    unet.add_adapter(config)
    diffusers.StableDiffusionXLPipeline.save_lora_weights(
        tmp_path, peft.get_peft_model_state_dict(unet), unet_lora_adapter_metadata=config.to_dict()
    )

    converted = weightport.convert(
        "pytorch_lora_weights.safetensors", "kohya.safetensors", "--target", "kohya"
    )
    assert_close(run(with_kohya_adapter(components, load(converted))), run(components | {"unet": unet}), 1e-4)
    with safetensors.safe_open(converted, "pt") as file:
        assert "lora_adapter_metadata" not in file.metadata()


def lora_config(**keys):
    usual = {
        "r": 4,
        "lora_alpha": 6,
        "target_modules": ["to_q", "conv1", "v_proj"],
        "init_lora_weights": False,
    }
    return peft.LoraConfig(**usual | keys)


def assert_both_layouts_compute(weightport, source, components, adapted, assert_close, *options):
    expected = run(components | adapted)
    assert (expected - run(components)).abs().max() > 0.1
    kohya = weightport.convert(source, "kohya.safetensors", "--target", "kohya", *options)
    assert_close(run(with_kohya_adapter(components, load(kohya))), expected, 1e-4)
    same = weightport.convert(source, "same.safetensors", "--target", "diffusers", *options)
    assert_close(run(with_diffusers_adapter(components, same)), expected, 1e-4)


@pytest.mark.parametrize(
    "keys",
    [{"rank_pattern": {"conv1": 2}, "alpha_pattern": {"attn2.to_q": 1.5}}, {"use_rslora": True}],
    ids=str,
)
def test_pefts_folder_of_a_unet(weightport, tmp_path, keys, assert_close):
    components = build_components()
    model = peft.get_peft_model(copy.deepcopy(components["unet"]), lora_config(**keys))
    model.save_pretrained(tmp_path / "run")
    assert_both_layouts_compute(weightport, "run", components, {"unet": model}, assert_close)


@pytest.mark.parametrize("options", [[], ["--prefix", "base_model.model."]], ids=["whole", "by-prefix"])
def test_pefts_folder_of_all_components(weightport, tmp_path, options, assert_close):
    components = build_components()
    adapted = torch.nn.ModuleDict(copy.deepcopy(components))
    alphas = {"^text_encoder.encoder.layers.1.self_attn.v_proj": 1, "unet.mid_block.resnets.0.conv1": 9}
    peft.get_peft_model(adapted, lora_config(alpha_pattern=alphas)).save_pretrained(tmp_path / "run")
    assert_both_layouts_compute(weightport, "run", components, dict(adapted.items()), assert_close, *options)


def test_a_unets_adapter_alone(weightport, tmp_path, assert_close):
    components = build_components()
    unet = copy.deepcopy(components["unet"])
    unet.add_adapter(lora_config())
    unet.save_lora_adapter(tmp_path / "run")
    assert_both_layouts_compute(weightport, "run", components, {"unet": unet}, assert_close)


def test_the_names_that_diffusers_training_scripts_write(weightport, tmp_path, assert_close):
    components = build_components()
    adapted = copy.deepcopy(components)
    layers = {}
    for name, model in adapted.items():
        model.add_adapter(lora_config(lora_alpha=4))
        state = peft.get_peft_model_state_dict(model)
        layers[f"{name}_lora_layers"] = diffusers.utils.convert_state_dict_to_diffusers(state)
    diffusers.StableDiffusionXLPipeline.save_lora_weights(tmp_path / "run", **layers)
    names = " ".join(load(tmp_path / "run/pytorch_lora_weights.safetensors"))
    assert all(mark in names for mark in (".lora.down.", ".lora_linear_layer.down.", ".lora_A."))
    assert_both_layouts_compute(weightport, "run", components, adapted, assert_close)


def test_the_names_of_attention_processors(weightport, tmp_path, assert_close):
    components = build_components()
    adapter = {}
    for path, module in components["unet"].named_modules():
        if (
            found := re.fullmatch(r"(.*attn\d)\.to_(q|k|v|out)(\.0)?", path)
            if hasattr(module, "weight")
            else None
        ):
            stem = f"unet.{found[1]}.processor.to_{found[2]}_lora"
            adapter[f"{stem}.down.weight"] = 0.3 * torch.randn(2, module.in_features)
            adapter[f"{stem}.up.weight"] = 0.3 * torch.randn(module.out_features, 2)
    source = save(adapter, tmp_path / "old.safetensors")
    adapted = with_diffusers_adapter(components, source)
    assert_both_layouts_compute(weightport, source, components, adapted, assert_close)


def test_every_key_of_pefts_configuration_is_harmless_at_its_default(weightport, tmp_path):
    peft.get_peft_model(build_components()["unet"], peft.LoraConfig(target_modules=["to_q"])).save_pretrained(
        tmp_path / "run"
    )
    weightport.convert("run", "kohya.safetensors", "--target", "kohya")


def test_an_adapter_that_changed_its_base_model(weightport, tmp_path):
    components = build_components()
    model = peft.get_peft_model(
        copy.deepcopy(components["unet"]), lora_config(target_modules=["to_q"], init_lora_weights="pissa")
    )
    model.save_pretrained(tmp_path / "run")
    assert "init_lora_weights" in weightport.refusal("convert", "run", "out.safetensors", "--target", "kohya")
    forced = weightport.convert("run", "out.safetensors", "--target", "kohya", "--inexact")
    assert (
        run(with_kohya_adapter(components, load(forced))) - run(components | {"unet": model})
    ).abs().max() > 0.01


@pytest.mark.parametrize(
    ("dtype", "size", "alpha", "stored"),
    [
        (torch.float16, 1e-3, 1 / 32, torch.float32),
        (torch.float16, 1, 1 / 32, torch.float16),
        (torch.float16, 1e-3, 1, torch.float16),
        (torch.bfloat16, 1e-3, 1 / 32, torch.bfloat16),
        (torch.float8_e4m3fn, 1, 3, torch.float32),
    ],
    ids=str,
)
def test_a_matrix_is_widened_only_where_scaling_would_cost_it_digits(
    weightport, tmp_path, dtype, size, alpha, stored
):
    up = (size * torch.randn(64, 4)).to(dtype)
    adapter = {
        "lora_down.weight": torch.randn(4, 8).to(dtype),
        "lora_up.weight": up,
        "alpha": torch.tensor(alpha),
    }
    source = save(prefixed(adapter, "lora_unet_time_embed_0."), tmp_path / "kohya.safetensors")
    converted = load(weightport.convert(source, "out.safetensors"))[
        "unet.time_embedding.linear_1.lora_B.weight"
    ]
    exact = up.float() * (alpha / 4)
    assert converted.dtype == stored and torch.equal(converted, exact.to(stored))
    assert (converted.float() - exact).norm() <= 3e-4 * exact.norm()
    assert weightport.report("verify", source, "out.safetensors")["same"]


def test_a_scale_that_f16_cannot_hold_is_exact_once_the_file_is_widened(weightport, tmp_path):
    module = "lora_unet_mid_block_attentions_0_proj_in"
    down, up = torch.randn(4, 8).half(), torch.randn(8, 4).half()
    adapter = {"lora_down.weight": down, "lora_up.weight": up, "alpha": torch.tensor(1e6)}
    source = save(prefixed(adapter, f"{module}."), tmp_path / "kohya.safetensors")
    message = weightport.refusal("convert", source, "narrow.safetensors")
    assert f"{module}.lora_up.weight" in message and "--target kohya --dtype f32" in message

    wide = weightport.convert(source, "wide.safetensors", "--target", "kohya", "--dtype", "f32")
    converted = load(weightport.convert(wide, "diffusers.safetensors"))
    assert torch.equal(converted["unet.mid_block.attentions.0.proj_in.lora_B.weight"], up.float() * (1e6 / 4))
