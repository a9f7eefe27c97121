"""Random adapters, applied by their definition and by diffusers."""

import copy
import inspect
import itertools

from parity import torch


def flat(path):
    return path.replace(".", "_")


def matrices(tensors):
    """The paths of the linear and convolutional layers."""
    names = [name for name, tensor in tensors.items() if tensor.ndim > 1 and name.endswith(".weight")]
    return [name.removesuffix(".weight") for name in sorted(names) if "embeddings." not in name]


def random_adapter(tensors, stem_of, paths=None):
    """Ranks and alphas both vary, and an alpha may be absent."""
    adapter = {}
    ranks, alphas = itertools.cycle([2, 4, 4, 3]), itertools.cycle([1.5, None, 4.0])
    for path, rank, alpha in zip(paths or matrices(tensors), ranks, alphas, strict=False):
        outputs, *inputs = tensors[f"{path}.weight"].shape
        stem = stem_of(path)
        adapter[f"{stem}.lora_down.weight"] = 0.3 * torch.randn(rank, *inputs)
        adapter[f"{stem}.lora_up.weight"] = 0.3 * torch.randn(outputs, rank, *[1] * len(inputs[1:]))
        if alpha:
            adapter[f"{stem}.alpha"] = torch.tensor(alpha)
    return adapter


def with_deltas(tensors, adapter, stem_of, scale=1):
    """Every module of the adapter must be one of these tensors'."""
    names = {stem_of(path): f"{path}.weight" for path in matrices(tensors)}
    changed = dict(tensors)
    for stem in [
        name.removesuffix(".lora_up.weight") for name in adapter if name.endswith(".lora_up.weight")
    ]:
        down, up = (adapter[f"{stem}.lora_{half}.weight"].flatten(1) for half in ("down", "up"))
        strength = scale * float(adapter.get(f"{stem}.alpha", len(down))) / len(down)
        changed[names[stem]] = tensors[names[stem]] + strength * (up @ down).view_as(tensors[names[stem]])
    return changed


def pipeline_of(kind, **components):
    """Its other components are None."""
    parameters = inspect.signature(kind).parameters
    absent = {name: None for name, each in parameters.items() if each.default is inspect.Parameter.empty}
    return kind(**absent | copy.deepcopy(components))


def fused(kind, adapter_file, scale=1, **components):
    """The components' weights after load_lora_weights and fuse_lora."""
    pipeline = pipeline_of(kind, **components)
    pipeline.load_lora_weights(str(adapter_file.parent), weight_name=adapter_file.name)
    pipeline.fuse_lora(components=list(components), lora_scale=scale)
    pipeline.unload_lora_weights()
    return {name: getattr(pipeline, name).state_dict() for name in components}


def assert_same_weights(actual, expected):
    torch.testing.assert_close(dict(actual), dict(expected), atol=2e-5, rtol=0)
