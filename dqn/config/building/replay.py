"""Builds what a learner stores into and draws from: a sampler, a reader, and any logged data."""

import functools
from typing import Any

import torch

from dqn.config.building.parts import build_env, of_kind, part
from dqn.config.settings import Settings
from dqn.data import Log
from dqn.envs import EnvSpec, Spaces
from dqn.networks import Population
from dqn.replay import Cadence, Hindsight, Reader, Recent, Replay, Ring, Sampler, Transform
from dqn.replay.demonstrations import MixedReplay
from dqn.replay.logged import LoggedRing, LogReplay
from dqn.replay.sampling.by_sequence import BySequence
from dqn.replay.sequences import SequenceReader
from dqn.replay.storage.compressed import ring_for
from dqn.targets import Sarsa, TargetRule


def ring_kind(settings: Settings, spaces: Spaces) -> type[Ring]:
    """That of the agent's own play. One whose frames alone cannot fit is refused."""
    sampler = _sampler(settings)
    if isinstance(sampler, Recent) or (settings.data and not settings.demonstrations):
        return Ring
    return ring_for(spaces, sampler.capacity, settings.seeds, settings.compress_replay)


def build_replay(
    settings: Settings,
    spaces: Spaces,
    kind: type[Ring],
    network: Population,
    rule: TargetRule,
    log: Log | None,
    env: EnvSpec | None,
) -> Replay:
    """`log` is the run's data, if it has any. An `env` saves making that of the settings."""
    sampler = _sampler(settings)
    cadence = Cadence(settings.batch_size, settings.steps_per_update, settings.warmup_steps)
    transforms = [_hindsight(settings, spaces, network, env)] if settings.hindsight else []
    reader = _reader(settings, network, transforms)
    drawing = BySequence(sampler) if settings.memory else sampler
    own = Replay(spaces, settings.num_envs, drawing, cadence, reader, kind)
    if log is None:
        return own

    @functools.cache
    def make_data(lookahead: int, seeds: int, device: torch.device) -> LoggedRing:
        options = settings.clip_rewards, isinstance(rule, Sarsa)
        return LoggedRing(log, lookahead, seeds, device, *options)

    def logged(sampler: Sampler, cadence: Cadence) -> LogReplay:
        return LogReplay(log, make_data, sampler, cadence, _reader(settings, network, []))

    if settings.demonstrations:
        return MixedReplay(own, logged, part(settings, "demonstrations"))
    return logged(sampler, cadence)


def _sampler(settings: Settings) -> Sampler:
    return of_kind(part(settings, "replay"), "replay", Sampler)


def _reader(settings: Settings, network: Population, transforms: list[Transform]) -> Reader:
    options: dict[str, Any] = {"n_step": settings.n_step, "gamma": settings.gamma}
    options |= {"cut_returns": settings.cut_returns, "transforms": transforms}
    if not settings.memory:
        return Reader(**options)
    sizes = network.network.state_size, settings.sequence_length, settings.burn_in
    return SequenceReader(*sizes, **options)


def _hindsight(
    settings: Settings, spaces: Spaces, network: Population, env: EnvSpec | None
) -> Transform:
    offered = {"spaces": spaces, "clip_rewards": settings.clip_rewards}
    made = part(settings, "hindsight", env=env or build_env(settings), **offered)
    transform: Transform = of_kind(made, "hindsight", Transform)
    if isinstance(made, Hindsight) and (scale := network.network.head.return_scale) is not None:
        # From 0, a prize of 1 makes errors far above the 1 − γ that a step loses. The best of many
        # actions then gains more than that at each backup, and the values grow without bound.
        scale.start_at(made.value_of_a_goal(settings.final_gamma))
    return transform
