"""The default agent, with only `total_steps` lowered, finds the best policy behind each space."""

import numpy as np
import pytest
from goal_envs import STATES, VIEWS, Gears, gear
from harness import settings

import dqn
from dqn.api.running.launch import start


def learnt(folder, steps, **env):
    config = settings("env=gym", "env.id=goal_envs:Row")
    [summary] = start(config.changed(run_dir=str(folder), total_steps=steps, env=config.env | env))
    return dqn.load(folder), summary["eval_return_mean"]


@pytest.mark.slow
@pytest.mark.parametrize("view", VIEWS)
def test_each_observation_space_is_learnt(view, tmp_path):
    policy, _ = learnt(tmp_path, 5000, kwargs={"view": view})
    space, show = VIEWS[view]
    for at, goal in STATES:
        assert policy.act(show(at, goal)) == np.sign(goal - at)
    assert policy.q_values(space.sample()).shape == (3,)


@pytest.mark.slow
def test_multi_discrete_actions_are_learnt(tmp_path):
    policy, _ = learnt(tmp_path, 6000, id="goal_envs:Gears")
    for at, goal in STATES:
        action = policy.act([at, goal])
        assert Gears.action_space.contains(action)
        assert action.tolist() == [np.sign(goal - at), gear(at)]


@pytest.mark.slow
def test_stacked_frames_reveal_what_one_frame_hides(tmp_path):
    policy, score = learnt(tmp_path / "stacked", 3000, id="goal_envs:Cue", frame_stack=3)
    for sign, right in ((-1, 0), (1, 1)):
        policy.reset()
        assert [policy.act([seen]) for seen in (sign, 0, 0)][-1] == right
    assert score == 1 > learnt(tmp_path / "single", 3000, id="goal_envs:Cue")[1]
