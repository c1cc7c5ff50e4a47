"""Time tightrope beside its peers: `uv run --group peers python -m benchmarks.speed [real] [dispatch] [allocate]`.

`real` needs `--problems FOLDER`. Exits 1 if a target is missed.
"""

import argparse
import os
from importlib import import_module
from pathlib import Path

ENGINES = ("real", "dispatch", "allocate")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="*", help="by default, all that can run")
    parser.add_argument("--problems", type=Path, help="the folder that has llm-six-models.toml")
    given = parser.parse_args()
    engines = given.engines or [each for each in ENGINES if each != "real" or given.problems]
    if "real" in engines and not given.problems:
        parser.error("real needs --problems")
    if not set(engines) <= set(ENGINES):
        parser.error(f"choose from {', '.join(ENGINES)}")
    # Set before NumPy loads: idle BLAS threads spin, and that would count as CPU time.
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

    print("CPU microseconds per round; the ratio is how many times as fast as the peer we are.\n")
    print(f"{'work':<44}{'ours':>8}  {'peer':<28}{'theirs':>9}{'ratio':>8}{'target':>8}")
    all_met = True
    for engine in engines:
        measure = import_module(f"benchmarks.{engine}_speed").measure
        for line in measure(given.problems) if engine == "real" else measure():
            print(
                f"{line.work:<44}{line.ours_us:>8.2f}  {line.peer:<28}{line.peer_us:>9.2f}"
                f"{line.ratio:>8.2f}"
                + (f"{line.target:>8g}  {'met' if line.met else 'MISSED'}" if line.target else ""),
                flush=True,
            )
            all_met &= line.met
    return 0 if all_met else 1


if __name__ == "__main__":
    raise SystemExit(main())
