"""Hindsight experience replay (Andrychowicz et al., 2017): what was reached becomes the goal."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dqn.acting import Timestep
from dqn.common.checks import Fraction, checked
from dqn.data import Log
from dqn.envs import Spaces
from dqn.envs.goals import Goals
from dqn.envs.trials.goal_checks import GoalSteps
from dqn.replay.goal_endings import GoalEndings
from dqn.replay.reader import Transform
from dqn.replay.steps import EXTRAS, Steps
from dqn.replay.storage.ring import Ring

RELABELLED = "relabelled"  # in `batch.extras`: whether a row has another goal than its real one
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
        return {"episode": self.episode, EXTRAS + RELABELLED: torch.zeros_like(step.first)}

    def note_log(self, log: Log) -> dict[str, Tensor]:
        first, last = (torch.from_numpy(x).to(self.ring.device) for x in (log.first, log.last))
        self.newest = nn.Buffer(last.nonzero().squeeze(1), persistent=False)
        return {"episode": first.cumsum(0) - 1, EXTRAS + RELABELLED: torch.zeros_like(first)}

    def forward(self, steps: Steps) -> Steps:
        rows = steps.rows[:, 0]
        chosen = torch.rand(len(rows), device=rows.device) < self.share
        return self.relabelled(steps, self.future(rows), chosen)

    def on_sequences(self, steps: Steps) -> Steps:
        """Each episode of a sequence gets one goal, so that a memory sees a history that holds.

        To the episode that is under way at its start, that is a change of goal in mid-episode.
        """
        rows = steps.rows
        first = functional.pad(steps["last"][:, :-1], (1, 0))
        start = (torch.arange(rows.shape[1], device=rows.device) * first).cummax(1).values
        chosen = torch.rand(rows.shape, device=rows.device) < self.share
        goal = self.ring.take(self._achieved, self.future(rows).gather(1, start))
        reward, terminal, in_doubt = self._outcomes(steps, goal, rows.shape[1] - 1)
        in_doubt &= ~first[:, 1:]
        doubts = torch.zeros_like(start).scatter_add_(1, start[:, :-1], in_doubt.long())
        return self._aimed(steps, (chosen & (doubts == 0)).gather(1, start), goal, reward, terminal)

    def future(self, rows: Tensor) -> Tensor:
        """For each of `rows` [...], one of the later rows that its episode has so far, evenly."""
        ring = self.ring
        newest = self.newest.take(ring.take("episode", rows))
        later = (newest - rows) % ring.size // ring.width
        ticks = (torch.rand_like(rows, dtype=torch.float64) * later).long() + 1
        return torch.add(rows, ticks, alpha=ring.width) % ring.size

    def relabelled(self, steps: Steps, future: Tensor, chosen: Tensor) -> Steps:
        """The windows `steps` [B, T]. Those `chosen` [B] aim at what `future` [B] achieved."""
        goal = self.ring.take(self._achieved, future.unsqueeze(1).expand_as(steps.rows))
        # Only the first step of a window is sure to lie within the episode.
        reward, terminal, in_doubt = self._outcomes(steps, goal, 1)
        # No action was chosen for the new goal, so none is known to be greedy for it.
        stops = terminal | steps["last"][:, 1:] | ("explored" in steps)
        counts = stops.cumsum(1) == stops.long()  # the steps up to the first stop
        new = chosen.unsqueeze(1) & ~(in_doubt & counts).any(1, keepdim=True)
        return self._aimed(steps, new.expand_as(steps.rows), goal, reward, terminal)

    def _aimed(
        self, steps: Steps, new: Tensor, goal: Tensor, reward: Tensor, terminal: Tensor
    ) -> Steps:
        """`steps`, with `goal` [B, T, ...] and its outcomes [B, T − 1] where `new` [B, T] says."""
        ring, arrives = self.ring, functional.pad((new & ~steps["last"])[:, :-1], (1, 0))
        outcomes = {"reward": reward, "discount": (~terminal).float()}
        changed = {
            name: torch.where(arrives, functional.pad(outcome, (1, 0)), steps[name])
            for name, outcome in outcomes.items()
        }
        changed[EXTRAS + RELABELLED] = new
        if "explored" in steps:
            changed["explored"] = steps["explored"] | new
        stack, replaced = steps.stack(self._desired), new.unsqueeze(2)
        if ring.stack > 1:  # The zeros before an episode's start stay, as they do in acting.
            ages = torch.arange(ring.stack - 1, -1, -1, device=ring.device)
            replaced = replaced & (steps["age"].unsqueeze(2) >= ages)
        replaced = replaced.view(*replaced.shape, *[1] * (stack.ndim - 3))
        changed[self._desired] = torch.where(replaced, goal.unsqueeze(2), stack)
        return steps.replace(**changed)

    def _outcomes(self, steps: Steps, goal: Tensor, studied: int) -> tuple[Tensor, Tensor, Tensor]:
        """What the windows `steps` [B, T] would have had with `goal` [B, T, ...].

        It learns how the env works from the first `studied` steps of each.

        Returns:
            The rewards, the terminations, and which of those are in doubt, each [B, T − 1].
        """
        ring, count = self.ring, steps.rows.shape[1]
        later = steps.between(1, count)
        achieved, reward, terminal = later[self._achieved], later["reward"], later["discount"] == 0
        # The goal from before each step: an env may set the next as soon as one is reached.
        desired = steps.between(0, count - 1)[self._desired]
        goals = torch.stack([desired, goal[:, :-1]])
        pairs = [x.flatten(0, 2).cpu().numpy() for x in (achieved.expand_as(goals), goals)]

        def real_and_new(compute: Callable[..., np.ndarray]) -> Tensor:
            return torch.from_numpy(compute(*pairs)).to(ring.device).view(2, *later.rows.shape)

        played = ~steps["last"][:, :studied]  # An episode's last observation starts no step.
        self._check(played, achieved, desired, reward)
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
            # An ending at the lowest of rewards shows nothing.
            shown = scores[0, :, :studied].masked_fill(~played, -torch.inf)
            self.endings.note(later.rows[:, :studied], shown, terminal[:, :studied] | ~played)
            ends, in_doubt = self.endings(scores)
        real, new = rewards.clamp(-1, 1) if self.clip_rewards else rewards
        # What the real goal does not explain, such as a fine or a fall, holds for any goal.
        doubts = terminal & in_doubt[0] | in_doubt[1]
        return reward - real + new, terminal & ~ends[0] | ends[1], doubts

    def _check(self, played: Tensor, *columns: Tensor) -> None:
        """Hold `compute_reward` against the first steps drawn, which show more than a trial."""
        if self._unchecked is None:
            return
        steps = (column[:, : played.shape[1]][played].cpu().numpy() for column in columns)
        self._unchecked.append(GoalSteps(*steps))
        if sum(len(each.reward) for each in self._unchecked) >= _STEPS_TO_CHECK:
            drawn, self._unchecked = GoalSteps.joined(self._unchecked), None
            self.goals.check(drawn, self.clip_rewards)
