import numpy as np
import pytest
import torch
from harness import TINY, loop_of, settings
from scripted import counting, reader_of, ring_of, tick

from dqn.replay import Cadence, Prioritized, Rank
from dqn.replay.sampling.sum_tree import SumTree
from dqn.schedules import Clock


def filled(sampler, transitions, batch_size=4000, n_step=1, capacity=100):
    sampler.plan(Cadence(batch_size), envs=1)
    ticks = [tick(t) for t in range(transitions + n_step)]
    return ring_of(ticks, capacity, sampler=sampler, lookahead=n_step)


def frequencies(sampler, rows):
    drawn = sampler.sample()[0][0]
    return (torch.bincount(drawn, minlength=rows) / len(drawn)).tolist()


def prioritize(sampler, *priorities):
    sampler.reprioritize(torch.arange(len(priorities))[None], torch.tensor([priorities]).float())


def test_proportional_draws_and_weights():
    sampler = Prioritized(alpha=0.5, beta=0.5, eps=0)
    filled(sampler, 3)
    prioritize(sampler, 1, 16, 81)
    assert frequencies(sampler, 3) == pytest.approx([1 / 14, 4 / 14, 9 / 14], abs=1e-3)
    rows, weights = sampler.sample()
    assert torch.allclose(weights, torch.tensor([1, 1 / 2, 1 / 3])[rows])


def test_rank_draws_ignore_the_size_of_the_errors():
    sampler = Rank(alpha=1, beta=1)
    filled(sampler, 3)
    prioritize(sampler, 5, 1e6, 0.001)
    sampler.advance(Clock(100, ticks=4))
    assert frequencies(sampler, 3) == pytest.approx([3 / 11, 6 / 11, 2 / 11], abs=1e-3)
    rows, weights = sampler.sample()
    assert torch.allclose(weights, torch.tensor([2 / 3, 1 / 3, 1])[rows])


def test_a_new_transition_gets_the_highest_priority_with_alpha_applied_once():
    sampler = Prioritized(alpha=0.5, eps=0)
    ring = filled(sampler, 2)
    prioritize(sampler, 16, 1)
    prioritize(sampler, 1, 1)
    sampler.admit(*ring.add(tick(3), torch.zeros(1, dtype=torch.int64)))
    assert (sampler.tree.leaves[0, :4] / sampler.unit).tolist() == [1, 1, 4, 0]


def test_sums_stay_exact_over_many_updates_of_a_half_full_ring():
    sampler = Prioritized(alpha=1, eps=0)
    filled(sampler, 50, batch_size=20_000)
    for _ in range(1000):
        sampler.reprioritize(torch.randint(50, (1, 100)), 10 ** (12 * torch.rand(1, 100) - 6))
    prioritize(sampler, *range(1, 51))
    assert frequencies(sampler, 50) == pytest.approx([k / 1275 for k in range(1, 51)], abs=2e-4)


@pytest.mark.parametrize("kind", [Prioritized, Rank])
def test_a_huge_priority_next_to_the_write_position_draws_only_whole_windows(kind):
    sampler = kind()
    ring = filled(sampler, 40, n_step=20, capacity=8)
    sampler.reprioritize(torch.tensor([[39 % ring.length]]), torch.tensor([[1e6]]))
    batch = reader_of(ring).read(sampler.sample()[0][0])
    assert torch.equal(batch.next_obs[0], batch.obs[0] + 20)
    assert set(batch.obs[0].flatten().tolist()) <= set(range(32, 40))


@pytest.mark.parametrize("size", [1, 2, 27, 28, 1000])
def test_the_tree_finds_what_a_running_sum_finds(size):
    rng = np.random.default_rng(size)
    masses = rng.integers(0, 4, (2, size)) * rng.integers(1, 10**9, (2, size))
    masses[:, size // 2] += 1
    tree = SumTree(2, size)
    tree.set(torch.arange(size).repeat(2, 1), torch.tensor(masses))
    shares = np.append(rng.random((2, 200)), [[0, 1 - 1e-16]] * 2, 1)
    for row, share, found in zip(masses, shares, tree.find(torch.tensor(shares)), strict=True):
        offsets = np.minimum((share * row.sum()).astype(int), row.sum() - 1)
        assert found.tolist() == row.cumsum().searchsorted(offsets, "right").tolist()


def test_beta_follows_its_schedule_in_a_run():
    loop = loop_of(settings(*TINY, "replay=prioritized"))
    while loop.clock.steps < 200:
        loop.tick()
    assert loop.learner.replay.sampler.beta.tensor.item() == pytest.approx(0.7, abs=0.01)


@pytest.mark.parametrize(("envs", "rows"), [(1, 1), (3, 2), (2, 7)])
def test_without_replay_each_transition_is_used_once_in_order(envs, rows):
    config = settings(*TINY, "replay=none").changed(total_steps=60, n_step=2)
    loop = loop_of(config.changed(num_envs=envs, steps_per_update=rows), counting(3))
    used = []

    def learn(batch, weights):
        used.extend(batch.obs.flatten()[weights > 0].tolist())
        return weights

    loop.learner.learn = learn
    loop.run()
    assert 60 - 2 * envs - rows <= len(used) <= 60
    assert used == [index // envs % 3 for index in range(len(used))]
