"""`learn` on the cases that a pair leaves open, or nearly."""

import json
from pathlib import Path

import numpy as np
import pytest

VALUES = np.random.default_rng(0)


def drawn(*shape):
    return VALUES.standard_normal(shape, np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


def save(name, arrays):
    np.savez(name, **{key: np.array(value, order="C") for key, value in arrays.items()})
    return f"{name}.npz"


def learn(weightport, a, b, *options, status=0):
    return weightport.json("learn", save("a", a), save("b", b), "toy.json", *options, status=status)


def assert_converts(weightport, a, b):
    for source, expected, target in ((a, b, "b"), (b, a, "a")):
        weightport("convert", save("in", source), "out.npz", "--plugins=toy.json", "--target", target, "-f")
        with np.load("out.npz") as found:
            assert sorted(found) == sorted(expected)
            for name, array in expected.items():
                assert np.array_equal(found[name], array), name


def refusal_of(weightport, a):
    return weightport.refusal("convert", save("in", a), "never.npz", "--plugins=toy.json")


def names(report, field):
    return {item["name"] for item in report[field]}


def pair_of(rows):
    """From rows of the two names, the first's array, and perhaps what becomes of it."""
    rows = list(rows)
    return {a: x for a, _, x, *_ in rows}, {b: move[0](x) if move else x for _, b, x, *move in rows}


def fused(depth, width, keys, make=drawn):
    a, b = {"embed.weight": drawn(width, width)}, {}
    b["tokens/table"] = a["embed.weight"]
    for n in range(depth):
        ours, theirs = f"blocks.{n}.", f"Block_{n + 1}/"
        weights = [drawn(rows, width) for rows in (width, keys, keys)]
        biases = [0 * make(len(w)) if make is ones else make(len(w)) for w in weights]
        a[ours + "attn.qkv.weight"], a[ours + "attn.qkv.bias"] = map(np.concatenate, (weights, biases))
        for part, weight, bias in zip(("query", "key", "value"), weights, biases, strict=True):
            b[f"{theirs}{part}/kernel"], b[f"{theirs}{part}/bias"] = weight.T, bias
        a[ours + "attn.out.weight"] = drawn(width, width)
        b[theirs + "out/kernel"] = a[ours + "attn.out.weight"].T
        for k in (0, 1):
            a[f"{ours}norm{k + 1}.weight"] = b[f"{theirs}LayerNorm_{k}/scale"] = make(width)
    return a, b


def alternating(depths):
    """As in torchvision's ConvNeXt, one list holds the stem, the stages and what stands between them."""
    rows = [("stem.conv.weight", "features.0.0.weight", drawn(4, 3))]
    for s, depth in enumerate(depths):
        if s > 0:
            rows.append((f"stages.{s}.down.norm.weight", f"features.{2 * s}.0.weight", drawn(4)))
            rows.append((f"stages.{s}.down.conv.weight", f"features.{2 * s}.1.weight", drawn(4, 4)))
        for b in range(depth):
            rows.append(
                (f"stages.{s}.blocks.{b}.fc.weight", f"features.{2 * s + 1}.{b}.block.weight", drawn(4, 4))
            )
    return pair_of(rows)


def test_numbers_in_steps_hold_for_more_stages(weightport):
    assert not learn(weightport, *alternating([1, 2, 3, 1]))["unsettled"]
    assert_converts(weightport, *alternating([1, 12, 2, 1, 3, 2, 1]))


def test_unequal_parts_hold_at_another_ratio(weightport):
    report = learn(weightport, *fused(2, 8, 4))
    assert names(report, "unsettled") == {"blocks.{b}.attn.qkv.weight"}
    assert_converts(weightport, *fused(12, 24, 3))
    weightport("plugins", "check", "toy.json", "a.npz", "b.npz")


def test_a_size_that_is_equal_by_chance_does_not_decide_where_to_cut(weightport):
    def model(keys, hidden):
        a, b = fused(2, 8, keys)
        mlp = pair_of((f"blocks.{n}.mlp.up.w", f"Block_{n + 1}/up/w", drawn(*[hidden] * 4)) for n in (0, 1))
        return a | mlp[0], b | mlp[1]

    learn(weightport, *model(4, 4))
    assert_converts(weightport, *model(2, 3))


def test_parts_that_were_equal_by_chance_do_not_cut_another_model_wrongly(weightport):
    learn(weightport, *fused(2, 8, 8))
    assert_converts(weightport, *fused(3, 12, 12))
    assert "qkv" in refusal_of(weightport, fused(2, 12, 3)[0])


def test_fresh_norms_and_zero_biases_follow_the_names_and_are_listed(weightport):
    report = learn(weightport, *fused(2, 8, 4, ones))
    assert {"blocks.1.norm2.weight", "blocks.0.attn.qkv.bias"} <= names(report, "unsettled")
    assert "CHECK" in Path("toy.json").read_text()
    assert_converts(weightport, *fused(3, 12, 6))


def test_equal_tensors_that_no_name_tells_apart_get_no_rule(weightport):
    rows = [("w", "k", drawn(4, 4)), ("red", "cat", ones(4)), ("green", "dog", ones(4))]
    report = learn(weightport, *pair_of(rows), status=1)
    assert names(report, "unexplained") == {"red", "green", "cat", "dog"}
    assert "green" in refusal_of(weightport, pair_of(rows)[0])


def test_a_zero_bias_and_a_zero_matrix_move_as_their_neighbours(weightport):
    def model(make):
        def swap(x):
            return np.roll(x, len(x) // 2, 0)

        return pair_of(
            [
                ("glu.weight", "Glu/kernel", drawn(8, 6), lambda x: swap(x).T),
                ("glu.bias", "Glu/bias", make(8), swap),
                ("in.weight", "In/kernel", drawn(6, 6), np.transpose),
                ("out.weight", "Out/kernel", make(5, 5), np.transpose),
            ]
        )

    assert {"glu.bias", "out.weight"} <= names(learn(weightport, *model(ones)), "unsettled")
    assert_converts(weightport, *model(drawn))


def test_a_single_block_is_taken_for_the_first_of_many(weightport):
    assert "blocks.{}" in names(learn(weightport, *fused(1, 8, 8)), "unsettled")
    assert_converts(weightport, *fused(11, 4, 4))


@pytest.mark.parametrize(
    "name_of",
    [
        lambda stage, block, depths: f"flat.{sum(depths[:stage]) + block}.conv.w",
        lambda stage, block, depths: f"up.{stage}.part.{depths[stage] - 1 - block}.conv.w",
    ],
    ids=["flattened", "reversed"],
)
def test_numbers_that_no_index_gives_fix_the_depth(weightport, name_of):
    def model(*depths):
        places = [(s, b) for s, depth in enumerate(depths) for b in range(depth)]
        return pair_of(
            (f"stages.{s}.blocks.{b}.conv.w", name_of(s, b, depths), drawn(3, 3)) for s, b in places
        )

    assert learn(weightport, *model(2, 2))["unsettled"]
    assert_converts(weightport, *model(2, 2))
    for depths in ((3, 2), (2, 3), (1, 2)):
        done = weightport.run("convert", save("in", model(*depths)[0]), "out.npz", "--plugins=toy.json", "-f")
        if done.returncode == 0:
            assert_converts(weightport, *model(*depths))


def test_a_list_may_start_with_a_stem_and_a_stage_may_lend_its_downsampler(weightport):
    def model(depth):
        rows = [("stem.w", "features.0.w", drawn(4, 3))]
        for s in range(depth):
            rows.append((f"stages.{s}.mix.w", f"features.{s + 1}.mixer.w", drawn(4 + s, 4)))
            rows += [(f"stages.{s}.down.w", f"features.{s}.merge.w", drawn(4, 4 + s))] * (s > 0)
        return pair_of(rows)

    learn(weightport, *model(3))
    assert_converts(weightport, *model(5))


def test_tied_copies_and_one_sided_tensors(weightport):
    a, b = fused(2, 8, 8)
    b["logits/table"] = b["tokens/table"]
    one_sided = {"mask_token": drawn(1, 8)}, {f"Block_{n}/steps": np.arange(5) for n in (1, 2)}
    report = learn(weightport, a | one_sided[0], b | one_sided[1])
    assert (report["only_in_a"], report["only_in_b"]) == tuple(map(list, one_sided))
    assert len(report["tied"]) == 1
    assert Path("toy.json").read_text().count("TODO") == 2
    assert_converts(weightport, a, b)
    b["logits/table"] = drawn(8, 8)
    assert "differs" in weightport.refusal(
        "convert", save("in", b), "x.npz", "--plugins=toy.json", "--target=a"
    )


@pytest.mark.parametrize("change", [lambda x: x + 1, lambda x: x[::-1]], ids=["values", "order"])
def test_what_no_rule_explains_is_named_and_refused(weightport, change):
    a, b = fused(2, 8, 8)
    b["tokens/table"] = change(b["tokens/table"])
    report = learn(weightport, a, b, status=1)
    assert (report["complete"], names(report, "unexplained")) == (False, {"embed.weight", "tokens/table"})
    assert "embed.weight" in refusal_of(weightport, a)


def test_a_part_that_is_left_out_as_zeros_is_not_taken_for_a_tensor_to_drop(weightport):
    a, b = fused(2, 8, 8)
    for n in (0, 1):
        a[f"blocks.{n}.attn.qkv.bias"][8:16] = 0
        del b[f"Block_{n + 1}/key/bias"]
    assert "blocks.1.attn.qkv.bias" in names(learn(weightport, a, b, status=1), "unexplained")


@pytest.mark.parametrize("key", ["head_dim", "n_heads"])
def test_a_configuration_with_another_head_size_is_refused(weightport, key):
    def model(width, head):
        def rotary(x):
            return x.reshape(-1, head // 2, 2, width).swapaxes(1, 2).reshape(x.shape)

        config = {"dim": width, key: head if key == "head_dim" else width // head}
        Path("params.json").write_text(json.dumps(config))
        places = [(n, part) for n in (0, 1) for part in "kq"]
        return pair_of((f"h.{n}.w{p}", f"l.{n}.{p}", drawn(width, width), rotary) for n, p in places)

    assert names(learn(weightport, *model(16, 8)), "unsettled") == {"h.{h}.wk", "h.{h}.wq"}
    assert_converts(weightport, *model(32, 8))
    assert key in refusal_of(weightport, model(32, 16)[0])


def test_a_second_file_in_lower_precision(weightport):
    a, b = fused(2, 8, 4)
    halved = {name: x.astype(np.float16) if x.ndim > 1 else x for name, x in b.items()}
    assert learn(weightport, a, halved)["precision"] == "F16"
    assert_converts(weightport, *fused(3, 12, 6))


def test_unrelated_values_write_nothing(weightport):
    files = save("a", fused(2, 8, 4, ones)[0]), save("b", fused(2, 8, 4, ones)[1])
    assert "unrelated" in weightport.refusal("learn", *files, "toy.json")


def test_prefixes_wrappers_and_the_recipes_name(weightport):
    a, b = fused(2, 8, 8)
    wrapped = {f"module.{name}": x for name, x in a.items()}
    beside = {f"student/{name}": x for name, x in b.items()} | {"teacher/w": drawn(2)}
    files = save("a", wrapped), save("b", beside)
    assert "Verified" in weightport("learn", *files, "toy.json", "--prefix-b=student/")
    assert_converts(weightport, a, b)

    assert "--force" in weightport.refusal("learn", *files, "toy.json")
    weightport("learn", *files, "toy.json", "--prefix-b=student/", "--layouts=torch,flax", "--force")
    recipe = json.loads(Path("toy.json").read_text())
    assert (recipe["name"], recipe["default_route"]) == ("toy", ["torch", "flax"])
    for words in (["Toy!.json"], ["toy.txt"], ["new.json", "--layouts=a,a"], ["new.json", "--layouts=a"], []):
        weightport.refusal("learn", *files, *words, status=2)


def test_a_second_kind_of_block_that_counts_on_from_the_first_fixes_the_depth(weightport):
    def model(depth):
        rows = [(f"net.{n}.mix.w", f"encoder.{n}.mix.w", drawn(3, 3)) for n in range(depth)]
        rows += [(f"net.{depth + n}.up.w", f"decoder.{n}.up.w", drawn(3, 3)) for n in range(depth)]
        return pair_of(rows)

    learn(weightport, *model(2))
    assert_converts(weightport, *model(2))
    deeper = save("in", model(3)[1])
    assert "encoder.2" in weightport.refusal("convert", deeper, "x.npz", "--plugins=toy.json", "--target=a")


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_stacked_experts_keep_their_number_and_not_their_size(weightport, axis):
    def model(experts, rows):
        a = {f"h.{n}.expert.{e}.w": drawn(rows, 5) for n in (0, 1) for e in range(experts)}
        stacks = [np.stack([a[f"h.{n}.expert.{e}.w"] for e in range(experts)], axis) for n in (0, 1)]
        return a, {f"l.{n}.experts.w": stack for n, stack in enumerate(stacks)}

    learn(weightport, *model(2, 4))
    assert_converts(weightport, *model(2, 6))
    more = save("in", model(4, 4)[1])
    assert "experts" in weightport.refusal("convert", more, "x.npz", "--plugins=toy.json", "--target=a")


def test_a_vectors_equal_parts_and_a_lone_heads_axis_are_listed(weightport):
    a, b = pair_of((f"h.{n}.k.w", f"l.{n}.key.w", drawn(4, 6), lambda x: x.T[:, None]) for n in (0, 1))
    b |= {"shift": drawn(5), "gain": drawn(5)}
    a["table"] = np.concatenate([b["shift"], b["gain"]])
    assert names(learn(weightport, a, b), "unsettled") == {"h.{h}.k.w", "table"}
