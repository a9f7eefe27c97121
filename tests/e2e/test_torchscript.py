"""What torch.jit.save writes, against torch.jit.load(FILE).state_dict()."""

import warnings
import zipfile

import pytest
from libraries import converted, facts, torch

nn = torch.nn
CONVERT = ("convert", "in.pt", "out.safetensors", "--target", "as-is")


@torch.jit.script
class Table:
    def __init__(self, values: torch.Tensor):
        self.values = values


class Network(nn.Module):
    """Has all that state_dict() treats specially, and tensors that it omits."""

    def __init__(self):
        super().__init__()
        self.model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4, bias=False))
        self.again = self.model[0]
        self.tied = nn.Linear(4, 4)
        self.tied.weight = self.model[0].weight
        self.gains = nn.ParameterList([torch.randn(4), torch.randn(4, 3).t().half()])
        self.recurrent = nn.LSTM(4, 4)
        self.register_buffer("cache", torch.randn(4), persistent=False)
        self.register_buffer("nothing", None)
        self.window = torch.randn(4)
        self.windows = [torch.randn(4)]
        self.table = Table(torch.randn(4))

    def forward(self, x):
        return self.recurrent(self.tied(self.again(self.model(x))))[0] * self.window + self.cache


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.ones(2))

    @torch.jit.export
    def __getstate__(self):
        return (self.weight + 1, self.training)

    @torch.jit.export
    def __setstate__(self, state):
        self.weight = state[0] - 1
        self.training = state[1]


@pytest.fixture(autouse=True)
def without_deprecations():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def rewrite(change):
    with zipfile.ZipFile("in.pt") as old:
        records = {name: change(name, old.read(name)) for name in old.namelist()}
    with zipfile.ZipFile("in.pt", "w") as new:
        for name, data in records.items():
            if data is not None:
                new.writestr(name, data)


@pytest.mark.parametrize(
    ("compiled", "left_out"),
    [
        (torch.jit.script, {"window", "windows", "table"}),
        (lambda model: torch.jit.trace(model, torch.ones(2, 4)), {"constants.pkl"}),
    ],
    ids=["script", "trace"],
)
def test_the_output_is_its_state_dict(weightport, compiled, left_out):
    compiled(Network().eval()).save("in.pt")
    expected = facts(torch.jit.load("in.pt").state_dict())
    assert list(converted(weightport, "in.pt", "out.pth").items()) == list(expected.items())
    report = weightport.json("inspect", "in.pt")
    assert report["format"] == "torchscript"
    assert {item["name"] for item in report["left_out"]} >= left_out


def test_select_takes_a_submodule(weightport):
    model = Network()
    torch.jit.script(model).save("in.pt")
    assert converted(weightport, "in.pt", "out.pth", "--select", "model") == facts(model.model.state_dict())


@pytest.mark.parametrize("kept", [[], ["bias"]])
def test_a_frozen_program_is_refused(weightport, kept):
    torch.jit.freeze(torch.jit.script(nn.Linear(2, 2).eval()), preserved_attrs=kept).save("in.pt")
    assert "frozen" in weightport.refusal(*CONVERT)


def test_quantized_weights_are_refused(weightport):
    model = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4))
    torch.jit.script(torch.ao.quantization.quantize_dynamic(model)).save("in.pt")
    message = weightport.refusal(*CONVERT)
    assert "'1._packed_params" in message
    assert "quantized" in message


def test_a_module_that_restores_itself_is_refused(weightport):
    torch.jit.script(nn.ModuleDict({"plain": nn.Linear(2, 2), "packed": Packed()})).save("in.pt")
    assert "__setstate__" in weightport.refusal(*CONVERT)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda name, data: None if name.endswith(".py") else data, "lacks the class"),
        (lambda name, data: data.replace(b'"bias"', b'"gain"') if name.endswith(".py") else data, "'gain'"),
        (lambda name, data: None if name.endswith("data/1") else data, "'bias'"),
        (lambda name, data: data[:-9] if name.endswith("data.pkl") else data, "truncated"),
    ],
)
def test_damage_is_refused(weightport, change, words):
    torch.jit.script(nn.Linear(2, 2)).save("in.pt")
    rewrite(change)
    assert words in weightport.refusal(*CONVERT)


@pytest.mark.filterwarnings("ignore:TypedStorage")
def test_a_package_is_refused_as_one(weightport):
    with torch.package.PackageExporter("package.pt") as exporter:
        exporter.extern("torch.**")
        exporter.save_pickle("model", "model.pkl", torch.nn.Linear(2, 3))
    assert "torch.package" in weightport.refusal("inspect", "package.pt")
