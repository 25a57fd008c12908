import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

import gymnasium
import psutil
import pytest
from awkward_envs import Stuck
from gymnasium.envs.registration import EnvSpec
from harness import SUPPORT
from sample_envs import Walk, assert_same, crash, die, play, report_torch, setting, tick

from dqn.common.errors import UserError
from dqn.envs import Envs, GymEnv
from dqn.envs.stepping import workers
from dqn.envs.stepping.serial import SerialBackend
from dqn.envs.stepping.workers import WorkerBackend, in_workers, workers_worth_having

LATE = 100  # past the trial of a throwaway env
# A script as people write them: the env is registered in it, and it has no `__main__` guard.
SCRIPT = f"""
import gymnasium
from sample_envs import Walk, hang, play
from dqn.envs import Envs, GymEnv

class Stuck(Walk):
    pass

gymnasium.register("Stuck-v0", "__main__:Stuck", kwargs=dict(length=999, twist=hang, at={LATE}))
envs = Envs(GymEnv("Stuck-v0", workers=1), 1)
play(envs, envs.reset(), {LATE})
"""


@pytest.fixture(autouse=True)
def children():
    """Lists the test's own child processes, and checks that it leaves none."""
    earlier = set(psutil.Process().children())

    def new():
        return set(psutil.Process().children()) - earlier

    yield new
    assert not new()


@pytest.mark.parametrize("count", [1, 3])
def test_workers_give_the_same_results_as_one_process(count):
    def history(workers):
        envs = Envs(GymEnv("Taxi-v4", max_episode_steps=9, workers=workers), 5)
        envs.backend.reseed_after = 15
        steps = play(envs, envs.reset(), 60)
        envs.close()
        return steps

    assert_same(history(count), history(0))


def test_workers_outlast_signals_and_import_no_torch(children):
    envs = Envs(GymEnv(Walk, {"twist": report_torch, "at": 1}, workers=1), 2)
    envs.reset()
    [worker] = children()
    worker.send_signal(signal.SIGINT)
    worker.send_signal(signal.SIGTERM)
    assert tick(envs, 2).reward.tolist() == [0, 0]
    assert tick(envs, 2).reward.tolist() == [2, 2]
    envs.close()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("twist", "kind", "message"),
    [
        (crash, RuntimeError, r"(?s)Walk failed.*in crash.*the bridge is out.*in env 1"),
        (die, UserError, r"envs 1 to 1 of Walk died \(Killed"),
        (setting(1, "much"), UserError, "env 1: the reward must be one number"),
    ],
)
def test_a_failing_worker_is_named_and_none_is_left(twist, kind, message):
    backend = GymEnv(Walk, {"length": 999, "twist": twist, "at": LATE}, workers=2).make(2)
    envs = Envs(None, 2, backend=backend)
    envs.reset()
    with pytest.raises(kind, match=message):
        for _ in range(LATE):
            tick(envs, [-1, 0])  # the first env rests


def test_a_stuck_worker_ends_when_its_parent_is_killed(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": str(SUPPORT)}
    command = [sys.executable, tmp_path / "script.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as parent:
        assert parent.stdout.readline().startswith(b"hanging")
        parent.kill()
        # The worker shares this pipe, so it closes only when the worker is gone.
        assert parent.communicate(timeout=30)[0] == b""


def test_workers_are_used_only_where_they_pay(monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda: 8)
    assert workers_worth_having(50e-6, 256) == 0
    assert workers_worth_having(0.1, 1) == 0
    assert workers_worth_having(0.5e-3, 6) == 3
    assert workers_worth_having(0.1, 64) == 8
    assert isinstance(GymEnv(Walk).make(2), SerialBackend)
    slow = GymEnv(Walk, {"delay": 0.002}).make(2)
    assert isinstance(slow, WorkerBackend)
    slow.close()


def test_an_env_that_cannot_be_sent_stays_in_this_process(monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda: 8)
    lock = threading.Lock()

    def factory():
        with lock:
            return Walk(delay=0.002)

    assert isinstance(GymEnv(factory).make(2), SerialBackend)
    with pytest.raises(UserError, match=r"env\.workers=0"):
        GymEnv(factory, workers=2).make(2)


def test_a_stuck_worker_and_its_programs_end_when_the_wait_is_interrupted(tmp_path, monkeypatch):
    note, wait = tmp_path / "helper", workers.wait

    def interrupted(*arguments):
        if note.exists():
            raise KeyboardInterrupt
        return wait(*arguments)

    monkeypatch.setattr(workers, "CLOSE_SECONDS", 0.1)
    envs = Envs(GymEnv(Stuck, {"at": LATE, "note": note}, workers=1), 1)
    monkeypatch.setattr(workers, "wait", interrupted)
    with pytest.raises(KeyboardInterrupt):
        play(envs, envs.reset(), LATE)
    envs.close()
    with contextlib.suppress(psutil.NoSuchProcess):
        helper = psutil.Process(int(note.read_text()))
        for _ in range(3000):  # a zombie has ended, and only waits for init to notice
            if helper.status() == psutil.STATUS_ZOMBIE:
                return
            time.sleep(0.01)
        pytest.fail("the env's program outlived the run")


def test_a_healthy_worker_gets_the_time_to_close_its_envs(tmp_path, monkeypatch):
    recording = tmp_path / "recording"

    class Recording(Walk):
        def close(self):
            time.sleep(0.2)
            recording.touch()

    monkeypatch.setattr(workers, "CLOSE_SECONDS", 0)
    backend = in_workers("Recording", [Recording], 1, "ignored", 1)
    backend.close()
    assert backend.closed and recording.exists()


def test_a_worker_knows_the_ids_that_an_entry_point_uses(monkeypatch):
    for name, creator, kwargs in (
        ("Inner-v0", Walk, {"length": 50}),
        ("Outer-v0", lambda: gymnasium.make("Inner-v0"), {}),
    ):
        limit = 7 if kwargs else None
        registration = EnvSpec(
            name, creator, max_episode_steps=limit, kwargs=kwargs, disable_env_checker=True
        )
        monkeypatch.setitem(gymnasium.registry, name, registration)
    envs = Envs(GymEnv("Outer-v0", workers=1), 1)
    assert [step.truncated[0] for step in play(envs, envs.reset(), 7)] == [False] * 6 + [True]
    envs.close()


@pytest.mark.parametrize("count", [0, 2])
def test_the_last_info_of_each_episode_is_kept_as_it_was(count):
    class Telling(Walk):
        def __init__(self):
            super().__init__(length=2)
            self.info = {"seen": [self.shown], "more": {"lock": threading.Lock(), "fine": 1}}

        def step(self, action):
            return *super().step(action)[:4], self.info

    envs = Envs(GymEnv(Telling, workers=count), 3)
    envs.reset()
    steps = [tick(envs, actions) for actions in ([0, -1, 0], 0, 0, 0)]
    envs.close()
    assert [step.infos and list(step.infos) for step in steps] == [None, [0, 2], [1], None]
    info = steps[1].infos[2]
    assert info["seen"][0][0] == 2 and info["more"]["fine"] == 1
    assert "lock" in str(info["more"]["lock"])
