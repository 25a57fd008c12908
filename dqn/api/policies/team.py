"""A trained team, for use outside training."""

import contextlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dqn.acting import QFunction, State
from dqn.acting.q_function import Stacks
from dqn.api.policies.masks import ALL
from dqn.api.policies.observations import refuse_whole_result
from dqn.api.policies.policy import Policy
from dqn.common.errors import UserError, suggestion
from dqn.envs import Spaces
from dqn.envs.teams.team import Team, role_of
from dqn.values import ActionValues


class TeamPolicy(Policy):
    """From a dict of observations to a dict of actions, by agent, for a team of any size.

    Each agent acts on its own observation alone. One that was not in the team in training is
    known by its name without the number.

    Attributes:
        kinds: For each kind of agent, an ordinary policy for one such agent.
    """

    def __init__(
        self, q_function: QFunction, spaces: Spaces, device: torch.device, to_returns: Any = None
    ) -> None:
        super().__init__(q_function, spaces, device)
        assert spaces.team is not None
        self._kind_of = {name: spaces.team.kinds[at].name for name, at in spaces.team.agents}
        self.kinds: dict[str, Policy] = {}
        for at, kind in enumerate(spaces.team.kinds):
            inside = kind.masked and any(f.path[:1] == ("action_mask",) for f in kind.fields)
            own = Spaces(kind.fields, kind.actions, spaces.frame_stack, kind.masked, inside)
            alone = _OneAgent(q_function, spaces.team, at).to(device)
            self.kinds[kind.name] = Policy(alone, own, device, to_returns=to_returns)
        self._remembers = self._has_memory or spaces.frame_stack > 1

    def act(self, obs: Any, action_mask: Any = None, *, reward: Any = None) -> dict[Any, Any]:
        """The best action of each agent in `obs`.

        Args:
            obs: The observation of each agent that is to act, by name.
            action_mask: The masks of those that have one, by name, or `"all"`.
            reward: The team's last reward, which is the mean over its agents, for a memory.
        """
        policies = self._policies(obs)
        if self._remembers:
            # Whoever has left starts afresh if it comes back.
            self._remembered(stacked=False).agents = policies
        else:
            with contextlib.suppress(UserError):  # Asking one by one finds whose fault it is.
                return self._in_batches(policies, obs, action_mask)
        return self._each("act", policies, obs, action_mask, reward)

    def _in_batches(self, policies: dict[Any, Policy], obs: Any, action_mask: Any) -> Any:
        actions: dict[Any, Any] = {}
        for policy in self.kinds.values():
            agents = [agent for agent in obs if policies[agent] is policy]
            masks = [_mask_of(agent, action_mask) for agent in agents]
            indices = policy.best_indices([obs[agent] for agent in agents], masks)
            decoded = map(policy.spaces.actions.decode, indices.tolist())
            actions.update(zip(agents, decoded, strict=True))
        return {agent: actions[agent] for agent in obs}

    def act_batch(self, *arguments: Any, **options: Any) -> Any:
        raise UserError("a team acts through act(). For a batch of agents, use policy.kinds[name].")

    def q_values(self, obs: Any, action_mask: Any = None, *, reward: Any = None) -> Any:
        """Each agent's values, by name. The team's value is their mean."""
        return self._each("q_values", self._policies(obs), obs, action_mask, reward)

    def _each(
        self, method: str, policies: dict[Any, Policy], obs: Any, masks: Any, reward: Any
    ) -> dict[Any, Any]:
        answers = {}
        for agent, policy in policies.items():
            mask = _mask_of(agent, masks)
            try:
                answers[agent] = getattr(policy, method)(obs[agent], mask, reward=reward)
            except UserError as error:
                raise UserError(f"{agent}: {error}") from None
        return answers

    def _policies(self, obs: Any) -> dict[Any, Policy]:
        if not isinstance(obs, Mapping):
            refuse_whole_result(obs)
            raise UserError(f"a team takes a dict of observations by agent, not {obs!r:.80}.")
        if not self._remembers:
            return {agent: self._for(agent) for agent in obs}
        playing = self._remembered(stacked=False).agents
        return {agent: playing.get(agent) or self._for(agent).episode() for agent in obs}

    def _for(self, agent: Any) -> Policy:
        only = next(iter(self.kinds)) if len(self.kinds) == 1 else role_of(agent)
        if (kind := self._kind_of.get(str(agent), only)) not in self.kinds:
            hint = suggestion(str(agent), self._kind_of)
            raise UserError(f"{agent!r} is none of the kinds {', '.join(self.kinds)}.{hint}")
        return self.kinds[kind]


def _mask_of(agent: Any, masks: Any) -> Any:
    if masks is None or isinstance(masks, str):
        return masks
    if not isinstance(masks, Mapping):
        raise UserError(f'a team\'s action masks are a dict by agent, or "{ALL}".')
    return masks.get(agent)


class _OneAgent(QFunction):
    """A team's Q-function, on the observations and actions of one agent of one kind."""

    def __init__(self, whole: QFunction, team: Team, kind: int) -> None:
        super().__init__(whole.encoder, whole.network)
        self.state_size //= len(team.agents)
        self._fields, self._own = team.field_slices[kind], team.dimension_slices[kind]
        self._options, self._dimensions = team.kinds[kind].actions.options, len(team.actions.sizes)
        blanks = [field.blank(1) * 0 for field in team.fields]
        blanks[0][0, kind] = 1
        self.blanks = nn.ParameterList(
            nn.Parameter(torch.from_numpy(blank), requires_grad=False) for blank in blanks
        )

    def start(self, spaces: Spaces, count: int, device: torch.device, training: bool) -> State:
        state = super().start(spaces, count, device, training)
        blank = torch.zeros(count, self.state_size, device=device)
        return state._replace(memory=blank) if self.state_size else state

    def see(
        self, state: State, stacks: Stacks, reward: Tensor, first: Tensor
    ) -> tuple[ActionValues, State]:
        fields = [blank.expand(*stacks[0].shape[:2], *blank.shape[1:]) for blank in self.blanks]
        fields[self._fields] = stacks
        values, seen = super().see(state, tuple(x.unsqueeze(2) for x in fields), reward, first)
        # The dimensions of other kinds take their one legal option, and are a part of the mean.
        every, own = values.outputs, values.outputs[:, self._own, : self._options[-1]]
        others = every[:, :, :1].sum(1, keepdim=True) - own[:, :, :1].sum(1, keepdim=True)
        outputs = (own * own.shape[1] + others) / self._dimensions
        outputs = outputs if len(self._options) == 2 else outputs.squeeze(1)
        frames = stacks if state.frames else ()
        return ActionValues(values.head, outputs), seen._replace(frames=frames)

    def taking(self, state: State, action: Tensor) -> State:
        own = action if action.ndim == 2 else action.unsqueeze(1)
        around = self._own.start, self._dimensions - self._own.stop
        return super().taking(state, nn.functional.pad(own, around))
