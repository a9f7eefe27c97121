"""Gemma, Phi, GPT-2, BERT and T5 in llama.cpp and mlx-lm, and back in transformers."""

import dataclasses

import llama_cpp
import pytest
import sample_tokenizers as samples
from language_models import (
    TEXTS,
    TOKENS,
    check_gguf,
    check_lora,
    check_mlx,
    check_mlx_quantised,
    check_quantised,
    check_way_back,
    gguf_metadata,
    gguf_tensors,
    save_model,
    sentencepiece,
    tokenizers,
    transformers,
)
from parity import (
    assert_same_tensors,
    change_json,
    from_pretrained,
    hub_model,
    load,
    read_json,
    save,
    torch,
    without,
)
from sample_architectures import (
    FLAN,
    FULL,
    LONGROPE,
    MODELS,
    SLIDING,
    T5,
    centre_norms,
    gemmas_tokenizer,
    named,
    save_modules,
    tiny_bert,
    tiny_t5,
    unigram,
)

# ggml looks its GELU up in a table of 16 bits.
WITH_GELU = 8e-3


IN_MLX = {"gemma3", "gemma3-full", "phi3", "phi4-mini"}


def capped(saved):
    """Only transformers' plainest attention applies Gemma 2's cap."""
    saved.model.set_attn_implementation("eager")
    return dataclasses.replace(saved)


def rewrite(folder, change):
    save(change(load(folder / "model.safetensors")), folder / "model.safetensors")


def converted(weightport, folder="model", *arguments):
    return weightport.convert(folder, "model.gguf", "--dtype", "f32", "--force", *arguments)


@pytest.mark.parametrize("name", MODELS)
def test_each_runtime_computes_the_same(weightport, tmp_path, name, assert_close):
    saved = named(tmp_path, name)
    assert saved.logits.isfinite().all()
    path = check_gguf(weightport, capped(saved), assert_close, tolerance=2e-4 if "phi" in name else WITH_GELU)
    assert "does not know" not in weightport.warnings()
    assert ("output.weight" in gguf_tensors(path)) != saved.model.config.tie_word_embeddings
    check_way_back(weightport, path, saved, assert_close, tolerance=1e-4)
    if name in IN_MLX:
        check_mlx(weightport, saved, assert_close)


def test_mlx_has_no_window_in_gemma2(weightport, tmp_path, assert_close):
    check_mlx(
        weightport,
        capped(named(tmp_path, "gemma2", sliding_window=100, query_pre_attn_scalar=20)),
        assert_close,
    )
    assert "sliding_window" in weightport.warnings()


@pytest.mark.parametrize("name", ["gemma3-full", "phi4-mini"])
def test_mlx_quantised(weightport, tmp_path, name):
    check_mlx_quantised(weightport, named(tmp_path, name, intermediate_size=64).folder, 4)


@pytest.mark.parametrize(("name", "blocks"), [("gemma2", 46), ("gemma3", 62)])
def test_the_27b_scales_by_its_width(weightport, tmp_path, name, blocks, assert_close):
    sizes = {"num_hidden_layers": blocks, "hidden_size": 16, "intermediate_size": 8, "head_dim": 8}
    saved = named(tmp_path, name, **sizes, query_pre_attn_scalar=4)
    path = converted(weightport)
    assert_close(llama_cpp.logits(path, TOKENS[:8]), capped(saved).logits[:8], WITH_GELU)
    back = weightport.convert(path, "back/", "--target", "transformers")
    assert read_json(back / "config.json")["query_pre_attn_scalar"] == 4
    assert "query_pre_attn_scalar" in weightport.assumed()
    assert "query_pre_attn_scalar" in weightport.inexact(
        "model", "a.gguf", "--set", "query_pre_attn_scalar=8"
    )


def test_gemma3_as_released_gives_its_text_part(weightport, tmp_path, assert_close):
    """The releases omit every key that has its default."""
    text = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 6, "vocab_size": 416}
    text |= {"sliding_window": 16, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Gemma3Config(text_config=dict(text), vision_config=vision | {"image_size": 32})
    saved = save_model(
        tmp_path / "model", transformers.Gemma3ForConditionalGeneration(config), gemmas_tokenizer
    )
    centre_norms(saved)
    change_json(saved.folder / "config.json", text_config=text | {"model_type": "gemma3_text"})
    check_gguf(weightport, saved, assert_close, tolerance=WITH_GELU)
    assert any("vision_tower" in name for name in weightport.dropped())
    check_mlx(weightport, saved, assert_close)
    assert "final_logit_softcapping" in weightport.inexact(
        "model", "a.gguf", "--set", "final_logit_softcapping=9"
    )
    whole = weightport.convert("model", "whole/", "--target", "transformers", "--set", "sliding_window=8")
    assert "no effect" not in weightport.warnings()
    written = transformers.AutoConfig.from_pretrained(whole)
    assert (written.text_config.sliding_window, written.vision_config.image_size) == (8, 32)
    assert written.text_config.rope_parameters == config.text_config.rope_parameters


def test_gemma4_as_released_keeps_its_unused_keys(weightport, tmp_path, assert_close):
    saved = named(tmp_path, "gemma4-on-device")
    text = without(read_json(saved.folder / "config.json"), {"per_layer_config"}) | {"global_head_dim": 16}
    text |= {"use_bidirectional_attention": "vision"}
    samples.write_json(saved.folder / "config.json", {"model_type": "gemma4", "text_config": text})

    def as_released(tensors):
        for name in ("k_proj", "v_proj", "k_norm"):
            tensors[f"model.layers.3.self_attn.{name}.weight"] = (
                tensors[f"model.layers.0.self_attn.{name}.weight"] * 2
            )
        tensors = {name.replace("model.", "model.language_model.", 1): each for name, each in tensors.items()}
        return tensors | {"model.embed_audio.embedding_projection.weight": torch.ones(2, 2)}

    rewrite(saved.folder, as_released)
    path = check_gguf(weightport, saved, assert_close, tolerance=WITH_GELU)
    assert "blk.3.attn_v.weight" in gguf_tensors(path)
    check_way_back(weightport, path, saved, assert_close, tolerance=1e-4)


def test_phi3_as_released(weightport, tmp_path, assert_close):
    saved = named(tmp_path, "phi4-mini", original_max_position_embeddings=256, max_position_embeddings=2048)
    factors = {key: LONGROPE[key] for key in ("short_factor", "long_factor")}
    config = without(read_json(saved.folder / "config.json"), {"rope_parameters"})
    config |= {"rope_theta": 500.0, "partial_rotary_factor": 0.75, "rope_scaling": factors | {"type": "su"}}
    config |= {"sliding_window": 2047, "auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"}}
    samples.write_json(saved.folder / "config.json", config)
    path = check_gguf(weightport, saved, assert_close)  # with the short factors
    assert "sliding_window" in weightport.warnings()
    assert gguf_metadata(path)["phi3.attention.sliding_window"] == ("UINT32", 2047)


@pytest.mark.parametrize(
    ("name", "tolerance"), [("gemma3-full", WITH_GELU), ("gemma4-on-device", WITH_GELU), ("phi3", 2e-4)]
)
def test_lora(weightport, tmp_path, name, tolerance, assert_close):
    modules = r".*\.(self_attn|mlp)\..*_proj"
    check_lora(weightport, named(tmp_path, name), assert_close, tolerance, target_modules=modules)


def test_gpt2_as_first_released(weightport, tmp_path):
    folder = named(tmp_path, "gpt2").folder
    expected = converted(weightport).read_bytes()
    masks = {"h.0.attn.bias": torch.ones(1, 1, 256, 256).tril(), "h.1.attn.masked_bias": torch.tensor(-1e4)}
    rewrite(
        folder,
        lambda tensors: {name.removeprefix("transformer."): each for name, each in tensors.items()} | masks,
    )
    rewrite(folder, lambda tensors: tensors | {"lm_head.weight": tensors["wte.weight"].clone()})
    assert converted(weightport).read_bytes() == expected
    assert weightport.dropped() == {*masks, "lm_head.weight"}


def states_of(model, tokens=TOKENS):
    return model(input_ids=torch.tensor([tokens])).last_hidden_state[0]


def test_bert_gives_the_same_embeddings(weightport, tmp_path, assert_close):
    saved = tiny_bert(tmp_path)
    states = states_of(saved.model)
    path = converted(weightport)
    assert_close(llama_cpp.embedding(path, TOKENS), states, WITH_GELU)
    assert llama_cpp.tokenize(path, TEXTS) == [saved.encode(text) for text in TEXTS]
    assert not weightport.warnings()
    assert_close(
        llama_cpp.embedding(converted(weightport, "model", "--set", "pooling_mode=cls"), TOKENS),
        states[0],
        WITH_GELU,
    )
    for pooling, expected in [
        ({"pooling_mode": "lasttoken"}, states[-1]),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": False}, states.mean(0)),
        ({"pooling_mode_mean_tokens": False, "pooling_mode_cls_token": True}, states[0]),
    ]:
        save_modules(saved.folder, pooling, "Normalize")
        assert_close(llama_cpp.embedding(converted(weightport), TOKENS), expected, 4e-3)

    back = weightport.convert(path, "back/", "--target", "transformers")
    model, faults = transformers.AutoModel.from_pretrained(
        back, add_pooling_layer=False, output_loading_info=True
    )
    assert not any(faults.values())
    assert_close(states_of(model), states, 1e-5)
    assert_close(llama_cpp.embedding(converted(weightport, back), TOKENS), states[0], WITH_GELU)


def test_bert_as_first_released(weightport, tmp_path):
    saved = tiny_bert(tmp_path, "BertForPreTraining")
    saved.model.bert.save_pretrained(tmp_path / "plain")
    expected = converted(weightport, "plain", "--base", "model").read_bytes()
    old = {
        name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta"): each
        for name, each in saved.model.state_dict().items()
    }
    (saved.folder / "model.safetensors").unlink()
    save(old | {"bert.embeddings.position_ids": torch.arange(256)[None]}, saved.folder / "pytorch_model.bin")
    assert converted(weightport).read_bytes() == expected
    assert {"bert.pooler.dense.bias", "cls.seq_relationship.weight"} < weightport.dropped()


def test_what_llama_cpp_would_not_pool(weightport, tmp_path):
    folder = tiny_bert(tmp_path).folder
    for pooling, more, words in [
        ({"pooling_mode": "mean"}, ["Dense"], "models.Dense"),
        ({"pooling_mode": "max"}, [], '"max"'),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}, [], '["cls","mean"]'),
        ({"pooling_mode": "mean", "include_prompt": False}, [], "include_prompt"),
    ]:
        save_modules(folder, pooling, *more)
        assert words in weightport.inexact("model", "a.gguf")
        (tmp_path / "a.gguf").unlink()
    (folder / "pool/config.json").unlink()
    assert weightport.asked("model", "a.gguf") == {"pooling_mode"}
    for text in ("[", "[[]]", "{}", "[" * 30000 + "]" * 30000):
        (folder / "modules.json").write_text(text)
        assert "modules.json" in weightport.refusal("convert", "model", "a.gguf")


def test_berts_relatives_are_refused(weightport, tmp_path):
    folder = tiny_bert(tmp_path, "BertForSequenceClassification").folder
    assert "'classifier." in weightport.inexact("model", "encoder.gguf")
    for model_class in ("RobertaForMaskedLM", "RobertaModel"):
        tiny_bert(tmp_path, model_class, "roberta")
        assert 'model_type "roberta"' in weightport.refusal("convert", "model", "a.gguf")
    (folder / "config.json").unlink()
    assert "model_type" in weightport.asked("model", "a.gguf")


SOURCE = TOKENS[::-1][:50]


def t5_logits(model):
    return model(input_ids=torch.tensor([SOURCE]), decoder_input_ids=torch.tensor([TOKENS])).logits[0]


@pytest.mark.parametrize(("changes", "has_head"), [({}, False), (FLAN, True), (FLAN, False)])
def test_t5_computes_the_same(weightport, tmp_path, changes, has_head, assert_close):
    saved = tiny_t5(tmp_path, has_head, **changes)
    expected = t5_logits(saved.model)
    path = converted(weightport)
    assert ("d_model" in weightport.warnings()) == (not changes)
    logits = llama_cpp.logits(path, TOKENS, encoder_tokens=SOURCE)
    assert_close(logits if changes else logits / 8, expected, WITH_GELU if changes else 2e-4)
    assert llama_cpp.tokenize(path, TEXTS) == [saved.encode(text) for text in TEXTS]

    back = weightport.convert(path, "back/", "--target", "transformers")
    assert_close(t5_logits(from_pretrained(transformers.AutoModelForSeq2SeqLM, back)), expected, 1e-5)
    assert tokenizers.Tokenizer.from_file(str(back / "tokenizer.json")).encode(TEXTS[0]).ids == saved.encode(
        TEXTS[0]
    )


@pytest.mark.parametrize("changes", [{}, FLAN])
def test_t5_as_transformers_4_saved_it(weightport, tmp_path, changes):
    saved = tiny_t5(tmp_path, bool(changes), **changes)
    expected = converted(weightport).read_bytes()
    same = weightport.convert("model", "same/", "--target", "transformers")
    assert_same_tensors(load(same / "model.safetensors"), load(saved.folder / "model.safetensors"))
    samples.write_json(saved.folder / "config.json", T5 | changes | {"model_type": "t5"})
    tensors = {name: each.clone() for name, each in saved.model.state_dict().items()}
    for lacking in ({}, {"shared.weight", "encoder.embed_tokens.weight"}):
        save(without(tensors, lacking), saved.folder / "model.safetensors")
        assert converted(weightport).read_bytes() == expected
    tensors["encoder.embed_tokens.weight"] += 1
    save(tensors, saved.folder / "model.safetensors")
    assert "'encoder.embed_tokens.weight' differs" in weightport.refusal("convert", "model", "a.gguf")


WIDE = {"hidden_size": 256, "intermediate_size": 256}


@pytest.mark.parametrize(
    "make",
    [
        lambda path: named(path, "phi3", **WIDE, num_hidden_layers=5),
        lambda path: named(path, "gpt2", hidden_size=256),
        lambda path: named(path, "gemma4-on-device", **WIDE),
        lambda path: named(path, "gemma4-on-device", tie_word_embeddings=False),
        lambda path: tiny_t5(path, tokenizer=sentencepiece, d_model=256, d_ff=256),
        tiny_bert,
    ],
    ids=["phi3", "gpt2", "gemma4", "gemma4-untied", "t5", "bert"],
)
def test_the_mixes_are_llama_quantizes(weightport, tmp_path, make):
    check_quantised(weightport, make(tmp_path).folder, ["q4_k_s", "q5_k_m"])


# Each key, a value, and whether --inexact overrides the refusal.
REFUSED = {
    "gemma2": [
        ("query_pre_attn_scalar", 16, True),
        ("attn_logit_softcapping", None, True),
        ("final_logit_softcapping", -1, False),
        ("hidden_activation", "gelu", True),
        ("layer_types", [FULL, SLIDING], True),
        ("layer_types", [FULL], False),
        ("use_bidirectional_attention", True, True),
        ("model_type", "gemma", False),
    ],
    "gemma3-untied": [
        ("layer_types", [FULL, SLIDING], True),
        ("attn_logit_softcapping", 50.0, True),
        ("use_bidirectional_attention", True, True),
        ("rope_scaling", {"rope_type": "yarn", "factor": 2.0}, True),
        ("model_type", "gemma3n_text", False),
    ],
    "gemma4-on-device": [
        ("enable_moe_block", True, False),
        ("use_bidirectional_attention", "all", True),
        ("attention_k_eq_v", True, False),
        ("use_double_wide_mlp", False, False),
        ("num_kv_shared_layers", 5, False),
        ("per_layer_config", {"0": {"sliding_window": 4}}, False),
        ("hidden_size_per_layer_input", 0, False),
    ],
    "phi3": [
        ("hidden_act", "gelu", True),
        ("auto_map", {"AutoModelForCausalLM": "mine.Model"}, True),
        ("model_type", "phi3small", False),
    ],
    "gpt2": [
        ("activation_function", "relu", True),
        ("scale_attn_weights", False, True),
        ("scale_attn_by_inverse_layer_idx", True, True),
        ("n_head", 5, False),
    ],
    "bert": [
        ("hidden_act", "relu", True),
        ("is_decoder", True, True),
        ("position_embedding_type", "relative_key", True),
        ("model_type", "electra", False),
    ],
    "t5": [
        ("relative_attention_max_distance", 64, True),
        ("dense_act_fn", "silu", True),
        ("is_gated_act", True, False),
        ("model_type", "umt5", False),
        ("model_type", "mt5", False),
    ],
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals_name_the_key(weightport, tmp_path, name):
    saved = named(tmp_path, name) if name in MODELS else {"bert": tiny_bert, "t5": tiny_t5}[name](tmp_path)
    config = read_json(saved.folder / "config.json")
    for key, value, is_inexact in REFUSED[name]:
        samples.write_json(saved.folder / "config.json", config | {key: value})
        words = weightport.refusal("convert", "model", "a.gguf")
        assert (value if key == "model_type" else key) in words
        assert ("--inexact" in words) == is_inexact, words


def test_what_only_the_tensors_show(weightport, tmp_path):
    named(tmp_path, "gemma2", tie_word_embeddings=False)
    assert "'lm_head.weight'" in weightport.refusal("convert", "model", "a.gguf")
    kinds = [SLIDING, FULL, SLIDING, SLIDING, FULL]
    named(tmp_path, "gemma4-on-device", layer_types=kinds)
    assert "num_kv_shared_layers" in weightport.refusal("convert", "model", "a.gguf")
    save_model(tmp_path / "encoder", transformers.T5EncoderModel(transformers.T5Config(**T5)), unigram)
    assert "T5EncoderModel" in weightport.refusal("convert", "encoder", "a.gguf")


@pytest.mark.hub
def test_gpt2_continues_a_prompt_as_in_transformers(weightport):
    folder = hub_model("openai-community/gpt2", "tokenizer.json", "tokenizer_config.json")
    path = weightport.convert(folder, "gpt2.gguf")
    text = "The capital of France is Paris, and the capital of Italy is"
    prompt = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json").encode(text).ids
    assert llama_cpp.tokenize(path, [text]) == [prompt]
    made = llama_cpp.generate(path, prompt, 12)
    logits = transformers.GPT2LMHeadModel.from_pretrained(folder)(torch.tensor([prompt + made])).logits[0]
    assert logits.argmax(-1)[len(prompt) - 1 : -1].tolist() == made


@pytest.mark.hub
def test_minilm_gives_the_same_embedding(weightport, assert_close):
    files = ("tokenizer.json", "tokenizer_config.json", "modules.json", "1_Pooling/config.json")
    folder = hub_model("sentence-transformers/all-MiniLM-L6-v2", *files)
    path = converted(weightport, folder)
    assert not weightport.warnings()
    text = "A naïve man's café isn't open at 12 o'clock."
    tokens = transformers.AutoTokenizer.from_pretrained(folder).encode(text)
    assert llama_cpp.tokenize(path, [text]) == [tokens]
    expected = states_of(transformers.AutoModel.from_pretrained(folder), tokens).mean(0)
    assert_close(llama_cpp.embedding(path, tokens), expected, 2e-3)
