"""Learns from real steps which rewards mean that the goal has ended the episode."""

from typing import Literal

import torch
from torch import Tensor, nn

KEPT_ENDINGS = 31  # a prime, so that the rows of any one env spread over all the places
_WITNESSES = 4  # A fall beside the goal looks like a success, but seldom several times.


class GoalEndings(nn.Module):
    """A reward no better than one after which a real episode went on does not end an episode.

    A better one does, if real episodes have ended at it or below it. The rest are in doubt.

    Args:
        members: The number of seeds, each of which has its own evidence.
        prize: The reward of being exactly at the goal.
        goal_ends: Whether that ends an episode, or "auto".
    """

    def __init__(self, members: int, prize: float, goal_ends: bool | Literal["auto"]) -> None:
        super().__init__()
        self.prize, self.goal_ends = prize, goal_ends
        # Of the real steps drawn so far: the best reward of one that terminated, the best of one
        # that did not, and minus the worst of one that did not.
        self.records = nn.Buffer(torch.full((3, members, 1), -torch.inf))
        # Low rewards of those that terminated and beat all that did not. A row has one place.
        self.lowest = nn.Buffer(torch.full((members, KEPT_ENDINGS), torch.inf))

    def note(self, rows: Tensor, reward: Tensor, ended: Tensor) -> None:
        """Take in the real steps that arrive at `rows`. All are [B, n], one seed after another."""
        rows, reward, ended = (x.reshape(len(self.lowest), -1) for x in (rows, reward, ended))
        seen = torch.stack([reward, reward, -reward])
        seen.masked_fill_(torch.stack([~ended, ended, ended]), -torch.inf)
        self.records.clamp_(min=seen.amax(-1, keepdim=True))
        bar = self.records[1]
        self.lowest.masked_fill_(self.lowest <= bar, torch.inf)
        witnesses = reward.masked_fill(~ended | (reward <= bar), torch.inf)
        self.lowest.scatter_reduce_(1, rows % KEPT_ENDINGS, witnesses, "amin")

    def forward(self, rewards: Tensor) -> tuple[Tensor, Tensor]:
        """Which of `rewards` [2, B, n] end an episode, and which are in doubt."""
        best_ending, bar, minus_worst = self.records
        by_seed = rewards.view(2, len(bar), -1)
        above = (by_seed > bar) & (self.goal_ends is not False)
        # A prize far above all other rewards may take hindsight to find, and most such goals end.
        stands_out = (bar == -minus_worst) | (self.prize - bar >= bar + minus_worst)
        prize_ends = (best_ending >= self.prize) | stands_out | (self.goal_ends is True)
        edge = self.lowest.kthvalue(_WITNESSES, 1, keepdim=True).values
        ends = above & (by_seed >= torch.where(prize_ends, edge.clamp(max=self.prize), edge))
        return ends.view_as(rewards), (above & ~ends).view_as(rewards)
