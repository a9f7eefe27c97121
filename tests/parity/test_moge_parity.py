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


@pytest.mark.parametrize(
    ("config", "is_reported"),
    [
        ({"remap_output": "exp"}, False),
        ({"remap_output": "sinh"}, True),
        ({"encoder": "dinov2_vits14"}, True),
    ],
)
def test_an_output_that_comfyui_maps_otherwise_is_reported(weightport, tmp_path, config, is_reported):
    prefix, head_names = VERSIONS["v1"]
    backbone = Weights()
    vision.dinov2(backbone, torch.randn(1, 3, vision.IMAGE_SIZE, vision.IMAGE_SIZE))
    weights = prefixed(backbone, prefix) | {name: torch.ones(1) for name in head_names}
    weightport.convert(
        save({"model_config": config, "model": weights}, tmp_path / "model.pt"), "out.safetensors"
    )
    assert any("remap_output" in note for note in weightport.last["notes"]) == is_reported
