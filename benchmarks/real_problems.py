"""The defaults on real data: `python -m benchmarks.real_problems FOLDER [SEEDS]`, with the folder of problem files."""

import sys
from pathlib import Path

import numpy as np

import tightrope as tr
from tightrope.backtesting.api import prepare


def variants(folder: Path) -> dict[str, tr.Problem]:
    problems = {path.stem: tr.Problem.from_file(path) for path in sorted(folder.glob("*.toml"))}
    two = problems["llm-two-models"]
    return problems | {
        "llm-two-models, delay 200": two.replace(data=two.data.to_keys() | {"delay": 200}),
        "llm-two-models, with text": two.replace(context={**two.context, "prompt": "text"}),
        "llm-two-models, file order": two.replace(data={"path": two.data.path}),
    }


def report(name: str, problem: tr.Problem, seeds: int) -> None:
    """Yardsticks are those of the first seed. Allocate has no draws, and a log has its own interval."""
    replay, seeds = prepare(problem), 1 if problem.kind == "allocate" or problem.data.logged else seeds
    runs = [replay.play(problem.replace(seed=seed), yardsticks=seed == 0) for seed in range(seeds)]
    first, means = runs[0], np.array([run.objective / run.rounds for run in runs])
    error = f", standard error {means.std(ddof=1) / seeds**0.5:.2g}" if seeds > 1 else ""
    interval = f" ±{first.log.objective.high - first.log.objective.estimate:.2g}" if first.log else ""
    print(f"{name}: {first.goal} {means.mean():.5g}{interval}{error}")
    totals = {key: each.objective for key, each in first.yardsticks.items()} | {"hindsight": first.hindsight}
    if problem.kind == "dispatch" and not problem.data.logged:
        totals |= {name: rule.objective for name, rule in replay.simple_rules(first).items()}
    print("  " + ", ".join(f"{key} {total / first.rounds:.5g}" for key, total in totals.items() if total))
    for limit in problem.constraints:
        own = [
            (run, each) for run in runs for key, each in run.constraints.items() if key.split("[")[0] == limit
        ]
        print(
            f"  {limit}: used {np.mean([each.used / run.rounds for run, each in own]):.5g} a round; at worst, "
            f"shortfall {max(each.worst_shortfall for _, each in own):.4g}, "
            f"backlog {max(each.peak_backlog for _, each in own):.4g}, "
            f"final balance {min(each.balance / abs(each.allowance) for _, each in own):+.3%} of the allowance",
            flush=True,
        )


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        raise SystemExit(__doc__)
    for name, problem in variants(Path(sys.argv[1])).items():
        report(name, problem, int(sys.argv[2]) if len(sys.argv) == 3 else 20)
