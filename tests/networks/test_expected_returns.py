"""The defaults find the mean of a return, however rare or large its outcomes."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from harness import settings

from dqn.acting import QFunction
from dqn.config.building.build import build_loop
from dqn.envs import Envs, GymEnv

HEADS = ["scalar", "logistic", "categorical", "quantile", "implicit"]


def trained(env, *overrides, **changes):
    base = ("env=gym", "env.id=CartPole-v1", "torso.hidden=[32]", "target_sync.period=128")
    quick = {"num_envs": 32, "steps_per_update": 32, "batch_size": 128, "warmup_steps": 0}
    config = settings(*base, *overrides).changed(**quick | {"lr": 0.01} | changes)
    loop = build_loop(config, Envs(GymEnv(env, workers=0), config.num_envs), torch.device("cpu"))
    loop.run()
    q_function = QFunction(loop.learner.encoder, loop.learner.network.view(noisy=False))
    return lambda observations: q_function((torch.as_tensor(observations)[:, None],)).detach()


class Wager(gymnasium.Env):
    """Action 0 pays `prize` in every tenth play, and action 1 always pays 3% of it."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def __init__(self, prize):
        self.prize, self.plays = prize, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.plays = int(self.np_random.integers(10))
        return 0, {}

    def step(self, action):
        self.plays += action == 0
        return 0, self.prize * (0.03 if action else self.plays % 10 == 0), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(("head", "prize"), [*((head, 100) for head in HEADS), ("scalar", -1e5)])
def test_a_rare_outcome_counts_by_its_chance(head, prize):
    q = trained(lambda: Wager(prize), f"head={head}", total_steps=16_000)([0])[0]
    assert q.tolist() == pytest.approx([0.1 * prize, 0.03 * prize], rel=0.15)


class Salary(Wager):
    """Both actions pay nearly the same, which is far from 0."""

    def step(self, action):
        return 0, self.prize + action, True, False, {}


@pytest.mark.parametrize(("head", "pay"), [("scalar", 1000), ("quantile", -1000)])
def test_rewards_that_hardly_vary_are_learnt_however_far_from_zero(head, pay):
    q = trained(lambda: Salary(pay), f"head={head}", total_steps=6000)([0])[0]
    assert q.tolist() == pytest.approx([pay, pay + 1], abs=0.3)


class Vault(gymnasium.Env):
    """Each of 12 right digits pays 1, and the last one 1,000. A wrong one ends the attempt."""

    observation_space, action_space = Discrete(13), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, digit):
        if digit != self.place % 3:
            return self.place, 0.0, True, False, {}
        self.place += 1
        return self.place, 1000.0 if self.place == 12 else 1.0, self.place == 12, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("head", ["categorical", "logistic"])
def test_a_prize_that_random_play_never_finds_is_not_cut_off(head):
    q = trained(Vault, f"head={head}", total_steps=20_000, n_step=1)([10, 11])
    assert [q[0, 1], q[1, 2]] == pytest.approx([991, 1000], rel=0.1)


class Ledger(gymnasium.Env):
    """Ten rows of eight columns in wildly different units. One small entry decides."""

    observation_space, action_space = Box(-np.inf, np.inf, (10, 8)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.table = np.float32((self.np_random.normal(size=(10, 8)) + 5) * np.logspace(-3, 4, 8))
        return self.table, {}

    def step(self, action):
        right = action == (self.table[3, 0] > 5e-3)
        return self.reset()[0], float(right), False, False, {}


def test_a_table_of_features_in_different_units_is_learnt():
    q_of, env = trained(Ledger, total_steps=6000, gamma=0, n_step=1), Ledger()
    tables = np.stack([env.reset(seed=seed)[0] for seed in range(200)])
    assert (q_of(tables).argmax(1).numpy() == (tables[:, 3, 0] > 5e-3)).mean() > 0.85
