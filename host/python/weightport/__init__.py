"""Converts model weights between frameworks, exactly.

    model.load_state_dict(weightport.load("dinov2_vits14_pretrain.pth", target="transformers"))

Every function releases the GIL while it works, stops on Ctrl-C, and raises `Error` for a refusal.
What the command line prints as a warning is a `UserWarning`.
"""

import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, SupportsFloat, TypedDict, Unpack

from . import _native
from ._errors import Error, Failure
from ._frameworks import FRAMEWORKS, TORCH
from ._tree import Leaf, Tree
from ._weights import Weights

__all__ = [
    "Detection",
    "Error",
    "Failure",
    "Options",
    "Weights",
    "convert",
    "detect",
    "inspect",
    "learn",
    "load",
]
__version__ = _native.version

_Path = str | os.PathLike[str]
# A file, a folder, a shard index or an http(s) URL; or a state dict or a nested tree of tensors.
_Input = _Path | Mapping[Any, Any]

_Adapter = _Path | tuple[_Path, float]


class Options(TypedDict, total=False):
    """The keywords that every function takes. What is left out is detected, or takes the family's default."""

    target: str | None  # a layout, or "as-is" to keep every name
    family: str | None
    source: str | None  # the input's layout
    dtype: Literal["f16", "bf16", "f32"] | None  # cast floating-point tensors
    quantize: str | None  # one of the target layout's quantisations, such as "q4_k_m"
    dequantize: bool | None  # give quantised weights as plain floats
    settings: Mapping[str, object] | None  # what the tensors cannot tell: {"heads": 8}, {"heads": [5, 10]}
    template: _Input | None  # gives the names and shapes that the output must have
    base: _Path | None  # the folder of the model that the input came from
    inexact: bool | None  # convert even where the target computes something else
    drop: str | Sequence[str] | None  # leave out the tensors with these names, in which "*" is any text
    lora: _Adapter | Sequence[_Adapter] | Mapping[Any, float] | None  # adapters to merge, with their scales
    plan: _Path | None  # a saved plan to follow
    select: str | None  # the subtree that holds the weights: keys joined by ".", or "." for all
    prefix: str | None  # keep only the names that start with this, without it
    plugins: _Path | Sequence[_Path] | None  # looked in before the usual folders
    progress: Callable[[str, int, int], object] | None  # (stage, bytes done, bytes in all); raise to stop


@dataclass(frozen=True)
class Detection:
    family: str
    layout: str
    variant: str
    score: float  # from 0 to 1
    evidence: list[str]
    against: list[str]


def detect(src: _Input, **options: Unpack[Options]) -> Detection:
    """The one family and layout that clearly match. Reads names and shapes, never values."""
    native = _native_options(options)
    checkpoint, _ = _open(src, native)
    return Detection(*_host(options).detect(checkpoint, native))


def inspect(src: _Input, **options: Unpack[Options]) -> dict[str, Any]:
    """What `weightport inspect --json` prints, whether or not a family claims the checkpoint."""
    checkpoint, _ = _open(src, _native_options(options))
    report: dict[str, Any] = json.loads(_host(options).inspect(checkpoint))
    return report


def convert(
    src: _Input,
    dst: _Path | None = None,
    *,
    overwrite: bool = False,
    sync: bool = False,
    max_shard_size: int = 0,
    threads: int = 0,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Writes `dst` in the format that its extension names, and returns the report of `convert --json`.

    A `dst` that ends in "/" is a folder that the target framework opens. pathlib drops that slash, so pass
    a string. Without `dst`, the output is named after the input file, in the working directory.
    """
    writing = {"overwrite": overwrite, "sync": sync, "max_shard_size": max_shard_size, "threads": threads}
    native = _native_options({**options, **writing})
    host = _host(options)
    if not isinstance(src, Mapping):
        text = host.convert(_path(src), dst or "", native)
    elif dst:
        text = host.plan(Tree(src).open(native), native).write(dst, native)
    else:
        raise Error(Failure.USAGE, "a state dict has no file name to name the output after; pass dst")
    report: dict[str, Any] = json.loads(text)
    _warn(report.get("warnings", []))
    return report


def load(
    src: _Input, *, framework: Literal["torch", "jax", "numpy"] | None = None, **options: Unpack[Options]
) -> Weights:
    """The converted tensors as a lazy mapping, with no file written.

    `framework` is by default the state dict's own, and PyTorch for a file. A state dict's tensors stay on
    their device, and its renames, slices and transposes are views that share its memory.
    """
    if framework is not None and framework not in FRAMEWORKS:
        raise Error(Failure.USAGE, f"{framework!r} is not a framework; choose from {', '.join(FRAMEWORKS)}")
    native = _native_options(options)
    if isinstance(src, Mapping):
        checkpoint, leaves = _open(src, native)
        conversion = _host(options).plan(checkpoint, native)
    else:
        conversion, leaves = _host(options).open_and_plan(_path(src), native), []
    plan = json.loads(conversion.plan())
    inexact = [f"the output is inexact: {sentence}" for sentence in plan.get("inexact", [])]
    _warn(plan.get("warnings", []) + inexact)
    inputs = {name: leaves[place] for name, place in conversion.tree_sources()}
    own = next((owner for owner, _ in inputs.values()), TORCH)
    return Weights(conversion, plan, FRAMEWORKS[framework] if framework else own, inputs)


def learn(
    a: _Input,
    b: _Input,
    recipe: _Path,
    *,
    layouts: tuple[str, str] = ("a", "b"),
    select: str | None = None,
    prefix: str | None = None,
    select_b: str | None = None,
    prefix_b: str | None = None,
    overwrite: bool = False,
    progress: Callable[[str, int, int], object] | None = None,
) -> dict[str, Any]:
    """Writes a family's recipe from one model in two layouts, and returns the report of `learn --json`.

    What the pair cannot settle is a warning. Where no rule explains a tensor, the recipe is written without
    one, and `Error` is raised.
    """
    if isinstance(layouts, str) or len(layouts) != 2:
        raise Error(Failure.USAGE, "layouts takes two names, such as ('original', 'transformers')")
    native = _native_options(
        {"select": select, "prefix": prefix, "overwrite": overwrite, "progress": progress}
    )
    first, _ = _open(a, native)
    second, _ = _open(b, _native_options({"select": select_b, "prefix": prefix_b, "progress": progress}))
    report: dict[str, Any] = json.loads(_native.learn(first, second, recipe, *layouts, native))
    _warn(_by_reason(report["unsettled"]))
    if not report["complete"]:
        findings = "; ".join(_by_reason(report["unexplained"]))
        raise Error(Failure.MISFIT, f"the recipe was written, but has no rule for {findings}")
    return report


def _by_reason(findings: Sequence[Mapping[str, str]]) -> list[str]:
    names: dict[str, list[str]] = {}
    for finding in findings:
        names.setdefault(finding["reason"], []).append(repr(finding["name"]))
    return [f"{', '.join(those)}: {reason}" for reason, those in names.items()]


def _host(options: Options) -> _native.Host:
    plugins = options.get("plugins") or []
    return _native.Host([plugins] if isinstance(plugins, str | os.PathLike) else plugins)


def _path(src: object) -> _Path:
    if not isinstance(src, str | os.PathLike):
        raise TypeError(f"expected a path or a state dict, not {type(src).__name__}")
    return src


def _open(src: _Input, native: _native.Options) -> tuple[_native.Checkpoint, list[Leaf]]:
    if not isinstance(src, Mapping):
        return _native.Checkpoint.open(_path(src), native), []
    tree = Tree(src)
    return tree.open(native), tree.leaves


def _native_options(options: Mapping[str, Any]) -> _native.Options:
    """The host has the list of options, and reads each from text."""
    native = _native.Options(options.get("progress"))
    for name, value in options.items():
        if name not in (*_native.option_names, "plugins", "progress"):
            raise TypeError(f"unexpected keyword argument {name!r}")
        if value is None or name in ("plugins", "progress"):
            continue
        if name == "template":
            native.set_template(_open(value, _native.Options(None))[0])
        elif name in ("drop", "lora"):
            for text in _repeated(value):
                native.set(name, os.fsencode(text))
        elif isinstance(value, Mapping):
            for key, item in value.items():
                native.set(name, f"{key}={item if isinstance(item, str) else json.dumps(item)}".encode())
        elif value != "":
            native.set(name, os.fsencode(value if isinstance(value, str | os.PathLike) else str(int(value))))
    return native


def _repeated(value: Any) -> list[str]:
    """Each value of an option that may be repeated, as the command line spells it."""
    match value:
        case str():
            return [value]
        case os.PathLike():
            return _repeated((value, 1))
        case Mapping():
            return _repeated(list(value.items()))
        case (source, scale) if isinstance(scale, SupportsFloat):
            return [f"{os.fspath(source)}:{float(scale)!r}"]
    return [text for item in value for text in _repeated(item)]


def _warn(messages: Sequence[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)
