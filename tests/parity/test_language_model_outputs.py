"""A language model's files: where they go when no output is named, and one that is lost."""

from language_models import tiny


def test_what_needs_its_configuration_becomes_a_folder(weightport, tmp_path):
    tiny(tmp_path / "model", "qwen2")
    weightport.convert("model", "packed.gguf")
    weightport.report("convert", "model", "--target", "mlx")
    weightport.report("convert", "packed.gguf", "--target", "transformers")
    weightport.report("convert", "packed.gguf", "--target", "transformers", "--out-dir", "all")
    for folder in ("model.mlx", "packed", "all/packed"):
        assert {"config.json", "tokenizer.json"} < {path.name for path in (tmp_path / folder).iterdir()}


def test_a_template_behind_a_broken_link_is_not_taken_for_none(weightport, tmp_path):
    tiny(tmp_path / "model", "qwen2")
    (tmp_path / "model/chat_template.jinja").unlink(missing_ok=True)
    (tmp_path / "model/chat_template.jinja").symlink_to("gone")
    assert "leads nowhere" in weightport.refusal("convert", "model", "out.gguf")
