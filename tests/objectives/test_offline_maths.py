"""The terms, the cloned policy and the samplers, against values worked by hand."""

import functools
import math

import numpy as np
import pytest
import torch
from logged_tasks import cartpole, corridor
from scripted import ends_of_returns

from dqn.networks import Readout, ScalarHead
from dqn.networks.batch_constrained import BatchConstrained
from dqn.objectives import Prediction
from dqn.objectives.conservative import Conservative, repeats
from dqn.objectives.margin import Margin
from dqn.replay import Batch, Cadence, Prioritized, Rank, Uniform
from dqn.replay.logged import Logged, LoggedRing
from dqn.schedules import Clock
from dqn.values import ActionValues


def term_on(term, q, actions, mask=None, demonstrated=None):
    q, action = torch.tensor(q), torch.tensor(actions)
    mask, demonstrated = (x and torch.tensor(x) for x in (mask, demonstrated))
    batch = Batch(None, action, None, None, None, None, mask, None, demonstrated)
    return term(batch, Prediction(None, 100 * q, q, None, None, None)).tolist()


def test_the_conservative_term_is_the_soft_maximum_less_the_logged_value():
    q = [[0.0, math.log(3), 50.0]] * 2
    legal = [[True, True, False]] * 2
    assert term_on(Conservative(2), q, [0, 1], legal) == pytest.approx(
        [2 * math.log(4), 2 * math.log(4 / 3)]
    )
    assert term_on(Conservative(1, 0.01), q, [0, 2]) == pytest.approx([50, 0])


def test_the_conservative_weight_falls_with_the_root_of_the_repeats():
    log = corridor()
    assert (repeats(log), repeats(cartpole())) == (log.transitions / 4, 1)
    (term := Conservative(3, by_repeats=True)).see_data(log)
    assert term.weight * term.factor == pytest.approx(3 / math.sqrt(log.transitions / 4))


def test_the_margin_is_asked_of_demonstrated_rows_against_legal_actions():
    q = [[1.0, 0.5, 0.0], [2.0, 0.5, 0.0], [0.0, 9.0, 0.0], [0.0, 9.0, 0.0]]
    legal = [[True] * 3] * 3 + [[True, False, True]]
    found = term_on(Margin(2, 0.8), q, [0] * 4, legal, [True, True, False, True])
    assert found == pytest.approx([0.6, 0, 0, 1.6])


@pytest.mark.parametrize(("threshold", "order"), [(0, [2, 1, 0]), (0.3, [1, 0, 2]), (1, [0, 1, 2])])
def test_actions_that_the_clone_finds_unlikely_rank_last_but_keep_their_atoms(threshold, order):
    inner = ScalarHead(1, functools.partial(Readout, num_actions=3))
    head = BatchConstrained(inner, 1, 3, threshold).requires_grad_(False)
    for layer, bias in (
        (inner.readout.streams[0], [1, 2, 9]),
        (head.policy[-1], np.log([6, 3, 1])),
    ):
        layer.weight.zero_()
        layer.bias.copy_(torch.tensor(bias))
    values = ActionValues(head, head.eval()(torch.zeros(1, 1)))
    assert values.q[0].argsort(descending=True).tolist() == order
    assert values.atoms().mean().tolist() == [[1, 2, 9]]
    outputs = ActionValues(head, head.train()(torch.zeros(1, 1))).outputs_of(torch.tensor([2]))
    assert head.loss(outputs, values.atoms_of(torch.tensor([1]))).item() == pytest.approx(
        7**2 / 2 - math.log(0.1)
    )


@pytest.mark.parametrize("kind", [Uniform, Prioritized, Rank])
def test_every_seed_draws_every_transition_from_one_copy_of_the_log(kind):
    log = cartpole(3)
    ring = LoggedRing(log, 3, members=2)
    assert ring.data["frames0"].data_ptr() == log.frames[0].ctypes.data
    (sampler := Logged(kind())).plan(Cadence(4000, 1, 500), 8)
    sampler.attach(ring)
    sampler.advance(Clock(100, 10))
    for rows in sampler.sample()[0]:
        assert rows.unique().tolist() == np.flatnonzero(~log.last).tolist()
    assert sampler.updates_earned(Clock(100, 10)) == 10


def test_sarsa_draws_no_window_whose_next_action_was_never_taken():
    log = cartpole()
    cut = np.flatnonzero(log.last & ~log.terminal)
    ring = LoggedRing(log, 2, needs_next_action=True)
    assert len(cut) and len(ring.starts) == log.transitions - 2 * len(cut)
    assert not np.isin(ends_of_returns(ring), cut).any()
