import re
import sys
import types

import pytest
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
