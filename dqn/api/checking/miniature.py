"""A run's agent, with a small replay and small batches, on steps that are given beforehand."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from dqn.acting import State
from dqn.common.errors import FaultyPart, UserError
from dqn.config.building.build import build_learner
from dqn.config.building.instantiate import parameters_of
from dqn.config.building.parts import part_factory
from dqn.config.settings import Settings
from dqn.data import Log
from dqn.envs import EnvSpec, Spaces, Step
from dqn.envs.none import NoEnv
from dqn.schedules import Clock
from dqn.training.actor import Actor
from dqn.training.loop import Loop
from dqn.training.sources import Episode, Reading, Source

ENVS, TICKS = 4, 48  # of each seed. Schedules in % take about this many ticks.
_MOST_TICKS = 2000
_REHEARSED = ("head", "target", "returns", "replay", "exploration", "learner")


class Tape:
    """A source that shows `steps` over and over, whatever the agent does."""

    used_up, can_be_saved = False, True

    def __init__(self, steps: Sequence[Step]) -> None:
        self._tape, self.steps = steps, 0

    def start(self, loop: Loop) -> None:
        count = len(self._tape[0].reward)
        self._actor = actor = Actor(loop.learner, loop.envs.spaces, count, clip_rewards=False)
        actor.choose = loop.graphed(actor.choose, "Acting", loop.learner.components)

    def tick(self, clock: Clock, learn: Callable[[], None]) -> list[Episode]:
        self._actor.act(self._tape[self.steps // ENVS % len(self._tape)])
        clock.ticks += 1
        learn()
        self.steps += ENVS
        return []

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "acting": self._actor.state._asdict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        self._actor.state.copy_(State(**state["acting"]))


class Miniature:
    """Builds small copies of a run on the CPU, where they repeat bit for bit.

    Args:
        settings: The run's.
        spec: Its env, which is never stepped.
        spaces: What that shows.
        log: The run's data, if it has any.
    """

    def __init__(self, settings: Settings, spec: EnvSpec, spaces: Spaces, log: Log | None) -> None:
        self._settings, self._spec, self._spaces, self._log = _shrunk(settings), spec, spaces, log

    def loop(
        self,
        tapes: Sequence[Sequence[Step]],
        graphs: bool = False,
        say: Callable[[str], None] = print,
    ) -> Loop:
        """A new agent with one seed for each of `tapes`. `say` is told if a graph gives way."""
        settings = self._settings.changed(seeds=len(tapes))
        torch.manual_seed(settings.seed)
        learner = build_learner(
            settings, self._spaces, torch.device("cpu"), log=self._log, env=self._spec
        )
        sources: list[Source] = [Tape([Step.joined(tick) for tick in zip(*tapes, strict=True)])]
        if self._log is not None and not settings.demonstrations:
            sources = [Reading(self._log, settings.steps_per_update)]
        seeds = range(settings.seed, settings.seed + settings.seeds)
        envs = NoEnv().stand_in(self._spec.name, self._spaces, seeds)
        total_steps = (learner.ring.lookahead + TICKS) * ENVS
        return Loop(envs, learner, total_steps, say=say, cpu_graphs=graphs, sources=sources)


def train_until(loop: Loop, updates: int) -> Loop:
    for _ in range(_MOST_TICKS):
        if loop.learner.updates >= updates:
            return loop
        loop.tick()
    raise UserError(f"{_MOST_TICKS * ENVS:,} steps gave only {loop.learner.updates} updates.")


def blank_steps(spaces: Spaces) -> list[Step]:
    """One short episode of observations that are as near to 0 as their bounds allow."""
    frames = [
        np.stack([np.clip(0, field.low, field.high)] * ENVS).astype(field.dtype)
        for field in spaces.fields
    ]
    mask = spaces.blank_masks(ENVS)
    yes, no = np.ones(ENVS, bool), np.zeros(ENVS, bool)
    flags = [(no, no, yes), *[(no, no, no)] * 5, (yes, no, no)]
    return [Step(frames, 1.0 * ~each[2], *each, life_lost=no, mask=mask) for each in flags]


def rehearse(settings: Settings, spec: EnvSpec, spaces: Spaces) -> None:
    """Make two updates on blank steps, so that a faulty part need not wait for the warm-up.

    Shipped parts need none, and nor does a run on logged data, whose updates start at once.
    """
    if settings.data or all(
        getattr(settings, k)["_target_"].startswith("dqn.") for k in _REHEARSED
    ):
        return
    with torch.random.fork_rng(devices=[]):
        try:
            tapes = [blank_steps(spaces)] * min(settings.seeds, 2)
            train_until(Miniature(settings, spec, spaces, None).loop(tapes), updates=2)
        except FaultyPart:
            raise
        except Exception:  # Blank steps may be the cause. If not, the run itself will say so.
            return


def _shrunk(settings: Settings) -> Settings:
    def smaller(key: str, argument: str, ticks: int) -> dict[str, Any]:
        taken = argument in parameters_of(part_factory(settings, key))
        return getattr(settings, key) | ({argument: ticks * ENVS} if taken else {})

    return settings.changed(
        num_envs=ENVS,
        batch_size=min(settings.batch_size, 12),
        steps_per_update=ENVS,
        warmup_steps=4 * ENVS,
        sequence_length=min(settings.sequence_length, 3),
        burn_in=min(settings.burn_in, 2),
        replay=smaller("replay", "capacity", ticks=16),  # so that the ring wraps
        learner=smaller("learner", "rollout_steps", ticks=6),
        demonstrations=settings.demonstrations and settings.demonstrations | {"pretrain_steps": 0},
        precision="float32",
        compress_replay=False,
    )
