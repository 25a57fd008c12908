"""The memory of a network that plays both sides of a game."""

import torch
from torch import Tensor
from torch.nn import functional

from dqn.networks.recurrent.memory import Context, Memory


class GameMemory(Memory):
    """Keeps a state for each player, so that neither remembers what only the other has seen.

    A state [B, 2 S] is that of the player who waits, and then that of the one who moves. Outside
    self-play the turn never passes, so the first half stays blank. It is told no rewards, since
    those that a step brings are the last mover's.
    """

    @property
    def state_size(self) -> int:
        return 2 * super().state_size

    def turned(self, state: Tensor, discount: Tensor) -> Tensor:
        waiting, moving = state.chunk(2, 1)
        return torch.where(discount.unsqueeze(1) < 0, torch.cat([moving, waiting], 1), state)

    def forward(
        self, features: Tensor, state: Tensor, reward: Tensor, known: Tensor
    ) -> tuple[Tensor, Tensor]:
        waiting, moving = state.chunk(2, 1)
        features, cell_state = super().forward(features, moving, reward, torch.zeros_like(known))
        return features, torch.cat([waiting, cell_state], 1)

    def unroll(self, features: Tensor, context: Context) -> Tensor:
        """Each sequence becomes two: one player's steps, and then the other's as filling."""
        count, steps = context.first.shape
        # Which half of the stored state each step goes on from.
        player = (1 + (context.discount < 0).cumsum(1)) % 2
        order = torch.stack([player, 1 - player], 1).argsort(dim=2, stable=True)
        starts = torch.arange(count, device=order.device).unsqueeze(1) * steps
        rows = (order + starts.unsqueeze(2)).flatten()

        def by_player(column: Tensor) -> Tensor:
            return column.flatten(0, 1).index_select(0, rows).unflatten(0, (2 * count, steps))

        episode = by_player(context.first.cumsum(1))
        first = episode != functional.pad(episode[:, :-1], (1, 0))
        state, nothing = context.state.reshape(2 * count, -1), torch.zeros_like(first)
        blank = nothing.float()
        apart = Context(state, blank, nothing, first, by_player(context.action), blank)
        outputs = super().unroll(features.index_select(0, rows), apart)
        turn = torch.where(player == 1, player.cumsum(1), (1 - player).cumsum(1)) - 1
        return outputs.index_select(0, (2 * starts + player * steps + turn).flatten())
