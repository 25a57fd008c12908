"""Sequences of games, of logs and with new goals, held against a plain account of the steps."""

import dataclasses

import numpy as np
import pytest
import torch
from goal_worlds import Line
from harness import TINY, log_of, loop_of, settings, train
from small_games import play

import dqn
from dqn.acting import Stepper
from dqn.config.building.build import build_learner
from dqn.config.building.parts import build_env
from dqn.data import DataSet, LoggedEpisode
from dqn.envs import Envs
from dqn.replay import Steps
from dqn.schedules import Clock

FROZEN = (
    *("memory=gru", "memory.size=6", "torso.hidden=[8]", "sequence_length=5", "burn_in=3", "lr=0"),
    *("batch_size=15", "scale_inputs=false", "scale_values=false", "exploration=epsilon_greedy"),
)
PLAYED = (*FROZEN, "total_steps=150", "num_envs=3", "steps_per_update=30", "warmup_steps=0")


def drawn_values(learner):
    """The rows [B] of a new batch, their weights [B], and their values [B, A] as replayed."""
    rows, weights, content = learner.replay.draw()
    batch = content.encoded(learner.inputs, learner.acting, learner.target_network)
    return rows.flatten(), weights, learner.acting.values(batch.obs).q


@torch.no_grad()
def test_a_game_is_replayed_as_each_player_saw_it():
    game = "env=two_player", "env.id=paired_tasks:Cards", "+env.kwargs.again=true"
    loop = loop_of(settings(*game, *PLAYED, "seeds=2", "replay.capacity=40"))
    learner, store = loop.learner, loop.learner.store

    def recording(step, action, values, *rest):
        learner.ring.write("acted", learner.ring.next_rows(), values.q)
        store(step, action, values, *rest)

    learner.store = recording
    loop.run()
    assert learner.ring.data["discount"].unique().tolist() == [-1, 0, 1]
    for _ in range(5):
        rows, _, q = drawn_values(learner)
        torch.testing.assert_close(q, learner.ring.take("acted", rows))


@torch.no_grad()
def test_a_log_is_replayed_as_if_each_seed_had_played_it():
    overrides = "experiment=offline", "data.source=unread.csv", "env=gym", "seeds=2"
    config = settings(*overrides, "env.id=memory_parts:Noise", *FROZEN)
    spaces, rng = Envs(build_env(config), 1, [0]).spaces, np.random.default_rng(0)
    episodes = [
        LoggedEpisode([rng.normal(size=(n + 1, 3))], rng.integers(3, size=n), rng.random(n), True)
        for n in (3, 17, 1, 9)
    ]
    log = log_of(spaces, episodes)
    held_out = np.arange(len(log)) >= log.starts[-1]
    log = dataclasses.replace(log, held_out=held_out)
    learner = build_learner(config, spaces, torch.device("cpu"), log=log)
    stepper, acted = Stepper(learner.q_function, spaces, 2, learner.device), []
    told = (log.first.cumsum() % 2 == 0) & ~log.first
    for row in np.arange(len(log)).repeat(2).reshape(-1, 2):
        reward = np.where(told[row], log.reward[row], np.nan)
        acted.append(stepper.values([log.frames[0][row]], log.first[row], reward))
        stepper.advance(log.action[row])
    for updates in (0, 100, 200, 300):  # The longest episode spans four sequences.
        learner.prepare(Clock(10**6, int(updates * config.steps_per_update)))
    learnt = set()
    for _ in range(15):
        rows, weights, q = drawn_values(learner)
        seed = np.arange(len(rows)) * 2 // len(rows)
        np.testing.assert_allclose(q, np.array(acted)[rows, seed], atol=1e-5)
        learnt |= set(rows[weights > 0].tolist())
    assert learnt == set(np.flatnonzero(~log.last & ~held_out))


def test_each_episode_of_a_sequence_gets_one_goal_that_it_reached():
    line = "env=gym", "env.id=goal_worlds:SaysWhenItEnds", "hindsight=future"
    loop, truth = loop_of(settings(*line, *PLAYED)), Line()
    loop.run()
    ring, [hindsight] = loop.learner.ring, loop.learner.replay.reader.transforms
    real = Steps(ring, ring.around(torch.arange(90), 0, 9))
    steps = hindsight.on_sequences(real)
    cells, goals = (steps.stack(name).flatten(1) for name in ("frames0", "frames1"))
    relabelled = steps.extras()["relabelled"]
    assert 0.6 < relabelled.float().mean() < 0.95
    assert goals[~relabelled].equal(real["frames1"].flatten(1)[~relabelled])
    for row, time in (~steps["last"][:, :-1]).nonzero().tolist():
        goal = goals[row, time]
        assert goals[row, time + 1] == goal
        expected = truth.outcome(cells[row, time + 1], goal, int(steps["action"][row, time]))
        assert (steps["reward"][row, time + 1], steps["discount"][row, time + 1] == 0) == expected
        if relabelled[row, time]:
            episode = ring.data["episode"] == steps["episode"][row, time]
            assert goal in ring.data["frames0"][episode]


def test_a_recorded_game_keeps_its_turns_in_every_format(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    nim = "env=two_player", "env.id=small_games:Nim", "+env.kwargs.mask_in=info"
    train(tmp_path / "run", *TINY, *nim, "total_steps=8")
    spaces = dqn.load(tmp_path / "run").spaces
    for name in (tmp_path / "games.csv", tmp_path / "games.parquet", "games-v0"):
        recording = dqn.record(tmp_path / "run", name, 20, epsilon=1.0)
        log = DataSet(recording.path).load(spaces)
        for row in np.flatnonzero(~log.last):
            _, reward, passes = play(log.frames[0][row], log.action[row] + 1, True)
            assert log.reward[row + 1] == reward
            assert log.terminal[row + 1] or log.passed[row + 1] == passes
        assert DataSet(recording.path).load().spaces.two_player
        with pytest.raises(dqn.UserError, match="it is of two players"):
            DataSet(recording.path).load(dataclasses.replace(spaces, two_player=False))
    with pytest.raises(dqn.UserError, match="does not say whose turn it is"):
        DataSet(tmp_path / "games.csv", ignore="turn_passed").load(spaces)
