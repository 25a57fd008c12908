"""`dqn.record`: write a run's play as logged data."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ValidationError

from dqn.api.policies.policy import Policy
from dqn.api.service.recording import journaled
from dqn.api.stored import open_with, policy_of
from dqn.common.checks import Count, CountOrZero, Fraction, explain
from dqn.common.errors import UserError
from dqn.common.import_path import keeping_import_path
from dqn.config.building.parts import build_env
from dqn.config.combinations import RECORD, is_service, refuse_for
from dqn.data import LoggedEpisode, writing
from dqn.envs import Envs
from dqn.envs.batch import Purpose
from dqn.runs.folder import RunFolder
from dqn.training.evaluation import Cap, Greedy, Move, Scores, evaluate
from dqn.training.evaluation.envs import envs_for

EPISODES = 100


class Recording(NamedTuple):
    """What `dqn.record` has written.

    Attributes:
        path: The file, or the Minari data set's folder.
        returns: The total reward of each episode, [episodes]. In a game, the first player's.
        lengths: The steps of each episode, [episodes].
    """

    path: Path
    returns: np.ndarray
    lengths: np.ndarray

    def __fspath__(self) -> str:
        return str(self.path)


class _Plan(BaseModel):
    episodes: Count
    epsilon: Fraction
    max_steps: Count | None
    seed: CountOrZero


def record(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    episodes: int = EPISODES,
    *,
    epsilon: float = 0.0,
    seed: int | None = None,
    max_steps: int | None = None,
    best: bool = False,
    trust: bool = False,
    **parts: Any,
) -> Recording:
    """Play episodes with a run's policy in its env, and write them down.

    In a game of two players it plays both sides. Of a `dqn.Agent`'s run, it writes the journal.
    Nothing is overwritten, and nothing appears under the name until all is written.

    Args:
        run: A `Run`, or a run folder.
        out: A `.csv` or `.parquet` file, or the id of a new Minari data set, such as `mine-v0`.
        episodes: How many to play.
        epsilon: The share of random actions.
        seed: Picks the episodes. By default, the run's seed.
        max_steps: The step at which an episode is cut, and logged as truncated, with a warning.
            By default, it is cut as in the run's evaluations.
        best: The policy that did best in evaluation, rather than the latest.
        trust: Let a run from somebody else import the code that it names.
        **parts: The `env` and the other parts that the folder cannot name, as for `dqn.resume`.

    Returns:
        The path and the episodes' returns and lengths. It can be passed on as `data`.
    """
    writing.new_place(out)
    folder = RunFolder(Path(run))
    with keeping_import_path():
        settings = open_with(folder, trust, parts)
        policy = policy_of(settings, folder.load_policy(best), folder.policy(best))
        refuse_for(RECORD, policy.spaces)
        if is_service(settings):
            if (episodes, epsilon, seed, max_steps, best) != (EPISODES, 0, None, None, False):
                raise UserError(
                    "a service's whole journal is written, and nothing is played. Leave out "
                    "episodes, epsilon, seed, max_steps and best."
                )
            spaces, logged = journaled(folder, policy.spaces)
            path = writing.write(out, spaces, logged, "the journal of a dqn agent")
            returns = np.array([episode.rewards.sum() for episode in logged])
            return Recording(path, returns, np.array([len(each.actions) for each in logged]))
        spec = build_env(settings)
        seed = settings.seed if seed is None else seed
        try:
            plan = _Plan(episodes=episodes, epsilon=epsilon, max_steps=max_steps, seed=seed)
        except ValidationError as error:
            raise UserError(explain(error)) from None
        # The env's own limit goes first: eval.max_steps may be set low just to save time.
        own = "auto" if spec.max_episode_steps else settings.eval.max_steps
        known = (folder.load_summary() or {}).get("eval_cap")
        cap = Cap.after_run(plan.max_steps or own, spec, settings.total_steps, known)
        at_once, scores = min(plan.episodes, settings.eval.num_envs), Scores()
        with envs_for(policy.spaces, spec, at_once, plan.seed) as envs:
            about = f"{spec.name}, played by a dqn agent with epsilon={plan.epsilon}"
            path = writing.write(out, envs.spaces, _play(policy, envs, plan, cap, scores), about)
    if scores.cut:
        warnings.warn(scores.cut_note, stacklevel=2)
    return Recording(path, np.array(scores.returns), np.array(scores.lengths))


def _play(
    policy: Policy, envs: Envs, plan: _Plan, cap: Cap, total: Scores
) -> Iterator[LoggedEpisode]:
    """One episode from each env at a time, so that only those are in memory. Adds to `total`."""
    player, moves = Greedy(policy.q_function, policy.device), list[Move]()

    def tape(move: Move) -> None:
        moves[move.tick :] = [move]

    for first in range(0, plan.episodes, envs.count):
        # Other streams than those of `dqn eval`, whose episodes must not be in an agent's data.
        stream, count = (Purpose.REVIEW, 1, first), min(envs.count, plan.episodes - first)
        [scores] = evaluate(player, envs, stream, count, cap, plan.epsilon, tape)
        total.returns += scores.returns
        total.lengths += scores.lengths
        total.cut += [first + place for place in scores.cut]
        for env, length in enumerate(scores.lengths):
            yield _episode(moves[:length], env)


def _episode(moves: list[Move], env: int) -> LoggedEpisode:
    steps = [moves[0].before, *(move.result for move in moves)]
    masks = [step.mask[env] for step in steps if step.mask is not None]
    passed = [step.passed[env] for step in steps[1:] if step.passed is not None]
    return LoggedEpisode(
        [np.stack([step.obs[at][env] for step in steps]) for at in range(len(steps[0].obs))],
        np.array([move.actions[env] for move in moves]),
        np.array([step.reward[env] for step in steps[1:]], np.float64),
        bool(steps[-1].terminated[env]),
        np.stack(masks) if masks else None,
        bool(steps[-1].truncated[env]),
        np.array(passed) if passed else None,
    )
