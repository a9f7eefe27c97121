"""hf:// as an input: it reads as its folder would, and brings no more than is needed."""

import json
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from downloads import BODY, NEWER, NEWER_BODY, TENSORS, cached, convert, gives
from file_server import File
from mock_hub import NAME, REPO
from program import PATIENCE, contents, listing
from samples import dinov2, holds, load, plain, save

BIG = plain(elements=250_000)
SIDE_FILES = {
    "config.json": b'{"torch_dtype": "float32"}',
    "vocab.txt": b"a\nb",
    "1_Pooling/a b#.json": b"{}",
}


def in_shards(tensors):
    shards = {name: f"model-0000{n}-of-00004.safetensors" for n, name in enumerate(tensors, 1)}
    files = {shard: safetensors.numpy.save({name: tensors[name]}) for name, shard in shards.items()}
    return files | {"model.safetensors.index.json": json.dumps({"weight_map": shards}).encode()}


def write_folder(folder, files):
    for name, body in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(body)


@pytest.fixture
def splits():
    """As llama.cpp writes them: a long vocabulary and no tensor in the first."""
    gguf = pytest.importorskip("gguf")
    Path("splits").mkdir()
    writer = gguf.GGUFWriter("splits/m.gguf", "toy", split_max_tensors=2, small_first_shard=True)
    writer.add_token_list([f"token {n}" for n in range(20_000)])
    writer.add_token_scores([0.5] * 20_000)
    for name, tensor in BIG.items():
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return contents("splits")


def test_a_name_gives_what_its_folder_gives_from_one_copy_of_the_weights(hub):
    copies = dict.fromkeys(["pytorch_model.bin", "model.fp16.safetensors", "onnx/model.onnx"], NEWER_BODY)
    files = SIDE_FILES | copies | {"model.safetensors": BODY, "runs/last.ckpt": NEWER_BODY, "empty": b""}
    hub.publish(files)
    write_folder("local", files)
    for source, output in (("local", "expected/"), (NAME, "out/"), (NAME, "again/")):
        hub.program("convert", source, output, "--target", "as-is", "--half")
    assert contents("out") == contents("again") == contents("expected")
    assert set(contents("out")) == {*SIDE_FILES, "model.safetensors", "empty"}
    assert hub.downloads() == ["model.safetensors"] and hub.store.bytes_sent(".ckpt") == 0


@pytest.mark.parametrize("name", ["vocoder.safetensors", "vocoder.npz"])
@pytest.mark.parametrize("elements", [10_000, 17_000])
def test_a_second_network_comes_along_as_from_a_folder(hub, name, elements):
    save("local/extra/" + name, plain(elements=elements))
    write_folder("local", {"model.safetensors": BODY})
    hub.publish(contents("local"))
    hub.program("convert", NAME, "out/", "--half")
    assert contents("out/extra") == contents("local/extra")


def test_a_narrower_copy_stays_on_the_hub(hub):
    def narrowed(dtype):
        return safetensors.numpy.save({name: each.astype(dtype) for name, each in BIG.items()})

    copies = {"small/int8.safetensors": narrowed(np.int8), "small/half.ckpt": narrowed(np.float16)}
    hub.publish(copies | {"model.safetensors": safetensors.numpy.save(BIG)})
    report = hub.program.json("convert", NAME, "out/", "--half")
    assert {each["name"] for each in report["not_copied"]} == set(copies)
    assert hub.downloads() == ["model.safetensors"]


def test_a_pipeline_and_its_components(hub):
    index = {"_class_name": "P", "unet": ["diffusers", "U"], "text_encoder": ["transformers", "T"]}
    files = {"model_index.json": json.dumps(index).encode(), "whole.safetensors": NEWER_BODY}
    files |= {"unet/diffusion_pytorch_model.safetensors": BODY, "unet/diffusion_pytorch_model.bin": BODY}
    files |= {"text_encoder/model.safetensors": NEWER_BODY, "text_encoder/model.fp16.safetensors": BODY}
    files |= {"unet/config.json": b"{}", "text_encoder/config.json": b"{}"}
    hub.publish(files)
    assert gives(hub.program, NAME + "/unet/", TENSORS)
    assert hub.downloads() == ["unet/diffusion_pytorch_model.safetensors"]
    hub.program("convert", NAME, "out/", "--target", "as-is")
    weights = ["text_encoder/model.safetensors", "unet/diffusion_pytorch_model.safetensors"]
    assert hub.downloads() == weights == [name for name in contents("out") if not name.endswith(".json")]
    assert holds("out/" + weights[0], NEWER) and hub.program.json("verify", NAME, "out/")["same"]


def test_a_component_that_stays_as_it_is_comes_in_one_copy(hub):
    save("local/vision/model.safetensors", dinov2(blocks=1))
    index = {"_class_name": "P", "vision": ["transformers", "V"], "other": ["transformers", "T"]}
    files = contents("local") | {"model_index.json": json.dumps(index).encode(), "other/config.json": b"{}"}
    copies = ["other/model.safetensors", "other/model.fp16.safetensors", "other/pytorch_model.bin"]
    hub.publish(files | dict.fromkeys(copies, NEWER_BODY) | {copies[0]: BODY})
    hub.program("convert", NAME, "out/", "--target", "transformers", "--set", "heads=2")
    assert contents("out/other") == {"config.json": b"{}", "model.safetensors": BODY}
    assert hub.downloads() == ["other/model.safetensors", "vision/model.safetensors"]


@pytest.mark.parametrize(
    ("revision", "spelt"), [("v1", "v1"), ("refs/pr/7", "refs/pr/7"), ("a/b", "a%2Fb"), ("v1", None)]
)
def test_a_revision_and_a_path(hub, revision, spelt):
    commit = hub.publish({"x@y/w.safetensors": BODY, "x@y/v.safetensors": NEWER_BODY}, revision=revision)
    hub.publish({"x@y/w.safetensors": NEWER_BODY})
    assert gives(hub.program, f"{NAME}@{spelt or commit}/x@y/w.safetensors", TENSORS)
    assert gives(hub.program, f"hf://models/{REPO}/x@y", NEWER)


def test_a_branch_is_followed_and_unchanged_files_are_kept(hub):
    files = in_shards(TENSORS)
    first = hub.publish(files)
    assert gives(hub.program, NAME, TENSORS)
    changed = TENSORS | {"layer.0.weight": NEWER["layer.0.weight"]}
    hub.publish(in_shards(changed))
    assert gives(hub.program, NAME, changed) and len(hub.downloads()) == 5
    asked = len(hub.server.requests)
    assert gives(hub.program, f"{NAME}@{first}", TENSORS) and len(hub.server.requests) == asked


def test_shards_come_at_once(hub):
    hub.publish(in_shards(BIG))
    together = threading.Barrier(4, timeout=PATIENCE)
    for name, file in hub.files.items():
        file.before = together.wait if name.endswith(".safetensors") else None
    assert gives(hub.program, NAME, BIG)


@pytest.mark.parametrize(
    ("path", "output"), [("", "net-0.5b"), ("@main/v1.5/", "v1.5"), ("/v1.5/w.safetensors", "w")]
)
def test_the_output_is_named_after_the_input(hub, path, output):
    hub.publish({"model.safetensors": BODY, "v1.5/w.safetensors": BODY})
    hub.program("convert", NAME + path, "--target", "as-is")
    assert listing() == [output + ".safetensors"]


@pytest.mark.parametrize("kind", ["file", "shards", "splits"])
@pytest.mark.parametrize("by", ["name", "url"])
def test_inspect_reads_the_headers_alone(hub, request, kind, by):
    files = {"file": {"model.safetensors": safetensors.numpy.save(BIG)}, "shards": in_shards(BIG)}.get(kind)
    files = files or request.getfixturevalue("splits")
    commit = hub.publish(files)
    write_folder("local", files)
    source = NAME if by == "name" else f"{hub.server.url}/{REPO}/resolve/{commit}/{max(files)}"
    remote, local = hub.program.json("inspect", source), hub.program.json("inspect", "local")
    assert all(remote[key] == local[key] for key in ("tensors", "metadata", "format", "bytes"))
    assert hub.downloads() == [] and hub.store.bytes_sent() < sum(map(len, files.values())) / 5
    assert sum(map(len, cached(hub.program).values())) < 10_000
    assert gives(hub.program, source, BIG)


def test_detect_plan_and_a_refusal_download_no_weights(hub):
    save("local/model.safetensors", dinov2())
    commit = hub.publish(contents("local"))
    for source in (NAME, f"{hub.server.url}/{REPO}/resolve/{commit}/model.safetensors"):
        assert hub.program.json("detect", source) == hub.program.json("detect", "local")
    hub.program("plan", NAME, "--target", "transformers")
    hub.program.refusal("convert", NAME, "out/", "--target", "nothing", status=2)
    assert hub.downloads() == []


def test_a_store_that_gives_no_ranges(hub):
    hub.publish({"model.safetensors": BODY})
    hub.files["model.safetensors"].gives_excerpts = False
    assert len(hub.program.json("inspect", NAME)["tensors"]) == 4


def test_a_missing_split_by_url(weightport, server, splits):
    urls = [server.add("/" + name, File(body)) for name, body in splits.items() if "00002-of" not in name]
    assert "m-00002-of-00003.gguf" in weightport.refusal(*convert(urls[0]))


def test_other_formats_and_archives(hub):
    save("w.npz", TENSORS)
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.writestr("inner/model.safetensors", NEWER_BODY)
    hub.publish(contents())
    assert gives(hub.program, NAME, TENSORS) and gives(hub.program, NAME + "/all.zip/inner", NEWER)


def test_a_name_is_an_input_anywhere(hub):
    save("original.safetensors", dinov2(blocks=1))
    hub.program("convert", "original.safetensors", "ported/", "--target", "transformers", "--set", "heads=2")
    hub.publish({"model.safetensors": Path("original.safetensors").read_bytes()})
    hub.publish(contents("ported") | {"preprocessor_config.json": b'{"own": 1}'}, "me/base")
    hub.publish(contents("ported"), "me/ported")
    ported = "hf://me/ported"

    assert hub.program.json("diff", "ported", ported)["same"]
    assert hub.program.json("verify", NAME, ported)["same"]
    hub.program("convert", NAME, "based/", "--target", "transformers", "--base", "hf://me/base")
    assert Path("based/preprocessor_config.json").read_bytes() == b'{"own": 1}'
    hub.program("learn", NAME, ported, "learnt.json")

    layer = "encoder.layer.0.attention.attention.query"
    down, up = np.ones((1, 64), np.float32), np.ones((64, 1), np.float32)
    adapter = {f"base_model.model.{layer}.lora_A.weight": down, f"base_model.model.{layer}.lora_B.weight": up}
    config = b'{"peft_type": "LORA", "r": 1, "lora_alpha": 2}'
    hub.publish(
        {"adapter_model.safetensors": safetensors.numpy.save(adapter), "adapter_config.json": config},
        "me/lora",
    )
    hub.program("convert", ported, "merged.safetensors", "--lora", "hf://me/lora@main:0.25")
    before = load("ported/model.safetensors")[layer + ".weight"]
    assert np.array_equal(load("merged.safetensors")[layer + ".weight"], before + np.float32(0.5))


def test_an_average_and_a_look_at_values(hub):
    hub.publish(in_shards(TENSORS), revision="old")
    hub.publish({"model.safetensors": NEWER_BODY})
    hub.program("average", NAME + "@old:3", NAME, "--to", "mean.npz")
    for name, mean in load("mean.npz").items():
        assert np.allclose(mean, 0.75 * TENSORS[name] + 0.25 * NEWER[name], atol=1e-6)
    hub.publish(in_shards(BIG))
    tensors = hub.program.json("inspect", NAME, "--stats")["tensors"]
    assert [tensor["max"] for tensor in tensors] == pytest.approx([values.max() for values in BIG.values()])


def test_a_template_gives_its_header_alone(hub):
    weight = BIG["layer.0.weight"].reshape(250, 1000)
    save("linear.safetensors", {"fc.weight": weight})
    hub.publish(
        {"init.safetensors": safetensors.numpy.save({"fc/kernel": np.zeros((1000, 250), np.float32)})}
    )
    hub.program("convert", "linear.safetensors", "out.npz", "--target", "flax", "--template", NAME)
    assert holds("out.npz", {"fc/kernel": weight.T}) and hub.downloads() == []


def test_parts_of_one_output(hub):
    hub.publish(in_shards(BIG))
    for step in (["--part", "1/2"], ["--part", "2/2"], ["--finish"]):
        hub.program("convert", NAME, "out/", "--target", "as-is", "--max-shard-size", "1MB", *step)
    assert holds("out", BIG)


@pytest.mark.parametrize("name", ["gpt2", "a/b@", "a/../b", "a/b/../c", "a/b@../c", "a--b/c", "a/b c", ""])
def test_a_malformed_name_asks_nothing(hub, name):
    assert "hf://OWNER/NAME" in hub.program.refusal(*convert("hf://" + name), status=2)
    assert hub.server.requests == []
