"""Random strided tensors go from each library's writer, through weightport, to each library's reader."""

import json
import math
import pickle
import random
import zipfile
from functools import partial
from pathlib import Path

import pytest
from libraries import converted, dtype_name, facts, flax, load, np, safetensors, torch

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
IN_NUMPY = ["float64", "float32", "float16", "complex64", "bool", *INTEGERS]
FLOAT8 = [f"float8_{name}" for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")]
EVERY_DTYPE = [*IN_NUMPY, "bfloat16", *FLOAT8]
# PyTorch cannot load the others from a legacy file or a plain pickle.
WITH_STORAGE_CLASS = [
    name for name in EVERY_DTYPE if not name.startswith(("float8", "uint")) or name == "uint8"
]
NAMES = ["blocks.{}.weight", "tower/{}/kernel", "größe {} 重み", 'a "b" \\ {}', "{}"]
OUTPUTS = ["out.safetensors", "out.pth", "out.msgpack", "out.npz"]


def random_view(chance, dtype, lengths):
    """Random bits, seen through permuted, stepped, offset and broadcast axes."""
    shape = [chance.choice(lengths) for _ in range(chance.randrange(5) if max(lengths) < 10 else 2)]
    strides, reach = [0] * len(shape), 1
    for axis in chance.sample(range(len(shape)), len(shape)):
        strides[axis] = reach * chance.choice([1, 1, 1, 2, 0])
        reach = max(reach, strides[axis] * shape[axis] + chance.choice([0, 0, 3]))
    offset = chance.choice([0, 0, 5])
    bits = np.frombuffer(chance.randbytes((offset + reach) * dtype.itemsize), np.uint8)
    storage = torch.from_numpy(bits & (1 if dtype == torch.bool else 255)).view(dtype)
    return storage.as_strided(shape, strides, offset)


def random_tensors(seed, dtypes):
    chance = random.Random(seed)
    kinds = [getattr(torch, name) for name in dtypes]
    views = [random_view(chance, dtype, [0, 1, 1, 2, 2, 3, 3, 5, 7, 8]) for dtype in kinds * 4]
    # These take several of the engine's tiles.
    views += [random_view(chance, chance.choice(kinds), [401, 513]) for _ in range(2)]
    views += [view.transpose(0, -1) for view in chance.sample(views, 5)]
    chance.shuffle(views)
    return {chance.choice(NAMES).format(number): view for number, view in enumerate(views)}


def as_array(tensor):
    """The same view of the same storage."""
    storage = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()
    elements = storage.view(f"u{tensor.itemsize}")[tensor.storage_offset() :]
    strides = [stride * tensor.itemsize for stride in tensor.stride()]
    return np.lib.stride_tricks.as_strided(elements, tensor.shape, strides).view(dtype_name(tensor))


def as_arrays(tensors):
    return {name: as_array(tensor) for name, tensor in tensors.items()}


def save_zipped_again(tensors, file):
    torch.save(tensors, "first.pth")
    with zipfile.ZipFile("first.pth") as old, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as new:
        for name in reversed(old.namelist()):
            new.writestr(name, old.read(name))


def save_safetensors(tensors, file):
    dense = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
    file.write(safetensors.save(dense))


def save_big_endian_npz(tensors, file):
    arrays = as_arrays(tensors).items()
    np.savez(file, **{name: array.byteswap().view(array.dtype.newbyteorder(">")) for name, array in arrays})


def save_msgpack(tensors, file):
    tree = flax.traverse_util.unflatten_dict(as_arrays(tensors), sep="/")
    file.write(flax.serialization.msgpack_serialize(tree))


def save_chunked_msgpack(tensors, file):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(flax.serialization, "MAX_CHUNK_SIZE", 200)
        save_msgpack(tensors, file)


def save_pickle(tensors, file, protocol):
    pickle.dump(as_arrays(tensors), file, protocol)


SAVERS = {
    "pytorch": (torch.save, EVERY_DTYPE),
    "pytorch-protocol-5": (partial(torch.save, pickle_protocol=5), EVERY_DTYPE),
    "pytorch-zipped-again": (save_zipped_again, EVERY_DTYPE),
    "pytorch-legacy": (partial(torch.save, _use_new_zipfile_serialization=False), WITH_STORAGE_CLASS),
    "pytorch-plain-pickle": (pickle.dump, WITH_STORAGE_CLASS),
    "safetensors": (save_safetensors, EVERY_DTYPE),
    "npz": (lambda tensors, file: np.savez(file, **as_arrays(tensors)), IN_NUMPY),
    "npz-deflated": (lambda tensors, file: np.savez_compressed(file, **as_arrays(tensors)), IN_NUMPY),
    "npz-big-endian": (save_big_endian_npz, IN_NUMPY),
    "msgpack": (save_msgpack, EVERY_DTYPE),
    "msgpack-chunked": (save_chunked_msgpack, EVERY_DTYPE),
    **{f"pickle-{number}": (partial(save_pickle, protocol=number), EVERY_DTYPE) for number in (2, 3, 4, 5)},
}


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("saver", SAVERS)
def test_every_reader_to_every_writer(weightport, saver, output):
    save, dtypes = SAVERS[saver]
    tensors = random_tensors(
        saver + output, [name for name in dtypes if name in IN_NUMPY or "npz" not in output]
    )
    with open("input", "wb") as file:
        save(tensors, file)
    expected = facts(tensors)
    assert converted(weightport, "input", output) == expected
    assert converted(weightport, output, "back.safetensors") == expected


@pytest.mark.parametrize("output", OUTPUTS)
def test_shards_hold_what_their_index_says(weightport, output):
    tensors = random_tensors(output, IN_NUMPY)
    torch.save(tensors, "input")
    weightport("convert", "input", output, "--target", "as-is", "--max-shard-size", "2KB")

    index = json.loads(Path(f"{output}.index.json").read_text())
    shards = {file: facts(load(file)) for file in set(index["weight_map"].values())}
    assert len(shards) > 2
    assert {name: shards[file][name] for name, file in index["weight_map"].items()} == facts(tensors)
    assert index["metadata"]["total_size"] == sum(math.prod(t.shape) * t.itemsize for t in tensors.values())
    assert converted(weightport, f"{output}.index.json", "back.safetensors") == facts(tensors)


def test_a_pytorch_output_is_a_sound_zip_that_maps_aligned(weightport):
    tensors = random_tensors(0, EVERY_DTYPE)
    torch.save(tensors, "input")
    weightport("convert", "input", "out.pth", "--target", "as-is")
    with zipfile.ZipFile("out.pth") as archive:
        assert archive.testzip() is None
    assert {tensor.data_ptr() % 64 for tensor in load("out.pth").values()} == {0}
    unmapped = torch.load("out.pth", weights_only=True)
    assert list(facts(unmapped).items()) == list(facts(tensors).items())


def test_safetensors_metadata_is_carried_over(weightport):
    safetensors.save_file({"w": torch.ones(2)}, "input", {"note": 'a "b" 重み'})
    weightport("convert", "input", "out.safetensors", "--target", "as-is")
    with safetensors.safe_open("out.safetensors", "pt") as output:
        assert output.metadata().items() >= {"note": 'a "b" 重み', "format": "pt"}.items()


@pytest.mark.parametrize("dtype", sorted(set(EVERY_DTYPE) - set(IN_NUMPY)))
def test_npz_refuses_a_dtype_that_it_would_lose(weightport, dtype):
    torch.save({"gain": torch.ones(2).to(getattr(torch, dtype))}, "input")
    message = weightport.refusal("convert", "input", "out.npz", "--target", "as-is")
    assert "'gain'" in message
    assert dtype in message


@pytest.mark.parametrize("dtype", FLOAT8)
def test_every_float8_value_is_cast_and_compared_as_pytorch_reads_it(weightport, dtype):
    every = torch.arange(256, dtype=torch.uint8).view(getattr(torch, dtype))
    safetensors.save_file({"w": every}, "input")
    for name, wide in [("f32", torch.float32), ("bf16", torch.bfloat16)]:
        weightport("convert", "input", f"{name}.pth", "--target", "as-is", "--dtype", name)
        found, expected = load(f"{name}.pth")["w"], every.to(wide)
        numbers = ~expected.isnan()
        assert torch.equal(~found.isnan(), numbers)
        assert facts({"w": found[numbers]}) == facts({"w": expected[numbers]})

    weightport("diff", "input", "input")
    safetensors.save_file({"w": every.view(torch.uint8).flip(0).view(every.dtype)}, "other")
    assert "w" in weightport("diff", "input", "other", status=1)


def test_a_power_of_two_beyond_f16_is_not_cast_to_infinity(weightport):
    torch.save({"gain": torch.tensor([1.0, 65536.0]).to(torch.float8_e8m0fnu)}, "input")
    assert "'gain'" in weightport.refusal("convert", "input", "out.pth", "--target", "as-is", "--half")


def test_msgpack_has_the_bytes_that_flax_writes(weightport):
    sizes = [0, 1, 6, 15, 240, 300, 70_000]
    tree = {
        f"k{number:02}" * (1 + number): np.arange(sizes[number % 7], dtype=np.uint8) for number in range(20)
    }
    np.savez("input.npz", **{f"inner/{key}": array for key, array in tree.items()})
    weightport("convert", "input.npz", "out.msgpack", "--target", "as-is")
    assert Path("out.msgpack").read_bytes() == flax.serialization.msgpack_serialize({"inner": tree})


@pytest.mark.parametrize("name", ["../../x", "/abs/x", "a/../../x", "..\\x", "\\x", "C:\\x"])
def test_npz_refuses_a_name_that_would_unpack_elsewhere(weightport, name):
    torch.save({"a..b/..c": torch.ones(1), name: torch.ones(1)}, "input")
    assert f"'{name}'" in weightport.refusal("convert", "input", "out.npz", "--target", "as-is")
