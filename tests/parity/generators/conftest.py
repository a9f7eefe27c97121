"""These tests take a newer diffusers and PEFT than the others, so they run in a process of their own."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(sys.prefix, "generators")))
