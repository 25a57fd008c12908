"""Hindsight experience replay (Andrychowicz et al., 2017): what was reached becomes the goal."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dqn.acting import Timestep
from dqn.common.checks import Fraction, checked
from dqn.envs import Spaces
from dqn.envs.goals import Goals
from dqn.envs.trials.goal_checks import GoalSteps
from dqn.replay.goal_endings import GoalEndings
from dqn.replay.reader import Transform
from dqn.replay.steps import Steps
from dqn.replay.storage.ring import Ring

_STEPS_TO_CHECK = 1000


class Hindsight(Transform):
    """Gives drawn transitions a goal that was achieved later in their episode.

    Their rewards and terminations are worked out anew, step by step, before the n-step return. A
    transition keeps its real goal if it is not known whether the new one would have ended it.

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
        self._unchecked: list[GoalSteps] | None = []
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

    def attach(self, ring: Ring) -> None:
        super().attach(ring)
        # Episodes are numbered as rows are. The ring cannot hold two that have the same number.
        self.episode = nn.Buffer(torch.arange(ring.width))
        self.newest = nn.Buffer(torch.zeros(ring.size, dtype=torch.int64))  # row of each episode
        self.endings = GoalEndings(ring.members, self.goals.prize, self.goal_ends)

    def note(self, step: Timestep) -> dict[str, Tensor]:
        ring = self.ring
        self.episode.add_(step.first.to(ring.device), alpha=ring.width).remainder_(ring.size)
        self.newest.index_copy_(0, self.episode, ring.next_rows())
        return {"episode": self.episode}

    def forward(self, steps: Steps) -> Steps:
        rows = steps.rows[:, 0]
        chosen = torch.rand(len(rows), device=rows.device) < self.share
        return self.relabelled(steps, self.future(rows), chosen)

    def future(self, rows: Tensor) -> Tensor:
        """For each of `rows` [B], one of the later rows that its episode has so far, evenly."""
        ring = self.ring
        newest = self.newest.take(ring.take("episode", rows))
        later = (newest - rows) % ring.size // ring.width
        ticks = (torch.rand_like(rows, dtype=torch.float64) * later).long() + 1
        return torch.add(rows, ticks, alpha=ring.width) % ring.size

    def relabelled(self, steps: Steps, future: Tensor, chosen: Tensor) -> Steps:
        """The windows `steps` [B, T]. Those `chosen` [B] aim at what `future` [B] achieved."""
        ring, goal = self.ring, self.ring.take(self._achieved, future)
        reward, terminal, in_doubt = self._outcomes(steps, goal)
        later = steps.between(1, steps.rows.shape[1])
        # No action was chosen for the new goal, so none is known to be greedy for it.
        stops = terminal | later["last"] | ("explored" in steps)
        counts = stops.cumsum(1) == stops.long()  # the steps up to the first stop
        new = chosen.unsqueeze(1) & ~(in_doubt & counts).any(1, keepdim=True)
        outcomes = {"reward": reward, "discount": (~terminal).float()}
        changed = {
            name: torch.where(new, functional.pad(outcome, (1, 0)), steps[name])
            for name, outcome in outcomes.items()
        }
        if "explored" in steps:
            changed["explored"] = steps["explored"] | new
        stack, replaced = steps.stack(self._desired), new.unsqueeze(2)
        if ring.stack > 1:  # The zeros before an episode's start stay, as they do in acting.
            ages = torch.arange(ring.stack - 1, -1, -1, device=ring.device)
            replaced = replaced & (steps["age"].unsqueeze(2) >= ages)
        replaced = replaced.view(*replaced.shape, *[1] * (stack.ndim - 3))
        changed[self._desired] = torch.where(replaced, goal[:, None, None], stack)
        return steps.replace(**changed)

    def _outcomes(self, steps: Steps, goal: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What the windows `steps` [B, T] would have had with `goal` [B, ...].

        Returns:
            The rewards, the terminations, and which of those are in doubt, each [B, T − 1].
        """
        ring, count = self.ring, steps.rows.shape[1]
        later = steps.between(1, count)
        achieved, reward, terminal = later[self._achieved], later["reward"], later["discount"] == 0
        # The goal from before each step: an env may set the next as soon as one is reached.
        desired = steps.between(0, count - 1)[self._desired]
        goals = torch.stack([desired, goal.unsqueeze(1).expand_as(desired)])
        pairs = [x.flatten(0, 2).cpu().numpy() for x in (achieved.expand_as(goals), goals)]

        def real_and_new(compute: Callable[..., np.ndarray]) -> Tensor:
            return torch.from_numpy(compute(*pairs)).to(ring.device).view(2, *later.rows.shape)

        # Only the first step of a window is sure to lie within the episode.
        self._check(achieved[:, 0], desired[:, 0], reward[:, 0])
        rewards = real_and_new(self.goals.reward)
        if self.goals.terminated is not None:
            ends = real_and_new(self.goals.terminated).bool()
            in_doubt = torch.zeros_like(ends)
        else:
            if self.goals.succeeds is not None:
                succeeds = real_and_new(self.goals.succeeds).bool()
                scores = torch.where(succeeds, self.goals.prize, -torch.inf)
            else:  # Some goals may pay less than others.
                exact = (achieved == goals).reshape(*rewards.shape, -1).all(-1)
                scores = torch.where(exact, rewards.clamp(min=self.goals.prize), rewards)
            self.endings.note(later.rows[:, 0], scores[0, :, 0], terminal[:, 0])
            ends, in_doubt = self.endings(scores)
        real, new = rewards.clamp(-1, 1) if self.clip_rewards else rewards
        # What the real goal does not explain, such as a fine or a fall, holds for any goal.
        doubts = terminal & in_doubt[0] | in_doubt[1]
        return reward - real + new, terminal & ~ends[0] | ends[1], doubts

    def _check(self, *steps: Tensor) -> None:
        """Hold `compute_reward` against the first steps drawn, which show more than a trial."""
        if self._unchecked is None:
            return
        self._unchecked.append(GoalSteps(*(part.cpu().numpy() for part in steps)))
        if len(self._unchecked) * len(steps[0]) >= _STEPS_TO_CHECK:
            drawn, self._unchecked = GoalSteps.joined(self._unchecked), None
            self.goals.check(drawn, self.clip_rewards)
