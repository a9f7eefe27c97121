"""Every command and option that `weightport --help` lists does the same from Python and from C."""

import contextlib
import ctypes
import dataclasses
import inspect
import json
import os
import re
import shutil
import subprocess
import typing
import warnings
from pathlib import Path

import numpy as np
import pytest
import weightport

PROGRAM = Path(weightport.__file__).parent / "bin/weightport"
NOTENET = Path(__file__).parents[2] / "sdk/examples/notenet.json"
NOTENET_SHAPES = {
    "notes.weight": (5, 4),
    "mask_note": (4,),
    "bars.0.norm.weight": (4,),
    "bars.0.qkv.weight": (12, 4),
    "bars.0.conv.weight": (6, 4, 3),
}

# These choose what a terminal shows, or give the positional arguments by name.
FOR_A_SHELL = {"completion", "--help", "--json", "--quiet", "--from", "--to"}
# Otherwise an option's name is its flag, with "_" for "-".
NAMES = {"--force": "overwrite", "--set": "settings"}
SHORTHANDS = {"--half": ("dtype", "f16")}

ARGUMENTS = {
    "convert": ["a.npz", "out/"],
    "average": ["a.npz:3", "b.npz", "out/"],
    "inspect": ["a.npz"],
    "detect": ["a.npz"],
    "plan": ["a.npz"],
    "verify": ["a.npz", "converted.npz"],
    "diff": ["a.npz", "b.npz"],
    "learn": ["a.npz", "ported.npz", "toy.json"],
    "plugins": [],
    "plugins new": ["toy"],
    "plugins check": ["recipes/notenet.json", "notenet.npz"],
}
# A value that changes the outcome, if only to a refusal that names it. True is a switch.
VALUES = {
    "--target": "original",
    "--family": "llama",
    "--source": "refiners",
    "--select": "absent",
    "--prefix": "blocks.",
    "--select-b": "absent",
    "--prefix-b": "blocks.",
    "--template": "absent.npz",
    "--set": "heads=7",
    "--base": "absent",
    "--drop": "norm.*",
    "--rename": "norm.=final.",
    "--average": "b.npz:2",
    "--input-weight": "3",
    "--lora": "delta.npz:0.5",
    "--dtype": "bf16",
    "--half": True,
    "--quantize": "q8_0",
    "--keep-dtype": "absent.*",
    "--dequantize": True,
    "--inexact": True,
    "--plan": "plan.json",
    "--force": True,
    "--sync": True,
    "--threads": "3",
    "--max-shard-size": "100kB",
    "--part": "1/2",
    "--finish": True,
    "--out-dir": "all",
    "--plugins": "absent",
    "--stats": True,
    "--show": "norm.bias",
    "--atol": "100",
    "--rtol": "100",
    "--layouts": "old,new",
    "--timeout": "30",
}
# Where an option shows only with other arguments, another value or another option.
SPECIAL_CASES = {
    ("convert", "--force"): (["a.npz", "converted.npz"], {}),
    ("average", "--force"): (["a.npz", "b.npz", "converted.npz"], {}),
    ("learn", "--force"): (["a.npz", "ported.npz", "plan.json"], {}),
    ("convert", "--out-dir"): (["absent.npz", "b.npz"], {}),
    ("convert", "--inexact"): (["relu", "out.npz"], {"--target": "original"}),
    ("average", "--inexact"): (["relu", "relu", "out.npz"], {"--target": "original"}),
    ("average", "--dequantize"): (["mlx", "mlx", "out.npz"], {}),
    ("average", "--family"): (ARGUMENTS["average"], {"--target": "original"}),
    ("average", "--source"): (ARGUMENTS["average"], {"--target": "original"}),
    ("plan", "--inexact"): (["relu"], {"--target": "original"}),
    ("detect", "--set"): (["a.npz"], {"--set": "heads"}),
    ("detect", "--drop"): (["a.npz"], {"--drop": "blocks.*"}),
    ("detect", "--rename"): (["a.npz"], {"--rename": "blocks.=layers."}),
    ("verify", "--dequantize"): (ARGUMENTS["verify"], {"--plan": "plan.json"}),
    **{
        (command, "--input-weight"): (ARGUMENTS[command], {"--average": "b.npz"})
        for command in ("convert", "plan", "verify")
    },
}
# The outcome is the same with these and without.
WITHOUT_TRACE = {"--sync", "--threads", "--timeout", ("verify", "--inexact"), ("detect", "--target")}


def uses(command=""):
    """Each command alone, and with each of its options."""
    text = subprocess.run(
        [PROGRAM, *command.split(), "--help"], capture_output=True, text=True, check=True
    ).stdout
    sections = {part.split("\n")[0]: part for part in text.split("\n\n")}
    flags = re.findall(r"^  (?:-\w,|   ) (--[\w-]+)", sections["Options:"], re.MULTILINE)
    assert "--help" in flags
    if command:
        yield from ((command, flag) for flag in ["", *flags] if flag not in FOR_A_SHELL)
    for name in re.findall(r"^  (\w+)", sections.get("Commands:", ""), re.MULTILINE):
        if name not in FOR_A_SHELL:
            yield from uses(f"{command} {name}".strip())


def named(flags):
    usual = {flag: (NAMES.get(flag, flag[2:].replace("-", "_")), value) for flag, value in flags.items()}
    return dict(SHORTHANDS.get(flag, usual[flag]) for flag in flags)


def by_command_line(command, arguments, flags):
    words = [*arguments[:-1], "--to", arguments[-1]] if command == "average" else list(arguments)
    words += [flag if value is True else f"{flag}={value}" for flag, value in flags.items()]
    words += [] if command == "plugins new" else ["--json"]
    done = subprocess.run([PROGRAM, *command.split(), *words], capture_output=True, text=True)
    if not done.stdout:
        return done.stderr.removeprefix("weightport: ").strip()
    report = {"output": f"{arguments[0]}/"} if command == "plugins new" else json.loads(done.stdout)
    return done.returncode == 0, report


def by_python(command, arguments, flags):
    function, keywords = getattr(weightport, command.replace(" ", "_")), named(flags)
    if "out_dir" in keywords:
        function, arguments = weightport.convert_each, [arguments]
    elif command == "average":
        arguments = [arguments[:-1], arguments[-1]]
    parameters = inspect.signature(function).parameters
    (others,) = typing.get_args(parameters["options"].annotation) if "options" in parameters else [None]
    assert keywords.keys() <= {*parameters, *getattr(others, "__annotations__", ())}, "it has no type"
    try:
        with warnings.catch_warnings(action="ignore", category=weightport.Warning):
            result = function(*arguments, **keywords)
    except weightport.Error as error:
        return str(error)
    return bool(result), dataclasses.asdict(result) if command == "detect" else dict(result)


class COptions(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("plugins", ctypes.POINTER(ctypes.c_char_p)),
        ("members_left_at_zero", ctypes.c_uint64 * 17),
        ("named", ctypes.POINTER(ctypes.c_char_p)),
    )


def by_c(command, arguments, flags):
    def texts(items):
        return (ctypes.c_char_p * (len(items) + 1))(*map(str.encode, items))

    library = ctypes.CDLL(PROGRAM.resolve().parents[1] / "lib/libweightport.so")
    library.weightport_host_new.restype = library.weightport_run.restype = ctypes.c_void_p
    library.weightport_error_message.restype = ctypes.c_char_p
    keywords = named(flags)
    options = COptions(
        size=ctypes.sizeof(COptions),
        plugins=texts([keywords.pop("plugins")] if "plugins" in keywords else []),
        named=texts([f"{name}={1 if value is True else value}" for name, value in keywords.items()]),
    )
    host, success, report = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_char_p()
    error = library.weightport_host_new(ctypes.byref(options), ctypes.byref(host)) or library.weightport_run(
        host, command.encode(), texts(arguments), *map(ctypes.byref, (options, success, report))
    )
    if error:
        result = library.weightport_error_message(ctypes.c_void_p(error)).decode()
    else:
        result = success.value == 1, json.loads(report.value)
    library.weightport_error_free(ctypes.c_void_p(error))
    library.weightport_text_free(report)
    library.weightport_host_free(host)
    return result


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, dinov2):
    folder = tmp_path_factory.mktemp("inputs")
    with contextlib.chdir(folder):
        np.savez("a.npz", **dinov2)
        np.savez("b.npz", **{name: array * 2 for name, array in dinov2.items()})
        np.savez("ported.npz", **{f"port.{name}": array.T.copy() for name, array in dinov2.items()})
        np.savez("delta.npz", **{"norm.diff": dinov2["norm.weight"]})
        np.savez("notenet.npz", **{name: np.ones(shape, "float32") for name, shape in NOTENET_SHAPES.items()})
        Path("mlx").mkdir()
        groups = dict.fromkeys(["fc.scales", "fc.biases"], np.ones((2, 1), "float32"))
        np.savez("mlx/model.npz", **groups, **{"fc.weight": np.ones((2, 4), "uint32")})
        Path("mlx/config.json").write_text('{"quantization": {"group_size": 32, "bits": 4}}')
        Path("recipes").mkdir()
        shutil.copy(NOTENET, "recipes")
        assert by_command_line("convert", ["a.npz", "converted.npz"], {})[0] is True
        by_command_line("convert", ["a.npz", "relu/"], {"--target": "transformers", "--set": "heads=2"})
        config = Path("relu/config.json")
        config.write_text(json.dumps(json.loads(config.read_text()) | {"hidden_act": "relu"}))
        Path("plan.json").write_text(json.dumps(by_command_line("plan", ["a.npz"], {"--half": True})[1]))
    return folder


def outcome(way, inputs, command, arguments, flags):
    """A refusal's message, or the verdict and the report; and every file that is then there."""
    shutil.copytree(inputs, "work", copy_function=os.link)
    with contextlib.chdir("work"):
        result = way(command, arguments, flags)
        files = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    shutil.rmtree("work")
    # A part's record has the time of its input's last change, which a new link is.
    return result, {path: hash(data) for path, data in files.items() if ".weightport" not in str(path)}


@pytest.mark.parametrize(("command", "flag"), list(uses()))
def test_python_and_c_do_what_the_command_line_does(inputs, command, flag):
    assert command in ARGUMENTS and (not flag or flag in VALUES), "give this file an example of it"
    arguments, special = SPECIAL_CASES.get((command, flag), (ARGUMENTS[command], {}))
    flags = ({flag: VALUES[flag]} if flag else {}) | special

    expected = outcome(by_command_line, inputs, command, arguments, flags)
    assert outcome(by_python, inputs, command, arguments, flags) == expected
    assert outcome(by_c, inputs, command, arguments, flags) == expected
    if not flag:
        assert not isinstance(expected[0], str), "the example is refused"
    elif WITHOUT_TRACE.isdisjoint({flag, (command, flag)}):
        del flags[flag]
        assert outcome(by_python, inputs, command, arguments, flags) != expected, "the example has no effect"
