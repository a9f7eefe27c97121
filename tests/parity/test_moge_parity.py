"""ComfyUI and MoGe are not packages. ComfyUI's backbone has transformers' names, so that class runs it."""

import pytest
from parity import Weights, assert_same_tensors, load, need, prefixed, save, torch, under
from references import vision

transformers = need("transformers")

VERSIONS = {
    "v1": ("backbone.", ["head.projects.0.weight", "head.output_block.0.0.bias", "image_mean", "image_std"]),
    "v2": (
        "encoder.backbone.",
        [
            "encoder.output_projections.0.weight",
            "encoder.image_mean",
            "encoder.image_std",
            "neck.input_blocks.0.weight",
            *(f"{head}_head.0.weight" for head in ("points", "mask", "normal", "scale")),
        ],
    ),
}


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(("registers", "swiglu"), [(0, False), (4, True)], ids=["plain", "registers-swiglu"])
def test_the_backbone_runs_and_all_comes_back(weightport, tmp_path, version, registers, swiglu, assert_close):
    prefix, head_names = VERSIONS[version]
    backbone, image = Weights(), torch.randn(2, 3, vision.IMAGE_SIZE, vision.IMAGE_SIZE)
    features = vision.dinov2(backbone, image, registers=registers, swiglu=swiglu)
    heads = {name: torch.randn(1, 3, 1, 1) for name in head_names}
    weights = prefixed(backbone, prefix) | heads
    source = save({"model_config": {"remap_output": "exp"}, "model": weights}, tmp_path / "model.pt")
    there = weightport.convert(source, "comfyui.safetensors")
    converted = load(there)

    config = transformers.AutoConfig.for_model(
        "dinov2_with_registers" if registers else "dinov2",
        hidden_size=vision.WIDTH,
        num_hidden_layers=2,
        num_attention_heads=vision.HEADS,
        image_size=vision.IMAGE_SIZE,
        patch_size=vision.PATCH,
        use_swiglu_ffn=swiglu,
        num_register_tokens=registers,
    )
    model = transformers.AutoModel.from_config(config).eval()
    model.load_state_dict(under(converted, prefix), strict=True)
    assert_close(model(image).last_hidden_state, features, 2e-5)
    assert_same_tensors(
        {name: each for name, each in converted.items() if not name.startswith(prefix)}, heads
    )
    assert_same_tensors(load(weightport.convert(there, "back.pt", "--target", "original")), weights)


STACK = {
    "dim_in": [8, 2],
    "res_block_in_norm": "none",
    "res_block_hidden_norm": "none",
    "resamplers": ["conv_transpose", "bilinear"],
}
USUAL = {
    "v1": {
        "encoder": "dinov2_vitl14",
        "remap_output": "exp",
        "output_mask": True,
        "split_head": True,
        "intermediate_layers": 4,
        "dim_upsample": [256, 128, 64],
        "num_res_blocks": 2,
        "trained_area_range": [250000, 500000],
        "last_conv_size": 1,
    },
    "v2": {
        "encoder": {"backbone": "dinov2_vitl14", "intermediate_layers": [1, 3, 5, 7], "dim_out": 8},
        "remap_output": "exp",
        "neck": STACK,
        "points_head": STACK,
        "normal_head": None,
        "scale_head": {"dims": [8, 1]},
        "num_tokens_range": [1200, 3600],
    },
}


def saved_with(folder, version, config):
    prefix, head_names = VERSIONS[version]
    backbone = Weights()
    vision.dinov2(backbone, torch.randn(1, 3, vision.IMAGE_SIZE, vision.IMAGE_SIZE), depth=8)
    weights = prefixed(backbone, prefix) | {name: torch.ones(1) for name in head_names}
    return save({"model_config": config, "model": weights}, folder / "model.pt")


@pytest.mark.parametrize(
    ("version", "changes"), [("v1", {}), ("v1", {"intermediate_layers": [4, 5, 6, 7]}), ("v2", {})]
)
def test_what_comfyui_assumes_converts(weightport, tmp_path, version, changes):
    weightport.convert(saved_with(tmp_path, version, USUAL[version] | changes), "out.safetensors")
    assert not weightport.warnings()


@pytest.mark.parametrize(
    ("version", "changes", "key"),
    [
        ("v1", {"remap_output": "sinh"}, "remap_output"),
        ("v1", {"remap_output": None}, "remap_output"),
        ("v1", {"intermediate_layers": [1, 3, 5, 7]}, "intermediate_layers"),
        ("v1", {"res_block_norm": "layer_norm"}, "res_block_norm"),
        ("v2", {"encoder": {"intermediate_layers": 4}}, "intermediate_layers"),
        ("v2", {"num_tokens_range": [100, 400]}, "num_tokens_range"),
        ("v2", {"neck": STACK | {"activation": "silu"}}, "neck.activation"),
        (
            "v2",
            {"points_head": STACK | {"resamplers": ["conv_transpose", "nearest"]}},
            "points_head.resamplers",
        ),
        ("v2", {"neck": STACK | {"res_block_in_norm": "instance_norm"}}, "neck.res_block_in_norm"),
    ],
)
def test_what_comfyui_would_compute_otherwise_is_inexact(weightport, tmp_path, version, changes, key):
    assert key in weightport.inexact(
        saved_with(tmp_path, version, USUAL[version] | changes), "out.safetensors"
    )


def test_what_comfyui_will_not_load_is_noted(weightport, tmp_path):
    weightport.convert(
        saved_with(tmp_path, "v1", USUAL["v1"] | {"intermediate_layers": 2}), "out.safetensors"
    )
    assert any("will not load" in note for note in weightport.last["notes"])
