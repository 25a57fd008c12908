import copy

import pytest
import torch
from harness import TINY, loop_of, settings

import dqn
from dqn.common.errors import UserError
from dqn.networks.heads.ensemble import PriorScale
from dqn.replay import Batch
from dqn.values import ActionValues

MEMBERS, ROWS = 3, 5
SMALL = ("exploration=ensemble", f"exploration.members={MEMBERS}", "torso.hidden=[8]", "n_step=1")
SEA = ("env=gym", "env.id=goal_worlds:Sea", "env.workers=0")
HEADS = ("scalar", "logistic", "categorical", "quantile")


def trained(*overrides):
    """A learner on CartPole whose scales have been set, and whose target network lags."""
    loop = loop_of(settings(*TINY, *SMALL, "total_steps=200", "exploration.prior=1", *overrides))
    loop.run()
    return loop.learner


def by_member(values):
    """Each member's expected returns, [B, members, A]."""
    return values.head.each(values.outputs).q.unflatten(0, (-1, MEMBERS))


def transitions():
    obs, next_obs = torch.randn(2, ROWS, 4) / 10
    action, mask = torch.randint(2, (ROWS,)), torch.ones(ROWS, 2, dtype=torch.bool)
    mask[0, 0] = mask[1, 1] = False
    return Batch(obs, action, torch.randn(ROWS), torch.rand(ROWS), next_obs, action, mask, mask)


@pytest.mark.parametrize("head", HEADS)
@torch.no_grad()
def test_each_member_backs_up_its_own_best_legal_action_from_its_own_target(head):
    learner, batch = trained(f"head={head}"), transitions()
    values, weights = learner.rule(batch, learner.estimates)
    weights = torch.full_like(values, 1 / values.shape[1]) if weights is None else weights
    targets = (values * weights).view(ROWS, MEMBERS, -1).sum(-1) * MEMBERS
    online = by_member(learner.acting.values(batch.next_obs))
    lagging = by_member(learner.target_network.values(batch.next_obs))
    assert not torch.equal(online, lagging)
    for row in range(ROWS):
        for member in range(MEMBERS):
            _, best = max((online[row, member, a], a) for a in (0, 1) if batch.next_mask[row, a])
            expected = batch.reward[row] + batch.discount[row] * lagging[row, member, best]
            torch.testing.assert_close(targets[row, member], expected, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_the_loss_and_the_priority_are_means_over_members_whose_errors_do_not_cancel():
    learner, batch = trained("scale_values=false"), transitions()
    values = learner.acting.values(batch.obs)
    q = by_member(values)[range(ROWS), :, batch.action]
    target = dqn.values.Atoms(q + torch.tensor([1.0, -3.0, 2.0]))
    outputs = values.outputs_of(batch.action)
    assert values.head.loss(outputs, target) == pytest.approx([14 / 2 / 3] * ROWS, rel=1e-4)
    assert values.head.error(outputs, target) == pytest.approx([2] * ROWS, rel=1e-4)


@pytest.mark.parametrize("head", HEADS)
@torch.no_grad()
def test_the_ensembles_values_are_the_mean_of_its_members(head):
    values = trained(f"head={head}").acting.values(transitions().obs)
    assert by_member(values).std(1).min() > 0
    rounding = {"atol": 1e-5 * by_member(values).abs().max().item(), "rtol": 0}
    torch.testing.assert_close(values.q, by_member(values).mean(1), **rounding)
    torch.testing.assert_close(values.atoms().mean(), values.q, **rounding)


def test_an_env_follows_one_member_until_its_episode_ends():
    learner = trained("num_envs=32", "steps_per_update=32")
    exploration, head = learner.exploration, learner.acting.network.head
    before, first = exploration.followed.clone(), torch.arange(32) % 2 == 0
    exploration.begin(first)
    assert torch.equal(exploration.followed[~first], before[~first])
    assert not torch.equal(exploration.followed, before)
    assert exploration.followed.unique().tolist() == [0, 1, 2]
    values = ActionValues(head, torch.randn(32, 2, 2 * MEMBERS))
    own = by_member(values)[range(32), exploration.followed]
    assert torch.equal(exploration.read(values).argmax(1), own.argmax(1))


def test_the_priors_never_change_though_the_torso_has_running_statistics():
    torso = "torso._target_=goal_worlds.Normed"
    loop = loop_of(settings(*TINY, *SMALL[:2], torso))
    network = loop.learner.network.network
    prior, mean = copy.deepcopy(network.head.prior.state_dict()), network.torso[0].running_mean + 0
    loop.run()
    torch.testing.assert_close(network.head.prior.state_dict(), prior, rtol=0, atol=0)
    assert not torch.equal(network.torso[0].running_mean, mean)


def test_the_priors_scale_is_the_mean_reward_times_the_horizon_of_each_seed():
    scale = PriorScale()
    for name, buffer in scale.named_buffers():
        setattr(scale, name, buffer.repeat(2))
    reward, discount = torch.tensor([1.0, -3.0, 0.0, 0.0]), torch.tensor([0.9, 0.6, 1.0, 1.0])
    scale.follow(reward, discount, torch.tensor(5.0))
    assert scale.unit[0] == pytest.approx(5 * 2 / 0.25)
    assert 0 < scale.unit[1] < 1e-10


@torch.no_grad()
def test_returns_stay_within_edges_that_are_given():
    learner = trained("head=logistic", "head.low=0", "head.high=100", "exploration.prior=10")
    q = by_member(learner.acting.values(transitions().obs))
    assert q.min() >= 0
    assert q.max() <= 100
    assert q.std(1).mean() > 10


def test_the_agent_acts_alike_whatever_the_unit_of_reward():
    actions = []
    for unit in (1.0, 1024.0):
        loop = loop_of(settings(*TINY, *SMALL, *SEA, f"+env.kwargs.unit={unit}"))
        loop.run()
        actions.append(loop.learner.ring.data["action"][:400])
    assert torch.equal(*actions)


@pytest.mark.parametrize("learner", ["pqn", "tabular"])
def test_a_learner_without_a_replay_or_a_network_is_refused(learner):
    with pytest.raises(UserError, match=f"cannot go with learner={learner}"):
        loop_of(settings(*TINY, "env=frozen_lake", f"learner={learner}", "exploration=ensemble"))


def test_a_one_hot_grid_is_not_taken_for_an_image():
    learner = loop_of(settings(*TINY, *SMALL, *SEA, "+env.kwargs.size=30")).learner
    assert learner.encoder.shape == (900,)


@pytest.mark.slow
def test_it_finds_a_prize_that_needs_ten_right_moves_in_a_row(tmp_path):
    overrides = [*SEA, "exploration=ensemble"]
    keys = {"total_steps": 8000, "batch_size": 32}
    keys |= {"eval": {"every": 0, "final_episodes": 1}, "run_dir": tmp_path / "run"}
    assert dqn.train(overrides=overrides, **keys).summary["eval_return_mean"] > 0.9
