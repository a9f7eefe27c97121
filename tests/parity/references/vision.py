"""DINOv2 and EVA-02 as their makers lay them out."""

from parity import torch

functional = torch.nn.functional

WIDTH = 24
HEADS = 3
PATCH = 4
GRID = 3
IMAGE_SIZE = PATCH * GRID
GATED_WIDTH = 64  # two thirds of four times the width
CLASSES = 7


def embed(w, image):
    kernel = w.matrix("patch_embed.proj.weight", WIDTH, 3, PATCH, PATCH)
    patches = functional.conv2d(image, kernel, w("patch_embed.proj.bias", WIDTH), stride=PATCH).flatten(2).mT
    class_token = w("cls_token", 1, 1, WIDTH).expand(len(image), -1, -1)
    return torch.cat([class_token, patches], 1) + w("pos_embed", 1, GRID * GRID + 1, WIDTH)


def attend(q, k, v, rotate=lambda x: x):
    q, k, v = (x.unflatten(-1, (HEADS, -1)).transpose(1, 2) for x in (q, k, v))
    return functional.scaled_dot_product_attention(rotate(q), rotate(k), v).transpose(1, 2).flatten(2)


def dinov2(w, image, depth=2, registers=0, swiglu=False):
    w("mask_token", 1, WIDTH)
    x = embed(w, image)
    if registers:
        x = torch.cat(
            [x[:, :1], w("register_tokens", 1, registers, WIDTH).expand(len(x), -1, -1), x[:, 1:]], 1
        )
    for block in (f"blocks.{n}" for n in range(depth)):
        qkv = w.linear(f"{block}.attn.qkv", w.norm(f"{block}.norm1", x), 3 * WIDTH)
        x = x + w(f"{block}.ls1.gamma", WIDTH, mean=1) * w.linear(
            f"{block}.attn.proj", attend(*qkv.chunk(3, -1)), WIDTH
        )
        y = w.norm(f"{block}.norm2", x)
        if swiglu:
            gate, value = w.linear(f"{block}.mlp.w12", y, 2 * GATED_WIDTH).chunk(2, -1)
            y = w.linear(f"{block}.mlp.w3", functional.silu(gate) * value, WIDTH)
        else:
            y = w.linear(
                f"{block}.mlp.fc2", functional.gelu(w.linear(f"{block}.mlp.fc1", y, 4 * WIDTH)), WIDTH
            )
        x = x + w(f"{block}.ls2.gamma", WIDTH, mean=1) * y
    return w.norm("norm", x)


def eva02(w, image, depth, split, end):
    """`end` is "mean" or "class_token" for a classifier's logits, or "pre-training" for the features."""
    # Random tables, so that a model which computed its own would differ.
    table_shape = (GRID, GRID) if end == "pre-training" else (GRID * GRID,)
    cos, sin = (w(f"rope.freqs_{name}", *table_shape, WIDTH // HEADS, std=0.7) for name in ("cos", "sin"))

    def rotate(x):
        patches = x[:, :, 1:]
        turned = torch.stack([-patches[..., 1::2], patches[..., ::2]], -1).flatten(-2)
        return torch.cat([x[:, :, :1], patches * cos.flatten(0, -2) + turned * sin.flatten(0, -2)], 2)

    x = embed(w, image)
    for block in (f"blocks.{n}" for n in range(depth)):
        w[f"{block}.attn.rope.freqs_cos"], w[f"{block}.attn.rope.freqs_sin"] = cos, sin
        y = w.norm(f"{block}.norm1", x)
        if split:
            q, k, v = (y @ w.matrix(f"{block}.attn.{name}_proj.weight", WIDTH, WIDTH).T for name in "qkv")
        else:
            q, k, v = (y @ w.matrix(f"{block}.attn.qkv.weight", 3 * WIDTH, WIDTH).T).chunk(3, -1)
        y = attend(q + w(f"{block}.attn.q_bias", WIDTH), k, v + w(f"{block}.attn.v_bias", WIDTH), rotate)
        x = x + w.linear(f"{block}.attn.proj", y, WIDTH)
        y = w.norm(f"{block}.norm2", x)
        if split:
            gate, value = (w.linear(f"{block}.mlp.{name}", y, GATED_WIDTH) for name in ("w1", "w2"))
            y = w.norm(f"{block}.mlp.ffn_ln", functional.silu(gate) * value)
        else:
            gate, value = w.linear(f"{block}.mlp.w12", y, 2 * GATED_WIDTH).chunk(2, -1)
            y = functional.silu(gate) * value
        x = x + w.linear(f"{block}.mlp.w3", y, WIDTH)

    if end == "mean":
        return w.linear("head", w.norm("fc_norm", x[:, 1:].mean(1)), CLASSES)
    x = w.norm("norm", x)
    if end == "class_token":
        return w.linear("head", x[:, 0], CLASSES)
    w("mask_token", 1, 1, WIDTH)
    w.linear("lm_head", x, CLASSES)
    return x
