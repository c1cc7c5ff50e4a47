import numpy as np

import tightrope as tr

POLICIES = """
import os, signal
from pathlib import Path
import numpy as np
import tightrope as tr

class Noisy(tr.DispatchPolicy):
    def __init__(self, problem, random, lean=0.0):
        self.random, self.lean, self.seed = random, lean, problem.seed

    def score(self, job):
        return self.random.random(len(job.allowed)) + self.lean * job.usage[:, 0]

class DiesOnce(Noisy):
    def record(self, job, action):
        if self.seed == 1 and job.round == 20 and Path(FUSE).exists():
            Path(FUSE).unlink()
            os.kill(os.getpid(), signal.SIGKILL)

class AlwaysDies(Noisy):
    def record(self, job, action):
        if self.seed == 1:
            os._exit(1)

class Raises(Noisy):
    def learn(self, choice, reward):
        if self.seed == 1:
            {}["<b>missing</b>"]

class Diverges(Noisy):
    def score(self, job):
        return np.full(len(job.allowed), np.nan)
"""


def policy_file(folder):
    """DiesOnce kills the worker that runs it, if it finds the file `fuse`."""
    path = folder / "mine.py"
    path.write_text(f"{POLICIES}\nFUSE = {str(folder / 'fuse')!r}\n")
    return path


def table(rows=120):
    random = np.random.default_rng(0)
    return {"won_small": 1.0 * (random.random(rows) < 0.4), "won_large": 1.0 * (random.random(rows) < 0.8)}


def problem(limit=0.5, **keys):
    return tr.Problem(
        "dispatch",
        actions=["small", "large"],
        reward="won_{action}",
        **{
            "constraints": {"spend": tr.AtMost(limit, usage={"small": 0.1, "large": 1})},
            "data": {"shuffle": True},
        }
        | keys,
    )
