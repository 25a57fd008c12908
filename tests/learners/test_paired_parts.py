"""Memory, hindsight, two players, PQN and logs, two at a time: each pair learns and resumes."""

import numpy as np
import pytest
from harness import TINY, settings, train
from paired_tasks import Bits, Cards, LockedCue, write_log
from run_tools import go_on, outcome, stopped_run
from small_games import STONES, minimax

import dqn
from dqn.api.running.launch import start

SCORED = ("eval.every=0", "eval.episodes=2", "eval.final_episodes=50")
MEMORY = ("memory=gru", "memory.size=16", "sequence_length=8", "burn_in=2", "batch_size=128")
CUE = ("env=gym", "env.id=paired_tasks:LockedCue")
BITS = ("env=gym", "env.id=paired_tasks:Bits", "hindsight=future")
CARDS = ("env=two_player", "env.id=paired_tasks:Cards")
NIM = ("env=two_player", "env.id=small_games:Nim")
LOCKED, CUED = "+env.kwargs={bits:8,locked:true}", "+env.kwargs={bits:8,cued:true}"


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """For each task, the override that names its log."""
    folder = tmp_path_factory.mktemp("logs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(folder))
        train(folder / "nim", *TINY, *NIM, "total_steps=8", "torso.hidden=[4]")
        games = dqn.record(folder / "nim", folder / "nim.csv", 400, epsilon=1.0).path
    paths = {
        "cue": write_log(folder / "cue.csv", LockedCue(), 200),
        "bits": write_log(folder / "bits.parquet", Bits(8, locked=True), 600),
        "nim": games,
    }
    return {name: f"data.source={path}" for name, path in paths.items()}


class Spoils(dqn.Callback):
    """Turns the last weights of one layer around, so that earlier ones have to be chosen."""

    def __init__(self, layer):
        self.layer = layer

    def on_tick(self, run):
        if run.finished:
            for weight in run.learner.network.network.get_submodule(self.layer).parameters():
                weight.data.neg_()


def spoilt(folder, layer, *overrides):
    """The summary of an offline run with no env, whose last weights are no good."""
    overrides = ["experiment=offline", "device=cpu", "threads=1", *overrides]
    summary = dqn.train(overrides=overrides, callbacks=[Spoils(layer)], run_dir=folder).summary
    assert summary["chosen_step"] < summary["env_steps"]
    return summary


@pytest.mark.slow
def test_a_memory_learns_from_a_log_and_is_chosen_on_held_out_episodes(tmp_path, logs):
    sizes = "sequence_length=16", "burn_in=4", "memory.size=32"
    plan = "total_steps=2400", "steps_per_update=8", "holdout.choose=0.3"
    summary = spoilt(tmp_path, "memory.summary.1", logs["cue"], *MEMORY, *sizes, *plan)
    assert summary["estimate"] is None and "has a memory" in summary["no_estimate"]
    policy, env = dqn.load(tmp_path), LockedCue()
    for seed in range(6):
        observation, ended = env.reset(seed=seed)[0], False
        policy.reset()
        while not ended:
            observation, reward, ended, *_ = env.step(policy.act(observation))
        assert reward == 1
    with pytest.raises(dqn.UserError, match="no estimate: this policy has a memory"):
        dqn.estimate(tmp_path, logs["cue"].partition("=")[2])


@pytest.mark.slow
def test_hindsight_learns_goals_that_a_log_hardly_ever_reached(tmp_path, logs):
    plan = "total_steps=6000", "steps_per_update=8", "batch_size=128", "gamma=0.8"
    summary = train(tmp_path, "experiment=offline", logs["bits"], *BITS, LOCKED, *SCORED, *plan)
    assert summary["eval_return_mean"] > 0.7
    assert dqn.estimate(tmp_path, logs["bits"].partition("=")[2], updates=20).episodes > 50


@pytest.mark.slow
def test_random_games_teach_perfect_play_with_no_env(tmp_path, logs):
    plan = "total_steps=2400", "steps_per_update=8", "gamma=0.9"
    summary = spoilt(tmp_path, "head.readout", logs["nim"], *plan)
    assert "depends on its opponent" in summary["no_estimate"]
    policy = dqn.load(tmp_path)
    for stones in range(1, STONES + 1):
        values = minimax(stones, True, 0.9)
        mask = {f"obs_action_mask_{at}": int(at < stones) for at in range(3)}
        action = policy.act({"obs_observation": stones} | mask, np.arange(3) < stones)
        assert values[action] > max(values) - 0.2


@pytest.mark.slow
def test_hindsight_lets_pqn_reach_goals(tmp_path):
    summary = train(tmp_path, *BITS, "learner=pqn", *SCORED, "total_steps=10_000")
    assert summary["eval_return_mean"] > 0.8


@pytest.mark.slow
def test_hindsight_lets_a_memory_reach_goals(tmp_path):
    plan = "total_steps=16_000", "num_envs=24", "steps_per_update=24", "lr=3e-3"
    plain = "torso.hidden=[64]", "exploration=epsilon_greedy", "cut_returns=false"
    summary = train(tmp_path, *BITS, CUED, *MEMORY, *SCORED, *plan, *plain)
    assert summary["eval_return_mean"] > 0.8


@pytest.mark.slow
def test_each_player_remembers_its_own_card_and_gives_the_other_nothing(tmp_path):
    plan = "total_steps=4000", "num_envs=16", "steps_per_update=16", "torso.hidden=[32]"
    train(tmp_path, *CARDS, *MEMORY, *SCORED, *plan)
    policy, game = dqn.load(tmp_path), Cards()
    for seed in range(8):
        game.reset(seed)
        players, won = {agent: policy.episode() for agent in game.agents}, []
        while not game.terminations["ann"]:
            mover = game.agent_selection
            game.step(players[mover].act(game.observe(mover)))
            won.append(game.rewards[mover])
        assert won == [0, 0, 1, 1]
    # Against itself it draws, which takes a fresh memory for the opponent of each game.
    assert not dqn.evaluate(policy, Cards, episodes=20, opponents=policy).any()


OFFLINE = ("experiment=offline", *TINY[5:], "steps_per_update=8")
BRIEF = (*MEMORY, "batch_size=16", "torso.hidden=[8]")
RESUMED = {
    "memory, a log": ("cue", *OFFLINE, *CUE, *BRIEF, "replay=prioritized"),
    "memory, demonstrations": ("cue", "experiment=demonstrations", *TINY, *CUE, *BRIEF),
    "hindsight, a log": ("bits", *OFFLINE, *BITS, LOCKED),
    "two players, a log": ("nim", *OFFLINE, *NIM),
    "hindsight, pqn": (None, *TINY, *BITS, "learner=pqn", "learner.rollout_steps=32"),
    "hindsight, memory": (None, *TINY, *BITS, *BRIEF),
    "two players, memory": (None, *TINY, *CARDS, *BRIEF),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", RESUMED.values(), ids=RESUMED)
def test_a_stopped_run_ends_as_one_that_never_stopped(tmp_path, logs, case):
    task, *overrides = case
    config = settings(*overrides, *([logs[task]] if task else []), "total_steps=192")
    start(config.changed(run_dir=str(tmp_path / "whole"), cpu_graphs=False))
    go_on(stopped_run(config.changed(run_dir=str(tmp_path / "stopped")), 100).path)
    assert outcome(tmp_path / "stopped") == outcome(tmp_path / "whole")
