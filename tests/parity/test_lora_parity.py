"""sd-scripts is not a package, so kohya adapters are applied by definition: W + alpha / rank * up @ down."""

import copy
import itertools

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
    )
    sizes = {"hidden_size": 12, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = transformers.CLIPTextConfig(vocab_size=20, bos_token_id=0, eos_token_id=2, **sizes)
    # Since transformers 5 only this class has the `text_model.` in its names that adapters have.
    encoders = [transformers.CLIPTextModelWithProjection(config) for _ in range(2)]
    return dict(zip(KOHYA_PREFIXES, map(randomised, [unet, *encoders]), strict=True))


def pipeline_of(components):
    absent = {"vae": None, "tokenizer": None, "tokenizer_2": None, "scheduler": None}
    return diffusers.StableDiffusionXLPipeline(**copy.deepcopy(components), **absent, add_watermarker=False)


def run(components):
    tokens = torch.arange(3, 10)[None]
    texts = [components[name].eval()(tokens).last_hidden_state for name in ("text_encoder", "text_encoder_2")]
    sample = torch.randn(1, 4, 16, 16, generator=torch.Generator().manual_seed(0))
    return torch.cat(
        [each.flatten() for each in (*texts, components["unet"].eval()(sample, 7, texts[0]).sample)]
    )


def sgm_paths(unet):
    """Numbers the blocks as SGM does, by counting them in the order that they run."""
    paths = {"mid_block.resnets.0": "middle_block.0", "mid_block.attentions.0": "middle_block.1"}
    paths["mid_block.resnets.1"] = "middle_block.2"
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
    """Every module that sd-scripts trains, by its kohya name."""
    renumbered = sgm_paths(components["unet"]) if sgm else {}
    modules = {}
    for component, model in components.items():
        for path, module in model.named_modules():
            trained = path.startswith(("down_blocks", "mid_block", "up_blocks", "text_model.encoder"))
            if trained and isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
                name = path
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


@pytest.mark.parametrize("alpha", [1e6, 1e-6], ids=["too-large", "too-small"])
def test_a_scale_that_f16_cannot_hold_is_exact_once_the_file_is_widened(weightport, tmp_path, alpha):
    module = "lora_unet_mid_block_attentions_0_proj_in"
    down, up = torch.randn(4, 8).half(), torch.randn(8, 4).half()
    adapter = {"lora_down.weight": down, "lora_up.weight": up, "alpha": torch.tensor(alpha)}
    source = save(prefixed(adapter, f"{module}."), tmp_path / "kohya.safetensors")
    done = weightport.run("convert", source, "narrow.safetensors")
    assert done.returncode == (alpha > 1)
    for words in (f"{module}.lora_up.weight", "--target kohya --dtype f32"):
        assert words in done.stdout + done.stderr

    wide = weightport.convert(source, "wide.safetensors", "--target", "kohya", "--dtype", "f32")
    converted = load(weightport.convert(wide, "diffusers.safetensors"))
    assert not weightport.last["notes"]
    assert torch.equal(
        converted["unet.mid_block.attentions.0.proj_in.lora_B.weight"], up.float() * (alpha / 4)
    )
