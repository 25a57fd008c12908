import math
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from harness import SUPPORT, loop_of
from small_mdps import on_mdp, part, q_function, swept_q
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dqn.api.running.launch import start
from dqn.envs import GymEnv
from dqn.mdp import MDPEnv, load_mdp, policy_iteration, require_model
from dqn.training.evaluation.truth import truth_gauges

# With γ = 1/2: Q*(0) = [2, 1], and Q*(1) = [4, −2]. State 2 cannot be reached.
FORK = {
    0: {0: [(1, 1, 0)], 1: [(1, None, 1)]},
    1: {0: [(1, None, 4)], 1: [(0.5, None, -5), (0.5, None, 1)]},
    2: {0: [(1, None, 50)]},
}


def measured(config, table=None, spec=None):
    """The figures for an agent that holds `table`, and what was said."""
    loop, said = loop_of(config.changed(num_envs=1), spec), []
    if table is not None:
        loop.learner.network.network.table.copy_(torch.as_tensor(table))
    gauges = truth_gauges(loop, config.gamma, config.clip_rewards, said.append)
    figures = {tag: row for gauge in gauges for tag, row in gauge(q_function(loop)).items()}
    return {tag.removeprefix("truth/"): row for tag, row in figures.items()}, said


def test_errors_and_regret_are_exact_for_each_seed():
    tables = [[[2, 1], [4, -2], [9, 9]], [[2, 3], [0, -2], [9, 9]]]
    figures, said = measured(on_mdp(FORK, gamma=0.5, seeds=2), tables)
    assert not said
    assert figures == {
        "regret": [0, 1],
        "error_rms": [0, pytest.approx(math.sqrt((4 + 16) / 4))],
        "error_max": [0, 4],
        "overestimation": [0, (1 - 4) / 2],
        "overestimation_at_start": [0, 1],
    }


def test_values_are_judged_in_clipped_rewards_and_regret_in_real_ones():
    figures, _ = measured(on_mdp(FORK, gamma=0.5, clip_rewards=True), [[0.5, 1], [1, 0], [0, 0]])
    assert (figures["error_max"], figures["regret"]) == ([0], [1])


def test_illegal_actions_take_no_part():
    moves = {0: {0: [(1, 1, 0)], 1: [(1, None, -9)]}, 1: {1: [(1, None, -2)]}}
    figures, _ = measured(on_mdp(moves, gamma=0.5), [[-1, -9], [100, -2]])
    assert all(row == [0] for row in figures.values()) and len(figures) == 5


@pytest.mark.parametrize("masked", [True, False])
def test_taxi_is_judged_on_the_actions_that_the_agent_may_take(masked):
    table = policy_iteration(require_model(gymnasium.make("Taxi-v4"), masked=False), 0.7).q
    table[:, 4][table[:, 4] < -9] += 3  # futile pick-ups
    figures, _ = measured(on_mdp(), table, GymEnv("Taxi-v4", action_mask=masked, workers=0))
    assert figures["error_max"] == [pytest.approx(0 if masked else 3, abs=1e-5)]


def test_sarsa_is_judged_at_the_epsilon_of_the_moment():
    config = on_mdp(epsilon={"start": 1, "end": 0}, target=part("targets.Sarsa"), num_envs=1)
    loop = loop_of(config)
    loop.learner.network.network.table.copy_(torch.tensor(swept_q(epsilon=0.25)))
    (gauge,) = truth_gauges(loop, config.gamma, False)
    assert gauge(q_function(loop))["truth/error_max"][0] > 1
    loop.clock.steps = config.total_steps * 3 // 4
    assert gauge(q_function(loop))["truth/error_max"][0] < 1e-5


@pytest.mark.parametrize(
    "changes",
    [
        {"target": part("targets.Munchausen")},
        {"target": part("targets.Sarsa"), "exploration": part("exploration.Boltzmann")},
    ],
)
def test_an_agent_with_no_known_fixed_point_gets_only_regret(changes):
    figures, said = measured(on_mdp(**changes), swept_q())
    assert figures == {"regret": [0]} and len(said) == 1


def test_a_policy_over_stacked_frames_is_judged_with_its_history(tmp_path):
    (tmp_path / "loop.yaml").write_text(
        "transitions: {a: {stay: {to: b}, go: {to: b}},"
        " b: {stay: {to: b}, go: {end: true, reward: 8}}}"
    )
    spec = GymEnv(lambda: MDPEnv(load_mdp(tmp_path / "loop.yaml")), frame_stack=2, workers=0)
    # Rows aa, ab, ba, bb. Having just come to b it waits, and after that it goes.
    figures, _ = measured(on_mdp(gamma=0.5), [[4, 4], [9, 8], [77, 77], [4, 8]], spec)
    assert (figures["regret"], figures["error_max"]) == ([4 - 2], [9 - 4])


def test_without_discount_an_endless_costly_policy_has_infinite_regret():
    moves = {0: {0: [(1, 0, -1)], 1: [(1, None, -3)]}}
    figures, _ = measured(on_mdp(moves, gamma=1, seeds=2), [[[0, -3]], [[-4, -3]]])
    assert (figures["regret"], figures["error_max"]) == ([math.inf, 0], [4, 0])


class SecretlyMasked(gymnasium.envs.toy_text.FrozenLakeEnv):
    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": np.array([1, 1, 1, 0])}


@pytest.mark.parametrize(
    ("moves", "spec", "reason"),
    [
        ({0: {0: [(1, 0, 1)]}}, None, "gamma = 1 needs episodes that end"),
        (FORK, GymEnv("FrozenLake-v1", wrappers=[gymnasium.Wrapper]), "wrapper"),
        (FORK, GymEnv(SecretlyMasked), "masks actions"),
    ],
)
def test_a_model_that_gives_no_right_figure_is_skipped_with_one_line(moves, spec, reason):
    figures, (line,) = measured(on_mdp(moves, gamma=1), spec=spec)
    assert not figures and reason in line


def test_a_deep_run_logs_the_truth_by_default(tmp_path):
    start(on_mdp(learner="deep", total_steps=64, run_dir=str(tmp_path)))
    loop = loop_of(on_mdp(learner="deep"))  # The warm-up has left the weights as they began.
    q = q_function(loop)((torch.arange(3).unsqueeze(1),)).detach().numpy()
    (point,) = EventAccumulator(str(tmp_path)).Reload().Scalars("truth/error_max")
    assert point.value == pytest.approx(np.abs(q - swept_q()).max(), rel=1e-5)


@pytest.mark.slow
def test_an_env_with_no_model_is_silent_and_needs_no_scipy():
    code = (
        "import sys; from harness import *;"
        "from dqn.training.evaluation.truth import truth_gauges;"
        "loop = loop_of(settings('env=blackjack', 'num_envs=1'));"
        "print(truth_gauges(loop, 1, False), 'scipy' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=SUPPORT, capture_output=True, text=True)
    assert done.stdout == "[] False\n", done.stderr
