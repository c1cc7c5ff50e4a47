"""Time a start: `python -m benchmarks.starting [warm] [cold] [levels]`, by default `warm`.

- `warm`: a new process's CPU time until its first decision, after `tightrope compile`, with a read-only cache and home.
- `cold`: the same with an empty cache, and `tightrope compile` itself.
- `levels`: a live round on each level of processor that this machine can run.

Exits 1 if a warm start misses its target.
"""

import argparse
import os
import resource
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tightrope.jit import cache
from tightrope.jit.numba_internals.processors import LEVELS, own_level

TARGET_SECONDS = 1.5
PROBLEMS = {
    "dispatch": """
kind = "dispatch"
actions = ["small", "large"]
context = { subject = "category", words = "number" }
reward = "won_{action}"
constraints.spend = { at_most = 0.5, usage = { small = 0.1, large = 2.0 }, hard = true }
""",
    "allocate": """
kind = "allocate"
variables = { near = { max = 5 }, far = { max = 5 } }
cost.linear = "price_{variable}"
constraints.demand = { usage = 1, at_least = "demand" }
""",
}
FIRST_DECISIONS = {
    "dispatch": "tr.Dispatcher.from_problem('dispatch.toml').decide({'subject': 'law', 'words': 120})",
    "allocate": "tr.Allocator.from_problem('allocate.toml').decide()",
}
ROUNDS = """
import time, numpy as np, tightrope as tr
random = np.random.default_rng(0)

def best(play, rows):
    times = []
    for _ in range(12):
        start = time.thread_time()
        for row in rows:
            play(row)
        times.append((time.thread_time() - start) * 1e6 / len(rows))
    return min(times)

for features in (16, 64):
    router = tr.Dispatcher([*"abcdefghij"], context=features, policy={"learner": "linear"})
    rows = list(random.normal(size=(3000, features)))
    print(best(lambda row: router.learn(router.decide(row).id, 1.0 if row[0] > 0 else 0.0), rows))
planner = tr.Allocator.from_problem("allocate.toml")
rows = [dict(zip(["price_near", "price_far", "demand"], row)) for row in random.uniform(1, 3, (3000, 3)).tolist()]
print(best(lambda row: planner.learn(planner.decide().id, row), rows))
"""
# Root ignores file modes, unless it gives up that privilege.
_OBEYING_MODES = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]


def python(*arguments: object, folder: Path, **variables: object) -> subprocess.CompletedProcess[str]:
    """A new process, which says so if it compiles."""
    command = [*_OBEYING_MODES * (os.geteuid() == 0), sys.executable, *map(str, arguments)]
    environment = os.environ | {"TIGHTROPE_QUIET": ""} | {name: str(each) for name, each in variables.items()}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done


def as_processor(level: str) -> dict[str, str]:
    """The variables that make a process take its processor for one of this level."""
    return {
        "NUMBA_CPU_NAME": level,
        "NUMBA_CPU_FEATURES": ",".join(f"+{each}" for each in LEVELS[level].split()),
    }


def runnable_levels() -> list[str]:
    return list(LEVELS)[list(LEVELS).index(own_level()) :]


@contextmanager
def read_only_copy(files: list[Path]) -> Iterator[dict[str, Path]]:
    """The variables for a cache that has only these files, in a home that cannot be written."""
    with TemporaryDirectory() as name:
        home = Path(name)
        for path in files:
            (home / path.name).write_bytes(path.read_bytes())
            (home / path.name).chmod(0o444)
        home.chmod(0o555)
        try:
            yield {"HOME": home, "TIGHTROPE_CACHE": home}
        finally:
            home.chmod(0o700)


def cpu_seconds(*arguments: object, folder: Path, **variables: object) -> tuple[float, str]:
    """Of the whole process, with its exit; and what it said on standard error."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    said = python(*arguments, folder=folder, **variables).stderr
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, said


def first_decision(kind: str) -> tuple[str, str]:
    return "-c", f"import tightrope as tr; {FIRST_DECISIONS[kind]}"


def warm(folder: Path) -> bool:
    is_met = True
    for kind in PROBLEMS:
        python("-m", "tightrope", "compile", f"{kind}.toml", folder=folder)
        with read_only_copy(list(cache.folder().glob("*.nbc"))) as variables:
            runs = sorted(cpu_seconds(*first_decision(kind), folder=folder, **variables) for _ in range(5))
        is_met &= runs[-1][0] <= TARGET_SECONDS and not any(said for _, said in runs)
        print(f"{kind}, warm: {runs[2][0]:.2f} s, the median of 5; at most {runs[-1][0]:.2f}", flush=True)
    return is_met


def cold(folder: Path) -> bool:
    for kind in PROBLEMS:
        commands = {"cold": first_decision(kind), "compile": ("-m", "tightrope", "compile", f"{kind}.toml")}
        for name, arguments in commands.items():
            empty = folder / f"{kind}-{name}"
            seconds, _ = cpu_seconds(*arguments, folder=folder, TIGHTROPE_CACHE=empty)
            size = sum(path.stat().st_size for path in empty.rglob("*.*"))
            print(f"{kind}, {name}: {seconds:.1f} s, and a cache of {size / 1e6:.1f} MB", flush=True)
    return True


def levels(folder: Path) -> bool:
    python("-m", "tightrope", "compile", *(f"{kind}.toml" for kind in PROBLEMS), folder=folder)
    turns: dict[str, list[list[float]]] = {level: [] for level in runnable_levels()}
    for level in list(turns) * 3:
        turns[level].append(
            [*map(float, python("-c", ROUNDS, folder=folder, **as_processor(level)).stdout.split())]
        )
    print(f"{'µs a live round':<16}{'16 features':>12}{'64 features':>12}{'allocate':>12}")
    for level, times in turns.items():
        print(f"{level:<16}" + "".join(f"{min(each):>12.2f}" for each in zip(*times, strict=True)))
    return True


def main() -> int:
    parts = {"warm": warm, "cold": cold, "levels": levels}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*")
    chosen = parser.parse_args().parts or ["warm"]
    if not set(chosen) <= set(parts):
        parser.error(f"choose from {', '.join(parts)}")
    with TemporaryDirectory() as name:
        for kind, text in PROBLEMS.items():
            (Path(name) / f"{kind}.toml").write_text(text)
        outcomes = [parts[each](Path(name)) for each in chosen]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    raise SystemExit(main())
