"""Builds all that a run is made of, so that a mistake shows before any file is written."""

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from dqn.api.checking.miniature import rehearse
from dqn.api.running.banner import command
from dqn.api.running.extra_steps import require_no_need_of_them
from dqn.api.running.init_from import StoredPolicy, weights_for
from dqn.api.running.opponents import as_evaluated
from dqn.common.errors import UserError
from dqn.config.building.build import build_loop
from dqn.config.building.logged import envs_and_log, held_out
from dqn.config.building.parts import (
    build_baseline,
    build_callbacks,
    build_env,
    build_eval_env,
    has_env,
)
from dqn.config.settings import Settings
from dqn.config.surveyed import surveyed, with_its_replay
from dqn.data.holdout import Holdout
from dqn.envs import EnvSpec
from dqn.networks.population import CannotBatch
from dqn.runs import CHANGEABLE
from dqn.runs.checkpoints import Checkpoints
from dqn.runs.folder import RunFolder
from dqn.runs.recorder import Recorder
from dqn.training.callbacks.divergence import StopIfDiverged
from dqn.training.callbacks.metrics import Metrics
from dqn.training.callbacks.progress import Progress
from dqn.training.callbacks.stop import StopAtReturn
from dqn.training.console import say
from dqn.training.device import choose_device, using_device
from dqn.training.estimation.chooser import Chooser, CriticsOfBest
from dqn.training.estimation.estimator import Estimator
from dqn.training.evaluation.background import BackgroundEvaluator
from dqn.training.evaluation.budget import Protocol
from dqn.training.evaluation.evaluator import Evaluator
from dqn.training.evaluation.truth import truth_gauges
from dqn.training.evaluation.unscored import Unscored
from dqn.training.live_run import LiveRun, check_callback
from dqn.training.loop import Loop
from dqn.training.precision import usable_precision
from dqn.training.threads import sharing_cores
from dqn.video.clips import Clips

# These may differ from a checkpoint's. An env that no longer repeats is dealt with on restoring.
_NOT_THE_AGENT = {*CHANGEABLE, "run_dir", "init_from", "experiment", "choices", "eval", "env"}
_NOT_THE_AGENT |= {"log_info", "callbacks", "data", "format_version", "if_factored", "to_survey"}


@dataclass(frozen=True)
class Parts:
    """A run that has no folder yet. Its `settings` have the number of envs that there really is."""

    settings: Settings
    loop: Loop
    evaluator: Evaluator | Estimator
    clips: Clips | None
    callbacks: dict[str, Any]
    chooser: Chooser | None = None
    holdout: Holdout | None = None

    def run_in(self, folder: RunFolder, members: list[RunFolder]) -> tuple[LiveRun, Checkpoints]:
        """The run, at its checkpoint if `folder` has one."""
        settings, resuming = self.settings, folder.checkpoint.exists()
        configs = [settings.of_member(index).model_dump() for index in range(settings.seeds)]
        recorder = Recorder(members, configs)
        checkpoints = Checkpoints(
            folder,
            members,
            self.evaluator,
            None if settings.checkpoint_every == "auto" else settings.checkpoint_every,
            settings.model_dump(mode="json", exclude=_NOT_THE_AGENT),
            functools.partial(command, settings, "resume"),
            # Once the weights are in a checkpoint, it no longer matters what becomes of the source.
            save_first=bool(settings.init_from) and not resuming,
            chooser=self.chooser,
            holdout=self.holdout,
        )
        # Events come in this order, and `on_end` in the reverse. So the recorder gets what users
        # log, a checkpoint holds all that they did in its tick, and precedes an evaluation.
        callbacks = {
            "dqn.metrics": Metrics(settings.log_every, settings.log_info),
            **self.callbacks,
            "dqn.recorder": recorder,
            "dqn.checkpoints": checkpoints,
            "dqn.progress": Progress(),
            **({"dqn.chooser": self.chooser} if self.chooser else {}),
            "dqn.evaluator": self.evaluator,
        }
        if self.chooser:
            callbacks["dqn.critics"] = CriticsOfBest(self.chooser, lambda: self.evaluator.best)
        if settings.stop_if_diverged:
            callbacks["dqn.divergence"] = StopIfDiverged()
        if self.clips:
            self.clips.show, callbacks["dqn.clips"] = recorder.clip, self.clips
        run = LiveRun(self.loop, callbacks, folder.follow)
        if resuming:
            say("Loading the checkpoint.")
            checkpoints.restore(run)
        return run, checkpoints


@contextlib.contextmanager
def assembled(settings: Settings, fresh: bool) -> Iterator[Parts | None]:
    """Nothing, if the seeds have to run one after another."""
    device = choose_device(settings.device, say)
    seeds = range(settings.seeds if fresh and settings.init_from else 0)
    sources = [StoredPolicy.read(source_of(settings, index)) for index in seeds]
    with using_device(device, settings.deterministic), contextlib.ExitStack() as stack:
        try:
            parts = _parts(settings, device, sources, stack, fresh)
        except CannotBatch as reason:
            say(f"The seeds run one after another, because {reason}.")
        else:
            yield parts
            return
    yield None


def _parts(
    settings: Settings,
    device: torch.device,
    sources: list[StoredPolicy],
    stack: contextlib.ExitStack,
    fresh: bool,
) -> Parts:
    callbacks = own_callbacks(settings)
    if not settings.extra_steps:
        require_no_need_of_them(settings)
    spec, eval_spec = build_env(settings), build_eval_env(settings)
    eval_spec = as_evaluated(eval_spec or spec)
    settings = settings.suited(spec.is_factored).changed(env=settings.env | spec.settled)
    fixed = spec.fixed_count
    instances = settings.num_envs * settings.seeds
    if fixed == 1 < instances and not (fresh or settings.extra_steps):
        raise UserError(
            f"this run has {instances} envs, and with extra_steps=false no trial can tell how "
            "they may run. Set env.instances in its config.yaml to many, or to one_per_process "
            "if its opening lines said that each has a process of its own."
        )
    if settings.seeds > 1 and (fixed or eval_spec.fixed_count):
        steps = spec.trial_steps
        shown = f", as a trial of {steps:,} steps showed" if steps else ""
        raise CannotBatch(f"no more instances of the env can be made{shown}")
    if fixed and fixed != settings.num_envs:
        say(f"Training with num_envs={fixed}, since that is how many of {spec.name} there can be.")
        settings = settings.changed(num_envs=fixed)
    settings = surveyed(settings, spec)
    if "hidden_limit" not in settings.eval.env:
        eval_spec.hidden_limit = spec.hidden_limit
    if sources and (gamma := sources[0].gamma) != settings.final_gamma:
        spec.notes.append(
            f"The weights of init_from were learnt with gamma={gamma:g}, and their values now have "
            f"to change for gamma={settings.final_gamma:g}. Add gamma={gamma:g} to keep them."
        )
    envs, log = envs_and_log(settings, spec, stack)
    settings = with_its_replay(settings, spec, envs.spaces)
    weights = [weights_for(settings, envs.spaces, source) for source in sources]
    log, holdout, split = (None,) * 3 if log is None else held_out(log, settings)
    rehearse(settings, spec, envs.spaces)
    loop = build_loop(settings, envs, device, weights, say, log)
    stack.enter_context(sharing_cores())
    settings = _with_its_precision(settings, loop)
    chooser = None
    if log is not None and split is not None and not loop.playing:
        chooser = Chooser(loop, log, split, settings.final_gamma)
        if not has_env(settings):
            estimator = Estimator(loop, chooser)
            return Parts(settings, loop, estimator, None, callbacks, chooser, holdout)
    if loop.playing:
        loop.playing.play_back = settings.play_back and settings.extra_steps
    protocol = Protocol(**settings.eval.model_dump(exclude={"env", "clip_steps", "baseline"}))
    gauges = truth_gauges(loop, settings.final_gamma, settings.clip_rewards, say)
    env = {key: value for key, value in settings.env.items() if key != "max_rows"}
    scored_on = json.dumps([env, settings.eval.env, protocol.epsilon], default=str)
    task = hashlib.sha256(scored_on.encode()).hexdigest()  # An env node may hold a whole MDP.
    baseline = build_baseline(settings)
    evaluator = _kind_of_evaluator(settings, loop, eval_spec)(
        loop,
        protocol,
        settings.final_gamma,
        settings.clip_rewards,
        gauges,
        eval_spec,
        task,
        baseline,
    )
    stack.callback(evaluator.close)
    clips = None
    if steps := settings.eval.clip_steps:
        clips = Clips(evaluator.envs.spec, evaluator.q_function, steps, protocol.epsilon)
        stack.callback(clips.close)
    return Parts(settings, loop, evaluator, clips, callbacks, chooser, holdout)


def _kind_of_evaluator(settings: Settings, loop: Loop, spec: EnvSpec) -> type[Evaluator]:
    if not settings.extra_steps:
        return Unscored
    return BackgroundEvaluator if spec.runs_on_a_thread and loop.playing else Evaluator


def _with_its_precision(settings: Settings, loop: Loop) -> Settings:
    """What `auto` chose is stored, so that a resume computes as the run did."""
    if settings.precision == "auto":
        in_bfloat16 = getattr(loop.learner.network.network, "low_precision", False)
        return settings.changed(precision="bfloat16" if in_bfloat16 else "float32")
    if usable_precision(settings.precision, loop.learner.device) != settings.precision:
        say("Computing in float32, because this device has no instructions for bfloat16.")
    return settings


def own_callbacks(settings: Settings) -> dict[str, Any]:
    """The callbacks that the settings ask for, by name."""
    callbacks = build_callbacks(settings)
    for name, callback in callbacks.items():
        check_callback(name, callback)
    if (goal := settings.stop_at_return) is not None:
        # With the goal in its name, a resume that sets another one is not held by this stop.
        callbacks[f"stop_at_return={goal:.12g}"] = StopAtReturn(goal)
    return callbacks


def source_of(settings: Settings, index: int) -> Path:
    """What `init_from` means for one seed: a run folder, or the file of one of its policies."""
    source = RunFolder(str(settings.init_from))
    return source.member(index).path if source.member(0).config.exists() else source.path
