"""`python -m tests.faults COUNT` runs the fault simulation until that many faults have been injected."""

import logging
import math
import sys

from tests.faults.keyed_run import KeyedRun
from tests.faults.simulation import AllocateRun, DispatchRun, simulate

logging.disable(logging.WARNING)
for shape in (KeyedRun, DispatchRun, AllocateRun):
    count = simulate(shape, math.ceil(int(sys.argv[1]) / 3))
    print(
        f"{shape.__name__}: {count:,} faults; no overspend, no lost or doubled entry, and no hang", flush=True
    )
