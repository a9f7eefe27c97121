"""Adapters of several components, merged into pipelines, whole single files and lone models."""

import copy

import pytest
from parity import load, need, save, under

diffusers = need("diffusers", minversion="0.43")

import tiny_pipelines
from adapters import assert_same_weights, flat, fused, matrices, random_adapter, with_deltas

PREFIXES = {
    "unet": "lora_unet_",
    "transformer": "lora_transformer_",
    "text_encoder": "lora_te1_",
    "text_encoder_2": "lora_te2_",
    "text_encoder_3": "lora_te3_",
}


def stem_in(component):
    def stem_of(path):
        text_model = "text_model_" if path.startswith("encoder.layers.") else ""
        return PREFIXES[component] + text_model + flat(path)

    return stem_of


class Case:
    """A tiny pipeline, saved as `base`, and an adapter of every layer of each component."""

    def __init__(self, kind, weightport):
        self.weightport, self.folder = weightport, weightport.folder
        self.pipeline = tiny_pipelines.pipeline(kind)
        self.pipeline.save_pretrained(self.folder / "base")
        self.models = {name: model for name in PREFIXES if (model := getattr(self.pipeline, name, None))}
        self.adapters, self.expected = {}, {}
        for name, model in self.models.items():
            weights = model.state_dict()
            paths = [path for path in matrices(weights) if not path.endswith(("shared", "tokens", "_bias"))]
            self.adapters[name] = random_adapter(weights, stem_in(name), paths)
            self.expected[name] = with_deltas(weights, self.adapters[name], stem_in(name))

    def adapter_of(self, components):
        tensors = {name: tensor for each in components for name, tensor in self.adapters[each].items()}
        return save(tensors, self.folder / "adapter.safetensors")

    def weights_in(self, folder, component):
        return type(self.models[component]).from_pretrained(folder).state_dict()

    def single_file(self, source, *options):
        arguments = ("--target", "single-file", "--force", *options)
        return load(self.weightport.convert(source, f"{source}.safetensors", *arguments))

    def expected_single_file(self):
        pipeline = copy.deepcopy(self.pipeline)
        for name, weights in self.expected.items():
            getattr(pipeline, name).load_state_dict(weights)
        pipeline.save_pretrained(self.folder / "expected")
        return self.single_file("expected")


@pytest.mark.parametrize("kind", ["sd1", "sd2", "sdxl", "refiner", "sd3", "flux"])
def test_every_component_merges_into_a_pipeline_and_a_single_file(weightport, kind):
    case = Case(kind, weightport)
    adapter = case.adapter_of(case.models)
    merged = weightport.convert("base", "merged/", "--lora", adapter)
    assert not weightport.warnings()
    for name, expected in case.expected.items():
        assert_same_weights(case.weights_in(merged / name, name), expected)

    expected = case.expected_single_file()
    assert_same_weights(case.single_file("base", "--lora", adapter), expected)
    case.single_file("base")
    assert_same_weights(
        load(weightport.convert("base.safetensors", "out.safetensors", "--lora", adapter)), expected
    )


@pytest.mark.parametrize(("kind", "clips"), [("sdxl", 2), ("sd3", 2), ("flux", 1)])
def test_a_converted_adapter_merges_as_fuse_lora_does(weightport, kind, clips):
    case = Case(kind, weightport)
    models = dict([*case.models.items()][: 1 + clips])
    adapter = weightport.convert(case.adapter_of(models), "diffusers.safetensors", "--target", "diffusers")
    options = ["--target", "diffusers", *tiny_pipelines.settings(kind)]
    case.single_file("base")
    merged = weightport.convert("base.safetensors", "merged/", "--lora", f"{adapter}:0.7", *options)
    for name, expected in fused(type(case.pipeline), adapter, 0.7, **models).items():
        assert_same_weights(case.weights_in(merged / name, name), expected)


@pytest.mark.parametrize("kind", ["sdxl", "flux"])
def test_a_merge_between_a_file_and_a_pipeline_is_rounded_once(weightport, kind):
    case = Case(kind, weightport)
    merge = ("--lora", case.adapter_of(case.models), "--half")
    weightport.convert("base", "narrow/", "--target", "as-is", "--dtype", "bf16")
    weightport.convert("narrow", "wide/", "--target", "as-is", "--dtype", "f32")
    for source in ("narrow", "wide"):
        case.single_file(source)
        weightport.convert(source, f"{source}.merged.safetensors", *merge, "--target", "single-file")
        weightport.convert(
            f"{source}.safetensors",
            f"{source}.merged/",
            *merge,
            "--target",
            "diffusers",
            *tiny_pipelines.settings(kind),
        )
    for path in ("merged.safetensors", *(f"merged/{name}" for name in case.models)):
        assert weightport.report("diff", f"narrow.{path}", f"wide.{path}")["same"]


@pytest.mark.parametrize("kind", ["sd1", "sdxl"], ids=["two-layers-a-block", "one"])
def test_a_single_files_block_numbers_follow_the_base(weightport, kind):
    case = Case(kind, weightport)
    prefix = "model.diffusion_model."
    weights = under(case.single_file("base"), prefix)
    adapter = random_adapter(weights, stem_in("unet"))
    expected = with_deltas(weights, adapter, stem_in("unet"))
    for name in [name for name, tensor in weights.items() if tensor.ndim == 1]:
        module, _, end = name.rpartition(".")
        adapter[f"lora_unet_{flat(module)}.{'diff_b' if end == 'bias' else 'diff'}"] = weights[name].flip(0)
        expected[name] = weights[name] + weights[name].flip(0)
    source = save(adapter, case.folder / "adapter.safetensors")
    assert_same_weights(under(case.single_file("base", "--lora", source), prefix), expected)


@pytest.mark.parametrize("kind", ["sdxl", "flux"])
def test_a_lone_model_takes_its_own_share_and_reports_the_rest(weightport, kind):
    case = Case(kind, weightport)
    adapter = case.adapter_of(case.models)
    for name, expected in case.expected.items():
        merged = weightport.convert(f"base/{name}", f"{name}/", "--lora", adapter)
        assert weightport.warnings().count("skipped") == len(case.models) - 1
        assert_same_weights(case.weights_in(merged, name), expected)


@pytest.mark.parametrize("lacking", ["text_encoder", "text_encoder_3"])
def test_a_component_that_a_pipeline_lacks_is_reported_once(weightport, lacking):
    case = Case("sd3", weightport)
    setattr(case.pipeline, lacking, None)
    case.pipeline.save_pretrained(case.folder / "less")
    merged = weightport.convert("less", "merged/", "--lora", case.adapter_of(case.models))
    assert weightport.warnings().count("skipped") == 1
    assert_same_weights(case.weights_in(merged / "transformer", "transformer"), case.expected["transformer"])


def test_a_module_that_its_component_lacks_is_refused_by_name(weightport):
    case = Case("sdxl", weightport)
    case.single_file("base")
    for name, ours, other in (("unet", "resnets_0", "resnets_9"), ("text_encoder_2", "layers_1", "layers_9")):
        tensors = {key.replace(ours, other): tensor for key, tensor in case.adapters[name].items()}
        adapter = save(tensors, case.folder / "adapter.safetensors")
        for base, output in (("base", "out/"), ("base.safetensors", "out.safetensors")):
            assert other in weightport.refusal("convert", base, output, "--lora", adapter)


def test_a_unets_adapter_is_not_for_a_controlnet(weightport):
    model = tiny_pipelines.controlnet("sd1")
    model.save_pretrained(weightport.folder / "base")
    adapter = random_adapter(model.state_dict(), stem_in("unet"), ["conv_in"])
    source = save(adapter, weightport.folder / "adapter.safetensors")
    assert "adapter.safetensors" in weightport.refusal("convert", "base", "out/", "--lora", source)
