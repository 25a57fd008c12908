import re

import gymnasium
import numpy as np
import pytest
from awkward_envs import Dials, Jobs
from sample_envs import Walk, assert_same, play

from dqn.common.errors import UserError
from dqn.envs import Envs, GymEnv


def history(spec, ticks=30):
    envs = Envs(spec, 2)
    steps = play(envs, envs.reset(), ticks)
    envs.close()
    return steps


@pytest.mark.parametrize(
    ("places", "options", "named"),
    [
        (["method"], {}, "action_masks()"),
        (["method"], {"wrappers": [gymnasium.Wrapper], "max_episode_steps": 9}, "action_masks()"),
        (["observation"], {}, 'observation["action_mask"]'),
        (["method", "observation", "info"], {}, 'info["action_mask"]'),
    ],
)
def test_a_mask_works_the_same_wherever_it_is(places, options, named):
    spec = GymEnv(Jobs, {"places": places}, **options)
    steps, control = history(spec), history(GymEnv(Jobs, {"places": ["info"]}))
    np.testing.assert_equal([step.mask for step in steps], [step.mask for step in control])
    assert [step.mask[0].sum() for step in steps[:5]] == [3, 2, 1, 4, 4]
    assert min(step.reward.min() for step in steps) == 0
    assert spec.notes == [f"Action masks come from {named}."]


def test_a_method_gives_masks_in_workers_and_at_a_time_limit():
    steps = history(GymEnv(Jobs, max_episode_steps=2, workers=1))
    assert steps[1].truncated.all() and steps[1].mask.sum(1).tolist() == [2, 2]
    assert_same(steps, history(GymEnv(Jobs, max_episode_steps=2, workers=0)))


def test_masks_that_disagree_need_a_choice():
    class Torn(Jobs):
        def legal(self):
            return np.arange(4) == self.free.argmax()

    both = {"places": ["info", "method"]}
    with pytest.raises(UserError, match=r"env\.mask_source=info or env\.mask_source=method"):
        GymEnv(Torn, both).make(1)
    for source, allowed in (("info", 4), ("method", 1)):
        assert Envs(GymEnv(Torn, both, mask_source=source), 1).reset().mask.sum() == allowed
    with pytest.raises(UserError, match=re.escape('needs observation["action_mask"]')):
        GymEnv(Torn, both, mask_source="observation").make(1)


@pytest.mark.parametrize(
    ("sizes", "form", "layout"),
    [
        ((2, 3), "joined", "auto"),
        ((2, 3), "combinations", "auto"),
        ((3, 3), "inside", "auto"),
        ((2, 2), "parts", "auto"),
        ((2, 2), "tuple", "auto"),
        ((2, 2), "joined", "joined"),
        ((2, 2), "combinations", "combinations"),
    ],
)
def test_every_form_of_mask_for_several_dimensions_is_understood(sizes, form, layout):
    steps = history(GymEnv(Dials, {"sizes": sizes, "form": form}, mask_layout=layout))
    assert not any(step.reward.any() for step in steps)
    assert {n for step in steps for n in step.mask.sum(1)} == {(sizes[0] - 1) * (sizes[1] - 1)}


@pytest.mark.parametrize("form", ["joined", "combinations", "inside"])
def test_a_mask_with_two_readings_says_how_to_choose(form):
    with pytest.raises(UserError, match=r"mask_layout=joined.*mask_layout=combinations"):
        GymEnv(Dials, {"form": form}).make(1)


def test_masks_can_be_turned_off_and_their_absence_is_said():
    for places in (["method"], ["observation"]):
        assert not GymEnv(Jobs, {"places": places}, action_mask=False).make(1).spaces.masked
    assert "no mask came" in GymEnv(Walk, action_mask=True).notes[0]
    assert GymEnv(Walk).notes == []
