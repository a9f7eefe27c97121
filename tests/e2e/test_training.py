"""Sharded checkpoints: DCP, per-rank DTensors and ZeRO."""

import json
import os
import resource
import shutil
import zipfile
from pathlib import Path

import pytest
from libraries import converted, facts, safetensors, torch
from program import contents, listing
from samples import dinov2

pytest.importorskip("torch.distributed.tensor")
from torch.distributed import checkpoint as dcp
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.tensor import Partial, Replicate
from torch.distributed.tensor.placement_types import _StridedShard
from training_runs import dtensor, grid, save_dcp, save_dtensors, save_zero, write_metadata


def random(**shapes):
    generator = torch.Generator().manual_seed(0)
    return {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}


WEIGHTS = random(matrix=(11, 7), few=(2, 5), vector=(13,))
SAVERS = {
    "dcp": lambda folder, tensors, ranks: save_dcp(folder, {"model": tensors}, grid(ranks)),
    "dtensor-ranks": save_dtensors,
    "zero-2": lambda folder, tensors, ranks: save_zero(folder, tensors, ranks, stage=2),
    "zero-3": save_zero,
}
every_format = pytest.mark.parametrize("kind", SAVERS)


def rank_file(rank):
    """The one that holds a rank's weights."""
    patterns = (f"__{rank}_0.distcp", f"model_*_rank_{rank}.pt", f"*rank_{rank}_mp*optim_states.pt")
    (path,) = (path for pattern in patterns for path in Path("run").rglob(pattern))
    return path


def refusal(weightport, source="run", *arguments):
    return weightport.refusal("convert", source, "out.safetensors", "--target", "as-is", *arguments)


def damage(path, tensor):
    data = Path(path).read_bytes()
    at = data.index(tensor.numpy().tobytes())
    Path(path).write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])


def resave(path, change):
    saved = torch.load(path, weights_only=False)
    change(saved)
    torch.save(saved, path)


@every_format
def test_1024_ranks_need_few_descriptors(weightport, kind):
    tensors = random(weight=(2045, 3))
    SAVERS[kind]("run", tensors, 1024)
    limited = weightport.with_options(
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    )
    assert converted(limited, "run") == facts(tensors)


@every_format
@pytest.mark.parametrize("rank", [0, 1, 2])
def test_a_missing_or_short_rank_is_refused_by_name(weightport, kind, rank):
    SAVERS[kind]("run", WEIGHTS, 3)
    path = rank_file(rank)
    os.truncate(path, path.stat().st_size - 1)
    assert path.name in (words := refusal(weightport)) and "truncated" in words
    path.unlink()
    assert path.name in (words := refusal(weightport)) and "missing" in words


@every_format
def test_a_changed_value_is_noticed(weightport, kind):
    SAVERS[kind]("run", WEIGHTS, 3)
    damage(rank_file(0), WEIGHTS["matrix"][0])
    assert rank_file(0).name in (words := refusal(weightport)) and "checksum" in words


@every_format
def test_a_rank_from_another_model_is_refused(weightport, kind):
    SAVERS[kind]("run", WEIGHTS, 3)
    SAVERS[kind]("other", WEIGHTS | random(matrix=(5, 7)), 3)
    shutil.copy(Path("other", *rank_file(1).parts[1:]), rank_file(1))
    assert rank_file(1).name in refusal(weightport)


@every_format
def test_one_file_alone_is_sent_to_its_folder(weightport, kind):
    SAVERS[kind]("run", WEIGHTS, 3)
    assert "the folder" in refusal(weightport, rank_file(1))


@every_format
def test_every_command_takes_it_as_it_does_one_file(weightport, kind):
    tensors = {name: torch.from_numpy(array) for name, array in dinov2().items()}
    SAVERS[kind]("run", tensors, 3)
    safetensors.save_file(tensors, "whole.safetensors")
    assert (
        weightport.json("inspect", "run")["family"]
        == weightport.json("inspect", "whole.safetensors")["family"]
    )
    weightport("diff", "run", "whole.safetensors")
    weightport("convert", "whole.safetensors", "theirs.safetensors", "--half")
    weightport("convert", "run", "ours.safetensors", "--half")
    assert facts(safetensors.load_file("ours.safetensors")) == facts(
        safetensors.load_file("theirs.safetensors")
    )
    weightport("verify", "run", "ours.safetensors", "--half")

    options = ("--target", "as-is", "--max-shard-size", "100kB")
    weightport("convert", "run", "once/", *options)
    for part in ("1/2", "2/2"):
        weightport("convert", "run", "parts/", *options, "--part", part)
    weightport("convert", "parts/", "--finish")
    assert contents("parts") == contents("once")

    SAVERS[kind]("later", tensors | {"norm.bias": tensors["norm.bias"] + 1}, 5)
    assert [item["name"] for item in weightport.json("diff", "run", "later", status=1)["different"]] == [
        "norm.bias"
    ]


@every_format
@pytest.mark.parametrize("place", ["run", "run/huggingface"])
def test_a_folder_gets_the_models_files_and_none_of_the_trainers(weightport, kind, place):
    SAVERS[kind]("run", WEIGHTS, 2)
    save_dcp("run/optimizer_0", {"optimizer": WEIGHTS}, grid(2))
    others = {"dcp": ["meta.pt"], "dtensor-ranks": ["fsdp_config.json", "optim_world_size_2_rank_0.pt"]}
    for name in ("rng_state_0.pth", *others.get(kind, ["zero_to_fp32.py"])):
        Path("run", name).write_text("{}")
    Path(place).mkdir(exist_ok=True)
    for name in ("config.json", "tokenizer.json", "README.md"):
        Path(place, name).write_text("{}")
    weightport("convert", "run", "out/", "--target", "as-is")
    assert listing("out") == ["README.md", "config.json", "model.safetensors", "tokenizer.json"]


def bytes_read(weightport, *arguments):
    process = weightport.start(*arguments)
    assert os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT).si_status == 0
    counters = Path(f"/proc/{process.pid}/io").read_text().split()
    process.communicate()
    return int(counters[counters.index("rchar:") + 1])


@pytest.mark.parametrize("kind", ["dcp", "zero"])
def test_weights_are_read_once_and_the_optimizer_never(weightport, kind):
    tensors = random(b=(1001, 1001), norm=(101,), a=(1001, 1001))
    moments = torch.full((3_000_000,), 0.5)
    if kind == "dcp":
        save_dcp("run", {"model": tensors, "optimizer": {"exp_avg": moments}}, grid(3))
    else:
        save_zero("run", tensors, 3, moments=moments)
    damage(rank_file(1), moments[:100])
    assert (
        bytes_read(weightport, "convert", "run", "out.safetensors", "--target=as-is", "--quiet") < 9_000_000
    )
    assert facts(safetensors.load_file("out.safetensors")) == facts(tensors)
    assert weightport.json("inspect", "run")["left_out"][0]["name"].startswith("optimizer")


PINWHEEL = [([0, 0], [4, 5]), ([0, 5], [7, 2]), ([7, 2], [4, 5]), ([4, 0], [7, 2]), ([4, 2], [3, 3])]


@pytest.mark.parametrize(
    "boxes", [grid(1, 3), grid(4, 9), lambda _: PINWHEEL], ids=["columns", "grid", "pinwheel"]
)
def test_dcp_chunks_may_be_cut_and_strided_in_any_way(weightport, boxes):
    tensors = {"matrix": WEIGHTS["matrix"]}
    save_dcp(
        "run", tensors, boxes, stored=lambda piece: piece.t().clone(memory_format=torch.contiguous_format).t()
    )
    assert converted(weightport, "run") == facts(tensors)


def test_dcp_chunks_that_span_tiles_can_be_transposed_and_cast(weightport):
    tensors = random(w=(701, 5, 203))
    save_dcp("run", tensors, grid(3, 2, 4))
    plan = weightport.json("plan", "run", "--target", "as-is", "--dtype", "bf16")
    (tensor,) = plan["tensors"]
    plan["tensors"] = [{"name": "w", "value": {"op": "permute", "axes": [2, 0, 1], "of": tensor["value"]}}]
    Path("plan.json").write_text(json.dumps(plan))
    weightport("convert", "run", "out.safetensors", "--plan", "plan.json")
    assert facts(safetensors.load_file("out.safetensors")) == facts(
        {"w": tensors["w"].permute(2, 0, 1).bfloat16()}
    )


@pytest.mark.parametrize(
    "boxes, words",
    [
        ([([0, 0], [4, 7]), ([5, 0], [6, 7])], "gap: none holds the element [4, 0]"),
        (PINWHEEL[:4], "gap: none holds the element [4, 2]"),
        ([], "gap"),
        ([([0, 0], [6, 7]), ([5, 0], [6, 7])], "overlap: several hold the element [5, 0]"),
        ([([0, 0], [6, 7]), ([5, 0], [5, 7])], "overlap"),  # with as many elements as the tensor has
        ([([0, 0], [11, 7])] * 2, "overlap"),
        ([([0, 0], [6, 7]), ([6, 0], [6, 7])], "does not fit"),
    ],
)
def test_dcp_chunks_must_cover_their_tensor_exactly(weightport, boxes, words):
    save_dcp("run", {"matrix": WEIGHTS["matrix"]}, lambda _: boxes)
    assert "'matrix'" in (message := refusal(weightport)) and words in message


@pytest.mark.parametrize("path", ["../outside", "inner/../../outside", "{}"])
def test_no_path_leaves_the_folder(weightport, path):
    metadata = save_dcp("run", WEIGHTS, grid(1))
    rank_file(0).rename("outside")
    Path("run/inner").mkdir()
    path = path.format(Path("outside").resolve())
    for place in metadata.storage_data.values():
        place.relative_path = path
    write_metadata("run", metadata)
    assert path in refusal(weightport)

    shutil.rmtree("run")
    Path("outside").unlink()
    save_zero("run", WEIGHTS, 2).rename("outside")
    Path("run/inner").mkdir()
    Path("run/latest").write_text(path)
    assert path in refusal(weightport)


def test_dcp_metadata_decides(weightport):
    metadata = save_dcp("run", WEIGHTS, grid(2))
    Path("run/__7_0.distcp").write_text("from an earlier save")
    metadata.planner_data = None
    write_metadata("run", metadata)
    assert converted(weightport, "run") == facts(WEIGHTS)
    os.remove("out.safetensors")

    next(iter(metadata.storage_data.values())).transform_descriptors = ["stream.rot13/1"]
    write_metadata("run", metadata)
    assert "stream.rot13/1" in refusal(weightport)
    os.remove("run/.metadata")
    assert "hidden" in refusal(weightport)


def test_dcp_ranks_that_saved_without_collectives(weightport):
    tensors = WEIGHTS | {"replica": torch.tensor(3)}
    Path("run").mkdir()
    for rank in range(2):
        own = save_dcp(str(rank), tensors, lambda shape, k=rank: [grid(2)(shape)[k if shape else 0]])
        Path(str(rank), "__0_0.distcp").rename(f"run/__{rank}_0.distcp")
        for place in own.storage_data.values():
            place.relative_path = f"__{rank}_0.distcp"
        write_metadata("run", own, f"__{rank}.metadata")
    assert converted(weightport, "run") == facts(tensors)
    os.remove("out.safetensors")
    os.remove("run/__1.metadata")
    assert "__1.metadata" in refusal(weightport)


def test_dcp_names_come_from_the_tree(weightport):
    one = torch.ones(2)
    state = {"optimizer": {"step": one}, "train_state": {"step": one}}
    for number, (tree, arguments, names) in enumerate(
        [
            ({"model": {"a.b": one, "list": [one, one]}} | state, [], {"a.b", "list.0", "list.1"}),
            ({"model.a.b": one} | state, [], {"model.a.b"}),
            (
                {"model.a.b": one} | state,
                ["--select", "."],
                {"model.a.b", "optimizer.step", "train_state.step"},
            ),
            ({"model": {"optimizer": {"w": one}}}, [], {"optimizer.w"}),
        ]
    ):
        save_dcp(f"run{number}", tree, grid(2))
        assert set(converted(weightport, f"run{number}", f"{number}.pth", *arguments)) == names
    save_dcp("run", state, grid(2))
    assert "only a trainer's state" in refusal(weightport)


def test_a_folder_is_stepped_into_only_where_that_is_no_guess(weightport):
    save_dcp("run/pytorch_model_fsdp_0", {"model": WEIGHTS}, grid(2))
    save_dcp("run/optimizer_0", {"optimizer": WEIGHTS}, grid(2))
    assert weightport.json("inspect", "run")["left_out"] == [{"name": "optimizer_0/", "tensors": 0}]
    shutil.copytree("run/pytorch_model_fsdp_0", "run/pytorch_model_fsdp_1")
    assert "pytorch_model_fsdp_1" in refusal(weightport)
    safetensors.save_file(own := random(w=(2,)), "run/model.safetensors")
    Path("run/.metadata").write_text("another program's")
    assert converted(weightport, "run") == facts(own)


@pytest.mark.parametrize(
    "placement", [Partial(), _StridedShard(0, split_factor=2)], ids=lambda p: type(p).__name__
)
def test_other_placements_are_refused(weightport, placement):
    save_dtensors("run", WEIGHTS, 2)
    resave(rank_file(0), lambda state: state.update(few=dtensor(WEIGHTS["few"], 0, 2, placement)))
    assert "'few'" in (words := refusal(weightport)) and type(placement).__name__ in words


def test_per_rank_files_must_agree(weightport):
    save_dtensors("run", WEIGHTS, 2)
    good = rank_file(1).read_bytes()
    for change in (
        lambda state: state.pop("few"),
        lambda state: state.update(few=WEIGHTS["few"]),
        lambda state: state.update(few=dtensor(WEIGHTS["few"], 0, 2)),
        lambda state: state.update(few=dtensor(WEIGHTS["few"], 1, 2, Replicate())),
    ):
        resave(rank_file(1), change)
        assert "'few'" in refusal(weightport)
        rank_file(1).write_bytes(good)
    shutil.copy(rank_file(0), "run/model_world_size_1_rank_0.pt")
    assert "different numbers of ranks" in refusal(weightport)


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_zero_keeps_frozen_parameters(weightport, stage):
    frozen = random(frozen=(5, 5))["frozen"].bfloat16()
    step = save_zero("run", WEIGHTS, 12, stage, frozen={"frozen": frozen})
    assert converted(weightport, "run") == facts(WEIGHTS | {"frozen": frozen.float()})
    os.remove("out.safetensors")
    needed = step / (
        "zero_pp_rank_10_mp_rank_00_model_states.pt" if stage == 3 else "mp_rank_00_model_states.pt"
    )
    needed.unlink()
    assert needed.name in refusal(weightport)


def test_zero_3_model_states_hold_no_weights(weightport):
    step = save_zero("run", WEIGHTS, 2)
    assert "ZeRO-3" in refusal(weightport, step / "zero_pp_rank_0_mp_rank_00_model_states.pt")
    for rank in range(2):
        rank_file(rank).unlink()
    assert "ZeRO-3" in refusal(weightport)


@pytest.mark.parametrize(
    "name",
    [
        "mp_rank_01_model_states.pt",
        "layer_01-model_00-model_states.pt",
        "expp_rank_0_mp_rank_00_optim_states.pt",
        "zero_pp_rank_2_mp_rank_00_optim_states.pt",
        "bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt",
    ],
)
def test_zero_refuses_files_that_it_cannot_join(weightport, name):
    step = save_zero("run", WEIGHTS, 2, stage=2)
    shutil.copy(rank_file(0), step / name)
    assert name in refusal(weightport)


def test_latest_names_the_step(weightport):
    save_zero("newer", random(other=(4,)), 2).rename(save_zero("run", WEIGHTS, 2).with_name("global_step9"))
    Path("run/latest").write_text("global_step1\n")
    assert converted(weightport, "run") == facts(WEIGHTS)
    os.remove("out.safetensors")
    Path("run/latest").write_text("global_step5")
    assert "global_step5" in refusal(weightport)


@pytest.mark.parametrize("stage", [2, 3])
def test_zero_loses_no_parameter_that_the_optimizer_was_not_given(weightport, stage):
    step = save_zero("run", WEIGHTS, 2, stage=stage)
    idle = torch.empty(0) if stage == 3 else torch.arange(4).bfloat16()
    for path in step.glob("*_model_states.pt"):
        resave(path, lambda saved: saved["module"].update(idle=idle))
    if stage == 3:
        assert "'idle'" in refusal(weightport)
        assert converted(weightport, "run", "out.safetensors", "--select", ".") == facts(WEIGHTS)
    else:
        assert converted(weightport, "run") == facts(WEIGHTS | {"idle": idle.float()})


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_zero_takes_a_parameter_once_though_the_module_renames_it(weightport, stage):
    step = save_zero("run", WEIGHTS, 2, stage=stage)
    for path in step.glob("*_model_states.pt"):
        resave(path, lambda saved: saved["module"].update(renamed=saved["module"].pop("few")))
    assert converted(weightport, "run") == facts(WEIGHTS)


def test_dcp_metadata_is_held_to_its_archives_checksum(weightport):
    SAVERS["dcp"]("run", WEIGHTS, 2)
    with zipfile.ZipFile("run.zip", "w") as archive:
        for path in Path("run").iterdir():
            archive.write(path)
    assert converted(weightport, "run.zip", "whole.safetensors") == facts(WEIGHTS)
    Path("run.zip").write_bytes(Path("run.zip").read_bytes().replace(b"matrix", b"matrik"))
    assert "checksum" in refusal(weightport, "run.zip")


@pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:TypedStorage")
def test_dcp_files_that_are_safetensors_are_refused_as_that(weightport):
    writer = dcp.FileSystemWriter("run", serialization_format=SerializationFormat.SAFETENSORS)
    dcp.save(WEIGHTS, storage_writer=writer)
    assert "serialization_format" in refusal(weightport)


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("mp_rank_00_model_states.pt", "layer_0_expert_0_mp_rank_00_model_states.pt"),
        ("shard-00001-model-00001-of-00001.safetensors", "shard-00002-model-00001-of-00001.safetensors"),
    ],
)
def test_a_file_is_a_piece_where_the_rest_lies_beside_it(weightport, name, other):
    (torch.save if name.endswith(".pt") else safetensors.save_file)(WEIGHTS, name)
    assert converted(weightport, name, "alone.safetensors") == facts(WEIGHTS)
    shutil.copy(name, other)
    assert "--select ." in refusal(weightport, name)


def test_a_data_loaders_state_is_not_taken_for_the_weights(weightport):
    loader = {"_snapshot": {"generator": torch.get_rng_state()}}
    save_dtensors("run/actor", WEIGHTS, 2)
    torch.save(loader, "run/data.pt")
    assert "'actor'" in refusal(weightport)
    save_dcp("accelerate/pytorch_model_fsdp_0", {"model": WEIGHTS}, grid(2))
    torch.save(loader, "accelerate/dl_state_dict.bin")
    assert converted(weightport, "accelerate") == facts(WEIGHTS)


def test_trainers_second_copy_under_fsdp_is_no_second_model(weightport):
    Path("run").mkdir()
    torch.save(WEIGHTS, "run/pytorch_model_fsdp.bin")
    assert converted(weightport, "run") == facts(WEIGHTS)
    safetensors.save_file(WEIGHTS, "run/model.safetensors")
    weightport("convert", "run", "out/", "--target", "as-is")
    assert listing("out") == ["model.safetensors"]


def test_a_finished_model_is_named_beside_what_is_left_of_its_run(weightport):
    SAVERS["dcp"]("run", WEIGHTS, 2)
    os.remove("run/.metadata")
    safetensors.save_file(WEIGHTS, "run/model.safetensors")
    assert "'model.safetensors' instead" in refusal(weightport)


def test_the_latest_step_brings_its_own_configuration(weightport):
    for step in (1, 2):
        Path(f"run/step-{step}").mkdir(parents=True)
        safetensors.save_file(WEIGHTS, f"run/step-{step}/model.safetensors")
        Path(f"run/step-{step}/config.json").write_text(json.dumps({"step": step}))
    Path("run/latest").symlink_to("step-2")
    weightport("convert", "run", "out/", "--target", "as-is")
    assert contents("out")["config.json"] == contents("run/step-2")["config.json"]
    assert listing("out") == ["config.json", "model.safetensors"]


def test_a_base_may_keep_its_configuration_apart(weightport):
    save_dtensors("run", WEIGHTS, 2)
    Path("run/huggingface").mkdir()
    Path("run/huggingface/config.json").write_text("{}")
    safetensors.save_file(WEIGHTS, "bare.safetensors")
    weightport("convert", "bare.safetensors", "out/", "--target", "as-is", "--base", "run")
    assert listing("out") == ["config.json", "model.safetensors"]
