import pytest

from tests.faults.simulation import AllocateRun, DispatchRun, simulate


@pytest.mark.parametrize("shape", [DispatchRun, AllocateRun])
def test_injected_faults_give_no_overspend_no_lost_entry_and_no_hang(shape):
    assert simulate(shape, 600) >= 600
