"""Full-size checkpoints of Stable Diffusion, as names and shapes over sparse files."""

import json
from pathlib import Path

import pytest
from parity import need, under
from test_released_layouts import FOLDER, claims, empty_model, outputs_of, sparse, tensors_of

need("diffusers", minversion="0.43")
__all__ = ["sparse"]

pytestmark = pytest.mark.skipif(not FOLDER, reason="WEIGHTPORT_LAYOUTS names no layout files")

# From the releases' own folders.
RELEASES = {
    "sd15": {
        "unet": {"attention_head_dim": 8, "sample_size": 64, "norm_num_groups": 32},
        "vae": {"scaling_factor": 0.18215, "sample_size": 512},
        "text_encoder": {"num_attention_heads": 12, "hidden_act": "quick_gelu"},
    },
    "sd21": {
        "unet": {"attention_head_dim": [5, 10, 20, 20], "sample_size": 96},
        "vae": {"scaling_factor": 0.18215, "sample_size": 768},
        "text_encoder": {"num_attention_heads": 16, "hidden_act": "gelu", "num_hidden_layers": 23},
    },
    "sdxl": {
        "unet": {"attention_head_dim": [5, 10, 20], "sample_size": 128, "addition_time_embed_dim": 256},
        "vae": {"scaling_factor": 0.13025, "sample_size": 1024},
        "text_encoder": {"num_attention_heads": 12, "hidden_act": "quick_gelu"},
        "text_encoder_2": {"num_attention_heads": 20, "hidden_act": "gelu", "projection_dim": 1280},
    },
    "sd3-medium": {
        "transformer": {"num_attention_heads": 24},
        "vae": {"scaling_factor": 1.5305, "shift_factor": 0.0609, "use_quant_conv": False},
    },
}


def planned_folder(plan, sparse, folder):
    """The pipeline that the plan would write, with sparse weights."""
    for name, part in plan["folders"].items():
        (folder / name).mkdir(parents=True)
        (folder / name / "config.json").write_text(json.dumps(part["config"]))
        sparse(under(outputs_of(plan), f"{name}/")).rename(folder / name / part["weights"])
    for name, contents in (plan["folder"]["files"] | {"model_index.json": plan["folder"]["config"]}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(contents))
    return folder


def plan_of(weightport, sparse, name):
    tensors = tensors_of(Path(FOLDER, f"{name}-single.tsv"))
    given = ["--set", "prediction_type=v_prediction"] if name == "sd21" else []
    return tensors, weightport.report("plan", sparse(tensors), "--target", "diffusers", *given)


@pytest.mark.parametrize("name", RELEASES)
def test_one_plugin_claims_it_and_plans_there_and_back(weightport, sparse, tmp_path, name):
    tensors, there = plan_of(weightport, sparse, name)
    assert claims(weightport, sparse(tensors)) == [("diffusers", "single-file")]
    assert there["folders"].keys() == RELEASES[name].keys()
    for component, values in RELEASES[name].items():
        folder = there["folders"][component]
        assert not folder["needs"] and values.items() <= folder["config"].items()
        built = empty_model(folder["config"]).state_dict()
        planned = under(outputs_of(there), f"{component}/")
        assert {key.removeprefix("text_model."): shape for key, (_, shape) in planned.items()} == {
            key.removeprefix("text_model."): list(tensor.shape) for key, tensor in built.items()
        }

    back = weightport.report(
        "plan", planned_folder(there, sparse, tmp_path / "folder"), "--target", "single-file"
    )
    assert outputs_of(back).items() <= tensors.items() and not back.get("warnings")
    lost = tensors.keys() - outputs_of(back).keys()
    assert lost <= {entry["name"] for entry in there["dropped"]}
    assert not any(key.startswith("cond_stage_model.model.") for key in lost)


def test_sd2_asks_for_its_prediction_type(weightport, sparse):
    path = sparse(tensors_of(Path(FOLDER, "sd21-single.tsv")))
    assert weightport.asked(path, "out/", "--target", "diffusers") == {"prediction_type"}


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("unet/config.json", "attention_head_dim", 4),
        ("vae/config.json", "scaling_factor", 0.13025),
        ("text_encoder/config.json", "hidden_act", "gelu"),
        ("text_encoder/config.json", "num_attention_heads", 6),
        ("scheduler/scheduler_config.json", "prediction_type", "v_prediction"),
    ],
)
def test_a_value_that_a_single_file_would_lose_is_inexact(weightport, sparse, tmp_path, file, key, value):
    folder = planned_folder(plan_of(weightport, sparse, "sd15")[1], sparse, tmp_path / "folder")
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | {key: value}))
    words = weightport.refusal("plan", folder, "--target", "single-file")
    assert key in words and "--inexact" in words
