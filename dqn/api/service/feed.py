"""Experience from the journal: the source that takes the place of envs in the loop."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from dqn.acting import Decision
from dqn.api.service.joining import Joiner, Piece
from dqn.api.service.journal import Journal, Kind, row_type
from dqn.envs import Spaces, Step
from dqn.learners import Learner
from dqn.schedules import Clock
from dqn.training.actor import Actor
from dqn.training.loop import Loop
from dqn.training.sources import Episode

_EVENTS_PER_TICK = 64
# In decisions. Where very many episodes are open, waiting for long pieces would leave the learner
# with nothing but episodes that ended early.
_OLDEST_PIECE = 10_000


class Reenactor(Actor):
    """Shows the learner steps of one env, whose actions have been taken already."""

    def __init__(self, learner: Learner, spaces: Spaces, clip_rewards: bool) -> None:
        super().__init__(learner, spaces, 1, clip_rewards)
        self._chance = torch.ones(1, device=learner.device)

    def show(self, step: Step, action: np.ndarray, chance: float) -> None:
        self._actions.copy_(torch.tensor(action))
        self._chance.fill_(chance)
        self.act(step)

    @torch.no_grad()
    def _choose(self) -> None:
        learner, step, action = self._learner, self._step, self._actions
        _, values, _ = learner.q_function.act(self.state, step, lambda values: action)
        obs = learner.encoder(self.state.stacks(step.frames, step.first))
        decision = Decision(obs, action, values.q, self._chance, step.mask, step.first, step.last)
        learner.store(step, action, values, self.state, learner.extras_of(decision))


class Feed:
    """Lays pieces of episodes end to end in a ring of one env.

    Where a piece follows one of another episode, that other is cut, and bootstraps as after a time
    limit. So one episode at a time is stored just as an env's would be.

    Attributes:
        events: How many of the journal's it has taken in.
        decisions: How many of those were decisions.
        hurried: While this is set, steps are stored but not counted, and so earn no updates.
        has_met_a_mask: Whether any action has been illegal.
    """

    used_up, can_be_saved = False, True

    def __init__(self, journal: Journal, spaces: Spaces, clip_rewards: bool) -> None:
        self._journal, self._spaces, self._clip_rewards = journal, spaces, clip_rewards
        self._row_type = row_type(spaces)
        self.steps = self.events = self.decisions = 0
        self.hurried = self.has_met_a_mask = False
        self._newest: str | None = None  # the episode that can go on from the ring's newest row

    def start(self, loop: Loop) -> None:
        learner, self._ring = loop.learner, loop.learner.ring
        self._actor = Reenactor(learner, self._spaces, self._clip_rewards)
        self._actor.choose = loop.graphed(self._actor.choose, "Storing", learner.components)
        # Most steps of such a piece have their whole window.
        self._joiner = Joiner(2 * self._ring.lookahead - 1, _OLDEST_PIECE)

    def tick(self, clock: Clock, learn: Callable[[], None]) -> list[Episode]:
        episodes = []
        for event in list(self._journal.events(self.events, _EVENTS_PER_TICK)):
            self.events, self.decisions = event.number, event.decisions
            if (piece := self._joiner.take(event)) is None:
                continue
            if piece.steps:
                self._store(event.episode, piece, clock, learn)
            if piece.end is not None and self._newest == event.episode:
                self._cut()  # The caller may use its name again.
            if piece.end in (Kind.TERMINATED, Kind.TRUNCATED):
                episodes.append(Episode(0, 0, piece.total, piece.length, {}))
        return episodes

    def _store(self, episode: str, piece: Piece, clock: Clock, learn: Callable[[], None]) -> None:
        rows, goes_on = piece.array(self._row_type), self._newest == episode
        self.has_met_a_mask |= bool((rows["mask"] != self._spaces.actions.existing).any())
        if not goes_on:
            self._cut()
        for at in range(goes_on, len(rows)):
            row, end = rows[at : at + 1], piece.end if at == piece.steps else None
            step = Step(
                [row[str(field)] for field in range(len(self._spaces.fields))],
                reward=np.array([piece.rewards[at - 1] if at else 0.0]),
                terminated=np.array([end == Kind.TERMINATED]),
                truncated=np.array([end == Kind.TRUNCATED]),
                first=np.array([at == 0]),
                life_lost=np.array([False]),
                mask=row["mask"],
            )
            self._actor.show(step, np.array(row["action"].tolist()), row["chance"].item())
            clock.ticks += 1
            if at and not self.hurried:
                self.steps += 1
                clock.steps += 1
            learn()
        self._newest = episode

    def _cut(self) -> None:
        if self._newest is not None:
            self._ring.end_episodes(torch.ones(1, dtype=torch.bool))
        self._newest = None

    def state_dict(self) -> dict[str, Any]:
        self._journal.sync()  # After a power cut, no checkpoint may be ahead of the journal.
        counts = [self.steps, self.events, self.decisions]
        own = {"counts": counts, "newest": self._newest, "has_met_a_mask": self.has_met_a_mask}
        return {"journal": own | {"open": self._joiner.state_dict()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        own = state["journal"]
        self.steps, self.events, self.decisions = own["counts"]
        self._newest, self.has_met_a_mask = own["newest"], own["has_met_a_mask"]
        self._joiner.load_state_dict(own["open"], self._row_type)
