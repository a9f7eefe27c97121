import re
import shlex

import pytest
from samples import dinov2, plain, save

COMMANDS = [
    "",
    "convert",
    "average",
    "inspect",
    "detect",
    "plan",
    "verify",
    "diff",
    "learn",
    "plugins",
    "plugins new",
    "plugins check",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_that_are_no_usage_errors(weightport, command):
    text = weightport(*command.split(), "--help")
    examples = re.findall(r"^  weightport ([^>\n]*)", text.partition("\nExample")[2], re.MULTILINE)
    assert examples and f"Usage: weightport {command}" in text
    for example in examples:
        assert weightport.run(*shlex.split(example)).returncode in (0, 1), example


@pytest.mark.parametrize(
    "arguments",
    [
        "diff a.npz -- -b.npz",
        "diff -- -b.npz a.npz",
        "diff a.npz ./-b.npz --",
        "learn a.npz -- -b.npz c.json",
    ],
)
def test_all_that_follows_two_dashes_is_a_path(weightport, arguments):
    for name in ("a.npz", "-b.npz"):
        save(name, plain())
    weightport(*arguments.split())


def test_the_version(weightport):
    assert re.fullmatch(r"weightport \d+\.\d+\.\d+\n", weightport("--version"))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("", "convert"),
        ("covnert vit.safetensors", "no command 'covnert', only convert, "),
        ("plugins list", "only new, check"),
        ("convert", "INPUT"),
        ("convert a b c", "--out-dir"),
        ("convert vit.safetensors ''", "empty"),
        ("convert vit.safetensors --hlaf", "no option --hlaf. See weightport convert --help"),
        ("convert vit.safetensors out.onnx", ".safetensors"),
        ("convert vit.safetensors --target ''", "--target"),
        ("convert vit.safetensors --target onnx", "refiners"),
        ("convert vit.safetensors --dtype i8", "f16, bf16 or f32"),
        ("convert vit.safetensors --half --dtype bf16", "disagree"),
        ("convert vit.safetensors --set heads", "KEY=VALUE"),
        ("convert vit.safetensors --set haeds=2", "haeds"),
        ("convert vit.safetensors --threads 0", "--threads"),
        ("convert vit.safetensors --max-shard-size 5parsecs", "5GB"),
        ("convert vit.safetensors --plan plan.json --half", "--plan"),
        ("convert vit.safetensors out/ --part 0/4", "K/N"),
        ("convert vit.safetensors out/ --part 5/4", "K/N"),
        ("convert vit.safetensors out/ --part 1/4 --finish", "--finish"),
        ("convert out/ --finish --half", "--half cannot go with --finish alone"),
        ("convert out/ --finish --max-shard-size 1GB", "give INPUT too"),
        ("convert vit.safetensors out.safetensors --part 1/4", "folder"),
        ("convert vit.safetensors --part 1/4", "folder"),
        ("convert vit.safetensors --out-dir out --to a.pth", "--out-dir"),
        ("convert --to out.safetensors", "input"),
        ("convert vit.safetensors --input-weight 2", "--average"),
        ("average vit.safetensors vit.safetensors out.npz", "--to"),
        ("average vit.safetensors --to out.npz", "too few"),
        ("average vit.safetensors:1 vit.safetensors:-1 --to out.npz", "above 0"),
        ("average vit.safetensors:nan vit.safetensors --to out.npz", "MODEL:WEIGHT"),
        ("completion fish", "bash or zsh"),
        ("plugins -- new", "nothing takes 'new'"),
        ("diff vit.safetensors", "A B"),
        ("diff a b --atol -1", "--atol"),
        ("diff a b --rtol nan", "--rtol"),
        ("verify vit.safetensors", "INPUT OUTPUT"),
        ("plugins check", "LIBRARY"),
    ],
)
def test_a_usage_error_exits_2_and_says_what_is_expected(weightport, arguments, said):
    save("vit.safetensors", dinov2(blocks=1, width=8))
    assert said in weightport.refusal(*shlex.split(arguments), status=2)
