"""A move that changes nothing is valued by its own reward alone, for as long as that is safe."""

import numpy as np
import pytest
import surveyed_envs as tasks

import dqn


def trained(env, tmp_path, **settings):
    return dqn.train(env, overrides=tasks.QUICK, gamma=0.9, n_step=1, run_dir=tmp_path, **settings)


def values(run):
    return np.array([run.policy.q_values(np.float32([level, 0])) for level in range(3)])


@pytest.mark.slow
@pytest.mark.parametrize(("dead_moves", "share"), [(True, 0), (False, 0.9)])
def test_other_moves_keep_their_exact_values(tmp_path, dead_moves, share):
    best = np.array([0.81, 0.9, 1])
    found = values(trained(tasks.Corridor, tmp_path, dead_moves=dead_moves))
    assert found == pytest.approx(np.c_[share * best, best], abs=0.02)


def test_a_move_that_only_slipped_keeps_its_value(tmp_path):
    last = 0.5 / (1 - 0.5 * 0.9)  # It arrives one time in two, and else tries again.
    best = last * (0.9 * last) ** np.array([2, 1, 0])
    found = values(trained(tasks.SlipperyCorridor, tmp_path, dead_moves=True))
    assert found == pytest.approx(np.c_[best, best], abs=0.04)


class Toll(tasks.Corridor):
    """Every step costs 1, so pushing the wall for ever must not look like a cost of only 1."""

    def move(self, action):
        return super().move(action) * 0 - 1


def test_a_penalty_is_no_way_out_of_costs(tmp_path):
    best = -np.array([2.71, 1.9, 1])
    for seed in trained(Toll, tmp_path, dead_moves=True, seeds=2).seeds:
        assert values(seed) == pytest.approx(np.c_[0.9 * best - 1, best], abs=0.05)


class Latch(tasks.Corridor):
    """Action 0 unlocks action 1, which ends with the prize. Only the mask shows that."""

    def action_masks(self):
        return np.array([self.time == 0, self.time > 0])

    def move(self, action):
        self.level = 3 * action
        return action


def test_a_move_that_changes_only_the_mask_is_not_dead(tmp_path):
    policy = trained(Latch, tmp_path, dead_moves=True).policy
    assert policy.q_values(np.float32([0, 0]), [True, False])[0] == pytest.approx(0.9, abs=0.05)
