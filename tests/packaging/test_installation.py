"""What `cmake --install` gives someone who has no source tree: the library, and all that a plugin needs."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from as_user import BUILD, assert_examples_convert, assert_pkg_config_builds, build_against, run, system_tools
from safetensors.numpy import load_file


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", folder / "installed", env=os.environ)
    return (folder / "installed").rename(folder / "moved")


@pytest.fixture(scope="module")
def examples(prefix):
    return prefix / "share/doc/weightport/examples"


@pytest.fixture
def check_and_convert(prefix, examples):
    """Gives a sample with the listed tensors, and what the plugin makes of it."""

    def through(plugin, names):
        program = prefix / "bin/weightport"
        run(sys.executable, examples / "make_sample.py", names, "in.safetensors", env={})
        convert = [program, "convert", "in.safetensors", "out.safetensors"]
        run(*convert, env={}, status=1)
        run(program, "plugins", "check", plugin, "in.safetensors", env={})
        run(*convert, "--plugins", plugin.parent, env={})
        return load_file("in.safetensors"), load_file("out.safetensors")

    return through


def test_the_c_and_cpp_examples_build_against_it(prefix, sample):
    assert_examples_convert(prefix, sample)


def test_the_c_example_builds_through_pkg_config(prefix, sample):
    assert_pkg_config_builds(prefix, sample)


def test_a_new_plugin_builds_passes_its_test_and_converts(prefix, check_and_convert):
    run(prefix / "bin/weightport", "plugins", "new", "my-model", env={})
    build = build_against(prefix, "my-model", "my-model/build")
    run("ctest", "--test-dir", build, "--no-tests=error", "--output-on-failure", env=system_tools())

    before, after = check_and_convert(build / "plugins/my-model.so", "my-model/sample.tsv")
    np.testing.assert_array_equal(after["layers.1.key.weight"], before["mixers.1.qkv.weight"][8:16])
    np.testing.assert_array_equal(after["layers.0.up.kernel"], before["mixers.0.up"].T)


def test_a_recipe_converts(examples, check_and_convert):
    Path("recipes").mkdir()
    recipe = Path(shutil.copy(examples / "notenet.json", "recipes"))

    before, after = check_and_convert(recipe, examples / "notenet.tsv")
    np.testing.assert_array_equal(after["Bar_1/key/kernel"], before["bars.1.qkv.weight"][8:16].T)
    np.testing.assert_array_equal(after["Bar_0/Conv_0/kernel"], before["bars.0.conv.weight"].T)


def test_the_examples_build_and_a_recipe_in_a_library_writes_a_config(prefix, examples, check_and_convert):
    build = build_against(prefix, examples, "build")
    run("ctest", "--test-dir", build, "--no-tests=error", "--output-on-failure", env=system_tools())
    run(prefix / "bin/weightport", "plugins", "check", build / "in_cpp/whisper.so", env={})
    assert not list(build.rglob("*from_sources*.a"))

    check_and_convert(build / "plugins/notenet.so", examples / "notenet.tsv")
    run(
        prefix / "bin/weightport",
        "convert",
        "in.safetensors",
        "flax/",
        "--plugins",
        build / "plugins",
        env={},
    )
    assert json.loads(Path("flax/config.json").read_text())["bars"] == 2


def test_the_manual_is_installed_and_its_links_lead_somewhere(examples):
    manual = examples.parent
    assert all((manual / page).is_file() for page in ("README.md", "embedding.md", "families/llama.md"))
    links = [
        page.parent / target
        for page in manual.rglob("*.md")
        for target in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())
    ]
    assert len(links) > 100
    assert [link for link in links if not link.exists()] == []


def project(language, source, *lines):
    Path("project").mkdir()
    start = ["cmake_minimum_required(VERSION 3.20)", f"project(mine LANGUAGES {language})", *lines]
    rest = ["find_package(weightport 1 REQUIRED)", f'weightport_add_plugin(mine "{source}")']
    Path("project/CMakeLists.txt").write_text("\n".join(start + rest))
    return "project"


def test_a_compiler_that_cannot_use_the_archive_builds_the_sdk(prefix, examples, check_and_convert):
    other_strings = 'set(CMAKE_CXX_FLAGS "-D_GLIBCXX_USE_CXX11_ABI=0")'
    build = build_against(prefix, project("CXX", examples / "notenet.cpp", other_strings), "build")

    before, after = check_and_convert(build / "plugins/mine.so", examples / "notenet.tsv")
    np.testing.assert_array_equal(after["Bar_1/key/kernel"], before["bars.1.qkv.weight"][8:16].T)


def test_a_plugin_in_plain_c_needs_no_cpp(prefix, examples, check_and_convert):
    build = build_against(prefix, project("C", examples / "probe.c"), "build")
    assert "libstdc++" not in run("/usr/bin/ldd", build / "plugins/mine.so", env={})

    before, after = check_and_convert(build / "plugins/mine.so", examples / "probe.tsv")
    np.testing.assert_array_equal(after["probe.kernel"], before["probe.weight"].T)
