"""Starts and resumes runs: everything is built and checked before a file is written."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from dqn.api.banner import banner
from dqn.common.errors import UserError
from dqn.common.hardware import in_units
from dqn.config.build import build_loop
from dqn.config.parts import build_env
from dqn.config.settings import Settings
from dqn.envs import Envs
from dqn.networks.population import CannotBatch
from dqn.runs import CHANGEABLE, trust
from dqn.runs.folder import RUNS, RunFolder
from dqn.training.console import say
from dqn.training.device import choose_device, using_device
from dqn.training.examiner import Examiner, Protocol
from dqn.training.loop import Loop
from dqn.training.trainer import Trainer
from dqn.training.truth import truth_gauges

Summaries = list[dict[str, Any]]  # one per seed

# These may differ from a checkpoint's. An env that no longer repeats is dealt with on restoring.
_NOT_THE_AGENT = {*CHANGEABLE, "run_dir", "init_from", "experiment", "choices", "eval", "env"}
_NOT_THE_AGENT |= {"log_info", "callbacks"}


def start(settings: Settings) -> Summaries:
    """Train a new run."""
    if settings.run_dir:
        RunFolder(settings.run_dir).require_unused()
    with _assembled(settings, fresh=True) as parts:
        name = settings.experiment or build_env(settings).name
        if parts:
            _check_disk(parts[0], RunFolder(settings.run_dir or RUNS))
        folder = RunFolder(settings.run_dir) if settings.run_dir else RunFolder.timestamped(name)
        with folder.held():
            folder.require_unused()  # again, now that nobody else can start here
            return _train(settings, folder, parts)


def resume(folder: RunFolder, settings: Settings) -> Summaries:
    """Go on with the run in `folder`, under `settings`, which the caller has found trustworthy."""
    if (group := folder.group) and not folder.checkpoint.exists():
        raise UserError(f"this seed trains with its group: {group.command('resume')}")
    return _resume(folder, settings)


def _resume(folder: RunFolder, settings: Settings) -> Summaries:
    for member in _members(settings, folder):
        if member is not folder and member.path.is_symlink():
            raise UserError(f"{member.path} is a link. Resuming would write where it points.")
    with folder.held():
        summaries = [member.load_summary() for member in _members(settings, folder)]
        reached = max((summary["env_steps"] for summary in summaries if summary), default=0)
        planned = Settings.of(folder.load_config()).total_steps
        if settings.total_steps < min(reached, planned):
            raise UserError(f"total_steps={settings.total_steps} is behind the run's {reached:,}.")
        done = [
            summary
            for summary in summaries
            if summary and summary.get("finished") and summary["env_steps"] >= settings.total_steps
        ]
        if len(done) == len(summaries):
            say(f"This run is finished. To extend it: {folder.command('resume')} total_steps=N")
            return done
        if settings.total_steps != planned:
            say(f"The plan was {planned:,} steps. Schedules given in % now follow the new one.")
        fresh = not folder.checkpoint.exists()
        if fresh:
            _require_no_progress(folder)
        with _assembled(settings, fresh) as parts:
            if parts and fresh:
                for member in _members(settings, folder):
                    _require_no_progress(member, folder)
            if parts:
                _check_disk(parts[0], folder)
            return _train(settings, folder, parts)


@contextlib.contextmanager
def _assembled(settings: Settings, fresh: bool) -> Iterator[tuple[Loop, Examiner] | None]:
    """Nothing, if the seeds have to run one after another."""
    device = choose_device(settings.device)
    weights = _initial_weights(settings) if fresh else []
    seeds = range(settings.seed, settings.seed + settings.seeds)
    with (
        using_device(device, settings.deterministic),
        contextlib.closing(Envs(build_env(settings), settings.num_envs, seeds)) as envs,
    ):
        try:
            loop = build_loop(settings, envs, device, weights, say)
        except CannotBatch as reason:
            say(f"The seeds run one after another, because {reason}.")
        else:
            protocol = Protocol(**settings.eval.model_dump(exclude={"env"}))
            gauges = truth_gauges(loop, settings.gamma, settings.clip_rewards, say)
            examiner = Examiner(loop, protocol, settings.gamma, settings.clip_rewards, gauges)
            with contextlib.closing(examiner):
                yield loop, examiner
            return
    yield None


def _train(settings: Settings, folder: RunFolder, parts: tuple[Loop, Examiner] | None) -> Summaries:
    members = _members(settings, folder)
    configs = [settings.of_member(index).model_dump() for index in range(settings.seeds)]
    if parts is None:
        _save_config(settings.model_dump(), folder)
        alone = [_alone(settings, index, member) for index, member in enumerate(members)]
        return [_resume(member, own)[0] for member, own in zip(members, alone, strict=True)]
    every = None if settings.checkpoint_every == "auto" else settings.checkpoint_every
    agent = settings.model_dump(mode="json", exclude=_NOT_THE_AGENT | {"format_version"})
    trainer = Trainer(*parts, folder, members, settings.log_every, every, agent)
    if resuming := folder.checkpoint.exists():
        say("Loading the checkpoint, and playing the envs back to where they were.")
        trainer.restore()
    _save_config(settings.model_dump(), folder)
    if settings.seeds > 1:
        for member, config in zip(members, configs, strict=True):
            _save_config(config, member)
    say(banner(settings, trainer.loop, folder))
    # Once the weights are in a checkpoint, it no longer matters what becomes of their source.
    summaries = trainer.run(configs, save_first=bool(settings.init_from) and not resuming)
    returns = ", ".join(f"{summary['eval_return_mean']:.5g}" for summary in summaries)
    say(f"Final return: {returns}. To play: {members[0].command('eval')}")
    return summaries


def _members(settings: Settings, folder: RunFolder) -> list[RunFolder]:
    return [folder] if settings.seeds == 1 else [folder.member(k) for k in range(settings.seeds)]


def _alone(settings: Settings, index: int, member: RunFolder) -> Settings:
    """Settings for one seed of a group that cannot be batched, with its folder made ready."""
    alone = settings.of_member(index)
    if settings.init_from:
        alone = alone.changed(init_from=str(_source(settings, index)))
    if not member.config.exists():
        _save_config(alone.model_dump(), member)
    return alone


def _save_config(config: dict[str, Any], folder: RunFolder) -> None:
    folder.path.mkdir(parents=True, exist_ok=True)
    try:
        trust.remember(config, folder.path)
    except OSError as error:
        say(f"Could not note this run as your own ({error}), so opening it will need --trust.")
    folder.save_config(config)


def _source(settings: Settings, index: int) -> Path:
    """A run folder, or the file of one of its policies."""
    source = RunFolder(str(settings.init_from))
    return source.member(index).path if source.member(0).config.exists() else source.path


def _initial_weights(settings: Settings) -> list[dict[str, torch.Tensor]]:
    weights = []
    for index in range(settings.seeds if settings.init_from else 0):
        path = _source(settings, index)
        run = RunFolder(path.parent)
        best = path == run.policy(best=True)
        try:
            source = run if best or path == run.policy() else RunFolder(path)
            weights.append(source.load_policy(best)["weights"])
        except UserError as error:
            raise UserError(f"init_from: {error}") from None
    return weights


def _require_no_progress(folder: RunFolder, owner: RunFolder | None = None) -> None:
    """A run killed before its first checkpoint starts again. One that lost it must not."""
    if not folder.policy().exists():
        return
    raise UserError(
        f"{(owner or folder).checkpoint} is missing, so the run cannot go on. A new one can start "
        f"from its weights: dqn train init_from={folder.quoted}"
    )


def _check_disk(loop: Loop, folder: RunFolder) -> None:
    ring = loop.learner.ring
    # The old checkpoint stays until the new one is whole.
    needed = 2 * ring.nbytes * min(1, loop.clock.total_steps / (ring.length * ring.envs))
    if folder.checkpoint.exists():
        needed -= folder.checkpoint.stat().st_size
    path = folder.path.resolve()
    free = shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free
    if needed > free:
        raise UserError(
            f"checkpoints of this run need {in_units(needed)} of disk, and {in_units(free)} is "
            f"free at {folder.path}. Lower replay.capacity, or choose another run_dir."
        )
