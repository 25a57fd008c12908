import functools

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from harness import settings

from dqn.config.building.build import build_learner
from dqn.config.composing.budget import with_budget
from dqn.envs import Spaces
from dqn.envs.actions import Actions
from dqn.envs.fields import fields_of
from dqn.exploration import Mixed
from dqn.networks import Encoder, QuantileHead, Readout, auto
from dqn.networks.heads.return_scale import GrowingRange, RunningMoments
from dqn.networks.input_scale import InputScale
from dqn.values import ActionValues, Atoms


def atoms(*rows):
    return Atoms(torch.tensor(rows).view(len(rows), -1))


def test_moments_are_those_of_the_targets():
    scale = RunningMoments()
    scale.update(atoms(1.0, 5.0))
    assert (scale.offset.item(), scale.unit.item()) == pytest.approx((3, 2), rel=1e-5)
    assert scale.to_outputs(torch.tensor([7.0])).item() == pytest.approx(2, rel=1e-5)
    scale.update(Atoms(torch.tensor([[4.0, 8.0]]), torch.tensor([[0.25, 0.75]])))
    # The mean is halfway from 3 to 7, and the new squares about it are 0.25 · 1 + 0.75 · 9.
    assert (scale.offset.item(), scale.variance.item()) == pytest.approx((5, (4 + 7) / 2))


@pytest.mark.parametrize("dueling", ["none", "mean", "max"])
@pytest.mark.parametrize("hidden", [0, 4])
def test_a_new_scale_moves_no_value(dueling, hidden):
    readout = functools.partial(Readout, num_actions=3, dueling=dueling, hidden=hidden)
    head, features = QuantileHead(5, readout, 2, scale_values=True), torch.randn(4, 5)
    head.scale.offset.fill_(-3), head.scale.unit.fill_(2)
    with torch.no_grad():
        before = ActionValues(head, head(features)).atoms().values
        head.update_scale(atoms(100.0, 300.0))
        assert head.scale.unit > 50
        after = ActionValues(head, head(features)).atoms().values
    torch.testing.assert_close(after, before, atol=1e-3, rtol=0)


def test_a_range_takes_a_prize_in_at_once_and_a_thin_tail_hardly():
    scale = GrowingRange()
    scale.update(atoms(-4.0, 8.0))
    assert scale.to_returns(torch.tensor([0.0, 1.0])).tolist() == [-5, 10]
    scale.update(Atoms(torch.tensor([[0.0, 18.0]]), torch.tensor([[0.99, 0.01]])))
    assert scale.to_returns(torch.tensor([0.0, 1.0])).tolist() == pytest.approx([-5, 10.1])
    scale.update(atoms(0.0, 1e6))
    assert scale.to_outputs(torch.tensor([1e6])) < 1


def test_an_edge_that_is_given_stays():
    scale = GrowingRange(high=2.0)
    scale.update(atoms(-2.0, 9.0))
    assert scale.to_returns(torch.tensor([0.0, 1.0])).tolist() == [-3, 2]


def test_inputs_are_standardized_by_what_updates_saw_and_by_nothing_else():
    scale = InputScale((3,))
    scale(torch.tensor([[1.0, 5000.0, 0.3], [3.0, 5200.0, 0.3]]))
    probe = torch.tensor([[4.0, 1e9, 77.0]])
    for _ in range(2):
        assert scale.eval()(probe)[0].tolist() == pytest.approx([2, 10, 0], rel=1e-4)


@pytest.mark.parametrize("brightest", [1, 255])
def test_an_image_loses_its_background_and_takes_its_scale_from_the_data(brightest):
    images = torch.full((2, 1, 1, 2), 0.25 * brightest)
    images[0, 0, 0, 0] = brightest
    expected = [2**0.5, 0, -(2**0.5), 0]
    assert InputScale((1, 1, 2))(images).flatten().tolist() == pytest.approx(expected, abs=1e-4)


def spaces_of(box, stack=1):
    return Spaces(tuple(fields_of(box)), Actions.of(Discrete(2)), stack)


@pytest.mark.parametrize(
    ("box", "shape"),
    [
        (Box(-np.inf, np.inf, (10, 8)), (80,)),
        (Box(0, 1, (4, 10, 8)), (320,)),
        (Box(-np.inf, np.inf, (50, 40)), (2000,)),
        (Box(0, 1, (50, 40)), (1, 50, 40)),
        (Box(0, 255, (10, 8), np.uint8), (1, 10, 8)),
        (Box(0, 255, (4, 64, 48, 3), np.uint8), (12, 64, 48)),
        (Box(0, 255, (2, 3, 64, 48), np.uint8), (6, 64, 48)),
    ],
)
def test_tables_are_vectors_and_stacked_colour_frames_are_images(box, shape):
    encoder = Encoder(spaces_of(box))
    assert encoder.shape == shape
    assert encoder((torch.from_numpy(box.sample())[None, None],)).shape == (1, *shape)


def test_stacked_colour_frames_keep_their_pixels_in_place():
    box = Box(0, 255, (2, 8, 9, 3), np.uint8)
    frames = torch.from_numpy(box.sample())
    encoded = Encoder(spaces_of(box), rescale=False)((frames[None, None],))
    assert torch.equal(encoded[0], frames.permute(0, 3, 1, 2).flatten(0, 1).float())


def budget(total_steps, **given):
    keys = dict.fromkeys(("num_envs", "steps_per_update", "warmup_steps"), "auto")
    config = {"total_steps": total_steps, "target_sync": {"period": "auto"}} | keys | given
    config = with_budget(config)
    return *(config[key] for key in keys), config["target_sync"]["period"]


def test_a_short_run_updates_at_every_step_and_what_is_given_stays():
    assert budget(2000) == (1, 1, 100, 50)
    assert budget(2e5) == budget(1e9) == (24, 24, 1000, 192)
    assert budget(2e5, steps_per_update=40, warmup_steps=7) == (24, 40, 7, 320)


def test_mixed_exploration_is_random_for_the_share_epsilon_in_long_and_in_single_steps():
    exploration, q = (
        Mixed(400, epsilon=0.2, longest=20, spell=50),
        torch.eye(1, 1000).expand(400, -1),
    )
    actions = torch.stack([exploration.choose(q, None) for _ in range(400)])[200:]
    random = actions != 0
    assert random.float().mean() == pytest.approx(0.2, abs=0.03)
    held = (actions[1:] == actions[:-1]) & random[1:]
    # Half of the spells hold their actions, of which 9.5 in 10.5 repeat the one before.
    assert held.sum() / random[1:].sum() == pytest.approx(0.45, abs=0.08)


@pytest.mark.parametrize(("height", "width"), [(36, 40), (41, 42), (43, 64), (84, 96), (9, 35)])
def test_the_default_torso_sees_every_row_and_column(height, width):
    arguments = {key: value for key, value in settings().torso.items() if key != "_target_"}
    images = torch.rand(8, 1, height, width, requires_grad=True)
    (auto((1, height, width), **arguments)(images) * torch.randn(8, 1)).square().sum().backward()
    assert images.grad.abs().sum(0).min() > 0


def test_bounds_scale_the_inputs_only_where_the_data_does_not():
    assert settings().encoder["rescale"] is False
    assert settings("scale_inputs=false").encoder["rescale"] is True


@pytest.mark.parametrize(("dtype", "scaled"), [(bool, False), (np.uint8, True)])
def test_flags_are_left_as_they_are(dtype, scaled):
    learner = build_learner(settings(), spaces_of(Box(0, 1, (3,), dtype)), torch.device("cpu"))
    assert (learner.network.network.input_scale is not None) == scaled
