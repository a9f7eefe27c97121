"""Tiny random pipelines of each kind that a single file holds, configured as that kind's releases are."""

import string

import diffusers
import torch
import transformers
from parity import randomised

WIDTH, GROUPS = 16, 4
WORDS = [
    "<|startoftext|>",
    *string.ascii_lowercase,
    *(f"{each}</w>" for each in string.ascii_lowercase),
    "<|endoftext|>",
]
BETAS = {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012, "steps_offset": 1}
XL = {"addition_embed_type": "text_time", "addition_time_embed_dim": 4, "use_linear_projection": True}

# Each has what sets its release apart: where the attention is, how deep, and so where the upsamplers are.
UNETS = {
    "sd1": {"cross_attention_dim": WIDTH, "layers_per_block": 2, "attends": [True, False]},
    "sd2": {"cross_attention_dim": WIDTH, "use_linear_projection": True, "attends": [True, True, False]},
    "sdxl": {**XL, "cross_attention_dim": 8 + WIDTH, "projection_class_embeddings_input_dim": 6 * 4 + WIDTH,
             "transformer_layers_per_block": [1, 1, 2], "attends": [False, True, True]},
    "refiner": {**XL, "cross_attention_dim": WIDTH, "projection_class_embeddings_input_dim": 5 * 4 + WIDTH,
                "transformer_layers_per_block": 2, "attends": [False, True, False]},
}  # fmt: skip
NO_QUANT = {"latent_channels": 16, "use_quant_conv": False, "use_post_quant_conv": False}
VAES = {
    "sdxl": {"scaling_factor": 0.13025},
    "refiner": {"scaling_factor": 0.13025},
    "sd3": {**NO_QUANT, "scaling_factor": 1.5305, "shift_factor": 0.0609},
    "flux": {**NO_QUANT, "scaling_factor": 0.3611, "shift_factor": 0.1159},
}


def encoder_arguments(kind):
    arguments = {"layers_per_block": 1, "attention_head_dim": 2, "norm_num_groups": GROUPS} | UNETS[kind]
    attends = arguments.pop("attends")
    return attends, arguments | {
        "block_out_channels": [8, 16, 24][: len(attends)],
        "down_block_types": ["CrossAttnDownBlock2D" if each else "DownBlock2D" for each in attends],
    }


def unet(kind, **changes):
    attends, arguments = encoder_arguments(kind)
    up = ["CrossAttnUpBlock2D" if each else "UpBlock2D" for each in reversed(attends)]
    return randomised(diffusers.UNet2DConditionModel(up_block_types=up, sample_size=8, **arguments | changes))


def controlnet(kind):
    arguments = encoder_arguments(kind)[1]
    return randomised(
        diffusers.ControlNetModel(conditioning_embedding_out_channels=[4, 6, 8, 10], **arguments)
    )


def vae(kind):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    return randomised(
        diffusers.AutoencoderKL(
            block_out_channels=[4, 8], norm_num_groups=GROUPS, **blocks, **VAES.get(kind, {})
        )
    )


def clip(activation, projects=False, layers=2, width=WIDTH):
    config = transformers.CLIPTextConfig(
        vocab_size=len(WORDS),
        hidden_size=width,
        intermediate_size=24,
        projection_dim=WIDTH,
        num_attention_heads=2,
        num_hidden_layers=layers,
        hidden_act=activation,
        bos_token_id=0,
        eos_token_id=2,
        pad_token_id=1,
    )
    return randomised(
        (transformers.CLIPTextModelWithProjection if projects else transformers.CLIPTextModel)(config)
    )


def t5():
    sizes = {"d_model": 2 * WIDTH, "d_ff": 20, "d_kv": 6, "num_heads": 3, "num_layers": 2}
    config = transformers.T5Config(vocab_size=len(WORDS), feed_forward_proj="gated-gelu", **sizes)
    return randomised(transformers.T5EncoderModel(config))


def tokenizer():
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    return transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=77)


def stable_diffusion(kind, prediction_type, channels):
    parts = {"unet": unet(kind, in_channels=channels), "vae": vae(kind)}
    schedule = BETAS | {"prediction_type": prediction_type}
    if kind in ("sd1", "sd2"):
        if kind == "sd1":
            scheduler = diffusers.PNDMScheduler(skip_prk_steps=True, set_alpha_to_one=False, **schedule)
        else:
            scheduler = diffusers.DDIMScheduler(clip_sample=False, set_alpha_to_one=False, **schedule)
        made = (
            diffusers.StableDiffusionInpaintPipeline if channels == 9 else diffusers.StableDiffusionPipeline
        )
        return made(
            **parts,
            text_encoder=clip("quick_gelu") if kind == "sd1" else clip("gelu", layers=23),
            tokenizer=tokenizer(),
            scheduler=scheduler,
            safety_checker=None,
            feature_extractor=None,
            requires_safety_checker=False,
        )
    parts |= {"text_encoder_2": clip("gelu", projects=True), "tokenizer_2": tokenizer()}
    is_v = prediction_type == "v_prediction"
    parts["scheduler"] = diffusers.EulerDiscreteScheduler(
        timestep_spacing="leading", rescale_betas_zero_snr=is_v, **schedule
    )
    if kind == "sdxl":  # diffusers tells the two encoders apart by their widths.
        return diffusers.StableDiffusionXLPipeline(
            **parts, text_encoder=clip("quick_gelu", width=8), tokenizer=tokenizer()
        )
    return diffusers.StableDiffusionXLImg2ImgPipeline(
        **parts,
        text_encoder=None,
        tokenizer=None,
        requires_aesthetics_score=True,
        force_zeros_for_empty_prompt=False,
    )


def flow_matching(kind):
    sizes = {
        "num_attention_heads": 2,
        "attention_head_dim": 16,
        "num_layers": 2,
        "joint_attention_dim": 2 * WIDTH,
    }
    parts = {"vae": vae(kind), "tokenizer": tokenizer(), "tokenizer_2": tokenizer()}
    parts["scheduler"] = diffusers.FlowMatchEulerDiscreteScheduler(
        shift=3.0, use_dynamic_shifting=kind == "flux"
    )
    if kind == "flux":
        transformer = diffusers.FluxTransformer2DModel(
            **sizes,
            num_single_layers=1,
            pooled_projection_dim=WIDTH,
            guidance_embeds=True,
            axes_dims_rope=[4, 6, 6],
        )
        return diffusers.FluxPipeline(
            **parts, transformer=randomised(transformer), text_encoder=clip("quick_gelu"), text_encoder_2=t5()
        )
    transformer = diffusers.SD3Transformer2DModel(
        **sizes, caption_projection_dim=32, pooled_projection_dim=2 * WIDTH, pos_embed_max_size=6
    )
    return diffusers.StableDiffusion3Pipeline(
        **parts, transformer=randomised(transformer), text_encoder=clip("quick_gelu", projects=True),
        text_encoder_2=clip("gelu", projects=True), text_encoder_3=t5(), tokenizer_3=tokenizer(),
    )  # fmt: skip


def pipeline(kind, prediction_type="epsilon", channels=4):
    return stable_diffusion(kind, prediction_type, channels) if kind in UNETS else flow_matching(kind)


def settings(kind):
    """All that a single file of this kind cannot tell."""
    given = ["heads=2", f"norm_num_groups={GROUPS}"]
    given += ["unet.addition_time_embed_dim=4"] if kind in ("sdxl", "refiner") else []
    given += ["transformer.axes_dims_rope=[4,6,6]"] if kind == "flux" else []
    return [word for each in given for word in ("--set", each)]


def draw(pipe):
    name = type(pipe).__name__
    image = torch.linspace(0, 1, 3 * 16 * 16).reshape(1, 3, 16, 16)
    options = {"image": image, "strength": 1.0} if "Img2Img" in name else {"height": 16, "width": 16}
    if "Inpaint" in name:
        options |= {"image": image, "mask_image": (image[:, :1] > 0.2).float()}
    if hasattr(pipe, "transformer"):
        options["max_sequence_length"] = 8
    pipe.set_progress_bar_config(disable=True)
    return pipe(
        "a cat", num_inference_steps=2, generator=torch.manual_seed(0), output_type="pt", **options
    ).images
