"""convert --part and --finish"""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from program import contents, listing, resume, wait_for
from samples import change_one_byte, dinov2, holds, plain, save

OPTIONS = ("--target", "as-is", "--max-shard-size", "8kB")
CONVERT = ("convert", "in.safetensors", "out/", *OPTIONS)
INDEX = "model.safetensors.index.json"


def shard(number):
    return f"out/model-{number:05}-of-00008.safetensors"


@pytest.fixture(autouse=True)
def tensors():
    """One for each of eight shards."""
    return save("in.safetensors", plain(count=8, elements=2000))


def run_parts(weightport, *numbers, count=4):
    for number in numbers:
        weightport(*CONVERT, "--part", f"{number}/{count}")


@pytest.mark.parametrize("finish", [CONVERT, ("convert", "out/")], ids=["with the input", "alone"])
@pytest.mark.parametrize("count", [1, 3, 10])
def test_parts_at_once_give_the_bytes_of_one_process(weightport, tensors, count, finish):
    weightport("convert", "in.safetensors", "whole/", *OPTIONS)
    for process in [weightport.start(*CONVERT, "--part", f"{k + 1}/{count}") for k in range(count)]:
        done = wait_for(process)
        assert done.returncode == 0, done
    assert INDEX not in listing("out")
    report = weightport.json(*finish, "--finish")
    assert report["tensors"] == 8 and sorted(report["files"]) == [f"out/{name}" for name in listing("out")]
    assert listing("out") == listing("whole") and contents("out") == contents("whole")
    assert holds("out", tensors)


def test_parts_of_a_family_have_its_configuration(weightport):
    save("vit.safetensors", dinov2())
    options = ("--target", "transformers", "--set", "heads=2", "--half", "--max-shard-size", "50kB")
    weightport("convert", "vit.safetensors", "whole/", *options)
    for last in (["--part", "2/2"], ["--part", "1/2"], ["--finish"]):
        weightport("convert", "vit.safetensors", "out/", *options, *last)
    assert contents("out") == contents("whole")
    assert json.loads(Path("out/config.json").read_text())["hidden_size"] == 64


def test_a_part_that_is_killed_at_any_step_can_run_again(faulty):
    faulty("convert", "in.safetensors", "whole/", *OPTIONS)
    # Each of its two shards takes a name after its receipt. The part's own record comes before and after.
    for step in range(1, 7):
        shutil.rmtree("out", ignore_errors=True)
        run_parts(faulty, 1, 3, 4)
        process = faulty.start_until("name", step, *CONVERT, "--part", "2/4")
        process.kill()
        resume(process)
        assert "part 2" in faulty.refusal(*CONVERT, "--finish")

        report = faulty.json(*CONVERT, "--part", "2/4")
        finished = max(0, step - 2) // 2
        assert (report["kept"], report["files"]) == (
            [shard(2), shard(6)][:finished],
            [shard(2), shard(6)][finished:],
        )
        faulty(*CONVERT, "--finish")
        assert contents("out") == contents("whole")


def test_a_part_that_runs_again_leaves_its_finished_shards_alone(weightport):
    run_parts(weightport, 1)
    before = os.stat(shard(1))
    assert "Kept" in weightport(*CONVERT, "--part", "1/4")
    assert (os.stat(shard(1)).st_ino, os.stat(shard(1)).st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize(
    "damage",
    [os.remove, lambda path: os.truncate(path, 100), lambda path: change_one_byte(path, "layer.6.weight")],
    ids=["missing", "cut short", "one byte"],
)
def test_a_damaged_shard_stops_the_finish_and_its_part_mends_it(weightport, tensors, damage):
    run_parts(weightport, 1, 2, 3, 4)
    damage(shard(7))
    message = weightport.refusal(*CONVERT, "--finish")
    assert shard(7) in message and "part 3" in message
    assert weightport.json(*CONVERT, "--part", "3/4")["files"] == [shard(7)]
    weightport(*CONVERT, "--finish")
    assert holds("out", tensors)


@pytest.mark.parametrize(
    "stranger",
    [
        ("in.safetensors", "--part", "2/2", "--dtype", "bf16"),
        ("in.safetensors", "--part", "2/4"),
        ("other.safetensors", "--part", "2/2"),
    ],
    ids=["another dtype", "another count", "another input"],
)
def test_parts_of_different_plans_are_refused(weightport, stranger):
    save("other.safetensors", plain(count=8, elements=2000, seed=1))
    run_parts(weightport, 1, count=2)
    weightport("convert", stranger[0], "out/", *OPTIONS, *stranger[1:], "--force")
    assert "same plan" in weightport.refusal("convert", "out/", "--finish")


def test_an_input_that_changed_late_in_a_tensor_between_two_parts_is_refused(weightport):
    os.utime("in.safetensors", (0, 0))
    run_parts(weightport, 1, count=2)
    change_one_byte("in.safetensors", "layer.0.weight", offset=7000)
    run_parts(weightport, 2, count=2)
    assert "part 1" in weightport.refusal(*CONVERT, "--finish")


def test_each_machine_may_have_its_own_copy_of_the_input(weightport, tensors):
    run_parts(weightport, 1, count=2)
    os.utime("in.safetensors", (0, 0))
    assert weightport.json(*CONVERT, "--part", "1/2")["files"] == []
    run_parts(weightport, 2, count=2)
    weightport(*CONVERT, "--finish")
    assert holds("out", tensors)


def test_a_part_keeps_no_shard_whose_values_have_changed(weightport):
    os.utime("in.safetensors", (0, 0))
    run_parts(weightport, 1)
    change_one_byte("in.safetensors", "layer.0.weight", offset=7000)
    assert weightport.json(*CONVERT, "--part", "1/4")["kept"] == [shard(5)]


def test_a_finish_with_other_options_is_refused(weightport):
    run_parts(weightport, 1, count=1)
    assert "same plan" in weightport.refusal(*CONVERT, "--half", "--finish")


def test_a_part_replaces_a_finished_folder_only_by_force(weightport):
    weightport(*CONVERT)
    change_one_byte(shard(5), "layer.4.weight", offset=7000)
    assert "--force" in weightport.refusal(*CONVERT, "--part", "1/4")
    weightport(*CONVERT, "--part", "1/4", "--force")
    assert INDEX not in listing("out")


def test_a_rerun_on_a_finished_folder_succeeds_and_changes_nothing(weightport):
    run_parts(weightport, 1, 2, 3, 4)
    weightport(*CONVERT, "--finish")
    before = contents("out")
    assert weightport.json(*CONVERT, "--part", "2/4")["kept"] == [shard(2), shard(6)]
    weightport(*CONVERT, "--finish")
    assert weightport.json("convert", "out/", "--finish")["tensors"] == 8
    assert contents("out") == before and listing("out") == sorted(before)
    assert "no parts" in weightport.refusal(*CONVERT, "--half", "--finish")


@pytest.mark.parametrize("finish", [CONVERT, ("convert", "out/")], ids=["with the input", "alone"])
@pytest.mark.parametrize("second", ["in.safetensors", "copy.safetensors"], ids=["changed in place", "a copy"])
def test_inputs_that_differ_deep_in_a_tensor_are_never_mixed(weightport, second, finish):
    run_parts(weightport, 1, count=2)
    shutil.copy2("in.safetensors", "copy.safetensors")
    before = os.stat(second)
    change_one_byte(second, "layer.0.weight", offset=7000)
    change_one_byte(second, "layer.1.weight", offset=7000)
    os.utime(second, ns=(before.st_atime_ns, before.st_mtime_ns))
    weightport("convert", second, "out/", *OPTIONS, "--part", "2/2")
    assert "other values" in weightport.refusal(*finish, "--finish")


def test_equal_copies_finish_without_the_input(weightport, tensors):
    shutil.copy("in.safetensors", "copy.safetensors")
    for part, source in enumerate(["in.safetensors", "copy.safetensors"] * 2, start=1):
        weightport("convert", source, "out/", *OPTIONS, "--part", f"{part}/4")
    weightport("convert", "out/", "--finish")
    assert holds("out", tensors)


def test_the_slurm_script_of_the_docs(weightport, tensors):
    page = (Path(__file__).parents[2] / "docs/cluster.md").read_text()
    script, submission = re.findall(r"```sh\n(.*?)```", page[page.index("## With Slurm") :], re.DOTALL)[:2]
    Path("convert.sbatch").write_text(script)
    # Runs each task at once. It names a cluster after the job's number, and checks what depends on it.
    Path("bin").mkdir()
    Path("bin/sbatch").write_text("""#!/bin/bash
        tasks=$SLURM_ARRAY_TASK_ID
        for word; do
          case $word in
            --array=*-*) tasks=$(seq "${word##*-}") ;;
            --dependency=*) [ "$word" = --dependency=afterok:77 ] || exit 1 ;;
            --*) ;;
            *) break ;;
          esac
          shift
        done
        for task in $tasks; do SLURM_ARRAY_TASK_ID=$task sh "$@" >&2 || exit; done
        echo '77;cluster'
    """)
    Path("bin/sbatch").chmod(0o755)
    submission = re.sub("set -- .*", f"set -- in.safetensors out/ {' '.join(OPTIONS)}", submission)
    path = f"{Path('bin').absolute()}:{weightport.path.parent}:{os.environ['PATH']}"
    inside_another_array = os.environ | {"PATH": path, "SLURM_ARRAY_TASK_ID": "3"}
    subprocess.run(["sh", "-ec", submission], env=inside_another_array, check=True)
    assert holds("out", tensors)


def test_there_is_nothing_to_finish(weightport):
    assert "no parts" in weightport.refusal("convert", "out/", "--finish")
