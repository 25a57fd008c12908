import json

import pytest
import torch
import yaml
from harness import TINY, loop_of, settings, train
from torch import nn

import dqn
from dqn.replay import Batch

GROUP = settings(*TINY, "replay=prioritized", "lr_schedule=1").changed(seeds=3, max_grad_norm=0.5)


def batches(count, rows=8):
    """One random batch and its weights per member. The rewards' sizes differ, as clipping will."""
    made = []
    for member in range(count):
        obs, next_obs = torch.randn(2, rows, 4)
        reward, action = torch.randn(rows) * 10**member / 30, torch.randint(2, (rows,))
        fields = (obs, action, reward, torch.rand(rows), next_obs, action)
        made.append((*fields, torch.rand(rows)))
    return made


def learn(learner, *parts):
    *fields, weights = map(torch.cat, zip(*parts, strict=True))
    return learner.learn(Batch(*fields, None, None), weights)


def test_a_members_update_is_that_of_a_lone_agent():
    group = loop_of(GROUP).learner
    alone = [loop_of(GROUP.of_member(member)).learner for member in range(3)]
    for _ in range(3):
        parts = batches(3)
        priorities = learn(group, *parts).view(3, -1)
        for member, learner in enumerate(alone):
            assert torch.allclose(learn(learner, parts[member]), priorities[member], atol=1e-4)
    for member, learner in enumerate(alone):
        torch.testing.assert_close(
            group.network.weights(member), learner.network.weights(0), atol=1e-4, rtol=0
        )


def test_one_members_data_changes_no_other():
    def trained(scale):
        # Never acting on the values keeps episodes, and so the group's clock, the same.
        loop = loop_of(GROUP.changed(exploration=GROUP.exploration | {"epsilon": 1.0}))
        receive = loop.envs.recv

        def rescaled():
            step = receive()
            step.reward[4:8] *= scale
            return step

        loop.envs.recv = rescaled
        loop.run()
        weights = map(loop.learner.network.weights, range(3))
        return [torch.cat([part.flatten() for part in member.values()]) for member in weights]

    assert list(map(torch.equal, trained(1), trained(-50))) == [True, False, True]


class Impatient(nn.Module):
    """Branching on a value is something that vmap cannot do."""

    def forward(self, inputs):
        return inputs if inputs.abs().max() < 100 else inputs / 100


@pytest.mark.parametrize("torso", [None, "test_seeds.Impatient"])
def test_each_seed_is_an_ordinary_run_batched_or_not(tmp_path, capsys, torso):
    overrides = [f"torso._target_={torso}"] if torso else []
    train(tmp_path, *TINY, *overrides, seeds=2, seed=5)
    assert ("one after another" in capsys.readouterr().out) == bool(torso)
    digests = set()
    for index in range(2):
        folder = tmp_path / f"seed_{index}"
        assert yaml.safe_load((folder / "config.yaml").read_text())["seed"] == 5 + index
        digests.add(json.loads((folder / "summary.json").read_text())["weights_sha256"])
        assert dqn.load(folder).act([0, 0, 0, 0]) in (0, 1)
    assert len(digests) == 2
