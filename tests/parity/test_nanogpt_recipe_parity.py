"""sdk/examples/nanogpt.json, against transformers' GPT-2 and a forward pass over nanoGPT's checkpoint."""

import json
from pathlib import Path

import pytest
from parity import (
    assert_same_tensors,
    from_pretrained,
    hub_model,
    load,
    need,
    randomised,
    save,
    torch,
    without,
)

transformers = need("transformers")
functional = torch.nn.functional
RECIPE = ("--plugins", Path(__file__).parents[2] / "sdk/examples/nanogpt.json")
# The bundled gpt2 claims the same inputs, and the target tells the two apart.
TO_NANOGPT = (*RECIPE, "--target", "nanogpt")
TOKENS = torch.tensor([[3, 41, 7, 7, 19, 0, 26]])


def nanogpt_logits(checkpoint, tokens, gelu="none"):
    """Uses every tensor once, as a strict load would. `gelu` is nanoGPT's unless a test says otherwise."""
    arguments, left = checkpoint["model_args"], dict(checkpoint["model"])
    assert set(arguments) - {"dropout"} == {"n_layer", "n_head", "n_embd", "block_size", "vocab_size", "bias"}
    width, heads = arguments["n_embd"], arguments["n_head"]

    def take(name, *shape):
        assert left[name].shape == shape, name
        return left.pop(name)

    def bias(name, size):
        return take(f"{name}.bias", size) if arguments["bias"] else None

    def norm(name, x):
        return functional.layer_norm(x, [width], take(f"{name}.weight", width), bias(name, width), 1e-5)

    def linear(name, x, outputs):
        return functional.linear(x, take(f"{name}.weight", outputs, x.shape[-1]), bias(name, outputs))

    embedding = take("transformer.wte.weight", arguments["vocab_size"], width)
    x = embedding[tokens] + take("transformer.wpe.weight", arguments["block_size"], width)[: tokens.shape[1]]
    for block in (f"transformer.h.{n}" for n in range(arguments["n_layer"])):
        qkv = linear(f"{block}.attn.c_attn", norm(f"{block}.ln_1", x), 3 * width)
        mixed = functional.scaled_dot_product_attention(
            *qkv.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4), is_causal=True
        )
        x = x + linear(f"{block}.attn.c_proj", mixed.transpose(1, 2).flatten(2), width)
        hidden = linear(f"{block}.mlp.c_fc", norm(f"{block}.ln_2", x), 4 * width)
        x = x + linear(f"{block}.mlp.c_proj", functional.gelu(hidden, approximate=gelu), width)
    logits = norm("transformer.ln_f", x) @ take("lm_head.weight", *embedding.shape).T
    assert not left
    return logits


def tiny_gpt2(**changes):
    sizes = {"vocab_size": 50, "n_positions": 12, "n_embd": 24, "n_layer": 2, "n_head": 3}
    config = transformers.GPT2Config(**sizes | {"activation_function": "gelu"} | changes)
    return randomised(transformers.GPT2LMHeadModel(config)).eval()


def to_nanogpt(weightport, source, *arguments):
    return torch.load(weightport.convert(source, "ckpt.pt", *TO_NANOGPT, *arguments), weights_only=True)


def to_transformers(weightport, source):
    return weightport.convert(source, "back/", "--target", "transformers", *RECIPE)


@pytest.mark.parametrize("prefixed", [True, False])
def test_gpt2_runs_as_nanogpt_and_comes_back(weightport, tmp_path, assert_close, prefixed):
    model = tiny_gpt2()
    (model if prefixed else model.transformer).save_pretrained(tmp_path / "gpt2")
    assert ("transformer.wte.weight" in load(tmp_path / "gpt2/model.safetensors")) == prefixed
    expected = model(TOKENS).logits
    assert_close(nanogpt_logits(to_nanogpt(weightport, "gpt2"), TOKENS), expected, 1e-4)

    folder = to_transformers(weightport, "ckpt.pt")
    assert_same_tensors(load(folder / "model.safetensors"), without(model.state_dict(), {"lm_head.weight"}))
    assert_close(from_pretrained(transformers.AutoModelForCausalLM, folder)(TOKENS).logits, expected, 1e-6)


def test_a_checkpoint_as_nanogpt_trains_it_runs_in_transformers(weightport, tmp_path, assert_close):
    """Without biases, compiled, and with the optimiser beside it."""
    tensors = {
        name: tensor.T.contiguous() if ".c_" in name else tensor
        for name, tensor in tiny_gpt2().state_dict().items()
        if not name.endswith(".bias")
    }
    sizes = {"n_layer": 2, "n_head": 4, "n_embd": 24, "block_size": 12, "vocab_size": 50}
    checkpoint = {"model": tensors, "model_args": sizes | {"bias": False, "dropout": 0.1}}
    moments = {n: {"exp_avg": torch.zeros(3), "exp_avg_sq": torch.ones(3)} for n in range(4)}
    trained = {
        "model": {f"_orig_mod.{name}": tensor for name, tensor in tensors.items()},
        "optimizer": {"state": moments, "param_groups": [{"lr": 0.1}]},
        "iter_num": 5,
        "best_val_loss": torch.tensor(1.5),
    }
    torch.save(checkpoint | trained, tmp_path / "trained.pt")
    model = from_pretrained(transformers.AutoModelForCausalLM, to_transformers(weightport, "trained.pt"))
    assert_close(model(TOKENS).logits, nanogpt_logits(checkpoint, TOKENS), 1e-4)


def test_what_nanogpt_cannot_know_or_compute_is_refused(weightport, tmp_path):
    tensors = {name: tensor.clone() for name, tensor in tiny_gpt2().state_dict().items()}
    save(tensors, tmp_path / "lone.safetensors")
    assert "--set heads" in weightport.refusal("convert", "lone.safetensors", "ckpt.pt", *TO_NANOGPT)
    assert to_nanogpt(weightport, "lone.safetensors", "--set", "heads=3")["model_args"]["n_head"] == 3

    tensors["lm_head.weight"][0, 0] += 1
    save(tensors, tmp_path / "untied.safetensors")
    assert "'lm_head.weight' differs" in weightport.refusal(
        "convert", "untied.safetensors", "a.pt", *TO_NANOGPT
    )

    tiny_gpt2(scale_attn_by_inverse_layer_idx=True).save_pretrained(tmp_path / "scaled")
    assert "scale_attn_by_inverse_layer_idx" in weightport.refusal("convert", "scaled", "a.pt", *TO_NANOGPT)


def test_the_released_gpt2(weightport, assert_close):
    source = Path(hub_model("openai-community/gpt2"))
    assert "gelu_new" in weightport.refusal("convert", source, "ckpt.pt", *TO_NANOGPT)
    checkpoint = to_nanogpt(weightport, source, "--inexact")
    tokens = torch.tensor([[464, 3139, 286, 4881, 318, 262]])
    expected = transformers.GPT2LMHeadModel.from_pretrained(source).eval()(tokens).logits
    assert_close(nanogpt_logits(checkpoint, tokens, gelu="tanh"), expected, 2e-3)
    assert torch.equal(nanogpt_logits(checkpoint, tokens).argmax(-1), expected.argmax(-1))

    folder = to_transformers(weightport, "ckpt.pt")
    released = load(source / "model.safetensors")
    kept = {f"transformer.{name}": each for name, each in released.items() if not name.endswith(".attn.bias")}
    assert_same_tensors(load(folder / "model.safetensors"), kept)
    assert json.loads((folder / "config.json").read_text())["n_head"] == 12
