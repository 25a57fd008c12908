"""How often a policy takes actions that the data hardly holds."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from dqn.networks import Encoder
from dqn.training.estimation.fitted_q import small_network
from dqn.training.estimation.transitions import Following
from dqn.values import only_legal

_RARE = 0.1  # of the probability that an even choice gives
_UPDATES, _BATCH_SIZE, _LR = 400, 256, 1e-2
_ROWS_JUDGED = 20_000


def unsupported_share(following: Following, encoder: Encoder, check: Callable[[], None]) -> float:
    """The share of states in which a clone of the data's policy finds the chosen action rare."""
    ring, clone = following.ring, small_network(following.log.spaces, encoder)

    def logits(rows: Tensor) -> Tensor:
        return only_legal(clone(encoder(ring.stacks(rows))).squeeze(-1), ring.mask(rows))

    def some(count: int) -> Tensor:
        return ring.starts[torch.randint(len(ring.starts), (count,))]

    optimizer = torch.optim.Adam(clone.parameters(), fused=True)
    for update in range(_UPDATES):
        check()
        optimizer.param_groups[0]["lr"] = _LR * (1 - update / _UPDATES)
        optimizer.zero_grad()
        with torch.enable_grad():
            rows = some(_BATCH_SIZE)
            functional.cross_entropy(logits(rows), ring.take("action", rows)).backward()
        optimizer.step()
    clone.eval()
    rare = []
    for rows in following.in_parts(some(_ROWS_JUDGED)):
        scores = logits(rows)
        chance = scores.softmax(1).gather(1, following.chosen[rows, None]).squeeze(1)
        rare.append(chance * scores.isfinite().sum(1) < _RARE)
    return float(torch.cat(rare).float().mean())
