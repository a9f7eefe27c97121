"""Tiny models of Gemma, Phi, GPT-2, BERT and T5, whose settings are not the defaults."""

import json

import sample_tokenizers as samples
from language_models import SIZES, save_model, sentencepiece, tiny, transformers
from parity import read_json, torch, without

SLIDING, FULL = "sliding_attention", "full_attention"


def gemmas_tokenizer(folder):
    (folder / "tokenizer.model").write_bytes(
        samples.pieces(vocab_size=400, add_dummy_prefix=False, user_defined_symbols=("\n",))
    )
    names = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<unk>", "mask_token": "<unk>"}
    tokenizer = transformers.GemmaTokenizer.from_pretrained(folder, add_bos_token=True, **names)
    tokenizer.save_pretrained(folder)
    return tokenizer.encode


def wordpiece(folder):
    tokenizer = samples.wordpiece()
    samples.save_tokenizer(folder, tokenizer)
    return lambda text: tokenizer.encode(text).ids


def unigram(folder):
    (folder / "spiece.model").write_bytes(samples.t5_pieces())
    samples.write_json(folder / "tokenizer_config.json", {"extra_ids": 100})
    return transformers.T5Tokenizer.from_pretrained(folder).encode


def two_ropes(**full):
    local = {"rope_type": "default", "rope_theta": 70.0}
    return {"rope_parameters": {SLIDING: local, FULL: {"rope_theta": 900.0} | full}}


GEMMA = {"head_dim": 32, "sliding_window": 16, "tokenizer": gemmas_tokenizer}
GEMMA2 = GEMMA | {
    "query_pre_attn_scalar": 32,
    "attn_logit_softcapping": 3.0,
    "final_logit_softcapping": 5.0,
    "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
}
GEMMA3 = GEMMA | two_ropes(rope_type="linear", factor=4.0) | {"query_pre_attn_scalar": 32}
GEMMA4 = GEMMA | two_ropes(rope_type="proportional", partial_rotary_factor=0.25)
GEMMA4 |= {"head_dim": 8, "global_head_dim": 16, "hidden_size_per_layer_input": 0}
ON_DEVICE = {
    "num_hidden_layers": 5,
    "layer_types": [SLIDING, SLIDING, FULL, SLIDING, FULL],
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": SIZES["vocab_size"],
    "final_logit_softcapping": 5.0,
}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 500.0,
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
    "long_factor": [1.0, 1.5, 2.0, 3.0, 4.0, 6.0],
}
GPT2 = {"n_inner": 96, "layer_norm_epsilon": 1e-2}
MODELS = {
    "gemma2": ("gemma2", GEMMA2),
    "gemma2-linear": ("gemma2", GEMMA2 | {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}),
    "gemma3": ("gemma3_text", GEMMA3 | {"num_hidden_layers": 6}),
    "gemma3-untied": (
        "gemma3_text",
        GEMMA3
        | {"layer_types": [SLIDING, FULL], "tie_word_embeddings": False, "final_logit_softcapping": 5.0},
    ),
    "gemma3-full": ("gemma3_text", GEMMA3 | {"layer_types": [FULL, FULL]}),
    "gemma4-on-device": ("gemma4_text", GEMMA4 | ON_DEVICE),
    "gemma4-k-is-v": ("gemma4_text", GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}),
    "gemma4-factor": (
        "gemma4_text",
        GEMMA4
        | two_ropes(rope_type="proportional", factor=4.0)
        | {"per_layer_config": {"1": {"num_key_value_heads": 4}}, "tie_word_embeddings": False},
    ),
    "phi3": ("phi3", {"num_key_value_heads": 4, "tokenizer": sentencepiece}),
    "phi4-mini": (
        "phi3",
        {"rope_parameters": LONGROPE, "original_max_position_embeddings": 64, "tie_word_embeddings": True},
    ),
    "gpt2": ("gpt2", GPT2),
    "gpt2-untied": (
        "gpt2",
        GPT2 | {"tie_word_embeddings": False, "activation_function": "gelu_pytorch_tanh"},
    ),
}


def centre_norms(saved):
    """Gemma 2 and 3 add 1 to them, and twice the usual gain would magnify the GELU's error."""
    for name, parameter in saved.model.named_parameters():
        if name.endswith("norm.weight"):
            parameter -= 1
    saved.model.save_pretrained(saved.folder)


def named(tmp_path, name, **changes):
    model_type, settings = MODELS[name]
    saved = tiny(tmp_path / "model", model_type, **settings | changes)
    if model_type in ("gemma2", "gemma3_text"):
        centre_norms(saved)
    if model_type == "gpt2":
        config = without(read_json(saved.folder / "config.json"), {*SIZES} - {"vocab_size"})
        samples.write_json(saved.folder / "config.json", config)
    return saved


def tiny_bert(tmp_path, model_class="BertModel", model_type="bert"):
    sizes = without(SIZES, {"num_key_value_heads", "rms_norm_eps"}) | {"vocab_size": 640, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(model_type, **sizes, layer_norm_eps=1e-2, type_vocab_size=3)
    return save_model(tmp_path / "model", getattr(transformers, model_class)(config), wordpiece)


def save_modules(folder, pooling, *more):
    kinds = [("", "Transformer"), ("pool", "Pooling"), *((kind, kind) for kind in more)]
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in kinds]
    (folder / "modules.json").write_text(json.dumps(modules), encoding="utf-8-sig")
    (folder / "pool").mkdir(exist_ok=True)
    samples.write_json(folder / "pool/config.json", pooling)


T5 = {"vocab_size": 416, "d_model": 64, "d_kv": 8, "d_ff": 96, "num_heads": 3, "num_layers": 3}
T5 |= {"num_decoder_layers": 2, "relative_attention_num_buckets": 12, "layer_norm_epsilon": 1e-2}
FLAN = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}


def tiny_t5(tmp_path, has_head=False, tokenizer=unigram, **changes):
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**T5 | changes))
    if has_head:
        model.lm_head.weight = torch.nn.Parameter(model.shared.weight.clone())
    saved = save_model(tmp_path / "model", model, tokenizer)
    # T5 keeps the attention's scale in its queries.
    for name, parameter in model.named_parameters():
        if name.endswith(".q.weight"):
            parameter /= 4
    model.save_pretrained(saved.folder)
    return saved
