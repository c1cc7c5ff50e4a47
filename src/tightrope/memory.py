"""How much memory this process can still take, so that what cannot fit is refused before it is tried."""

import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from tightrope.errors import InputError

# Asking the system takes about a millisecond, which small needs are spared.
_ALWAYS_FITS = 32_000_000
_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller (version 2 names none): the files of the limit and the usage, and the prefix of their counters.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def available_memory() -> int:
    """The bytes left under the tightest of the machine, the container and the address-space limit."""
    import psutil

    rooms = [psutil.virtual_memory().available, *_cgroup_rooms()]
    if sys.platform != "win32":
        import resource

        limit, _ = resource.getrlimit(resource.RLIMIT_AS)
        if limit != resource.RLIM_INFINITY:
            rooms.append(limit - psutil.Process().memory_info().vms)
    return max(int(min(rooms)), 0)


def require_memory(needed: int, what: str, remedy: str) -> None:
    """Raise InputError if `what` needs more bytes than are available."""
    if needed >= _ALWAYS_FITS and needed > (available := available_memory()):
        raise InputError(
            f"{what} would need about {_size(needed)} of memory, and {_size(available)} is available: {remedy}"
        )


def _size(count: int) -> str:
    return f"{count / 1e6:,.0f} MB" if count < 1e10 else f"{count / 1e9:,.0f} GB"


def _cgroup_rooms() -> Iterator[int]:
    """What is left in this process's control group and in each one above it, since any may set a limit."""
    for membership in _lines(_MEMBERSHIPS):
        _, controller, name = membership.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit_file, usage_file, prefix = _CGROUP_FILES[controller]
        group = PurePosixPath(name.lstrip("/"))
        for folder in (_CGROUPS / controller / level for level in (group, *group.parents)):
            limit, usage = _lines(folder / limit_file), _lines(folder / usage_file)
            if limit and usage and limit != ["max"]:
                counters = dict(line.split() for line in _lines(folder / "memory.stat"))
                # Cached files count as used, but are given up on demand.
                cached = sum(int(counters.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
                yield int(limit[0]) - int(usage[0]) + cached


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").splitlines()
    except OSError:  # Only Linux has control groups, and a container sees only its own.
        return []
