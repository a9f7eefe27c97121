"""The Python package with PyTorch, JAX and NumPy: files into their tensors, and state dicts in memory."""

import json
import os
import pickle
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import weightport
from weightport import Failure

torch = pytest.importorskip("torch")

KEY = "encoder.layer.1.attention.attention.key.weight"
QKV = "blocks.1.attn.qkv.weight"
DTYPES = [
    "float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "complex64", "bool",
    "int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8",
    "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu",
]  # fmt: skip


@pytest.fixture
def state(arrays):
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


@pytest.fixture
def moge(state):
    others = {
        "head.projects.0.weight": torch.randn(8, 64, 1, 1),
        "image_mean": torch.randn(1, 3, 1, 1),
        "image_std": torch.randn(1, 3, 1, 1),
    }
    return {f"backbone.{name}": tensor for name, tensor in state.items()} | others


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def storage_of(tensor):
    return tensor.untyped_storage().data_ptr()


@pytest.mark.parametrize("framework", ["torch", "numpy"])
def test_every_dtype_and_odd_shape_keeps_its_bytes(framework):
    pytest.importorskip("ml_dtypes")
    values = torch.arange(6.0).reshape(2, 3)
    saved = {name: values.to(getattr(torch, name)) for name in DTYPES}
    saved |= {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3), "transposed": values.T}
    torch.save(saved, "all.pth")
    for source in ("all.pth", saved):
        weights = weightport.load(source, target="as-is", framework=framework)
        assert weights.keys() == saved.keys()
        for name, expected in saved.items():
            actual = weights[name]
            assert str(actual.dtype).removeprefix("torch.") == str(expected.dtype).removeprefix("torch.")
            assert actual.shape == expected.shape
            assert actual.tolist() == expected.tolist()


def test_jax_gets_its_own_arrays_and_never_narrowed_values(sample, arrays):
    jax = pytest.importorskip("jax")
    key = weightport.load(sample, target="transformers", dtype="bf16", framework="jax")[KEY]
    assert isinstance(key, jax.Array)
    np.testing.assert_array_equal(key, np.split(arrays[QKV], 3)[1].astype(jax.numpy.bfloat16), strict=True)

    tree = {name: jax.numpy.asarray(array) for name, array in arrays.items()}
    key = weightport.load({"params": tree}, target="transformers")[KEY]
    assert isinstance(key, jax.Array)
    np.testing.assert_array_equal(key, np.split(arrays[QKV], 3)[1])

    wide = weightport.load(
        {"small": np.array([7]), "large": np.array([1 << 40])}, target="as-is", framework="jax"
    )
    assert wide["small"].tolist() == [7]
    with pytest.raises(weightport.Error, match=r"'large'.*jax_enable_x64"):
        wide["large"]


def test_a_dtype_may_be_a_frameworks_own(sample):
    jax = pytest.importorskip("jax")
    spellings = {
        torch.float16: [torch.half, np.float16, np.dtype("float16"), jax.numpy.float16, "float16", "F16"],
        torch.bfloat16: [torch.bfloat16, jax.numpy.bfloat16, "bfloat16"],
    }
    for expected, dtypes in spellings.items():
        for dtype in dtypes:
            assert weightport.load(sample, target="transformers", dtype=dtype)[KEY].dtype == expected
    for dtype in (torch.int8, torch.float64, float):
        with pytest.raises(weightport.Error, match="f16, bf16 or f32"):
            weightport.load(sample, dtype=dtype)


@pytest.mark.parametrize("dtype", [None, torch.float16])
def test_tensors_go_to_the_device_that_is_named(sample, state, dtype):
    for source in (sample, state):
        weights = weightport.load(source, target="transformers", dtype=dtype, device="meta")
        assert {tensor.device.type for tensor in weights.values()} == {"meta"}
        assert weights.get_slice(KEY)[:3].is_meta


def test_a_device_that_is_not_there_is_refused_at_once(sample):
    jax = pytest.importorskip("jax")
    key = weightport.load(sample, target="transformers", framework="jax", device="cpu:0")[KEY]
    assert key.committed and key.devices() == {jax.devices("cpu")[0]}
    with pytest.raises(weightport.Error, match="NumPy has no device"):
        weightport.load(sample, framework="numpy", device="cuda")
    with pytest.raises(RuntimeError, match="abacus"):
        weightport.load(sample, device="abacus")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_data_loaders_workers_read_rows(sample, state):
    rows = weightport.load(sample, target="transformers").get_slice(KEY)
    loader = torch.utils.data.DataLoader(
        pickle.loads(pickle.dumps(rows)), batch_size=8, sampler=range(64), num_workers=2, timeout=120
    )
    assert_same(torch.cat(list(loader)), state[QKV].chunk(3)[1])


def test_a_moge_state_dict_is_remapped_as_views_with_no_file(moge):
    weights = weightport.load(
        {"model": moge, "model_config": {"encoder": "dinov2_vits14", "remap_output": "exp"}}
    )
    assert weights.plan["target"] == "comfyui"
    assert {storage_of(tensor) for tensor in weights.values()} == set(map(storage_of, moge.values()))
    assert_same(weights[f"backbone.{KEY}"], moge[f"backbone.{QKV}"].chunk(3)[1])
    assert weights["head.projects.0.weight"] is moge["head.projects.0.weight"]
    assert_same(dict(weightport.load(weights, target="original")), moge)
    assert os.listdir() == []


def test_tensors_stay_on_their_device_and_are_not_fetched(state):
    # A meta tensor has no values, so any copy to the CPU would raise.
    on_device = {name: tensor.to("meta") for name, tensor in state.items() if name != "mask_token"}
    weights = weightport.load(on_device, target="transformers")
    assert "embeddings.mask_token" in weights
    assert {tensor.device.type for tensor in weights.values()} == {"meta"}


@pytest.mark.parametrize("dtype", [None, "f16"])
@pytest.mark.parametrize("target", ["refiners", "transformers"])
def test_a_state_dict_gives_what_its_file_gives(state, target, dtype):
    state[QKV] = state[QKV].T.contiguous().T
    state["norm.weight"] = torch.nn.Parameter(state["norm.weight"])
    wrapped = {"epoch": 3, "state_dict": {f"module.{name}": tensor for name, tensor in state.items()}}
    torch.save(wrapped, "saved.pth")
    expected = dict(weightport.load("saved.pth", target=target, dtype=dtype))
    assert_same(dict(weightport.load(wrapped, target=target, dtype=dtype)), expected)

    report = weightport.convert(wrapped, "out.pth", target=target, dtype=dtype)
    assert [item["name"] for item in report["left_out"]] == ["epoch"]
    assert_same(torch.load("out.pth"), expected)


@pytest.mark.parametrize("wrapper", ["", "module."])
def test_a_prefix_gives_views_of_its_own_tensors(state, wrapper):
    # The outer model has tensors with the very names that the inner one's get.
    outer = {name: -tensor for name, tensor in state.items()}
    both = outer | {f"inner.{name}": tensor for name, tensor in state.items()}
    both = {wrapper + name: tensor for name, tensor in both.items()}
    key = weightport.load(both, prefix="inner.", target="transformers")[KEY]
    assert_same(key, state[QKV].chunk(3)[1])
    assert storage_of(key) == storage_of(state[QKV])


def test_state_dicts_that_cannot_be_read_are_refused(state):
    endless = {}
    endless["self"] = endless
    two = {"teacher": state, "student": {name: -tensor for name, tensor in state.items()}}
    for source, kind in [
        (two, Failure.AMBIGUOUS),
        ({"a.b": torch.ones(1), "a": {"b": torch.ones(1)}}, Failure.AMBIGUOUS),
        ({"epoch": 3}, Failure.UNSUPPORTED),
        ({"sparse": torch.eye(2).to_sparse()}, Failure.UNSUPPORTED),
        (endless, Failure.LIMIT),
    ]:
        with pytest.raises(weightport.Error) as caught:
            weightport.load(source, target="as-is")
        assert caught.value.kind == kind
    assert_same(dict(weightport.load(two, select="student", target="as-is")), two["student"])


@pytest.mark.parametrize("select", [None, "params", "a.b"])
def test_a_tree_gives_the_same_weights_in_memory_as_in_a_file(select):
    names = ("params", "batch_stats", "a.b", "inner")
    tree = {name: {f"of_{name}": np.zeros(2, np.float32)} for name in names}
    tree = {"a": {"b": tree.pop("inner")}} | tree
    with open("tree.pkl", "wb") as file:
        pickle.dump(tree, file)
    in_memory, in_file = (weightport.load(src, select=select, target="as-is") for src in (tree, "tree.pkl"))
    assert list(in_memory) == list(in_file)


def test_a_checkpoint_in_memory_is_reported_as_its_file_is():
    model = torch.nn.BatchNorm1d(2)
    saved = {
        "model": {"norm": model, "$tensor": torch.ones(1), 3: [torch.ones(2), None], "note": "text"},
        "optimizer": {"state": [torch.ones(2), torch.eye(2).to_sparse()]},
        "dims": {"heads": 6, "rates": [0.5, -1, True], "best": float("inf"), "seed": 1 << 70},
        "device": torch.device("cpu"),
    }
    torch.save(saved, "saved.pth")
    in_memory, in_file = weightport.inspect(saved), weightport.inspect("saved.pth")
    for field in ("tensors", "found_under", "left_out", "values"):
        assert in_memory[field] == in_file[field]

    weightport.convert(model.state_dict(), "out.pth", target="as-is")
    assert torch.load("out.pth")._metadata == model.state_dict()._metadata


def test_a_flax_module_named_model_is_no_wrapper():
    tree = {"params": {"model": {"kernel": np.ones(2)}, "lm_head": {"kernel": np.ones(2)}}}
    assert list(weightport.load(tree, target="as-is")) == ["model/kernel", "lm_head/kernel"]


def test_a_tensor_whose_attributes_would_be_lost_is_refused():
    weight, scale = torch.ones(2), torch.ones(1)
    weight.quant_state = types.SimpleNamespace(absmax=scale, of=weight)
    with pytest.raises(weightport.Error, match="'weight' holds other tensors"):
        weightport.load({"weight": weight}, target="as-is")
    assert weightport.load({"weight": weight, "scale": scale}, target="as-is")["weight"] is weight


def test_wrappers_inside_names_still_give_views(state):
    compiled = {name.replace(".attn.", "._orig_mod.attn."): tensor for name, tensor in state.items()}
    key = weightport.load(compiled, target="transformers")[KEY]
    assert_same(key, state[QKV].chunk(3)[1])
    assert storage_of(key) == storage_of(state[QKV])


def test_a_plan_that_reads_a_second_input_or_shares_steps_gives_the_hosts_values():
    state = {"w": torch.arange(6.0).view(2, 3)}
    Path("base").mkdir()
    torch.save({"w": -state["w"]}, "base/model.pth")
    own, of_base = {"op": "source", "name": "w"}, {"op": "source", "input": "base", "name": "w"}
    values = {
        "joined": {"op": "concat", "inputs": [own, of_base], "axis": 0},
        "turned": {"op": "shared", "index": 0},
    }
    plan = {
        "version": 2,
        "target": "as-is",
        "shared": [{"op": "permute", "of": own, "axes": [1, 0]}],
        "tensors": [{"name": name, "value": value} for name, value in values.items()],
    }
    Path("plan.json").write_text(json.dumps(plan))
    weights = weightport.load(state, plan="plan.json", base="base")
    assert_same(dict(weights), {"joined": torch.cat([state["w"], -state["w"]]), "turned": state["w"].T})


@pytest.mark.parametrize(
    "step",
    [
        {"op": "shared", "index": 0},
        {"op": "later", "of": {"op": "source", "name": "w"}},
        {"op": "slice", "of": {"op": "source", "name": "w"}, "axis": 0, "start": 0, "stop": 1, "step": 2},
    ],
)
def test_a_step_that_python_does_not_know_is_left_to_the_host(step):
    state = {"w": torch.arange(6.0)}
    weights = weightport.load(state, target="as-is")
    weights._expressions["w"] = step
    assert_same(weights["w"], state["w"])
    assert storage_of(weights["w"]) != storage_of(state["w"])


def tiny_llama(transformers):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=24, num_hidden_layers=1, tie_word_embeddings=True, **sizes)
    return transformers.LlamaForCausalLM(config), {"heads": 2, "rope_theta": 10000, "rope_scaling": "none"}


def tiny_whisper(transformers):
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 256}
    sizes = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()}
    config = transformers.WhisperConfig(d_model=64, **sizes)
    return transformers.WhisperForConditionalGeneration(config), {}


@pytest.mark.parametrize("make", [tiny_llama, tiny_whisper])
def test_a_tied_tensor_is_given_under_both_names(make):
    reference, settings = make(pytest.importorskip("transformers"))
    reference.save_pretrained("saved")
    weightport.convert("saved", "original/", target="original")
    [file] = Path("original").glob("*.pt*")
    for source, options in [("original", {}), (torch.load(file), {"settings": settings})]:
        model = type(reference)(reference.config)
        model.load_state_dict(weightport.load(source, target="transformers", **options))
        assert_same(model.state_dict(), reference.state_dict())


@pytest.mark.parametrize("imports", ["torch, weightport", "weightport"])
def test_torch_may_be_imported_before_or_afterwards(sample, imports):
    code = f"""
import sys, {imports}
weights = weightport.load(sys.argv[1], target="transformers", dtype="f16")
assert ("torch" in sys.modules) == {"torch" in imports}
assert weights["{KEY}"].float().any()
"""
    subprocess.run([sys.executable, "-c", code, sample], check=True, timeout=300)


@pytest.mark.hub
def test_real_dinov2_weights_load_into_transformers():
    transformers = pytest.importorskip("transformers")
    try:
        reference = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small")
    except OSError as error:
        pytest.skip(f"facebook/dinov2-small cannot be downloaded: {error}")
    weightport.convert(reference.state_dict(), "original.pth", target="original")
    assert torch.load("original.pth")["blocks.11.attn.qkv.weight"].shape == (3 * 384, 384)

    model = transformers.Dinov2Model(reference.config)
    model.load_state_dict(weightport.load("original.pth", target="transformers", framework="torch"))
    assert_same(model.state_dict(), reference.state_dict())


@pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:TypedStorage")
def test_a_distributed_checkpoint_loads_as_a_file_does(state):
    dcp = pytest.importorskip("torch.distributed.checkpoint")
    state[QKV] = state[QKV].t().contiguous().t()
    dcp.save({"model": state, "optimizer": {"step": torch.tensor(1)}}, checkpoint_id="run", no_dist=True)
    torch.testing.assert_close(dict(weightport.load("run", target="as-is")), state, rtol=0, atol=0)
    assert torch.equal(weightport.load("run", target="transformers")[KEY], state[QKV].chunk(3)[1])
