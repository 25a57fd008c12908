"""SPR's loss against a plain loop over what was played, and BBF's resets and schedules."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
from harness import loop_of, settings
from torch.nn import functional

import dqn
from dqn.common.errors import UserError
from dqn.config.building.parts import build_callbacks
from dqn.envs import GymEnv
from dqn.runs.foreign import foreign_code
from dqn.schedules import Clock
from dqn.training.live_run import LiveRun
from dqn.training.trainer import train

SMALL = ("batch_size=4", "shared_hidden=6", "warmup_steps=12", "replay.capacity=40", "lr=0.01")
STEPS, ACTIONS = 5, 3


class Noise(gymnasium.Env):
    """Random images in episodes of 2 to 8 steps, which end in either way. All are kept."""

    observation_space = gymnasium.spaces.Box(0, 255, (20, 12, 1), np.uint8)
    action_space = gymnasium.spaces.Discrete(ACTIONS)
    played = []  # noqa: RUF012

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.length, self.images, self.actions = self.np_random.integers(2, 9), [], []
        self.played.append((self.images, self.actions))
        return self.show(), {}

    def step(self, action):
        self.actions.append(int(action))
        over = len(self.actions) == self.length
        return self.show(), 1.0, over and self.length % 2 == 0, over and self.length % 2 == 1, {}

    def show(self):
        self.images.append(self.np_random.integers(0, 256, (20, 12, 1), np.uint8))
        return self.images[-1]


def small_run(preset, *overrides, **changes):
    narrow = ["torso.width=0.125"] * (preset == "bbf")
    config = settings(f"experiment={preset}", *SMALL, *narrow, *overrides).changed(**changes)
    return LiveRun(loop_of(config, GymEnv(Noise)), build_callbacks(config))


def scaled(maps):
    return (maps - maps.min()) / (maps.max() - maps.min() + 1e-5)


def naive_loss(images, actions, online, target, term):
    """For one row, given the rest of its episode."""

    def maps_of(network, image):
        maps = torch.tensor(image).permute(2, 0, 1).unsqueeze(0) / 255
        for layer in list(network.torso)[:-2]:
            maps = layer(maps)
        return scaled(maps)

    def project(network, maps):
        layer = network.head.readout.shared
        return layer.weight @ maps[0].permute(1, 2, 0).flatten() + layer.bias

    maps, total = maps_of(online, images[0]), 0
    for action, image in zip(actions[:STEPS], images[1:], strict=False):
        planes = torch.zeros(1, ACTIONS, *maps.shape[2:])
        planes[0, action] = 1
        maps = scaled(term.model[2](term.model[0](torch.cat([maps, planes], 1)).relu()).relu())
        guess, real = term.predictor(project(online, maps)), project(target, maps_of(target, image))
        total += 2 - 2 * functional.cosine_similarity(guess, real.detach(), dim=0)
    return 5 * total / STEPS


@pytest.mark.parametrize("seeds", [1, 2])
def test_the_loss_matches_a_plain_loop_across_episode_ends_and_the_wrap(seeds):
    Noise.played.clear()
    options = ("augmentation=none", "target_sync.tau=0.1", "steps_per_update=8", "n_step=2")
    (loop := small_run("spr", *options, total_steps=80, seeds=seeds).loop).run()
    learner, term = loop.learner, loop.learner.losses.terms["spr"]
    starts = {
        images[at].tobytes(): (images[at:], actions[at:])
        for images, actions in Noise.played
        for at in range(len(actions))
    }
    parts = [x.members() for x in (learner.network, learner.target_network, term)]
    lengths, wraps = set(), False
    for _ in range(12):
        rows, _, raw = learner.replay.sample()
        batch = raw.map_obs(learner.inputs)
        values, features = learner.predict(batch)
        losses = learner.losses(batch, values, features, learner.targets(batch))["loss_spr"]
        for row, frames in enumerate(raw.obs[0]):
            images, actions = starts[frames[-1].numpy().tobytes()]
            expected = naive_loss(images, actions, *(each[row // 4] for each in parts))
            torch.testing.assert_close(losses[row], expected, atol=1e-4, rtol=1e-4)
            tick = int(rows.view(-1)[row]) // learner.ring.width
            lengths.add(reach := min(len(actions), STEPS))
            wraps |= tick + reach >= learner.ring.length
    assert lengths == {1, 2, 3, 4, 5}
    assert wraps
    learner.optimizer.zero_grad()
    losses.sum().backward()
    network = learner.network.network
    reached = [*network.torso.parameters(), network.head.readout.shared.weight, *term.parameters()]
    assert all(weight.grad.any() for weight in reached)
    assert all(weight.grad is None for weight in learner.target_network.parameters())


@pytest.mark.parametrize("override", ["shared_hidden=0", "torso.hidden=[8]"])
def test_a_network_with_no_maps_or_no_hidden_layer_is_refused(override):
    with pytest.raises(UserError, match="SPR predicts the maps"):
        small_run("spr", override)


def test_bbf_has_the_published_schedules_and_only_whole_cycles():
    config = settings("experiment=bbf", "shared_hidden=6", "torso.width=0.125")
    reader = loop_of(config, GymEnv(Noise)).learner.replay.reader
    assert not foreign_code(config.model_dump())
    for start in (2000, 22_000, 42_000, 62_000):
        for updates in (0, 2500, 5000, 10_000, 39_998):
            clock, t = Clock(100_000, start + updates // 2), min(1, updates / 10_000)
            assert round(reader.n_step.at(clock)) == round(10 * 0.3**t)
            assert 1 - reader.gamma.at(clock) == pytest.approx(0.03 * 0.1**t)
    assert reader.n_step.at(Clock(100_000, 82_000)) == 3
    assert reader.n_step.at(Clock(200_000, 102_000, earlier=Clock(100_000, 100_000))) == 10


def weights_of(learner):
    copies = learner.network, learner.target_network, learner.losses.terms["spr"]
    return [copy.deepcopy(each.network.state_dict()) for each in copies]


CYCLES = ("callbacks.resets.every=10", "n_step.over=4", "steps_per_update=1", "total_steps=48")


def test_bbf_resets_as_its_schedules_restart_and_resumes_exactly():
    run, seen, resets, saved = small_run("bbf", *CYCLES), {}, [], []
    reset = run.learner.reset_layers
    run.learner.reset_layers = lambda *names, **how: resets.append(run.step) or reset(*names, **how)

    class Watch(dqn.Callback):
        def on_update(self, run):
            seen.setdefault(run.step, run.learner.schedules())

        def on_tick(self, run):
            if run.step == 22 and not saved:
                saved.append(copy.deepcopy(run.state_dict()))

    train(run := LiveRun(run.loop, run._callbacks | {"watch": Watch()}))
    assert resets == [22, 22, 32, 32]
    assert [round(seen[step]["n_step"]) for step in (21, 22, 24, 32, 42)] == [3, 10, 5, 10, 3]
    assert [seen[step]["gamma"] for step in (21, 22)] == pytest.approx([0.997, 0.97])
    (resumed := small_run("bbf", *CYCLES)).load_state_dict(saved[0])
    train(resumed)
    torch.testing.assert_close(weights_of(resumed.learner), weights_of(run.learner), rtol=0, atol=0)


def test_a_bbf_reset_keeps_half_of_the_torso_and_the_model_and_none_of_the_rest():
    run = small_run("bbf", *CYCLES)
    learner, run.loop.clock.steps = run.learner, 22
    for part in (learner.network, learner.target_network, learner.losses.modules):
        for weight in part.parameters():
            weight.detach().fill_(100)
    run.emit("on_tick")
    run.check()
    online, target, term = weights_of(learner)
    for name, weight in [*online.items(), *target.items(), *term.items()]:
        fresh = weight - 50 * name.startswith(("torso", "model"))
        assert fresh.abs().max() < 1
        assert fresh.any() == name.endswith("weight")
    assert not online["torso.0.weight"].equal(target["torso.0.weight"])


@pytest.mark.parametrize("seeds", [1, 2])
def test_bbf_decays_no_bias_and_acts_with_its_target_network(seeds):
    learner = small_run("bbf", seeds=seeds).learner
    for weight in learner.network.parameters():
        weight.detach().fill_(1)
        weight.grad = torch.zeros_like(weight)
    learner.optimizer.step()
    for name, weight in learner.network.weights(0).items():
        assert weight.mean() == pytest.approx(1 if name.endswith("bias") else 1 - 0.01 * 0.1)
    stacks = (torch.randint(256, (2, 1, 20, 12, 1), dtype=torch.uint8),)
    expected = learner.target_network.values(learner.encoder(stacks)).q
    torch.testing.assert_close(learner.q_function(stacks), expected)
    assert learner.policy_network is learner.target_network
