"""A tiny random transformer of each image and video generator, and how diffusers reads its single file."""

import copy
import inspect

import diffusers
import torch
from diffusers.loaders.single_file_model import SINGLE_FILE_LOADABLE_CLASSES

TEXT, POOLED, TOKENS = 12, 10, 5
HEADS = {"num_attention_heads": 2, "attention_head_dim": 16}
FLUX = {**HEADS, "in_channels": 8, "num_layers": 2, "num_single_layers": 3, "joint_attention_dim": TEXT}

# By the family's name: the class, and its arguments. Each is 32 wide.
MODELS = {
    "sd3": ("SD3Transformer2DModel", {
        **HEADS, "in_channels": 4, "out_channels": 4, "num_layers": 3, "joint_attention_dim": TEXT,
        "caption_projection_dim": 32, "pooled_projection_dim": POOLED, "pos_embed_max_size": 6}),
    "flux1": ("FluxTransformer2DModel", {
        **FLUX, "pooled_projection_dim": POOLED, "guidance_embeds": True, "axes_dims_rope": [4, 6, 6]}),
    "flux2": ("Flux2Transformer2DModel", {**FLUX, "axes_dims_rope": [2, 4, 4, 6]}),
    "wan": ("WanTransformer3DModel", {
        **HEADS, "in_channels": 4, "out_channels": 4, "text_dim": TEXT, "freq_dim": 20, "ffn_dim": 24,
        "num_layers": 2}),
    "qwen-image": ("QwenImageTransformer2DModel", {
        **HEADS, "in_channels": 8, "out_channels": 2, "num_layers": 2, "joint_attention_dim": TEXT,
        "axes_dims_rope": [4, 6, 6]}),
    "z-image": ("ZImageTransformer2DModel", {
        "in_channels": 4, "dim": 32, "n_layers": 2, "n_refiner_layers": 1, "n_heads": 2, "n_kv_heads": 2,
        "cap_feat_dim": TEXT, "axes_dims": [4, 6, 6]}),
}  # fmt: skip

# What their single files cannot tell, for --set.
SETTINGS = {
    "sd3": "heads=2",
    "flux1": "axes_dims_rope=[4,6,6]",
    "flux2": "axes_dims_rope=[2,4,4,6]",
    "wan": "heads=2",
    "qwen-image": "axes_dims_rope=[4,6,6]",
    "z-image": "axes_dims=[4,6,6]",
}


def randomised(model):
    """Norms and biases too, so that no two tensors can be exchanged unnoticed."""
    generator = torch.Generator().manual_seed(0)
    for tensor in model.state_dict().values():
        tensor.copy_(torch.randn(tensor.shape, generator=generator) * 0.2)
    return model.eval().requires_grad_(False)


def build(name, **changes):
    kind, arguments = MODELS[name]
    return randomised(getattr(diffusers, kind)(**arguments | changes))


def inputs(name, **changes):
    """Keyword arguments for the model that `build` makes of the same changes."""
    config = MODELS[name][1] | changes
    generator = torch.Generator().manual_seed(1)

    def random(*shape):
        return torch.randn(shape, generator=generator)

    channels, text, timestep = config["in_channels"], random(1, TOKENS, TEXT), torch.tensor([0.3])
    if name == "z-image":
        return {"x": [random(channels, 1, 4, 6)], "t": timestep, "cap_feats": [text[0]]}
    shape = {"sd3": (channels, 4, 6), "wan": (channels, 2, 4, 6)}.get(name, (6, channels))
    given = {"hidden_states": random(1, *shape), "encoder_hidden_states": text, "timestep": timestep}
    if name in ("sd3", "flux1"):
        given["pooled_projections"] = random(1, POOLED)
    if name in ("flux1", "flux2"):
        axes = len(config["axes_dims_rope"])
        given |= {"img_ids": random(6, axes) * 3, "txt_ids": random(TOKENS, axes) * 3}
        if config.get("guidance_embeds", True):
            given["guidance"] = torch.tensor([3.5])
    if name == "qwen-image":
        given["img_shapes"] = [[(1, 2, 2), (1, 1, 2)]]
    if config.get("use_additional_t_cond"):
        given["additional_t_cond"] = torch.tensor([1])
    if config.get("image_dim"):
        # Wan takes all but the last 512 tokens for the image's.
        frames = 2 if config.get("pos_embed_seq_len") else 1
        given["encoder_hidden_states"] = random(1, 512, TEXT)
        given["encoder_hidden_states_image"] = random(frames, 3, config["image_dim"])
    return given


def read_single_file(model, tensors):
    """The state dict that diffusers makes of a single file's tensors, for a model of this class and size."""
    function = SINGLE_FILE_LOADABLE_CLASSES[type(model).__name__]["checkpoint_mapping_fn"]
    if isinstance(model, diffusers.FluxTransformer2DModel):
        # It has the released width as a constant.
        scope = dict(function.__globals__)
        exec(inspect.getsource(function).replace("3072", str(model.inner_dim)), scope)
        function = scope[function.__name__]
    return function(checkpoint=copy.copy(tensors), config=model.config)
