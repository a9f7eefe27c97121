import pickle

import pytest
from parity import (
    Weights,
    assert_same_tensors,
    change_json,
    from_pretrained,
    need,
    randomised,
    settings,
    torch,
    without,
)
from references import perceiver

transformers = need("transformers")
numpy = need("numpy")

# Each gives the class, transformers' inputs, the expected logits, and what the tensors cannot tell.


def language(w):
    tokens = torch.randint(perceiver.VOCABULARY, (1, 9))
    return "MaskedLM", {"inputs": tokens}, perceiver.language(w, tokens), counts(1, 8, 8)


def classifier(name, forward, size, **more):
    def run(w):
        image = torch.randn(1, size, size, 3)
        return (
            f"ImageClassification{name}",
            {"inputs": image.movedim(-1, 1)},
            forward(w, image),
            counts() | more,
        )

    return run


def flow(w):
    frames = torch.randn(1, 2, *perceiver.FLOW_SIZE, 27)
    inputs = {"inputs": frames.movedim(-1, 2)}
    return (
        "OpticalFlow",
        inputs,
        perceiver.flow(w, frames),
        counts(1, 16) | {"train_size": perceiver.FLOW_SIZE},
    )


def multimodal(w):
    video, audio = torch.randn(1, 2, 8, 8, 3), torch.randn(1, 16, 1)
    inputs = {
        "inputs": {"image": video.movedim(-1, 2), "audio": audio, "label": torch.zeros(1, perceiver.CLASSES)},
        "subsampled_output_points": {
            "image": torch.arange(2 * 8 * 8),
            "audio": torch.arange(4),
            "label": None,
        },
    }
    return (
        "MultimodalAutoencoding",
        inputs,
        perceiver.multimodal(w, video, audio),
        counts(1) | perceiver.VIDEO,
    )


ARCHITECTURES = {
    "language": language,
    "learned": classifier("Learned", perceiver.learned, 6, query_residual=True),
    "fourier": classifier("Fourier", perceiver.pixels, 6),
    "conv": classifier("ConvProcessing", perceiver.conv, 24),
    "flow": flow,
    "multimodal": multimodal,
}
every_architecture = pytest.mark.parametrize("architecture", ARCHITECTURES.values(), ids=ARCHITECTURES)


def counts(blocks=8, heads=8, cross_heads=1):
    return {"num_blocks": blocks, "heads": heads, "num_cross_attention_heads": cross_heads}


def save_as_haiku(weights, path):
    trees = {"params": {}, "state": {}}
    for name, tensor in weights.items():
        module, _, parameter = name.rpartition("/")
        trees["state" if "_ema" in name else "params"].setdefault(module, {})[parameter] = tensor.numpy()
    path.write_bytes(pickle.dumps(trees if trees["state"] else trees["params"]))
    return path


def flattened(logits):
    return (
        torch.cat([logits[name].flatten() for name in sorted(logits)]) if isinstance(logits, dict) else logits
    )


def run_folder(folder, class_name, inputs):
    model = from_pretrained(getattr(transformers, f"PerceiverFor{class_name}"), folder)
    assert model.config.architectures == [type(model).__name__]
    return flattened(model(**inputs).logits)


@every_architecture
def test_the_folder_runs_in_transformers(weightport, tmp_path, architecture, assert_close):
    weights = Weights()
    class_name, inputs, logits, given = architecture(weights)
    source = save_as_haiku(weights, tmp_path / "checkpoint.pystate")
    assert weightport.asked(source, "model/") == given.keys()
    folder = weightport.convert(source, "model/", *settings(**given))
    scale = 100 if architecture is flow else 1  # The flow decoder divides by as much.
    assert_close(scale * run_folder(folder, class_name, inputs), scale * flattened(logits), 1e-4)


def test_a_classifier_trained_without_the_query_residual(weightport, tmp_path, assert_close):
    weights = Weights()
    class_name, inputs, logits, given = classifier("Learned", lambda w, x: perceiver.learned(w, x, False), 6)(
        weights
    )
    source = save_as_haiku(weights, tmp_path / "checkpoint.pystate")
    folder = weightport.convert(source, "folded/", *settings(**given, query_residual=False))
    assert_close(run_folder(folder, class_name, inputs), logits, 1e-4)

    assert weightport.asked(source, "plain.safetensors") == {"query_residual"}
    folder = weightport.convert(source, "plain/", *settings(**given, query_residual=True))
    assert (run_folder(folder, class_name, inputs) - logits).abs().max() > 0.1


@pytest.mark.parametrize(
    "changes",
    [
        {"qk_channels": 16, "v_channels": 32},
        {"v_channels": 32},
        {"cross_attention_shape_for_attention": "q"},
        {"cross_attention_shape_for_attention": "q", "qk_channels": 48, "v_channels": 32},
        {"self_attention_widening_factor": 2, "cross_attention_widening_factor": 3},
    ],
    ids="-".join,
)
def test_unusual_widths_are_configured_from_the_shapes(weightport, tmp_path, changes, assert_close):
    sizes = {"num_latents": 5, "d_latents": 32, "d_model": 322, "num_self_attends_per_block": 11}
    released = {
        "num_self_attention_heads": 16,
        "num_cross_attention_heads": 1,
        "hidden_act": "gelu_pytorch_tanh",
    }
    config = transformers.PerceiverConfig(**sizes, **released, **changes, train_size=[4, 6])
    model = randomised(transformers.PerceiverForOpticalFlow(config))
    model.save_pretrained(tmp_path / "source")
    haiku = weightport.convert("source", "haiku.msgpack", "--target", "original")
    assert not weightport.warnings()
    assert "num_self_attend_heads=16" in weightport.last["build"]
    folder = weightport.convert(haiku, "model/", *settings(**counts(1, 16), train_size=[4, 6]))
    assert not weightport.last["notes"]
    inputs = {"inputs": torch.randn(1, 2, 27, 4, 6)}
    assert_close(100 * run_folder(folder, "OpticalFlow", inputs), 100 * model(**inputs).logits, 1e-4)


def test_a_width_that_no_configuration_gives_is_reported(weightport, tmp_path):
    weights = Weights()
    ARCHITECTURES["fourier"](weights)
    for name in ("linear/w", "linear/b", "linear_1/w", "linear_1/b"):
        name = f"perceiver_encoder/~/cross_attention/attention/{name}"
        weights[name] = weights[name][..., :8]
    weightport.convert(save_as_haiku(weights, tmp_path / "checkpoint.pickle"), "model.safetensors")
    assert any("the cross-attention's query channels" in note for note in weightport.last["notes"])


def test_another_architectures_configuration_is_not_used(weightport, tmp_path, assert_close):
    other, weights = Weights(), Weights()
    *_, given = language(other)
    folder = weightport.convert(
        save_as_haiku(other, tmp_path / "language.pickle"), "language/", *settings(**given)
    )
    class_name, inputs, logits, given = ARCHITECTURES["learned"](weights)
    source = save_as_haiku(weights, folder / "learned.pystate")
    assert weightport.asked(source, "model/") == given.keys()
    converted = weightport.convert(source, "model/", *settings(**given))
    assert_close(run_folder(converted, class_name, inputs), logits, 1e-4)


@every_architecture
def test_there_and_back(weightport, tmp_path, architecture):
    weights = Weights()
    *_, given = architecture(weights)
    there = weightport.convert(
        save_as_haiku(weights, tmp_path / "checkpoint.pickle"), "there.safetensors", *settings(**given)
    )
    dropped = weightport.dropped()
    assert dropped == {name for name in weights if name.endswith(("/counter", "/hidden"))}
    back = numpy.load(weightport.convert(there, "back.npz", "--target", "original"))
    assert_same_tensors(
        {name: torch.from_numpy(array) for name, array in back.items()}, without(weights, dropped)
    )


def test_an_activation_that_haiku_lacks_is_inexact(weightport, tmp_path):
    weights = Weights()
    *_, given = language(weights)
    folder = weightport.convert(
        save_as_haiku(weights, tmp_path / "checkpoint.pickle"), "model/", *settings(**given)
    )
    change_json(folder / "config.json", hidden_act="relu")
    assert "hidden_act" in weightport.inexact(folder, "relu.npz", "--target", "original")
    change_json(folder / "config.json", hidden_act="gelu")
    weightport.convert(folder, "gelu.npz", "--target", "original")
    assert any("GELU" in note for note in weightport.last["notes"])
