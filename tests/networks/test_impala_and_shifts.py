import copy
import itertools

import pytest
import torch
from harness import loop_of, settings
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from dqn.augmentation.random_shift import RandomShift, shifted
from dqn.common.errors import UserError
from dqn.networks import Impala, Population
from dqn.networks.torsos.impala import AdaptiveMaxPool, SpectralConv2d


def test_impala_has_the_published_size():
    torso = Impala((4, 84, 84), hidden=())
    by_hand = 9 * (4 * 16 + 4 * 16 * 16 + 16 * 32 + 9 * 32 * 32) + 5 * 16 + 10 * 32
    assert sum(weight.numel() for weight in torso.parameters()) == by_hand
    assert torso(torch.rand(1, 4, 84, 84)).shape == (1, 32 * 11 * 11)
    wide = Impala((3, 20, 33), width=2, spectral_norm=True, pool=6, hidden=())
    assert wide(torch.rand(1, 3, 20, 33)).shape == (1, 64 * 6 * 6)
    assert sum(isinstance(layer, SpectralConv2d) for layer in wide.modules()) == 12


@pytest.mark.parametrize(
    ("height", "width", "size"), [(11, 11, 6), (27, 20, 6), (2, 3, 4), (5, 7, 1)]
)
def test_pooling_and_its_gradient_equal_torchs(height, width, size):
    maps = torch.randn(2, 3, height, width, requires_grad=True)
    pooled = AdaptiveMaxPool(height, width, size)(maps), functional.adaptive_max_pool2d(maps, size)
    assert_close(*pooled)
    assert_close(*(torch.autograd.grad(each.square().sum(), maps) for each in pooled))


def test_spectral_norm_and_its_gradient_follow_the_exact_singular_value():
    layer = SpectralConv2d(3, 4, 3, padding=1).to(memory_format=torch.channels_last)
    layer.weight.data.normal_()
    images = torch.randn(2, 3, 5, 5)
    for _ in range(200):
        outputs = layer(images)
    weight = layer.weight / torch.linalg.matrix_norm(layer.weight.flatten(1), 2)
    exact = functional.conv2d(images, weight, layer.bias, padding=1)
    assert_close(outputs, exact)
    gradients = (torch.autograd.grad(y.square().sum(), layer.weight) for y in (outputs, exact))
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_batched_seeds_iterate_as_they_would_alone_and_views_do_not():
    members = [Impala((2, 10, 10), 0.25, spectral_norm=True, pool=1, hidden=[8]) for _ in range(2)]
    for weight in nn.ModuleList(members).parameters():
        weight.data.normal_(0, 0.3)
    population, images = Population(copy.deepcopy(members)), torch.rand(4, 2, 10, 10)
    view = population.view()
    before = view(images)
    assert torch.equal(view(images), before)
    alone = torch.cat([member(part) for member, part in zip(members, images.chunk(2), strict=True)])
    assert_close(population(images), alone)
    assert_close(view(images), alone)
    assert not torch.allclose(before, alone)


def test_a_shift_equals_padding_and_cropping():
    offsets = torch.tensor(list(itertools.product(range(-2, 3), repeat=2)))
    images = torch.rand(len(offsets), 3, 8, 9)
    padded = functional.pad(images, [2] * 4, "replicate")
    crops = [x[:, y : y + 8, z : z + 9] for x, (y, z) in zip(padded, offsets + 2, strict=True)]
    assert torch.equal(shifted(images, offsets), torch.stack(crops))


@pytest.mark.parametrize(("side", "pad", "reach"), [(84, None, 4), (10, None, 1), (10, 2, 2)])
def test_each_image_draws_its_own_shift_up_to_the_pad(side, pad, reach):
    images = torch.zeros(800, 1, side, side)
    images[..., 5, 5] = 1
    places = RandomShift((1, side, side), pad)(images).nonzero()[:, 2:] - 5
    every = itertools.product(range(-reach, reach + 1), repeat=2)
    assert set(map(tuple, places.tolist())) == set(every)


def test_in_a_dict_only_the_images_change():
    inputs = {"camera": torch.ones(500, 2, 8, 8), "vector": torch.rand(500, 3)}
    changed = RandomShift({"camera": (2, 8, 8), "vector": (3,)}, intensity=0.05)(inputs)
    assert changed["vector"] is inputs["vector"]
    assert (inputs["camera"] == 1).all()
    assert_close(changed["camera"], changed["camera"][:, :1, :1, :1].expand(500, 2, 8, 8))
    assert_close(torch.stack(changed["camera"].aminmax()), torch.tensor([0.9, 1.1]))


@pytest.mark.parametrize(
    ("override", "message"),
    [("augmentation=random_shift", "needs an image"), ("torso=impala", "needs one image")],
)
def test_parts_for_images_refuse_a_vector(override, message):
    with pytest.raises(UserError, match=message):
        loop_of(settings(override))


def test_a_pad_as_large_as_the_image_is_refused():
    with pytest.raises(UserError, match="out of sight"):
        RandomShift((1, 10, 10), pad=10)
