import copy

import pytest
import torch
from torch import nn

from dqn.augmentation.random_shift import shifted
from dqn.envs import AtariEnv
from dqn.networks import Encoder
from dqn.networks.torsos import kernels
from dqn.networks.torsos.standardize import Standardize


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return torch.device(request.param)


def gradients(layer, inputs, context, order=1):
    inputs = inputs.clone().requires_grad_()
    with context:
        outputs = layer(inputs).float()
    wanted = [inputs, *layer.parameters()]
    found = torch.autograd.grad(outputs.square().sum(), wanted, create_graph=order == 2)
    if order == 2:
        found = torch.autograd.grad(sum(each.square().sum() for each in found), wanted)
    return [outputs, *found]


def assert_as_in_plain_torch(layer, inputs, bfloat16, order):
    context = kernels.fast_kernels(inputs.device, bfloat16)
    ours = gradients(copy.deepcopy(layer), inputs, context, order)
    plain = gradients(layer, inputs, torch.enable_grad(), order)
    for found, wanted in zip(ours, plain, strict=True):
        assert (found - wanted).norm() <= (0.03 if bfloat16 else 1e-5) * wanted.norm()


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(("bfloat16", "count"), [(False, 1), (True, 1), (True, 2)])
@pytest.mark.parametrize(
    "arguments",
    [
        (4, 8, 8, 4),
        (4, 8, 8, 4, 2),
        (4, 8, (2, 4), (1, 2), (1, 2)),
        (3, 8, 3, 2, 1),
        (4, 32, 3, 1, 1),
        (4, 8, 3, 1, 1),
        (4, 8, 3, 1, "same"),
        (4, 8, 2, 2, 0, 2, 2),
    ],
)
def test_a_convolution_has_the_values_and_gradients_of_torchs(
    arguments, bfloat16, count, order, device, monkeypatch
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: count)
    torch.manual_seed(0)
    layer = nn.Conv2d(*arguments).to(device, memory_format=torch.channels_last)
    images = torch.randn(3, 12, 16, layer.in_channels, device=device).permute(0, 3, 1, 2)
    assert_as_in_plain_torch(layer, images, bfloat16, order)
    assert_as_in_plain_torch(layer, images.contiguous(), bfloat16, order)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("rows", [1, 20, 300])
@pytest.mark.parametrize("inputs", [500, 1000])
def test_a_large_dense_layer_has_the_values_and_gradients_of_torchs(inputs, rows, bfloat16, order):
    torch.manual_seed(0)
    layer = nn.Sequential(nn.Linear(inputs, 256), nn.ELU(inplace=True))
    assert_as_in_plain_torch(layer, torch.randn(rows, inputs), bfloat16, order)


@pytest.mark.parametrize("affine", [False, True])
def test_a_norm_in_bfloat16_stays_in_it_and_has_the_gradients_of_torchs(device, affine):
    norm = nn.LayerNorm(32, elementwise_affine=affine)
    for weight in norm.parameters():
        nn.init.normal_(weight)
    layers = nn.Sequential(nn.Linear(8, 32), norm, nn.ELU()).to(device)
    rows = torch.randn(64, 8, device=device)
    assert_as_in_plain_torch(layers, rows, bfloat16=True, order=1)
    with kernels.fast_kernels(device, bfloat16=True):
        assert layers(rows).dtype == torch.bfloat16


@pytest.mark.gpu
def test_images_are_shifted_on_a_gpu_as_on_a_cpu():
    images, offsets = torch.randn(5, 4, 6, 7), torch.randint(-3, 4, (5, 2))
    assert torch.equal(shifted(images.cuda(), offsets.cuda()).cpu(), shifted(images, offsets))


def test_a_stack_of_four_frames_keeps_every_byte():
    spaces = (backend := AtariEnv(screen_size=16).make(1)).spaces
    backend.close()
    frames = torch.randint(256, (9, 4, 16, 16), generator=torch.manual_seed(0), dtype=torch.uint8)
    frames[0] = 255
    assert torch.equal(Encoder(spaces, rescale=False)((frames,)), frames.float())


def test_standardized_images_are_their_distance_from_the_mean_in_spreads():
    images = torch.tensor([1.0, 5.0]).view(2, 1, 1, 1)
    assert Standardize((1, 1, 1))(images).flatten().tolist() == pytest.approx([-1, 1], abs=1e-4)
