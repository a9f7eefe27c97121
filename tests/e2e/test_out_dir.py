"""convert --out-dir"""

import signal
from pathlib import Path

from program import contents, listing, resume
from samples import holds, plain, save

AS_IS = ("convert", "--target", "as-is", "--out-dir", "out")


def test_it_goes_on_past_a_bad_input_and_reports_each(weightport):
    first, last = save("first.npz", plain(seed=1)), save("last.safetensors", plain(seed=2))
    Path("bad.pth").write_text("<html></html>")
    inputs = ("first.npz", "bad.pth", "absent.pth", "last.safetensors")
    done = weightport.run(*AS_IS, *inputs)
    assert done.returncode == 1 and "2 of 4 inputs" in done.stdout
    assert "bad.pth" in done.stderr and "absent.pth" in done.stderr
    assert listing("out") == ["first.safetensors", "last.safetensors"]
    assert holds("out/first.safetensors", first) and holds("out/last.safetensors", last)

    report = weightport.json(*AS_IS, *inputs, "--force", status=1)
    assert [item["input"] for item in report["converted"]] == ["first.npz", "last.safetensors"]
    assert [item["input"] for item in report["failed"]] == ["bad.pth", "absent.pth"]
    assert "HTML" in report["failed"][0]["error"]


def test_inputs_of_one_name_are_told_apart_by_their_folders(weightport):
    one, two = save("runs/1/model.npz", plain(seed=1)), save("runs/2/model.npz", plain(seed=2))
    weightport(*AS_IS, "runs/1/model.npz", "runs/2/model.npz")
    assert holds("out/1-model.safetensors", one) and holds("out/2-model.safetensors", two)


def test_a_folder_gives_a_folder(weightport):
    tensors = save("tuned/model.npz", plain())
    Path("tuned/params.json").write_text("{}")
    weightport(*AS_IS, "tuned/")
    assert listing("out/tuned") == ["model.safetensors", "params.json"]
    assert holds("out/tuned/model.safetensors", tensors)


def test_force_never_replaces_the_output_of_another_input(weightport):
    first = save("model.npz", plain(seed=1))
    save("model.safetensors", plain(seed=2))
    report = weightport.json(*AS_IS, "model.npz", "model.safetensors", "--force", status=1)
    assert "already the output of model.npz" in report["failed"][0]["error"]
    assert holds("out/model.safetensors", first)


def test_force_never_replaces_another_input(weightport):
    save("out/model.npz", plain(seed=1))
    second = save("out/model.safetensors", plain(seed=2))
    weightport(*AS_IS, "out/model.npz", "out/model.safetensors", "--force", status=1)
    assert holds("out/model.safetensors", second)


def test_an_interruption_stops_the_whole_run(faulty):
    for name in "abc":
        save(f"{name}.npz", plain())
    process = faulty.start_until("fallocate", 2, *AS_IS, "a.npz", "b.npz", "c.npz")
    process.send_signal(signal.SIGINT)
    assert resume(process).returncode == -signal.SIGINT
    assert list(contents("out")) == ["a.safetensors"]
