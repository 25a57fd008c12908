"""Batches and their windows, against a plain list of all that happened."""

import random
from typing import NamedTuple

import pytest
import torch
from scripted import number_spaces

from dqn.acting import Timestep
from dqn.replay import Needs, Reader, Ring

ENVS, GAMMA = 3, 0.5


class Stored(NamedTuple):
    obs: float
    reward: float
    discount: float
    first: bool
    last: bool
    mask: list[bool]
    action: int
    explored: bool


def history(env, ticks):
    """One env's steps, with terminations, truncations, lost lives and turns that pass."""
    draw, steps = random.Random(env), []
    for time in range(ticks):
        first = not steps or steps[-1].last
        last, discount = not first and draw.random() < 0.2, draw.choice([1, 1, 1, -1, -1, 0])
        mask, explored = [True, draw.random() < 0.5], draw.random() < 0.2
        obs, reward, action = 100.0 * env + time + 1, draw.randint(-8, 8), draw.randrange(2)
        steps.append(Stored(obs, reward, discount, first, last, mask, action, explored))
    return steps


def stack_at(steps, time):
    return [0.0 if steps[time].first else steps[time - 1].obs, steps[time].obs]


def naive_return(steps, time, n_step, cut_returns):
    """The sum of the rewards, the factor on the value that follows, and the number of steps."""
    total, factor = 0.0, 1.0
    for count in range(1, n_step + 1):
        step = steps[time + count]
        total, factor = total + factor * step.reward, factor * GAMMA * step.discount
        if step.last or step.discount == 0 or (cut_returns and step.explored):
            break
    return total, factor, count


def add(ring, steps):
    obs, reward, discount, first, last, mask, action, explored = map(
        torch.tensor, zip(*steps, strict=True)
    )
    step = Timestep((obs.unsqueeze(1),), reward.float(), discount.float(), first, last, mask)
    return ring.add(step, action, explored=explored, **{"extras.note": -obs})


@pytest.mark.parametrize(
    ("n_step", "cut_returns", "needs"),
    [
        (1, False, Needs(window_steps=4)),
        (4, False, Needs(window_steps=2)),
        (3, True, Needs(window_steps=5)),
        (4, True, Needs(return_in_window=True)),
    ],
)
def test_a_window_holds_what_followed_across_ends_and_wraps(n_step, cut_returns, needs):
    reader = Reader(n_step, GAMMA, cut_returns)
    reader.plan(needs)
    ring = Ring(number_spaces(2, masked=True), 4 * ENVS, ENVS, reader.lookahead)
    reader.attach(ring)
    size = needs.window_steps or n_step
    histories, live, ended = [history(env, 3 * ring.length) for env in range(ENVS)], {}, 0

    for now, steps in enumerate(zip(*histories, strict=True)):
        new, expired = add(ring, steps)
        for row in expired.rows[expired.valid].tolist():
            del live[row]
        live |= dict.fromkeys(new.rows[new.valid].tolist(), now - reader.lookahead)
        if not live:
            continue
        batch = reader.read(torch.tensor(list(live)))
        window = batch.window
        for index, (row, time) in enumerate(live.items()):
            own = histories[row % ENVS]
            seen = own[time : time + size + 1]
            count = next((k for k, step in enumerate(seen) if step.last), size)
            assert window.valid[index].tolist() == [k < count for k in range(size)]
            ended += count < size

            seen = seen[: count + 1]
            stacks = [stack_at(own, time + k) for k in range(count + 1)]
            assert window.obs[0][index, : count + 1, :, 0].tolist() == stacks
            assert window.action[index, : count + 1].tolist() == [step.action for step in seen]
            assert window.mask[index, : count + 1].tolist() == [step.mask for step in seen]
            assert window.extras["note"][index, : count + 1].tolist() == [-x.obs for x in seen]
            assert window.reward[index, :count].tolist() == [step.reward for step in seen[1:]]
            assert window.discount[index, :count].tolist() == [GAMMA * x.discount for x in seen[1:]]
            assert window.reach[index] == naive_return(own, time, n_step, cut_returns)[2]

            summed = 1 if needs.return_in_window else n_step
            reward, discount, steps_summed = naive_return(own, time, summed, cut_returns)
            assert (batch.reward[index], batch.discount[index]) == (reward, discount)
            assert batch.next_obs[0][index, :, 0].tolist() == stack_at(own, time + steps_summed)
            assert batch.extras["note"][index] == -own[time].obs
    assert ended


def test_the_transitions_of_a_window_are_its_steps_one_by_one():
    reader = Reader(1, GAMMA)
    reader.plan(Needs(window_steps=3))
    ring = Ring(number_spaces(2, masked=True), 100, ENVS, reader.lookahead)
    reader.attach(ring)
    for steps in zip(*(history(env, 12) for env in range(ENVS)), strict=True):
        add(ring, steps)
    rows = torch.arange(5 * ENVS)
    for size in (2, 3):
        transitions = reader.read(rows).window.first(size).transitions()
        one_by_one = reader.read(ring.around(rows, 0, size).flatten())._replace(window=None)
        torch.testing.assert_close(transitions, one_by_one)
