"""Random recipes, carried out by NumPy. Each is learnt from a small model, and tried on a larger one."""

import random

import numpy as np
import pytest
from test_learn import assert_converts, learn

WORDS = [
    "attn",
    "mlp",
    "conv",
    "gate",
    "proj",
    "norm",
    "stem",
    "head",
    "mixer",
    "router",
    "cell",
    "query",
    "table",
    "scale",
    "pool",
    "tower",
]
HEAD = 8


def random_move(rng, rank):
    """A function of an array whose sizes are multiples of HEAD."""
    axes = rng.sample(range(rank), rank)
    axis = rng.randrange(rank)

    def rotary(x, grid):
        return x.reshape(-1, *grid, *x.shape[1:]).swapaxes(1, 2).reshape(x.shape)

    return rng.choice(
        [
            lambda x: x,
            lambda x: x,
            lambda x: x.transpose(axes),
            lambda x: x.transpose(axes),
            lambda x: x[None],
            lambda x: x.reshape(-1, HEAD // 2, *x.shape[1:]),
            lambda x: np.roll(x, x.shape[axis] // 2, axis),
            lambda x: np.roll(x, len(x) // 2, 0).transpose(axes),
            lambda x: rotary(x, (HEAD // 2, 2)),
            lambda x: rotary(x, (2, HEAD // 2)).transpose(axes),
        ]
    )


class RandomRule:
    def __init__(self, rng, ours, theirs):
        self.kind = rng.choice(["rename"] * 4 + ["split", "join"])
        self.rank = rng.randint(1, 3)
        self.axis = rng.randrange(self.rank)
        self.is_unequal = self.kind != "rename" and self.rank > 1 and rng.random() < 0.5
        parts = 1 if self.kind == "rename" else rng.randint(2, 3)
        order = rng.sample(range(self.rank), self.rank)
        self.move = random_move(rng, self.rank) if parts == 1 else lambda x: x.transpose(order)
        wholes = [f"{ours}.all.weight"], [f"{theirs}/All/kernel"]
        self.ours = [f"{ours}.{p}.weight" for p in "qkv"[:parts]] if self.kind == "join" else wholes[0]
        self.theirs = [f"{theirs}/{p}/kernel" for p in "ZYX"[:parts]] if self.kind == "split" else wholes[1]

    def tensors(self, sizes, values):
        shape = [HEAD * sizes.randint(1, 3) for _ in range(self.rank)]
        lengths = [shape[self.axis]] * max(len(self.ours), len(self.theirs))
        if self.is_unequal:
            # As with grouped queries: the first part is as large as the other axes, and the rest are not.
            shape = [shape[0]] * self.rank
            lengths = [shape[0]] + [sizes.randint(2, 7)] * (len(lengths) - 1)
        parts = [
            values.standard_normal([*shape[: self.axis], n, *shape[self.axis + 1 :]], np.float32)
            for n in lengths
        ]
        whole = [np.concatenate(parts, self.axis)]
        return (parts, whole) if self.kind == "join" else (whole, parts)


class RandomRecipe:
    def __init__(self, seed):
        rng = random.Random(seed)
        self.groups = []
        for depth, ours, theirs in zip((0, 1, 1, 2), *(rng.sample(WORDS, 4) for _ in "ab"), strict=True):
            starts = [(rng.randint(0, 1), rng.randint(0, 2)) for _ in range(depth)]
            names = zip(rng.sample(WORDS, rng.randint(1, 4)), rng.sample(WORDS, 4), strict=False)
            self.groups.append((ours, theirs.title(), starts, [RandomRule(rng, *pair) for pair in names]))

    def model(self, seed, depths):
        """Both layouts. Sizes come from three values, so that many are equal by chance."""
        rng, values = random.Random(seed), np.random.default_rng(seed)
        a, b = {}, {}

        def add(ours, theirs, starts, rules, width_seed):
            for n in range(rng.randint(*depths)) if starts else ():
                (first, second), *inner = starts
                widths = rng.random() if inner else width_seed
                add(f"{ours}.{n + first}.sub", f"{theirs}_{n + second}/Sub", inner, rules, widths)
            sizes = random.Random(width_seed)
            for rule in () if starts else rules:
                hub, port = rule.tensors(sizes, values)
                a.update({f"{ours}.{name}": x for name, x in zip(rule.ours, hub, strict=True)})
                b.update(
                    {f"{theirs}/{name}": rule.move(x) for name, x in zip(rule.theirs, port, strict=True)}
                )

        for group in self.groups:
            add(*group, rng.random())
        return a, b


@pytest.mark.parametrize("seed", range(40))
def test_a_random_recipe_is_learnt_back(weightport, seed):
    recipe = RandomRecipe(seed)
    report = learn(weightport, *recipe.model(seed, (2, 3) if seed % 3 else (1, 2)))
    assert report["rules"] == sum(len(rules) for *_, rules in recipe.groups)
    assert_converts(weightport, *recipe.model(seed + 1000, (11, 11) if seed % 8 == 0 else (1, 4)))
