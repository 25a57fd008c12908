"""Self-play with the defaults, judged by players that share no code with dqn."""

import argparse
import functools
import itertools
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

GAMES = {
    "connect four": "pettingzoo.classic.connect_four_v3:env",
    "tic-tac-toe": "pettingzoo.classic.tictactoe_v3:env",
}
PLOT = Path(__file__).parents[2] / "docs" / "images" / "two_player.png"
AGAINST_RANDOM, AGAINST_LOOK_AHEAD = 2000, 1000  # games


@functools.cache
def _lines(height: int, width: int, length: int) -> np.ndarray:
    """The cells of each winning line, [lines, length]."""
    lines = []
    directions = ((0, 1), (1, 0), (1, 1), (1, -1))
    for row, column, (down, right) in itertools.product(range(height), range(width), directions):
        cells = [(row + down * step, column + right * step) for step in range(length)]
        if all(0 <= r < height and 0 <= c < width for r, c in cells):
            lines.append([r * width + c for r, c in cells])
    return np.array(lines)


def look_ahead(observation: dict[str, np.ndarray], rng: np.random.Generator) -> int:
    """Connect four: win now if a move does, else leave no winning reply, else play at random."""
    own, other = observation["observation"].reshape(42, 2).T.astype(bool)
    lines, free = _lines(6, 7, 4), 6 - (own | other).reshape(6, 7).sum(0)

    def winning_cells(mine: np.ndarray) -> set[int]:
        nearly = lines[mine[lines].sum(1) == 3]
        return set(nearly[~mine[nearly]].tolist())

    wins, threats = winning_cells(own), winning_cells(other)
    open_cells = {
        column: 7 * (free[column] - 1) + column for column in np.flatnonzero(free).tolist()
    }

    def worth(column: int) -> int:
        cell = open_cells[column]
        replies = {*open_cells.values(), cell - 7} - {cell}
        return 1 if cell in wins else -bool(replies & threats)

    return max(open_cells, key=lambda column: (worth(column), rng.random()))


def lost_lines(policy: Any) -> int:
    """How many games of tic-tac-toe the policy loses, of all that can be played against it."""
    lines, lost = _lines(3, 3, 3), 0
    for seat in (0, 1):
        boards = np.zeros((1, 9), np.int8)  # 1 for the marks of the player to move, -1 for others
        for move in range(9):
            if move % 2 == seat:
                planes = np.stack([boards == 1, boards == -1], -1).reshape(-1, 3, 3, 2)
                cells = policy.act_batch({"observation": planes, "action_mask": boards == 0})
            else:
                games, cells = np.nonzero(boards == 0)
                boards = boards[games]
            boards[np.arange(len(boards)), cells] = 1
            won = (boards[:, lines] == 1).all(2).any(1)
            lost += int(won.sum()) if move % 2 != seat else 0
            boards = -boards[~won]
    return lost


def two_player(options: argparse.Namespace) -> None:
    import dqn

    curves: dict[str, list[Any]] = {name: [] for name in GAMES}
    steps = {"total_steps": options.steps} if options.steps else {}
    for seed, (name, game) in itertools.product(range(options.seeds), GAMES.items()):
        with tempfile.TemporaryDirectory() as folder:
            start = time.process_time()
            run = dqn.train(game, seed=seed, threads=1, run_dir=Path(folder, "run"), **steps)
            line = f"{name}, seed {seed}: {time.process_time() - start:.0f} s of CPU time"
            curves[name].append(run.evaluations)
            wins = (dqn.evaluate(run.policy, game, AGAINST_RANDOM) > 0).mean()
            line += f"; wins {wins:.1%} against random play"
            if name == "tic-tac-toe":
                print(f"{line}; {lost_lines(run.policy)} lines of play beat it")
            else:
                returns = dqn.evaluate(run.policy, game, AGAINST_LOOK_AHEAD, opponents=look_ahead)
                print(f"{line}, and {(returns > 0).mean():.1%} against the look-ahead")
        if not options.steps:
            plot(curves)


def plot(curves: dict[str, list[Any]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 2.6), layout="constrained")
    for axes, (name, runs) in zip(figure.subplots(1, 2, sharey=True), curves.items(), strict=True):
        for run in runs:
            axes.plot(np.divide(run["step"], 1000), run["return_mean"], "C0", alpha=0.6)
        axes.set(title=name, xlabel="thousands of moves", xlim=0)
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("return against random play")
    figure.savefig(PLOT, dpi=100)
