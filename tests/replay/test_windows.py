"""The n-step return of a window, further columns, and rings over stored episodes."""

import numpy as np
import pytest
import torch
from dqn.replay.returns import Window, n_step_return
from scripted import number_spaces, tick

from dqn.replay import Column, Ring
from dqn.replay.logged import LoggedRing

ACTION = torch.zeros(1, dtype=torch.int64)


def returned(terminal="000", cut="000", passed=None):
    def flags(text):
        return None if text is None else torch.tensor([[digit == "1" for digit in text]])

    rows, rewards = torch.tensor([[11, 12, 13]]), torch.tensor([[1.0, 2.0, 4.0]])
    window = Window(rows, rewards, flags(terminal), flags(cut), flags(passed))
    return tuple(x.item() for x in n_step_return(window, torch.tensor([1, 0.5, 0.25, 0.125])))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, (13, 3, 0.125)),
        ({"cut": "011"}, (12, 2, 0.25)),
        ({"terminal": "010"}, (12, 2, 0)),
        ({"passed": "111"}, (13, 1 - 1 + 1, -0.125)),
        ({"passed": "010"}, (13, 1 + 1 - 1, -0.125)),
        ({"passed": "110", "cut": "010"}, (12, 1 - 1, 0.25)),
    ],
)
def test_returns_of_a_window_by_hand(flags, expected):
    assert returned(**flags) == expected


def test_a_row_is_drawable_only_while_its_whole_window_is_stored():
    options = {"columns": {"pair": Column((2,), "float32")}, "n_step": 4}
    ring, live = Ring(number_spaces(4), 5, envs=1, **options), {}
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
    spaces, ends = number_spaces(3), {3, 5, 11}
    filled = Ring(spaces, 20, envs=1, n_step=2, gamma=0.5)
    for time in range(12):
        first = time == 0 or time - 1 in ends
        filled.add(tick(time + 1, time, time == 5, time in ends, first), ACTION)
    columns = {k: v[:12].numpy() for k, v in filled.data.items() if k != "age"}
    held = LoggedRing(spaces, columns, n_step=2, gamma=0.5)
    rows = torch.tensor(sorted(set(range(12)) - ends))
    torch.testing.assert_close(held.gather(rows), filled.gather(rows))
    assert np.shares_memory(held.data["frames0"].numpy(), columns["frames0"])
