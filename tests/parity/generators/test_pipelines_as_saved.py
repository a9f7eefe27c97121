"""Checkpoints and pipelines as people have them: incomplete, in variants, or as other programs save them."""

import json
import shutil

import pytest
from parity import assert_same_tensors, change_json, load, need, read_json, save, torch, under, without
from test_pipelines_parity import TO_FILE, TO_FOLDER, UNET, diffusers, single_file, tokenizers_of

tiny = need("tiny_pipelines")

OPEN_CLIP, VAE = "cond_stage_model.model.", "first_stage_model."


def not_under(tensors, *prefixes):
    return {name: value for name, value in tensors.items() if not name.startswith(prefixes)}


@pytest.mark.parametrize("shard_size", ["1GB", "20KB"])
def test_a_base_gives_one_copy_of_a_component_under_its_plain_name(weightport, tmp_path, shard_size):
    source = tiny.pipeline("sd2")
    path = single_file(weightport, source)
    source.save_pretrained(tmp_path / "base", variant="fp16", max_shard_size=shard_size)
    (tmp_path / "base/vae/model.onnx").write_text("another copy")
    for lacking, name in ((OPEN_CLIP, "text_encoder"), (VAE, "vae")):
        part = save(not_under(load(path), lacking), tmp_path / "part.safetensors")
        folder = weightport.convert(part, f"{name}/", *TO_FOLDER, "--base", "base")
        loaded = diffusers.DiffusionPipeline.from_pretrained(folder)
        assert_same_tensors(getattr(loaded, name).state_dict(), getattr(source, name).state_dict())
        assert not (folder / "vae/model.onnx").exists()
        assert weightport.report("verify", part, folder, "--base", "base")["same"]


def test_a_safety_checker_need_not_have_been_downloaded(weightport, tmp_path):
    expected = load(single_file(weightport, tiny.pipeline("sd1")))
    change_json(
        tmp_path / "source/model_index.json",
        safety_checker=["stable_diffusion", "StableDiffusionSafetyChecker"],
    )
    route = (*TO_FILE, "--family", "diffusers")
    assert_same_tensors(load(weightport.convert("source", "out.safetensors", *route)), expected)
    shutil.rmtree(tmp_path / "source/vae")
    assert "--drop 'vae/*'" in weightport.refusal("convert", "source", "other.safetensors", *route)
    without_vae = weightport.convert("source", "other.safetensors", *route, "--drop", "vae/*")
    assert_same_tensors(load(without_vae), not_under(expected, VAE))


def test_a_whole_component_can_be_dropped(weightport, tmp_path):
    whole = load(single_file(weightport, tiny.pipeline("sd3")))
    drop = ("--drop", "text_encoder_3/*")
    path = weightport.convert("source", "clips.safetensors", *TO_FILE, *drop)
    assert_same_tensors(load(path), not_under(whole, "text_encoders.t5xxl."))
    assert "text_encoder_3" in weightport.last["notes"][0]
    assert weightport.report("verify", "source", path)["same"]

    (tmp_path / "plan.json").write_text(json.dumps(weightport.report("plan", "source", *TO_FOLDER, *drop)))
    for name, route in (("out", (*TO_FOLDER, *drop)), ("planned", ("--plan", "plan.json"))):
        folder = weightport.convert("source", f"{name}/", *route)
        assert read_json(folder / "model_index.json")["text_encoder_3"] == [None, None]
        assert not (folder / "text_encoder_3").exists()
    assert weightport.report("verify", "source", "out")["same"]


@pytest.mark.parametrize(
    ("kind", "prediction_type"), [("sd2", "epsilon"), ("sdxl", "v_prediction"), ("flux", None)]
)
def test_a_file_that_stays_one_is_checked_and_tidied(weightport, tmp_path, kind, prediction_type):
    tensors = load(single_file(weightport, tiny.pipeline(kind, prediction_type)))
    old = {name.replace(".text_model.", "."): value for name, value in tensors.items()}
    path = save(old | {"betas": torch.ones(2)}, tmp_path / "old.ckpt")
    assert_same_tensors(load(weightport.convert(path, "new.safetensors", *TO_FILE)), tensors)
    assert "betas" in weightport.dropped() and not weightport.warnings()
    assert weightport.report("verify", path, "new.safetensors")["same"]
    (tmp_path / "plan.json").write_text(json.dumps(weightport.report("plan", path, *TO_FILE, "--half")))
    halved = load(weightport.convert(path, "half.safetensors", "--plan", "plan.json"))
    assert_same_tensors(halved, {name: value.half() for name, value in tensors.items()})

    name = UNET + max(under(tensors, UNET))
    for changed in (without(old, [name]), old | {f"{name}s": torch.ones(1)}):
        assert name in weightport.refusal("convert", save(changed, path), "bad.safetensors", *TO_FILE)


@pytest.mark.parametrize(
    "gone",
    [
        (f"{VAE}quant_conv.",),
        (f"{VAE}post_quant_conv.", f"{VAE}quant_conv."),
        (f"{OPEN_CLIP}transformer.resblocks.22.",),
    ],
)
def test_a_missing_module_is_not_taken_for_a_smaller_model(weightport, gone):
    path = single_file(weightport, tiny.pipeline("sd2"))
    save(not_under(load(path), *gone), path)
    given = (*TO_FOLDER, *tiny.settings("sd2"), "--set", "prediction_type=epsilon")
    assert gone[0] in weightport.refusal("convert", path, "out/", *given)


def test_sd3_in_fp8_gets_its_identity_too(weightport):
    path = single_file(weightport, tiny.pipeline("sd3"))
    tensors = without(load(path), ["text_encoders.clip_l.transformer.text_projection.weight"])
    save({name: value.to(torch.float8_e4m3fn) for name, value in tensors.items()}, path)
    folder = weightport.convert(path, "out/", *TO_FOLDER, *tiny.settings("sd3"))
    projection = load(folder / "text_encoder/model.safetensors")["text_projection.weight"]
    assert torch.equal(projection, torch.eye(tiny.WIDTH))


def test_sd_turbos_prefix_is_read(weightport):
    source = tiny.pipeline("sd2")
    path = single_file(weightport, source)
    turbo = {
        name.replace(OPEN_CLIP, "conditioner.embedders.0.model."): value for name, value in load(path).items()
    }
    folder = weightport.convert(save(turbo, path), "out/", *TO_FOLDER, "--base", "source")
    loaded = diffusers.DiffusionPipeline.from_pretrained(folder)
    assert_same_tensors(loaded.text_encoder.state_dict(), source.text_encoder.state_dict())


@pytest.mark.parametrize(
    ("changes", "class_name", "shift"),
    [
        ({"guidance_embeds": False}, "FluxPipeline", 1),
        ({"in_channels": 384, "out_channels": 64}, "FluxFillPipeline", 3),
    ],
)
def test_schnell_and_fill_are_told_by_their_tensors(weightport, changes, class_name, shift):
    source = tiny.pipeline("flux")
    source.transformer = type(source.transformer).from_config(source.transformer.config, **changes)
    folder = weightport.convert(single_file(weightport, source), "out/", *TO_FOLDER, *tiny.settings("flux"))
    loaded = diffusers.DiffusionPipeline.from_pretrained(folder, **tokenizers_of(source))
    assert (type(loaded).__name__, loaded.scheduler.config.shift) == (class_name, shift)
    assert_same_tensors(loaded.transformer.state_dict(), source.transformer.state_dict())


def test_a_scheduler_made_from_ours_does_not_clip_latents(weightport):
    path = single_file(weightport, tiny.pipeline("sd1"))
    folder = weightport.convert(path, "out/", *TO_FOLDER, *tiny.settings("sd1"))
    ours = diffusers.PNDMScheduler.from_pretrained(folder / "scheduler")
    assert diffusers.DDIMScheduler.from_config(ours.config).config.clip_sample is False


def test_edms_noise_is_not_taken_for_plain_v_prediction(weightport, tmp_path):
    source = tiny.pipeline("sdxl")
    source.scheduler = diffusers.EDMEulerScheduler(prediction_type="v_prediction")
    source.save_pretrained(tmp_path / "source")
    weightport.convert("source", "out.safetensors", *TO_FILE)
    assert "EDMEulerScheduler" in weightport.warnings()
