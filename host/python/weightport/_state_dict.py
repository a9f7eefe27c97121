"""Finds the weights in a state dict or a tree of arrays, by the rules for a file (docs/formats.md)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from . import _native
from ._errors import Error, Failure
from ._frameworks import SPELLINGS, TORCH, Framework, Tensor, find_owner

WRAPPERS = (
    "state_dict", "model_state_dict", "model", "module", "net", "params",
    "teacher", "student", "ema", "model_ema", "state_dict_ema", "params_ema",
)  # fmt: skip
MERGED_WITH_PARAMS = ("state", "batch_stats")
MAX_DEPTH = 64

Keys = tuple[str, ...]
Leaf = tuple[Framework, Tensor]


@dataclass
class Found:
    tensors: dict[str, Leaf] = field(default_factory=dict)
    left_out: list[dict[str, Any]] = field(default_factory=list)  # as in a report

    def open(self, options: _native.Options) -> _native.Checkpoint:
        sources = []
        for name, (framework, tensor) in self.tensors.items():
            dtype = framework.dtype_name(tensor)
            if dtype not in SPELLINGS:
                raise Error(
                    Failure.UNSUPPORTED, f"{name!r} is a {dtype} tensor, which weightport cannot convert"
                )
            sources.append(
                ((name, SPELLINGS[dtype], list(tensor.shape)), partial(framework.bytes_of, tensor))
            )
        return _native.Checkpoint.from_memory(sources, options)


def children(node: object) -> dict[str, object]:
    if isinstance(node, Mapping):
        named = {str(key): child for key, child in node.items()}
        if len(named) != len(node):
            raise Error(Failure.AMBIGUOUS, "two keys of the state dict are the same as text")
        return named
    if isinstance(node, list | tuple):
        return {str(index): child for index, child in enumerate(node)}
    return {}


def leaves(node: object, keys: Keys = ()) -> Iterator[tuple[Keys, Leaf]]:
    if len(keys) > MAX_DEPTH:
        raise Error(Failure.LIMIT, f"the state dict is nested more than {MAX_DEPTH} deep, or holds itself")
    if framework := find_owner(node):
        yield keys, (framework, node)
    for key, child in children(node).items():
        yield from leaves(child, (*keys, key))


def holds_tensors(node: object) -> bool:
    return isinstance(node, Mapping) and any(leaves(node))


def selected_keys(node: object, path: str) -> Keys | None:
    """Keys may hold dots themselves, so each that starts the path is tried, the longest first."""
    for key, child in sorted(children(node).items(), key=lambda item: -len(item[0])):
        if key == path:
            return (key,)
        if path.startswith(key + ".") and (rest := selected_keys(child, path[len(key) + 1 :])):
            return (key, *rest)
    return None


def find_weights(tree: Mapping[Any, Any], select: str) -> Found:
    found = Found()
    is_torch = any(framework is TORCH for _, (framework, _) in leaves(tree))
    separator = "." if is_torch else "/"
    node: object = tree
    path: list[str] = []
    merged: list[object] = []

    def leave_out(key: str, child: object) -> None:
        found.left_out.append({"name": ".".join([*path, key]), "tensors": sum(1 for _ in leaves(child))})

    def enter(chosen: str, merging: Keys = ()) -> object:
        branches = children(node)
        for key, child in branches.items():
            if key in merging and holds_tensors(child):
                merged.append(child)
            elif key != chosen:
                leave_out(key, child)
        path.append(chosen)
        return branches[chosen]

    if select not in ("", "."):
        keys = selected_keys(tree, select)
        if keys is None:
            raise Error(Failure.MISFIT, f"the state dict has nothing at {select!r}")
        for key in keys:
            node = enter(key)

    while select != ".":
        # Flax models have modules named `model`, so nothing in their `params` is a wrapper.
        names = WRAPPERS if is_torch or "params" not in path else ("params",)
        wrappers = [key for key, child in children(node).items() if key in names and holds_tensors(child)]
        if len(wrappers) > 1:
            choices = " and ".join(repr(".".join([*path, key])) for key in wrappers)
            raise Error(Failure.AMBIGUOUS, f"the state dict has weights under {choices}; choose with select=")
        if not wrappers:
            break
        node = enter(wrappers[0], MERGED_WITH_PARAMS if wrappers[0] == "params" else ())

    for key, child in children(node).items():
        if not any(leaves(child)):
            leave_out(key, child)
    for subtree in (node, *merged):
        for keys, leaf in leaves(subtree):
            name = separator.join(keys) or path[-1]
            if name in found.tensors:
                raise Error(Failure.AMBIGUOUS, f"two tensors of the state dict are both named {name!r}")
            found.tensors[name] = leaf
    if not found.tensors:
        raise Error(Failure.UNSUPPORTED, "the state dict holds no PyTorch, NumPy or JAX tensor")
    return found
