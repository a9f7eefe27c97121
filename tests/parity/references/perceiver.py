"""DeepMind's six Perceivers over their Haiku parameters: matrices are [in, out], images channels-last.

Widths that transformers fixes in code are kept, and so are the released models' head and block counts.
"""

import math

from parity import torch

functional = torch.nn.functional

LATENTS = 5
WIDTH = 32
LAYERS = 3
CLASSES = 7
VOCABULARY = 11
FLOW_SIZE = (4, 6)
# What the multimodal model's tensors cannot tell.
VIDEO = {"num_frames": 2, "image_size": 2, "audio_samples_per_frame": 8, "output_shape": [1, 2, 8, 8]}
SAMPLES_PER_PATCH = 4


def linear(w, name, x, outputs):
    return x @ w(f"{name}/w", x.shape[-1], outputs, std=x.shape[-1] ** -0.5) + w(f"{name}/b", outputs)


def norm(w, name, x):
    size = x.shape[-1]
    return torch.layer_norm(x, [size], w(f"{name}/scale", size, mean=1), w(f"{name}/offset", size), 1e-5)


def table(w, name, rows, width):
    return w(f"{name}/pos_embs", rows, width, std=1)[None]


def attention(w, name, queries, inputs, heads, qk_width, v_width):
    qk_width = qk_width or inputs.shape[-1]
    q = linear(w, f"{name}/linear", queries, qk_width)
    k = linear(w, f"{name}/linear_1", inputs, qk_width)
    v = linear(w, f"{name}/linear_2", inputs, v_width or qk_width)
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (q, k, v))
    mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
    return linear(w, f"{name}/linear_3", mixed, queries.shape[-1])


def mlp(w, name, x):
    hidden = functional.gelu(linear(w, f"{name}/linear", x, x.shape[-1]), approximate="tanh")
    return linear(w, f"{name}/linear_1", hidden, x.shape[-1])


def cross_attend(w, name, queries, inputs, residual, heads=1, qk_width=None, v_width=None):
    name += "/cross_attention"
    normed = norm(w, f"{name}/layer_norm", queries), norm(w, f"{name}/layer_norm_1", inputs)
    x = attention(w, f"{name}/attention", *normed, heads, qk_width, v_width)
    if residual:
        x = x + queries
    return x + mlp(w, f"{name}/mlp", norm(w, f"{name}/layer_norm_2", x))


def encode(w, inputs, blocks, heads, name="perceiver_encoder/~", cross_heads=1, qk_width=None, v_width=None):
    z = table(w, f"{name}/trainable_position_encoding", LATENTS, WIDTH)
    z = cross_attend(w, name, z, inputs, True, cross_heads, qk_width, v_width)
    for layer in blocks * [f"{name}/self_attention" + (f"_{n}" if n else "") for n in range(LAYERS)]:
        normed = norm(w, f"{layer}/layer_norm", z)
        z = z + attention(w, f"{layer}/attention", normed, normed, heads, qk_width, v_width)
        z = z + mlp(w, f"{layer}/mlp", norm(w, f"{layer}/layer_norm_1", z))
    return z


def decode(w, name, queries, z, outputs, residual=False):
    name += "/~/basic_decoder"
    return linear(w, f"{name}/output", cross_attend(w, name, queries, z, residual), outputs)


def fourier(positions, bands, resolution):
    frequencies = torch.stack([torch.linspace(1, size / 2, bands) for size in resolution])
    angles = math.pi * (positions[:, :, None] * frequencies).flatten(1)
    return torch.cat([positions, angles.sin(), angles.cos()], -1)[None]


def points(axes):
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), -1).flatten(0, -2)


def with_positions(x, bands, resolution):
    positions = points([torch.linspace(-1, 1, size) for size in x.shape[1:-1]])
    return torch.cat([x.flatten(1, -2), fourier(positions, bands, resolution)], -1)


def language(w, tokens):
    embeddings = w("embed/embeddings", VOCABULARY, 24)
    x = embeddings[tokens] + table(w, "trainable_position_encoding", tokens.shape[1], 24)
    z = encode(w, x, blocks=1, heads=8, cross_heads=8, qk_width=16, v_width=WIDTH)
    queries = table(w, "basic_decoder/~/trainable_position_encoding", tokens.shape[1], 24)
    decoded = cross_attend(w, "basic_decoder", queries, z, False, heads=8, qk_width=256, v_width=24)
    return decoded @ embeddings.T + w("embedding_decoder/bias", VOCABULARY)


def classify(w, inputs, residual=True):
    query = table(w, "classification_decoder/~/basic_decoder/~/trainable_position_encoding", 1, WIDTH)
    return decode(
        w, "classification_decoder", query, encode(w, inputs, blocks=8, heads=8), CLASSES, residual
    )[:, 0]


def learned(w, image, residual=True):
    x = image.flatten(1, 2) @ w("image_preprocessor/~/conv2_d/w", 1, 1, 3, 256)[0, 0]
    x = x + w("image_preprocessor/~/conv2_d/b", 256)
    scope = "image_preprocessor/~_build_network_inputs"
    positions = table(w, f"{scope}/trainable_position_encoding", x.shape[1], 256)
    positions = linear(w, f"{scope}/position_encoding_projector/linear", positions, 256)
    return classify(w, torch.cat([x, positions], -1), residual)


def pixels(w, image):
    return classify(w, with_positions(image, 64, (224, 224)))


def conv(w, image):
    """Pads as transformers does, since no weights can make up for Haiku's own padding."""
    stem = "image_preprocessor/~/conv2_d_downsample/~"
    windows = functional.pad(image, (0, 0, 3, 3, 3, 3)).unfold(1, 7, 2).unfold(2, 7, 2)
    x = torch.einsum("byxihw,hwio->byxo", windows, w(f"{stem}/conv/w", 7, 7, 3, 64))
    for statistic in ("mean_ema", "var_ema"):
        w(f"{stem}/batchnorm/~/{statistic}/hidden", 1, 1, 1, 64)
        w[f"{stem}/batchnorm/~/{statistic}/counter"] = torch.tensor(9, dtype=torch.int32)
    x = x - w(f"{stem}/batchnorm/~/mean_ema/average", 1, 1, 1, 64)
    x = x * (w(f"{stem}/batchnorm/~/var_ema/average", 1, 1, 1, 64, mean=2) + 1e-5).rsqrt()
    x = x * w(f"{stem}/batchnorm/scale", 1, 1, 1, 64, mean=1) + w(f"{stem}/batchnorm/offset", 1, 1, 1, 64)
    x = x.relu().unfold(1, 3, 2).unfold(2, 3, 2).amax((-2, -1))
    return classify(w, with_positions(x, 64, (56, 56)))


def flow(w, frames):
    """`frames` is [1, 2, height, width, 27]: two frames, with the 3 by 3 pixels around each point."""
    x = linear(w, "image_preprocessor/patches_linear", torch.cat(frames.unbind(1), -1), 64)
    x = with_positions(x, 64, FLOW_SIZE)
    return decode(w, "flow_decoder", x, encode(w, x, blocks=1, heads=16), 2).unflatten(1, FLOW_SIZE) / 100


def padded(w, scope, modalities, least):
    width = max(x.shape[-1] for x in modalities.values()) + least
    return {
        name: torch.cat(
            [x, table(w, f"{scope}/{name}_padding", 1, width - x.shape[-1]).expand(-1, x.shape[1], -1)], -1
        )
        for name, x in modalities.items()
    }


def multimodal(w, video, audio):
    """Decodes every point. The label is masked, so it is no input."""
    resolution = (VIDEO["num_frames"], VIDEO["image_size"], VIDEO["image_size"])
    patches = video.unfold(2, 4, 4).unfold(3, 4, 4).movedim(4, -1).flatten(4)
    sound = audio.reshape(1, -1, SAMPLES_PER_PATCH)
    inputs = {
        "audio": with_positions(sound, 192, [audio.numel()]),
        "image": with_positions(patches, 32, resolution),
        "label": torch.zeros(1, 1, CLASSES),
    }
    inputs = padded(w, "multimodal_preprocessor", inputs, 4)
    masks = {
        name: table(w, f"multimodal_preprocessor/{name}_mask_token", 1, x.shape[-1])
        for name, x in inputs.items()
    }
    z = encode(w, torch.cat([inputs["audio"], inputs["image"], masks["label"]], 1), 1, 8, "encoder/~")

    def every_point(sizes):
        return points([-1 + 2 * torch.arange(size) / size for size in sizes])

    queries = {
        "audio": fourier(every_point(sound.shape[1:2]), 192, [audio.numel()]),
        "image": fourier(every_point(video.shape[1:4]), 32, resolution),
        "label": table(w, "classification_decoder/~/basic_decoder/~/trainable_position_encoding", 1, 20),
    }
    queries = list(padded(w, "multimodal_decoder/~decoder_query", queries, 2).values())
    decoded = decode(w, "multimodal_decoder", torch.cat(queries, 1), z, 12)
    sound, image, label = decoded.split([query.shape[1] for query in queries], 1)
    return {
        "audio": linear(w, "audio_postprocessor/linear", sound, SAMPLES_PER_PATCH).flatten(1),
        "image": linear(w, "projection_postprocessor/linear", image, 3),
        "label": linear(w, "classification_postprocessor/linear", label, CLASSES)[:, 0],
    }
