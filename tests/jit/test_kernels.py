"""How kernels are chosen, and the step without the compiler."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.dispatch import cases
from tightrope.jit.kernels import Entry, operation


def python(*arguments, **environment):
    command, root = [sys.executable, *map(str, arguments)], Path(__file__).parents[2]
    done = subprocess.run(command, env=os.environ | environment, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_state_classes_spelled_alike_run_their_own_code():
    @operation
    def scaled(state):
        raise NotImplementedError

    def new_state(factor):
        class Alike(NamedTuple):
            values: np.ndarray

        scaled.register(Alike)(lambda state: factor * state.values[0])
        return Alike(np.ones(1))

    entry = Entry(lambda state: scaled(state))
    bound = [entry.bind(new_state(factor)) for factor in (2.0, 3.0)]
    assert [call() for call in bound] == [2.0, 3.0]


def decisions():
    keys = {"context": cases.CONTEXT, "constraints": cases.spend("income", hard=True)}
    problems = [cases.problem(**keys, policy=policy | {"explore": 0.05}) for policy in cases.POLICIES]
    return [[made.action for made in cases.live(each, cases.jobs(100, groups=18))[1]] for each in problems]


def test_plain_python_makes_the_same_decisions():
    script = "import json, tests.jit.test_kernels as here; print(json.dumps(here.decisions()))"
    assert json.loads(python("-c", script, NUMBA_DISABLE_JIT="1").stdout) == decisions()
