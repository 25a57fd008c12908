import itertools

import numpy as np
import pytest
from scipy import sparse

from dqn.common.errors import UserError
from dqn.mdp import (
    MDP,
    Outcomes,
    epsilon_greedy_q,
    evaluate_iterative,
    evaluate_linear,
    evaluate_monte_carlo,
    evaluate_td,
    linear,
    parse_mdp,
    policy_iteration,
    q_from_values,
    regret,
    value_iteration,
    values_from_q,
)

SOLVERS = [policy_iteration, value_iteration]
END = {"end": True}


def model(**transitions):
    return parse_mdp({"transitions": transitions})


def random_mdp(seed, states=5, actions=3):
    """Some actions are illegal, and every legal one may end the episode."""
    rng = np.random.default_rng(seed)
    rows = [
        (state * actions + action, p, rng.integers(states), rng.normal(), outcome == 0)
        for state in range(states)
        for action in rng.permutation(actions)[: rng.integers(1, actions + 1)]
        for outcome, p in enumerate(rng.dirichlet([3, 3, 3, 3]))
    ]
    names = [str(index) for index in range(states)]
    return MDP(names, names[:actions], Outcomes.from_rows(rows), rng.dirichlet(np.ones(states)))


def naive_values(mdp, probabilities, gamma):
    system, rewards = np.eye(mdp.num_states), np.zeros(mdp.num_states)
    for pair, p, next_state, reward, terminated in zip(*mdp.outcomes, strict=True):
        state, action = divmod(pair, mdp.num_actions)
        rewards[state] += probabilities[state, action] * p * reward
        system[state, next_state] -= gamma * probabilities[state, action] * p * (not terminated)
    return np.linalg.solve(system, rewards)


def deterministic_policies(mdp):
    choices = itertools.product(*map(np.flatnonzero, mdp.legal))
    return [np.eye(mdp.num_actions)[list(actions)] for actions in choices]


@pytest.mark.parametrize(("seed", "gamma"), list(enumerate([0, 0.5, 0.9, 0.99, 1])))
def test_the_four_evaluations_agree(seed, gamma):
    mdp = random_mdp(seed)
    policy = np.random.default_rng(seed).random(mdp.legal.shape) * mdp.legal
    policy /= policy.sum(axis=1, keepdims=True)
    exact = evaluate_linear(mdp, policy, gamma)

    assert exact == pytest.approx(naive_values(mdp, policy, gamma), abs=1e-12)
    assert evaluate_iterative(mdp, policy, gamma) == pytest.approx(exact, abs=1e-9)
    mean, error = evaluate_monte_carlo(mdp, policy, gamma, episodes=10_000)
    assert (np.abs(mean - exact) < 3.5 * error).all()
    assert error.max() < 0.04
    assert evaluate_td(mdp, policy, gamma, sweeps=8000) == pytest.approx(exact, abs=0.08)
    assert values_from_q(mdp, q_from_values(mdp, exact, gamma), policy) == pytest.approx(exact)


def test_standard_error_of_a_fair_coin():
    coin = model(flip=[{"p": 0.5, "reward": 1, **END}, {"p": 0.5, "reward": -1, **END}])
    _, error = evaluate_monte_carlo(coin, [0], 1, episodes=2500)
    assert error == pytest.approx([1 / 50], rel=0.01)


@pytest.mark.parametrize("solve", SOLVERS)
@pytest.mark.parametrize(("seed", "gamma"), list(enumerate([0, 0.5, 0.9, 0.99, 1, 1])))
def test_solvers_and_regret_match_a_search_of_every_policy(solve, seed, gamma):
    mdp = random_mdp(seed)
    policies = deterministic_policies(mdp)
    values = [naive_values(mdp, policy, gamma) for policy in policies]
    best = np.max(values, axis=0)
    solution = solve(mdp, gamma)

    assert solution.values == pytest.approx(best, abs=1e-8)
    assert (solution.advantage.max(axis=1) == 0).all()
    assert (np.isfinite(solution.q) == mdp.legal).all()
    assert regret(mdp, solution.policy, solution) == 0
    assert regret(mdp, policies[-1].argmax(axis=1), solution) == pytest.approx(
        mdp.start @ (best - values[-1]), abs=1e-8
    )


@pytest.mark.parametrize(("seed", "epsilon"), list(enumerate([0, 0.1, 0.5, 1])))
def test_epsilon_greedy_q_matches_a_search_of_every_policy(seed, epsilon):
    mdp = random_mdp(seed)
    uniform = mdp.legal / mdp.legal.sum(axis=1, keepdims=True)
    soft = [(1 - epsilon) * policy + epsilon * uniform for policy in deterministic_policies(mdp)]
    best = np.max([naive_values(mdp, policy, 0.9) for policy in soft], axis=0)
    assert epsilon_greedy_q(mdp, 0.9, epsilon) == pytest.approx(q_from_values(mdp, best, 0.9))


def test_exploration_makes_the_safe_way_better():
    mdp = model(
        fork={"safe": {"reward": 1, **END}, "risky": {"to": "edge"}},
        edge={"safe": {"reward": 2, **END}, "risky": {"reward": -18, **END}},
    )
    assert policy_iteration(mdp, 1).q[0] == pytest.approx([1, 2])
    assert epsilon_greedy_q(mdp, 1, 0.2)[0] == pytest.approx([1, 0.9 * 2 - 0.1 * 18])


@pytest.mark.parametrize("solve", SOLVERS)
def test_undiscounted_policy_ends_although_waiting_ties(solve):
    solution = solve(model(a={"wait": {"to": "a"}, "go": {"reward": 1, **END}}), 1)
    assert solution.q.tolist() == [[1, 1]]
    assert solution.policy.tolist() == [1]


@pytest.mark.parametrize("solve", SOLVERS)
@pytest.mark.parametrize(
    ("trap", "message"),
    [
        ({"stay": {"to": "trap"}}, "no ending can be reached from state 'trap'"),
        ({"stay": {"to": "trap", "reward": 1}, "go": END}, "'trap' is infinite"),
        ({"stay": {"to": "a", "reward": 2}, "go": END}, "'trap' is infinite"),
        ({"stay": {"to": "trap"}, "go": {"reward": -1, **END}}, "'a' it is best never to end"),
    ],
)
def test_undiscounted_models_without_an_answer_name_a_state(solve, trap, message):
    with pytest.raises(UserError, match=message):
        solve(model(a={"go": {"to": "trap", "reward": -1}}, trap=trap), 1)


def test_free_steps_towards_a_costly_ending_are_not_stalling():
    mdp = model(
        a={"to": "b"}, b=[{"to": "a", "p": 0.5}, {"to": "c", "p": 0.5}], c=END | {"reward": -1}
    )
    assert policy_iteration(mdp, 1).values == pytest.approx([-1, -1, -1])


def test_undiscounted_regret_of_policies_that_never_end():
    choices = {"go": {"reward": 5, **END}, "wait": {"to": "b"}, "pace": {"to": "b", "reward": -1}}
    mdp = model(a={"go": {"to": "b", "reward": 2}, "wait": END}, b=choices)
    optimal = policy_iteration(mdp, 1)
    assert regret(mdp, [0, 1], optimal) == 5
    assert regret(mdp, [0, 2], optimal) == np.inf
    assert regret(mdp, [1, 2], optimal) == 7  # The costly loop is never entered.


def test_an_ending_too_rare_for_floating_point():
    rare = [{"to": "a", "reward": -1}, {"p": 1e-30, **END}]
    mdp = model(a={"go": END, "dawdle": rare})
    assert regret(mdp, [1], policy_iteration(mdp, 1)) > 1e11
    with pytest.raises(UserError, match="last too long"):
        evaluate_linear(mdp, [1], 1)


@pytest.mark.parametrize(
    "evaluate", [evaluate_linear, evaluate_iterative, evaluate_monte_carlo, evaluate_td]
)
@pytest.mark.parametrize(
    ("policy", "message"),
    [([0, 0], "never ends from state 'b'"), ([1, 1], "actions of state 'a'"), ([0], "shape")],
)
def test_bad_policies_are_refused(evaluate, policy, message):
    mdp = model(a={"stay": {"to": "b"}}, b={"stay": {"to": "b"}, "go": END})
    with pytest.raises(UserError, match=message):
        evaluate(mdp, policy, 1)


def chain(successors, probabilities):
    size, width = successors.shape
    entries = (
        np.tile(probabilities, size),
        (np.repeat(np.arange(size), width), successors.ravel()),
    )
    return sparse.csr_array(entries, shape=(size, size))


@pytest.mark.parametrize("probabilities", [[1.0], [0.5, 0.3, 0.2], [0.999, 0.001]])
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_large_linear_solves_recover_known_values(probabilities, scale):
    rng = np.random.default_rng(0)
    successors = rng.integers(3000, size=(3000, len(probabilities)))
    successors[:, 0] = np.roll(np.arange(3000), 1)
    transitions, values = chain(successors, probabilities), rng.normal(size=3000)
    rewards = scale * (values - 0.999 * transitions @ values)
    assert linear.solve_values(transitions, rewards, 0.999) / scale == pytest.approx(
        values, abs=1e-8
    )


def test_grids_are_factored_and_random_graphs_are_not():
    states = np.arange(10_000)
    grid_with_hub = np.stack([states + 1, states + 100, 0 * states], axis=1).clip(max=9999)
    scattered = np.random.default_rng(0).integers(10_000, size=(10_000, 3))
    assert linear._factors_sparsely(chain(grid_with_hub, [0.4, 0.4, 0.2]))
    assert not linear._factors_sparsely(chain(scattered, [0.4, 0.4, 0.2]))
