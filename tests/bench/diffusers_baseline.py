"""diffusers_baseline.py FILE DTYPE CONFIG OUTPUT [LORA]: diffusers loads a single file, and saves a folder.

CONFIG is a pipeline's folder, which needs no weights. The LoRA is fused between the two.
"""

import os
import sys
from pathlib import Path

import torch

# The newer diffusers is installed beside the environment's own.
sys.path.insert(0, str(Path(sys.prefix, "generators")))
os.environ["HF_HUB_OFFLINE"] = "1"


def main(source: str, dtype: str, config: str, output: str, adapter: str = "") -> None:
    from diffusers import StableDiffusionPipeline

    pipeline = StableDiffusionPipeline.from_single_file(
        source,
        config=config,
        local_files_only=True,
        dtype=torch.float16 if dtype == "F16" else torch.float32,
        tokenizer=None,
        safety_checker=None,
        feature_extractor=None,
    )
    if adapter:
        pipeline.load_lora_weights(Path(adapter).parent, weight_name=Path(adapter).name)
        pipeline.fuse_lora()
        pipeline.unload_lora_weights()
    pipeline.save_pretrained(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
