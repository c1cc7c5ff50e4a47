"""The Slater condition of VQB's third schedule on the ridge scenarios: `python -m benchmarks.claims.slater`."""

import numpy as np

from benchmarks.claims.allocate import SEEDS, SETTINGS, SHOWN
from tightrope.allocate.step.model import Model
from tightrope.backtesting.allocate.slater import slater
from tightrope.tables.reader import read_table


def main() -> None:
    print(f"Over {SHOWN:,} rounds: the mean margin, the mean largest change, and the seeds in which it holds")
    for binding in (False, True):
        for name, setting in SETTINGS.items():
            found = []
            for seed in range(SEEDS):
                scenario = setting.generate(SHOWN, seed, binding=binding)
                model = Model(scenario.problem)
                cells = read_table(scenario.table, model.row, scenario.problem).cells
                found.append(slater(model, cells, np.arange(SHOWN), np.ones(1)))
            margins, changes = np.transpose(found)
            holds = f"{(margins > changes).sum()} of {SEEDS}"
            print(
                f"| {name + ', binding' * binding} | {margins.mean():.2f} | {changes.mean():.2f} | {holds} |"
            )


if __name__ == "__main__":
    main()
