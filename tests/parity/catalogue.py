"""Models with no weights behind them: their tensors, and what they compute. All is worked out once."""

import functools
import hashlib
import inspect
import json
import math
import warnings

from parity import need, torch

timm, torchvision, transformers = need("timm"), need("torchvision"), need("transformers")
from torch.utils._python_dispatch import TorchDispatchMode

DTYPES = {
    torch.float32: "F32",
    torch.float64: "F64",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.bool: "BOOL",
}


class WithoutInitialising(torch.overrides.TorchFunctionMode):
    """Filling tensors that have no values would take most of the time."""

    FILLS = ("uniform_", "normal_", "kaiming_uniform_", "constant_", "erfinv_", "mul_", "add_", "clamp_")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if getattr(function, "__name__", "") in self.FILLS:
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs or {})


def empty(build, *arguments, device="meta", **options):
    with torch.device(device), WithoutInitialising(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return build(*arguments, **options).eval()


def names(library):
    models = timm if library == "timm" else torchvision.models
    return [f"{library}/{name}" for name in models.list_models()]


def architecture(name):
    library, model = name.split("/")
    if library == "timm":
        build, options = timm.create_model, {}
    else:
        has_backbone = (
            "weights_backbone" in inspect.signature(torchvision.models.get_model_builder(model)).parameters
        )
        build, options = torchvision.models.get_model, {"weights_backbone": None} if has_backbone else {}
    try:
        return empty(build, model, **options)
    except (NotImplementedError, RuntimeError):
        # Some constructors compute their sizes with tensors.
        return empty(build, model, device="cpu", **options)


def layout_of(model):
    tensors = model.state_dict()
    if isinstance(model, transformers.PreTrainedModel):
        # Its files keep the names of transformers 4.
        tensors = need("transformers.core_model_loading").revert_weight_conversion(model, tensors)
    return {name: [DTYPES[tensor.dtype], list(tensor.shape)] for name, tensor in tensors.items()}


class Operations(TorchDispatchMode):
    """Notes what the shapes of weights do not show, in words that are the same in every library."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        name = function.overloadpacket.__name__.strip("_")
        # One over single pixels is a linear layer, which the shapes show.
        if name == "convolution" and (args[1].shape[2:], args[3], args[4], args[8]) != (
            (1, 1),
            [1, 1],
            [0, 0],
            1,
        ):
            self.seen.add(
                f"convolution {list(args[1].shape)} gives {list(result.shape)}, {args[3:6]}, {args[8]} groups"
            )
        elif "batch_norm" in name or name in ("native_layer_norm", "native_group_norm"):
            self.seen.add(f"{'batch_norm' if 'batch' in name else name}, epsilon {args[-1]:g}")
        elif "softmax" in name:
            self.seen.add(f"attention over {result.shape[-1]} tokens, {math.prod(result.shape[:-1])} times")
        elif "pool" in name:
            self.seen.add(f"{name} {args[1:3]}")
        elif name in ("mean", "amax"):
            self.seen.add(f"{name} of {args[0].numel() // result.numel()}")
        elif name in (
            "gelu",
            "relu",
            "leaky_relu",
            "silu",
            "sigmoid",
            "tanh",
            "hardswish",
            "mish",
            "elu",
            "rsqrt",
            "roll",
        ):
            self.seen.add(f"{name} {(kwargs or {}).get('approximate', '')}".removesuffix("none").strip())
        return result


def operations_of(model, size):
    with torch.device("meta"), torch.no_grad(), Operations() as operations:
        model.to("meta")(torch.empty(1, *size))
    return sorted(operations.seen)


def planned_model(target):
    """The model that a transformers configuration or a summary's line builds."""
    if isinstance(target, str):
        return empty(
            eval, target, {"timm": timm, "torchvision": torchvision, "torch": torch, "functools": functools}
        )
    model_class = getattr(transformers, target["architectures"][0])
    return empty(model_class, model_class.config_class.from_dict(target))


class Catalogue:
    def __init__(self, folder):
        self.folder = folder

    def remembered(self, key, make):
        path = self.folder / f"{key.replace('/', '.')}.json"
        if not path.exists():
            path.write_text(json.dumps(make()))
        return json.loads(path.read_text())

    def source(self, name):
        """An architecture's tensors and, for timm's, the config.json that it publishes."""

        def make():
            model, config = architecture(name), None
            if name.startswith("timm/"):
                timm.models._hub.save_config_for_hf(model, self.folder / "config.json")
                config = json.loads((self.folder / "config.json").read_text())
            return {"tensors": layout_of(model), "config": config}

        return self.remembered(name, make)

    def behaviour(self, name):
        """The size of its images, its attention heads and its operations."""

        def make():
            model, config = architecture(name), self.source(name)["config"]
            size = config["pretrained_cfg"]["input_size"] if config else [3, 224, 224]
            heads = [module.num_heads for module in model.modules() if hasattr(module, "num_heads")]
            return {"size": size, "heads": heads, "operations": operations_of(model, size)}

        return self.remembered(f"behaviour/{name}", make)

    def target(self, target, size):
        def make():
            model = planned_model(target)
            return {"tensors": layout_of(model), "operations": operations_of(model, size)}

        digest = hashlib.sha256(json.dumps([target, size, transformers.__version__]).encode()).hexdigest()
        return self.remembered(f"target/{digest}", make)
