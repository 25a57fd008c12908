"""Hindsight experience replay (Andrychowicz et al., 2017): what was reached becomes the goal."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from dqn.common.checks import Fraction, checked
from dqn.envs import Spaces
from dqn.envs.goals import Goals
from dqn.replay.batch import Batch, Timestep
from dqn.replay.reader import Reader
from dqn.replay.returns import Window
from dqn.replay.ring import Column, Ring


class Hindsight(Reader):
    """Gives drawn transitions a goal that was achieved later in their episode.

    Their rewards and terminations are worked out anew, step by step, before the n-step return.

    Args:
        env: The env, whose `compute_reward` and `compute_terminated` are used.
        spaces: Its spaces.
        clip_rewards: Whether the stored rewards are clipped to ±1.
        share: The chance that a drawn transition gets a new goal.
        goal_ends: Whether reaching a goal terminates an episode, if the env has no
            `compute_terminated`. "auto" tells it from the real steps.
    """

    on_host = True

    @checked
    def __init__(
        self,
        env: Any,
        spaces: Spaces,
        clip_rewards: bool = False,
        share: Fraction = 0.8,
        goal_ends: bool | Literal["auto"] = "auto",
    ) -> None:
        super().__init__()
        self.goals = Goals(env, spaces)
        self.clip_rewards, self.share, self.goal_ends = clip_rewards, share, goal_ends
        self._achieved, self._desired = (
            f"frames{self.goals.achieved}",
            f"frames{self.goals.desired}",
        )

    def value_of_a_goal(self, gamma: float) -> float:
        """The return of a step that arrives at the goal, as far as is known before any play."""
        stays = self.goals.goes_on or (self.goals.terminated is None and self.goal_ends is False)
        prize = min(max(self.goals.prize, -1), 1) if self.clip_rewards else self.goals.prize
        return prize / (1 - gamma if stays and gamma < 1 else 1)

    def ring_options(self) -> dict[str, Any]:
        return {"columns": {"episode": Column((), "int64")}}

    def attach(self, ring: Ring) -> None:
        super().attach(ring)
        # Episodes are numbered as rows are. The ring cannot hold two that have the same number.
        self.episode = nn.Buffer(torch.arange(ring.width))
        self.newest = nn.Buffer(torch.zeros(ring.size, dtype=torch.int64))  # row of each episode
        self.columns = nn.Buffer(torch.arange(ring.width), persistent=False)
        # For each seed, of the real steps drawn so far: the best reward of one that terminated,
        # the best of one that did not, and minus the worst of one that did not.
        self.records = nn.Buffer(torch.full((3, ring.members, 1), -torch.inf))

    def note(self, step: Timestep, action: Tensor) -> dict[str, Tensor]:
        ring = self.ring
        self.episode.add_(step.first.to(ring.device), alpha=ring.width).remainder_(ring.size)
        now = torch.add(self.columns, ring.ticks, alpha=ring.width).remainder_(ring.size)
        self.newest.index_copy_(0, self.episode, now)
        return {"episode": self.episode}

    def read(self, rows: Tensor) -> Batch:
        chosen = torch.rand(len(rows), device=rows.device) < self.share
        return self.relabelled(rows, self.future(rows), chosen)

    def future(self, rows: Tensor) -> Tensor:
        """For each of `rows` [B], one of the later rows that its episode has so far, evenly."""
        ring = self.ring
        newest = self.newest.take(ring.take("episode", rows))
        later = (newest - rows) % ring.size // ring.width
        ticks = (torch.rand_like(rows, dtype=torch.float64) * later).long() + 1
        return torch.add(rows, ticks, alpha=ring.width) % ring.size

    def relabelled(self, rows: Tensor, future: Tensor, chosen: Tensor) -> Batch:
        """The transitions at `rows` [B]. Those `chosen` [B] aim at what `future` [B] achieved."""
        ring, goal = self.ring, self.ring.take(self._achieved, future)
        real = ring.window(rows)
        reward, terminal = self._outcomes(real, goal)
        new = chosen.unsqueeze(1)
        window = real._replace(
            reward=torch.where(new, reward, real.reward),
            terminal=torch.where(new, terminal, real.terminal),
            # No action was chosen for the new goal, so none is known to be greedy for it.
            cut=real.cut | new if ring.cut_returns else real.cut,
        )
        batch = ring.gather(rows, window=window)
        next_rows = ring.returns(rows, window)[0] if ring.stack > 1 else rows
        for stacks, at in ((batch.obs, rows), (batch.next_obs, next_rows)):
            stack, replaced = stacks[self.goals.desired], new
            if ring.stack > 1:  # The zeros before an episode's start stay, as they do in acting.
                ages = torch.arange(ring.stack - 1, -1, -1, device=ring.device)
                replaced = new & (ring.take("age", at).unsqueeze(1) >= ages)
            replaced = replaced.view(*replaced.shape, *[1] * (stack.ndim - 2))
            stack.copy_(torch.where(replaced, goal.unsqueeze(1), stack))
        return batch

    def _outcomes(self, window: Window, goal: Tensor) -> tuple[Tensor, Tensor]:
        """The rewards and terminations [B, n] that `window` would have had with `goal` [B, ...]."""
        ring = self.ring
        achieved = ring.take(self._achieved, window.rows)
        # The goal from before each step: an env may set the next as soon as one is reached.
        desired = ring.take(self._desired, (window.rows - ring.width) % ring.size)
        goals = torch.stack([desired, goal.unsqueeze(1).expand_as(desired)])
        pairs = [x.flatten(0, 2).cpu().numpy() for x in (achieved.expand_as(goals), goals)]

        def real_and_new(compute: Callable[..., np.ndarray]) -> Tensor:
            return torch.from_numpy(compute(*pairs)).to(ring.device).view(2, *window.rows.shape)

        rewards = real_and_new(self.goals.reward)
        if self.goals.terminated is None:
            ends = self._reaches(rewards, window.terminal)
        else:
            ends = real_and_new(self.goals.terminated).bool()
        real, new = rewards.clamp(-1, 1) if self.clip_rewards else rewards
        # What the real goal does not explain, such as a fine or a fall, holds for any goal.
        return window.reward - real + new, window.terminal & ~ends[0] | ends[1]

    def _reaches(self, rewards: Tensor, terminal: Tensor) -> Tensor:
        """Which `rewards` [2, B, n] end an episode: those that beat every step that went on."""
        members = self.ring.members
        # Only the first step of a window is sure to lie within the episode.
        first, ended = rewards[0, :, 0].view(members, -1), terminal[:, 0].view(members, -1)
        seen = torch.stack([first, first, -first])
        seen.masked_fill_(torch.stack([~ended, ended, ended]), -torch.inf)
        self.records.clamp_(min=seen.amax(-1, keepdim=True))
        best_ending, bar, minus_worst = self.records
        reached = rewards.view(2, members, -1) > bar
        if self.goal_ends == "auto":
            # While all steps earn the same, no goal has been met, and most such goals do end.
            return (reached & ((best_ending > bar) | (bar == -minus_worst))).view_as(rewards)
        return (reached & self.goal_ends).view_as(rewards)
