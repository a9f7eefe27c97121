import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from . import _native
from ._errors import Error, Failure
from ._frameworks import DTYPES, Framework, Tensor
from ._tree import Leaf

Expression = dict[str, Any]

# These only move elements, so a framework's result is the host's, bit for bit. A step with any other
# operation or field is left to the host.
REARRANGEMENTS = {
    "source": {"op", "name"},
    "slice": {"op", "of", "axis", "start", "stop"},
    "permute": {"op", "of", "axes"},
    "reshape": {"op", "of", "shape"},
    "concat": {"op", "inputs", "axis"},
}


def steps_of(expression: Expression) -> Iterator[Expression]:
    yield expression
    for operand in [expression["of"]] if "of" in expression else expression.get("inputs", []):
        if isinstance(operand, dict):
            yield from steps_of(operand)


def is_rearrangement(step: Expression) -> bool:
    return step.keys() == REARRANGEMENTS.get(step["op"])


class Weights(Mapping[str, Tensor]):
    """Converted tensors by name. Each is made when it is asked for, and is not kept."""

    __module__ = "weightport"

    def __init__(
        self,
        conversion: _native.Conversion,
        plan: Mapping[str, Any],
        framework: Framework,
        inputs: Mapping[str, Leaf],
    ) -> None:
        self._conversion = conversion
        self._framework = framework
        self._outputs = {name: (dtype, shape) for name, dtype, shape in conversion.tensors()}
        self._tied = {entry["name"]: entry["to"] for entry in plan.get("tied", [])}
        self._outputs |= {name: self._outputs[stored] for name, stored in self._tied.items()}
        # Those that the framework can use where they are, by the plan's names for them.
        self._inputs = {name: tensor for name, (owner, tensor) in inputs.items() if owner is framework}
        self._expressions: dict[str, Expression] = {
            output["name"]: output["value"] for output in (plan["tensors"] if self._inputs else [])
        }

    @property
    def plan(self) -> dict[str, Any]:
        """How each tensor is made, what was dropped, and the target's configuration (docs/plans.md)."""
        plan: dict[str, Any] = json.loads(self._conversion.plan())
        return plan

    def __len__(self) -> int:
        return len(self._outputs)

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __contains__(self, name: object) -> bool:
        return name in self._outputs

    def __repr__(self) -> str:
        return f"<weightport.Weights: {len(self)} {self._framework.name} tensors>"

    def __getitem__(self, name: str) -> Tensor:
        dtype, shape = self._outputs[name]
        if dtype not in DTYPES:
            advice = f"which no {self._framework.name} tensor holds; pass dequantize=True"
            raise Error(Failure.UNSUPPORTED, f"{name!r} is {dtype}, {advice}")
        read = partial(self._framework.make, name, dtype, shape, partial(self._conversion.read, name))
        if not self._inputs:
            return read()
        expression = self._expressions[self._tied.get(name, name)]
        steps = list(steps_of(expression))
        sources = [step["name"] for step in steps if step["op"] == "source" and is_rearrangement(step)]
        usable = [self._inputs[source] for source in sources if source in self._inputs]
        if len(usable) == len(sources) and all(map(is_rearrangement, steps)):
            return self._rearrange(expression)
        return self._framework.beside(read(), next(iter(usable or self._inputs.values())))

    def _rearrange(self, step: Expression) -> Tensor:
        match step["op"]:
            case "source":
                return self._inputs[step["name"]]
            case "slice":
                whole_axes = (slice(None),) * step["axis"]
                return self._rearrange(step["of"])[(*whole_axes, slice(step["start"], step["stop"]))]
            case "permute":
                return self._framework.permute(self._rearrange(step["of"]), step["axes"])
            case "reshape":
                return self._rearrange(step["of"]).reshape(step["shape"])
            case _:
                return self._framework.concat(
                    [self._rearrange(operand) for operand in step["inputs"]], step["axis"]
                )
