import subprocess
import sys

import pytest

from tightrope import memory
from tightrope.errors import InputError

MB = 1_000_000
VERSION_2 = {
    "self": "0::/pod/box\n",
    "pod/box/memory.max": "max\n",
    "pod/box/memory.current": f"{10 * MB}\n",
    "pod/memory.max": f"{100 * MB}\n",
    "pod/memory.current": f"{90 * MB}\n",
    "pod/memory.stat": f"anon {60 * MB}\nactive_file {10 * MB}\ninactive_file {20 * MB}\n",
}
VERSION_1_IN_A_CONTAINER = {
    "self": "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n0::/\n",
    "memory/memory.limit_in_bytes": f"{100 * MB}\n",
    "memory/memory.usage_in_bytes": f"{90 * MB}\n",
    "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {30 * MB}\n",
}


@pytest.mark.parametrize("files", [VERSION_2, VERSION_1_IN_A_CONTAINER])
def test_a_control_group_bounds_the_memory_and_its_cached_files_count_as_free(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "self")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert memory.available_memory() == 40 * MB
    memory.require_memory(40 * MB, "the table", "use less")
    with pytest.raises(InputError, match=r"the table would need about 41 MB .* 40 MB is available: use less"):
        memory.require_memory(41 * MB, "the table", "use less")


def test_a_small_need_does_not_ask_the_system(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: pytest.fail("asked"))
    assert memory.require_memory(31 * MB, "the table", "use less") is None


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on the address space")
def test_what_is_said_to_be_left_of_the_address_space_can_be_taken_and_no_more():
    program = """
import resource, psutil
from tightrope.memory import available_memory
limit = psutil.Process().memory_info().vms + 200_000_000
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
left = available_memory()
bytes(left - 10_000_000)
try:
    bytes(left + 10_000_000)
except MemoryError:
    print("refused")
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "refused\n"
