"""The small options by which a preset matches its source."""

import math

import numpy as np
import pytest
import torch
from harness import loop_of, settings
from torch import nn
from torch.testing import assert_close

from dqn.config.building.network import build_encoder, build_exploration, build_network
from dqn.config.building.parts import build_env
from dqn.envs import AtariEnv
from dqn.exploration.noisy import NoisyLinear
from dqn.networks import ConvNet
from dqn.replay import Batch
from dqn.values import Atoms

T = torch.tensor


@pytest.fixture(scope="module")
def pong():
    backend = AtariEnv("pong").make(1)
    backend.close()
    return backend.spaces


def network_of(preset, spaces):
    config = settings(f"experiment={preset}")
    torch.manual_seed(0)
    return build_network(
        config, spaces, build_encoder(config, spaces), build_exploration(config, spaces)
    )


CONVOLUTIONS = (4 * 64 + 1) * 32 + (32 * 16 + 1) * 64 + (64 * 9 + 1) * 64
RAINBOW_NOISY = 2 * 3137 * 512 + 513 * 7 * 51


@pytest.mark.parametrize(
    ("preset", "weights"),
    [
        ("dqn", CONVOLUTIONS + 3137 * 512 + 513 * 6),
        ("munchausen_dqn", CONVOLUTIONS + 7745 * 512 + 513 * 6),  # 4,046,502
        ("drq", CONVOLUTIONS + 7745 * 512 + 513 * 7),  # 4,047,015
        ("rainbow", CONVOLUTIONS + 2 * RAINBOW_NOISY - 7 * 51),
        ("der", 101 * 32 + 801 * 64 + 2 * (2 * 577 * 256 + 257 * 7 * 51)),
    ],
)
def test_a_preset_trains_as_many_weights_as_its_source(preset, weights, pong):
    trained = [weight for weight in network_of(preset, pong).parameters() if weight.requires_grad]
    assert sum(weight.numel() for weight in trained) == weights


def test_same_padding_puts_the_odd_pixel_below_and_to_the_right():
    torso = ConvNet((1, 3, 4), [(1, 4, 2)], hidden=[], pad_same=True)
    weight, bias = torso.parameters()
    nn.init.ones_(weight), nn.init.zeros_(bias)
    image = torch.arange(1.0, 13).view(1, 1, 3, 4)
    # The windows cover the rows -1 to 2 and 1 to 4, and the same columns.
    assert torso(image).tolist() == [[54, 63, 48, 54]]


def test_dopamines_agents_start_with_xaviers_weights(pong):
    network = network_of("drq", pong)
    layers = [m for m in network.modules() if isinstance(m, nn.Conv2d | nn.Linear)]
    fans = [(4 + 32) * 64, (32 + 64) * 16, (64 + 64) * 9, 7744 + 512, 512 + 7]
    for layer, fan in zip(layers, fans, strict=True):
        assert layer.weight.abs().max().item() == pytest.approx(math.sqrt(6 / fan), rel=0.01)
        assert not layer.bias.any()


@pytest.mark.parametrize(
    ("clip_weighted", "error", "weight", "gradient"),
    [
        (False, 3, 0.2, 0.2),
        (True, 3, 0.2, 0.6),
        (True, -8, 0.2, -1),
        (True, 0.5, 0.2, 0.1),
        (True, 3, 1.0, 1),
        (True, 3, 0.0, 0),
    ],
)
def test_the_error_is_clipped_before_or_after_its_weight(clip_weighted, error, weight, gradient):
    config = settings("torso=linear", "dueling=none", "head.loss=huber", "scale_values=false")
    config = config.changed(head=config.head | {"clip_weighted": clip_weighted}, num_envs=1)
    learner = loop_of(config.changed(scale_inputs=False)).learner
    layer = learner.network.network.head.readout.streams[0]
    nn.init.zeros_(layer.bias)
    obs, action = torch.zeros(1, 4), T([0])
    batch = Batch(obs, action, T([0.0]), T([0.0]), obs, action, None, None)
    priority = learner.fit(batch, Atoms(T([[-float(error)]])), T([weight]))
    assert layer.bias.grad.tolist() == pytest.approx([gradient, 0])
    assert priority.item() == abs(error)


def test_uniform_draws_reach_every_valid_row_and_count_in_the_weights():
    config = settings("replay=prioritized", "seeds=2")
    replay = config.replay | {"capacity": 8, "alpha": 1, "beta": 1, "eps": 0, "uniform": 0.5}
    sizes = {"num_envs": 1, "n_step": 1, "batch_size": 20_000, "warmup_steps": 1000}
    loop = loop_of(config.changed(replay=replay, **sizes))
    for _ in range(60):  # The ring goes round several times.
        loop.tick()
    sampler = loop.learner.replay.sampler
    valid = sampler.tree.leaves > 0
    favourite = valid.long().argmax(1, keepdim=True)
    sampler.reprioritize(sampler.ring.from_local(favourite), torch.full((2, 1), 9.0))
    rows, weights = sampler.sample()
    for seed, drawn in enumerate(sampler.ring.to_local(rows)):
        count = valid[seed].sum().item()
        low, high = (0.5 * mass / (count + 8) + 0.5 / count for mass in (1, 9))
        expected = valid[seed] * low
        expected[favourite[seed]] = high
        assert_close(drawn.bincount(minlength=len(expected)) / 20_000, expected, atol=0.01, rtol=0)
        assert valid[seed, drawn].all()
        assert_close(weights[seed], torch.where(drawn == favourite[seed], low / high, 1.0))


def test_noise_per_batch_is_the_same_for_all_states_and_new_for_each_pass():
    layer, states = NoisyLinear(3, 2, per_batch=True), torch.ones(5, 3)
    first, second = layer(states), layer(states)
    assert_close(first, first[:1].expand(5, 2))
    assert not torch.equal(first, second)


def test_truncated_noise_is_a_normal_with_its_tails_drawn_again():
    torch.manual_seed(0)
    layer = NoisyLinear(1, 1, sigma=1, truncate=2)
    noise = (layer(torch.zeros(100_000, 1)) - layer.bias).detach()
    normal = noise * noise.abs()
    assert 1.99 < normal.abs().max() < 2.0001
    # 1 - 4φ(2) / (2Φ(2) - 1). Clamping the tails would give 0.921.
    assert normal.var().item() == pytest.approx(0.774, abs=0.01)
    assert normal.mean().item() == pytest.approx(0, abs=0.01)


def test_the_zoos_rainbow_trains_with_no_mean_bias_in_its_last_layers():
    zoo = ("per_batch=true", "truncate=2", "last_bias=false")
    overrides = [f"exploration.{option}" for option in zoo]
    config = settings("experiment=rainbow_ablation", "replay.uniform=0.1", *overrides)
    sizes = {"total_steps": 200, "num_envs": 4, "steps_per_update": 4, "warmup_steps": 50}
    loop = loop_of(config.changed(**sizes, batch_size=8, stream_hidden=8, seeds=2))
    loop.run()
    for hidden, _, last in loop.learner.network.network.head.readout.streams:
        assert hidden.bias.all()
        assert last.bias_sigma.grad.any()
        assert not last.bias.any()


def played(env, steps, count=1):
    """The frames and the lost lives of envs that never press anything."""
    backend, idle = env.make(count), np.zeros(count, np.int64)
    results = []
    for step in range(steps):
        backend.send(idle, {} if step else {index: index for index in range(count)})
        result = backend.recv()
        results.append((result.obs[0].copy(), result.life_lost))
        if result.ended.any():
            break
    backend.close()
    return map(np.stack, zip(*results, strict=True))


@pytest.mark.parametrize(("preset", "lives_lost"), [("dqn", 0), ("pqn", 5)])
def test_only_with_auto_fire_does_an_idle_game_of_breakout_end(preset, lives_lost):
    config = settings(f"experiment={preset}")
    _, lost = played(build_env(config.changed(env=config.env | {"game": "breakout"})), 400)
    assert lost.sum() == lives_lost


def test_auto_fire_leaves_a_game_without_that_key_alone():
    plain, firing = (next(played(AtariEnv("freeway", auto_fire=on), 5)) for on in (False, True))
    assert np.array_equal(plain, firing)


@pytest.mark.parametrize(("noop_max", "alike"), [(None, True), (30, False)])
def test_sticky_games_can_start_with_no_ops(noop_max, alike):
    frames, _ = played(AtariEnv("freeway", "sticky", noop_max=noop_max), 1, count=3)
    assert (frames[0] == frames[0, 0]).all() == alike
