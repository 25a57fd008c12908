"""Ordinary PyTorch in a user's part does what its author meant, or raises."""

import collections

import pytest
import torch
from harness import TINY, loop_of, settings
from torch import nn

import dqn
from dqn.exploration import EpsilonGreedy
from dqn.exploration.persistent import Mixed, Persistent
from dqn.learners import DeepLearner
from dqn.networks import Head, ScalarHead
from dqn.replay import Uniform
from dqn.targets import ExpectedSarsa, TargetRule
from dqn.values import Atoms


def loop_with(*overrides, seeds=1, **parts):
    nodes = {key: {"_target_": f"{__name__}.{part.__name__}"} for key, part in parts.items()}
    if "losses" in nodes:
        nodes["losses"] = {"own": nodes["losses"]}
    return loop_of(
        settings(*TINY, "n_step=2", *overrides).changed(total_steps=120, seeds=seeds, **nodes)
    )


def weights_after(loop):
    loop.run()
    return torch.cat([weight.flatten() for weight in loop.learner.network.parameters()])


class ByTheRule(DeepLearner):
    def learn(self, batch, weights):
        target = self.rule(batch, self.estimates)
        assert not target.values.requires_grad
        return self.fit(batch, target, weights)


class ByTheNetwork(DeepLearner):
    def learn(self, batch, weights):
        best = self.acting.values(batch.next_obs).q.amax(1, keepdim=True)
        assert best.requires_grad
        return self.fit(batch, Atoms(best).backed_up(batch.reward, batch.discount), weights)


@pytest.mark.parametrize("learner", [ByTheRule, ByTheNetwork])
def test_a_learn_of_ones_own_has_no_gradient_through_its_target(learner):
    expected = weights_after(loop_with("target=online"))
    assert torch.equal(weights_after(loop_with("target=online", learner=learner)), expected)


class ColumnLoss(ScalarHead):
    def loss(self, outputs, target):
        return (outputs - target.values).square()


class FlatAtoms(Head):
    def atoms(self, outputs):
        return Atoms(outputs.squeeze(-1))


class FlatBootstrap(TargetRule):
    def bootstrap(self, batch, estimates):
        return Atoms(estimates.target(batch.next_obs).q.amax(1))


class FlatTarget(TargetRule):
    uses_target_network = False

    def __call__(self, batch, estimates):
        return Atoms(batch.reward + batch.discount * estimates.online(batch.next_obs).q.amax(1))


class FlatFit(DeepLearner):
    def learn(self, batch, weights):
        return self.fit(batch, Atoms(batch.reward), weights)


class NoPriorities(DeepLearner):
    def learn(self, batch, weights):
        super().learn(batch, weights)


class FlatRows(Uniform):
    def sample(self):
        return super().sample()[0].flatten(), None


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"head": ColumnLoss}, r"ColumnLoss.loss must .* returned shape \[8, 1\]"),
        ({"head": FlatAtoms}, "FlatAtoms.atoms must keep the leading axes"),
        ({"target": FlatBootstrap}, r"it is Atoms of shape \[8\]"),
        ({"target": FlatTarget}, r"target of FlatTarget must .* Atoms of shape \[8\]"),
        ({"learner": FlatFit}, r"given to fit must .* Atoms of shape \[8\]"),
        ({"learner": NoPriorities}, "NoPriorities.learn must .* returned None"),
        ({"replay": FlatRows}, r"FlatRows.sample must return rows of shape \[seeds, batch\]"),
    ],
)
def test_a_shape_that_would_broadcast_is_refused(parts, message):
    with pytest.raises(dqn.UserError, match=message):
        loop_with(**parts).run()


def test_all_rows_may_share_the_values_of_their_atoms():
    atoms = Atoms(torch.tensor([0.0, 10.0]), torch.tensor([[0.5, 0.5], [0.0, 1.0], [1.0, 0.0]]))
    assert atoms.backed_up(torch.ones(3), torch.full((3,), 0.5)).mean().tolist() == [3.5, 6, 1]


class StraysLate(Uniform):
    """Its fault shows only once a graph has taken over."""

    capturable = True

    def sample(self):
        rows = super().sample()[0]
        return torch.where(self.ring.ticks > 26, rows.roll(1, 0), rows), None


def test_a_draw_of_another_seeds_rows_is_refused_even_from_within_a_graph():
    loop = loop_with(replay=StraysLate, seeds=2)
    loop = type(loop)(loop.envs, loop.learner, 400, cpu_graphs=True, say=pytest.fail)
    with pytest.raises(dqn.UserError, match="StraysLate drew rows for one seed that belong to"):
        loop.run()
    assert loop.learner.updates > 4


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("kind", [Persistent, Mixed])
def test_probabilities_are_the_chances_of_the_next_choice_though_actions_are_held(kind, masked):
    envs, options = 4000, {"spell": 4} if kind is Mixed else {}
    exploration, q = kind(envs, 0.5, longest=6, **options), torch.arange(3.0).expand(envs, 3)
    chances, taken = [], []
    for _ in range(20):
        mask = (torch.rand(envs, 3) < 0.8) | (torch.arange(3) == 1) if masked else None
        chances.append(exploration.probabilities(q, mask))
        taken.append(nn.functional.one_hot(exploration.choose(q, mask), 3))
    chances, taken = torch.cat(chances).flatten(), torch.cat(taken).flatten().float()
    assert {0.0, 1.0} < set(chances.tolist())
    for chance in chances.unique():
        share = taken[chances == chance]
        margin = 4 * (chance * (1 - chance) / len(share)).sqrt() + 1e-6
        assert (share.mean() - chance).abs() <= margin


def test_held_actions_have_no_probabilities_for_a_batch_but_on_average():
    exploration, q = Mixed(4, 0.3), torch.arange(3.0).expand(8, 3)
    with pytest.raises(dqn.UserError, match=r"decision\.chance"):
        exploration.probabilities(q, None)
    average = exploration.on_average().probabilities(q, None)
    assert average[0].tolist() == pytest.approx([0.1, 0.1, 0.8])


class AsIfPlain(ExpectedSarsa):
    def bootstrap(self, batch, estimates):
        plain = EpsilonGreedy(estimates.behaviour.epsilon.number)
        return super().bootstrap(batch, estimates._replace(behaviour=plain))


def test_a_rule_sees_the_exploration_on_average_and_on_its_schedule():
    expected = weights_after(loop_with(target=AsIfPlain))
    assert torch.equal(weights_after(loop_with(target=ExpectedSarsa)), expected)


class Bonus(dqn.LossTerm):
    def __init__(self):
        super().__init__()
        self.table, self.seen = nn.Buffer(torch.zeros(2)), collections.Counter()
        self.mean, self.batches = nn.Buffer(torch.zeros(4)), nn.Buffer(torch.zeros(()))

    def forward(self, batch, prediction):
        return torch.zeros_like(batch.reward)


class CountsInABuffer(Bonus):
    def bonus(self, batch):
        self.table.scatter_add_(0, batch.action, torch.ones_like(batch.reward))
        return self.table[batch.action].rsqrt()


class CountsInADict(Bonus):
    def bonus(self, batch):
        self.seen.update(batch.action.tolist())
        return torch.tensor([self.seen[action] for action in batch.action.tolist()]).rsqrt()


class KeepsAMean(Bonus):
    def bonus(self, batch):
        self.batches.add_(1)
        self.mean.add_((batch.obs.mean(0) - self.mean) / self.batches)
        return (batch.obs - self.mean).norm(dim=1)


@pytest.mark.parametrize(
    ("term", "seeds"), [(CountsInABuffer, 1), (CountsInABuffer, 3), (CountsInADict, 1)]
)
def test_counting_replays_in_a_bonus_is_refused_before_training(term, seeds):
    with pytest.raises(dqn.UserError, match=r"Count in `extras\(decision\)`"):
        loop_with(losses=term, seeds=seeds)


def test_a_bonus_may_keep_a_running_mean():
    loop = loop_with(losses=KeepsAMean, seeds=2)
    loop.run()
    assert loop.learner.losses.terms["own"].network.batches.tolist() == [loop.learner.updates] * 2
