"""Finds each logged step's chance of ending its episode, where endings are mostly luck.

That chance is a far simpler function than the values are. So a network that is stopped early can
pool the endings of the whole log, where the values would follow those of each small part of it.
Its errors would pass into the values, and so each step's nearest others are asked to bear it out.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dqn.data import Log
from dqn.data.holdout import Split
from dqn.networks.encoder import Encoder
from dqn.training.estimation.regression import fit_endings
from dqn.training.estimation.transitions import Transitions, rows_of

_FEWEST_ENDINGS = 100  # Fewer would leave the fit to chance.
_MOST_STEPS, _MOST_INPUTS = 50_000, 256  # Every step is compared with every other.
_MOST_UNUSUAL = 2  # times the variance of all rewards
_NEIGHBOURS, _ROWS_AT_ONCE = 3, 512
_LIKELY = 1 / 3  # An ending with a higher chance counts as foretold,
_MOST_FORETOLD = 0.3  # and at most this share of them may be.
_MOST_MISFIT = 4.0  # standard errors
_UPDATES, _SEED = 400, 0


@torch.no_grad()
def with_ending_chances(log: Log) -> Log:
    """`log` with its `ending_chance`, or with a note on why it has none.

    Only steps that are not held out have a say. One whose ending was foretold gets its outcome, 0
    or 1, as its chance, so that a rare but sure ending keeps its full cost.
    """
    rows = rows_of(~log.last if log.held_out is None else ~(log.last | log.held_out))
    ended, reward = log.terminal[rows.numpy() + 1], log.reward[rows.numpy() + 1].astype(float)
    if ended.sum() < _FEWEST_ENDINGS or ended.all():
        return log
    encoder = Encoder(log.spaces)
    shape = encoder.shape
    if not isinstance(shape, tuple) or len(shape) != 1:
        return as_they_happened(log, "their chances can be checked only for rows of numbers")
    if shape[0] > _MOST_INPUTS or len(rows) > _MOST_STEPS:
        return as_they_happened(log, "the log is too large to check their chances")
    # A goal's reward makes up for the future that it costs, and both would have to be smoothed.
    if np.square(reward[ended] - reward.mean()).mean() > _MOST_UNUSUAL * reward.var():
        return as_they_happened(log, "they have rewards of their own")

    data = Transitions(log, Split.unseen(log), 1.0, torch.device("cpu"))
    nearest = _nearest(encoder(data.stacks(rows)), data.action[rows], data.piece[rows])
    # A step's own outcome has no say in this, or those that are left would end too seldom.
    foretold = ended[nearest].all(1)
    foretold |= nearest[:, 0] == np.arange(len(rows))  # With no neighbours, it keeps its outcome.
    if foretold[ended].mean() <= _MOST_FORETOLD:
        logits = fit_endings(data, rows[~foretold], _UPDATES, _SEED)
        chance = data.read(logits, rows, data.action[rows]).value.sigmoid().numpy()
        foretold |= chance > _LIKELY
    if foretold[ended].mean() > _MOST_FORETOLD:
        return as_they_happened(log, "the features foretell them")
    chance = np.where(foretold, ended, chance)
    if _misfit(ended - chance, nearest) > _MOST_MISFIT:
        return as_they_happened(log, "their chances follow no smooth rule")

    chances = np.roll(log.terminal, -1).astype(np.float32)
    chances[rows.numpy()] = chance
    note = "endings seem to be mostly luck, so each step's chance of one is learnt in their place"
    return replace(log, ending_chance=chances, notes=(*log.notes, note))


def as_they_happened(log: Log, reason: str) -> Log:
    """`log` with a note on why its endings are not smoothed, if it has enough to matter."""
    if not _FEWEST_ENDINGS <= log.terminal.sum() < log.transitions:
        return log
    return replace(log, notes=(*log.notes, f"endings are learnt as they happened, since {reason}"))


def _nearest(inputs: Tensor, action: Tensor, episode: Tensor) -> np.ndarray:
    """For each of N steps, the most similar ones of other episodes with its action, [N, K]."""
    points = (inputs - inputs.mean(0)) / inputs.std(0).clamp(min=1e-12)
    # Or all the steps of a state that recurs would get the same few neighbours.
    points += 0.01 * torch.randn(points.shape, generator=torch.Generator().manual_seed(_SEED))
    # An action that is too rare to have neighbours has only itself.
    nearest = torch.arange(len(points)).unsqueeze(1).repeat(1, _NEIGHBOURS)
    for taken in action.unique():
        others = (action == taken).nonzero().squeeze(1)
        if len(episode[others].unique()) <= _NEIGHBOURS:
            continue
        for part in others.split(_ROWS_AT_ONCE):
            distances = torch.cdist(points[part], points[others])
            distances.masked_fill_(episode[part, None] == episode[others], torch.inf)
            nearest[part] = others[distances.topk(_NEIGHBOURS, largest=False).indices]
    return nearest.numpy()


def _misfit(errors: np.ndarray, nearest: np.ndarray) -> float:
    """By how many standard errors the `errors` [N] of neighbours agree. Luck alone gives 0."""
    products = errors[:, None] * errors[nearest]
    # Most pairs are each other's neighbours, and so count twice.
    return float(products.sum() / np.sqrt(2 * np.square(products).sum() + 1e-30))
