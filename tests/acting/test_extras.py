"""What parts store on acting, and the true chance of each action."""

import copy
from typing import ClassVar

import pytest
import torch
from harness import TINY, loop_of, settings
from scripted import counting

import dqn
from dqn.exploration import Boltzmann, EpsilonGreedy, Mixed, Persistent

ROWS = 5000


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: EpsilonGreedy(0.3),
        lambda: Boltzmann(0.5),
        lambda: Persistent(ROWS, 0.3, longest=4),
        lambda: Mixed(ROWS, 0.3, longest=4, spell=3),
    ],
    ids=["epsilon_greedy", "boltzmann", "persistent", "mixed"],
)
def test_actions_are_taken_as_often_as_their_chances_say(make, masked):
    exploration = make()
    q = torch.tensor([1.0, 0.0, 1.0]).repeat(ROWS, 1)  # with a tie
    chances, taken = [], []
    for _ in range(8):
        mask = torch.arange(3) != torch.randint(4, (ROWS, 1)) if masked else None
        chances.append(exploration.probabilities(q, mask))
        taken.append(exploration.choose(q, mask).unsqueeze(1) == torch.arange(3))
    chances, taken = torch.cat(chances), torch.cat(taken).double()
    torch.testing.assert_close(chances.sum(1), torch.ones(len(chances)))
    # Not only on average: whenever it says 30%, the action is taken 30% of the time.
    for chance in chances.unique():
        cases = taken[chances == chance]
        error = (chance * (1 - chance) / len(cases)).sqrt()
        assert abs(cases.mean() - chance) <= 4.5 * error + 1e-6


class Notes(dqn.LossTerm):
    """Stores what it was shown, and keeps the batches in which that comes back."""

    window_steps = 1
    batches: ClassVar = []

    def extras(self, decision):
        shown = {"obs": decision.obs, "action": decision.action}
        return shown | {"chance": decision.chance, "last": decision.last}

    def forward(self, batch, prediction):
        self.batches.append(batch)
        return torch.zeros_like(batch.reward)


def with_terms(*terms, overrides=(), **changes):
    losses = {f"own{i}": {"_target_": f"{__name__}.{t.__name__}"} for i, t in enumerate(terms)}
    config = settings(*TINY, *overrides).changed(losses=losses, scale_inputs=False, **changes)
    return loop_of(config, counting(5))


def test_extras_come_back_with_their_own_rows():
    loop = with_terms(Notes, overrides=["exploration.epsilon=0.5", "exploration.spell=5"])
    Notes.batches.clear()
    loop.run()
    for batch in Notes.batches:
        assert torch.equal(batch.extras["obs"], batch.obs)
        assert torch.equal(batch.extras["action"], batch.action)
        assert torch.equal(batch.window.extras["obs"], batch.window.obs)
        assert torch.equal(batch.window.extras["last"][:, 1], batch.obs[:, 0] == 4)
    # The default exploration holds some of its random actions, and those are certain.
    chances = torch.cat([batch.extras["chance"] for batch in Notes.batches])
    assert 0 < chances.min() < 0.5 and chances.max() == 1


class Counts(dqn.LossTerm):
    """Numbers the ticks, and learns that number."""

    capturable = True

    def __init__(self):
        super().__init__()
        self.ticks = torch.nn.Buffer(torch.zeros(()))
        self.guess = torch.nn.Parameter(torch.zeros(()))

    def extras(self, decision):
        return {"tick": self.ticks.add_(1).expand_as(decision.chance)}

    def forward(self, batch, prediction):
        return (self.guess - batch.extras["tick"]).square()


@pytest.mark.parametrize("seeds", [1, 2])
def test_extras_are_asked_for_once_a_tick_and_are_saved(seeds):
    whole = with_terms(Counts, seeds=seeds)
    while whole.clock.steps < 200:
        whole.tick()
    saved = copy.deepcopy(whole.state_dict())
    whole.run()
    resumed = with_terms(Counts, seeds=seeds)
    resumed.load_state_dict(saved)
    resumed.run()
    ticks = whole.learner.ring.data["extras.tick"].view(-1, 4 * seeds)[: whole.clock.ticks]
    assert ticks.T.tolist() == [list(range(1, len(ticks) + 1))] * 4 * seeds
    torch.testing.assert_close(*(x.learner.state_dict()["losses"] for x in (resumed, whole)))


def test_two_parts_cannot_store_under_one_name():
    with pytest.raises(dqn.UserError, match="'tick'"):
        with_terms(Counts, Counts).run()
