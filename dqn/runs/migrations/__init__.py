"""Brings what an earlier release stored up to the present format, in memory, as it is read."""

from typing import Any

from dqn.runs import FORMAT_VERSION
from dqn.runs.migrations import agent, env, trainer


def migrated_config(config: dict[str, Any]) -> dict[str, Any]:
    """The content of a `config.yaml`. It has not been checked yet, and may hold anything."""
    if config["format_version"] == 1:
        config = trainer.config_from_1(env.config_from_1(agent.config_from_1(config)))
    return config | {"format_version": FORMAT_VERSION}


def migrated_checkpoint(state: dict[str, Any]) -> dict[str, Any]:
    """The content of a `checkpoint.pt`."""
    if state["format_version"] == 1:
        state = trainer.checkpoint_from_1(agent.checkpoint_from_1(state))
    return state | {"format_version": FORMAT_VERSION}
