"""Tiny CLIPs and SigLIPs, each built by its own library, and what they compute."""

import copy
import json

from parity import from_pretrained, need, randomised, save, torch

open_clip, transformers = need("open_clip"), need("transformers")

WORDS, POSITIONS, SIDE = 99, 7, 12

# The towers differ in every size, so that no two can change places unseen.
OPEN_CLIP = {
    "clip": {
        "embed_dim": 20,
        "vision_cfg": {
            "image_size": SIDE,
            "patch_size": 4,
            "width": 48,
            "layers": 3,
            "head_width": 12,
            "mlp_ratio": 2.1,
        },
        "text_cfg": {"context_length": POSITIONS, "vocab_size": WORDS, "width": 32, "layers": 2, "heads": 2},
    },
    "siglip": {
        "embed_dim": 48,
        "init_logit_bias": -10,
        "custom_text": True,
        "vision_cfg": {
            "image_size": SIDE,
            "timm_model_name": "vit_base_patch16_siglip_224",
            "timm_pool": "map",
            "timm_proj": "none",
            "timm_model_kwargs": {
                "img_size": SIDE,
                "patch_size": 4,
                "embed_dim": 48,
                "depth": 3,
                "num_heads": 4,
                "mlp_ratio": 2.1,
            },
        },
        "text_cfg": {
            "context_length": POSITIONS,
            "vocab_size": WORDS,
            "width": 32,
            "layers": 2,
            "heads": 2,
            "no_causal_mask": True,
            "proj_bias": True,
            "pool_type": "last",
            "norm_kwargs": {"eps": 1e-6},
        },
    },
}
CLASSES = {"clip": transformers.CLIPModel, "siglip": transformers.SiglipModel}


def merged(values, changes):
    if not (isinstance(values, dict) and isinstance(changes, dict)):
        return copy.deepcopy(changes)
    return copy.deepcopy(values) | {key: merged(values.get(key), value) for key, value in changes.items()}


def open_clip_folder(folder, family, images=None, **changes):
    """Saves a model as open_clip publishes one, and gives it."""
    folder.mkdir(exist_ok=True)
    config = {"model_cfg": merged(OPEN_CLIP[family], changes)} | (
        {"preprocess_cfg": images} if images else {}
    )
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    model = randomised(open_clip.create_model(f"local-dir:{folder}"))
    save(model.state_dict(), folder / "open_clip_model.safetensors")
    return model


def transformers_folder(folder, family, **changes):
    text = {
        "vocab_size": WORDS,
        "max_position_embeddings": POSITIONS,
        "hidden_size": 32,
        "intermediate_size": 50,
    }
    text |= {"num_hidden_layers": 2, "num_attention_heads": 2, "bos_token_id": 0, "eos_token_id": WORDS - 1}
    vision = {"image_size": SIDE, "patch_size": 4, "hidden_size": 48, "intermediate_size": 71}
    vision |= {"num_hidden_layers": 3, "num_attention_heads": 4}
    own = {"projection_dim": 20} if family == "clip" else {"text_config": {"projection_size": 48}}
    config = merged(merged({"text_config": text, "vision_config": vision}, own), changes)
    model = randomised(CLASSES[family](CLASSES[family].config_class(**config)))
    model.save_pretrained(folder)
    return model


def in_transformers(folder, family):
    return from_pretrained(CLASSES[family], folder)


def in_open_clip(folder):
    """open_clip loads strictly."""
    return open_clip.create_model(f"local-dir:{folder}", require_pretrained=True).eval()


def outputs(model, side=SIDE):
    """Both towers' features and the logits. Each text has the highest id, and 5 in another place."""
    generator = torch.Generator().manual_seed(1)
    images = torch.randn(3, 3, side, side, generator=generator)
    texts = torch.randint(6, WORDS - 1, (3, POSITIONS), generator=generator)
    texts[[0, 1, 2], [2, 4, 5]], texts[[0, 1, 2], [4, 1, 3]] = WORDS - 1, 5
    if isinstance(model, transformers.PreTrainedModel):
        features = (
            model.get_image_features(images).pooler_output,
            model.get_text_features(texts).pooler_output,
        )
        logits = model(input_ids=texts, pixel_values=images).logits_per_image
    else:
        features, (logits, _) = (
            (model.encode_image(images), model.encode_text(texts)),
            model.get_logits(images, texts),
        )
    return torch.cat([*features, logits], dim=1)
