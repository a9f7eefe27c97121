"""ViT, DeiT and BEiT, among timm, transformers and torchvision."""

import json

import pytest
from image_models import CONFIG, SIZES, built, opened, result, saved_by_timm, timm, torchvision, transformers
from parity import (
    assert_same_tensors,
    change_json,
    from_pretrained,
    hub_model,
    load,
    need,
    randomised,
    read_json,
    save,
    settings,
    torch,
    without,
)

VIT, DEIT, BEIT = "vit_tiny_patch16_224", "deit_tiny_distilled_patch16_224", "beit_base_patch16_224"

with_and_without_a_head = pytest.mark.parametrize("classes", [5, 0], ids=["head", "headless"])


@pytest.fixture
def image():
    return torch.randn(2, 3, 12, 12)


def saved_by_transformers(folder, name, **changes):
    model_class = getattr(transformers, name)
    model = randomised(model_class(model_class.config_class(**CONFIG | {"intermediate_size": 41} | changes)))
    model.save_pretrained(folder)
    return model


FROM_TIMM = {
    "vit": (VIT, {}),
    "no-qkv-bias": (VIT, {"qkv_bias": False, "depth": 11, "mlp_ratio": 1.7}),
    "quick-gelu": (VIT, {"act_layer": "quick_gelu", "depth": 1}),
    "tanh-gelu": (VIT, {"act_layer": "gelu_tanh"}),
    "distilled": (DEIT, {}),
    "beit": (BEIT, {}),
    "beit-shared": (
        BEIT,
        {"use_rel_pos_bias": False, "use_shared_rel_pos_bias": True, "global_pool": "token"},
    ),
    "beit-absolute": (BEIT, {"use_abs_pos_emb": True, "use_rel_pos_bias": False}),
    "beit-unscaled": (BEIT, {"init_values": 0}),
}


@with_and_without_a_head
@pytest.mark.parametrize(("architecture", "arguments"), FROM_TIMM.values(), ids=FROM_TIMM)
def test_timm_to_transformers_and_back(
    weightport, tmp_path, image, architecture, arguments, classes, assert_close
):
    model = saved_by_timm(tmp_path / "timm", architecture, num_classes=classes, **arguments)
    folder = weightport.convert("timm", "there/", "--target", "transformers")
    assert not weightport.warnings() and not weightport.assumed()
    assert_close(result(opened(folder), image), result(model, image), 2e-5)

    back = weightport.convert(folder, "back.safetensors", "--target", "timm")
    assert_same_tensors(load(back), model.state_dict())
    assert_close(result(built(weightport, back), image), result(model, image), 0)


FROM_TRANSFORMERS = {
    "vit": ("ViTForImageClassification", {"layer_norm_eps": 1e-2, "hidden_act": "relu"}),
    "vit-headless": ("ViTModel", {}),
    "distilled": ("DeiTForImageClassificationWithTeacher", {}),
    "distilled-headless": ("DeiTModel", {}),
    "beit": ("BeitForImageClassification", {"use_relative_position_bias": True}),
    "beit-shared": ("BeitModel", {"use_shared_relative_position_bias": True, "use_mean_pooling": False}),
}


@pytest.mark.parametrize(("name", "changes"), FROM_TRANSFORMERS.values(), ids=FROM_TRANSFORMERS)
def test_transformers_to_timm_and_back(weightport, tmp_path, image, name, changes, assert_close):
    model = saved_by_transformers(tmp_path / "model", name, **changes)
    there = weightport.convert("model", "timm.safetensors", "--target", "timm")
    dropped = weightport.dropped()
    assert dropped == (
        {"pooler.dense.weight", "pooler.dense.bias"} if name in ("ViTModel", "DeiTModel") else set()
    )
    assert_close(result(built(weightport, there), image), result(model, image), 2e-5)

    back = weightport.convert(there, "back/", "--target", "transformers", "--base", "model")
    expected = without(load(tmp_path / "model/model.safetensors"), dropped)
    assert_same_tensors(load(back / "model.safetensors"), expected)
    assert_close(result(opened(back), image), result(model, image), 0)

    # transformers 5 has other names in memory than in its files.
    in_memory = save(model.state_dict(), tmp_path / "bare/state.pth")
    again = weightport.convert(in_memory, "again.safetensors", "--target", "timm")
    assert_same_tensors(load(again), load(there))


@with_and_without_a_head
@pytest.mark.parametrize("target", ["timm", "transformers"])
def test_torchvision_there_and_back(weightport, tmp_path, image, target, classes, assert_close):
    model = randomised(torchvision.models.VisionTransformer(12, 4, 11, 3, 24, 41, num_classes=5))
    if not classes:
        model.heads = torch.nn.Identity()
    source = save(model.state_dict(), tmp_path / "bare/vit.pth")
    if target == "timm":
        there = weightport.convert(source, "there.pth", "--target", target, *settings(heads=3))
        assert_close(built(weightport, there)(image), model(image), 2e-5)
    else:
        there = weightport.convert(source, "there/", "--target", target, *settings(heads=3))
        output = result(opened(there), image)
        assert_close(output if classes else output[:, 0], model(image), 2e-5)
        assert read_json(there / "preprocessor_config.json")["image_mean"] == [0.485, 0.456, 0.406]

    back = weightport.convert(there, "back.pth", "--target", "torchvision", *settings(heads=3))
    assert_same_tensors(load(back), model.state_dict())
    assert_close(built(weightport, back)(image), model(image), 0)


def test_torchvisions_releases_have_older_names(weightport, tmp_path):
    model = randomised(torchvision.models.VisionTransformer(12, 4, 2, 3, 24, 41, num_classes=5))
    older = {
        name.replace("mlp.0", "mlp.linear_1").replace("mlp.3", "mlp.linear_2"): tensor
        for name, tensor in model.state_dict().items()
    }
    converted = weightport.convert(save(older, tmp_path / "older.pth"), "out.pth", "--target", "torchvision")
    assert_same_tensors(load(converted), model.state_dict())


@pytest.mark.hub
def test_real_weights_run_in_timm(weightport, assert_close):
    real = hub_model("google/vit-base-patch16-224")
    converted = weightport.convert(real, "timm.safetensors", "--target", "timm")
    image = torch.rand(1, 3, 224, 224) * 2 - 1
    expected = from_pretrained(transformers.ViTForImageClassification, real)(image).logits
    assert_close(built(weightport, converted)(image), expected, 1e-4)


@pytest.mark.parametrize("crop_mode", ["center", "squash"])
def test_labels_and_the_preparation_of_images_are_kept(weightport, tmp_path, crop_mode, assert_close):
    labels = ["ant", "bee", "cat", "dög", "eel"]
    saved_by_timm(tmp_path / "timm", VIT, {"label_names": labels})
    own = {"mean": [0.1, 0.2, 0.3], "std": [0.3, 0.2, 0.4], "crop_pct": 0.7, "crop_mode": crop_mode}
    pretrained = (
        read_json(tmp_path / "timm/config.json")["pretrained_cfg"] | own | {"input_size": [3, 12, 12]}
    )
    change_json(tmp_path / "timm/config.json", pretrained_cfg=pretrained)
    folder = weightport.convert("timm", "there/", "--target", "transformers")

    config = transformers.AutoConfig.from_pretrained(folder)
    assert config.id2label == dict(enumerate(labels))
    assert config.label2id["eel"] == 4
    photo = need("PIL.Image").fromarray(torch.randint(256, (40, 40, 3), dtype=torch.uint8).numpy())
    data = timm.data.resolve_data_config(pretrained_cfg=pretrained)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    assert_close(processor(photo)["pixel_values"][0], timm.data.create_transform(**data)(photo), 1e-5)


def test_labels_of_another_head_are_left_out(weightport, tmp_path):
    saved_by_timm(tmp_path / "timm", VIT, {"label_names": ["ant", "bee"]})
    folder = weightport.convert("timm", "there/", "--target", "transformers")
    assert "labels" in weightport.warnings()
    assert transformers.AutoConfig.from_pretrained(folder).num_labels == 5


def test_what_nothing_tells_is_asked_for_or_said(weightport, tmp_path, image, assert_close):
    model = saved_by_timm(tmp_path / "timm", VIT, act_layer="quick_gelu")
    bare = save(model.state_dict(), tmp_path / "bare/vit.pth")
    assert weightport.asked(bare, "there/", "--target", "transformers") == {"heads"}
    assert "--set heads=" in weightport.report("plan", bare, "--target", "torchvision")["build"]

    weightport.convert(bare, "plain/", "--target", "transformers", "--set", "heads=3")
    assert weightport.assumed() == {"hidden_act", "layer_norm_eps"}
    notes = "\n".join(weightport.last["notes"])
    assert "QuickGELU" in notes and "image_mean" in notes

    told = ["--set", "hidden_act=quick_gelu", *settings(heads=3, image_mean=[0, 0, 0])]
    folder = weightport.convert(bare, "there/", "--target", "transformers", *told)
    assert_close(result(opened(folder), image), model(image), 2e-5)
    assert read_json(folder / "preprocessor_config.json")["image_mean"] == [0, 0, 0]


def test_the_architecture_tells_the_heads_only_of_its_own_width(weightport, tmp_path, image, assert_close):
    model = saved_by_timm(tmp_path / "timm", VIT)
    path = tmp_path / "timm/config.json"
    config = without(read_json(path), ["model_args"])
    path.write_text(json.dumps(config))
    assert weightport.asked("timm", "asked/", "--target", "transformers") == {"heads"}

    path.write_text(json.dumps(config | {"model_args": without(SIZES, ["num_heads"])}))
    folder = weightport.convert("timm", "there/", "--target", "transformers")
    assert_close(result(opened(folder), image), model(image), 2e-5)


LOOK_ALIKES = {
    "pre-norm": {"pre_norm": True},
    "pooled": {"global_pool": "avg"},
    "pooled by attention": {"global_pool": "map"},
    "registers": {"reg_tokens": 7},
    "layer scales": {"init_values": 1e-5, "no_embed_class": True},
    "normed queries": {"qk_norm": True},
    "position for the class token": {"no_embed_class": True},
    "mlp.norm": {"scale_mlp_norm": True},
}


@pytest.mark.parametrize(("words", "arguments"), LOOK_ALIKES.items(), ids=LOOK_ALIKES)
def test_look_alikes_are_refused_by_name(weightport, tmp_path, words, arguments):
    source = save(timm.create_model(VIT, **SIZES | arguments).state_dict(), tmp_path / "vit.pth")
    assert words in weightport.refusal(
        "convert", source, "out/", "--target", "transformers", "--set", "heads=3"
    )


@pytest.mark.parametrize(
    ("arguments", "target", "words"),
    [
        ({"global_pool": "avg", "fc_norm": False}, "transformers", "global_pool"),
        ({"norm_layer": "layernorm"}, "transformers", "norm_layer"),
        ({"act_layer": "quick_gelu"}, "torchvision", "quick_gelu"),
        ({"qkv_bias": False}, "torchvision", "qkv_bias"),
    ],
)
def test_what_the_target_cannot_compute_is_inexact(weightport, tmp_path, arguments, target, words):
    saved_by_timm(tmp_path / "timm", VIT, **arguments)
    assert words in weightport.inexact("timm", "out.safetensors", "--target", target)


def test_an_unknown_architecture_is_inexact(weightport, tmp_path):
    saved_by_timm(tmp_path / "timm", VIT)
    change_json(tmp_path / "timm/config.json", architecture="acme_rope_vit")
    assert "acme_rope_vit" in weightport.inexact("timm", "out.safetensors", "--target", "transformers")


def test_deit_with_one_head_is_refused(weightport, tmp_path):
    saved_by_transformers(tmp_path / "model", "DeiTForImageClassification")
    assert "one head" in weightport.refusal("convert", "model", "out.pth", "--target", "timm")


def test_a_beit_with_the_tensors_of_eva_must_be_named(weightport, tmp_path, image, assert_close):
    model = saved_by_timm(
        tmp_path / "timm", BEIT, use_rel_pos_bias=False, use_abs_pos_emb=True, init_values=0
    )
    assert "--family beit" in weightport.refusal("convert", "timm", "there/", "--target", "transformers")
    folder = weightport.convert("timm", "there/", "--target", "transformers", "--family", "beit")
    assert_close(result(opened(folder), image), model(image), 2e-5)


@pytest.mark.parametrize("architecture", [VIT, DEIT, BEIT])
def test_a_bare_file_gets_the_statistics_of_its_releases(weightport, tmp_path, architecture):
    model = timm.create_model(architecture, **SIZES)
    bare = save(model.state_dict(), tmp_path / "bare.pth")
    folder = weightport.convert(bare, "model/", "--target", "transformers", "--set", "heads=3")
    processor = read_json(folder / "preprocessor_config.json")
    assert (*processor["image_mean"], *processor["image_std"]) == model.pretrained_cfg[
        "mean"
    ] + model.pretrained_cfg["std"]
