"""The source is Meta's own Transformer, which states the rotation as a product of complex numbers."""

import json
import sys
import types

import pytest
from parity import (
    assert_same_tensors,
    from_pretrained,
    hub_model,
    load,
    need,
    randomised,
    save,
    settings,
    torch,
)

transformers = need("transformers")

# A head size of 8: at 4, the permutation would be its own inverse.
TINY = {"dim": 32, "n_layers": 2, "n_heads": 4, "vocab_size": 40, "multiple_of": 8, "norm_eps": 1e-5}
GENERATION = settings(eos_token_id=2, max_position_embeddings=48)
VARIANTS = {
    "plain": {"rope_theta": 10000.0},
    "grouped-queries": {"n_kv_heads": 2, "ffn_dim_multiplier": 1.3, "rope_theta": 500000.0},
    "scaled-rope": {"n_kv_heads": 2, "rope_theta": 500000.0, "use_scaled_rope": True},
}


@pytest.fixture(scope="module")
def metas_model():
    """Builds the model in one process, where fairscale's parallel layers are plain ones."""
    names = ["fairscale", "fairscale.nn", "fairscale.nn.model_parallel"]
    names += [f"{names[-1]}.initialize", f"{names[-1]}.layers"]
    modules = {name: types.ModuleType(name) for name in names}
    *_, initialize, layers = modules.values()
    initialize.get_model_parallel_world_size = lambda: 1
    layers.ColumnParallelLinear = lambda inputs, outputs, bias, **_: torch.nn.Linear(inputs, outputs, bias)
    layers.RowParallelLinear = layers.ColumnParallelLinear
    layers.VocabParallelEmbedding = lambda rows, width, **_: torch.nn.Embedding(rows, width)
    with pytest.MonkeyPatch.context() as patch:
        for name, module in modules.items():
            patch.setitem(sys.modules, name, module)
        llama = need("llama_models.llama3.model")
    return lambda params: llama.Transformer(llama.ModelArgs(**params, max_batch_size=1, max_seq_len=48))


def save_as_released(folder, params, parts):
    for number, part in enumerate(parts):
        save(part, folder / f"consolidated.{number:02}.pth")
    (folder / "params.json").write_text(json.dumps(params))
    return folder


def open_as_released(metas_model, folder):
    model = metas_model(json.loads((folder / "params.json").read_text()))
    model.load_state_dict(load(folder / "consolidated.00.pth"), strict=True)
    return model


@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
def test_a_folder_runs_in_transformers_and_comes_back(
    weightport, tmp_path, metas_model, variant, tied, assert_close
):
    original = randomised(metas_model(TINY | variant))
    if tied:
        original.output.weight.copy_(original.tok_embeddings.weight)
    tokens = torch.randint(40, (1, 48))
    expected = original(tokens, 0)

    folder = weightport.convert(
        save_as_released(tmp_path / "meta", TINY | variant, [original.state_dict()]), "model/", *GENERATION
    )
    model = from_pretrained(transformers.AutoModelForCausalLM, folder)
    assert model.config.tie_word_embeddings == tied
    assert_close(model(tokens).logits, expected, 2e-5)

    back = open_as_released(metas_model, weightport.convert(folder, "back/", "--target", "original"))
    assert_same_tensors(back.state_dict(), original.state_dict())
    assert_close(back(tokens, 0), expected, 0)


@pytest.mark.parametrize("embedding_axis", [1, 0], ids=["llama-2", "llama-3"])
def test_model_parallel_parts_come_back_joined(weightport, tmp_path, metas_model, embedding_axis):
    params = TINY | VARIANTS["grouped-queries"]
    whole = randomised(metas_model(params)).bfloat16().state_dict()

    def share(name, number):
        axis = {"tok_embeddings": embedding_axis, "wo": 1, "w2": 1}.get(name.split(".")[-2], 0)
        return whole[name] if whole[name].ndim == 1 else whole[name].chunk(2, axis)[number].clone()

    parts = [{name: share(name, number) for name in whole} for number in range(2)]
    there = weightport.convert(save_as_released(tmp_path / "meta", params, parts), "model/", *GENERATION)
    assert_same_tensors(load(weightport.convert(there, "back.pth", "--target", "original")), whole)


@pytest.mark.parametrize(
    "changes",
    [
        {"intermediate_size": 50, "num_key_value_heads": 1},
        {
            "intermediate_size": 200,
            "rms_norm_eps": 1e-2,
            "rope_parameters": {"rope_type": "default", "rope_theta": 50.0},
        },
    ],
    ids=["narrow", "wide"],
)
def test_any_transformers_model_runs_in_metas_code(weightport, tmp_path, metas_model, changes, assert_close):
    sizes = {"hidden_size": 36, "num_attention_heads": 6, "num_hidden_layers": 11, "vocab_size": 40}
    model = randomised(transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **changes)))
    model.save_pretrained(tmp_path / "model", max_shard_size="100KB")
    original = open_as_released(metas_model, weightport.convert("model", "meta/", "--target", "original"))
    tokens = torch.randint(40, (1, 48))
    assert_close(original(tokens, 0), model(tokens).logits, 1e-4)


@pytest.mark.hub
def test_real_weights_run_in_metas_code_and_come_back(weightport, metas_model, assert_close):
    real = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    there = weightport.convert(real, "meta/", "--target", "original")
    assert_same_tensors(
        load(weightport.convert(there, "back.safetensors")), load(f"{real}/model.safetensors")
    )

    tokens = torch.randint(49152, (1, 48))
    expected = transformers.LlamaForCausalLM.from_pretrained(real, dtype=torch.float32)(tokens).logits
    assert_close(open_as_released(metas_model, there)(tokens, 0), expected, 1e-3)


@pytest.mark.hub
def test_real_weights_generate_the_same_after_the_way_back(weightport):
    real = hub_model(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
    )
    question = [{"role": "user", "content": "What is the capital of France?"}]

    def answer(folder, tokenizer=None):
        tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer or folder)
        prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")
        tokens = from_pretrained(transformers.AutoModelForCausalLM, folder).generate(
            **prompt, max_new_tokens=100
        )
        return tokenizer.decode(tokens[0, prompt["input_ids"].shape[1] :])

    expected = answer(real)
    assert "Paris" in expected and expected.endswith("<|im_end|>")
    there = weightport.convert(real, "meta/", "--target", "original")
    assert not weightport.warnings()
    assert weightport.asked(there, "back/") == {"eos_token_id", "max_position_embeddings"}
    back = weightport.convert(there, "back/", *settings(eos_token_id=2, max_position_embeddings=8192))
    assert answer(back, tokenizer=real) == expected
    assert answer(weightport.convert(there, "based/", "--base", real)) == expected
