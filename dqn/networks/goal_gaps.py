"""Shows a network how far the achieved goal is from the desired one."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dqn.envs.fields import Field
from dqn.envs.goals import goal_fields
from dqn.envs.spaces import Spaces
from dqn.networks.encoder import Inputs


def with_goal_gaps(make_encoder: Callable[[Spaces], Any], spaces: Spaces) -> Any:
    """The encoder of `spaces`, with the gaps between the goals unless these are images."""
    achieved, desired = goal_fields(spaces)
    if spaces.fields[desired].is_image or len(spaces.fields[desired].shape) > 3:
        return make_encoder(spaces)
    return GoalGaps(make_encoder, spaces, achieved, desired)


class GoalGaps(nn.Module):
    """Adds desired − achieved and its size to an observation; for labels, whether they differ.

    Rewards depend on this gap, which a network would otherwise spend most of its run on finding.
    """

    def __init__(
        self, make_encoder: Callable[[Spaces], Any], spaces: Spaces, achieved: int, desired: int
    ) -> None:
        super().__init__()
        self.achieved, self.desired = achieved, desired
        goal = spaces.fields[desired]
        self.labels = goal.categorical
        widest = (
            np.ones(goal.low.size) if self.labels else np.tile((goal.high - goal.low).ravel(), 2)
        )
        gaps = Field(("goal_gaps",), "float32", -widest, widest)
        self.encoder = make_encoder(dataclasses.replace(spaces, fields=(*spaces.fields, gaps)))
        self.shape, self.newest = self.encoder.shape, getattr(self.encoder, "newest", None)

    def forward(self, stacks: tuple[Tensor, ...]) -> Inputs:
        """`stacks` holds each field as [B, stack, ...]."""
        achieved, desired = (
            stacks[at].unsqueeze(-1).flatten(2) for at in (self.achieved, self.desired)
        )
        if self.labels:
            return self.encoder((*stacks, (achieved != desired).float()))
        gaps = desired.float() - achieved.float()
        return self.encoder((*stacks, torch.cat([gaps, gaps.abs()], 2)))
