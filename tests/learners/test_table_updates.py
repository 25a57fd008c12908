import numpy as np
import pytest
import torch
from harness import loop_of
from small_mdps import learnt_q, on_mdp, part
from torch.utils._python_dispatch import TorchDispatchMode

from dqn.learners.tabular import StepSizes
from dqn.replay import Batch


def move(steps, values, cells, targets, rate, weights=None):
    weights = torch.tensor(weights or [1.0] * len(cells))
    steps.move(values, torch.tensor(cells), torch.tensor(targets), weights, torch.tensor(rate))
    return values.tolist()


def test_lanes_on_one_cell_cover_what_steps_in_turn_would():
    # Keeping one update would give 4, and adding all three 12.
    assert move(StepSizes(2, 0), torch.zeros(2), [1, 0, 1, 1], [8.0, 2, 8, 8], 0.5) == [1, 7]


def test_a_whole_step_lands_on_the_mean_of_the_targets():
    assert move(StepSizes(1, 0), torch.ones(1), [0, 0, 0], [2.0, 4, 9], 1.0) == [5]


def test_weights_scale_the_step_and_padding_moves_nothing():
    values = move(StepSizes(2, 0), torch.zeros(2), [0, 0, 1], [8.0, 99, 99], 0.5, [0.5, 0, 0])
    assert values == [2, 0]


def test_one_over_the_visits_keeps_the_exact_mean():
    rng = np.random.default_rng(0)
    cells, targets = rng.integers(5, size=(20, 12)), rng.normal(size=(20, 12))
    real = rng.random((20, 12)) < 0.7
    steps, values = StepSizes(5, 1), torch.full((5,), 100.0)
    for batch in zip(cells.tolist(), targets.tolist(), (real * 1.0).tolist(), strict=True):
        move(steps, values, batch[0], batch[1], 1.0, batch[2])
    means = [targets[real & (cells == cell)].mean() for cell in range(5)]
    assert values.tolist() == pytest.approx(means, abs=1e-4)
    assert steps.visits.tolist() == np.bincount(cells[real]).tolist()


def test_no_cell_leaves_the_range_of_its_old_value_and_targets():
    for _ in range(50):
        values, cells, targets = torch.randn(4), torch.randint(4, (30,)), 3 * torch.randn(30)
        low, high = (values.scatter_reduce(0, cells, targets, end) for end in ("amin", "amax"))
        StepSizes(4, 0).move(values, cells, targets, torch.rand(30), torch.rand(()))
        assert ((low - 1e-5 <= values) & (values <= high + 1e-5)).all()


def learner_with(rule, rows=1, **changes):
    config = on_mdp(target=part(f"targets.{rule}"), steps_per_update=rows, lr=1.0, **changes)
    return loop_of(config.changed(num_envs=1)).learner


def from_0_to_1(rows=1, next_mask=None):
    """Action 0 pays nothing, γ is 1, and the next action is 0."""
    zeros = torch.zeros(rows, dtype=torch.int64)
    mask = next_mask and torch.tensor([next_mask] * rows)
    return Batch(zeros, zeros, zeros.float(), torch.ones(rows), zeros + 1, zeros, mask, mask)


@pytest.mark.parametrize(
    ("rule", "mask", "target"),
    [
        ("Sarsa", None, 1),
        ("ExpectedSarsa", None, 0.25 * 1 + 0.75 * 5),
        ("ExpectedSarsa", [True, False], 1),
        ("Online", None, 5),
        ("Online", [True, False], 1),
        ("Network", None, 0),  # The target table has not heard yet.
    ],
)
def test_each_rule_backs_up_its_own_value_every_time(rule, mask, target):
    learner = learner_with(rule)
    table = learner.network.network.table
    table[1] = torch.tensor([1.0, 5.0])
    for _ in range(20):
        table[0, 0] = 7
        assert learner.learn(from_0_to_1(next_mask=mask), None).item() == 7 - target
        assert table[0, 0] == target


def test_sarsa_learns_from_the_action_that_the_env_really_got():
    moves = {0: {a: [(1, 1, 0)] for a in (0, 1)}, 1: {0: [(1, None, 1)], 1: [(1, None, 5)]}}
    config = on_mdp(moves, epsilon=1, target=part("targets.Sarsa"), gamma=1, lr=1.0)
    loop = loop_of(config.changed(num_envs=1, steps_per_update=1, lr_schedule=1))
    table, returns = loop.learner.network.network.table, []
    table[1] = torch.tensor([1.0, 5.0])
    while len(returns) < 20:
        table[0] = 0
        while not (episodes := loop.tick()):
            pass
        returns.append(episodes[0].total_reward)
        assert table[0].max() == returns[-1]
    assert set(returns) == {1, 5}


def test_double_q_updates_one_estimator_with_the_others_value_of_its_own_choice():
    learner, seen = learner_with("Double"), set()
    estimators = learner.state_dict()["steps"]["estimators"].view(2, 3, 2)
    estimators[:, 1] = torch.tensor([[1.0, 2.0], [30.0, 20.0]])
    for _ in range(20):
        estimators[:, 0] = 0
        learner.learn(from_0_to_1(), None)
        seen.add((*estimators[:, 0, 0].tolist(), learner.network.network.table[0, 0].item()))
    assert seen == {(20, 0, 10), (0, 1, 0.5)}


@pytest.mark.parametrize("rule", ["Online", "Network", "Double"])
def test_batched_seeds_read_and_write_only_their_own_tables(rule):
    learner = learner_with(rule, seeds=3)
    own = torch.tensor([1.0, 2.0, 3.0]).view(3, 1)
    learner.network.network.table[:, 1] = own
    learner.target_network.network.table[:, 1] = own
    if rule == "Double":
        learner.state_dict()["steps"]["estimators"].view(2, 3, 3, 2)[:, :, 1] = own
    learner.learn(from_0_to_1(3), None)
    share = 0.5 if rule == "Double" else 1
    assert (learner.network.network.table[:, 0] / share).tolist() == [[1, 0], [2, 0], [3, 0]]


def test_illegal_actions_are_never_taken_or_backed_up():
    moves = {0: {0: [(1, 1, -1)], 1: [(1, None, -9)]}, 1: {1: [(1, None, -2)]}}
    loop = loop_of(on_mdp(moves, total_steps=600, lr=1.0, lr_schedule=1))
    loop.run()
    assert learnt_q(loop, 2)[0] == pytest.approx(np.array([[-1 - 0.7 * 2, -9], [0, -2]]))


class Trace(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.calls.append((function.overloadpacket.__name__, getattr(result, "shape", None)))
        return result


def test_every_update_runs_the_same_shapes_and_never_asks_the_host():
    config = on_mdp(target=part("targets.Double"), total_steps=128, seeds=2)
    loop = loop_of(config.changed(learner=config.learner | {"visit_power": 0.5}))
    loop.run()
    traces = [Trace(), Trace()]
    for trace in traces:
        with trace:
            loop.learner.update()
    assert traces[0].calls == traces[1].calls
    names = {name for name, _ in traces[0].calls}
    assert "index_copy_" in names
    assert not names & {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "index"}
