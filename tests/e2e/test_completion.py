"""The completion scripts, in the shells themselves."""

import os
import re
import select
import shutil
import subprocess
from pathlib import Path

import pytest
from program import PATIENCE


def offered_by_bash(script, line):
    """Bash cuts a line at each "=" too."""
    words = ["weightport", *re.split(r" |(?=[=])|(?<=[=])(?=.)", line)]
    call = 'COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _weightport; printf "%s\\n" "${COMPREPLY[@]}"'
    command = ["bash", "-c", f"{script}\n{call}", "bash", *words]
    return set(subprocess.run(command, check=True, capture_output=True, text=True).stdout.split())


@pytest.mark.parametrize("command", ["convert", "average", "inspect", "diff", "plugins check"])
def test_bash_offers_the_options_that_help_lists(weightport, command):
    listed = re.findall(r"^  (?:-\w,|   ) (--[\w-]+)", weightport(*command.split(), "--help"), re.MULTILINE)
    assert listed and offered_by_bash(weightport("completion", "bash"), f"{command} in --") == set(listed)


def test_bash_offers_commands_and_values_and_leaves_files_to_the_shell(weightport):
    script = weightport("completion", "bash")
    for line, words in {
        "co": {"convert", "completion"},
        "plugins ": {"new", "check"},
        "completion ": {"bash", "zsh"},
        "convert plan --dtype ": {"f16", "bf16", "f32"},
        "convert in --dtype=b": {"bf16"},
        "convert in --dtype=": {"f16", "bf16", "f32"},
        "convert in --target refi": {"refiners"},
        "plan in --quantize q4_k": {"q4_k_m", "q4_k_s"},
        "convert ": set(),
        "convert in --drop -": set(),
        "diff -- -": set(),
    }.items():
        assert offered_by_bash(script, line) == words, line


@pytest.mark.large  # the environment has no zsh
@pytest.mark.skipif(not shutil.which("zsh"), reason="zsh is not installed")
@pytest.mark.parametrize("setup", ["compinit -u -D; source ./_weightport", "fpath+=$PWD; compinit -u -D"])
def test_zsh_completes_a_line(weightport, setup):
    Path("_weightport").write_text(weightport("completion", "zsh"))
    Path("model.pth").touch()
    Path(".zshrc").write_text(f'autoload compinit; {setup}; weightport() {{ print -r "<$*>" }}')
    lines = {
        "conv\tmod\t--keep\tx --dtype b\t": "convert model.pth --keep-dtype=x --dtype bf16",
        "plan --targ\trefi\t": "plan --target=refiners",
        "plugins ch\t--time\t1": "plugins check --timeout=1",
    }
    terminal, inner = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), inner)
    variables = os.environ | {"ZDOTDIR": os.getcwd(), "TERM": "xterm"}
    with subprocess.Popen(["zsh", "-d", "-i"], env=variables, start_new_session=True, **streams) as shell:
        try:
            os.write(terminal, "".join(f"weightport {keys}\n" for keys in lines).encode())
            seen = b""
            while len(ran := re.findall(rb"<(.*)>\r\n", seen)) < len(lines):
                assert select.select([terminal], [], [], PATIENCE)[0], seen
                seen += os.read(terminal, 4096)
        finally:
            shell.kill()
            os.close(terminal)
            os.close(inner)
    assert [line.decode() for line in ran] == list(lines.values())
