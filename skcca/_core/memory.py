"""Refusing work that cannot fit in memory, before anything is allocated."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

#: Assumed where the system does not tell.
_DEFAULT_BYTES = 2**36
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def memory_limit() -> int:
    """Return the machine's memory in bytes, or its container's limit if that is lower."""
    limits = []
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits, default=_DEFAULT_BYTES)


def require_memory(n_bytes: float, purpose: str, remedy: str) -> None:
    """Raise a ValueError if ``n_bytes`` are more than the machine has."""
    if n_bytes > memory_limit():
        raise ValueError(
            f"{purpose} would need about {n_bytes / 1e9:,.1f} GB of memory, and this machine has "
            f"{memory_limit() / 1e9:,.1f} GB. {remedy}"
        )
