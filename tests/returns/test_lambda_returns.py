import numpy as np
import pytest
import torch

from dqn.returns.lambda_returns import lambda_returns
from dqn.values import Atoms


def column(*numbers):
    return torch.tensor(numbers, dtype=torch.float32).unsqueeze(1)


def scalar_returns(reward, discount, value, trace):
    """Each argument is [T, B], and so is the result."""
    reward, discount, value = (x.T.flatten() for x in (reward, discount, value))
    one_step = Atoms((reward + discount * value).unsqueeze(-1))
    return lambda_returns(one_step, reward, discount, trace.T).mean().view_as(trace.T).T


@pytest.mark.parametrize(
    ("discount", "trace", "expected"),
    [
        # G₂ = 4 + 16/2, G₁ = 2 + (4 + 12)/4, G₀ = 1 + (8 + 6)/4
        ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5), [4.5, 6, 12]),
        ((0.5, 0.5, 0.5), (0, 0, 0), [5, 4, 12]),  # one-step targets
        ((0.5, 0.5, 0.5), (1, 1, 1), [5, 8, 12]),  # the whole rollout
        ((0.5, 0.5, 0.5), (0.5, 0, 0.5), [4, 4, 12]),  # a time limit after the second step
        ((0.5, 0, 0.5), (0.5, 0, 0.5), [3.5, 2, 12]),  # a termination there
    ],
)
def test_returns_match_hand_worked_values(discount, trace, expected):
    returns = scalar_returns(column(1, 2, 4), column(*discount), column(8, 4, 16), column(*trace))
    assert returns.flatten().tolist() == expected


def n_step_returns(reward, discount, value, stops, start, lambda_):
    """Each n-step return from `start`, with the weight that the λ-return gives it."""
    total, reach = 0.0, 1.0
    for tick in range(start, len(reward)):
        total, reach = total + reach * reward[tick], reach * discount[tick]
        final = stops[tick] or tick == len(reward) - 1
        yield total + reach * value[tick], lambda_ ** (tick - start) * (1 if final else 1 - lambda_)
        if final:
            return


@pytest.mark.parametrize("seed", range(10))
def test_returns_are_the_weighted_mean_of_n_step_returns(seed):
    rng = np.random.default_rng(seed)
    shape, lambda_ = (rng.integers(1, 20), 3), rng.random()
    reward, value = rng.normal(size=(2, *shape))
    terminal, truncated = rng.random((2, *shape)) < 0.15
    discount, stops = 0.9 * ~terminal, terminal | truncated
    returns = scalar_returns(*map(torch.tensor, (reward, discount, value, lambda_ * ~stops)))
    for tick, env in np.ndindex(shape):
        lane = (part[:, env] for part in (reward, discount, value, stops))
        expected = sum(g * weight for g, weight in n_step_returns(*lane, tick, lambda_))
        assert returns[tick, env].item() == pytest.approx(expected)


def test_a_distribution_is_carried_back_whole_from_where_the_trace_stops():
    values = torch.tensor([[10.0, 20], [2, 6], [30, 40]])
    weights = torch.tensor([[0.5, 0.5], [0.25, 0.75], [1.0, 0]])
    reward, discount, trace = torch.tensor([[1, 2, 4], [0.5, 0.5, 0.5], [1, 0, 1]])
    returns = lambda_returns(Atoms(values, weights), reward, discount, trace[None])
    assert returns.values.tolist() == [[2, 4], [2, 6], [30, 40]]
    assert returns.weights.tolist() == [[0.25, 0.75], [0.25, 0.75], [1, 0]]
