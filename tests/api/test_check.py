"""`dqn.check` catches each kind of fault, and start-up the cheap ones."""

import random

import pytest
import torch
from harness import TINY
from torch import nn

import dqn
from dqn.learners import DeepLearner
from dqn.networks import ScalarHead
from dqn.replay import Uniform
from dqn.targets import Double, Network
from dqn.values import Atoms

SMALL = {"torso": "linear", "n_step": 1}


class Column(ScalarHead):
    def loss(self, outputs, target):
        return super().loss(outputs, target).unsqueeze(1)


class NotANumber(ScalarHead):
    def loss(self, outputs, target):
        return super().loss(outputs, target) * torch.nan


class PythonState(ScalarHead):
    calls = 0

    def loss(self, outputs, target):
        self.calls += 1
        return super().loss(outputs, target) * min(1, self.calls / 20)


class PythonDraws(ScalarHead):
    def loss(self, outputs, target):
        return super().loss(outputs, target) * random.random()


class LateBranch(ScalarHead):
    capturable, calls = True, 0

    def get_extra_state(self):
        return torch.tensor(self.calls)

    def set_extra_state(self, state):
        self.calls = int(state)

    def loss(self, outputs, target):
        self.calls += 1
        loss = super().loss(outputs, target)
        return loss / 2 if self.calls > 10 else loss


class ReadsBack(ScalarHead):
    capturable = True

    def loss(self, outputs, target):
        assert outputs.isfinite().all()
        return super().loss(outputs, target)


class Centred(Double):
    def __call__(self, batch, estimates):
        return super().__call__(
            batch._replace(reward=batch.reward - batch.reward.mean()), estimates
        )


class Weighted(nn.Linear, Network):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, batch, estimates):
        return Network.__call__(self, batch, estimates)


class OwnStep(DeepLearner):
    def next_values(self, batch):
        return self.network.values(batch.next_obs)

    def learn(self, batch, weights):
        target = batch.reward + batch.discount * self.next_values(batch).q.amax(1)
        error = self.network.values(batch.obs).atoms_of(batch.action).mean() - target
        self.optimizer.zero_grad()
        error.square().mean().backward()
        self.optimizer.step()
        return error.detach().abs()


class OwnStepOnTheTargetNetwork(OwnStep):
    def next_values(self, batch):
        return self.target_network.values(batch.next_obs)


class Bootstraps(dqn.LossTerm):
    def forward(self, batch, prediction):
        later = prediction.network.q(batch.next_obs).amax(1)
        return (prediction.q[:, 0] - batch.discount * later).square()


class Smooth(dqn.LossTerm):
    """It means its gradient to reach the next state."""

    def forward(self, batch, prediction):
        later = prediction.network.q(batch.next_obs)
        return (prediction.q - later).square().mean(1) * (batch.discount > 0)


class TakesEveryRow(Uniform):
    def admit(self, new, expired):
        written = self.ring.ticks > torch.tensor([1, 1 + self.ring.live_ticks])
        shown = (
            rows._replace(valid=on.expand_as(rows.valid))
            for rows, on in zip((new, expired), written, strict=True)
        )
        super().admit(*shown)


class FirstSeedsRows(Uniform):
    def sample(self):
        return super().sample()[0][:1].repeat(self.ring.members, 1), None


UNSCALED = {"scale_values": False}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"head": Column}, "Column.loss must return one number for each row"),
        ({"head": NotANumber}, "NaN"),
        ({"head": PythonState}, "a resumed run differs from an unbroken one in network"),
        ({"head": PythonDraws}, "two runs of one seed differ"),
        ({"head": LateBranch}, "a run with graphs differs from an eager one"),
        ({"head": ReadsBack}, "sets capturable = True, and does not keep to it"),
        ({"target": Centred}, "what one seed learns depends on the others"),
        ({"target": Weighted}, "the weights of Weighted are never trained"),
        ({"learner": OwnStep, **UNSCALED}, "gradients flow through a target"),
        ({"losses": [Bootstraps]}, "gradients flow through a target"),
        ({"replay": TakesEveryRow}, "a row that starts no transition"),
        ({"replay": FirstSeedsRows}, "rows for one seed that belong to another"),
    ],
)
def test_a_faulty_part_is_caught(parts, message):
    with pytest.raises(dqn.UserError, match=message):
        dqn.check(**SMALL, **parts)


def test_a_gradient_that_is_meant_or_harmless_is_no_fault():
    dqn.check(**SMALL, **UNSCALED, learner=OwnStepOnTheTargetNetwork)
    dqn.check(**SMALL, losses=[Smooth])


def test_it_leaves_no_file_and_no_trace_in_the_generator(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    before = torch.get_rng_state()
    dqn.check("FrozenLake-v1", run_dir="run", total_steps=10**6, overrides=["torso.hidden=[8]"])
    assert torch.equal(torch.get_rng_state(), before)
    assert (list(tmp_path.iterdir()), capsys.readouterr().out) == ([], "")


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        "head=categorical replay=prioritized exploration=noisy n_step=3 torso=linear",
        "learner=pqn memory=gru torso=linear",
        "env=taxi learner=tabular",
    ],
)
def test_shipped_parts_pass(overrides, capsys):
    dqn.check(overrides=overrides.split())
    assert capsys.readouterr().out == ""


class Flat(Double):
    def bootstrap(self, batch, estimates):
        return Atoms(super().bootstrap(batch, estimates).mean())


@pytest.mark.parametrize(
    "parts", [{"head": Column}, {"target": Flat}, {"replay": FirstSeedsRows, "seeds": 3}]
)
def test_start_up_finds_a_fault_before_the_warm_up_and_any_file(parts, tmp_path):
    with pytest.raises(dqn.UserError, match=r"shape|belong to another"):
        dqn.train(run_dir=tmp_path / "run", warmup_steps=100_000, **parts)
    assert not list(tmp_path.iterdir())


class NoBlanks(Double):
    def bootstrap(self, batch, estimates):
        assert batch.next_obs.any()
        return super().bootstrap(batch, estimates)


class Same(Double):
    pass


def test_start_up_changes_no_weight_and_blames_no_part_for_its_blank_steps(tmp_path):
    runs = [
        dqn.train(overrides=TINY, target=rule, run_dir=tmp_path / rule.__name__, **SMALL)
        for rule in (Double, Same, NoBlanks)
    ]
    assert len({run.summary["weights_sha256"] for run in runs}) == 1
