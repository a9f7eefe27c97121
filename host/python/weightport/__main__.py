"""The `weightport` command: hands the process over to the native program."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these two, and an ignored signal stays ignored in the next program.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / "weightport", ["weightport", *sys.argv[1:]])


if __name__ == "__main__":
    main()
