"""The limits that Linux's control groups set on this process, as containers and Slurm use them.

A group is bound by the limits of all groups above it. Slurm limits the job's group, and runs the
process some levels below. Both versions of the interface are read, as a machine may mix them.
"""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
# For each version: the files of the limit and of the use, and the prefix of a subtree's statistics.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def memory_left() -> Iterator[int]:
    """For each limit, the bytes that its group can still take."""
    for group in _groups("memory"):
        for limit_file, use_file, prefix in _MEMORY_FILES:
            if not (limits := _numbers(group / limit_file)):
                continue
            words = _text(group / "memory.stat").split()
            statistics = dict(zip(words[::2], map(int, words[1::2]), strict=True))
            # Version 1 also tells of the groups above that a container does not see.
            limit = min(limits[0], statistics.get("hierarchical_memory_limit", limits[0]))
            # Cached files count as used, but the kernel drops them before it kills anything.
            cached = sum(statistics.get(f"{prefix}{s}_file", 0) for s in ("active", "inactive"))
            yield max(0, limit - max(0, sum(_numbers(group / use_file)) - cached))


def core_quotas() -> Iterator[int]:
    """For each limit on processor time, how many cores it takes to use that time up."""
    for group in _groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            match [number for name in names for number in _numbers(group / name)]:
                case [quota, period]:
                    yield math.ceil(quota / period)


def _groups(controller: str) -> Iterator[Path]:
    """The folder of this process's group for `controller`, and those of the groups above it."""
    paths = {}  # by the type of file system, as in cgroups(7)
    for line in _text(_PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _text(_PROCESS / "mountinfo").split("\n")[:-1]:
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        kind, options = system[0], system[-1].split(",")
        if kind not in paths or (kind == "cgroup" and controller not in options):
            continue
        root, folder = (name.replace(r"\040", " ").replace(r"\134", "\\") for name in mount[3:5])
        # A mount may show only a subtree, which need not hold this process.
        if paths[kind].is_relative_to(root) and ".." not in paths[kind].parts:
            own = paths[kind].relative_to(root)
            yield from (Path(folder, group) for group in (own, *own.parents))


def _numbers(file: Path) -> list[int]:
    """No limit is written as `max` or as -1, which are left out."""
    return [int(word) for word in _text(file).split() if word.isdecimal()]


def _text(file: Path) -> str:
    with contextlib.suppress(OSError):
        return file.read_text("utf-8", errors="surrogateescape")
    return ""
