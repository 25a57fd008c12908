"""Limits of memory and processor time, on made-up trees of control groups."""

import os
import types

import psutil
import pytest

from dqn.common import cgroups
from dqn.common.hardware import free_host_memory, usable_cores

HOST, NONE_IN_V1 = 10**6, 9223372036854771712


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Has 64 cores. `mounts` are (subtree shown, folder, type, options)."""
    monkeypatch.delenv("DQN_CORES", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=HOST))
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)

    def limits(groups, mounts, files):
        lines = [
            f"30 20 0:9 {root} {tmp_path}/{folder} rw shared:4 - {kind} cgroup rw,{options}\n"
            for root, folder, kind, options in mounts
        ]
        for name, text in (files | {"cgroup": groups, "mountinfo": "".join(lines)}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))
        return free_host_memory(), usable_cores()

    return limits


def test_a_slurm_task_is_bound_by_its_job_and_by_what_other_tasks_use(machine):
    files = {
        "v2/slurm/job/memory.max": 1000,
        "v2/slurm/job/memory.current": 700,
        "v2/slurm/job/memory.stat": "anon 400\nfile 300\nactive_file 100\ninactive_file 150\n",
        "v2/slurm/job/step/memory.max": 900,
        "v2/slurm/job/step/memory.current": 100,
        "v2/slurm/job/step/task/memory.max": "max\n",
        "v2/slurm/other/memory.max": 5,
        "v2/slurm/cpu.max": "250000 100000\n",
        "v2/slurm/job/cpu.max": "max 100000\n",
        "v2/slurm/job/step/cpu.max": "800000 100000\n",
    }
    mounts = [("/", "v2", "cgroup2", "nsdelegate")]
    assert machine("0::/slurm/job/step/task\n", mounts, files) == (1000 - (700 - 250), 3)


def test_version_1_has_a_tree_for_each_controller(machine):
    groups = "5:cpuset:/x\n4:memory:/slurm/job/step\n3:cpu,cpuacct:/batch/a:b\n0::/\n"
    mounts = [("/", name, "cgroup", name) for name in ("cpuset", "memory", "cpu,cpuacct")]
    files = {
        "memory/slurm/job/memory.limit_in_bytes": 1000,
        "memory/slurm/job/memory.usage_in_bytes": 500,
        "memory/slurm/job/memory.stat": "inactive_file 0\ntotal_inactive_file 200\n",
        "memory/slurm/job/step/memory.limit_in_bytes": NONE_IN_V1,
        "cpu,cpuacct/batch/cpu.cfs_quota_us": "-1\n",
        "cpu,cpuacct/batch/cpu.cfs_period_us": 100000,
        "cpu,cpuacct/batch/a:b/cpu.cfs_quota_us": 20000,
        "cpu,cpuacct/batch/a:b/cpu.cfs_period_us": 100000,
    }
    assert machine(groups, [*mounts, ("/", "unified", "cgroup2", "")], files) == (700, 1)


def test_a_container_sees_only_its_own_subtree(machine):
    mounts = [("/docker/b", "b", "cgroup", "memory"), ("/docker/a", r"a\040a", "cgroup", "memory")]
    files = {
        "a a/memory.limit_in_bytes": NONE_IN_V1,
        "a a/memory.usage_in_bytes": 100,
        "a a/memory.stat": "hierarchical_memory_limit 800\n",
        "b/memory.limit_in_bytes": 5,
    }
    assert machine("4:memory:/docker/a\n", mounts, files) == (700, 64)


def test_limits_that_are_absent_or_above_the_machine_change_nothing(machine):
    assert (free_host_memory(), usable_cores()) == (HOST, 64)
    files = {"v2/memory.max": 2 * HOST, "v2/cpu.max": "9900000 100000"}
    assert machine("0::/\n", [("/", "v2", "cgroup2", "")], files) == (HOST, 64)
