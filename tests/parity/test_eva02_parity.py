import re
import sys
import types

import pytest
from image_models import built, result, saved_by_timm
from parity import Weights, assert_same_tensors, load, need, prefixed, randomised, save, torch, without
from references import vision

DEPTH = 2

every_kind = pytest.mark.parametrize("split", [False, True], ids=["fused", "split"])
every_end = pytest.mark.parametrize("end", ["mean", "class_token", "pre-training"])


def bare_package(name):
    """One of mmpretrain's packages without its __init__, which would import torchvision."""
    package = sys.modules[f"mmpretrain.{name}"] = types.ModuleType(f"mmpretrain.{name}")
    package.__path__ = [f"{need('mmpretrain').__path__[0]}/{name.replace('.', '/')}"]
    return package


@pytest.fixture(scope="module")
def mmpretrain():
    names = ["models", "models.heads", "models.classifiers", "evaluation", "evaluation.metrics"]
    models, *_, metrics = map(bare_package, names)
    metrics.Accuracy = need("mmpretrain.evaluation.metrics.single_label").Accuracy
    need("mmpretrain.models.losses")  # registers the head's loss
    models.ViTEVA02 = need("mmpretrain.models.backbones").ViTEVA02
    need("mmpretrain.models.heads.linear_head")
    need("mmpretrain.models.utils.data_preprocessor")
    models.ImageClassifier = need("mmpretrain.models.classifiers.image").ImageClassifier
    return types.SimpleNamespace(models=models)


def tiny(split, end):
    weights, image = Weights(), torch.randn(2, 3, vision.IMAGE_SIZE, vision.IMAGE_SIZE)
    output = vision.eva02(weights, image, DEPTH, split, end)
    return dict(weights), image, output


@every_kind
@every_end
def test_runs_in_the_class_that_the_summary_names(weightport, tmp_path, mmpretrain, split, end, assert_close):
    weights, image, expected = tiny(split, end)
    converted = weightport.convert(save({"module": weights}, tmp_path / "eva02.pt"), "mmpretrain.pth")

    model = eval(weightport.last["build"], {"mmpretrain": mmpretrain})
    model.load_state_dict(load(converted), strict=True)
    model.eval()
    if end == "pre-training":
        model.backbone.out_type = "raw"
        assert_close(model.backbone(image)[-1], expected, 2e-5)
    else:
        assert_close(model.head(model.backbone(image)), expected, 2e-5)


@every_kind
@every_end
def test_there_and_back(weightport, tmp_path, split, end):
    weights, _, _ = tiny(split, end)
    there = weightport.convert(save({"model": weights, "epoch": 3}, tmp_path / "eva02.pt"), "there.pth")
    dropped = weightport.dropped()
    assert dropped == ({"mask_token", "lm_head.weight", "lm_head.bias"} if end == "pre-training" else set())
    flat_tables = {name: tensor.flatten(0, -2) for name, tensor in weights.items() if "rope." in name}
    back = weightport.convert(there, "back.pth", "--target", "original")
    assert_same_tensors(load(back), without(weights | flat_tables, dropped))


@every_kind
def test_a_model_that_mmpretrain_saved_comes_back(weightport, tmp_path, mmpretrain, split):
    arch = {"embed_dims": 24, "num_layers": 11, "num_heads": 3, "feedforward_channels": 41}
    model = randomised(mmpretrain.models.ViTEVA02(arch, img_size=12, patch_size=4, sub_ln=split)).bfloat16()
    for layer in model.layers:
        layer.attn.qkv.bias[24:48] = 0
    weights = prefixed(model.state_dict(), "backbone.")
    source = save(
        {"meta": {"epoch": 3}, "state_dict": prefixed(weights, "module.")}, tmp_path / "epoch_3.pth"
    )

    there = weightport.convert(source, "original.pth", "--target", "original")
    assert int(24 * eval(re.search("mlp_ratio=([^,]*)", weightport.last["build"])[1])) == 41
    assert_same_tensors(load(weightport.convert(there, "back.pth")), weights)


@every_kind
@pytest.mark.parametrize(
    "arguments",
    [{}, {"global_pool": "token", "ref_feat_shape": (5, 5)}, {"num_classes": 0, "ref_feat_shape": (3, 3)}],
    ids=["mean", "class_token", "headless"],
)
def test_timm_to_the_others_and_back(weightport, tmp_path, mmpretrain, split, arguments, assert_close):
    architecture = "eva02_base_patch14_224" if split else "eva02_tiny_patch14_224"
    model, image = saved_by_timm(tmp_path / "timm", architecture, **arguments), torch.randn(2, 3, 12, 12)
    for target in ("original", "mmpretrain"):
        there = weightport.convert("timm", f"{target}.pth", "--target", target)
        if target == "mmpretrain":
            other = eval(weightport.last["build"], {"mmpretrain": mmpretrain})
            other.load_state_dict(load(there), strict=True)
            other.eval()
            features = other.backbone(image)
            assert_close(other.head(features) if model.num_classes else features[-1], model(image), 2e-5)
        back = weightport.convert(there, f"{target}-timm.safetensors", "--target", "timm")
        assert_same_tensors(load(back), model.state_dict())
        assert_close(result(built(weightport, back), image), result(model, image), 0)


def test_timms_bare_file_needs_its_heads(weightport, tmp_path):
    bare = save(
        saved_by_timm(tmp_path / "timm", "eva02_tiny_patch14_224").state_dict(), tmp_path / "bare.pth"
    )
    assert weightport.asked(bare, "out.pth", "--target", "original") == {"heads"}
    weightport.convert(bare, "out.pth", "--target", "original", "--set", "heads=3")
    assert any("ref_feat_shape = 16" in note for note in weightport.last["notes"])


def test_rope_tables_that_timm_does_not_compute_are_inexact(weightport, tmp_path):
    weights, _, _ = tiny(False, "mean")
    assert "rope" in weightport.inexact(save(weights, tmp_path / "eva02.pt"), "timm.pth", "--target", "timm")
