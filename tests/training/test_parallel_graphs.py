import random
import threading

import pytest
import torch
from harness import settings
from scripted import pictures
from torch import nn

from dqn.config.building.build import build_loop
from dqn.envs import Envs
from dqn.training.device import using_device
from dqn.training.graphs import cpu, graphed
from dqn.training.graphs.parallel import Kernel, ParallelLaunch, dependencies, tasks_of

CPU = torch.device("cpu")


@pytest.fixture
def launches(monkeypatch):
    """Every graph runs on two threads, however small. Gives those that were made."""
    made = []
    monkeypatch.setenv("DQN_CORES", "2")
    monkeypatch.setattr(cpu, "_LEAST_FOR_TWO_THREADS", 0)
    monkeypatch.setattr(cpu, "_LEAST_PER_KERNEL", 0)
    monkeypatch.setattr(cpu, "ParallelLaunch", lambda k: made.append(k) or ParallelLaunch(k))
    with using_device(CPU, deterministic=False):
        torch.set_num_threads(1)
        yield made


def any_allowed_order(kernels, rng=random.Random(0)):  # noqa: B008
    """A launch that tries another order each time, far more widely than two threads would."""

    @torch.inference_mode()
    def launch():
        tasks, done = tasks_of(kernels, [rng.choice([0, 1]) for _ in kernels]), set()
        while ready := [i for i, task in enumerate(tasks) if i not in done and task.needs <= done]:
            index = ready[-1] if rng.random() < 0.7 else rng.choice(ready)
            for call in tasks[index].calls:
                call()
            done.add(index)

    return launch


def test_a_kernel_waits_for_writers_of_what_it_uses_and_readers_of_what_it_changes():
    uses = [("", "a"), ("a", "b"), ("a", "c"), ("", "a"), ("bc", "c"), ("d", "e")]
    kernels = [Kernel(print, set(reads), set(writes)) for reads, writes in uses]
    assert dependencies(kernels) == [set(), {0}, {0}, {0, 1, 2}, {1, 2}, set()]


def test_a_short_kernel_joins_a_task_only_if_it_has_nothing_else_to_wait_for():
    uses = {"A": ("", "a"), "b": ("a", "b"), "C": ("a", "c"), "D": ("b", "d"), "e": ("cd", "e")}
    kernels = [Kernel(name, set(reads), set(writes)) for name, (reads, writes) in uses.items()]
    kernels += [Kernel("F", {"e"}, {"f"}, halves="12"), Kernel("g", {"f"}, {"g"})]
    tasks = tasks_of(kernels, [float(kernel.run.isupper()) for kernel in kernels])
    assert ["".join(task.calls) for task in tasks] == ["Ab", "C", "D", "e", "1", "2", "g"]
    assert [task.needs for task in tasks] == [set(), {0}, {0}, {1, 2}, {3}, {3}, {4, 5}]


def test_independent_kernels_run_at_once_and_a_failure_reaches_the_caller():
    barrier = threading.Barrier(2)

    def fail_on_the_helper():
        barrier.wait(60)
        if threading.current_thread() is not caller:
            raise ValueError("on the helper")

    caller = threading.current_thread()
    with pytest.raises(ValueError, match="on the helper"):
        ParallelLaunch([Kernel(fail_on_the_helper, set(), {place}) for place in "ab"])()


@pytest.mark.slow
@pytest.mark.parametrize(
    "parts",
    [
        "replay=prioritized compress_replay=true max_grad_norm=0.001",
        "exploration=noisy head=implicit optimizer=adamw",
    ],
)
def test_two_threads_give_the_weights_of_an_eager_run(parts, launches, monkeypatch):
    small = "env=atari torso=small num_envs=2 batch_size=4 steps_per_update=2"
    short = "total_steps=60 warmup_steps=20 replay.capacity=100 augmentation=random_shift"

    def weights(graphs):
        config = settings(*f"{small} {short} {parts}".split()).changed(cpu_graphs=graphs)
        envs = Envs(pictures(side=36), config.num_envs)
        loop = build_loop(config, envs, CPU, say=pytest.fail)
        loop.run()
        envs.close()
        return loop.learner.network.state_dict()

    eager = weights(False)
    torch.testing.assert_close(weights(True), eager, rtol=0, atol=0)
    assert len(launches) == 2
    assert sum(len(kernel.halves) for kernels in launches for kernel in kernels) == 4
    monkeypatch.setattr(cpu, "ParallelLaunch", any_allowed_order)
    torch.testing.assert_close(weights(True), eager, rtol=0, atol=0)


def test_batch_norms_running_statistics_count_as_changed(launches):
    norm, rows = nn.BatchNorm1d(2).requires_grad_(False), torch.randn(4, 2)
    call = graphed(lambda: norm(rows), "It", list, CPU, print)
    for _ in range(4):
        call()
    assert any(norm.running_mean.data_ptr() in kernel.writes for kernel in launches[0])
