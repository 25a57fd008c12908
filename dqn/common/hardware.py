"""What this machine has to offer."""

import contextlib
import ctypes
import os
import platform
from collections.abc import Iterator

import psutil

from dqn.common import cgroups

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def usable_cores() -> int:
    if (share := os.environ.get("DQN_CORES", "")).isdecimal():  # A sweep gives each job its share.
        return max(1, int(share))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *cgroups.core_quotas()])


def free_host_memory() -> int:
    """Bytes that this process can still take. In a container, psutil sees the whole host."""
    return min([psutil.virtual_memory().available, *cgroups.memory_left()])


@contextlib.contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """glibc hands large blocks back at once, so each batch of images would fault in new pages."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most it allows
    libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
    try:
        yield
    finally:
        # The old thresholds cannot be read, and glibc no longer adjusts them once they were set.
        # So they are left where its own adjusting ends.
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)


def in_units(size: float) -> str:
    """A number of bytes, for people."""
    return f"{size / 1e9:,.2f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
