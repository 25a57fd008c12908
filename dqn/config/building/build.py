"""Builds an agent from settings. Each part is offered what it may need, and takes it by name."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from dqn.common.errors import UserError
from dqn.config.building.instantiate import call, parameters_of
from dqn.config.building.logged import sources_of, with_smooth_endings
from dqn.config.building.network import (
    build_encoder,
    build_exploration,
    build_network,
    load_weights,
)
from dqn.config.building.parts import of_kind, part, part_factory, unused_keys
from dqn.config.building.replay import build_replay, ring_kind
from dqn.config.building.trials import refuse_scheduled_values, try_out, weights_within_memory
from dqn.config.combinations import refuse_pairs
from dqn.config.settings import Settings
from dqn.data import Log
from dqn.envs import Envs, EnvSpec, Spaces
from dqn.envs.batch import Purpose, derive_seed
from dqn.exploration import Exploration
from dqn.learners import Learner
from dqn.networks import Population
from dqn.objectives import LossTerm
from dqn.objectives.loss_term import TermNetwork
from dqn.optimizers import ScheduledOptimizer
from dqn.replay import Ring
from dqn.returns import Returns, SmoothEndings
from dqn.targets import TargetRule
from dqn.training.device import choose_threads
from dqn.training.loop import Loop
from dqn.training.precision import usable_precision


def _build_networks(
    settings: Settings, spaces: Spaces, encoder: Any, exploration: Exploration
) -> dict[str, nn.Module]:
    """One seed's network under "", and each of its loss terms under "losses.NAME"."""
    network: Any = build_network(settings, spaces, encoder, exploration)
    offered = {"input_shape": encoder.shape, "num_actions": spaces.actions.count}
    offered |= {"spaces": spaces, "gamma": settings.final_gamma}
    made = {"": network}
    for key in (f"losses.{name}" for name in settings.losses):
        sizes = {"features": network.num_features, "network": TermNetwork(network)}
        made[key] = of_kind(part(settings, key, **sizes, **offered), key, LossTerm)
    return made


def _build_members(
    settings: Settings,
    make: Callable[[], dict[str, nn.Module]],
    weights: Sequence[dict[str, torch.Tensor]],
) -> tuple[Population, dict[str, Population]]:
    """The network and the loss terms. Each seed gets the weights that it would have alone."""
    seeds = []
    for index in range(settings.seeds):
        torch.manual_seed(derive_seed(settings.seed + index, Purpose.WEIGHTS))
        seeds.append(made := make())
        if weights:
            load_weights(made[""], weights[index], f"init_from={settings.init_from}")
    batched = {key: Population([made[key] for made in seeds]) for key in seeds[0]}
    return batched[""], {name: batched[f"losses.{name}"] for name in settings.losses}


def build_learner(
    settings: Settings,
    spaces: Spaces,
    device: torch.device,
    weights: Sequence[dict[str, torch.Tensor]] = (),
    log: Log | None = None,
    env: EnvSpec | None = None,
) -> Learner:
    """`weights`, one set per member, replace the random ones. `log` is the run's data."""
    settings = settings.changed(precision=usable_precision(settings.precision, device))
    exploration = build_exploration(settings, spaces)
    target = of_kind(part(settings, "target", gamma=settings.final_gamma), "target", TargetRule)
    refuse_pairs(settings, spaces=spaces, exploration=exploration, target=target)
    encoder = build_encoder(settings, spaces)
    make = part_factory(settings, "learner")
    taken = set(parameters_of(make)) - set(unused_keys(settings))
    # Before the network: huge frames make that huge too, but the ring is the cause to name.
    ring = ring_kind(settings, spaces) if "replay" in taken else Ring
    networks = functools.partial(_build_networks, settings, spaces, encoder, exploration)
    # On a CPU each weight has a gradient, a target copy and Adam's two averages beside it.
    with weights_within_memory(copies=5 if device.type == "cpu" else 1):
        network, terms = _build_members(settings, networks, weights)
    refuse_scheduled_values(network, encoder)
    try_out(network, terms, encoder, spaces)
    for term in terms.values() if log is not None else ():
        term.network.see_data(log)
    schedule = settings.lr_schedule
    if isinstance(schedule, dict) and "_target_" in schedule:
        schedule = part(settings, "lr_schedule")
    optimizer = part_factory(settings, "optimizer")
    if "lr" in optimizer.keywords:
        raise UserError("the learning rate is the key lr, not optimizer.lr.")
    for name, value in optimizer.keywords.items():
        if isinstance(value, dict) and "start" in value:
            raise UserError(f"optimizer.{name} cannot follow a schedule. Only lr_schedule can.")
    returns = part(settings, "returns", n_step=settings.longest_n_step, gamma=settings.final_gamma)
    if log is not None and isinstance(returns, SmoothEndings):
        log = with_smooth_endings(log, settings, network)
    learner: Learner = call(
        make,
        "learner",
        network=network,
        encoder=encoder,
        exploration=exploration,
        target=target,
        target_sync=part(settings, "target_sync"),
        replay=build_replay(settings, spaces, ring, network, encoder, target, log, env),
        returns=of_kind(returns, "returns", Returns),
        augmentation=settings.augmentation
        and part(settings, "augmentation", input_shape=encoder.shape),
        losses=terms,
        optimizer=ScheduledOptimizer(
            optimizer, settings.lr, schedule, settings.max_grad_norm, settings.action_lr
        ),
        bound_targets=settings.bound_targets,
        lr=settings.lr,
        lr_schedule=schedule,
        num_envs=settings.num_envs,
        gamma=settings.final_gamma,
        spaces=spaces,
        device=device,
    )
    learner.surgery.make = networks
    return learner


def build_loop(
    settings: Settings,
    envs: Envs,
    device: torch.device,
    weights: Sequence[dict[str, torch.Tensor]] = (),
    say: Callable[[str], None] = print,
    log: Log | None = None,
) -> Loop:
    """The agent on `device`, ready to train on `envs`. This sets torch's thread count for it."""
    learner = build_learner(settings, envs.spaces, device, weights, log, envs.spec)
    torch.set_num_threads(choose_threads(settings.threads, learner.network, settings.batch_size))
    return Loop(
        envs,
        learner,
        settings.total_steps,
        settings.clip_rewards,
        cuda_graphs=settings.cuda_graphs and not settings.deterministic,
        cpu_graphs=settings.cpu_graphs,
        say=say,
        sources=sources_of(settings, envs, log),
    )
