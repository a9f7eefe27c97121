import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from . import _native
from ._frameworks import Framework, Tensor
from ._state_dict import Leaf

Expression = dict[str, Any]

# These only move elements, so a framework's result is the host's, bit for bit.
REARRANGEMENTS = ("source", "slice", "permute", "reshape", "concat")


def steps_of(expression: Expression) -> Iterator[Expression]:
    yield expression
    for operand in [expression["of"]] if "of" in expression else expression.get("inputs", []):
        yield from steps_of(operand)


class Weights(Mapping[str, Tensor]):
    """Converted tensors by name. Each is made when it is asked for, and is not kept."""

    __module__ = "weightport"

    def __init__(
        self, conversion: _native.Conversion, framework: Framework, inputs: Mapping[str, Leaf]
    ) -> None:
        self._conversion = conversion
        self._framework = framework
        self._outputs = {name: (dtype, shape) for name, dtype, shape in conversion.tensors()}
        # Those that the framework can use where they are, by the plan's names for them.
        self._inputs: dict[str, Tensor] = {}
        self._expressions: dict[str, Expression] = {}
        if inputs:
            plan = self.plan
            self._expressions = {output["name"]: output["value"] for output in plan["tensors"]}
            self._inputs = {
                name: tensor
                for name, (owner, tensor) in renamed_as_in_plan(inputs, plan["input"]).items()
                if owner is framework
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
        read = partial(self._framework.make, name, dtype, shape, partial(self._conversion.read, name))
        if not self._inputs:
            return read()
        steps = list(steps_of(self._expressions[name]))
        sources = [self._inputs.get(step["name"]) for step in steps if step["op"] == "source"]
        usable = [source for source in sources if source is not None]
        if len(usable) == len(sources) and all(step["op"] in REARRANGEMENTS for step in steps):
            return self._rearrange(self._expressions[name])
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
                    [self._rearrange(part) for part in step["inputs"]], step["axis"]
                )


def training_prefix(names: list[str]) -> str:
    for wrapper in ("module.", "_orig_mod."):
        if all(name.startswith(wrapper) for name in names):
            return wrapper + training_prefix([name.removeprefix(wrapper) for name in names])
    return ""


def renamed_as_in_plan(inputs: Mapping[str, Leaf], finding: Mapping[str, str]) -> dict[str, Leaf]:
    """A plan's names lack the caller's prefix, and any `module.` that all of them had before or after it."""
    prefix = finding["prefix"]
    if not any(name.startswith(prefix) and name != prefix for name in inputs):
        prefix = training_prefix(list(inputs)) + prefix
    start = prefix + finding["removed_prefix"]
    return {name.removeprefix(start): leaf for name, leaf in inputs.items() if name.startswith(start)}
