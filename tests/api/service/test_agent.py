import collections
import math
import shutil
import sqlite3
import threading

import numpy as np
import pytest
import torch
from gymnasium import spaces
from served import OFFERS, POINTS, agent_in, events_in, ring_in, transitions_in

import dqn
from dqn.api.service.joining import Joiner
from dqn.api.service.journal import FILE, Event, Kind, row_type
from dqn.cli import eval as evaluating
from dqn.runs.folder import RunFolder


def traffic(agent, start, stop, width=7):
    """`width` episodes take turns. Each reward comes three calls late, and names its decision."""
    actions = []
    for at in range(start, stop):
        if at >= 3:
            agent.observe(at - 3, episode=(at - 3) % width, terminated=(at - 3) % 5 == 0)
        actions.append(agent.act([at, at % width, 0], episode=at % width))
    return actions


@pytest.mark.parametrize("n_step", [1, 3])
def test_late_rewards_of_many_episodes_reach_the_replay_once_each(tmp_path, n_step):
    with agent_in(tmp_path, n_step=n_step) as agent:
        actions = traffic(agent, 0, 100)
        for at in range(97, 100):
            agent.observe(at, episode=at % 7, terminated=True)
        for at in (93, 94, 96):  # 95 has ended.
            actions.append(agent.act([at + 7, at % 7, 0], episode=at % 7))
            agent.observe(-1, episode=at % 7, terminated=True)
    found = {int(row[0][0]): row[1:] for row in transitions_in(tmp_path)}
    assert len(found) == len(transitions_in(tmp_path)) == 103
    for at in range(100):
        ends = at % 5 == 0 or at >= 97
        assert found[at][:3] == (actions[at], at, 0 if ends else 1)
        assert ends or found[at][3] == [at + 7, at % 7, 0]
    run = dqn.Run(tmp_path)
    assert run.summary["env_steps"] == 103 and run.summary["updates"] == (103 - 8) // 6
    assert run.episodes["return"][:3].tolist() == [0, 5, 3 + 10]


def test_a_piece_ends_when_it_is_long_or_old():
    joiner, pieces = Joiner(longest=3, oldest=100), []
    for decisions in (1, 2, 3, 4, 50, 104, 300):
        pieces.append(joiner.take(Event(0, decisions, "a", Kind.DECISION, row=b"row")))
        joiner.take(Event(0, decisions, "a", Kind.REWARD, decisions))
    assert [piece.rewards for piece in pieces if piece] == [[1, 2, 3], [4, 50], [104]]


def test_one_episode_at_a_time_is_stored_as_an_env_would_be(tmp_path):
    with agent_in(tmp_path) as agent:
        for length, end in ((5, "truncated"), (2, "terminated")):
            for at in range(length):
                agent.act([at, 0, 0], episode="same")
                flags = {end: at == length - 1}
                agent.observe(at + 1, episode="same", observation=[9, 0, 0], **flags)
    ring = ring_in(tmp_path)
    assert [row[0] for row in ring["frames0"][:8]] == [0, 1, 2, 3, 4, 9, 0, 1]
    assert ring["reward"] == [0, 1, 2, 3, 4, 5, 0, 1, 2]
    assert ring["discount"] == [1] * 8 + [0]
    assert np.flatnonzero(ring["last"]).tolist() == [5, 8]


def test_in_line_a_kill_changes_nothing_and_torchs_generator_is_left_alone(tmp_path):
    settings = {
        "checkpoint_every": 40,
        "cpu_graphs": True,
        "returns": "retrace",
        "target": "double",
    }
    before = torch.get_rng_state()
    with agent_in(tmp_path / "whole", **settings) as agent:
        traffic(agent, 0, 150)
        shutil.copytree(tmp_path / "whole", tmp_path / "killed")
        actions = traffic(agent, 150, 250)
    assert torch.get_rng_state().equal(before)
    torch.manual_seed(1)
    with dqn.Agent(POINTS, OFFERS, tmp_path / "killed", background=False) as agent:
        assert traffic(agent, 150, 250) == actions
    whole, killed = (dqn.Run(tmp_path / name) for name in ("whole", "killed"))
    assert whole.summary["updates"] > 20
    assert whole.summary["weights_sha256"] == killed.summary["weights_sha256"]
    assert whole.episodes["return"].tolist() == killed.episodes["return"].tolist()


def test_a_bad_call_is_refused_and_a_retry_is_not_counted(tmp_path):
    with agent_in(tmp_path) as agent:
        action = agent.act([1, 1, 1], episode="owes")
        agent.act([1, 1, 1], episode="paid")
        agent.observe(1, episode="paid")
        before = events_in(tmp_path)
        assert {agent.act([1, 1, 1], episode="owes") for _ in range(9)} == {action}
        for words, call in [
            ("is not open", lambda: agent.observe(1, episode="unknown")),
            ("has its reward already", lambda: agent.observe(1, episode="paid")),
            ("finite", lambda: agent.observe(math.nan, episode="owes")),
            ("finite", lambda: agent.observe(1e300, episode="owes")),
            ("finite", lambda: agent.observe("1", episode="owes")),
            ("finite", lambda: agent.observe(None, episode="owes")),
            ("True or False", lambda: agent.observe(1, episode="owes", terminated="false")),
            ("needs observation", lambda: agent.observe(1, episode="owes", truncated=True)),
            ("waits for the reward", lambda: agent.act([2, 2, 2], episode="owes")),
            ("NaN", lambda: agent.act([math.nan, 0, 0], episode="new")),
            ("infinity", lambda: agent.act([1e300, 0, 0], episode="new")),
            ("shape", lambda: agent.act([1, 1], episode="new")),
            ("allows nothing", lambda: agent.act([1, 1, 1], episode="new", action_mask=[0] * 3)),
            ("episode must be", lambda: agent.act([1, 1, 1], episode=None)),
            ("in use", lambda: agent_in(tmp_path)),
        ]:
            with pytest.raises(dqn.UserError, match=words):
                call()
        assert events_in(tmp_path) == before
    with pytest.raises(dqn.UserError, match="closed"):
        agent.observe(1, episode="owes")


def test_the_journal_has_the_true_chance_of_each_action_and_the_policy_learns(tmp_path):
    mask, settings = [1, 0, 1, 1], {"exploration": {"epsilon": 0.3}, "steps_per_update": 2}
    with agent_in(tmp_path, actions=spaces.Discrete(4), lr=0.03, **settings) as agent:
        for at in range(400):
            action = agent.act([1, 2, 3], episode=at, action_mask=mask)
            agent.observe(action == 2, episode=at, terminated=True)
        assert agent.policy.act([1, 2, 3], mask) == 2
    rows = b"".join(event.row for event in events_in(tmp_path))
    rows = np.frombuffer(rows, row_type(agent.policy.spaces))
    assert rows["chance"][:8] == pytest.approx(1 / 3)  # All values are equal until an update.
    assert rows["chance"][100:] == pytest.approx(np.where(rows["action"][100:] == 2, 0.8, 0.1))
    counts = collections.Counter(rows["action"][100:].tolist())
    assert counts == pytest.approx({0: 30, 2: 240, 3: 30}, abs=20)
    with pytest.raises(dqn.UserError, match="trained with action masks"):
        dqn.load(tmp_path).act([1, 2, 3])


def test_idle_episodes_are_dropped_and_the_journal_forgets(tmp_path):
    settings = {"patience": 10, "replay": {"capacity": 100}, "steps_per_update": 1000}
    with agent_in(tmp_path, **settings) as agent:
        for at in range(2500):
            agent.act([0, 0, 0], episode=at)
        with pytest.raises(dqn.UserError, match="dropped after 10 decisions"):
            agent.observe(1, episode=2488)
    kept = [event.decisions for event in events_in(tmp_path) if event.kind == Kind.DECISION]
    assert kept == list(range(kept[0], 2501)) and 1000 <= len(kept) <= 1040
    with agent_in(tmp_path, **settings) as agent:
        agent.observe(1, episode=2489)


class Stuck(dqn.Callback):
    def __init__(self):
        self.reached, self.released = threading.Event(), threading.Event()

    def on_update(self, run):
        self.reached.set()
        assert self.released.wait(60)


def test_calls_never_wait_for_an_update_and_a_backlog_costs_updates_but_no_step(tmp_path):
    stuck, capacity = Stuck(), {"capacity": 1000}
    agent = agent_in(tmp_path, background=True, callbacks=[stuck], n_step=1, replay=capacity)
    traffic(agent, 0, 60)
    assert stuck.reached.wait(60)
    traffic(agent, 60, 800)
    stuck.released.set()
    closer = threading.Thread(target=agent.close)
    closer.start()
    closer.join()
    assert 450 < dqn.Run(tmp_path).summary["env_steps"] < 600
    assert agent._learning.run.learner.ring.ticks > 1400
    agent_in(tmp_path, callbacks=[]).close()  # The other thread has freed the folder.


class Ruin(dqn.Callback):
    def on_update(self, run):
        if run.updates == 5:
            next(run.learner.network.parameters()).data.fill_(math.nan)


def test_an_agent_that_diverges_answers_with_its_last_good_weights(tmp_path, capsys):
    agent = agent_in(tmp_path, callbacks=[Ruin()])
    traffic(agent, 0, 100)
    assert "stopped learning" in capsys.readouterr().out
    assert np.isfinite(agent.policy.q_values([1, 1, 1])).all()
    with pytest.raises(dqn.UserError, match="diverged"):
        agent.close()
    with agent_in(tmp_path, callbacks=[]) as agent:
        traffic(agent, 100, 110)
    assert dqn.Run(tmp_path).summary["updates"] > 10


def test_a_failed_write_changes_nothing(tmp_path):
    with agent_in(tmp_path) as agent:
        agent.act([1, 1, 1], episode="a")
        agent._ledger._journal._db.execute("PRAGMA query_only = ON")
        with pytest.raises(sqlite3.OperationalError):
            agent.observe(1, episode="a")
        agent._ledger._journal._db.execute("PRAGMA query_only = OFF")
        agent.observe(2, episode="a", terminated=True)
    assert [row[2] for row in transitions_in(tmp_path)] == [2]


ROWS = spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True)
KINDS = {
    "continuous": (POINTS, spaces.Box(-1, 1, (2,)), {}),
    "mixed": (POINTS, spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(0, 1, ())), {}),
    "combinations": (spaces.Dict(a=POINTS, b=OFFERS), spaces.MultiDiscrete([2, 3]), {}),
    "candidates": (spaces.Dict(a=POINTS, candidates=ROWS), spaces.Discrete(6), {}),
    "set": (spaces.Dict(a=POINTS, b=ROWS), spaces.Discrete(2, start=4), {"replay": "prioritized"}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_other_spaces(tmp_path, kind):
    observations, actions, settings = KINDS[kind]
    observations.seed(0)
    with agent_in(tmp_path, observations, actions, **settings) as agent:
        for at in range(30):
            seen = observations.sample()
            if kind == "candidates":
                seen["candidates"] = np.full((1 + at % 4, 2), 0.5, np.float32)
            action = agent.act(seen, episode=at % 3)
            assert actions.contains(action) and (kind != "candidates" or action <= at % 4)
            agent.observe(1, episode=at % 3, terminated=at % 4 == 0)
        if kind == "candidates":
            with pytest.raises(dqn.UserError, match="room for 6"):
                agent.act(seen | {"candidates": np.zeros((7, 2))}, episode="new")
    assert dqn.Run(tmp_path).summary["updates"] > 0
    assert actions.contains(dqn.load(tmp_path).act(seen))


def test_a_table_learns_exact_values(tmp_path):
    settings = {
        "learner": "tabular",
        "target": "online",
        "background": False,
        "steps_per_update": 1,
        "gamma": 0.5,
    }
    with dqn.Agent(spaces.Discrete(2), spaces.Discrete(1), tmp_path, **settings) as agent:
        for at in range(120):
            agent.act(at // 3 % 2, episode=at % 3)
            agent.observe(1, episode=at % 3, terminated=at // 3 % 2)
        values = [agent.policy.q_values(state)[0] for state in (0, 1)]
    assert values == pytest.approx([1.5, 1], abs=0.01)


@pytest.mark.parametrize(
    "settings, words",
    [
        ({"memory": "gru"}, "memory cannot go with dqn.Agent"),
        ({"exploration": "mixed"}, "exploration=mixed cannot go with dqn.Agent"),
        ({"learner": "pqn", "target": "online"}, "learner=pqn"),
        ({"seeds": 2}, "seeds"),
        ({"num_envs": 2}, "plays none"),
        ({"env": "cartpole"}, "takes no env"),
        ({"data": "log.csv"}, "init_from="),
        ({"patience": 0}, "patience"),
    ],
)
def test_what_cannot_be_served_is_refused_before_a_file_is_written(tmp_path, settings, words):
    with pytest.raises(dqn.UserError, match=words):
        agent_in(tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_it_starts_from_a_run_with_a_wider_network(tmp_path):
    settings = {"total_steps": 60, "extra_steps": False, "cpu_graphs": False}
    run = dqn.train("CartPole-v1", run_dir=tmp_path / "trained", **settings)
    both, seen = (spaces.Box(-9, 9, (4,)), spaces.Discrete(2)), [0, 0.1, 0, 0.1]
    with dqn.Agent(*both, tmp_path / "served", init_from=run, target="double") as agent:
        assert agent.policy.q_values(seen) == pytest.approx(run.policy.q_values(seen))
    with pytest.raises(dqn.UserError, match="init_from="):
        dqn.Agent(*both, run)


def test_its_folder_is_a_run_that_keeps_its_settings(tmp_path):
    folder = tmp_path / "run"
    with agent_in(folder, log_every=20) as agent:
        traffic(agent, 0, 80)
    run = dqn.Run(folder)
    assert {"learn/q", "train/return", "service/open_episodes"} < {*run.scalars} and run.versions
    assert run.policy.q_values([1, 2, 3]).tolist() == agent.policy.q_values([1, 2, 3]).tolist()
    for command in (lambda: dqn.resume(folder), lambda: evaluating.main([str(folder)])):
        with pytest.raises(dqn.UserError, match=r"dqn\.Agent\(observation_space"):
            command()
    with pytest.raises(dqn.UserError, match="another agent"):
        agent_in(folder, gamma=0.5)
    with pytest.raises(dqn.UserError, match="the agent takes"):
        agent_in(folder, actions=spaces.Discrete(4))
    with agent_in(folder, exploration={"epsilon": 0}) as agent:
        agent.act([1, 2, 3], episode="greedy")
    assert np.frombuffer(events_in(folder)[-1].row, row_type(run.policy.spaces))["chance"] == 1
    (folder / FILE).unlink()
    with pytest.raises(dqn.UserError, match="older than the checkpoint"):
        agent_in(folder)


def test_factored_actions_get_their_own_defaults_and_keep_them(tmp_path):
    for _ in range(2):
        agent_in(tmp_path, actions=spaces.Box(-1, 1, (2,)), lr="auto").close()
    stored = RunFolder(tmp_path).load_config()
    assert stored["lr"] == 1e-3 and not stored.get("if_factored")


def test_what_would_be_misread_or_would_end_learning_for_good_is_refused(tmp_path):
    with agent_in(tmp_path) as agent:
        for mask in ([math.nan, 0, 1], [0, 1, 2], ([0, 1, 2],)):
            with pytest.raises(dqn.UserError, match="True or False for each action"):
                agent.act([1, 2, 3], episode="a", action_mask=mask)
        with pytest.raises(dqn.UserError, match="beyond"):
            agent.act([1, -1e20, 3], episode="a")
        agent.act([1, 2, 3], episode="a")
        with pytest.raises(dqn.UserError, match="within"):
            agent.observe(1e20, episode="a")
    assert len(events_in(tmp_path)) == 1
