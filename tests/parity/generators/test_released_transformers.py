"""Full-size transformers, as names and shapes over sparse files."""

import json
from pathlib import Path

import pytest
from parity import need, torch
from test_released_layouts import FOLDER, claims, empty_model, outputs_of, sparse, tensors_of

diffusers = need("diffusers", minversion="0.43")
__all__ = ["sparse"]

PREFIX = "model.diffusion_model."
SD35 = {"caption_projection_dim": 1536, "num_attention_heads": 24, "num_layers": 24, "qk_norm": "rms_norm"}


def shapes_of(model):
    return {name: list(tensor.shape) for name, tensor in model.state_dict().items()}


def planned_model(weightport, path):
    plan = weightport.report("plan", path)
    assert not plan["folder"].get("needs")
    model = empty_model(plan["folder"]["config"])
    assert {name: shape for name, (_, shape) in outputs_of(plan).items()} == shapes_of(model)
    return plan, model


@pytest.mark.skipif(not FOLDER, reason="WEIGHTPORT_LAYOUTS names no layout files")
@pytest.mark.parametrize(
    ("name", "family", "heads"),
    [("flux1-dev", "flux1", 24), ("sd3-medium", "sd3", 24), ("wan21-1.3b", "wan", 12)],
)
def test_one_plugin_claims_it_and_plans_there_and_back(weightport, sparse, name, family, heads):
    tensors = tensors_of(Path(FOLDER, f"{name}-single.tsv"))
    tensors = {key: each for key, each in tensors.items() if not key.startswith("first_stage_model.")}
    path = sparse(tensors)
    assert claims(weightport, path) == [(family, "single-file")]
    there, model = planned_model(weightport, path)
    assert model.config.num_attention_heads == heads

    path = sparse(outputs_of(there))
    assert claims(weightport, path) == [(family, "diffusers")]
    back = outputs_of(weightport.report("plan", path, "--target", "single-file"))
    assert back == {key.removeprefix(PREFIX): each for key, each in tensors.items()}


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("SD3Transformer2DModel", SD35 | {"dual_attention_layers": list(range(13)), "pos_embed_max_size": 8}),
        ("FluxTransformer2DModel", {"in_channels": 384, "out_channels": 64, "guidance_embeds": True}),
        ("Flux2Transformer2DModel", {"out_channels": 128}),
        ("WanTransformer3DModel", {"in_channels": 36, "image_dim": 1280, "added_kv_proj_dim": 5120}),
        ("QwenImageTransformer2DModel", {}),
        ("ZImageTransformer2DModel", {}),
        ("AutoencoderKLWan", {"decoder_base_dim": 96}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_release_gets_its_configuration_back_with_no_flag(weightport, sparse, kind, changes):
    with torch.device("meta"):
        model = getattr(diffusers, kind)(**changes)
    path = sparse({name: ("BF16", shape) for name, shape in shapes_of(model).items()})
    path = sparse(outputs_of(weightport.report("plan", path, "--target", "single-file")))
    _, built = planned_model(weightport, path)

    def values(each):
        return {key: json.dumps(value) for key, value in each.config.items() if not key.startswith("_")}

    assert values(built) == values(model)


def test_other_rotary_axes_at_a_released_width_are_inexact(weightport, sparse):
    with torch.device("meta"):
        model = diffusers.FluxTransformer2DModel(
            num_layers=1, num_single_layers=1, axes_dims_rope=[32, 48, 48]
        )
    path = sparse({name: ("BF16", shape) for name, shape in shapes_of(model).items()})
    model.save_config(path.parent)
    words = weightport.refusal("plan", path, "--target", "single-file")
    assert "axes_dims_rope" in words
    assert "--inexact" in words
