"""Runs GGUF files in llama.cpp's library, from the installation that WEIGHTPORT_LLAMA_CPP names.

The library lives in one worker process, since it aborts on some files and brings its own MKL and OpenMP.
Each function loads its file anew, and raises Failure with llama.cpp's log.
"""

import atexit
import contextlib
import ctypes
import functools
import os
import pickle
import subprocess
import sys
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int32, c_size_t, c_void_p
from pathlib import Path

import numpy as np


class Failure(Exception):
    pass


def installation():
    """Its folder, with bin/ and lib/. Skips the test where there is none."""
    folder = os.environ.get("WEIGHTPORT_LLAMA_CPP")
    if not folder:
        import pytest

        pytest.skip(
            "WEIGHTPORT_LLAMA_CPP does not name an installation of llama.cpp", allow_module_level=True
        )
    return Path(folder)


@functools.cache
def _worker():
    installation()
    pipe = subprocess.PIPE
    variables = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    process = subprocess.Popen([sys.executable, __file__], stdin=pipe, stdout=pipe, env=variables)
    atexit.register(process.communicate)
    return process


def _in_worker(function):
    @functools.wraps(function)
    def call(*arguments, **keywords):
        worker = _worker()
        pickle.dump((function.__name__, arguments, keywords), worker.stdin)
        worker.stdin.flush()
        try:
            result, log = pickle.load(worker.stdout)
        except EOFError:
            _worker.cache_clear()
            raise Failure(f"llama.cpp aborted with status {worker.wait()}: see stderr") from None
        if log is not None:
            raise Failure(log)
        return result

    return call


@_in_worker
def tokenize(path, texts, add_special=True, parse_special=True):
    """A list of ids for each of the texts. The file needs no tensors."""
    with _model(path, vocab_only=True) as model:
        vocab = _llama.model_get_vocab(model)
        return [_tokenize(vocab, text.encode(), add_special, parse_special) for text in texts]


@_in_worker
def vocabulary(path):
    """The size, the special ids, the ids that stop generation, and the chat template."""
    with _model(path, vocab_only=True) as model:
        vocab = _llama.model_get_vocab(model)
        size = _llama.vocab_n_tokens(vocab)
        template = _llama.model_chat_template(model, None)
        return {
            "size": size,
            "bos": _llama.vocab_bos(vocab),
            "eos": _llama.vocab_eos(vocab),
            "stops": {token for token in range(size) if _llama.vocab_is_eog(vocab, token)},
            "chat_template": template and template.decode(),
        }


@_in_worker
def logits(path, tokens, *, lora=None, encoder_tokens=None, context=0):
    """[tokens, vocabulary]. `lora` is an adapter's file. For an encoder-decoder, `tokens` are the decoder's,
    from its start token on. `context` is the context's size where that matters, as it does to LongRoPE."""
    size = max(context, len(tokens), len(encoder_tokens or ()))
    with _model(path) as model, _context(model, size) as state:
        if lora is not None:
            adapter = _made(_llama.adapter_lora_init(model, os.fsencode(lora)), "the adapter")
            _llama.set_adapters_lora(state, (c_void_p * 1)(adapter), 1, (c_float * 1)(1))
        if encoder_tokens is not None:
            _run(_llama.encode, state, encoder_tokens)
        _run(_llama.decode, state, tokens)
        width = _llama.vocab_n_tokens(_llama.model_get_vocab(model))
        return _rows(_llama.get_logits_ith, state, len(tokens), width)


@_in_worker
def generate(path, tokens, count):
    """The `count` most likely tokens after `tokens`, one after the other."""
    with _model(path) as model, _context(model, len(tokens) + count) as state:
        width = _llama.vocab_n_tokens(_llama.model_get_vocab(model))
        made = []
        for _ in range(count):
            _run(_llama.decode, state, made[-1:] or tokens)
            made.append(int(np.ctypeslib.as_array(_llama.get_logits_ith(state, -1), [width]).argmax()))
        return made


@_in_worker
def embedding(path, tokens, *, pooled=True):
    """[width], by the file's pooling and not normalised; [tokens, width] if it has none, or not `pooled`."""
    pooling = {} if pooled else {"pooling_type": 0}
    with _model(path) as model, _context(model, len(tokens), embeddings=True, **pooling) as state:
        _run(_llama.encode if _llama.model_has_encoder(model) else _llama.decode, state, tokens)
        width = _llama.model_n_embd(model)
        if _llama.pooling_type(state) == 0:
            return _rows(_llama.get_embeddings_ith, state, len(tokens), width)
        return _rows(_llama.get_embeddings_seq, state, 1, width)[0]


# The rest runs in the worker. The structures are those of llama.h in build 9222.


def _structure(*groups):
    fields = [(name, kind) for kind, names in groups for name in names.split()]
    return type("Structure", (ctypes.Structure,), {"_fields_": fields})


_ModelParams = _structure(
    (c_void_p, "devices tensor_buft_overrides"),
    (c_int32, "n_gpu_layers split_mode main_gpu"),
    (c_void_p, "tensor_split progress_callback progress_data kv_overrides"),
    (c_bool, "vocab_only use_mmap use_direct_io use_mlock check_tensors use_extra_bufts no_host no_alloc"),
)
_ContextParams = _structure(
    (c_int32, "n_ctx n_batch n_ubatch n_seq_max n_rs_seq n_threads n_threads_batch"),
    (c_int32, "ctx_type rope_scaling_type pooling_type attention_type flash_attn_type"),
    (
        c_float,
        "rope_freq_base rope_freq_scale yarn_ext_factor yarn_attn_factor yarn_beta_fast yarn_beta_slow",
    ),
    (c_int32, "yarn_orig_ctx"),
    (c_float, "defrag_thold"),
    (c_void_p, "cb_eval cb_eval_data"),
    (c_int32, "type_k type_v"),
    (c_void_p, "abort_callback abort_data"),
    (c_bool, "embeddings offload_kqv no_perf op_offload swa_full kv_unified"),
    (c_void_p, "samplers"),
    (c_size_t, "n_samplers"),
)
_Batch = _structure((c_int32, "n_tokens"), (c_void_p, "token embd pos n_seq_id seq_id logits"))
_Logger = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)

# The result, then the arguments.
_SIGNATURES = {
    "log_set": (None, _Logger, c_void_p),
    "backend_init": (None,),
    "model_default_params": (_ModelParams,),
    "model_load_from_file": (c_void_p, c_char_p, _ModelParams),
    "model_free": (None, c_void_p),
    "model_get_vocab": (c_void_p, c_void_p),
    "model_n_embd": (c_int32, c_void_p),
    "model_has_encoder": (c_bool, c_void_p),
    "model_chat_template": (c_char_p, c_void_p, c_char_p),
    "vocab_n_tokens": (c_int32, c_void_p),
    "vocab_bos": (c_int32, c_void_p),
    "vocab_eos": (c_int32, c_void_p),
    "vocab_is_eog": (c_bool, c_void_p, c_int32),
    "tokenize": (c_int32, c_void_p, c_char_p, c_int32, c_void_p, c_int32, c_bool, c_bool),
    "context_default_params": (_ContextParams,),
    "init_from_model": (c_void_p, c_void_p, _ContextParams),
    "free": (None, c_void_p),
    "pooling_type": (c_int32, c_void_p),
    "adapter_lora_init": (c_void_p, c_void_p, c_char_p),
    "set_adapters_lora": (c_int32, c_void_p, c_void_p, c_size_t, c_void_p),
    "encode": (c_int32, c_void_p, _Batch),
    "decode": (c_int32, c_void_p, _Batch),
    "get_logits_ith": (POINTER(c_float), c_void_p, c_int32),
    "get_embeddings_ith": (POINTER(c_float), c_void_p, c_int32),
    "get_embeddings_seq": (POINTER(c_float), c_void_p, c_int32),
}


class _Library:
    @functools.cached_property
    def library(self):
        return ctypes.CDLL(str(installation() / "lib/libllama.so"))

    def __getattr__(self, name):
        function = getattr(self.library, f"llama_{name}")
        function.restype, *function.argtypes = _SIGNATURES[name]
        setattr(self, name, function)
        return function


_llama = _Library()


def _made(pointer, what):
    if not pointer:
        raise Failure(f"llama.cpp did not give {what}")
    return pointer


def _changed(structure, **values):
    for name, value in values.items():
        setattr(structure, name, value)
    return structure


@contextlib.contextmanager
def _model(path, **options):
    params = _changed(_llama.model_default_params(), n_gpu_layers=0, use_extra_bufts=False, **options)
    model = _made(_llama.model_load_from_file(os.fsencode(path), params), f"a model for {path}")
    try:
        yield model
    finally:
        _llama.model_free(model)


@contextlib.contextmanager
def _context(model, size, **options):
    sizes = {"n_ctx": size, "n_batch": size, "n_ubatch": size, "n_threads": 1, "n_threads_batch": 1}
    # An F32 cache and plain attention round nothing.
    exact = {"type_k": 0, "type_v": 0, "flash_attn_type": 0, "op_offload": False}
    params = _changed(_llama.context_default_params(), **sizes, **exact, **options)
    state = _made(_llama.init_from_model(model, params), "a context")
    try:
        yield state
    finally:
        _llama.free(state)


def _tokenize(vocab, text, add_special, parse_special):
    ids = np.empty(4 * len(text) + 16, np.int32)
    count = _llama.tokenize(vocab, text, len(text), ids.ctypes.data, len(ids), add_special, parse_special)
    _made(count >= 0, "tokens")
    return ids[:count].tolist()


def _run(function, state, tokens):
    ids, wanted = np.array(tokens, np.int32), np.ones(len(tokens), np.int8)
    batch = _Batch(n_tokens=len(ids), token=ids.ctypes.data, logits=wanted.ctypes.data)
    _made(function(state, batch) == 0, "a result")


def _rows(getter, state, count, width):
    return np.stack([np.ctypeslib.as_array(_made(getter(state, i), "a row"), [width]) for i in range(count)])


def _serve():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    log = []
    logger = _Logger(lambda _level, text, _data: log.append(text))
    _llama.log_set(logger, None)
    _llama.backend_init()
    while sys.stdin.buffer.peek(1):
        name, arguments, keywords = pickle.load(sys.stdin.buffer)
        log.clear()
        try:
            reply = globals()[name].__wrapped__(*arguments, **keywords), None
        except Exception as error:
            reply = None, f"{error!r}\n{b''.join(log[-25:]).decode(errors='replace')}"
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
