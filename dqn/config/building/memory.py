"""The parts that `memory=` adds to an agent, and the settings that cannot go with it."""

from collections.abc import Callable

from dqn.common.errors import UserError
from dqn.config.building.instantiate import parameters_of
from dqn.config.building.parts import part, part_factory
from dqn.config.settings import Settings
from dqn.envs import Spaces
from dqn.networks.recurrent.cell import Cell
from dqn.networks.recurrent.memory import Memory


def memory_maker(settings: Settings, spaces: Spaces) -> Callable[[int], Memory] | None:
    """What makes the network's memory from its number of features, if it has one."""
    if settings.memory is None:
        return None
    _refuse_pairs(settings, spaces)

    def cell(inputs: int) -> Cell:
        made = part(settings, "memory", inputs=inputs)
        if not isinstance(made, Cell):
            raise UserError(
                f"memory must be a subclass of dqn.networks.Cell, and {type(made).__name__} is not."
            )
        return made

    return lambda features: Memory(cell, features, spaces.actions.count, settings.clip_rewards)


def _refuse_pairs(settings: Settings, spaces: Spaces) -> None:
    if settings.hindsight is not None:
        raise UserError(
            "memory cannot go with hindsight: a stored state remembers the goal that the agent "
            "really had, and not the one put in its place."
        )
    if spaces.two_player:
        raise UserError(
            "memory cannot go with a game of two players: one network plays both sides, so each "
            "would remember what only the other has seen."
        )
    if "memory" not in parameters_of(part_factory(settings, "network")):
        raise UserError("this network cannot have a memory: it takes no argument `memory`.")
