from pathlib import Path

import numpy as np
import pytest
import weightport


def ported(arrays):
    return {"port/" + name.replace(".", "/"): array.T.copy() for name, array in arrays.items()}


def test_a_recipe_is_learnt_from_a_file_and_a_state_dict(arrays, sample):
    stages = set()
    report = weightport.learn(
        sample,
        ported(arrays),
        "toy.json",
        layouts=("old", "new"),
        progress=lambda stage, *_: stages.add(stage),
    )
    assert (report["family"], report["complete"], "compare" in stages) == ("toy", True, True)
    doubled = {name: 2 * array for name, array in arrays.items()}
    found = weightport.load(doubled, plugins="toy.json", target="new")
    assert all(np.array_equal(found[name], array) for name, array in ported(doubled).items())
    with pytest.raises(weightport.Error) as caught:
        weightport.learn(sample, ported(arrays), "toy.json")
    assert caught.value.kind == weightport.Failure.EXISTS


def test_what_no_rule_explains_is_an_error(arrays):
    with pytest.raises(weightport.Error, match="unrelated"):
        weightport.learn(arrays, ported({name: array + 1 for name, array in arrays.items()}), "toy.json")
    assert not Path("toy.json").exists()
    with pytest.raises(weightport.Error, match="pos_embed"):
        weightport.learn(arrays, ported(arrays | {"pos_embed": -arrays["pos_embed"]}), "toy.json")
    assert Path("toy.json").exists()
