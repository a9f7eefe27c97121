import json

import pytest
from observe import HERE, described, digest, make_input
from uses import OUTPUTS, USES

RECORDED = json.loads((HERE / "recorded.json").read_text())


def without_additions(actual, recorded):
    if not (isinstance(actual, dict) and isinstance(recorded, dict)):
        return actual
    return {key: without_additions(actual[key], recorded[key]) for key in recorded if key in actual}


@pytest.mark.parametrize("use", sorted(RECORDED.keys() | USES.keys()))
def test_a_use_gives_what_it_gave(weightport, use):
    assert without_additions(USES[use](weightport), RECORDED[use]) == RECORDED[use]


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_output_opens_whole_and_verifies(weightport, name):
    tensors = make_input("plain")
    weightport("convert", HERE / "outputs" / name, "out.npz", "--target", "as-is")
    assert described("out.npz") == digest(tensors)
    assert weightport.json("verify", "in.safetensors", HERE / "outputs" / name)["same"]
