"""Refusing work that cannot fit in memory, before anything is allocated."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path, PurePosixPath

import psutil

#: Where versions 2 and 1 of Linux's control groups keep their limits, which psutil does not read.
_CGROUP_FILES = (("sys/fs/cgroup", "memory.max"), ("sys/fs/cgroup/memory", "memory.limit_in_bytes"))


def memory_limit() -> float:
    """Return the bytes that ``SKCCA_MEMORY_LIMIT`` allows, or else those that the system does."""
    if not (given := os.environ.get("SKCCA_MEMORY_LIMIT")):
        return _system_limit()
    with suppress(ValueError):
        if float(given) > 0:
            return float(given)
    raise ValueError(f"SKCCA_MEMORY_LIMIT must be a number of bytes, such as 16e9; got {given!r}.")


@cache
def _system_limit() -> int:
    return min([int(psutil.virtual_memory().total), *cgroup_limits(Path("/"))])


def cgroup_limits(root: Path) -> Iterator[int]:
    """Yield the limits of this process's control groups and of those that they are nested in."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        group = PurePosixPath(line.split(":", 2)[2].lstrip("/"))
        for (mount, name), folder in product(_CGROUP_FILES, (group, *group.parents)):
            with suppress(OSError, ValueError):  # no such file, or "max"
                yield int((root / mount / folder / name).read_text())


def require_memory(n_bytes: float, purpose: str, remedy: str) -> None:
    """Raise a ValueError if ``n_bytes`` are more than the limit."""
    if n_bytes > (limit := memory_limit()):
        raise ValueError(
            f"{purpose} would need about {n_bytes / 1e9:,.1f} GB of memory, and the limit is "
            f"{limit / 1e9:,.1f} GB. {remedy} The environment variable SKCCA_MEMORY_LIMIT sets "
            "another limit, in bytes."
        )
