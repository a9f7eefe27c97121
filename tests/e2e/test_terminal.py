"""What reaches a terminal: the progress bar, and never a control character from a file."""

import contextlib
import json
import os
import pickle
import pty
import re
import termios
from pathlib import Path

import pytest
from program import wait_for
from samples import dinov2, load, plain, random_tensors, save

CONVERT = ("convert", "in.safetensors", "out.npz", "--target", "as-is")


def on_a_terminal(program, *arguments, columns=80):
    """What the program writes to stderr, where that is a terminal."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    process = program.with_options(stderr=theirs).start(*arguments)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):  # how a terminal ends
        while piece := os.read(ours, 4096):
            shown += piece
    os.close(ours)
    assert wait_for(process).returncode == 0
    return shown.decode()


@pytest.mark.parametrize("columns", [60, 80, 200])
def test_the_bar_shows_bytes_rate_and_time_fits_and_is_erased(weightport, columns):
    save("in.safetensors", plain(elements=250_000))
    *frames, blank, rest = on_a_terminal(weightport, *CONVERT, columns=columns).split("\r")
    assert re.search(r"100% 4\.0 MB / 4\.0 MB +[\d.]+ [kMG]B/s 0:00 left", frames[-1])
    assert max(map(len, frames)) == len(blank) < columns and (blank.strip(), rest) == ("", "")


def test_quiet_has_no_bar(weightport):
    save("in.safetensors", plain())
    assert on_a_terminal(weightport, *CONVERT, "--quiet") == ""


NASTY = "a\x1b[2J\x07\r\x08\t\x7f\x9b\u202e\nforged"
RAW = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]|^forged", re.MULTILINE)


@pytest.mark.parametrize("style", [[], ["--json"]], ids=["text", "json"])
@pytest.mark.parametrize(
    "arguments",
    [
        ["inspect", "names.safetensors"],
        ["inspect", "beside.pkl"],
        ["inspect", NASTY],
        ["inspect", NASTY + ".npz"],
        ["inspect", "names.safetensors", "--prefix", NASTY + "x"],
        ["inspect", "names.safetensors", "--" + NASTY],
        ["plan", "names.safetensors", "--target", "as-is"],
        ["convert", "stray.safetensors", "out.npz"],
        ["convert", "beside.pkl", "out.npz", "--target", "as-is"],
        ["convert", "names.safetensors", "out.npz", "--target", "as-is", "--half"],
        ["convert", "--out-dir", "out", NASTY + ".npz", NASTY, "--target", "as-is"],
        ["diff", "names.safetensors", "stray.safetensors"],
        ["diff", "names.safetensors", NASTY + ".npz"],
        ["verify", "names.safetensors", "stray.safetensors"],
    ],
    ids=lambda arguments: ascii(" ".join(arguments))[:60],
)
def test_control_characters_are_never_raw(weightport, arguments, style):
    too_large_for_half = {NASTY: random_tensors({"": [2]})[""] * 1e9}
    save("names.safetensors", too_large_for_half, {NASTY: NASTY})
    save("stray.safetensors", dinov2(blocks=1, width=8) | random_tensors({NASTY: [2]}))
    save(NASTY + ".npz", plain())
    Path("beside.pkl").write_bytes(pickle.dumps({"model": plain(), NASTY: NASTY, NASTY + "2": plain()}))

    with open("said", "wb") as said:
        weightport.with_options(stdout=said, stderr=said).run(*arguments, *style)
    text = Path("said").read_bytes().decode()
    assert "forged" in text and not RAW.search(text)


def test_an_odd_name_is_exact_in_json_and_in_the_output(weightport):
    save("in.safetensors", random_tensors({NASTY + "ü😀": [2]}))
    text = weightport("inspect", "in.safetensors", "--json")
    assert text.isascii() and json.loads(text)["tensors"][0]["name"] == NASTY + "ü😀"
    weightport("convert", "in.safetensors", "out.safetensors", "--target", "as-is")
    assert list(load("out.safetensors")) == [NASTY + "ü😀"]


def test_a_path_that_is_not_utf8(weightport):
    name = os.fsdecode(b"caf\xe9.npz")
    save(name, plain())
    assert "caf" in weightport("convert", name, "--target", "as-is")
    assert sorted(os.listdir(b".")) == [b"caf\xe9.npz", b"caf\xe9.safetensors"]
    assert weightport.json("inspect", name)["input"].startswith("caf")
