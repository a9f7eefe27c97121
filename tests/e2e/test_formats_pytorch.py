"""What a PyTorch file holds beyond plain tensors is kept or refused, in its oldest forms too."""

import collections
import io
import pickle
import struct
import tarfile
import types
from pathlib import Path

import pytest
from libraries import converted, facts, load, np, safetensors, torch

nn = torch.nn


def refusal(weightport, source="input", *arguments):
    return weightport.refusal("convert", source, "out.pth", "--target", "as-is", *arguments)


class Scaled(torch.Tensor):
    pass


@pytest.mark.parametrize("make", [torch.clone, nn.Parameter, lambda tensor: tensor.as_subclass(Scaled)])
@pytest.mark.parametrize(
    "hold", [torch.clone, lambda scale: types.SimpleNamespace(nested=[{"absmax": scale}])]
)
def test_a_tensor_with_tensors_as_attributes_is_refused_by_name(weightport, make, hold):
    weight = make(torch.ones(4))
    weight.scale = hold(torch.tensor(0.5))
    torch.save({"bias": torch.ones(2), "weight": weight}, "input")
    assert "'weight' holds other tensors" in refusal(weightport)
    torch.save({"model": {"bias": torch.ones(2)}, "best": weight}, "input")
    assert converted(weightport, "input") == facts({"bias": torch.ones(2)})


def test_an_attribute_that_is_a_weight_too_is_not_lost(weightport):
    tensors = {"weight": nn.Parameter(torch.ones(4)), "scale": nn.Parameter(torch.tensor([0.5]))}
    tensors["weight"].scale = tensors["scale"]
    torch.save(tensors, "input")
    assert converted(weightport, "input") == facts(tensors)


def test_tensors_in_a_mappings_attributes_are_reported(weightport):
    state = collections.OrderedDict(w=torch.ones(2))
    state.w, state.scales = state["w"], [torch.ones(1), torch.ones(1)]
    torch.save(state, "input")
    assert weightport.json("inspect", "input")["left_out"] == [{"name": "scales", "tensors": 2}]


def observed():
    """An observer whose state dict has no version takes the old default for its `eps`."""
    return nn.Sequential(nn.BatchNorm1d(2), torch.ao.quantization.MinMaxObserver(eps=0.25))


@pytest.mark.parametrize(
    ("wrap", "arguments"),
    [
        (lambda model: model.state_dict(), []),
        (lambda model: {"state_dict": model.state_dict(), "epoch": 1}, []),
        (lambda model: nn.ModuleDict({"a": model, "ab": nn.Linear(1, 1)}).state_dict(), ["--prefix", "a."]),
        (lambda model: {"a": model.state_dict(), "b": model.state_dict()}, ["--prefix", "b."]),
    ],
    ids=["bare", "wrapped", "prefix", "nested"],
)
def test_a_state_dict_keeps_the_versions_of_its_modules(weightport, wrap, arguments):
    torch.save(wrap(observed()), "input")
    weightport("convert", "input", "out.pth", "--target", "as-is", *arguments)
    assert load("out.pth")._metadata == observed().state_dict()._metadata
    model = observed()
    model.load_state_dict(load("out.pth"))
    assert model[1].eps == 0.25


def test_the_placeholders_of_zero_3_are_refused(weightport):
    shapes = [collections.OrderedDict(gain=torch.Size([4, 2]))]
    module = {"gain": torch.empty(0), "running_mean": torch.ones(2)}
    torch.save({"module": module, "param_shapes": shapes}, "input")
    for arguments in ([], ["--select", "."]):
        assert "ZeRO-3" in refusal(weightport, "input", *arguments)

    whole = module | {"gain": torch.ones(4, 2), "unused": torch.empty(0)}
    torch.save({"module": whole, "param_shapes": shapes}, "input")
    assert converted(weightport, "input") == facts(whole)

    ungathered = {"fc.weight": torch.empty(0), "norm.weight": torch.ones(2)}
    safetensors.save_file(ungathered, "input")
    assert "ZeRO-3" in refusal(weightport)


def test_a_compiled_module_counts_as_its_state_dict(weightport):
    def compiled(module):
        return torch.compile(module, backend="eager")

    model = compiled(nn.Sequential(compiled(nn.Linear(2, 3)), nn.BatchNorm1d(3)))
    for number, saved in enumerate([model, {"model": model, "epoch": 3}]):
        torch.save(saved, "input")
        assert converted(weightport, "input", f"{number}.pth") == facts(model.state_dict())


def test_weights_inside_objects_are_not_taken_for_a_step_count(weightport):
    np.savez("input.npz", params={"w": np.ones(2)}, step=np.int32(3))
    assert "'params'" in refusal(weightport, "input.npz")
    Path("input").write_bytes(
        pickle.dumps({"state": types.SimpleNamespace(w=np.ones(2)), "step": np.int32(3)})
    )
    assert "'state'" in refusal(weightport)
    np.savez("input.npz", settings={"depth": 2}, w=np.ones(2))
    assert converted(weightport, "input.npz") == facts({"w": np.ones(2)})


@pytest.mark.parametrize("zipped", [False, True])
def test_pickle_protocol_1(weightport, zipped):
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    for number, saved in enumerate([model, {"state_dict": model.state_dict(), "loss": 0.5}]):
        torch.save(saved, "input", pickle_protocol=1, _use_new_zipfile_serialization=zipped)
        assert converted(weightport, "input", f"{number}.pth") == facts(model.state_dict())


class Key(int):
    pass


class KeyPickler(pickle.Pickler):
    def persistent_id(self, value):
        return str(int(value)) if isinstance(value, Key) else None


def save_as_tar(tree):
    """PyTorch reads this format, but no longer writes it."""

    def pickled(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    def storage(key, kind, values):
        return pickled((key, "cpu", kind)) + struct.pack("<q", len(values)) + values.tobytes()

    def tensor(key, storage_key, shape, strides, offset):
        numbers = [len(shape), *shape, *strides, offset]
        return pickled((key, storage_key, None)) + struct.pack(f"<{len(numbers)}q", *numbers)

    contents = io.BytesIO()
    KeyPickler(contents, 2).dump(tree)
    members = {
        "sys_info": pickled({"protocol_version": 1000}),
        "pickle": contents.getvalue(),
        "tensors": pickled(3)
        + tensor(10, 1, [2, 3], [1, 2], 1)
        + tensor(11, 2, [4], [1], 0)
        + tensor(12, 3, [2], [2], 1),
        "storages": pickled(2)
        + storage(1, torch.FloatStorage, np.arange(12, dtype=np.float32))
        + storage(2, torch.LongStorage, np.arange(4))
        + pickled([(3, 1, 5, 6)]),
    }
    with tarfile.open("input", "w", format=tarfile.PAX_FORMAT) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), 1.5  # a fraction takes a PAX record
            archive.addfile(member, io.BytesIO(content))


@pytest.mark.filterwarnings("ignore:Python 3.14 will")
def test_pytorchs_tar_format(weightport):
    save_as_tar({"model": {"strided": Key(10), "long": Key(11), "of_a_view": Key(12)}, "epoch": 1})
    assert converted(weightport, "input") == facts(torch.load("input", weights_only=False)["model"])
    with tarfile.open("input") as archive:
        end = archive.getmember("storages").offset_data + 40
    Path("input").write_bytes(Path("input").read_bytes()[:end])
    assert "truncated" in refusal(weightport)
    save_as_tar({"w": Key(99)})
    assert "'99'" in refusal(weightport)
