"""The part that `memory=` adds to a network."""

from collections.abc import Callable

from dqn.common.errors import UserError
from dqn.config.building.instantiate import parameters_of
from dqn.config.building.parts import part, part_factory
from dqn.config.settings import Settings
from dqn.envs import Spaces
from dqn.networks.forms.team import TeamMemory
from dqn.networks.recurrent.cell import Cell
from dqn.networks.recurrent.game_memory import GameMemory
from dqn.networks.recurrent.memory import Memory


def memory_maker(settings: Settings, spaces: Spaces) -> Callable[[int], Memory] | None:
    """What makes the network's memory from its number of features, if it has one."""
    if settings.memory is None:
        return None
    if "memory" not in parameters_of(part_factory(settings, "network")):
        raise UserError("this network cannot have a memory: it takes no argument `memory`.")

    def cell(inputs: int) -> Cell:
        made = part(settings, "memory", inputs=inputs)
        if not isinstance(made, Cell):
            raise UserError(
                f"memory must be a subclass of dqn.networks.Cell, and {type(made).__name__} is not."
            )
        return made

    kind = TeamMemory if spaces.team else GameMemory if spaces.two_player else Memory
    return lambda features: kind(cell, features, spaces.of_one.actions, settings.clip_rewards)
