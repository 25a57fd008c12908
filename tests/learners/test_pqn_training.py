"""PQN in the real loop, with the other parts."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
from harness import loop_of, settings, train

import dqn
from dqn.common.errors import UserError
from dqn.envs import GymEnv
from dqn.training.graphs.trace import Trace, obstacle_to_capture

BRIEF = {"total_steps": 40, "num_envs": 2, "batch_size": 4, "steps_per_update": 4}
MIXES = [
    (),
    ("head=categorical", "target=expected_sarsa", "exploration=boltzmann", "dueling=max"),
    ("head=implicit", "exploration=noisy", "augmentation=random_shift", "seeds=2"),
    ("head=quantile", "target=sarsa", "torso=impala", "dueling=none"),
    ("head=logistic", "torso=linear", "seeds=2"),
]


class Noise(gymnasium.Env):
    """Random images, masks and endings. An illegal action raises."""

    observation_space = gymnasium.spaces.Box(0, 255, (8, 8), np.uint8)
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show()

    def step(self, action):
        assert self.legal[action]
        picture, info = self._show()
        return picture, self.pay * action, *(self.np_random.random(2) < 0.1), info

    def _show(self):
        self.legal = np.arange(3) != self.np_random.integers(4)
        return self.np_random.integers(0, 256, (8, 8), np.uint8), {"action_mask": self.legal}


def noisy_loop(mix=(), **changes):
    base = settings("learner=pqn", *mix)
    config = base.changed(**BRIEF | changes, learner=base.learner | {"rollout_steps": 8})
    return loop_of(config, GymEnv(Noise, frame_stack=2, action_mask=True, workers=0))


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize(("mix", "ticks"), list(zip(MIXES, (7, 9, 8, 11, 2), strict=True)), ids=str)
def test_a_resumed_run_ends_with_the_same_weights(mix, ticks, tmp_path):
    whole = noisy_loop(mix)
    for _ in range(ticks):
        whole.tick()
    torch.save(whole.state_dict(), tmp_path / "state")
    before = copy.deepcopy(whole.learner.network.state_dict())
    whole.run()
    resumed = noisy_loop(mix)
    resumed.load_state_dict(torch.load(tmp_path / "state", weights_only=True))
    resumed.run()
    after = whole.learner.network.state_dict()
    assert_same(resumed.learner.network.state_dict(), after)
    assert any(not torch.equal(before[name], after[name]) for name in after)


@pytest.mark.parametrize("mix", MIXES[:3], ids=str)
def test_acting_and_updating_could_be_cuda_graphs(mix):
    # A constant learning rate, which on a CPU is a Python number.
    loop = noisy_loop(mix, lr_schedule=1.0)
    while not loop.learner.updates:
        loop.tick()
    acting, updating = [], []

    def watched(function, traces):
        def call():
            with Trace(torch.device("cpu")) as trace:
                function()
            traces.append(trace)

        return call

    loop.playing.actor.choose = watched(loop.playing.actor.choose, acting)
    loop._update = watched(loop._update, updating)
    places = [tensor.data_ptr() for tensor in tensors_of(loop.learner)]
    while len(updating) < 3:
        loop.tick()
    for first, *_, last in (acting, updating):
        assert obstacle_to_capture(first, last) is None
    # A graph would go on reading the old place of a tensor that was replaced.
    assert [tensor.data_ptr() for tensor in tensors_of(loop.learner)] == places


def tensors_of(learner):
    return [*learner.ring.data.values(), *learner.rollouts.buffers()]


@pytest.mark.gpu
@pytest.mark.parametrize("mix", MIXES, ids=str)
def test_captured_rollouts_equal_eager_ones(mix):
    weights = []
    for graphs in (False, True):
        loop = noisy_loop(mix, device="cuda", cuda_graphs=graphs)
        loop.run()
        weights.append(loop.learner.network.state_dict())
    torch.testing.assert_close(*weights, atol=1e-3, rtol=1e-3)


def test_one_members_rewards_leave_the_other_alone():
    def weights(pay):
        loop = noisy_loop(seeds=2)
        for env in loop.envs.backend.envs[2:]:
            env.unwrapped.pay = pay
        loop.run()
        return [loop.learner.network.weights(member) for member in range(2)]

    (first, second), (same, other) = weights(1.0), weights(-1000.0)
    assert_same(first, same)
    assert any(not torch.equal(second[name], other[name]) for name in second)


class Waiting(gymnasium.Env):
    """Action 1 pays 1. The episode is cut after three steps, and nothing shows the time."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), float(action), False, False, {}


def test_values_reach_past_a_time_limit():
    base = settings("learner=pqn", "exploration=epsilon_greedy")
    config = base.changed(
        **{"total_steps": 2400, "num_envs": 16, "batch_size": 64, "steps_per_update": 16},
        **{"gamma": 0.5, "lr": 0.2, "learner": base.learner | {"rollout_steps": 64}},
        torso={"_target_": "dqn.networks.Flatten"},
    )
    loop = loop_of(config, GymEnv(Waiting, max_episode_steps=3, action_mask=False, workers=0))
    loop.run()
    q = loop.learner.acting.values(torch.ones(1, 1)).q
    torch.testing.assert_close(q, torch.tensor([[1.0, 2.0]]), atol=0.15, rtol=0)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("replay=prioritized", "no use for replay"),
        ("target_sync.period=10", "no use for target_sync.period"),
        ("target=double", "no target network"),
    ],
)
def test_a_part_that_pqn_cannot_use_is_refused(override, message):
    with pytest.raises(UserError, match=message):
        loop_of(settings("learner=pqn", override))


@pytest.mark.parametrize(
    ("keys", "own", "message"),
    [
        ({"n_step": 3}, {}, "no use for n_step=3"),
        ({}, {"lambda_": 1.5}, "learner.lambda_=1.5 is impossible"),
        ({}, {"rollout_steps": 0}, "learner.rollout_steps=0 is impossible"),
        ({"steps_per_update": 0.001}, {"rollout_steps": 10**6}, "Raise steps_per_update"),
    ],
)
def test_a_number_that_pqn_cannot_honour_is_refused(keys, own, message):
    base = settings("learner=pqn")
    with pytest.raises(UserError, match=message):
        loop_of(base.changed(**keys, learner=base.learner | own))


def test_the_published_preset_trains_on_a_real_rom(tmp_path):
    config = settings("experiment=pqn")
    assert config.learner["rollout_steps"] == 32 * config.num_envs == 32 * config.batch_size
    assert config.batch_size / config.steps_per_update == 2
    assert config.env["protocol"] == "classic"
    summary = train(
        tmp_path,
        "experiment=pqn",
        **{"total_steps": 18, "num_envs": 1, "batch_size": 8, "steps_per_update": 4},
        learner=config.learner | {"rollout_steps": 8},
        eval=config.eval.model_dump()
        | {"every": 0, "final_episodes": 1, "max_steps": 5}
        | {"num_envs": 1},
    )
    assert summary["updates"] == 4
    assert np.isfinite(dqn.load(tmp_path).q_values(np.zeros((84, 84), np.uint8))).all()


@pytest.mark.parametrize("learner", ["deep", "pqn"])
def test_minatar_has_tuned_settings_that_build(learner):
    config = settings("env=minatar", f"learner={learner}")
    loop = loop_of(config.changed(num_envs=2))
    loop.tick()
    assert loop.clock.steps == 2
    assert config.exploration["epsilon"]["end"] == 0.01
