"""The keywords' types, and their values as the command line spells them. The host has the list of options."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, SupportsFloat, TypedDict

from ._frameworks import SPELLINGS

Path = str | os.PathLike[str]
# A file, a folder, a shard index or a URL; or a state dict or a nested tree of tensors.
Input = Path | Mapping[Any, Any]
Patterns = str | Sequence[str]
# Paths, each with a number that is 1 unless it is given.
Scaled = Path | tuple[Path, float] | Sequence[Path | tuple[Path, float]] | Mapping[Any, float]
Progress = Callable[[str, int, int], object]


class OpenOptions(TypedDict, total=False):
    select: str | None  # the subtree that holds the weights: keys joined by ".", or "." for all
    prefix: str | None  # keep only the names that start with this, without it
    plugins: Path | Sequence[Path] | None  # looked in before the usual folders
    progress: Progress | None  # (stage, bytes done, bytes in all); raise to stop


class Options(OpenOptions, total=False):
    """What to make. All that is left out is detected, or takes the family's default."""

    target: str | None  # a layout, or "as-is" to keep every name
    family: str | None
    source: str | None  # the input's layout
    dtype: object  # cast floating-point tensors: "f16", "bf16", "f32", or a framework's own, as torch.float16
    quantize: str | None  # one of the target layout's quantisations, such as "q4_k_m"
    keep_dtype: Patterns | None  # neither cast nor quantise the outputs with these names
    dequantize: bool | None  # give quantised weights as plain floats
    settings: Mapping[str, object] | None  # what the tensors cannot tell: {"heads": 8}, {"heads": [5, 10]}
    template: Input | None  # gives the names and shapes that the output must have
    base: Path | None  # the folder of the model that the input came from
    inexact: bool | None  # convert even where the target computes something else
    drop: Patterns | None  # leave out the tensors with these names, in which "*" is any text
    rename: Mapping[str, str] | Patterns | None  # replace the start of names: {"OLD": "NEW"} or "OLD=NEW"
    lora: Scaled | None  # adapters to merge, with their scales
    average: Scaled | None  # other models to average the input with, with their weights
    input_weight: float | None  # the input's own weight in that average
    plan: Path | None  # a saved plan to follow


class WriteOptions(Options, total=False):
    """What to make, and how to write it."""

    overwrite: bool | None
    sync: bool | None  # make the output durable before it takes its name
    max_shard_size: int | str | None  # bytes, or "5GB", "500MiB"
    threads: int | None
    part: tuple[int, int] | str | None  # write share K of N of a sharded folder: (2, 4) or "2/4"
    finish: bool | None  # check that all parts are whole, and write the index


# The options whose values are paths.
PATHS = frozenset({"template", "base", "lora", "average", "plan", "plugins"})


def texts_of(name: str, value: Any) -> list[str]:
    """One text for each time that the command line would give the option."""
    match name, value:
        case _, None:
            return []
        case "dtype", _:
            theirs = getattr(value, "__name__", str(value)).removeprefix("torch.")
            return [SPELLINGS.get(theirs, theirs)] if theirs else []
        case _, str():
            return [value] if value or name not in ("base", "plan", "plugins") else []
        case "lora" | "average", _:
            return scaled_paths(value)
        case "part", (number, count):
            return [f"{number}/{count}"]
        case "layouts", _:
            return [",".join(value)]
        case _, os.PathLike():
            return [os.fsdecode(value)]
        case _, Mapping():
            return [
                f"{key}={item if isinstance(item, str) else json.dumps(item)}" for key, item in value.items()
            ]
        case _, SupportsFloat():
            number = float(value)
            return [str(int(number)) if number.is_integer() else repr(number)]
    return [os.fsdecode(item) for item in value]


def scaled_paths(value: Any) -> list[str]:
    match value:
        case str():
            return [value]
        case os.PathLike():
            return scaled_paths((value, 1))
        case Mapping():
            return scaled_paths(list(value.items()))
        case (source, scale) if isinstance(scale, SupportsFloat):
            return [f"{os.fspath(source)}:{float(scale)!r}"]
    return [text for item in value for text in scaled_paths(item)]
