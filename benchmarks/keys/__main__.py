"""`python -m benchmarks.keys FOLDER [quality] [rolling] [speed] [memory]`, with the folder of problem files."""

import sys
from pathlib import Path

from benchmarks.keys import quality, rolling, size

if len(sys.argv) < 2:
    raise SystemExit(__doc__)
folder = Path(sys.argv[1])
parts = {
    "memory": size.memory,
    "speed": size.speed,
    "quality": lambda: quality.report(folder),
    "rolling": lambda: rolling.report(folder),
}
met = [run() for name, run in parts.items() if name in (sys.argv[2:] or parts)]
raise SystemExit(not all(met))
