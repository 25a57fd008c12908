import gymnasium
import numpy as np
import pytest
from harness import loop_of, settings
from scipy.special import logsumexp
from small_mdps import learnt_q, on_mdp, part, swept_q

from dqn.envs import GymEnv

BETA = {"start": 0.5, "end": 1.0}
REPLAYS = {
    "none": part("replay.Recent"),
    "uniform": part("replay.Uniform", capacity=10_000),
    "prioritized": part("replay.Prioritized", capacity=10_000, beta=BETA),
    "rank": part("replay.Rank", capacity=10_000, beta=BETA, refresh=0.2),
}
QUICK = {
    "total_steps": 12_800,
    "num_envs": 128,
    "steps_per_update": 128,
    "batch_size": 256,
    "warmup_steps": 0,
    "target_sync": part("target_sync.PeriodicCopy", period=256),
}


def share_of_range(config, reference):
    loop = loop_of(config, cpu_graphs=True)
    loop.run()
    return np.abs(learnt_q(loop) - reference).max() / np.ptp(reference)


@pytest.mark.parametrize(
    ("rule", "replay", "power"),
    [
        ("Online", "none", 0),
        ("Online", "none", 0.6),
        ("Network", "uniform", 0),
        ("Double", "none", 0),
        ("Double", "prioritized", 0),
        ("Online", "rank", 0),
    ],
)
def test_a_table_converges_to_the_optimal_values(rule, replay, power):
    config = on_mdp(
        target=part(f"targets.{rule}"),
        replay=REPLAYS[replay],
        lr=1.0 if power else 0.05,
        **QUICK,
    )
    config = config.changed(learner=config.learner | {"visit_power": power})
    assert share_of_range(config, swept_q()) < 0.035


@pytest.mark.parametrize(("rule", "n_step"), [("Sarsa", 1), ("Sarsa", 3), ("ExpectedSarsa", 1)])
def test_sarsa_converges_to_its_own_fixed_point(rule, n_step):
    own = swept_q(epsilon=0.5)
    assert np.abs(own - swept_q()).max() > 0.15 * np.ptp(own)
    config = on_mdp(target=part(f"targets.{rule}"), n_step=n_step, lr=0.02, **QUICK)
    assert share_of_range(config, own) < 0.04


def deep(rule, replay):
    budget = QUICK | {"total_steps": 19_200, "lr": 0.02}
    return on_mdp(learner="deep", target=part(rule), replay=REPLAYS[replay], **budget)


@pytest.mark.slow
@pytest.mark.parametrize("replay", REPLAYS)
@pytest.mark.parametrize("rule", ["Online", "Network", "Double"])
def test_a_network_comes_within_five_percent_of_the_range(rule, replay):
    assert share_of_range(deep(f"targets.{rule}", replay), swept_q()) < 0.05


def test_a_network_under_sarsa_finds_sarsas_fixed_point():
    assert share_of_range(deep("targets.Sarsa", "none"), swept_q(epsilon=0.5)) < 0.05


def munchausen_q(tau, alpha):
    """Its fixed point: soft values at the temperature (1 − α)τ, with the action gaps widened."""
    cooler = (1 - alpha) * tau
    soft = swept_q(value=lambda q: cooler * logsumexp(q / cooler, 1))
    value = cooler * logsumexp(soft / cooler, 1, keepdims=True)
    return value + (soft - value) / (1 - alpha)


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule", ["online", "network", "double", "sarsa", "expected_sarsa", "munchausen"]
)
@pytest.mark.parametrize("head", ["scalar", "logistic", "categorical", "quantile", "implicit"])
def test_every_head_under_every_rule_finds_the_known_values(head, rule):
    on_policy = "sarsa" in rule
    config = deep("targets.Online", "none" if on_policy else "uniform").changed(
        head=settings(f"head={head}").head,
        target=settings(f"target={rule}").target,
    )
    reference = swept_q(epsilon=0.5 * on_policy)
    if rule == "munchausen":
        # Its temperature is in the head's units, so only fixed units give a known point.
        edges = {"low": -18, "high": 14} if "low" in config.head else {}
        target = config.target | {"tau": 2.0, "alpha": 0.5, "floor": -100}
        config = config.changed(
            scale_values=False, head=config.head | edges, target=target, lr=0.04
        )
        reference = munchausen_q(2.0, 0.5)
    assert share_of_range(config, reference) < 0.06


COEFFICIENTS = np.array([[1.5, -1.0, 0.5], [-0.5, 2.0, -1.0]])  # per action: two slopes, intercept


class LogisticBandit(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw(), {}

    def step(self, action):
        logit = COEFFICIENTS[action] @ (*self.x, 1)
        reward = float(self.np_random.logistic() < logit)
        return self._draw(), reward, False, False, {}

    def _draw(self):
        self.x = self.np_random.standard_normal(2, np.float32)
        return self.x


def test_the_logistic_head_on_a_linear_torso_is_logistic_regression():
    config = settings(
        "torso=linear", "head=logistic", "head.low=0", "head.high=1", "scale_inputs=false"
    ).changed(
        **QUICK | {"total_steps": 20_000, "batch_size": 2048},
        exploration=part("exploration.EpsilonGreedy", epsilon=1),
        gamma=0,
        n_step=1,
        lr=0.15,
        dueling="none",
    )
    loop = loop_of(config, GymEnv(LogisticBandit, workers=0))
    loop.run()
    weight, bias = loop.learner.network.weights(0).values()
    # 10,000 draws per action give standard errors of 0.03 to 0.05.
    assert np.column_stack([weight, bias]) == pytest.approx(COEFFICIENTS, abs=0.13)
