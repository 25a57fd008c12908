"""What format 1 put into the note that marks a run as the user's own."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dqn.runs.config_file import read_config
from dqn.runs.foreign import Node, Place, foreign_names, nodes_of
from dqn.runs.migrations import migrated_config

_SHIPPED = re.compile(
    r"""torch\.optim\.[A-Z][A-Za-z]* | dqn\.(
        augmentation\.RandomShift | munchausen\.Munchausen | noisy\.Noisy
        | envs\.(Atari|Gym|MDPFile|MinAtar)Env
        | exploration\.(Boltzmann|EpsilonGreedy|Persistent)
        | learners\.(Deep|PQN|Tabular)Learner
        | networks\.(Categorical|Implicit|Logistic|Quantile|Scalar)Head
        | networks\.(ConvNet|Encoder|Flatten|Impala|MLP|QNetwork|StateIndex|Table|auto)
        | optimizers\.(Adam|CentredRMSprop)
        | replay\.(Prioritized|Rank|Recent|Uniform)
        | target_sync\.(PeriodicCopy|SoftAverage)
        | targets\.(Double|ExpectedSarsa|Network|Online|Sarsa)
    )""",
    re.VERBOSE,
)


def noted_in_1(run: Path, config: dict[str, Any], foreign: Iterable[Place]) -> list[Node]:
    """The nodes of a format-1 run's note, as its file has them before migration.

    Args:
        run: The run's folder.
        config: The dump of its validated settings.
        foreign: The places in `config` that need trust.

    Returns:
        Nothing, unless each of those places comes from one of the nodes, and from nowhere else.
    """
    with (run / "config.yaml").open("rb") as file:
        stored = read_config(file)
    if stored["format_version"] != 1:
        return []
    noted = {place: node for place, node in nodes_of(stored) if _was_foreign(node)}
    migrated = migrated_config(stored)
    for place in foreign:
        within = any(place[: len(outer)] == outer for outer in noted)
        if not within or place[0] == "eval" or migrated.get(place[0]) != config[place[0]]:
            return []
    return list(noted.values())


def _was_foreign(node: Node) -> bool:
    if not _SHIPPED.fullmatch(str(node["_target_"])):
        return True
    env: Node = {key: node[key] for key in ("id", "wrappers") if key in node}
    return bool(foreign_names({"_target_": "dqn.envs.GymEnv", **env}, ("env",)))
