"""Records what release 1 does.

usage: PYTHONPATH=tests python tests/release_1/record.py PROGRAM

PROGRAM is build/bin/weightport in a checkout of release 1, to whose tests this folder was added.
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

from e2e.program import Program
from observe import HERE, make_input
from uses import OUTPUTS, PLANS, USES


def with_a_tensor_a_line(plan):
    tensors = ",\n".join(json.dumps(each, separators=(",", ":")) for each in plan["tensors"])
    return json.dumps(plan | {"tensors": []}).replace('"tensors": []', f'"tensors": [\n{tensors}\n]') + "\n"


def store_files(weightport):
    for name, (source, _, options) in PLANS.items():
        make_input(source)
        plan = weightport.json("plan", "in.safetensors", *options.split())
        (HERE / f"plans/{name}.json").write_text(with_a_tensor_a_line(plan))
    make_input("plain")
    for name in OUTPUTS:
        shards = ["--max-shard-size", "50"] if name.endswith("/") else []
        weightport("convert", "in.safetensors", f"{HERE}/outputs/{name}", "--target", "as-is", "-f", *shards)


def in_empty_folder(use, weightport):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return use(weightport.with_env(XDG_DATA_HOME=folder, WEIGHTPORT_PLUGIN_PATH=""))


if __name__ == "__main__":
    program = Program(Path(sys.argv[1]).absolute())
    in_empty_folder(store_files, program)
    recorded = {name: in_empty_folder(use, program) for name, use in USES.items()}
    (HERE / "recorded.json").write_text(json.dumps(recorded, indent=1, sort_keys=True) + "\n")
