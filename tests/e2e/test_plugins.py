"""Finding plugins, living with broken ones, and `plugins check`. support/toy.cpp makes the mistakes."""

import json
import shutil
import signal
from pathlib import Path

import pytest
from program import Program, contents, listing, wait_for
from samples import dinov2, holds, random_tensors, save


@pytest.fixture
def toy(support):
    def install(name, folder="plugins", library="libe2e_toy.so"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        return shutil.copy(support / library, Path(folder, f"{name}.so"))

    return install


@pytest.fixture(autouse=True)
def matrix():
    return save("toy.safetensors", random_tensors({"left": [3, 3]}))["left"]


def listed(program, name, *arguments):
    return [plugin for plugin in program.json("plugins", *arguments)["plugins"] if plugin["name"] == name]


def test_without_its_plugin_a_file_is_refused_and_with_it_converts(weightport, bare):
    save("vit.safetensors", dinov2())
    message = bare.refusal("convert", "vit.safetensors", "out.safetensors")
    assert "unknown family" in message
    searched = bare.json("plugins")["searched"]
    assert len(searched) == 2 and all(folder in message for folder in searched)

    Path("moved").mkdir()
    shutil.copy(listed(weightport, "dinov2")[0]["path"], "moved")
    assert (
        bare.json("convert", "vit.safetensors", "out.safetensors", "--plugins", "moved")["family"] == "dinov2"
    )


def test_the_list_describes_each_plugin(weightport, toy):
    path = toy("good").absolute()
    (plugin,) = listed(weightport, "good", "--plugins", "plugins")
    assert plugin["path"] == str(path) and plugin["version"] == "0.3" and plugin["kind"] == "library"
    assert plugin["layouts"] == plugin["default_route"] == ["left", "right"]
    assert plugin["options"] == [{"name": "colour", "help": "changes nothing"}]
    text = weightport("plugins", "--plugins", "plugins")
    assert all(part in text for part in ["good 0.3", str(path), "left -> right", "colour: changes nothing"])


def test_the_order_of_places(weightport, toy):
    places = ["given", "variable", Path(weightport.variables["XDG_DATA_HOME"], "weightport/plugins")]
    copies = [toy("good", place).absolute() for place in places]
    program = weightport.with_env(WEIGHTPORT_PLUGIN_PATH=Path("variable").absolute())
    for copy in copies:
        assert [plugin["path"] for plugin in listed(program, "good", "--plugins", "given")] == [str(copy)]
        copy.unlink()


def test_the_working_directory_is_never_searched(weightport, toy):
    toy("good", ".")
    assert listed(weightport.with_env(WEIGHTPORT_PLUGIN_PATH=":"), "good") == []


def test_no_library_comes_from_the_working_directory(weightport):
    for name in ("libz.so.1", "libstdc++.so.6", "libc.so.6"):
        Path(name).write_text("came with a model")
    assert "left" in weightport("inspect", "toy.safetensors")
    for helper in ("weightport-compute", "weightport-fetch"):
        done = Program(weightport.path.parents[1] / "lib/weightport" / helper).run()
        assert "shared libraries" not in done.stderr


def test_a_folder_of_plugins_that_is_not_there(weightport):
    assert "absent" in weightport.refusal("detect", "toy.safetensors", "--plugins", "absent")


UNLOADABLE = {
    "text": (None, "cannot be loaded"),
    "stranger": ("libe2e_faults.so", "not a plugin"),
    "unresolved": ("libe2e_unresolved.so", "function_that_is_nowhere"),
    "newer": ("libe2e_toy.so", "ABI version 3"),
    "nameless": ("libe2e_toy.so", "description"),
}


@pytest.mark.parametrize("name", UNLOADABLE)
def test_a_library_that_cannot_serve_is_skipped_and_the_others_work(weightport, toy, matrix, name):
    library, reason = UNLOADABLE[name]
    toy("good")
    path = Path(f"plugins/{name}.so")
    toy(name, library=library) if library else path.write_text("no library")

    (skipped,) = weightport.json("plugins", "--plugins", "plugins")["skipped"]
    assert skipped["path"] == str(path.absolute()) and reason in skipped["reason"]
    assert "Bad file descriptor" not in skipped["reason"]
    assert reason in weightport("plugins", "--plugins", "plugins")
    assert reason in weightport("plugins", "check", path, status=1)

    done = weightport.run("convert", "toy.safetensors", "out.npz", "--plugins", "plugins")
    assert done.returncode == 0 and path.name in done.stderr and reason in done.stderr
    assert holds("out.npz", {"right": matrix.T})


@pytest.mark.parametrize(("name", "said"), [("throws", "the toy broke"), ("mumbles", "its reply")])
def test_a_plugin_that_fails_in_detect_is_named_and_the_others_work(weightport, toy, matrix, name, said):
    toy(name)
    arguments = ("convert", "toy.safetensors", "out.npz", "--plugins", "plugins")
    message = weightport.refusal(*arguments)
    assert f"{name}.so" in message and said in message
    toy("good")
    assert said in weightport(*arguments)
    assert holds("out.npz", {"right": matrix.T})


@pytest.mark.parametrize(("name", "said"), [("throws_in_plan", "the toy broke"), ("bad_plan", "'absent'")])
def test_a_plugin_that_fails_in_plan_is_named_and_the_others_work(weightport, toy, name, said):
    toy(name)
    message = weightport.refusal("convert", "toy.safetensors", "out.npz", "--plugins", "plugins")
    assert f"{name}.so" in message and said in message
    save("vit.safetensors", dinov2())
    weightport("convert", "vit.safetensors", "out.npz", "--plugins", "plugins")


def test_two_plugins_that_claim_one_file(weightport, toy):
    toy("good")
    toy("rival")
    arguments = ("convert", "toy.safetensors", "out.npz", "--plugins", "plugins")
    message = weightport.refusal(*arguments)
    assert "good.so" in message and "rival.so" in message and "--family" in message
    assert weightport.json(*arguments, "--family", "rival")["family"] == "rival"


@pytest.fixture
def checker(weightport):
    Path("scratch").mkdir()
    yield weightport.with_env(TMPDIR=Path("scratch").absolute())
    assert listing("scratch") == []


@pytest.mark.parametrize("name", ["good", "prints"])
def test_check_passes_a_sound_plugin(checker, toy, name):
    report = checker.json("plugins", "check", toy(name), "toy.safetensors")
    assert report["findings"] == 0 and {check["result"] for check in report["checks"]} == {"ok"}
    assert report["checks"][-1]["check"].endswith("round trip left -> right -> left")


def test_check_says_what_it_skips_without_a_sample(checker, toy):
    assert "skipped" in checker("plugins", "check", toy("good"))


def test_check_passes_two_layouts_that_have_the_same_tensors(checker):
    rows = (Path(__file__).parents[1] / "plugins/samples/text-encoder/diffusers.tsv").read_text().splitlines()
    shapes = {name: [int(size) for size in shape.split(",")] for name, _, shape in map(str.split, rows[1:])}
    save("clip.safetensors", random_tensors(shapes))
    checker("plugins", "check", listed(checker, "text-encoder")[0]["path"], "clip.safetensors")


def test_check_passes_a_bundled_plugin(checker):
    save("vit.safetensors", dinov2(blocks=1))
    text = checker("plugins", "check", listed(checker, "dinov2")[0]["path"], "vit.safetensors")
    assert text.count("round trip") == 3 and "skipped" not in text


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        ("throws", "the toy broke"),
        ("throws_in_plan", "the toy broke"),
        ("crashes", "crashed, with signal 11"),
        ("exits", "ended the process"),
        ("greedy", "false claim"),
        ("unsteady", "not deterministic"),
        ("bad_plan", "bad plan"),
        ("lossy", "did not come back as they were: left"),
    ],
)
def test_check_finds(checker, toy, name, finding):
    report = checker.json("plugins", "check", toy(name), "toy.safetensors", status=1)
    findings = [check["detail"] for check in report["checks"] if check["result"] == "finding"]
    assert len(findings) == report["findings"] and finding in findings[0]


def test_check_finds_a_hang(checker, toy):
    assert "hung" in checker("plugins", "check", toy("hangs"), "--timeout", "1", status=1)


def test_check_finds_a_rival(checker, toy):
    program = checker.with_env(WEIGHTPORT_PLUGIN_PATH=toy("rival", "installed").parent.absolute())
    assert "rival.so" in program("plugins", "check", toy("good"), "toy.safetensors", status=1)


def test_a_check_can_be_interrupted(checker, toy):
    process = checker.start("plugins", "check", toy("hangs"), "--timeout", "1000")
    assert process.stdout.readline().startswith("ok")
    process.send_signal(signal.SIGINT)
    assert wait_for(process).returncode == -signal.SIGINT


RECIPE = {
    "recipe": 1,
    "name": "mirror",
    "version": "1",
    "layouts": [
        {"name": "here", "has": ["left"]},
        {
            "name": "there",
            "has": ["right"],
            "rules": [{"rename": "left", "to": "right", "moves": ["transpose"]}],
        },
    ],
}


def test_a_recipe_is_listed_checked_and_run(checker, matrix):
    Path("mirror.json").write_text(json.dumps(RECIPE, indent=2), "utf-8-sig", newline="\r\n")
    assert listed(checker, "mirror", "--plugins", "mirror.json")[0]["kind"] == "recipe"
    assert "here -> there -> here: exact" in checker("plugins", "check", "mirror.json", "toy.safetensors")
    checker("convert", "toy.safetensors", "out.npz", "--plugins", "mirror.json")
    assert holds("out.npz", {"right": matrix.T})


def test_a_recipes_extension_may_be_in_capitals(weightport):
    Path("MIRROR.JSON").write_text(json.dumps(RECIPE))
    assert listed(weightport, "mirror", "--plugins", ".")[0]["kind"] == "recipe"


def test_a_mistake_in_a_recipe_is_named_with_its_file(checker):
    Path("mirror.json").write_text(json.dumps(RECIPE).replace("transpose", "trasnpose"))
    assert "trasnpose" in checker("plugins", "check", "mirror.json", status=1)
    message = checker.refusal("convert", "toy.safetensors", "out.npz", "--plugins", "mirror.json")
    lines = [line for line in message.splitlines() if "trasnpose" in line]
    assert lines and all(line.count("mirror.json") == 1 for line in lines)


def test_new_writes_a_project_under_its_name(weightport):
    assert "cmake" in weightport("plugins", "new", "my_model")
    files = contents("my_model")
    assert b"weightport_add_plugin(my_model" in files["CMakeLists.txt"]
    assert not any("@NAME@" in name or b"@NAME@" in text for name, text in files.items())
    assert "already exists" in weightport.refusal("plugins", "new", "my_model")
    assert contents("my_model") == files


@pytest.mark.parametrize("name", ["../up", "Two Words", "as-is", "_x"])
def test_new_refuses_a_bad_name(weightport, name):
    assert "cannot name a plugin" in weightport.refusal("plugins", "new", name, status=2)
