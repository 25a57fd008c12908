"""A PettingZoo parallel env as one Gymnasium env, in which the whole team acts at once."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from dqn.common.errors import UserError
from dqn.envs.actions import Actions, Dimensions
from dqn.envs.fields import Field, Sets, fields_of
from dqn.envs.kinds import metadata_of
from dqn.envs.masks import masks_in
from dqn.envs.stepping.serial import store
from dqn.envs.teams.team import AgentKind, Team, role_of

MAX_AGENTS = 1024
_OPPOSED_STEPS = 10  # with rewards that cancel out, and none that do not
_NO_OPPONENTS = (
    "dqn learns games in which all agents cooperate (env=team), or two opponents take turns "
    "(env=two_player). To train one side, give the other a fixed policy inside the env"
)


def team_of(name: str, game: Any, max_rows: int) -> Team:
    agents = list(getattr(game, "possible_agents", ()))
    if not 0 < len(agents) <= MAX_AGENTS:
        raise UserError(
            f"{name} has {len(agents):,} possible_agents, and a team needs 1 to {MAX_AGENTS:,}."
        )
    # Unless they cancel out, rewards cannot tell opponents from partners who compete a little.
    adversaries = [agent for agent in agents if role_of(agent).endswith("adversary")]
    if 0 < len(adversaries) < len(agents):
        raise UserError(f"{name} has opponents, such as {adversaries[0]}. {_NO_OPPONENTS}.")
    known: list[tuple[str, Any, Any]] = []
    kinds, places = list[AgentKind](), []
    for agent in agents:
        key = role_of(agent), game.observation_space(agent), game.action_space(agent)
        if key not in known:
            known.append(key)
            is_taken = any(kind.name == key[0] for kind in kinds)
            role = str(agent) if is_taken or key[0] not in str(agent) else key[0]
            if isinstance(key[1], spaces.Dict) and "candidates" in key[1].spaces:
                raise UserError(f"{agent} has candidates, which an agent of a team cannot have.")
            fields = tuple(fields_of(key[1], sets=Sets(most_rows=max_rows)))
            kinds.append(AgentKind(role, fields, Actions.of(key[2])))
        places.append((str(agent), known.index(key)))
    return Team(tuple(kinds), tuple(places))


class JointEnv(gymnasium.Env[Any, Any]):
    """Its observations and actions are laid out as `Team` says, with the agents on a first axis.

    Its reward is the mean over all possible agents, and its episode ends when none is left.

    Attributes:
        latest: The observations of the agents that are to act, as the game gave them.
    """

    def __init__(self, name: str, game: Any, max_rows: int) -> None:
        self.game, self._team = game, (team := team_of(name, game, max_rows))
        kinds = (kind for _, kind in team.agents)
        self._places = dict(zip(game.possible_agents, enumerate(kinds), strict=True))
        count = len(self._places)
        self.observation_space = spaces.Tuple(_box(field, count) for field in team.fields)
        self.action_space = Dimensions(np.tile(team.actions.sizes, count))
        self.metadata, self.render_mode = metadata_of(game), getattr(game, "render_mode", None)
        self.latest: dict[Any, Any] = {}
        self._blanks = [field.blank(count) * 0 for field in team.fields]
        self._masked: set[int] = set()
        self._cancelled: int | None = 0

    @property
    def team(self) -> Team:
        """With what has been seen of masks so far."""
        kinds = enumerate(self._team.kinds)
        seen = (dataclasses.replace(kind, masked=at in self._masked) for at, kind in kinds)
        return Team(tuple(seen), self._team.agents)

    @property
    def unwrapped(self) -> Any:
        return self.game.unwrapped

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = _parts(self.game.reset(seed=seed), "reset", "observations, infos")
        return self._shown(list(self.game.agents), observations, infos, ended=False)

    def step(self, action: Any) -> Any:
        team, indices = self._team, np.reshape(action, (len(self._places), -1))
        actions = {}
        for agent in self.latest:
            row, kind = self._places[agent]
            own, chosen = team.kinds[kind].actions, indices[row, team.dimension_slices[kind]]
            actions[agent] = own.decode(chosen if own.index_shape else chosen.item())
        names = "observations, rewards, terminations, truncations, infos"
        observations, rewards, out, cut, infos = _parts(self.game.step(actions), "step", names)
        playing = [each for each in self.game.agents if not (out.get(each) or cut.get(each))]
        # Those whom a time limit stopped still have a future to be valued.
        shown = playing or [each for each in observations if cut.get(each) and not out.get(each)]
        observation, info = self._shown(shown, observations, infos, ended=not playing)
        return observation, self._reward(rewards), not shown, bool(shown) and not playing, info

    def _reward(self, rewards: Mapping[Any, Any]) -> float:
        try:
            total = sum(numbers := [float(reward) for reward in rewards.values()])
        except (TypeError, ValueError):
            raise UserError(f"each reward must be one number, not {rewards!r:.200}") from None
        if self._cancelled is not None and any(numbers):
            cancels = abs(total) <= 1e-6 * max(map(abs, numbers))
            self._cancelled = self._cancelled + 1 if cancels else None
            if self._cancelled == _OPPOSED_STEPS:
                raise UserError(
                    "its agents' rewards add up to 0, so they are opponents, and as a team they "
                    f"could earn nothing. {_NO_OPPONENTS}"
                )
        return total / len(self._places)

    def _shown(
        self, agents: list[Any], observations: Any, infos: Any, ended: bool
    ) -> tuple[tuple[np.ndarray, ...], dict[str, Any]]:
        team, arrays = self._team, [blank.copy() for blank in self._blanks]
        legal = np.zeros((len(self._places), *team.actions.options), bool)
        legal[..., 0] = True
        for agent in agents:
            if agent not in self._places or agent not in observations:
                raise UserError(f"{agent!r} is not among possible_agents, or has no observation")
            (row, at), observation = self._places[agent], observations[agent]
            kind, arrays[0][row, at] = team.kinds[at], 1
            try:
                for field, frames in zip(kind.fields, arrays[team.field_slices[at]], strict=True):
                    store(field, field.pick(observation), frames, row)
                    if field.categorical and (problem := field.check(frames[row])):
                        raise UserError(problem)
                flags = self._legal(at, observation, infos.get(agent) or {}, ended)
            except UserError as error:
                raise UserError(f"{agent}: {error}") from None
            legal[row, team.dimension_slices[at], : flags.shape[-1]] = flags
        self.latest = {agent: observations[agent] for agent in agents}
        info = {str(agent): own for agent, own in infos.items()} if ended else {}
        return tuple(arrays), info | {"action_mask": legal[:, team.actions.existing].ravel()}

    def _legal(self, kind: int, observation: Any, info: dict[str, Any], ended: bool) -> np.ndarray:
        actions = self._team.kinds[kind].actions
        for mask in masks_in(("observation", "info"), observation, info).values():
            self._masked.add(kind)
            if (flags := actions.legal(mask)).any(-1).all():
                return flags
            if not ended:
                raise UserError("the action mask allows nothing, yet the agent is to act")
        return actions.existing

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()


def _box(field: Field, count: int) -> spaces.Box:
    """A space that is stored in the field's type, or as floats if the field holds labels."""
    dtype = np.dtype("float32" if field.categorical else field.dtype)
    low, high = np.minimum(field.low.min(), 0), np.maximum(field.high.max(), 0)  # A blank is 0.
    return spaces.Box(low.item(), high.item(), (count, *field.shape), dtype.type)


def _parts(result: Any, method: str, names: str) -> Any:
    is_right = isinstance(result, tuple | list) and len(result) == len(names.split())
    if not (is_right and all(isinstance(part, Mapping) for part in result)):
        raise UserError(f"{method}() must return ({names}), each a dict by agent.")
    return result
