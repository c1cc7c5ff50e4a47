"""`python -m benchmarks.gateway [overhead] [replay]`. It exits with 1 if a target is missed."""

import sys

from benchmarks.gateway import overhead, proxy, replay

if not proxy.is_installed():
    sys.exit(proxy.MISSING)
PARTS = {"overhead": overhead.main, "replay": replay.main}
sys.exit(not all([PARTS[name]() for name in sys.argv[1:] or PARTS]))  # noqa: C419 (each part must run)
