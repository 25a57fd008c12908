"""The n-step return of a window, further columns, and rings over stored episodes."""

import numpy as np
import pytest
import torch
from harness import log_of
from scripted import number_spaces, reader_of, ring_of, tick

from dqn.data.log import LoggedEpisode
from dqn.replay import Ring
from dqn.replay.logged import LoggedRing
from dqn.replay.n_step import n_step_return

ACTION = torch.zeros(1, dtype=torch.int64)


def returned(discount=(1, 1, 1), cut="000"):
    """The sum of the rewards 1, 2 and 4, the factor on what follows, and the last step."""
    rewards, cuts = torch.tensor([[1.0, 2.0, 4.0]]), torch.tensor([[x == "1" for x in cut]])
    powers = torch.tensor([1, 0.5, 0.25, 0.125])
    terms = n_step_return(rewards, torch.tensor([discount]).float(), cuts, powers)
    return tuple(x.item() for x in terms)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, (3, 0.125, 2)),
        ({"cut": "011"}, (2, 0.25, 1)),
        ({"discount": (1, 0, 1)}, (2, 0, 1)),
        ({"discount": (-1, -1, -1)}, (1 - 1 + 1, -0.125, 2)),
        ({"discount": (1, -1, 1)}, (1 + 1 - 1, -0.125, 2)),
        ({"discount": (-1, -1, 1), "cut": "010"}, (1 - 1, 0.25, 1)),
    ],
)
def test_returns_of_a_window_by_hand(flags, expected):
    assert returned(**flags) == expected


def test_a_row_is_drawable_only_while_its_whole_window_is_stored():
    ring, live = Ring(number_spaces(4), 5, envs=1, lookahead=4), {}
    for time in range(40):
        new, expired = ring.add(tick(time), ACTION, pair=torch.tensor([[time, -time]]).float())
        if expired.valid:
            del live[int(expired.rows)]
        if new.valid:
            live[int(new.rows)] = time - 4
        assert len(live) == min(max(time - 3, 0), 5)
        for row, born in live.items():
            assert ring.tick_of(torch.tensor(row)) == born
            pairs = ring.take("pair", ring.around(torch.tensor([row]), -min(born, 3), 5))
            assert pairs[0, :, 1].tolist() == [-t for t in range(max(born - 3, 0), born + 5)]


def test_a_ring_over_stored_episodes_gives_what_one_that_was_filled_gives():
    ends, ticks, episodes = [3, 5, 11], [], []
    for start, end in zip([0, 4, 6], ends, strict=True):
        times = np.arange(start, end + 1)
        ticks += [
            tick(t + 1, t * (t > start), t == 5, t == end, t == start) for t in times.tolist()
        ]
        episodes.append(LoggedEpisode([times[:, None] + 1], 0 * times[1:], times[1:], end == 5))
    log = log_of(number_spaces(3), episodes)
    filled, held = ring_of(ticks, stack=3, lookahead=2), LoggedRing(log, lookahead=2)
    rows = torch.tensor(sorted(set(range(12)) - set(ends)))
    torch.testing.assert_close(*(reader_of(ring, 0.5).read(rows) for ring in (held, filled)))
    assert np.shares_memory(held.data["frames0"].numpy(), log.frames[0])
