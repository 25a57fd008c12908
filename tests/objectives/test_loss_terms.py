"""A user's own terms in the loss, and the three examples of the manual."""

import json
from pathlib import Path

import pytest
import torch
from harness import TINY, loop_of, settings
from scripted import counting
from torch import nn

import dqn
from dqn.targets import Online

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def with_term(term, *overrides, spec=None, **changes):
    losses = {"own": {"_target_": f"{__name__}.{term.__name__}"}}
    return loop_of(settings(*TINY, *overrides).changed(losses=losses, **changes), spec)


class Mean(dqn.LossTerm):
    """Learns the mean reward."""

    def __init__(self):
        super().__init__()
        self.mean = nn.Parameter(torch.randn(()))

    def forward(self, batch, prediction):
        return (self.mean - batch.reward).square()


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["learner=deep", "learner=pqn learner.rollout_steps=16"])
def test_each_seed_trains_weights_of_its_own_on_its_own_rows(learner):
    spec = counting(5)
    loop = with_term(Mean, *learner.split(), spec=spec, seeds=2, n_step=1, lr=0.5, total_steps=800)
    for index, env in enumerate(loop.envs.backend.envs):
        env.reward = 2.0 if index < 4 else -3.0
    loop.run()
    (means,) = loop.learner.losses.modules.parameters()
    assert means.tolist() == pytest.approx([2, -3], abs=0.1)


class Tip(dqn.LossTerm):
    def forward(self, batch, prediction):
        return torch.zeros_like(batch.reward)

    def bonus(self, batch):
        return 10.0 * batch.action


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["learner=deep", "learner=pqn learner.rollout_steps=16"])
def test_a_bonus_joins_the_reward_of_its_own_row(learner):
    changes = {"seeds": 2, "n_step": 1, "gamma": 0, "lr": 0.1, "total_steps": 1200}
    loop = with_term(Tip, *learner.split(), "torso=linear", spec=counting(5), **changes)
    loop.run()
    q = loop.learner.acting.values(torch.full((2, 1), 2.0)).q
    assert q.flatten().tolist() == pytest.approx([1, 11, 1, 11], abs=0.5)


class Column(dqn.LossTerm):
    def forward(self, batch, prediction):
        return prediction.q[:, :1]


class Scalar(dqn.LossTerm):
    def forward(self, batch, prediction):
        return prediction.q.mean()


@pytest.mark.parametrize("seeds", [1, 2])
@pytest.mark.parametrize("term", [Column, Scalar])
def test_a_loss_that_would_broadcast_is_refused_before_training(term, seeds):
    with pytest.raises(dqn.UserError, match="one number for each row"):
        with_term(term, seeds=seeds)


class Weighted(nn.Linear, Online):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, batch, estimates):
        return Online.__call__(self, batch, estimates)


def test_weights_in_a_target_rule_are_said_not_to_be_trained():
    loop = loop_of(settings(*TINY).changed(target={"_target_": f"{__name__}.Weighted"}))
    assert ["Weighted" in line and "LossTerm" in line for line in loop.learner.warnings({})] == [1]


class Interrupt(dqn.Callback):
    def __init__(self, at):
        self.at = at

    def on_start(self, run):
        self.due = run.step < self.at

    def on_tick(self, run):
        if self.due and run.step >= self.at:
            raise InterruptedError


def train(folder, overrides, at=0):
    overrides = [*TINY, "seeds=3", "torso.hidden=[8]", "device=cpu", *overrides]
    overrides += [f"+callbacks.extra._target_={__name__}.Interrupt", f"+callbacks.extra.at={at}"]
    return dqn.train(overrides=overrides, run_dir=folder)


def digests(folder):
    summaries = sorted(folder.glob("seed_*/summary.json"))
    return [json.loads(file.read_text())["weights_sha256"] for file in summaries]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("account")))
        return train(tmp_path_factory.mktemp("plain"), []).path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "name", "group", "arguments"),
    [
        ("small_features", "SmallFeatures", "losses", {"weight": 10.0}),
        ("curiosity", "Curiosity", "losses", {}),
        ("resets", "Resets", "callbacks", {"every": 10}),
    ],
)
def test_an_example_changes_three_seeds_and_resumes_exactly(
    module, name, group, arguments, plain, tmp_path, monkeypatch, capsys
):
    assert len((EXAMPLES / f"{module}.py").read_text().splitlines()) < 40
    monkeypatch.syspath_prepend(EXAMPLES)
    part = [f"+{group}.own._target_={module}.{name}"]
    part += [f"+{group}.own.{key}={value}" for key, value in arguments.items()]

    train(tmp_path / "whole", part)
    with pytest.raises(InterruptedError):
        train(tmp_path / "broken", part, at=200)
    dqn.resume(tmp_path / "broken")
    assert digests(tmp_path / "broken") == digests(tmp_path / "whole")
    assert len({*digests(tmp_path / "whole"), *digests(plain)}) == 6
    shown = capsys.readouterr().out
    assert "one after another" not in shown
    assert "graph" not in shown
