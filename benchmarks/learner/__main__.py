import os
from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path

parser = ArgumentParser(prog="python -m benchmarks.learner")
parser.add_argument("part", choices=["peers", "drift", "ratings", "speed"])
parser.add_argument("folder", nargs="?", type=Path, help="of problem files; `speed` needs none")
parser.add_argument("--seeds", type=int, default=20, metavar="N")
arguments = parser.parse_args()
if arguments.folder is None and arguments.part != "speed":
    parser.error(f"{arguments.part} needs a folder")
# Set before NumPy loads: idle BLAS threads spin, and that would count as CPU time.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
import_module(f"benchmarks.learner.{arguments.part}").main(arguments.folder, range(arguments.seeds))
