"""The operations that compute, in saved plans, against NumPy and llama.cpp's Python package."""

import json
from pathlib import Path

import numpy as np
import pytest
from samples import load, save

gguf = pytest.importorskip("gguf")
Type = gguf.GGMLQuantizationType


def source(name):
    return {"op": "source", "name": name}


def step(op, *operands, **fields):
    is_list = len(operands) > 1
    return {"op": op, **fields, **({"inputs": operands} if is_list else {"of": operands[0]})}


def planned(inputs, **values):
    """The arguments that convert these tensors by these expressions."""
    save("in.safetensors", inputs)
    tensors = [{"name": name, "value": value} for name, value in values.items()]
    Path("plan.json").write_text(json.dumps({"version": 2, "tensors": tensors}))
    return "convert", "in.safetensors", "--plan", "plan.json", "--force"


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def moved(value, array, generator):
    """Some slices, reshapes, permutes and joins of both."""
    for _ in range(generator.integers(1, 5)):
        axis = int(generator.integers(array.ndim))
        length = array.shape[axis]
        match generator.integers(4):
            case 0:
                start, stop = (
                    int(generator.integers(length // 2 + 1)),
                    length - int(generator.integers(length // 3 + 1)),
                )
                value = step("slice", value, axis=axis, start=start, stop=stop)
                array = array.take(range(start, stop), axis)
            case 1:
                axes = generator.permutation(array.ndim).tolist()
                value, array = step("permute", value, axes=axes), array.transpose(axes)
            case 2:
                first = int(generator.choice([size for size in range(1, 65) if array.size % size == 0]))
                array = (
                    array.reshape(first, -1, 2) if array.size % (2 * first) == 0 else array.reshape(first, -1)
                )
                value = step("reshape", value, shape=array.shape)
            case _:
                value, array = step("concat", value, value, axis=axis), np.concatenate([array, array], axis)
    return value, array


@pytest.mark.usefixtures("ggml")
@pytest.mark.parametrize("shape", [(3, 5, 64), (3, 130, 448)], ids=["small", "of several tiles"])
def test_any_view_of_a_computed_tensor_has_numpys_bits(weightport, shape):
    inputs = {"a": random(*shape), "b": random(shape[1], 1, seed=1).astype(np.float16), "s": random(3, 2, 2)}
    a, b, scales = inputs.values()
    tile = [1, shape[1] // 2 + 1, shape[2] // 2 + 3]
    spread = scales.repeat(tile[1], 1).repeat(tile[2], 2)[:, : shape[1], : shape[2]]
    half = {"op": "literal", "shape": [], "values": [0.5]}
    computed = [
        (step("add", source("a"), source("b")), a + b.astype(np.float32)),
        (step("multiply", half, step("multiply", source("b"), source("a"))), b.astype(np.float32) * a / 2),
        (step("scale_tiles", source("a"), source("s"), tile=tile), a * spread),
        (
            step("dequantize", step("quantize", source("a"), dtype="Q8_0")),
            gguf.dequantize(gguf.quantize(a, Type.Q8_0), Type.Q8_0),
        ),
    ]
    generator = np.random.default_rng(0)
    cases = [moved(*computed[number % 4], generator) for number in range(200 if a.size < 1000 else 24)]
    cases += [(step("cast", value, dtype="F16"), array.astype(np.float16)) for value, array in cases[:8]]
    job = planned(inputs, **{str(number): value for number, (value, _) in enumerate(cases)})
    weightport(*job, "one.safetensors", "--threads", 1)
    weightport(*job, "four.safetensors", "--threads", 4)
    assert Path("one.safetensors").read_bytes() == Path("four.safetensors").read_bytes()
    written = load("one.safetensors")
    for number, (value, array) in enumerate(cases):
        assert (written[str(number)].shape, written[str(number)].tobytes()) == (
            array.shape,
            array.tobytes(),
        ), value


def test_exp_is_rounded_rightly(weightport):
    x = np.concatenate([random(5000) * 30, np.float32([0, -np.inf, np.inf, np.nan, -104, 89])])
    weightport(*planned({"x": x}, y=step("exp", source("x"))), "out.safetensors")
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(
            load("out.safetensors")["y"], np.exp(x.astype(np.float64)).astype(np.float32)
        )


@pytest.mark.usefixtures("ggml")
@pytest.mark.parametrize(
    "kind", [Type.Q4_0, Type.Q4_1, Type.Q5_0, Type.Q5_1, Type.Q8_0], ids=lambda kind: kind.name
)
def test_quantised_rows_move_as_bytes(weightport, kind):
    w = random(1056, 1024)
    quantised = step("quantize", step("permute", source("w"), axes=[1, 0]), dtype=kind.name)
    rows = step("permute", step("reshape", quantised, shape=[2, 512, 1056]), axes=[1, 0, 2])
    ends = (step("slice", rows, axis=2, start=start, stop=start + 64) for start in (992, 32))
    weightport(*planned({"w": w}, whole=quantised, moved=step("concat", *ends, axis=2)), "out.gguf")
    expected = w.T.reshape(2, 512, -1).transpose(1, 0, 2)[..., np.r_[992:1056, 32:96]]
    written = {each.name: each.data for each in gguf.GGUFReader("out.gguf").tensors}
    np.testing.assert_array_equal(written["whole"], gguf.quantize(np.ascontiguousarray(w.T), kind))
    np.testing.assert_array_equal(written["moved"], gguf.quantize(np.ascontiguousarray(expected), kind))


@pytest.mark.usefixtures("ggml")
@pytest.mark.parametrize(
    ("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e6, "too large"), (1e30, "too large")]
)
def test_a_value_that_no_block_holds_is_refused_by_name(weightport, value, word):
    w = random(2, 256)
    w[1, 7] = value
    job = planned({"layer.w": w}, out=step("quantize", source("layer.w"), dtype="Q4_0"))
    words = weightport.refusal(*job, "out.gguf")
    assert "'layer.w'" in words
    assert word in words


PACKED = step("quantize", source("w"), dtype="Q4_0")


@pytest.mark.parametrize(
    ("value", "word"),
    [
        (step("slice", PACKED, axis=1, start=16, stop=48), "blocks"),
        (step("permute", PACKED, axes=[1, 0]), "blocks"),
        (step("cast", PACKED, dtype="F32"), "cast"),
        (step("add", PACKED, source("w")), "floating-point"),
        (step("quantize", source("w"), dtype="Q4_K"), "Q4_K"),
        (step("quantize", source("w"), dtype="IQ2_XXS"), "IQ2_XXS"),
        (step("dequantize", source("w")), "F32"),
        (step("add", source("w"), step("permute", source("w"), axes=[1, 0])), "broadcast"),
        (step("scale_tiles", source("w"), source("w"), tile=[0, 1]), "tile"),
        (step("pack_mxfp4", source("w"), source("w")), "U8"),
        (step("quantize_affine", source("w"), bits=4, group=128, result="codes"), "groups"),
        (step("multiply", source("w"), {"op": "literal", "shape": [2], "values": [1]}), "values"),
    ],
    ids=lambda value: value if isinstance(value, str) else value["op"],
)
def test_operands_that_do_not_fit_are_refused(weightport, value, word):
    assert word in weightport.refusal(*planned({"w": random(2, 64)}, out=value), "out.gguf")
