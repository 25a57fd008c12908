"""Builds what a learner stores into and draws from: a sampler, a reader, and any logged data."""

import functools
from typing import Any

import torch
from torch import nn

from dqn.acting import QFunction
from dqn.config.building.parts import build_env, of_kind, part, unused_keys
from dqn.config.settings import Settings
from dqn.data import Log
from dqn.envs import EnvSpec, Spaces
from dqn.envs.tensors import TensorEnv
from dqn.networks import Population
from dqn.replay import Cadence, Hindsight, Reader, Recent, Replay, Ring, Sampler, Transform
from dqn.replay.dead_moves import DeadMoves
from dqn.replay.demonstrations import MixedReplay
from dqn.replay.logged import Logged, LoggedRing, LogReplay
from dqn.replay.logged_sequences import LoggedSequenceReader, LoggedSequences
from dqn.replay.same_step_resets import SameStepResets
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
    encoder: nn.Module,
    rule: TargetRule,
    log: Log | None,
    env: EnvSpec | None,
) -> Replay:
    """`log` is the run's data, if it has any. An `env` saves making that of the settings."""
    sampler = _sampler(settings)
    cadence = Cadence(settings.batch_size, settings.steps_per_update, settings.warmup_steps)
    transforms = [_hindsight(settings, spaces, network, env)] if settings.hindsight else []
    if isinstance(env, TensorEnv) and env.endings.same_step:
        # These read an episode's end among other steps, or need an action that was taken there.
        in_rollouts = "replay" in unused_keys(settings)
        needs_a_row = settings.memory or in_rollouts or isinstance(rule, Sarsa)
        transforms.append(SameStepResets(keeps_final=env.endings.gives_final and not needs_a_row))
    if settings.dead_moves:
        transforms.append(DeadMoves())
    sequences = settings.memory and (
        network.network.state_size,
        settings.sequence_length,
        settings.burn_in,
    )
    options: dict[str, Any] = {"n_step": settings.n_step, "gamma": settings.gamma}
    cut = settings.cut_returns
    if cut == "auto":  # One continuous dimension or another is nearly always a little off its best.
        cut = not any(spaces.of_one.actions.ordered)
    options |= {"cut_returns": cut, "transforms": transforms}
    reader = SequenceReader(*sequences, **options) if sequences else Reader(**options)
    drawing = BySequence(sampler) if sequences else sampler
    own = Replay(spaces, settings.num_envs, drawing, cadence, reader, kind)
    if log is None:
        return own

    def agent() -> QFunction:
        return QFunction(encoder, network.view(noisy=False))

    if settings.demonstrations:  # Their actions are imitated, so they keep their own goals.
        options["transforms"] = []
    reader = LoggedSequenceReader(agent, *sequences, **options) if sequences else Reader(**options)

    @functools.cache
    def make_data(lookahead: int, seeds: int, device: torch.device) -> LoggedRing:
        needs_next_action = isinstance(rule, Sarsa)
        return LoggedRing(log, lookahead, seeds, device, settings.clip_rewards, needs_next_action)

    def logged(sampler: Sampler, cadence: Cadence) -> LogReplay:
        drawing = LoggedSequences(sampler) if sequences else Logged(sampler)
        return LogReplay(log, make_data, drawing, cadence, reader)

    if settings.demonstrations:
        return MixedReplay(own, logged, _sampler(settings), part(settings, "demonstrations"))
    return logged(sampler, cadence)


def _sampler(settings: Settings) -> Sampler:
    return of_kind(part(settings, "replay"), "replay", Sampler)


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
