"""Any PyTorch module, by the names and shapes of its Flax twin."""

import pytest
from parity import need, randomised, save, torch

flax = need("flax")
jax = need("jax")

BY_TEMPLATE = ("model.pth", "model.msgpack", "--target", "flax", "--template", "template.msgpack")


def save_both(folder, model, twin, example):
    shapes = jax.eval_shape(twin.init, jax.random.key(0), example)
    template = jax.tree.map(lambda leaf: torch.zeros(leaf.shape).numpy(), shapes)
    (folder / "template.msgpack").write_bytes(flax.serialization.to_bytes(template))
    save(model.state_dict(), folder / "model.pth")


def run(twin, converted, example):
    return jax.jit(twin.apply)(
        {"params": flax.serialization.msgpack_restore(converted.read_bytes())}, example
    )


class PyTorchModule(torch.nn.Module):
    """Every matrix is square and every kernel a cube, so that no shape shows which way an axis goes."""

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(4, 4)
        self.convs = torch.nn.ModuleList(
            [torch.nn.Conv3d(4, 4, 4), torch.nn.Conv2d(4, 4, 4), torch.nn.Conv1d(4, 4, 4)]
        )
        self.norm = torch.nn.LayerNorm(4, eps=1e-6)
        self.dense = torch.nn.Linear(4, 4)
        self.gamma = torch.nn.Parameter(torch.ones(4))

    def forward(self, tokens):
        x = self.embed(tokens).movedim(-1, 1)
        for conv in self.convs:
            x = conv(x).sum(-1)
        return self.dense(self.norm(x)) * self.gamma


class FlaxModule(flax.linen.Module):
    @flax.linen.compact
    def __call__(self, tokens):
        x = flax.linen.Embed(4, 4, name="embed")(tokens)
        for number, rank in enumerate((3, 2, 1)):
            x = flax.linen.Conv(4, (4,) * rank, padding="VALID", name=f"convs_{number}")(x).sum(-2)
        x = flax.linen.Dense(4, name="dense")(flax.linen.LayerNorm(name="norm")(x))
        return x * self.param("gamma", flax.linen.initializers.ones, (4,))


def test_any_module_goes_to_a_template(weightport, tmp_path, assert_close):
    model, tokens = randomised(PyTorchModule()), torch.randint(4, (3, 11, 8, 5))
    save_both(tmp_path, model, FlaxModule(), tokens.numpy())
    assert weightport.asked(*BY_TEMPLATE) == {"transposed"}
    converted = weightport.convert(*BY_TEMPLATE, "--set", "transposed=none")
    assert not weightport.warnings()
    assert_close(run(FlaxModule(), converted, tokens.numpy()), model(tokens), 2e-5)


class FlaxUpsampler(flax.linen.Module):
    kernel: tuple

    @flax.linen.compact
    def __call__(self, x):
        x = flax.linen.Conv(4, self.kernel, padding="VALID", name="conv")(x)
        for number, outputs in enumerate((4, 6)):
            x = flax.linen.ConvTranspose(
                outputs, self.kernel, (2,) * len(self.kernel), "VALID", name=f"up_{number}"
            )(x)
        return x


@pytest.mark.parametrize(
    ("kernel", "patterns"),
    [((5,), "up.*"), ((3, 4), "up.0.weight,up.1"), ((2, 3, 2), "*up*.weight")],
    ids=["1d", "2d", "3d"],
)
def test_transposed_convolutions_run_in_flaxs_default(weightport, tmp_path, kernel, patterns, assert_close):
    plain, transposed = (getattr(torch.nn, f"{name}{len(kernel)}d") for name in ("Conv", "ConvTranspose"))
    up = torch.nn.Sequential(transposed(4, 4, kernel, 2), transposed(4, 6, kernel, 2))
    model = randomised(torch.nn.ModuleDict({"conv": plain(4, 4, kernel), "up": up}))
    x = torch.randn(1, 4, *(size + 1 for size in kernel))
    twin, example = FlaxUpsampler(kernel), x.movedim(1, -1).numpy()
    save_both(tmp_path, model, twin, example)

    question = weightport.refusal("convert", *BY_TEMPLATE)
    assert all(f"'{name}.weight'" in question for name in ("conv", "up.0", "up.1"))
    assert "'up.1.weight'" in weightport.refusal("convert", *BY_TEMPLATE, "--set", "transposed=none")
    assert "'down.*' matches no" in weightport.refusal(
        "convert", *BY_TEMPLATE, "--set", "transposed=up.*,down.*"
    )

    converted = weightport.convert(*BY_TEMPLATE, "--set", f"transposed={patterns}")
    assert_close(run(twin, converted, example), up(model.conv(x)).movedim(1, -1), 2e-5)
