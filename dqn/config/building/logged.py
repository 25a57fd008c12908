"""The settings and parts of a run that learns from logged data."""

import contextlib
import dataclasses

import torch

from dqn.common.errors import UserError
from dqn.config.building.parts import has_env, is_on_policy, part, unbuilt
from dqn.config.combinations import refuse_pairs
from dqn.config.settings import Settings
from dqn.data import Log
from dqn.data.holdout import Holdout, Split
from dqn.envs import Envs, EnvSpec
from dqn.envs.none import NoEnv
from dqn.envs.tensors import TensorBackend
from dqn.networks import Population, ScalarHead
from dqn.networks.heads.readout import FEW_ACTIONS
from dqn.returns import SmoothEndings
from dqn.training.estimation.ending_chances import as_they_happened, with_ending_chances
from dqn.training.estimation.limits import beyond_any_log
from dqn.training.playing import Playing
from dqn.training.sources import Reading, Source
from dqn.training.tensor_playing import TensorPlaying

_ABOUT_PLAYING = ("num_envs", "warmup_steps", "replay.capacity", "log_info")
_ABOUT_EVALUATION = ("eval", "stop_at_return")


def refuse_what_data_rules_out(settings: Settings, typed: set[str]) -> None:
    """`typed` are the keys that the user set."""
    if settings.data is None:
        wanted = settings.demonstrations or settings.holdout or "offline" in typed
        if wanted or not has_env(settings):
            raise UserError(
                "there is no logged data to learn from. Add experiment=offline or "
                "experiment=demonstrations, and data.source=FILE."
            )
        if unbuilt(settings, "returns") is SmoothEndings:
            raise UserError("returns=smooth_endings needs a log, so it is for experiment=offline.")
        return
    if settings.demonstrations:
        if settings.holdout:
            raise UserError(
                "holdout is for experiment=offline. With demonstrations, the env is the judge."
            )
        return
    if "offline" not in settings.choices:
        raise UserError(
            "data goes with experiment=offline or experiment=demonstrations. Add one of them."
        )
    for key in sorted(typed):
        if key in _ABOUT_PLAYING or (
            key.startswith("exploration.epsilon") and not is_on_policy(settings)
        ):
            raise UserError(f"{key} is about playing an env, and an offline run plays none.")
        if key.partition(".")[0] in _ABOUT_EVALUATION and not has_env(settings):
            raise UserError(f"{key} needs an env to evaluate in. Add env=gym env.id=ID.")


def envs_and_log(
    settings: Settings, spec: EnvSpec, stack: contextlib.ExitStack
) -> tuple[Envs, Log | None]:
    """The run's envs, which `stack` will close, and its data. The envs' spaces are the data's."""
    seeds = range(settings.seed, settings.seed + settings.seeds)
    data = settings.data and part(settings, "data")
    if data and isinstance(spec, NoEnv):
        log = data.load()
        return spec.stand_in(data.name, log.spaces, seeds), log
    envs = Envs(spec, settings.num_envs, seeds)
    stack.callback(envs.close)
    refuse_pairs(settings, spaces=envs.spaces)
    return envs, data.load(envs.spaces) if data else None


def held_out(log: Log, settings: Settings) -> tuple[Log, Holdout, Split]:
    """`log` as the run is to learn from it, the rule that splits it, and the use of each row."""
    shares = settings.holdout.model_dump() if settings.holdout else {}
    if beyond_any_log(log.spaces, bool(settings.memory)):
        shares["estimate"] = 0
    holdout = Holdout.of(log, **shares)
    split = holdout.split(log)
    return dataclasses.replace(log, held_out=split.choose | split.estimate), holdout, split


def with_smooth_endings(log: Log, settings: Settings, network: Population) -> Log:
    """`log` with the chances of its endings, if those suit the agent."""
    actions = log.spaces.actions
    if settings.memory or settings.hindsight or log.spaces.two_player:
        return as_they_happened(log, "their chances depend on more than the observation")
    if not isinstance(network.network.head, ScalarHead):
        return as_they_happened(log, "chances serve only head=scalar with no action filter")
    if actions.index_shape or actions.count > FEW_ACTIONS:
        return as_they_happened(log, "there are too many actions to tell each one's chance")
    if settings.bound_targets is True:
        return as_they_happened(log, "bound_targets=true holds a last step's target to its reward")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # A resumed run fits them again, and must get the very same.
    try:
        return with_ending_chances(log)
    finally:
        torch.set_num_threads(threads)


def sources_of(settings: Settings, envs: Envs, log: Log | None) -> list[Source]:
    """The loop's sources of steps, in a run with `log` as its data."""
    if log is not None and not settings.demonstrations:
        return [Reading(log, settings.steps_per_update)]
    playing: Source = Playing(settings.clip_rewards)
    if isinstance(envs.backend, TensorBackend):
        playing = TensorPlaying(
            envs.backend, settings.clip_rewards, settings.log_every, settings.log_info
        )
    if log is None:
        return [playing]
    return [pretraining(settings, log), playing]


def pretraining(settings: Settings, log: Log) -> Reading:
    """The steps on demonstrations alone, before any play."""
    return Reading(log, settings.steps_per_update, part(settings, "demonstrations").pretrain_steps)
