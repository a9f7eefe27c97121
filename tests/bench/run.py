"""Measures weightport against cp and PyTorch, and prints the tables of docs/performance.md."""

import argparse
import os
import tempfile
from pathlib import Path

from conversions import commands, conversions, scaling
from generators import generators
from harness import HERE, Bench
from language_models import gguf
from learning import learning
from training import training

ROOT = HERE.parents[1]
TABLES = {
    table.__name__: table for table in (conversions, scaling, commands, gguf, generators, training, learning)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", action="append", choices=TABLES, help="default: all")
    parser.add_argument(
        "--program", type=Path, default=os.environ.get("WEIGHTPORT", ROOT / "build/bin/weightport")
    )
    parser.add_argument(
        "--layouts", type=Path, default=ROOT.parent / "shared/layouts", help="released models' shapes"
    )
    parser.add_argument(
        "--folder", type=Path, default=ROOT / "build", help="on the disk to measure; needs 11 GB"
    )
    parser.add_argument("--earlier", type=Path, help="another build of weightport, to time in the same turns")
    parser.add_argument("--converter", type=Path, help="llama.cpp's convert_hf_to_gguf.py")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--torch-rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        rounds = options.rounds, options.torch_rounds
        programs = options.program, options.earlier, options.converter
        bench = Bench(*programs, options.layouts, Path(folder), *rounds)
        for table in options.table or TABLES:
            TABLES[table](bench)


if __name__ == "__main__":
    main()
