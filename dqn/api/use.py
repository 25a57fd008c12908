"""`dqn.evaluate` and `dqn.export`: what is done with a policy."""

import contextlib
import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dqn.api import export as models
from dqn.api.opponents import as_evaluated
from dqn.api.policy import Policy
from dqn.api.run import Run
from dqn.api.stored import load
from dqn.common.errors import UserError
from dqn.common.import_path import keeping_import_path
from dqn.config.keywords import settings_from
from dqn.config.parts import build_env
from dqn.envs import Envs
from dqn.envs.batch import Purpose
from dqn.training import evaluation

_MAX_STEPS = 10_000


def evaluate(
    policy: Policy,
    env: Any,
    episodes: int = 20,
    *,
    seed: int = 0,
    epsilon: float = 0.0,
    max_steps: int | None = None,
    opponents: Any = None,
    overrides: Sequence[str] = (),
) -> np.ndarray:
    """Play whole episodes with a policy.

    Args:
        policy: From `run.policy` or `dqn.load`.
        env: As for `dqn.train`. It must have the observations and actions that the policy was
            trained on, so give it the same wrappers.
        episodes: How many to play.
        seed: Picks the episodes. The same seed gives the same returns.
        epsilon: The share of random actions.
        max_steps: The step at which an episode is stopped, with a warning. By default,
            `env.max_episode_steps` if that is set, and otherwise 10,000.
        opponents: For a two-player game, whom to play against, on each side in turn: `"random"`,
            which is the default, a function, a policy, a run, or a list of these.
        overrides: Changes to the env, as on the command line: `["env.game=breakout"]`.

    Returns:
        The undiscounted return of each episode, [episodes].
    """
    if not isinstance(policy, Policy):
        raise UserError(
            f"evaluate takes a policy, not a {type(policy).__name__}: run.policy or dqn.load(path)."
        )
    protocol = {"episodes": episodes, "epsilon": epsilon, "max_steps": max_steps}
    protocol |= {"max_steps": _MAX_STEPS} if max_steps is None else {}
    kind = "two_player" if policy.spaces.two_player else "gym"
    with keeping_import_path():
        settings = settings_from(
            {"env": env, "seed": seed, "eval": protocol}, overrides, None, kind
        )
        spec, cap = as_evaluated(build_env(settings), opponents), settings.eval.max_steps
        if "auto" in (episodes := settings.eval.episodes, cap):
            raise UserError("episodes and max_steps must be numbers.")
        if max_steps is None:
            cap = getattr(spec, "max_episode_steps", None) or cap
        count = getattr(spec, "fixed_count", None) or min(episodes, settings.eval.num_envs)
        with contextlib.closing(Envs(spec, count, [settings.seed])) as envs:
            if envs.spaces.outline != policy.spaces.outline:
                raise UserError(
                    f"the policy was trained on {policy.spaces.outline}, and {spec.name} has "
                    f"{envs.spaces.outline}."
                )
            envs.spaces = dataclasses.replace(envs.spaces, frame_stack=policy.spaces.frame_stack)
            stream, epsilon = (Purpose.REVIEW,), settings.eval.epsilon
            [scores] = evaluation.evaluate(
                policy.q_function, envs, stream, episodes, cap, epsilon, policy.device
            )
    if scores.capped:
        warnings.warn(
            f"{scores.capped} of {episodes} episodes were stopped at max_steps={cap}.", stacklevel=2
        )
    return np.array(scores.returns)


def export(
    source: Policy | Run | str | Path,
    out: str | Path,
    *,
    best: bool = False,
    names: bool | None = None,
    trust: bool = False,
    **parts: Any,
) -> Path:
    """Write an agent as one file that runs without dqn.

    The file is written only once it has been loaded again and has given the policy's values.
    An existing file is never replaced.

    Args:
        source: A policy on the CPU, a `Run`, or a run folder.
        out: A file that ends in `.onnx`, or in `.pt2` for a `torch.export` program.
        best: Of a run, the policy that did best in evaluation, rather than the latest.
        names: Whether the file lists the categories and actions of the table that the agent has
            learnt from. By default it does, but if they may be private you are asked to choose.
        trust: Let a run from somebody else import the code that it names.
        **parts: Of a run, the parts that its folder cannot name, as for `dqn.load`.

    Returns:
        The path of the file.
    """
    if isinstance(source, Policy) and (best or parts):
        raise UserError(f"{next(iter(parts), 'best')} goes with a run, not with a loaded policy.")
    if isinstance(source, Run) and not (best or parts):
        source = source.policy
    if not isinstance(source, Policy):
        source = load(source, best, trust=trust, **parts)
    if source.device.type != "cpu":
        raise UserError("export takes a policy on the CPU: dqn.load(path, device='cpu').")
    models.export(source, path := Path(out).expanduser(), names)
    return path
