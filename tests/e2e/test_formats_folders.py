"""A folder, an index or one of its files gives the whole model that its library would load, or a refusal."""

import json
import resource
import shutil
from pathlib import Path

import pytest
from libraries import converted, facts, need, safetensors, torch

INDEX = Path("model/model.safetensors.index.json")
WEIGHTS = {f"w{number}": torch.full((20,), float(number)) for number in range(6)}


def shard(number):
    return Path(f"model/model-{number:05}-of-00003.safetensors")


def save_shards(tensors=WEIGHTS, folder="model", **options):
    Path(folder).mkdir(exist_ok=True)
    need("huggingface_hub").save_torch_state_dict(tensors, folder, max_shard_size=160, **options)


def keep_in_index(wanted):
    index = json.loads(INDEX.read_text())
    index["weight_map"] = {name: file for name, file in index["weight_map"].items() if wanted(name, file)}
    INDEX.write_text(json.dumps(index))


def refusal(weightport, source="model"):
    return weightport.refusal("convert", source, "out.pth", "--target", "as-is")


def gpt2(seed):
    transformers = need("transformers")
    torch.manual_seed(seed)
    config = transformers.GPT2Config(
        vocab_size=16, n_positions=8, n_embd=8, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    return transformers.GPT2Model(config)


def as_transformers_loads(folder):
    return facts(need("transformers").GPT2Model.from_pretrained(folder).state_dict())


def set_in_config(**values):
    config = Path("model/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | values))


@pytest.mark.parametrize("number", [1, 2, 3])
def test_an_index_that_omits_a_shard_is_refused_whether_or_not_the_shard_is_there(weightport, number):
    save_shards()
    keep_in_index(lambda _, file: file != shard(number).name)
    assert f"leaves out the shard '{shard(number).name}'" in refusal(weightport)
    shard(number).unlink()
    assert f"'{shard(number).name}' is missing" in refusal(weightport, INDEX)


@pytest.mark.parametrize("numbers", [range(3), range(4)], ids=["to-2", "to-3"])
def test_shards_may_count_from_zero(weightport, numbers):
    Path("model").mkdir()
    tensors = {f"w{number}": WEIGHTS[f"w{number}"] for number in numbers}
    for number in numbers:
        safetensors.save_file({f"w{number}": tensors[f"w{number}"]}, shard(number))
    INDEX.write_text(json.dumps({"weight_map": {f"w{number}": shard(number).name for number in numbers}}))
    assert converted(weightport, "model") == facts(tensors)
    keep_in_index(lambda name, _: name != "w0")
    assert shard(0).name in refusal(weightport)


def test_a_tensor_that_the_index_does_not_name_is_kept(weightport):
    model = gpt2(0)
    model.save_pretrained("model", max_shard_size=3000)
    keep_in_index(lambda name, _: name != "h.0.ln_1.bias")
    assert converted(weightport, "model") == facts(model.state_dict())


def test_a_name_in_two_shards_must_have_the_same_values(weightport):
    save_shards()
    last = {name: tensor.clone() for name, tensor in safetensors.load_file(shard(3)).items()}
    safetensors.save_file(last | {"w0": WEIGHTS["w0"]}, shard(3))
    assert converted(weightport, "model") == facts(WEIGHTS)
    for other in (WEIGHTS["w0"] + torch.eye(20)[-1], WEIGHTS["w0"].view(4, 5), WEIGHTS["w0"].int()):
        safetensors.save_file(last | {"w0": other}, shard(3))
        assert f"'w0' is in both '{shard(1).name}' and '{shard(3).name}'" in refusal(weightport)


@pytest.mark.parametrize(
    "lay_out", [torch.clone, lambda tensor: tensor.T.contiguous().T], ids=["same", "other"]
)
def test_large_copies_are_compared_by_value_however_they_lie(weightport, lay_out):
    tied = torch.arange(1100 * 1000.0).view(1100, 1000)
    Path("model").mkdir()
    INDEX.write_text(json.dumps({"weight_map": {"tied": "a.bin", "w1": "b.bin"}}))
    torch.save({"tied": tied}, "model/a.bin")
    copy = lay_out(tied)
    torch.save({"tied": copy, "w1": WEIGHTS["w1"]}, "model/b.bin")
    assert converted(weightport, "model") == facts({"tied": tied, "w1": WEIGHTS["w1"]})
    copy[-1, -2] = 0
    torch.save({"tied": copy, "w1": WEIGHTS["w1"]}, "model/b.bin")
    assert "'tied' is in both" in refusal(weightport)


@pytest.mark.parametrize("pattern", ["model{suffix}.safetensors", "weights.fp16{suffix}.safetensors"])
def test_one_shard_can_be_looked_at_but_is_not_converted_as_a_model(weightport, pattern):
    save_shards(filename_pattern=pattern)
    [index], first = Path("model").glob("*.json"), min(Path("model").glob("*-of-*"))
    assert f"'{index.name}'" in refusal(weightport, first)
    index.unlink()
    assert "one shard of several" in refusal(weightport, first)
    assert "index" in refusal(weightport)

    assert len(weightport.json("inspect", first)["tensors"]) == 2
    assert converted(weightport, first, "out.pth", "--select", ".") == facts(safetensors.load_file(first))


def test_a_shard_is_known_by_its_index_whatever_its_name(weightport):
    Path("model").mkdir()
    places = {"w0": "model.safetensors", "w1": "extra.safetensors"}
    for name, file in places.items():
        safetensors.save_file({name: WEIGHTS[name]}, f"model/{file}")
    INDEX.write_text(json.dumps({"weight_map": places}))
    for file in places.values():
        assert INDEX.name in refusal(weightport, f"model/{file}")
    assert converted(weightport, "model").keys() == places.keys()


def test_a_whole_file_saved_over_shards_is_read(weightport):
    gpt2(0).save_pretrained("model", max_shard_size=3000)
    stale = INDEX.read_text()
    gpt2(1).save_pretrained("model")
    assert not list(Path("model").glob("*-of-*"))
    for number, index in enumerate([stale, "{broken"]):
        INDEX.write_text(index)
        assert converted(weightport, "model", f"{number}.pth") == as_transformers_loads("model")


def test_a_whole_file_beside_shards_is_refused_naming_both(weightport):
    save_shards()
    safetensors.save_file({"w0": torch.ones(1)}, "model/model.safetensors")
    message = refusal(weightport)
    assert "'model.safetensors'" in message
    assert f"'{INDEX.name}'" in message
    assert converted(weightport, INDEX) == facts(WEIGHTS)
    assert converted(weightport, "model/model.safetensors", "one.pth") == facts({"w0": torch.ones(1)})
    INDEX.unlink()
    assert "both 'model.safetensors' and shards" in refusal(weightport)


def test_an_index_with_no_shards_gives_way_to_another_format(weightport):
    save_shards(folder="other")
    save_shards(safe_serialization=False)
    shutil.copy(Path("other", INDEX.name), INDEX)
    assert converted(weightport, "model") == facts(WEIGHTS)


@pytest.mark.parametrize("sharded", [False, True])
def test_the_weights_that_the_configuration_names_are_read(weightport, sharded):
    gpt2(0).save_pretrained("model")
    named = gpt2(1).state_dict()
    if sharded:
        save_shards(named, filename_pattern="tuned{suffix}.safetensors")
    else:
        safetensors.save_file(named, "model/tuned.safetensors")
    name = "tuned.safetensors" + (".index.json" if sharded else "")
    set_in_config(transformers_weights=name, unused=float("nan"))
    assert converted(weightport, "model") == as_transformers_loads("model") == facts(named)


@pytest.mark.parametrize("named", ["gone.safetensors", "../outside.safetensors", 3])
def test_a_configuration_that_names_no_file_of_its_folder_is_refused(weightport, named):
    save_shards()
    safetensors.save_file(WEIGHTS, "outside.safetensors")
    Path("model/config.json").write_text(json.dumps({"transformers_weights": named}))
    assert "transformers_weights" in refusal(weightport)


def test_a_broken_configuration_matters_only_if_it_names_the_weights(weightport):
    save_shards()
    Path("model/config.json").write_text('{"model_type": ')
    assert converted(weightport, "model") == facts(WEIGHTS)
    Path("model/config.json").write_text('{"transformers_weights": ')
    assert "config.json" in refusal(weightport)


@pytest.mark.parametrize("pattern", ["consolidated.{:02}.pth", "consolidated.{}.pth"])
def test_model_parallel_parts_are_converted_only_together(weightport, pattern):
    Path("model").mkdir()
    parts = [Path("model", pattern.format(number)) for number in range(2)]
    for part, tensor in zip(parts, WEIGHTS.values(), strict=False):
        torch.save({"w": tensor}, part)
    assert converted(weightport, "model") == facts({"part.0.w": WEIGHTS["w0"], "part.1.w": WEIGHTS["w1"]})
    for part in parts:
        assert "Give the folder" in refusal(weightport, part)

    Path("model/checklist.chk").write_text("".join(f"{'0' * 32}  {part.name}\n" for part in parts))
    parts[1].rename(parts[1].name)
    assert "Give the folder" in refusal(weightport, parts[1].name)
    for source in ("model", parts[0]):
        assert f"'{parts[1].name}', which is missing" in refusal(weightport, source)


def test_one_tensor_parallel_rank_is_refused(weightport):
    torch.save({"module": WEIGHTS}, "mp_rank_00_model_states.pt")
    assert converted(weightport, "mp_rank_00_model_states.pt") == facts(WEIGHTS)
    torch.save({"module": WEIGHTS}, "mp_rank_01_model_states.pt")
    for rank in "01":
        assert "one rank" in refusal(weightport, f"mp_rank_0{rank}_model_states.pt")


def test_a_thousand_shards_need_few_descriptors(weightport):
    tensors = {f"w{number}": torch.full((40,), float(number)) for number in range(1024)}
    save_shards(tensors)
    assert len(list(Path("model").glob("*-of-01024.safetensors"))) == 1024
    limited = weightport.with_options(
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    )
    assert converted(limited, "model") == facts(tensors)
    limited("diff", "model", "model")
