import sys
import types

import pytest
from parity import Weights, assert_same_tensors, load, need, save, torch, without
from references import vision

DEPTH = 2

pytestmark = [
    pytest.mark.parametrize("split", [False, True], ids=["fused", "split"]),
    pytest.mark.parametrize("end", ["mean", "class_token", "pre-training"]),
]


@pytest.fixture(scope="module")
def mmpretrain():
    # The package's own __init__ would import all of its models, and with them torchvision.
    models = types.ModuleType("mmpretrain.models")
    models.__path__ = [f"{need('mmpretrain').__path__[0]}/models"]
    sys.modules[models.__name__] = models
    models.ViTEVA02 = need("mmpretrain.models.backbones").ViTEVA02
    return types.SimpleNamespace(models=models)


def tiny(split, end):
    weights, image = Weights(), torch.randn(2, 3, vision.IMAGE_SIZE, vision.IMAGE_SIZE)
    output = vision.eva02(weights, image, DEPTH, split, end)
    return dict(weights), image, output


def test_runs_in_the_class_that_the_summary_names(weightport, tmp_path, mmpretrain, split, end, assert_close):
    weights, image, expected = tiny(split, end)
    converted = weightport.convert(save({"module": weights}, tmp_path / "eva02.pt"), "mmpretrain.pth")
    call, _, _ = weightport.last["build"].partition(" as backbone")

    model = torch.nn.Module()
    model.backbone = eval(call, {"mmpretrain": mmpretrain})
    if end == "pre-training":
        model.backbone.out_type, head = "raw", torch.nn.Identity()
    else:
        head = torch.nn.Linear(vision.WIDTH, vision.CLASSES)
    model.head = torch.nn.ModuleDict({"fc": head})
    model.load_state_dict(load(converted), strict=True)
    assert_close(head(model.eval().backbone(image)[-1]), expected, 2e-5)


def test_there_and_back(weightport, tmp_path, split, end):
    weights, _, _ = tiny(split, end)
    there = weightport.convert(save({"model": weights, "epoch": 3}, tmp_path / "eva02.pt"), "there.pth")
    dropped = weightport.dropped()
    assert dropped == ({"mask_token", "lm_head.weight", "lm_head.bias"} if end == "pre-training" else set())
    flat_tables = {name: tensor.flatten(0, -2) for name, tensor in weights.items() if "rope." in name}
    back = weightport.convert(there, "back.pth", "--target", "original")
    assert_same_tensors(load(back), without(weights | flat_tables, dropped))
