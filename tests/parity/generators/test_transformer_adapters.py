"""diffusers judges its own dialect, and reads the single files to which the others are added by name."""

import copy

import pytest
from parity import load, need, save

diffusers = need("diffusers", minversion="0.43")
peft = need("peft")

from adapters import assert_same_weights, flat, fused, matrices, random_adapter, with_deltas
from tiny_transformers import build, read_single_file

PIPELINES = {
    "sd3": diffusers.StableDiffusion3Pipeline,
    "flux1": diffusers.FluxPipeline,
    "flux2": diffusers.Flux2Pipeline,
    "wan": diffusers.WanPipeline,
    "qwen-image": diffusers.QwenImagePipeline,
    "z-image": diffusers.ZImagePipeline,
}
VARIANTS = {
    "sd3": {"dual_attention_layers": [0], "qk_norm": "rms_norm"},
    "wan": {"image_dim": 6, "added_kv_proj_dim": 32},
}
STEMS = {"kohya": lambda path: f"lora_unet_{flat(path)}", "comfyui": lambda path: f"diffusion_model.{path}"}


class Case:
    """A tiny model as a folder and as a single file."""

    def __init__(self, name, weightport):
        self.name, self.weightport, self.folder = name, weightport, weightport.folder
        self.model = build(name, **VARIANTS.get(name, {}))
        self.model.save_pretrained(self.folder / "model")
        self.single_file = load(weightport.convert("model", "model.safetensors", "--target", "single-file"))

    def convert(self, adapter, target):
        return self.weightport.convert(adapter, f"{target}.safetensors", "--target", target, "--force")

    def fused(self, adapter_file, scale=1):
        return fused(PIPELINES[self.name], adapter_file, scale, transformer=self.model)["transformer"]

    def by_definition(self, adapter, layout, scale=1):
        return read_single_file(self.model, with_deltas(self.single_file, adapter, STEMS[layout], scale))

    def peft_adapter(self):
        """Saved by diffusers, with patterns in the header. The image's value projections are not covered."""
        paths = [path for path in matrices(self.model.state_dict()) if not path.endswith("to_v")]
        config = peft.LoraConfig(
            r=4,
            lora_alpha=2,
            target_modules=paths,
            rank_pattern={"^proj_out": 2, "to_k": 3},
            alpha_pattern={r"\w+\.1\..*to_[qk]": 7, "^proj_out": 5, "to_q": 1},
            init_lora_weights=False,
        )
        adapted = copy.deepcopy(self.model)
        adapted.add_adapter(config)
        PIPELINES[self.name].save_lora_weights(
            self.folder / "run",
            transformer_lora_layers=peft.get_peft_model_state_dict(adapted),
            transformer_lora_adapter_metadata=config.to_dict(),
        )
        return self.folder / "run/pytorch_lora_weights.safetensors"

    def assert_merges_give(self, expected, *options):
        folder = self.weightport.convert("model", "merged/", "--force", *options)
        assert_same_weights(load(folder / "diffusion_pytorch_model.safetensors"), expected)
        file = self.weightport.convert("model.safetensors", "merged.safetensors", "--force", *options)
        assert_same_weights(read_single_file(self.model, load(file)), expected)


@pytest.fixture(params=PIPELINES)
def case(request, weightport):
    return Case(request.param, weightport)


@pytest.mark.parametrize("layout", STEMS)
def test_a_single_files_names_reach_diffusers_and_each_other(case, layout):
    adapter = random_adapter(case.single_file, STEMS[layout])
    source = save(adapter, case.folder / "adapter.safetensors")
    expected = case.by_definition(adapter, layout)
    assert_same_weights(case.fused(case.convert(source, "diffusers")), expected)
    for target in STEMS:
        assert_same_weights(case.by_definition(load(case.convert(source, target)), target), expected)


def test_diffusers_names_are_fused_at_the_headers_strengths(case):
    source = case.peft_adapter()
    expected = case.fused(source)
    assert_same_weights(case.fused(case.convert(source, "diffusers")), expected)
    for target in STEMS:
        assert_same_weights(case.by_definition(load(case.convert(source, target)), target), expected)


def test_onetrainers_names(case):
    def stem_of(path):
        return f"lora_transformer_{flat(path)}"

    weights = case.model.state_dict()
    adapter = random_adapter(weights, stem_of)
    source, expected = (
        save(adapter, case.folder / "adapter.safetensors"),
        with_deltas(weights, adapter, stem_of),
    )
    assert_same_weights(case.fused(case.convert(source, "diffusers")), expected)
    assert_same_weights(case.by_definition(load(case.convert(source, "kohya")), "kohya"), expected)


def test_the_last_projection_alone_leaves_fluxs_single_blocks_as_they_are(weightport):
    case = Case("flux1", weightport)
    adapter = random_adapter(
        case.single_file, STEMS["kohya"], ["final_layer.linear", "single_blocks.1.modulation.lin"]
    )
    converted = case.convert(save(adapter, case.folder / "adapter.safetensors"), "diffusers")
    assert_same_weights(case.fused(converted), case.by_definition(adapter, "kohya"))


def test_diffusers_names_merge_into_either_layout(case):
    source = case.peft_adapter()
    case.assert_merges_give(case.fused(source, -0.5), "--lora", f"{source}:-0.5")


def test_a_single_files_names_merge_into_either_layout(case):
    adapter = random_adapter(case.single_file, STEMS["kohya"])
    source = save(adapter, case.folder / "adapter.safetensors")
    case.assert_merges_give(case.by_definition(adapter, "kohya"), "--lora", source)


def test_differences_of_every_tensor_merge_into_either_layout(case):
    adapter, changed = {}, dict(case.single_file)
    for name, tensor in case.single_file.items():
        difference = tensor.clone().normal_()
        changed[name] = tensor + difference
        stem = STEMS["comfyui"](name.removesuffix(".weight").removesuffix(".bias"))
        adapter[f"{stem}.diff_b" if name.endswith(".bias") else f"{stem}.diff"] = difference
    source = save(adapter, case.folder / "adapter.safetensors")
    case.assert_merges_give(read_single_file(case.model, changed), "--lora", source)
