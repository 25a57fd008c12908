"""How often the estimate's 95% interval holds the true value, over fresh logs of small tasks."""

import argparse
import contextlib
import io
import tempfile
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

GAMMA = 0.99
_STREAM = 7
_DRAWS = 5000  # of the idle columns, to find how often a policy takes each action in a state


@dataclass(frozen=True)
class Kind:
    """Random MDPs. A reward is 1 or 0, and `idle` columns of noise come with a state."""

    states: int
    actions: int
    ending: float  # the mean chance that a step is the last
    episodes: int
    limit: int = 10_000  # of an episode's steps
    idle: int = 0
    pay: float | None = None  # the chance of a reward, if that is the same everywhere


KINDS = {
    "noise": Kind(1, 5, 1.0, 2000, idle=8, pay=0.1),
    "rare_noise": Kind(1, 3, 1.0, 1000, idle=4, pay=0.02),
    "endings": Kind(8, 3, 0.15, 300),
    "idle_columns": Kind(4, 2, 0.2, 400, idle=4),
    "time_limit": Kind(5, 2, 0.0, 100, limit=25),
    "one_episode": Kind(5, 3, 0.0, 1, limit=3000),
}


class Task:
    """One MDP of a kind, with a logging policy that has favourites."""

    def __init__(self, kind: Kind, seed: list[int]) -> None:
        self.kind, self.rng = kind, (rng := np.random.default_rng(seed))
        pairs = kind.states, kind.actions
        self.moves = rng.dirichlet(np.full(kind.states, 0.7), pairs)
        self.pay = rng.random(pairs) if kind.pay is None else np.full(pairs, kind.pay)
        self.ends = (
            kind.ending * rng.uniform(0.3, 1.7, pairs) if kind.ending < 1 else np.ones(pairs)
        )
        self.logging = 0.5 / kind.actions + 0.5 * rng.dirichlet(np.ones(kind.actions), kind.states)
        self.start = rng.dirichlet(np.ones(kind.states))

    def features(self, states: Any) -> "pd.DataFrame":
        import pandas as pd

        noise = self.rng.normal(size=(len(states), self.kind.idle)).round(3)
        table = pd.DataFrame(noise, columns=[f"x{i}" for i in range(self.kind.idle)])
        return table.assign(place=[f"s{s}" for s in states]) if self.kind.states > 1 else table

    def log(self, episodes: int) -> "pd.DataFrame":
        def drawn(chances: np.ndarray) -> int:
            return int(chances.cumsum()[:-1].searchsorted(self.rng.random()))

        rows = []
        for _ in range(episodes):
            state = drawn(self.start)
            for step in range(1, self.kind.limit + 1):
                pair = state, drawn(self.logging[state])
                paid, ended = self.rng.random(2) < (self.pay[pair], self.ends[pair])
                rows.append((*pair, int(paid), ended, step == self.kind.limit and not ended))
                state = drawn(self.moves[pair])
                if ended:
                    break
        states, *columns = zip(*rows, strict=True)
        names = "action", "reward", "terminated", "truncated"
        return self.features(states).assign(**dict(zip(names, columns, strict=True)))

    def value(self, policy: Any) -> float:
        """The exact value of a `dqn.Policy`."""
        chances = np.zeros_like(self.pay)
        for state, row in enumerate(chances):
            actions = policy.act_batch(self.features([state] * (_DRAWS if self.kind.idle else 1)))
            row[:] = np.bincount(actions, minlength=len(row)) / len(actions)
        moves = np.einsum("sa,sat->st", chances * (1 - self.ends), self.moves)
        values = np.linalg.solve(np.eye(len(moves)) - GAMMA * moves, (chances * self.pay).sum(1))
        return float(self.start @ values)


def offline_coverage(options: argparse.Namespace) -> None:
    """Trains on `--seeds` logs of each kind, for `--steps`: by default, 500 updates.

    Tune nothing on these logs. With another `_STREAM` there are fresh ones.
    """
    import dqn

    keys: dict[str, Any] = {"total_steps": options.steps or 12_000, "steps_per_update": 24}
    held = 0
    for index, (name, kind) in enumerate(KINDS.items()):
        errors = []
        for seed in range(options.seeds):
            task = Task(kind, [_STREAM, index, seed])
            with tempfile.TemporaryDirectory() as runs, contextlib.redirect_stdout(io.StringIO()):
                data, folder = task.log(kind.episodes), f"{runs}/run"
                run = dqn.train(experiment="offline", data=data, seed=seed, run_dir=folder, **keys)
            found, exact = run.summary["estimate"], task.value(run.policy)
            errors.append([found[key] / exact - 1 for key in ("low", "start_value", "high")])
        low, error, high = np.array(errors).T
        held += (within := int(((low <= 0) & (high >= 0)).sum()))
        print(
            f"{name}: the interval holds the true value in {within} of {options.seeds} logs. It is "
            f"±{np.median(high - low) / 2:.0%} wide, and the estimate errs by {error.mean():+.1%} "
            f"± {error.std():.1%}."
        )
    print(f"In all: {held} of {options.seeds * len(KINDS)}")


def offline_decisions(options: argparse.Namespace) -> None:
    """Single decisions with their probabilities: four policies, each judged on `--seeds` logs.

    The critic gets few updates, since the doubly robust estimate must not need a good one.
    """
    import dqn

    errors = []
    for index, episodes in enumerate((300, 1000, 1000, 3000)):
        task = Task(Kind(6, 2 + index, 1.0, episodes, idle=2), [_STREAM, len(KINDS), index])
        with tempfile.TemporaryDirectory() as runs, contextlib.redirect_stdout(io.StringIO()):
            data, folder = task.log(episodes), f"{runs}/run"
            run = dqn.train(experiment="offline", data=data, total_steps=2400, run_dir=folder)
            policy = run.policy
        exact = task.value(policy)
        for _ in range(options.seeds):
            log = task.log(episodes).drop(columns=["terminated", "truncated"])
            log["action_probability"] = task.logging[log.place.str[1:].astype(int), log.action]
            found = dqn.estimate(policy, log, gamma=GAMMA, updates=40)
            errors.append(np.array([found.low, found.start_value, found.high]) / exact - 1)
    low, error, high = np.array(errors).T
    print(
        f"The interval holds the true value in {((low <= 0) & (high >= 0)).sum()} of {len(low)} "
        f"logs. It is ±{np.median(high - low) / 2:.0%} wide, and the estimate errs by "
        f"{error.mean():+.1%} ± {error.std():.1%}."
    )
