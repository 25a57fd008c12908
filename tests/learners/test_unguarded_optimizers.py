"""An optimizer without its guards against the compiler is still that optimizer."""

import copy
import functools

import pytest
import torch

from dqn.optimizers import CentredRMSprop
from dqn.optimizers.unguarded import unguarded


@pytest.mark.parametrize(
    "make",
    [functools.partial(torch.optim.AdamW, weight_decay=0.5), torch.optim.RMSprop, CentredRMSprop],
)
def test_it_takes_the_same_steps_and_calls_its_hooks(make):
    weights = [torch.ones(3, requires_grad=True) for _ in range(2)]
    ours, theirs, calls = unguarded(make, weights[:1], lr=0.1), make(weights[1:], lr=0.1), []
    ours.register_step_post_hook(lambda *_: calls.append(1))
    for _ in range(3):
        for optimizer, weight in zip((ours, theirs), weights, strict=True):
            optimizer.zero_grad()
            (weight * torch.arange(3)).square().sum().backward()
            optimizer.step()
        ours.load_state_dict(copy.deepcopy(ours.state_dict()))
    assert type(ours) is type(theirs) and len(calls) == 3
    assert weights[0].equal(weights[1]) and weights[0][2] < 1
