import dataclasses

import pytest
from parity import (
    assert_same_tensors,
    change_json,
    from_pretrained,
    hub_model,
    load,
    need,
    randomised,
    read_json,
    save,
    settings,
    torch,
)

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


@pytest.mark.hub
def test_real_weights_transcribe_the_same_after_the_way_back(weightport):
    files = (
        "generation_config.json",
        "preprocessor_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "normalizer.json",
    )
    real = hub_model("openai/whisper-tiny", *files)
    time = torch.arange(5 * 16000) / 16000
    sound = (
        torch.sin(2 * torch.pi * (110 + 30 * time) * time).sign() * torch.sin(9 * time).relu()
    ).numpy() / 4
    # The sound has few words in it, and transformers' own limit of 20 tokens must show if it holds.
    long = {"min_new_tokens": 40}

    def tokens(folder, **options):
        mel = transformers.AutoFeatureExtractor.from_pretrained(folder)(
            sound, sampling_rate=16000, return_tensors="pt"
        )
        return (
            from_pretrained(transformers.WhisperForConditionalGeneration, folder)
            .generate(**mel, **options)
            .tolist()
        )

    def transcript(folder):
        return transformers.pipeline("automatic-speech-recognition", folder, device="cpu")(
            sound, generate_kwargs=long | {"max_new_tokens": 60}
        )["text"]

    there = weightport.convert(real, "tiny.pt", "--target", "original")
    assert not weightport.warnings()
    back = weightport.convert(there, "back/")
    assert "--base" in weightport.run("convert", there, "back/", "--force").stdout
    for options in (
        long,
        {"language": "fr", "task": "translate", "return_timestamps": True, "max_new_tokens": 12},
    ):
        expected = tokens(real, **options)
        assert tokens(back, **options) == expected
        assert options is not long or len(expected[0]) >= 40

    expected = transcript(real)
    assert expected.strip()
    assert transcript(weightport.convert(there, "based/", "--base", real)) == expected


def tiny(n_vocab=50, n_mels=8, n_audio_ctx=10):
    audio = {"n_audio_ctx": n_audio_ctx, "n_audio_state": 24, "n_audio_head": 3, "n_audio_layer": 3}
    text = {"n_text_ctx": 32, "n_text_state": 24, "n_text_head": 2, "n_text_layer": 2}
    original = randomised(
        whisper.model.Whisper(whisper.model.ModelDimensions(n_mels=n_mels, n_vocab=n_vocab, **audio, **text))
    )
    return original, {"dims": dataclasses.asdict(original.dims), "model_state_dict": original.state_dict()}


def test_a_folder_runs_in_transformers_and_comes_back(weightport, tmp_path, assert_close):
    original, checkpoint = tiny()
    folder = weightport.convert(save(checkpoint, tmp_path / "model.pt"), "model/")

    mel, tokens = torch.randn(2, 8, 20), torch.randint(50, (2, 9))
    model = from_pretrained(transformers.WhisperForConditionalGeneration, folder)
    assert_close(model(input_features=mel, decoder_input_ids=tokens).logits, original(mel, tokens), 2e-5)
    assert model.generation_config.max_length == 32
    plan = weightport.report("plan", "model.pt")
    assert {each["name"] for each in plan["tensors"] + plan["tied"]} == model.state_dict().keys()

    model.model.save_pretrained(tmp_path / "base-class")
    for source in (folder, "base-class"):
        back = load(weightport.convert(source, "back.pt", "--target", "original", "--force"))
        assert not weightport.warnings()
        assert back.keys() == checkpoint.keys()
        assert back["dims"] == checkpoint["dims"]
        assert_same_tensors(back["model_state_dict"], checkpoint["model_state_dict"])
    again = weightport.convert("base-class", "again/", "--target", "transformers")
    assert_same_tensors(from_pretrained(type(model), again).state_dict(), model.state_dict())


@pytest.mark.parametrize(
    ("n_vocab", "n_mels"), [(51864, 80), (51865, 80), (51866, 128)], ids=["english", "multilingual", "v3"]
)
def test_a_folder_has_openais_tokens_and_spectrogram(weightport, tmp_path, n_vocab, n_mels, assert_close):
    original, checkpoint = tiny(n_vocab, n_mels, n_audio_ctx=100)
    folder = weightport.convert(save(checkpoint, tmp_path / "model.pt"), "model/")
    task = whisper.decoding.DecodingTask(original, whisper.DecodingOptions(language="en"))
    tokenizer, written = task.tokenizer, read_json(folder / "generation_config.json")
    expected = {
        "eos_token_id": tokenizer.eot,
        "decoder_start_token_id": tokenizer.sot,
        "prev_sot_token_id": tokenizer.sot_prev,
        "no_timestamps_token_id": tokenizer.no_timestamps,
        "begin_suppress_tokens": [*tokenizer.encode(" "), tokenizer.eot],
        "suppress_tokens": list(task._get_suppress_tokens()),
        "is_multilingual": original.is_multilingual,
    }
    if original.is_multilingual:
        expected["task_to_id"] = {"transcribe": tokenizer.transcribe, "translate": tokenizer.translate}
        expected["lang_to_id"] = {tokenizer.decode([each]): each for each in tokenizer.all_language_tokens}
    assert {key: written[key] for key in expected} == expected

    sound = torch.randn(2 * 16000) * torch.linspace(0, 1, 2 * 16000)
    mel = transformers.AutoFeatureExtractor.from_pretrained(folder)(sound.numpy(), sampling_rate=16000)
    assert_close(mel["input_features"][0], whisper.log_mel_spectrogram(sound, n_mels), 1e-4)
    weightport.convert(folder, "back.pt", "--target", "original")


@pytest.mark.parametrize(("n_vocab", "added"), [(51864, 1), (51865, 1), (51865, 7)])
def test_added_tokens_are_inexact(weightport, tmp_path, n_vocab, added):
    folder = weightport.convert(save(tiny(n_vocab, 80)[1], tmp_path / "model.pt"), "model/")
    model = from_pretrained(transformers.WhisperForConditionalGeneration, folder)
    model.resize_token_embeddings(n_vocab + added, mean_resizing=False)
    model.save_pretrained(tmp_path / "grown")
    assert "vocabulary" in weightport.inexact("grown", "grown.pt", "--target", "original")
    if n_vocab == 51865:
        (tmp_path / "grown/generation_config.json").unlink()
        assert "vocabulary" in weightport.inexact("grown", "grown.safetensors", "--target", "original")


def test_a_configuration_is_checked_and_its_lack_is_asked_for(weightport, tmp_path):
    _, checkpoint = tiny()
    config = weightport.convert(save(checkpoint, tmp_path / "model.pt"), "model/") / "config.json"
    change_json(config, activation_function="relu")
    assert "activation_function" in weightport.inexact("model", "relu.pt", "--target", "original")
    change_json(config, activation_function="gelu", decoder_layers=5)
    assert "decoder_layers = 5" in weightport.refusal("convert", "model", "back.pt", "--target", "original")

    config.unlink()
    assert weightport.asked("model", "back.pt", "--target", "original") == {"heads"}
    back = weightport.convert("model", "back.pt", "--target", "original", *settings(heads=3, n_text_head=2))
    assert load(back)["dims"] == checkpoint["dims"]
