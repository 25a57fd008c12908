import shlex
import shutil
import signal
from unittest import mock

import pytest
import torch
from run_tools import (
    at_step,
    cli,
    die,
    files,
    forked,
    go_on,
    outcome,
    own_env,
    stopped_at,
    stopped_run,
    tiny,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_accumulator import (
    EventAccumulator as ServerAccumulator,
)

from dqn.api.running.launch import start
from dqn.common.errors import UserError
from dqn.runs.folder import RunFolder
from dqn.training.evaluation.scorer import Scorer
from dqn.training.signals import Stopped

PERIODIC = ("eval.every=130", "log_every=40", "checkpoint_every=100")
AGENTS = {
    "uniform": (),
    "priorities and n-step, on a ring that wraps": (
        *("replay=prioritized", "n_step=3", "replay.capacity=120", "target_sync.period=70"),
    ),
    "rank": ("replay=rank", "replay.refresh=0.3", "target_sync=soft", "env.frame_stack=2"),
    "two seeds": ("seeds=2", "replay=prioritized"),
    "two seeds, one after another": ("seeds=2", "torso._target_=run_tools.Unbatchable"),
    "a table, with masks": ("env=taxi", "learner=tabular", "env.max_episode_steps=17"),
    "noise and quantiles": ("exploration=noisy", "head=implicit"),
    "pqn": ("learner=pqn", "learner.rollout_steps=8"),
    "atari": (
        *("experiment=atari_cpu", "env.game=breakout", "env.protocol=classic", "env.threads=1"),
        *("env.screen_size=16", "env.max_episode_steps=70", "replay.capacity=200", "num_envs=1"),
        *("eval.every=0", "eval.num_envs=1", "eval.final_episodes=1", "eval.max_steps=3"),
    ),
}


def kill_while_writing_at(step):
    def half_written(content, file):
        file.write(b"PK half of a checkpoint")
        file.flush()
        die()

    return at_step(step, lambda: setattr(torch, "save", half_written))


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_a_run_that_was_stopped_and_killed_ends_as_one_that_never_was(agent, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    start(tiny(whole, *PERIODIC, *AGENTS[agent]))
    stopped_run(tiny(broken, *PERIODIC, *AGENTS[agent], cpu_graphs=True), 90)

    def killed():
        with kill_while_writing_at(210):
            go_on(broken)

    assert forked(killed) == -signal.SIGKILL
    assert list(broken.rglob("checkpoint.pt.partial"))
    torch.manual_seed(99)
    go_on(broken)
    assert outcome(broken) == outcome(whole)
    assert all(
        figures["updates"] > 20 and rows.count("\n") > 4 for figures, rows, _ in outcome(whole)
    )
    assert not list(broken.rglob("*.partial"))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    start(tiny(folder, *PERIODIC))
    return folder


def kill_at(step, work):
    def killed():
        with at_step(step, die):
            work()

    assert forked(killed) == -signal.SIGKILL


def test_a_run_killed_before_its_first_checkpoint_starts_again(tmp_path, unbroken):
    kill_at(90, lambda: start(tiny(tmp_path, *PERIODIC)))
    assert not RunFolder(tmp_path).checkpoint.exists()
    go_on(tmp_path)
    assert outcome(tmp_path) == outcome(unbroken)


def test_five_resumes_leave_the_config_as_it_was(tmp_path, unbroken):
    folder = stopped_run(tiny(tmp_path, *PERIODIC), 0)
    config = folder.config.read_bytes()
    for step in (60, 129, 260, 330):
        with stopped_at(step, signal.SIGINT):
            go_on(tmp_path)
    go_on(tmp_path)
    assert folder.config.read_bytes() == config
    assert outcome(tmp_path) == outcome(unbroken)


def test_a_stop_during_the_final_evaluation_keeps_it_due(tmp_path, unbroken):
    def measure(scorer, episodes, original=Scorer.measure):
        if scorer.budget.at_the_end:
            signal.raise_signal(signal.SIGTERM)
        return original(scorer, episodes)

    with mock.patch.object(Scorer, "measure", measure), pytest.raises(Stopped):
        start(tiny(tmp_path, *PERIODIC))
    summary = RunFolder(tmp_path).load_summary()
    assert (summary["finished"], summary["env_steps"] >= 400) == (False, True)
    go_on(tmp_path)
    assert outcome(tmp_path) == outcome(unbroken)


def test_tensorboard_shows_one_history(tmp_path, unbroken):
    def curve(folder, tag):
        events = EventAccumulator(str(folder)).Reload().Scalars(tag)
        served = ServerAccumulator(str(folder), tensor_size_guidance={"scalars": 0}).Reload()
        assert [event.step for event in served.Tensors(tag)] == [event.step for event in events]
        return [(event.step, event.value) for event in events]

    kill_at(190, lambda: start(tiny(tmp_path, *PERIODIC)))
    kill_at(290, lambda: go_on(tmp_path))
    go_on(tmp_path)
    for tag, points in (("eval/return", 4), ("schedule/lr", 10)):
        assert curve(tmp_path, tag) == curve(unbroken, tag)
        assert len(curve(tmp_path, tag)) == points


@pytest.mark.parametrize("name", ["lr=0.1,seed=2 (copy)", "-it's $HOME\\", "7"])
def test_the_printed_command_can_be_pasted_back(name, tmp_path, monkeypatch, capsys, unbroken):
    monkeypatch.chdir(tmp_path)
    stopped_run(tiny(name, *PERIODIC))
    program, *arguments = shlex.split(capsys.readouterr().out.rpartition("To go on: ")[2])
    assert (program, cli(*arguments)) == ("dqn", 0)
    assert outcome(tmp_path / name) == outcome(unbroken)


def test_a_moved_run_goes_on_where_it_is_now(tmp_path, unbroken):
    stopped_run(tiny(tmp_path / "old", *PERIODIC))
    go_on(shutil.move(tmp_path / "old", tmp_path / "new"))
    assert outcome(tmp_path / "new") == outcome(unbroken)
    assert not (tmp_path / "old").exists()


def test_a_finished_run_is_left_alone_unless_it_is_extended(tmp_path, unbroken, capsys):
    run = shutil.copytree(unbroken, tmp_path / "run")
    before = files(run)
    assert cli("resume", run) == 0
    assert "is finished" in capsys.readouterr().out
    for refused in ("total_steps=100", "lr=0.1", "total_steps=${oc.env:HOME}", "total_steps=1.5"):
        assert cli("resume", run, refused) == 2
    assert files(run) == before

    kill_at(450, lambda: cli("resume", run, "total_steps=8e2"))
    assert not RunFolder(run).load_summary()["finished"]
    [summary] = go_on(run)
    assert summary["finished"] and 800 <= summary["env_steps"] < 804
    assert (run / "episodes.csv").read_bytes().startswith(before[run / "episodes.csv"])
    rates = EventAccumulator(str(run)).Reload().Scalars("schedule/lr")
    peak = RunFolder(run).load_config()["lr"]
    for event in [event for event in rates if not 410 <= event.step < 450]:  # It warms up there.
        planned = 400 if event.step < 410 else 800
        assert event.value / peak == pytest.approx(1 - event.step / planned, abs=0.011)
    assert len(rates) == 20


def test_with_schedules_in_steps_an_extended_run_equals_a_long_one(tmp_path):
    fixed = ("lr_schedule.over=1000", "exploration.epsilon.over=300")
    [long] = start(tiny(tmp_path / "long", *fixed))
    [short] = start(tiny(tmp_path / "short", *fixed, total_steps=200))
    [extended] = go_on(tmp_path / "short", total_steps=400)
    assert short["weights_sha256"] != extended["weights_sha256"] == long["weights_sha256"]


def test_an_env_that_does_not_repeat_costs_only_its_episode(tmp_path, capsys):
    stopped_run(own_env(tmp_path, {"id": "own_code:Unseeded"}))
    [summary] = go_on(tmp_path)
    assert "4 of 4 envs did not repeat" in capsys.readouterr().out
    assert summary["finished"]


@pytest.mark.parametrize("agent", ["two seeds", "two seeds, one after another"])
def test_a_seed_is_resumed_through_its_group(agent, tmp_path, capsys):
    stopped_run(tiny(tmp_path, *PERIODIC, *AGENTS[agent]))
    assert capsys.readouterr().out.endswith(f"dqn resume {tmp_path}\n")
    with pytest.raises(UserError, match=f"its group: dqn resume {tmp_path}$"):
        go_on(tmp_path / "seed_1")


@pytest.mark.gpu
def test_a_run_moves_between_a_gpu_and_a_cpu(tmp_path):
    stopped_run(tiny(tmp_path, "replay=prioritized", device="cuda"), 100)
    with stopped_at(250):
        go_on(tmp_path, device="cpu")
    [summary] = go_on(tmp_path, device="cuda")
    assert summary["finished"]


@pytest.mark.gpu
def test_a_deterministic_run_on_a_gpu_resumes_exactly(tmp_path):
    try:
        start(tiny(tmp_path / "whole", device="cuda", deterministic=True))
        stopped_run(tiny(tmp_path / "broken", device="cuda", deterministic=True))
        go_on(tmp_path / "broken")
    finally:
        torch.use_deterministic_algorithms(False)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
