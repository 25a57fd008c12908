"""Whatever an env does, the run is saved, and goes on as if nothing had happened."""

import os
import signal
import threading
import time

import psutil
import pytest
from fragile_envs import Guess
from run_tools import at_step, forked, go_on, outcome, own_env, stopped_run

from dqn.api.running.launch import start
from dqn.common.errors import UserError
from dqn.runs.folder import RunFolder
from dqn.training import signals
from dqn.training.evaluation.scorer import Scorer


def fragile(folder, workers=0, **changes):
    env = {"id": "fragile_envs:Fragile", "kwargs": {"cue": str(folder / "cue")}}
    config = own_env(folder / "run", env | {"workers": workers}, **changes)
    return config.changed(eval=config.eval.model_dump() | {"every": 130})


def cued(folder, fault, step=200):
    return at_step(step, lambda: (folder / "cue").write_text(fault))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(folder))
        start(fragile(folder))
    return outcome(folder / "run")


def assert_goes_on_exactly(folder, unbroken, saved_from=200):
    assert RunFolder(folder / "run").load_policy()["step"] >= saved_from
    (folder / "cue").unlink()
    go_on(folder / "run")
    assert outcome(folder / "run") == unbroken


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "workers", "kind", "message"),
    [
        ("raise", 0, ConnectionError, "hung up"),
        ("reward", 0, UserError, r"Fragile, step 20\d, env \d: the reward is nan"),
        ("nan", 0, UserError, r"step 20\d, env \d: observation holds NaN"),
        ("shape", 0, UserError, r"step 20\d, env \d: observation has shape \(3,\)"),
        ("die", 1, UserError, "worker process .* died"),
    ],
)
def test_a_failing_env_is_named_and_costs_nothing(
    fault, workers, kind, message, tmp_path, unbroken, capsys
):
    earlier = psutil.Process().children()
    config = fragile(tmp_path, workers, cpu_graphs=fault == "raise")
    with cued(tmp_path, fault), pytest.raises(kind, match=message):
        start(config)
    assert capsys.readouterr().out.endswith(f"To go on: dqn resume {tmp_path / 'run'}\n")
    assert psutil.Process().children() == earlier
    config_file = tmp_path / "run" / "config.yaml"  # Workers take seconds to start.
    config_file.write_text(config_file.read_text().replace("workers: 1", "workers: 0"))
    (tmp_path / "cue").write_text("")
    assert RunFolder(tmp_path / "run").load_policy()["step"] >= 200
    go_on(tmp_path / "run", trust=True)
    assert outcome(tmp_path / "run") == unbroken


def test_envs_for_evaluation_that_cannot_be_made_cost_nothing(tmp_path, unbroken):
    with cued(tmp_path, "refuse", 20), pytest.raises(ConnectionError) as failure:
        start(fragile(tmp_path))
    assert "eval.num_envs" in failure.value.__notes__[-1]
    assert_goes_on_exactly(tmp_path, unbroken, 130)


@pytest.mark.parametrize(
    ("instances", "evaluating"), [("many", False), ("many", True), ("one", True)]
)
def test_other_envs_of_a_simulator_that_has_gone_do_not_hide_the_error(
    instances, evaluating, tmp_path, monkeypatch
):
    def measure(scorer, episodes, original=Scorer.measure):
        if evaluating:
            (tmp_path / "cue").write_text("raise")
        return original(scorer, episodes)

    monkeypatch.setattr(Scorer, "measure", measure)
    config = fragile(tmp_path)
    env = config.env | {"id": "fragile_envs:Remote", "instances": instances}
    with cued(tmp_path, "raise"), pytest.raises(ConnectionError, match="hung up"):
        start(config.changed(env=env))


def terminated_when_hung(folder, work, monkeypatch):
    """The exit status of `work`, which gets SIGTERM once an env hangs."""
    monkeypatch.setattr(signals, "_SECONDS_FOR_A_STEP", 0.05)
    monkeypatch.setattr(signals, "_SECONDS_TO_GIVE_WAY", 0.3)

    def terminate():
        while not (folder / "cue.hung").exists():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGTERM)

    return forked(lambda: (threading.Thread(target=terminate, daemon=True).start(), work()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "workers"), [("sleep", 0), ("sleep", 1), ("stick in C", 0), ("retry", 0)]
)
def test_a_hung_env_cannot_keep_a_run_from_saving(
    fault, workers, tmp_path, unbroken, monkeypatch, capfd
):
    with cued(tmp_path, fault):
        status = terminated_when_hung(
            tmp_path, lambda: start(fragile(tmp_path, workers)), monkeypatch
        )
    shown = capfd.readouterr().out
    assert status == 128 + signal.SIGTERM
    assert shown.index("Stopping") < shown.index("does not answer") < shown.index("To go on")
    if workers:
        assert RunFolder(tmp_path / "run").load_policy()["step"] >= 200
    else:
        assert_goes_on_exactly(tmp_path, unbroken)


def test_a_save_from_within_a_hung_evaluation_has_the_random_streams_of_training(
    tmp_path, unbroken, monkeypatch
):
    def work():
        def measure(scorer, episodes, original=Scorer.measure):
            (tmp_path / "cue").write_text("stick in C")
            return original(scorer, episodes)

        Scorer.measure = measure
        start(fragile(tmp_path))

    assert terminated_when_hung(tmp_path, work, monkeypatch) == 128 + signal.SIGTERM
    assert_goes_on_exactly(tmp_path, unbroken, 130)


def test_a_step_that_got_no_answer_and_is_not_played_back_starts_no_transition(tmp_path, capsys):
    with cued(tmp_path, "raise"), pytest.raises(ConnectionError):
        start(fragile(tmp_path))
    run = RunFolder(tmp_path / "run")
    before = run.load_checkpoint()["loop"]["learner"]["ring"]["rows"]["last"].clone()
    (tmp_path / "cue").unlink()
    go_on(run.path, play_back=False)
    assert "4 of 4 envs were not played back" in capsys.readouterr().out
    after = run.load_checkpoint()["loop"]["learner"]["ring"]["rows"]["last"][: len(before)]
    assert not before[-4:].all() and after[-4:].all() and after[:-4].equal(before[:-4])


def test_with_playback_off_a_resume_makes_only_the_steps_that_are_left(tmp_path):
    config = own_env(tmp_path, {"id": "fragile_envs:Guess", "kwargs": {"length": -1}})
    stopped_run(config.changed(total_steps=2000, warmup_steps=1990), 1900)
    counts = []

    def count():
        counts.append(Guess.steps)

    with at_step(0, count), at_step(1996, count):
        go_on(tmp_path, play_back=False)
    assert counts[1] - counts[0] == 1996 - 1904


@pytest.mark.slow
def test_an_env_that_can_exist_only_once_trains_evaluates_and_resumes_exactly(tmp_path, capsys):
    def rig(name):
        config = own_env(tmp_path / name, {"id": "fragile_envs:Rig"}, total_steps=200, seeds=2)
        return config.changed(eval=config.eval.model_dump() | {"every": 60})

    summaries = start(rig("whole"))
    shown = capsys.readouterr().out
    assert "num_envs=1" in shown and "one after another" in shown and "note    One" in shown
    assert all(summary["finished"] and summary["updates"] for summary in summaries)
    # An episode that an evaluation cut short is no episode, and is not joined to the next.
    rows = (tmp_path / "whole/seed_0/episodes.csv").read_text().split()[1:]
    assert {row.split(",")[3] for row in rows} == {"7"} and len(rows) == 3 * 8 + 2
    stopped_run(rig("broken"), 60)
    go_on(tmp_path / "broken")
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


def test_clips_of_an_env_that_can_exist_only_once_are_refused_before_training(tmp_path):
    config = own_env(tmp_path / "run", {"id": "fragile_envs:Rig"})
    with pytest.raises(UserError, match=r"eval\.clip_steps=0"):
        start(config.changed(eval=config.eval.model_dump() | {"clip_steps": 5}))
    assert not (tmp_path / "run").exists()


def test_evaluations_on_a_borrowed_env_let_a_long_episode_end(tmp_path):
    env = {"id": "fragile_envs:Rig", "kwargs": {"length": 50}}
    config = own_env(tmp_path, env, total_steps=200, warmup_steps=190)
    start(config.changed(eval=config.eval.model_dump() | {"every": "10%"}))
    evaluations, episodes = (
        [int(row.split(",")[0]) for row in (tmp_path / name).read_text().split()[1:]]
        for name in ("evaluations.csv", "episodes.csv")
    )
    assert (evaluations, episodes) == ([20, 60, 120, 180, 200], [110, 170])
