import pytest
import torch
from harness import loop_of, settings
from torch.nn import functional
from torch.testing import assert_close

from dqn.common.errors import UserError
from dqn.networks import PatchResNet
from dqn.training import precision


def test_it_computes_what_its_description_says():
    torso = PatchResNet((3, 12, 10), patch=2, stages=[(4, 0), (5, 1)], hidden=(), layer_norm=False)
    first, second, third, fourth = zip(*[iter(torso.parameters())] * 2, strict=True)
    images = torch.randn(2, 3, 12, 10)

    def pooled(maps):
        return functional.max_pool2d(maps, 2, ceil_mode=True)

    maps = pooled(functional.conv2d(images, *first, stride=2)).relu()
    maps = pooled(functional.conv2d(maps, *second, padding=1))
    inner = functional.conv2d(maps.relu(), *third, padding=1).relu()
    maps = (maps + functional.conv2d(inner, *fourth, padding=1)).relu()
    assert first[0].shape == (4, 3, 4, 4)
    assert torso.map_shape == (2, 1, 5)
    assert_close(torso(images), maps.permute(0, 2, 3, 1).flatten(1))


@pytest.mark.parametrize("shape", [(1, 8, 8), (2, 21, 30), (4, 42, 42)])
def test_every_pixel_can_reach_the_features(shape):
    torso = PatchResNet(shape, patch=4, stages=[(16, 1), (8, 0)], hidden=[8])
    images = torch.randn(8, *shape, requires_grad=True)
    torso(images).square().sum().backward()
    assert images.grad.abs().amax(0).all()


@pytest.mark.parametrize(("shape", "cause"), [((4, 7, 30), "too small"), ((30,), "one image")])
def test_what_it_cannot_take_is_refused(shape, cause):
    with pytest.raises(UserError, match=cause):
        PatchResNet(shape)


@pytest.mark.parametrize("torso", ["torso=patches", "torso=impala"])
def test_btr_learns_in_bfloat16_with_either_residual_torso(torso, monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: True)
    tiny = ("num_envs=1", "batch_size=2", "steps_per_update=1", "stream_hidden=8", "total_steps=8")
    tiny += ("warmup_steps=5", "replay.capacity=100", "env.screen_size=32")
    loop = loop_of(settings("experiment=btr", torso, *tiny))
    weights = list(loop.learner.network.network.torso.parameters())
    before = [weight.clone() for weight in weights]
    loop.run()
    loop.envs.close()
    assert loop.learner.network.network.low_precision
    assert all(weight.isfinite().all() for weight in weights)
    assert not any(map(torch.equal, weights, before))
