import subprocess
import sys

import pytest

from tightrope.allocate import building as allocate
from tightrope.dispatch import building as dispatch
from tightrope.problem.policy_index import kinds_of, storable_policies
from tightrope.runtime.registry import PolicySpec


@pytest.mark.parametrize("registry", [dispatch.POLICIES, allocate.POLICIES], ids=lambda each: each.kind)
def test_every_listed_file_declares_a_policy(registry):
    assert len(registry.names()) > 10
    assert all(isinstance(registry.find(name), PolicySpec) for name in registry.names())


def test_the_folder_says_the_kind_and_whether_it_can_be_saved():
    assert [kinds_of(name) for name in ("auto", "lin-cbwk", "vqb", "custom", "parts")] == [
        ["dispatch", "allocate"],
        ["dispatch"],
        ["allocate"],
        [],
        [],
    ]
    assert storable_policies("dispatch") == ["auto", "pessimistic-optimistic"]
    assert storable_policies("allocate") == ["auto", "vqb"]


def test_a_policy_of_the_other_kind_is_refused_without_importing_numba():
    program = """
import sys, tightrope as tr
try:
    tr.Problem("allocate", variables={"x": (0, 1)}, policy="linucb")
except tr.InputError as error:
    print("numba" in sys.modules, error)
"""
    printed = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert printed.startswith("False policy.name 'linucb' is for kind = \"dispatch\"")
