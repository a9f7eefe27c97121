"""A recipe from a tiny pair must convert a deeper and wider model as the bundled plugin does."""

import json

import pytest
from parity import from_pretrained, hub_model, need, randomised, save, torch

transformers = need("transformers")


def dinov2(depth, width, ratio):
    config = transformers.Dinov2Config(
        hidden_size=width,
        num_hidden_layers=depth,
        num_attention_heads=2,
        mlp_ratio=ratio,
        image_size=4 * ratio + 8,
        patch_size=4,
    )
    return transformers.Dinov2Model(config)


def whisper(depth, width, ratio):
    sizes = {"layers": depth, "attention_heads": 2, "ffn_dim": 4 * width}
    config = transformers.WhisperConfig(
        **{f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in sizes.items()}
        | {"decoder_layers": depth + ratio - 1},
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 1),
        d_model=width,
        vocab_size=64,
        num_mel_bins=16,
        max_source_positions=16,
        max_target_positions=16,
    )
    return transformers.WhisperForConditionalGeneration(config)


def llama(depth, width, ratio):
    config = transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=ratio * width,
        num_hidden_layers=depth,
        num_attention_heads=width // 8,
        num_key_value_heads=2,
        vocab_size=16,
    )
    return transformers.LlamaForCausalLM(config)


def vae(depth, width, ratio):
    widths = (32, 64) if ratio == 1 else (32, 32, 96)
    model = need("diffusers").AutoencoderKL(
        block_out_channels=widths,
        layers_per_block=1 if ratio == 1 else depth,
        latent_channels=3 * ratio,
        down_block_types=("DownEncoderBlock2D",) * len(widths),
        up_block_types=("UpDecoderBlock2D",) * len(widths),
    )
    return model


def pair_of(weightport, name, model, target, extension):
    """The model's own file, and what the bundled plugin makes of it."""
    model.save_pretrained(weightport.folder / name)
    (own,) = (weightport.folder / name).glob("*.safetensors")
    return own, weightport.convert(name, name + extension, "--target", target)


@pytest.mark.parametrize("fresh", [False, True], ids=["random", "fresh"])
@pytest.mark.parametrize(
    ("build", "target", "extension"),
    [
        (dinov2, "original", ".safetensors"),
        (dinov2, "refiners", ".safetensors"),
        (whisper, "original", ".safetensors"),
        (llama, "original", ".safetensors"),
        (vae, "flax", ".msgpack"),
    ],
)
def test_a_tiny_pair_teaches_a_deeper_and_wider_model(weightport, build, target, extension, fresh):
    # In the tiny one, as many sizes as can be are equal by chance.
    tiny, large = build(2, 16, 1), randomised(build(11, 48, 3))
    tiny = pair_of(weightport, "tiny", tiny if fresh else randomised(tiny), target, extension)
    large = pair_of(weightport, "large", large, target, extension)
    for first, second in ((0, 1), (1, 0)):
        report = weightport.report("learn", tiny[first], tiny[second], "learnt.json", "--force")
        assert report["rules"] <= 50
        assert len((weightport.folder / "learnt.json").read_text().splitlines()) < 120
        for source, expected, layout in (
            (large[first], large[second], "b"),
            (large[second], large[first], "a"),
        ):
            output = "output" + expected.suffix
            weightport.convert(source, output, "--plugins=learnt.json", "--target", layout, "--force")
            found = json.loads(weightport.run("diff", output, expected, "--json").stdout)
            assert not (found["different"] or found["renamed"] or found["only_in_a"])
            # The plugin fills in a mask token that refiners lacks.
            assert found["only_in_b"] == ["embeddings.mask_token"] * (
                target == "refiners" and expected == large[0]
            )


@pytest.mark.hub
def test_two_published_resnets_teach_one_with_other_block_counts(weightport, assert_close):
    pair = [
        f"{hub_model(name)}/model.safetensors" for name in ("timm/resnet50.a1_in1k", "microsoft/resnet-50")
    ]
    report = weightport.report("learn", *pair, "learnt.json", "--layouts=torchvision,transformers")
    assert report["rules"] < 20

    depths, resnet = [11, 2, 1, 1], need("torchvision").models.resnet
    model, images = randomised(resnet.ResNet(resnet.Bottleneck, depths, 7)), torch.randn(4, 3, 32, 32)
    for _ in range(20):  # for the running statistics
        model.train()(images)
    source = save(model.eval().state_dict(), weightport.folder / "deep.pth")
    folder = weightport.convert(source, "deep/", "--plugins=learnt.json")
    assert weightport.last["family"] == "learnt"
    transformers.ResNetConfig(depths=depths, num_labels=7).save_pretrained(folder)
    ported = from_pretrained(transformers.ResNetForImageClassification, folder)
    assert_close(ported(images).logits, model(images), 1e-4)
