"""Values stay within the possible returns, however many actions there are."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from harness import TINY, loop_of, settings

import dqn
from dqn.common.errors import UserError
from dqn.learners import DeepLearner
from dqn.runs.folder import RunFolder
from dqn.runs.migrations import migrated_config
from dqn.values import Atoms


class Aim(gymnasium.Env):
    """Each action is a place on a line, and costs its distance from a mark, and some noise."""

    observation_space = Box(0, 1, (1,))

    def __init__(self, actions=512):
        self.action_space = Discrete(actions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.mark = 0, self.np_random.random()
        return np.float32([self.mark]), {}

    def step(self, action):
        cost = abs(action / self.action_space.n - self.mark) + self.np_random.random()
        self.steps, self.mark = self.steps + 1, self.np_random.random()
        return np.float32([self.mark]), -cost, False, self.steps == 20, {}


def aiming(*overrides, actions=512, **changes):
    config = settings("env=gym", "env.id=test_many_actions:Aim", "env.workers=0", *overrides)
    return config.changed(env=config.env | {"kwargs": {"actions": actions}}, **changes)


def test_only_what_lies_beyond_the_reward_is_bounded_for_each_seed():
    possible = loop_of(aiming(*TINY, actions=33, seeds=2)).learner.return_range
    reward = torch.tensor([-1.0, -3.0, 2.0, -4.0])
    discount = torch.tensor([0.9, 0.5, 0.5, 0.0])
    target = Atoms(torch.tensor([[5.0, -2.0], [5.0, -50.0], [9.0, -9.0], [-4.0, -4.0]]))
    bounded = possible.follow(reward, discount, target).values
    assert possible.low.flatten().tolist() == pytest.approx([-10, -4])
    assert possible.high.flatten().tolist() == pytest.approx([0, 4])
    assert bounded.flatten().tolist() == pytest.approx([-1, -2, -3, -8, 4, 0, -4, -4])


def test_the_range_of_an_unbounded_run_is_read_from_each_seeds_replay():
    loop = loop_of(
        aiming(*TINY, actions=3, seeds=2, gamma=0.5).changed(
            replay={"_target_": "dqn.replay.Uniform"}
        )
    )
    ring = loop.learner.ring
    first, second = 0, ring.width + ring.envs  # a row of each seed
    rows = torch.tensor([first, first + ring.width, second])
    ring.write("reward", rows, torch.tensor([3.0, -1.0, 5.0]))
    ring.write("discount", rows, torch.tensor([1.0, 1.0, 0.0]))
    low, high = loop.learner.return_range.present()
    assert (low.flatten().tolist(), high.flatten().tolist()) == ([-2, 0], [6, 5])


def test_without_a_discount_only_the_sign_of_the_rewards_bounds_a_target():
    possible = loop_of(aiming(*TINY, actions=33)).learner.return_range
    target = Atoms(torch.tensor([[7.0], [-1e6]]))
    bounded = possible.follow(torch.tensor([-1.0, 0.0]), torch.ones(2), target)
    assert bounded.values.flatten().tolist() == [-1, -1e6]


@pytest.mark.parametrize("shape", [{}, {"seeds": 2, "stream_hidden": 4}, {"dueling": "none"}])
def test_only_the_steps_of_each_actions_own_weights_are_shortened(shape):
    def first_step(action_lr):
        config = aiming(*TINY, actions=128, action_lr=action_lr, scale_values=False, **shape)
        loop = loop_of(config)
        readout = loop.learner.network.network.head.readout
        before = [weight.clone() for weight in readout.parameters()]
        while not loop.learner.updates:
            loop.tick()
        return [now.detach() - then for now, then in zip(readout.parameters(), before, strict=True)]

    *shared, weight, bias = zip(first_step(1.0), first_step("auto"), strict=True)
    assert all(torch.equal(*pair) for pair in shared)
    for whole, slowed in ([step.mT for step in weight], bias):
        assert whole.abs().max() > 1e-4
        assert torch.equal(slowed[..., :-128], whole[..., :-128])
        assert torch.allclose(slowed[..., -128:], whole[..., -128:] * 32 / 128, atol=2e-7)


# A rate and a period that bring the errors out within a few hundred updates.
RASH = ("num_envs=8", "steps_per_update=8", "batch_size=32", "lr=0.01", "target_sync.period=16")
RASH += ("gamma=0.99",)  # A survey would find that these tasks need no horizon.


@pytest.mark.slow
def test_values_stay_below_zero_where_no_reward_is_positive():
    loop, highest = loop_of(aiming(*RASH, "total_steps=20000")), -np.inf
    while loop.clock.steps < 3000:
        loop.tick()
        highest = max([highest, *loop.learner.averages.pop().get("q", ())])
    assert highest < 1e-6 and loop.learner.updates > 200


ENSEMBLE = ("exploration=ensemble", "exploration.members=2")


@pytest.mark.slow
def test_an_ensembles_values_neither_run_away_nor_stick_at_the_top_of_the_range():
    loop = loop_of(aiming(*RASH, *ENSEMBLE, "gamma=0.9", "total_steps=20000", actions=256))
    values = []
    while loop.clock.steps < 2000:
        loop.tick()
        values += loop.learner.averages.pop().get("q", ())
    assert max(values) < 0.1  # Its priors have a spread of about 0.02.
    assert values[-1] < -2  # Values held at the top of the range would be one reward, about -0.8.


@pytest.mark.parametrize(("actions", "size"), [(2, 10), (32, 10), (64, 10 / 16), (256, 10 / 4096)])
def test_an_ensembles_prior_shrinks_with_many_actions(actions, size):
    config = aiming(*TINY, *ENSEMBLE, actions=actions)
    assert loop_of(config).learner.return_range.bounds == (actions > 32)
    assert prior_size(config) == size


def prior_size(config):
    loop = loop_of(config)
    while not loop.learner.updates:
        loop.tick()
    return loop.learner.network.network.head.prior_scale.size.item()


def test_a_stored_ensemble_keeps_its_whole_prior():
    config = aiming(*TINY, *ENSEMBLE, actions=64)
    stored = {key: value for key, value in config.exploration.items() if key != "shrink_prior"}
    migrated = migrated_config({"format_version": 2, "exploration": stored})
    assert prior_size(config.changed(exploration=migrated["exploration"])) == 10


def test_an_ensemble_may_hope_for_three_spreads_of_each_seeds_prior():
    learner = loop_of(aiming(*TINY, *ENSEMBLE, actions=33, seeds=2)).learner
    learner.network.network.head.prior_scale.unit.copy_(torch.tensor([2.0, 0.0]))
    target = Atoms(torch.tensor([[50.0, -50.0], [50.0, -50.0]]))
    bounded = learner.return_range.follow(-torch.ones(2), torch.full((2,), 0.5), target)
    assert bounded.values.tolist() == [[2, -5], [-1, -2]]


def test_pqn_keeps_its_returns_within_the_range_too():
    loop = loop_of(aiming("learner=pqn", "learner.rollout_steps=64", "scale_values=false"))
    loop.learner.network.network.head.readout.last_layers()[0].bias.data.add_(100)
    while not loop.learner.updates:
        loop.tick()
    # Towards at most 0, and not towards 99 less a few rewards.
    assert loop.learner.averages.pop()["td_error"][0] > 95


def test_a_run_whose_values_run_away_stops_early_saved_and_says_why(tmp_path):
    overrides = [*RASH, "action_lr=1", "bound_targets=false", "optimizer=adam"]
    with pytest.raises(UserError, match=r"diverged.*can only add up to between -\d+ and 0"):
        dqn.train(Aim, total_steps=20_000, log_every=200, run_dir=tmp_path, overrides=overrides)
    summary = RunFolder(tmp_path).load_summary()
    assert summary["env_steps"] < 3000 and not summary["finished"]
    assert np.isfinite(dqn.load(tmp_path).q_values([0.5])).all()


class Hopeful(DeepLearner):
    """Its targets rise for ever, whatever the rewards are."""

    def learn(self, batch, weights):
        return self.fit(batch, Atoms(batch.reward[:, None] + self.updates**2), weights)


def test_a_learner_with_its_own_targets_is_neither_stopped_nor_silently_left_unbounded(tmp_path):
    keys = {"learner": Hopeful, "overrides": TINY[1:], "log_every": 40, "cpu_graphs": False}
    first = dqn.train(Aim, total_steps=80, run_dir=tmp_path / "a", **keys)
    then = dqn.train(Aim, total_steps=400, run_dir=tmp_path / "b", init_from=first.path, **keys)
    assert then.policy.q_values([0.5]).min() > 10 * abs(first.policy.q_values([0.5])).max()
    with pytest.raises(UserError, match=r"Hopeful makes its own targets.*bound_targets=true"):
        dqn.train(Aim, total_steps=80, run_dir=tmp_path / "c", bound_targets=True, **keys)
