"""Small tokenizers of each kind, trained by the real libraries, and a model to carry them."""

import functools
import io
import json

from parity import need, save, torch

tokenizers = need("tokenizers")
sentencepiece = need("sentencepiece")

TEXTS = [
    "Hello, world! It's 1234567 o'clock, and I'LL say they've 3.14159 or 42nd.",
    "one  two   three          four\tfive \t six  ",
    "lines\r\nand\n\n\nbreaks \n  indented:\r\n\r\n/path/to/file;\n/x",
    "camelCaseWord HTTPServer snake_case x=-1; (a+b)**2 -> $5 #tag @you",
    "naïve café, Ärger über Straße, привет мир",
    "日本語のテキストとカタカナ、中文123字",
    "emoji 🙂🙂 and 👩‍🚀",
    " starts with a space",
    "",
]
MARKS = "नमस्ते दुनिया e\u0301te\u0301 สวัสดี"
# Trained on whole lines, the merges reach over every place where a pattern may cut.
CORPUS = [*TEXTS[:-1], MARKS] * 3 + json.__doc__.splitlines()
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}{{ eos_token }}{% endfor %}"
)
ROWS = 1024

_ENDING = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_WORDS = [f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*"]
_LLAMA3 = [_ENDING, _LEAD + r"\p{L}+", r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n]*"]
_ALTERNATIVES = {
    "llama-bpe": _LLAMA3,
    "dbrx": _LLAMA3,
    "qwen2": [_ENDING, _LEAD + r"\p{L}+", r"\p{N}", r" ?[^\s\p{L}\p{N}]+[\r\n]*"],
    "qwen35": [_ENDING, _LEAD + r"[\p{L}\p{M}]+", r"\p{N}", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"],
    "tekken": [*_WORDS, r"\p{N}", r" ?[^\s\p{L}\p{N}]+[\r\n/]*"],
    "gpt-4o": [*(f"{word}{_ENDING}?" for word in _WORDS), r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n/]*"],
}
SPLITS = {"gpt-2": [], "smollm": []}
SPLITS |= {name: ["|".join([*parts, _SPACES])] for name, parts in _ALTERNATIVES.items()}
# DeepSeek's file has real line breaks in its expression.
SPLITS["deepseek-v3"] = [
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|"""
    "[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
]


def write_json(path, value):
    path.write_text(json.dumps(value))


def carrier(folder, rows=ROWS, **config):
    """A Llama of one block, which takes a tokenizer of any kind."""
    shapes = {f"self_attn.{name}_proj": (8, 8) for name in "qkvo"}
    shapes |= {f"mlp.{name}_proj": (8, 8) for name in ("gate", "up", "down")}
    shapes |= {"input_layernorm": (8,), "post_attention_layernorm": (8,)}
    shapes = {f"layers.0.{name}": shape for name, shape in shapes.items()}
    shapes |= {"embed_tokens": (rows, 8), "norm": (8,)}
    save(
        {f"model.{name}.weight": torch.ones(shape) for name, shape in shapes.items()},
        folder / "model.safetensors",
    )
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    usual = {"model_type": "llama", "vocab_size": rows, "tie_word_embeddings": True}
    write_json(folder / "config.json", usual | sizes | {"bos_token_id": None, "eos_token_id": None} | config)
    return folder


@functools.cache
def _merged_bytes():
    steps = tokenizers.pre_tokenizers
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = steps.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=900, initial_alphabet=steps.ByteLevel.alphabet(), max_token_length=9, show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer.to_str()


def byte_level(pre="qwen2"):
    """Its added tokens are <bos>, <stop>, <|turn|> and <think>, from id 900 on."""
    steps = tokenizers.pre_tokenizers
    tokenizer = tokenizers.Tokenizer.from_str(_merged_bytes())
    first = [steps.Split(tokenizers.Regex(split), "isolated") for split in SPLITS[pre]]
    last = steps.ByteLevel(add_prefix_space=False, use_regex=not first)
    digits = [steps.Digits(individual_digits=True)] if pre == "smollm" else []
    tokenizer.pre_tokenizer = steps.Sequence([*first, *digits, last])
    tokenizer.model.ignore_merges = pre in ("llama-bpe", "tekken")
    tokenizer.add_special_tokens(["<bos>", "<stop>"])
    tokenizer.add_tokens(["<|turn|>", "<think>"])
    return tokenizer


def framed(tokenizer, template):
    names = [name for name in template.split() if name != "$A"]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single=template, special_tokens=[(name, tokenizer.token_to_id(name)) for name in names]
    )
    return tokenizer


def save_tokenizer(folder, tokenizer, **config):
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(folder / "tokenizer_config.json", config)
    return folder


@functools.cache
def pieces(**options):
    """The bytes of a SentencePiece model, by default of Llama 2's kind."""
    usual = {
        "model_type": "bpe",
        "vocab_size": 800,
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "allow_whitespace_only_pieces": True,
    }
    options = {key: list(value) if isinstance(value, tuple) else value for key, value in options.items()}
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS), model_writer=model, num_threads=1, minloglevel=2, **usual | options
    )
    return model.getvalue()


def t5_pieces():
    return pieces(
        model_type="unigram",
        vocab_size=300,
        byte_fallback=False,
        normalization_rule_name="nmt_nfkc",
        remove_extra_whitespaces=True,
        allow_whitespace_only_pieces=False,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
    )


@functools.cache
def _word_pieces(lowercase):
    tokenizer = tokenizers.BertWordPieceTokenizer(lowercase=lowercase)
    tokenizer.train_from_iterator(CORPUS, vocab_size=600, show_progress=False)
    return tokenizer.to_str()


def wordpiece(lowercase=True):
    return framed(tokenizers.Tokenizer.from_str(_word_pieces(lowercase)), "[CLS] $A [SEP]")
