"""The parts at work in the training loop."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from harness import TINY, loop_of, settings
from torch.testing import assert_close

from dqn.envs import GymEnv
from dqn.training.graphs.trace import Trace, obstacle_to_capture


class TwoPeaks(gymnasium.Env):
    """The first step pays 1. The second pays 8 a quarter of the time, and ends the episode."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.started = False
        return 0, {}

    def step(self, action):
        ends, self.started = self.started, True
        return 1, 8.0 * (self.np_random.random() < 0.25) if ends else 1.0, ends, False, {}


class Camera(gymnasium.Env):
    """Random pictures, with or without a vector beside them, and an action that is never legal."""

    action_space = spaces.Discrete(3)

    def __init__(self, alone):
        image = spaces.Box(0, 255, (10, 10, 2), np.uint8)
        both = spaces.Dict(image=image, speed=spaces.Box(-1, 1, (2,)))
        self.observation_space = image if alone else both

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {"action_mask": np.array([0, 1, 1])}

    def step(self, action):
        assert action != 0
        obs, info = self.reset()
        return obs, float(action), self.np_random.random() < 0.1, False, info


@pytest.mark.slow
@pytest.mark.parametrize("head", ["categorical", "quantile", "implicit"])
def test_a_two_peaked_return_is_learnt_through_the_bootstrap(head):
    config = settings(
        *("experiment=rainbow_cartpole", f"head={head}", "exploration=epsilon_greedy"),
        *("replay=uniform", "target=network", "target_sync.period=100", "exploration.epsilon=1"),
        *("total_steps=2400", "num_envs=4", "batch_size=64", "steps_per_update=4"),
        *("warmup_steps=800", "n_step=1", "gamma=0.5", "lr=0.02", "torso.hidden=[32]"),
        *(("head.high=10", "head.atoms=21") if head == "categorical" else ()),
        *(("head.mean_weight=0",) if head == "implicit" else ()),
    )
    loop = loop_of(config, GymEnv(TwoPeaks, workers=0), cpu_graphs=True)
    loop.run()
    starts = loop.learner.encoder((torch.zeros(200, 1, dtype=torch.int64),))
    atoms = loop.learner.acting.values(starts).atoms_of(torch.arange(200) % 2)

    def mass_near(value):
        return (atoms.probabilities() * ((atoms.values - value).abs() < 0.6)).sum(1).mean().item()

    assert mass_near(1) == pytest.approx(0.75, abs=0.1)
    assert mass_near(1 + 0.5 * 8) == pytest.approx(0.25, abs=0.1)
    assert mass_near(2) < 0.05  # the mean, which never occurs


IMPALA = ("torso=impala", "torso.width=0.25", "torso.spectral_norm=true", "torso.pool=1")
AGENTS = {
    "btr": (True, *IMPALA, "head=implicit", "target=munchausen", "dueling=max", "seeds=2"),
    "rainbow": (False, "torso=auto", "stream_hidden=8", "target_sync=soft"),
    "quantile": (True, "torso=linear", "head=quantile", "target=expected_sarsa", "replay=none"),
}


def loop_for(agent):
    alone, *overrides = AGENTS[agent]
    config = settings("experiment=rainbow_cartpole", "augmentation=random_shift", *overrides, *TINY)
    spec = GymEnv(Camera, {"alone": alone}, workers=0)
    return loop_of(config.changed(total_steps=120, n_step=2), spec)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_resumed_loop_ends_with_the_same_weights(agent):
    whole = loop_for(agent)
    while whole.learner.updates < 3:
        whole.tick()
    state = copy.deepcopy(whole.state_dict())
    whole.run()
    resumed = loop_for(agent)
    resumed.load_state_dict(state)
    resumed.run()
    assert resumed.learner.updates == whole.learner.updates > 6
    weights = (loop.learner.network.state_dict() for loop in (whole, resumed))
    assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize("agent", AGENTS)
def test_acting_and_updating_have_fixed_shapes_and_read_nothing_back(agent):
    loop = loop_for(agent)
    while loop.learner.updates < 1:
        loop.tick()
    traces = [Trace(torch.device("cpu")) for _ in range(2)]
    for trace in traces:
        with trace:
            loop.playing.actor.choose()
            loop.learner.update()
    assert obstacle_to_capture(*traces) is None
