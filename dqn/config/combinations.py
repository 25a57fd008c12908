"""The one check that refuses a pair of choices with no meaning, and the manual's table of them.

A part declares its own `needs` and `lacks`, as a `Pairing`. A choice that is no part, such as a
kind of env, has a row in `SETTINGS` or `SPACES`. After a change, write the manual's page again:

    python -m dqn.config.combinations > docs/combinations.md
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import yaml

from dqn.acting import Need, Pairing
from dqn.common.errors import UserError
from dqn.common.import_path import resolve
from dqn.common.shipped import SHIPPED
from dqn.config.building.parts import has_env, unbuilt, unused_keys
from dqn.config.settings import Settings
from dqn.envs import Spaces
from dqn.envs.service import Service
from dqn.envs.tensors.spec import has_tensor_env
from dqn.targets import TargetRule

PARTS = ("learner", "replay", "exploration", "target", "returns")


class Choice(NamedTuple):
    """Something that a user can ask for. `needs` and `lacks` are as for `Pairing`."""

    name: str
    needs: Mapping[Need, str] = {}
    lacks: tuple[Need, ...] = ()


def is_service(settings: Settings) -> bool:
    return settings.sources.target(settings.env, ("env",)) is Service


_BY_A_NETWORK = {Need.NETWORK: "it works through a network, and a table has none"}
_IN_SEQUENCE = {Need.OWN_ENVS: "it learns from unbroken episodes, and a service's come in pieces"}
_READ_OFTEN = "a log is read many times over, so it needs a replay, such as replay=uniform"
_IN_A_LOG = {
    Need.FIXED_SHAPES: "a log has the same columns on each step, and no place for rows that come "
    "and go",
    Need.ONE_AGENT: "a log holds the steps of one agent",
}
_FROM_A_LOG = {
    **_IN_A_LOG,
    Need.NETWORK: "a table cannot learn from logged data",
    Need.REPLAY: _READ_OFTEN,
    Need.STORED_STEPS: _READ_OFTEN,
}
_ASKS_THE_ENV = "it asks the env's compute_reward what a step would have earned"
_HINDSIGHT = {
    Need.NETWORK: "a table has a row for each state, and none for a goal",
    Need.STORED_STEPS: "it takes its goals from later steps, and a step would be learnt from "
    "before they have happened",
    Need.ENV: _ASKS_THE_ENV,
    Need.OWN_ENVS: _ASKS_THE_ENV,
    Need.ENVS_ON_HOST: "it calls compute_reward with NumPy arrays, on the host",
    Need.ONE_PLAYER: "a game of two players has a winner, and no goal to replace",
    Need.ONE_AGENT: "a team has one reward, which no single agent's goal explains",
}
_PLAY_FOLLOWS = {Need.ENV: "demonstrations are followed by play, so they need an env"}
_MOVES = {Need.FLAT_ACTIONS: "opponents choose from one fixed list of moves"}
_SERVES = {
    Need.ONE_SEED: "each call gets the answer of one agent",
    Need.REPLAY: "steps arrive late and out of turn, so they make no rollouts",
    Need.OWN_PLAY: "it learns from its own decisions. Train on the log first, and pass that run as "
    "init_from",
}
_CLONED = {Need.LOG_ALONE: "the cloned policy would imitate the agent too, so it is offline only"}
_CUT = {Need.OWN_PLAY: "it ends a return where the agent explored, which a log does not tell"}
_IN_ORDER = "it compares each step of its own envs with the one before"
_ONE_MOVE = "it sets the value of one whole move, from one agent's fixed list"
_DEAD = {
    **dict.fromkeys((Need.OWN_PLAY, Need.OWN_ENVS, Need.ENVS_ON_HOST), _IN_ORDER),
    **dict.fromkeys((Need.FLAT_ACTIONS, Need.ONE_AGENT, Need.ONE_PLAYER), _ONE_MOVE),
    Need.NO_MEMORY: "a memory changes with every move",
    Need.REAL_GOALS: "a move that earns nothing may reach another goal",
}

# Each choice, and how to tell whether a run has made it.
SETTINGS: list[tuple[Choice, Callable[[Settings], object]]] = [
    (Choice("memory", _BY_A_NETWORK | _IN_SEQUENCE, (Need.NO_MEMORY,)), lambda run: run.memory),
    (Choice("losses", _BY_A_NETWORK), lambda run: run.losses),
    (Choice("hindsight", _HINDSIGHT, (Need.REAL_GOALS,)), lambda run: run.hindsight),
    (
        Choice("experiment=offline", _FROM_A_LOG, (Need.OWN_PLAY,)),
        lambda run: run.data and not run.demonstrations,
    ),
    (
        Choice("experiment=demonstrations", _FROM_A_LOG | _PLAY_FOLLOWS, (Need.LOG_ALONE,)),
        lambda run: run.demonstrations,
    ),
    (Choice("offline=bcq|cloning", _CLONED), lambda run: run.action_filter),
    (Choice("cut_returns=true", _CUT), lambda run: run.cut_returns),
    (Choice("dead_moves=true", _DEAD), lambda run: run.dead_moves),
    (Choice("env=none", lacks=(Need.ENV,)), lambda run: not has_env(run)),
    (Choice("env=tensor", lacks=(Need.ENVS_ON_HOST,)), lambda run: has_tensor_env(run.env)),
    (Choice("dqn.Agent", _SERVES, (Need.OWN_ENVS,)), is_service),
    (Choice("seeds=N", lacks=(Need.ONE_SEED,)), lambda run: run.seeds > 1),
]
# These are known only once the env has been made, or the data read.
SPACES: list[tuple[Choice, Callable[[Spaces], object]]] = [
    (Choice("env=two_player", _MOVES, (Need.ONE_PLAYER,)), lambda spaces: spaces.two_player),
    (Choice("env=team", lacks=(Need.ONE_AGENT,)), lambda spaces: spaces.team),
    (
        Choice("factored or continuous actions", lacks=(Need.FLAT_ACTIONS,)),
        lambda spaces: spaces.actions.index_shape,
    ),
    (
        Choice("candidates", lacks=(Need.FLAT_ACTIONS, Need.FIXED_SHAPES)),
        lambda spaces: spaces.candidates is not None,
    ),
    (Choice("sets", lacks=(Need.FIXED_SHAPES,)), lambda spaces: spaces.has_sets),
]
RECORD, ESTIMATE = Choice("dqn record", _IN_A_LOG), Choice("dqn estimate", _IN_A_LOG)
RANKS = Choice(
    "torchrun",
    {
        Need.NETWORK: "ranks share gradients, and a table has none",
        Need.STORED_STEPS: "steps would be learnt from in the order of one process's envs, which "
        "ranks cannot share",
        Need.ONE_SEED: "seeds are separate agents, and ranks train one agent together",
    },
)


def refuse_pairs(
    settings: Settings, *further: Choice, spaces: Spaces | None = None, **built: object
) -> None:
    """Raise if one choice needs what another lacks.

    Args:
        settings: The run's.
        further: Choices that its settings do not show.
        spaces: Those of its env or data, if they are known by now.
        built: Parts that are made already, by key. Their class may not tell all.
    """
    choices = [*further, *(choice for choice, made in SETTINGS if made(settings))]
    choices += [choice for choice, made in SPACES if spaces and made(spaces)]
    for key in (key for key in PARTS if key not in unused_keys(settings)):
        node, part = getattr(settings, key), built.get(key, unbuilt(settings, key))
        choices.append(_declared(f"{key}={settings.choices.get(key, node['_target_'])}", part))
    _refuse(choices)


def refuse_for(command: Choice, spaces: Spaces) -> None:
    """Raise if `command` cannot serve an agent with these `spaces`."""
    _refuse([command, *(choice for choice, made in SPACES if made(spaces))])


def _refuse(choices: Iterable[Choice]) -> None:
    for name, others, reason in _conflicts(choices):
        raise UserError(f"{name} cannot go with {others[0]}: {reason}.")


def _declared(name: str, part: Any) -> Choice:
    """`part` is a class or an instance. A function that makes one declares nothing."""
    kind = part if isinstance(part, type) else type(part)
    if not issubclass(kind, Pairing):
        return Choice(name)
    needs = dict(part.needs)
    if issubclass(kind, TargetRule) and part.uses_target_network is True:
        needs[Need.TARGET_NETWORK] = "there is no target network for it, so use target=online"
    return Choice(name, needs, part.lacks)


def _conflicts(choices: Iterable[Choice]) -> Iterator[tuple[str, list[str], str]]:
    """The name of a choice, those that lack one of its needs, and the reason."""
    choices = list(choices)
    for choice in choices:
        for reason in dict.fromkeys(choice.needs.values()):
            needs = {need for need, why in choice.needs.items() if why == reason}
            if others := [other.name for other in choices if needs & set(other.lacks)]:
                yield choice.name, others, reason


def _shipped_parts() -> Iterator[Choice]:
    for key in PARTS:
        for file in sorted((SHIPPED / key).glob("*.yaml")):
            node = yaml.safe_load(file.read_bytes())
            yield _declared(f"{key}={file.stem}", resolve(node.get(key, node)["_target_"]))


_INTRODUCTION = """\
# Which parts combine

```sh
dqn train env=two_player env.id=classic/tictactoe_v3 head=quantile replay=prioritized
```

Choices combine freely, except for the pairs in this table. `dqn` refuses those before it starts
work, and gives the reason. It also refuses a setting that the learner would not use, such as `head`
with `learner=tabular`.

| this | cannot go with | because |
|---|---|---|
"""
_ENDING = """
A part of your own can declare the same in its class attributes `needs` and `lacks`. This
exploration is refused with `experiment=offline`:

```python
from dqn.acting import Need
from dqn.exploration import EpsilonGreedy


class Curious(EpsilonGreedy):
    needs = {Need.OWN_PLAY: "it seeks new states, and a log has none to give"}
```

`python -m dqn.config.combinations` writes this page from those declarations.
"""


def page() -> str:
    """The text of `docs/combinations.md`."""
    every = [*(choice for choice, _ in (*SETTINGS, *SPACES)), *_shipped_parts()]
    every += [RANKS, RECORD, ESTIMATE]
    rows: dict[tuple[str, str], list[str]] = {}
    for name, others, reason in _conflicts(every):
        rows.setdefault((_listed(others), reason), []).append(name)
    lines = [f"| {_listed(names)} | {others} | {why} |\n" for (others, why), names in rows.items()]
    return _INTRODUCTION + "".join(lines) + _ENDING


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`".replace("|", "\\|") for name in names)


if __name__ == "__main__":
    print(page(), end="")
