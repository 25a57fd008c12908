"""Whole runs with a memory: what it goes with, what it learns, and how it is used afterwards."""

import copy

import numpy as np
import pytest
import torch
from harness import TINY, loop_of, settings, train
from memory_parts import LSTM, Bandit, Cue, Elman, Forgetful, Noise

import dqn
from dqn.acting import QFunction, State
from dqn.common.errors import UserError
from dqn.config.building.build import build_loop
from dqn.config.building.parts import build_env
from dqn.envs import Envs, GymEnv
from dqn.training.evaluation import Cap, Greedy, evaluate

NOISE = ("env=gym", "env.id=memory_parts:Noise", "memory=gru", "torso.hidden=[8]", *TINY)
SMALL = (*NOISE, "memory.size=6", "total_steps=200", "batch_size=6", "steps_per_update=12")
REPLAYED = (*SMALL, "sequence_length=3", "burn_in=1")
ROLLED_OUT = (*SMALL, "learner=pqn", "learner.rollout_steps=12")
MASKED, TERM = "+env.kwargs.masked=true", "+losses.next._target_=memory_parts.NextObservation"
AGENTS = {
    "priorities": (*REPLAYED, "replay=prioritized", "replay.capacity=60", "head=categorical"),
    "rank": (*REPLAYED, "replay=rank", "target=munchausen", "target_sync=soft", MASKED, "seeds=2"),
    "no replay": (*REPLAYED, "replay=none", "target=sarsa", "head=implicit", "exploration=noisy"),
    "ensemble": (*REPLAYED, "exploration=ensemble", "head=logistic", "env.frame_stack=2"),
    "own parts": (*REPLAYED, "memory._target_=memory_parts.LSTM", "head=quantile", TERM),
    "pqn": (*ROLLED_OUT, "target=expected_sarsa", "head=quantile", MASKED, TERM, "seeds=2"),
}


def graphed_loop(config, said):
    envs = Envs(build_env(config), config.num_envs, range(config.seeds))
    return build_loop(config, envs, torch.device("cpu"), say=said.append)


@pytest.mark.slow
@pytest.mark.parametrize("overrides", AGENTS.values(), ids=AGENTS)
def test_graphs_and_a_resume_change_no_weight(overrides):
    config, said = settings(*overrides), []
    plain = loop_of(config)
    start = copy.deepcopy(plain.learner.network.network.memory.cell.state_dict())
    while plain.clock.steps < 90:
        plain.tick()
    saved, updates = copy.deepcopy(plain.state_dict()), plain.learner.updates
    plain.run()
    resumed = graphed_loop(config, said)
    resumed.load_state_dict(saved)
    resumed.run()
    assert 0 < updates < plain.learner.updates - 5
    assert not said and resumed._update.captured
    weights = [loop.learner.network.state_dict() for loop in (plain, resumed)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    cell = plain.learner.network.network.memory.cell.state_dict()
    assert not any(torch.equal(cell[name], start[name]) for name in start)


QUICK = {"total_steps": 6000, "num_envs": 8, "batch_size": 64, "steps_per_update": 32, "lr": 0.01}
QUICK |= {"torso": {"hidden": [16]}, "eval": {"every": 0, "final_episodes": 20}, "device": "cpu"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"memory": {"size": 16}, "sequence_length": 8, "burn_in": 2},
        {"memory": LSTM, "overrides": ["learner=pqn", "learner.rollout_steps=128"]},
    ],
    ids=["gru", "pqn with an lstm"],
)
def test_it_remembers_a_cue_and_needs_no_rewards_to_act_on_it(tmp_path, keys):
    run = dqn.train(Cue, run_dir=tmp_path, **QUICK, **keys)
    assert run.summary["eval_return_mean"] == 1
    policy = dqn.load(tmp_path)
    assert [play(policy, Cue(), seed, tell=False)[1] for seed in range(6)] == [1] * 6


@pytest.mark.slow
def test_it_learns_from_the_rewards_of_its_episode(tmp_path):
    keys = {"memory": {"size": 32}, "sequence_length": 4, "burn_in": 0, "batch_size": 128}
    run = dqn.train(Bandit, run_dir=tmp_path, **QUICK | keys)
    assert min(dqn.evaluate(run.policy, Bandit, episodes=10)) >= 2  # only the first pull may miss


def play(policy, env, seed, tell=True):
    """Each step's inputs, values and action, and the return."""
    (obs, info), reward, steps, total = env.reset(seed=seed), None, [], 0
    policy.reset()
    while True:
        q, mask = policy.q_values(obs, reward=reward), info.get("action_mask")
        action = policy.act(obs, mask, reward=reward)
        steps.append((obs, mask, reward, q, action))
        obs, earned, terminated, truncated, info = env.step(action)
        reward, total = earned if tell else None, total + earned
        if terminated or truncated:
            return steps, total


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recurrent")
    train(folder, *REPLAYED, MASKED, "clip_rewards=true", "seeds=2", "eval.clip_steps=3")
    return folder / "seed_1"


@pytest.fixture
def policy(folder):
    return dqn.load(folder, trust=True)


def test_evaluation_gives_the_values_that_training_acts_on():
    config = settings(*REPLAYED, "env.frame_stack=2", "clip_rewards=true", "seeds=2")
    loop = loop_of(config)
    loop.run()
    learner, moves = loop.learner, []
    q_function = QFunction(learner.encoder, learner.network.view(noisy=False))
    envs = Envs(GymEnv(Noise, frame_stack=2), config.num_envs, [0, 1])
    evaluate(Greedy(q_function), envs, (5,), config.num_envs, Cap(20), 0.5, watch=moves.append)
    loop.playing.actor.state.told.fill_(False)  # so that it is told in the episodes that now start
    acted = []
    learner.store = lambda step, action, values, *_: acted.append(values.q.numpy())
    for move in moves:
        step, taken = move.before, torch.from_numpy(move.actions)
        learner.exploration.choose = lambda q, mask, taken=taken: taken
        loop.playing.actor.act(step)
        np.testing.assert_allclose(acted[-1][move.counted], move.q[move.counted], atol=1e-5)
    assert len(acted) > 5


def test_a_policy_remembers_until_it_is_reset(policy):
    obs = np.ones(3, np.float32)
    fresh = policy.q_values(obs)
    assert np.array_equal(policy.q_values(obs, reward=5), fresh)  # none comes with a first one
    policy.act(obs, "all")
    later = [policy.q_values(obs, reward=reward) for reward in (None, 0, 1, 50)]
    assert len({q.tobytes() for q in (fresh, *later[:3])}) == 4
    assert np.array_equal(later[2], later[3])  # Training clipped its rewards.
    policy.reset()
    assert np.array_equal(policy.q_values(obs), fresh)
    with pytest.raises(UserError, match="reward must be a number"):
        policy.act(obs, "all", reward="high")


def test_act_batch_keeps_an_episode_for_each_row(policy):
    episodes = [play(policy, Noise(True), seed)[0] for seed in range(12)]
    rows = [[step for steps in episodes[row::2] for step in steps] for row in range(2)]
    policy.reset()
    for steps in zip(*rows, strict=False):
        obs, masks, rewards, _, actions = map(list, zip(*steps, strict=True))
        told = {"rewards": [r or 0 for r in rewards], "first": [r is None for r in rewards]}
        assert policy.act_batch(obs, masks, **told).tolist() == actions
    with pytest.raises(UserError, match="remembers the episodes of 2 rows"):
        policy.act_batch(obs[:1], "all")


@pytest.mark.slow
def test_an_exported_agent_plays_the_same_episodes(policy, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model = runtime.InferenceSession(dqn.export(policy, tmp_path / "agent.onnx"))
    size = {each.name: each.shape for each in model.get_inputs()}["state"][1]
    for seed in range(4):
        state = np.zeros((1, size), np.float32)
        for obs, mask, reward, q, action in play(policy, Noise(True), seed, tell=seed % 2)[0]:
            inputs = {"observation": obs[None], "action_mask": mask[None], "state": state}
            inputs["reward"] = np.array([np.nan if reward is None else reward], np.float32)
            values, chosen, state = model.run(None, inputs)
            np.testing.assert_allclose(values[0], q, atol=1e-4)
            assert chosen.tolist() == [action]
    for name, wrong in (("state", np.nan), ("reward", np.inf), ("observation", np.inf)):
        values, chosen, state = model.run(None, inputs | {name: np.full_like(inputs[name], wrong)})
        assert np.isnan(values).all() and np.isnan(state).all() and chosen.tolist() == [-(2**31)]


def test_a_seed_is_filmed_with_its_own_memory(folder):
    loop = loop_of(settings(*REPLAYED, "seeds=2"))
    loop.run()
    whole = QFunction(loop.learner.encoder, loop.learner.network.view(noisy=False))
    inputs = torch.randn(2, 1, 3), torch.randn(2, whole.state_size), torch.randn(2)

    def seen(q_function, stacks, memory, reward):
        first = torch.zeros_like(reward, dtype=torch.bool)
        values, state = q_function.see(State((), memory), (stacks,), reward, first)
        return values.q[-1], state.memory[-1]

    own = seen(whole.of_seed(1), *(each[1:] for each in inputs))
    torch.testing.assert_close(own, seen(whole, *inputs))
    assert any(b"eval/clip" in file.read_bytes() for file in folder.rglob("events.*"))


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"memory": "gru", "learner": "tabular"}, "memory cannot go with learner=tabular"),
        ({"memory": "gru", "hindsight": "future"}, "hindsight"),
        ({"memory": "gru", "learner": "pqn", "burn_in": 4}, "no use for burn_in"),
        ({"sequence_length": 4}, "Add memory=gru"),
        ({"memory": torch.nn.Identity}, "subclass of dqn.networks.Cell"),
        ({"memory": Forgetful}, r"next state \[batch, 5\].*Forgetful returned \[2, 5\]"),
        ({"memory": {"_target_": Elman, "size": 3}}, "size"),
    ],
)
def test_what_has_no_meaning_is_refused(tmp_path, keys, reason):
    with pytest.raises(UserError, match=reason):
        dqn.train(Cue, run_dir=tmp_path / "run", total_steps=100, **keys)
    assert not (tmp_path / "run").exists()
