"""Tiny language models, and the checks that every architecture must pass."""

import functools
import io
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import llama_cpp
from parity import from_pretrained, need, randomised, torch

np = need("numpy")
gguf = need("gguf")
tokenizers = need("tokenizers")
transformers = need("transformers")
transformers.logging.disable_progress_bar()

# More rows than the tokenizers have tokens, as in most releases.
SIZES = {
    "vocab_size": 416,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-2,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}
TOKENS = [(7 * i * i + 3 * i + 5) % 400 for i in range(80)]
TEXTS = [
    "Hello, world! It's 12345 o'clock.",
    "  two spaces,\ta tab\r\n\n\nand breaks  ",
    "naïve café, 日本語 and 🙂",
    "def f(x):\n    return x**2  # I'LL see",
    "",
]
TEMPLATE = "{% for message in messages %}[{{ message.role }}] {{ message.content }}\n{% endfor %}"
QWEN2_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
SPECIAL = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
CORPUS = [*TEXTS[:-1], *json.__doc__.splitlines()]


@functools.cache
def _trained_on_bytes():
    steps = tokenizers.pre_tokenizers
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    split = steps.Split(tokenizers.Regex(QWEN2_WORDS), "isolated")
    tokenizer.pre_tokenizer = steps.Sequence(
        [split, steps.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=list(SPECIAL.values()),
        initial_alphabet=steps.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


@functools.cache
def _trained_pieces():
    model = io.BytesIO()
    need("sentencepiece").SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        model_type="bpe",
        vocab_size=400,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


def byte_level(folder):
    """Writes a tokenizer, and returns the function from a text to its ids."""
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(SPECIAL | settings))
    _trained_on_bytes().save(str(folder / "tokenizer.json"))
    return lambda text: _trained_on_bytes().encode(text).ids


def sentencepiece(folder):
    """The same, with Llama 2's kind."""
    settings = {"tokenizer_class": "LlamaTokenizer", "chat_template": TEMPLATE, "add_bos_token": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(SPECIAL | settings))
    (folder / "tokenizer.model").write_bytes(_trained_pieces())
    pieces = need("sentencepiece").SentencePieceProcessor(model_proto=_trained_pieces())
    return lambda text: pieces.encode(text, add_bos=True)


@dataclass
class Saved:
    folder: Path
    model: object
    encode: object

    @functools.cached_property
    def logits(self):
        return logits_of(self.model)


def logits_of(model):
    return model(input_ids=torch.tensor([TOKENS])).logits[0].float()


def save_model(folder, model, tokenizer=byte_level, dtype=torch.float32, **how):
    """Gives `model` random weights that `dtype` holds exactly, and saves it with a tokenizer."""
    with torch.no_grad():
        randomised(model)
        for parameter in model.parameters():
            # Scaled by the size of a whole matrix, a stack of experts would have little say.
            if parameter.ndim == 3:
                parameter.normal_(std=parameter.shape[-1] ** -0.5)
            parameter.copy_(parameter.to(dtype))
        state = {name: tensor.to(dtype) for name, tensor in model.state_dict().items()}
    model.save_pretrained(folder, state_dict=None if dtype == torch.float32 else state, **how)
    return Saved(folder, model, tokenizer(folder))


def tiny(folder, model_type, tokenizer=byte_level, dtype=torch.float32, **changes):
    config = transformers.AutoConfig.for_model(model_type, **json.loads(json.dumps(SIZES | changes)))
    return save_model(folder, transformers.AutoModelForCausalLM.from_config(config), tokenizer, dtype)


def gguf_tensors(path):
    return {
        each.name: (each.tensor_type.name, each.shape.tolist()[::-1], each.data.tobytes())
        for each in gguf.GGUFReader(path).tensors
    }


def gguf_metadata(path):
    """Each key's type and value."""
    fields = gguf.GGUFReader(path).fields
    return {key: (field.types[-1].name, field.contents()) for key, field in fields.items()}


def check_gguf(weightport, saved, assert_close, *arguments, tolerance=2e-4, context=0):
    """llama.cpp gives the model's logits and its tokenizer's ids. Returns the file."""
    path = weightport.convert(saved.folder, "model.gguf", "--dtype", "f32", "--force", *arguments)
    assert_close(llama_cpp.logits(path, TOKENS, context=context), saved.logits, tolerance)
    assert llama_cpp.tokenize(path, TEXTS) == [saved.encode(text) for text in TEXTS]
    return path


def check_way_back(weightport, path, saved, assert_close, *arguments, tolerance=1e-5):
    """transformers finds nothing missing, and gives the same logits and ids. Returns the folder."""
    folder = weightport.convert(path, "back/", "--target", "transformers", "--force", *arguments)
    model = from_pretrained(transformers.AutoModelForCausalLM, folder)
    assert_close(logits_of(model), saved.logits, tolerance)
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert [tokenizer.encode(text).ids for text in TEXTS] == [saved.encode(text) for text in TEXTS]
    return folder


def llama_quantize(source, output, name):
    program = llama_cpp.installation() / "bin/llama-quantize"
    subprocess.run([program, source, output, name, "1"], check=True, capture_output=True, timeout=120)
    return output


def check_quantised(weightport, folder, names):
    """Each of these types of --quantize equals llama-quantize's, from an F32 file."""
    plain = weightport.convert(folder, "f32.gguf", "--dtype", "f32", "--force")
    for name in names:
        theirs = llama_quantize(plain, plain.with_name("theirs.gguf"), name)
        ours = weightport.convert(folder, "ours.gguf", "--quantize", name, "--force")
        actual, expected = gguf_tensors(ours), gguf_tensors(theirs)
        assert {key: each[:2] for key, each in actual.items()} == {
            key: each[:2] for key, each in expected.items()
        }
        assert [key for key in expected if actual[key] != expected[key]] == [], name
        assert gguf_metadata(ours)["general.file_type"] == gguf_metadata(theirs)["general.file_type"]
    return ours


def mlx_logits(folder):
    mx = need("mlx.core")
    model, _ = need("mlx_lm.utils").load_model(folder, strict=True)
    return np.array(model(mx.array([TOKENS]))[0].astype(mx.float32))


def check_mlx(weightport, saved, assert_close, *arguments, tolerance=2e-4):
    """mlx-lm loads the folder strictly, and gives the model's logits. Returns the folder."""
    folder = weightport.convert(saved.folder, "mlx/", "--target", "mlx", "--force", *arguments)
    assert_close(mlx_logits(folder), saved.logits, tolerance)
    return folder


def check_mlx_quantised(weightport, folder, bits):
    """The tensors are those that mlx-lm makes of the plain folder, and it runs them."""
    mx, utils = need("mlx.core"), need("mlx_lm.utils")
    model, config = utils.load_model(weightport.convert(folder, "plain/", "--target", "mlx", "--force"))
    model, _ = utils.quantize_model(model, config, 64, bits)
    expected = dict(need("mlx.utils").tree_flatten(model.parameters()))
    ours = weightport.convert(folder, "small/", "--target", "mlx", "--quantize", f"q{bits}", "--force")
    actual = mx.load(str(ours / "model.safetensors"))
    assert {key: each.dtype for key, each in actual.items()} == {
        key: each.dtype for key, each in expected.items()
    }
    assert [key for key in expected if not mx.array_equal(actual[key], expected[key])] == []
    assert np.array_equal(mlx_logits(ours), np.array(model(mx.array([TOKENS]))[0].astype(mx.float32)))
    return ours


def save_lora(saved, folder, **settings):
    """Saves a random adapter, and returns the adapted model's logits. The model is changed for good."""
    peft = need("peft")
    adapted = peft.get_peft_model(saved.model, peft.LoraConfig(**{"r": 4, "lora_alpha": 6} | settings))
    for name, parameter in adapted.named_parameters():
        if "lora_" in name:
            parameter.normal_(std=0.1)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return logits_of(adapted.eval())


def check_lora(weightport, saved, assert_close, tolerance=2e-4, **settings):
    """llama.cpp gives PEFT's logits with our adapter on our model."""
    plain = saved.logits
    expected = save_lora(saved, weightport.folder / "adapter", **settings)
    assert (expected - plain).abs().max() > 100 * tolerance
    model = weightport.convert(saved.folder, "base.gguf", "--dtype", "f32", "--force")
    adapter = weightport.convert("adapter", "adapter.gguf", "--base", saved.folder, "--force")
    assert_close(llama_cpp.logits(model, TOKENS, lora=adapter), expected, tolerance)
    return adapter
