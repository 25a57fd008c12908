"""Brings what an earlier release stored up to the present format, in memory, as it is read."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dqn.runs import FORMAT_VERSION
from dqn.runs.migrations import agent, data, env, evaluation, replay, trainer

Step = Callable[[dict[str, Any]], dict[str, Any]]

# For each format, the steps that lead to the next one.
_CONFIG: dict[int, Sequence[Step]] = {
    1: [agent.config_from_1, env.config_from_1, trainer.config_from_1],
    2: [
        agent.config_from_2,
        data.config_from_2,
        env.config_from_2,
        trainer.config_from_2,
        replay.config_from_2,
    ],
}
_CHECKPOINT: dict[int, Sequence[Step]] = {
    1: [agent.checkpoint_from_1, trainer.checkpoint_from_1],
    2: [replay.checkpoint_from_2, agent.checkpoint_from_2, evaluation.checkpoint_from_2],
}
_SHARE: dict[int, Sequence[Step]] = {
    2: [replay.checkpoint_from_2],
}
_POLICY: dict[int, Sequence[Step]] = {
    1: [],
    2: [],
}


def migrated_config(config: dict[str, Any]) -> dict[str, Any]:
    """The content of a `config.yaml`. It has not been checked yet, and may hold anything."""
    return _migrated(config, _CONFIG)


def migrated_checkpoint(state: dict[str, Any]) -> dict[str, Any]:
    """The content of a `checkpoint.pt`, whose `agent` is a part of the config."""
    return _migrated(state, _CHECKPOINT)


def migrated_share(state: dict[str, Any]) -> dict[str, Any]:
    """The content of the file that a rank other than 0 keeps beside a checkpoint."""
    return _migrated(state, _SHARE)


def migrated_policy(content: dict[str, Any]) -> dict[str, Any]:
    """The content of a `policy.pt` or `best.pt`."""
    return _migrated(content, _POLICY)


def _migrated(content: dict[str, Any], steps: Mapping[int, Sequence[Step]]) -> dict[str, Any]:
    for version in range(content["format_version"], FORMAT_VERSION):
        for step in steps[version]:
            content = step(content)
    return content | {"format_version": FORMAT_VERSION}
