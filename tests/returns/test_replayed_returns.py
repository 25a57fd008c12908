"""`returns=lambda` and `returns=retrace` against recursions over a plain list of steps."""

import types

import numpy as np
import pytest
import torch
from scipy.special import logsumexp, softmax
from scripted import number_spaces, tick

from dqn.exploration import EpsilonGreedy
from dqn.replay import Needs, Reader, Ring
from dqn.returns import Lambda, Retrace
from dqn.schedules import Clock
from dqn.targets import Double, Estimates, ExpectedSarsa, Munchausen, Network, Sarsa
from dqn.values import ActionValues, Atoms

GAMMA, LAMBDA, EPSILON, TAU, ALPHA, TICKS, N = 0.9, 0.7, 0.4, 0.5, 0.6, 90, 4
ONLINE, TARGET = np.random.default_rng(0).normal(size=(2, TICKS, 2))
QUANTILES = types.SimpleNamespace(atoms=Atoms, expected=lambda outputs: outputs.mean(-1))
RULES = {
    "network": Network(),
    "double": Double(),
    "sarsa": Sarsa(),
    "expected_sarsa": ExpectedSarsa(),
    "munchausen": Munchausen(TAU, ALPHA, floor=-100),
}


def played():
    """A game with turns, masks, terminations and time limits. Tick t shows the number t."""
    rng, steps = np.random.default_rng(1), []
    for _ in range(TICKS):
        first = not steps or steps[-1].last
        last = not first and rng.random() < 0.2
        legal = np.arange(2) != rng.integers(8)
        step = types.SimpleNamespace(first=first, last=last, legal=legal, reward=rng.normal())
        step.discount = 0.0 if last and rng.random() < 0.5 else rng.choice([1.0, -1.0])
        step.action, step.chance = rng.choice(np.flatnonzero(legal)), rng.uniform(0.05, 1)
        step.explored = rng.random() < 0.2
        steps.append(step)
    return steps


STEPS = played()


def stored(n_step=N, cut_returns=False, chances=True):
    """The batch of all rows that a ring holds once it has wrapped, and their ticks."""
    ring, live = Ring(number_spaces(masked=True), 50, envs=1, lookahead=N), set()
    for time, step in enumerate(STEPS):
        timestep = tick(time, step.reward, last=step.last, first=step.first)._replace(
            discount=torch.tensor([step.discount]).float(), mask=torch.tensor(step.legal)[None]
        )
        columns = {"explored": torch.tensor([step.explored])}
        if chances:
            columns["extras.log_chance"] = torch.tensor([step.chance]).log()
        new, expired = ring.add(timestep, torch.tensor([step.action]), **columns)
        live = live - set(expired.rows[expired.valid].tolist()) | set(new.rows[new.valid].tolist())
    reader = Reader(n_step, GAMMA, cut_returns)
    reader.plan(Needs(return_in_window=True))
    reader.attach(ring)
    reader.n_step.advance(Clock(10, 10))
    reader.follow_schedules()
    assert ring.length - 1 in live or ring.length - 2 in live
    batch = reader.read(torch.tensor(sorted(live))).map_obs(lambda x: x[0].flatten().long())
    return batch, batch.obs.tolist()


def estimates_for(rule, spread=(0.0,)):
    def values_of(table):
        outputs = torch.tensor(table).float().unsqueeze(-1) + torch.tensor(spread)
        return lambda obs: ActionValues(QUANTILES, outputs[obs])

    online = values_of(ONLINE)
    target = values_of(TARGET) if rule.uses_target_network else online
    return Estimates(online, target, EpsilonGreedy(EPSILON))


def policy_at(rule, time):
    """π, Q and V of one state."""
    step, q = STEPS[time], (ONLINE if "sarsa" in rule else TARGET)[time]
    chooser = np.where(step.legal, ONLINE[time] if rule == "double" else q, -np.inf)
    policy = np.eye(2)[step.action if rule == "sarsa" else chooser.argmax()]
    if rule == "expected_sarsa":
        policy = (1 - EPSILON) * policy + EPSILON * step.legal / step.legal.sum()
    if rule == "munchausen":
        policy = softmax(chooser / TAU)
        return (
            policy,
            q,
            sum(p * (x - TAU * np.log(p)) for p, x in zip(policy, q, strict=True) if p),
        )
    return policy, q, policy @ q


def naive(kind, rule, time, steps=N, cut_returns=False, chances=True):
    step, then = STEPS[time], STEPS[time + 1]
    reward, discount = then.reward, GAMMA * then.discount
    if rule == "munchausen":
        reward += ALPHA * TAU * np.log(policy_at(rule, time)[0][step.action])
    policy, q, value = policy_at(rule, time + 1)
    if then.last or steps == 1 or (cut_returns and then.explored):
        return reward + discount * value
    later = naive(kind, rule, time + 1, steps - 1, cut_returns, chances)
    if kind is Lambda:
        if rule == "munchausen":
            later -= TAU * np.log(policy[then.action])
        return reward + discount * ((1 - LAMBDA) * value + LAMBDA * later)
    trace = LAMBDA * min(1, policy[then.action] / (then.chance if chances else 1))
    return reward + discount * (value + trace * (later - q[then.action]))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("kind", [Lambda, Retrace])
@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ({}, {}),
        ({"cut_returns": True}, {"cut_returns": True}),
        ({"chances": False}, {"chances": False}),
        ({"n_step": {"start": N, "end": 2}}, {"steps": 2}),
    ],
)
def test_returns_match_their_recursion(kind, rule, options, reference):
    batch, times = stored(**options)
    target = kind(LAMBDA)(batch, RULES[rule], estimates_for(RULES[rule]))
    expected = [naive(kind, rule, time, **reference) for time in times]
    np.testing.assert_allclose(target.values.squeeze(1), expected, atol=1e-5)


@pytest.mark.parametrize("kind", [Lambda, Retrace])
def test_munchausens_exact_values_are_their_own_targets_whatever_was_played(kind):
    """The ticks are the states of an MDP in which both actions lead on, and one earns 1 less."""
    soft, exact = np.zeros(TICKS), np.zeros((TICKS, 2))
    for time in reversed(range(TICKS - 1)):
        step, then = STEPS[time], STEPS[time + 1]
        q = then.reward + GAMMA * then.discount * soft[time + 1] + (np.arange(2) != step.action)
        # The rule's fixed point is that of soft Q-learning at this temperature, plus the bonus.
        cooler = (1 - ALPHA) * TAU
        soft[time] = cooler * logsumexp(q[step.legal] / cooler)
        exact[time] = q + ALPHA * TAU * (q - soft[time]) / cooler
    values = torch.tensor(exact).float().unsqueeze(-1)
    estimates = Estimates(*[lambda obs: ActionValues(QUANTILES, values[obs])] * 2, None)
    batch, times = stored()
    target = kind(LAMBDA)(batch, RULES["munchausen"], estimates).mean()
    expected = [exact[time, STEPS[time].action] for time in times]
    early = np.array(times) < TICKS - 1 - N  # The last tick has no values.
    assert target.numpy()[early] == pytest.approx(np.array(expected)[early], abs=1e-4)


def test_the_stored_steps_hold_every_kind_of_ending_and_wrap():
    _, times = stored()
    assert times != sorted(times)
    endings = {(STEPS[time + 1].last, STEPS[time + 1].discount) for time in times}
    assert endings >= {(True, 0), (True, 1), (False, 1), (False, -1)}


@pytest.mark.parametrize(("kind", "rule"), [(Lambda, "double"), (Retrace, "munchausen")])
def test_the_return_of_a_distribution_has_the_same_mean_on_average(kind, rule):
    torch.manual_seed(0)
    (batch, times), estimates = stored(), estimates_for(RULES[rule], spread=(-1.0, 1.0))
    draws = torch.stack([kind(LAMBDA)(batch, RULES[rule], estimates).mean() for _ in range(400)])
    expected = torch.tensor([naive(kind, rule, time) for time in times])
    assert draws.std(0).max() > 0.5
    assert ((draws.mean(0) - expected).abs() <= 4 * draws.std(0) / 400**0.5 + 1e-5).all()


@pytest.mark.parametrize("kind", [Lambda, Retrace])
@pytest.mark.parametrize(("rule", "passes"), [("double", 2), ("munchausen", 2), ("sarsa", 1)])
def test_no_network_sees_the_same_observations_twice(kind, rule, passes):
    estimates, calls = estimates_for(RULES[rule]), []

    def counted(values_of):
        return lambda obs: calls.append(obs) or values_of(obs)

    online = counted(estimates.online)
    target = counted(estimates.target) if RULES[rule].uses_target_network else online
    kind()(stored()[0], RULES[rule], estimates._replace(online=online, target=target))
    assert len(calls) == passes
