"""An env may drive something real, so every step outside training is told, and can be forbidden."""

import re

import pytest
from awkward_envs import Count
from goal_worlds import Line
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from small_games import Nim

import dqn
from dqn.common.errors import UserError

BRIEF = {"total_steps": 40, "warmup_steps": 8, "batch_size": 4, "steps_per_update": 16}
BRIEF |= {"torso": {"hidden": [4]}, "cpu_graphs": False}


def counting(kind):
    """A subclass that counts the calls to `step` in all its instances."""

    class Counting(kind):
        calls = 0

        def step(self, action):
            Counting.calls += 1
            return super().step(action)

    return Counting


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "given", "keys"),
    [
        (Count, lambda kind: kind, {}),
        (Count, lambda kind: kind(), {}),
        (Count, lambda kind: {"id": kind, "instances": "many"}, {"num_envs": 3}),
        (Count, lambda kind: SyncVectorEnv([kind] * 2), {}),
        (Line, lambda kind: kind, {"hindsight": "future"}),
        (Nim, lambda kind: kind, {}),
    ],
    ids=["class", "object", "many", "vector", "goals", "game"],
)
def test_with_one_key_every_call_is_a_step_of_training(kind, given, keys, tmp_path, capsys):
    env = given(kind := counting(kind))
    run = dqn.train(env, extra_steps=False, run_dir=tmp_path / "run", **BRIEF, **keys)
    assert kind.calls == run.summary["env_steps"] >= 40
    run = dqn.resume(run.path, env=env, total_steps=80)
    assert kind.calls == run.summary["env_steps"] >= 80
    assert run.summary["finished"] and run.summary["eval_return_mean"] is None
    assert run.summary["train_return_mean"] == pytest.approx(run.episodes["return"][-20:].mean())
    assert dqn.load(run.path, best=True).spaces.masked == (kind.__base__ is not Line)
    assert capsys.readouterr().out.count("extra   no step outside training") == 2


class Tally(dqn.Callback):
    """The calls that are no steps of training: before the first tick, after it, and after all."""

    def __init__(self, kind):
        self.kind, self.seen = kind, []

    def on_start(self, run):
        self.first = run.step
        self.on_tick(run)

    def on_tick(self, run):
        self.seen.append(self.kind.calls - (run.step - self.first))


@pytest.mark.parametrize("vector", [False, True])
def test_the_opening_lines_count_the_steps_outside_training(vector, tmp_path, capsys):
    kind = counting(Count)
    env = SyncVectorEnv([kind]) if vector else kind
    keys = BRIEF | {"num_envs": 2, "eval": {"every": 0, "final_episodes": 3, "max_steps": 4}}
    run = dqn.train(env, run_dir=tmp_path / "run", **keys)
    assert "play back" not in capsys.readouterr().out
    kind.calls, tally = 0, Tally(kind)
    dqn.resume(run.path, env=env, total_steps=80, callbacks=[tally])
    [line] = re.findall("extra .*", capsys.readouterr().out)
    start, *back, episodes, longest = map(int, re.findall(r"\d+", line))
    assert start == tally.seen[0] > 64
    assert sum(back) / 2 <= tally.seen[1] - start <= sum(back) and (vector or back)
    assert 12 <= kind.calls - 40 - tally.seen[-1] <= episodes * longest + 2


def test_a_resume_can_turn_the_key_either_way(tmp_path):
    kind = counting(Count)
    run = dqn.train(kind, extra_steps=False, run_dir=tmp_path / "run", **BRIEF)
    scored = dqn.resume(run.path, env=kind, total_steps=60, extra_steps=True).summary
    assert scored["eval_return_mean"] > 0
    kind.calls = 0
    last = dqn.resume(run.path, env=kind, total_steps=80, extra_steps=False).summary
    assert kind.calls == 20 and last["best_step"] == scored["best_step"]


def test_a_run_of_several_envs_is_not_resumed_without_knowing_how_they_may_run(tmp_path):
    run = dqn.train(Count, num_envs=2, run_dir=tmp_path / "run", **BRIEF)
    with pytest.raises(UserError, match=r"has 2 envs.*Set env\.instances"):
        dqn.resume(run.path, env=Count, total_steps=80, extra_steps=False)


class OldStep(Count):
    def step(self, action):
        return super().step(action)[1:]


@pytest.mark.parametrize(
    ("env", "keys", "message"),
    [
        (Count, {"stop_at_return": 0}, "which stop_at_return would need"),
        (SyncVectorEnv([Count] * 2, autoreset_mode=AutoresetMode.SAME_STEP), {}, "thrown away"),
        (OldStep, {}, r"step\(\) must return"),
    ],
)
def test_what_cannot_do_without_a_trial_or_an_evaluation_is_refused(env, keys, message, tmp_path):
    with pytest.raises(UserError, match=message):
        dqn.train(env, extra_steps=False, run_dir=tmp_path / "run", **BRIEF, **keys)
