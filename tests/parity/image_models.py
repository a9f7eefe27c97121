"""What the tests of timm's, torchvision's and transformers' models of images share."""

import functools

from parity import from_pretrained, load, need, randomised, read_json, torch

timm, torchvision, transformers = need("timm"), need("torchvision"), need("transformers")

SIZES = {"img_size": 12, "patch_size": 4, "embed_dim": 24, "depth": 2, "num_heads": 3}
# The same, in transformers' words.
CONFIG = {
    "image_size": 12,
    "patch_size": 4,
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
}


def saved_by_timm(folder, architecture, config=None, **arguments):
    arguments = SIZES | {"num_classes": 5} | arguments
    model = randomised(timm.create_model(architecture, **arguments))
    timm.models._hub.save_for_hf(model, folder, config, arguments, safe_serialization=True)
    return model


def opened(folder):
    """In the class that its configuration names."""
    name = read_json(folder / "config.json")["architectures"][0]
    lacks_pooler = {"add_pooling_layer": False} if name in ("ViTModel", "DeiTModel") else {}
    return from_pretrained(getattr(transformers, name), folder, **lacks_pooler)


def built(weightport, path):
    """In the class that the summary names."""
    libraries = {"timm": timm, "torchvision": torchvision, "torch": torch, "functools": functools}
    model = eval(weightport.last["build"], libraries)
    if getattr(model, "num_classes", None) == 0 and hasattr(model, "heads"):
        model.heads = torch.nn.Identity()
    model.load_state_dict(load(path), strict=True)
    return model.eval()


def result(model, image):
    """The logits, or without a head the tokens."""
    if isinstance(model, transformers.PreTrainedModel):
        return model(image)[0]
    return model(image) if model.num_classes else model.forward_features(image)
