import pytest

from tests.faults.keyed_run import KeyedRun
from tests.faults.simulation import AllocateRun, DispatchRun, simulate


@pytest.mark.parametrize("shape", [DispatchRun, AllocateRun, KeyedRun])
def test_injected_faults_give_no_overspend_no_lost_entry_and_no_hang(shape):
    assert simulate(shape, 400) >= 400
