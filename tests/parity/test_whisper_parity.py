import dataclasses

import pytest
from parity import assert_same_tensors, from_pretrained, hub_model, load, need, randomised, save, torch

transformers = need("transformers")
whisper = need("whisper")


@pytest.mark.hub
def test_real_weights_run_in_openais_package(weightport, assert_close):
    real = hub_model("openai/whisper-tiny")
    converted = weightport.convert(real, "tiny.pt", "--target", "original")
    original = whisper.load_model(str(converted), device="cpu").eval()
    assert (original.dims.n_audio_head, original.dims.n_text_head) == (6, 6)

    mel, tokens = torch.randn(1, 80, 3000), torch.tensor([[50258, 50259, 50359, 50363, 2425, 1002]])
    model = from_pretrained(transformers.WhisperForConditionalGeneration, real)
    assert_close(original(mel, tokens), model(input_features=mel, decoder_input_ids=tokens).logits, 1e-3)

    back = weightport.convert(converted, "back/")
    assert_same_tensors(load(back / "model.safetensors"), load(f"{real}/model.safetensors"))
    config = from_pretrained(type(model), back).config
    for key in (
        "encoder_attention_heads",
        "decoder_start_token_id",
        "eos_token_id",
        "pad_token_id",
        "begin_suppress_tokens",
    ):
        assert getattr(config, key) == getattr(model.config, key), key


def test_a_folder_runs_in_transformers_and_comes_back(weightport, tmp_path, assert_close):
    audio = {"n_audio_ctx": 10, "n_audio_state": 24, "n_audio_head": 3, "n_audio_layer": 3}
    text = {"n_text_ctx": 12, "n_text_state": 24, "n_text_head": 2, "n_text_layer": 2}
    original = randomised(
        whisper.model.Whisper(whisper.model.ModelDimensions(n_mels=8, n_vocab=50, **audio, **text))
    )
    checkpoint = {"dims": dataclasses.asdict(original.dims), "model_state_dict": original.state_dict()}
    folder = weightport.convert(save(checkpoint, tmp_path / "model.pt"), "model/")

    mel, tokens = torch.randn(2, 8, 20), torch.randint(50, (2, 9))
    model = from_pretrained(transformers.WhisperForConditionalGeneration, folder)
    assert_close(model(input_features=mel, decoder_input_ids=tokens).logits, original(mel, tokens), 2e-5)

    back = load(weightport.convert(folder, "back.pt", "--target", "original"))
    assert back.keys() == checkpoint.keys()
    assert back["dims"] == checkpoint["dims"]
    assert_same_tensors(back["model_state_dict"], checkpoint["model_state_dict"])
