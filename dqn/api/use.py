"""`dqn.evaluate` and `dqn.export`: what is done with a policy."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from dqn.api.policies import export as models
from dqn.api.policies.by_name import TablePlayer
from dqn.api.policies.policy import Policy
from dqn.api.policies.team import TeamPolicy
from dqn.api.run import Run
from dqn.api.running.opponents import as_evaluated
from dqn.api.stored import load
from dqn.common.errors import UserError
from dqn.common.import_path import keeping_import_path
from dqn.config.building.parts import build_env
from dqn.config.composing.keywords import settings_for_its_env
from dqn.envs import Spaces
from dqn.envs.batch import Purpose
from dqn.envs.kinds import TEAM, TWO_PLAYER
from dqn.training import evaluation
from dqn.training.evaluation.envs import envs_for


def evaluate(
    policy: Policy | Callable[..., Any],
    env: Any,
    episodes: int = 20,
    *,
    seed: int = 0,
    epsilon: float = 0.0,
    max_steps: int | None = None,
    opponents: Any = None,
    overrides: Sequence[str] = (),
) -> np.ndarray:
    """Play whole episodes with a policy, or with a function of your own.

    Args:
        policy: From `run.policy` or `dqn.load`, or any function from an observation to an action.
            If it has an argument `action_mask`, it gets a flag for each action, and if it has one
            named `rng`, a seeded NumPy generator. One named `first` says that an episode starts.
            With factored actions, the mask is a tuple with the flags of each discrete dimension.
            For a team, the observation, the mask and the action are dicts by agent.
        env: As for `dqn.train`. It must have the observations and actions that a policy was
            trained on, so give it the same wrappers.
        episodes: How many to play.
        seed: Picks the instances. With one seed, every policy and function meets the same ones in
            the same order, so their returns can be subtracted.
        epsilon: The share of random actions.
        max_steps: The step at which an episode is cut. By default, one is cut only if it shows no
            sign of ending. Either way, there is a warning.
        opponents: For a two-player game, whom to play against, on each side in turn: `"random"`,
            which is the default, a function, a policy, a run, or a list of these.
        overrides: Changes to the env, as on the command line: `["env.game=breakout"]`.

    Returns:
        The undiscounted return of each episode, [episodes].
    """
    if inspect.ismethod(policy) and policy.__func__ in (Policy.act, TeamPolicy.act):
        policy = cast(Policy, policy.__self__)  # `act` alone would remember earlier episodes.
    if isinstance(policy, Policy):
        agent: Spaces | None = policy.spaces
        player: evaluation.Player = evaluation.Greedy(policy.q_function, policy.device)
        if policy.spaces.columns:
            player = TablePlayer(policy)
    elif callable(policy):
        agent, player = None, evaluation.Rule(policy, "the function")
    else:
        raise UserError(
            f"evaluate takes a function or a policy, not a {type(policy).__name__}: run.policy or "
            "dqn.load(path)."
        )
    longest = "auto" if max_steps is None else max_steps
    protocol = {"episodes": episodes, "epsilon": epsilon, "max_steps": longest}
    keys = {"env": env, "seed": seed, "eval": protocol}
    is_game = agent.two_player if agent else opponents is not None
    kind = TWO_PLAYER if is_game else TEAM if agent and agent.team else None
    with keeping_import_path(), settings_for_its_env(keys, overrides, kind=kind) as settings:
        if (count := settings.eval.episodes) == "auto":
            raise UserError("episodes must be a number.")
        spec = as_evaluated(build_env(settings), opponents)
        if agent:
            spec.read_as(agent)
        cap = evaluation.Cap.of(settings.eval.max_steps, spec)
        # A function may remember, so it gets one episode at a time.
        at_once = min(count, settings.eval.num_envs) if agent else 1
        exact = None if isinstance(player, TablePlayer) else agent  # It does its own matching.
        with envs_for(exact, spec, at_once, settings.seed) as envs:
            stream = (Purpose.REVIEW,)
            [scores] = evaluation.evaluate(player, envs, stream, count, cap, settings.eval.epsilon)
    if scores.cut:
        warnings.warn(scores.cut_note, stacklevel=2)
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
