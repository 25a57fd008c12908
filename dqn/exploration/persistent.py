"""Random actions that are held for a while."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dqn.acting import Need
from dqn.common.checks import Count, Fraction, checked
from dqn.common.errors import FaultyPart
from dqn.exploration.epsilon_greedy import EpsilonGreedy
from dqn.values import greedy, only_legal


class Persistent(EpsilonGreedy):
    """ε-greedy whose random actions are held for 1 to `longest` steps (after Dabney et al., 2021).

    It travels where single random steps cancel out. ε is still the share of steps that are random,
    so on average over time it is plain ε-greedy.
    """

    needs: Mapping[Need, str] = {
        Need.OWN_ENVS: "it holds an action for each env, and a service has no envs"
    }

    @checked
    def __init__(self, envs: int, epsilon: Any = 0.1, longest: Count = 50) -> None:
        super().__init__(epsilon)
        self.longest = longest
        self.held = nn.Buffer(torch.zeros(envs, dtype=torch.int64))
        self.left = nn.Buffer(torch.zeros(envs, dtype=torch.int64))

    def choose(self, q: Tensor, mask: Tensor | None) -> Tensor:
        longest = self._longest()
        if mask is not None:
            self.left.mul_(mask.gather(1, self.held.unsqueeze(1)).squeeze(1))
        starting = (self.left == 0) & (torch.rand_like(q[:, 0]) < self._start_rate(longest))
        self.held.copy_(torch.where(starting, greedy(torch.rand_like(q), mask), self.held))
        length = torch.randint_like(self.left, 1, self.longest + 1).clamp_(max=longest)
        self.left.add_(starting * length)
        actions = torch.where(self.left > 0, self.held, self._best(q, mask))
        self.left.sub_(1).clamp_(min=0)
        return actions

    def on_average(self) -> EpsilonGreedy:
        plain = EpsilonGreedy()
        plain.epsilon = self.epsilon
        return plain

    def probabilities(self, q: Tensor, mask: Tensor | None) -> Tensor:
        if len(q) != len(self.held):
            raise FaultyPart(
                f"the exploration {type(self).__name__} holds its actions, so it has probabilities "
                "only for the present step of each env. For the chance of a stored action, keep "
                "`decision.chance` in a part's `extras`. For its policy over time, use "
                "`on_average().probabilities`."
            )
        held = self.held.unsqueeze(1) == torch.arange(q.shape[1], device=q.device)
        legal = torch.ones_like(held) if mask is None else mask
        holds = (self.left > 0).unsqueeze(1) & (held & legal).any(1, keepdim=True)
        best, any_legal = (x / x.sum(1, keepdim=True) for x in (self._may_be_best(q, mask), legal))
        return torch.where(holds, held, torch.lerp(best, any_legal, self._start_chance()))

    def _start_rate(self, longest: Any) -> Tensor:
        """How often a hold must start, if the share ε of all steps is to be in one."""
        epsilon = self.epsilon.tensor
        return epsilon / (epsilon + (1 - epsilon) * ((1 + longest) / 2))

    def _start_chance(self) -> Tensor:
        return self._start_rate(self.longest)

    def _may_be_best(self, q: Tensor, mask: Tensor | None) -> Tensor:
        return greedy(q, mask).unsqueeze(1) == torch.arange(q.shape[1], device=q.device)

    def _longest(self) -> Any:
        return self.longest

    def _best(self, q: Tensor, mask: Tensor | None) -> Tensor:
        return greedy(q, mask)


class Mixed(Persistent):
    """Each env goes through spells of plain ε-greedy, and spells in which random actions are held.

    Held actions reach distant goals, and single ones survive where a wrong move kills. A spell
    lasts `spell` steps on average, and the share `held` of them holds its actions.
    """

    @checked
    def __init__(
        self,
        envs: int,
        epsilon: Any = 0.1,
        longest: Count = 50,
        held: Fraction = 0.5,
        spell: Count = 200,
    ) -> None:
        super().__init__(envs, epsilon, longest)
        self.share, self.spell = held, spell
        self.holding = nn.Buffer(torch.zeros(envs, dtype=torch.bool))

    def _longest(self) -> Tensor:
        # One draw says whether the spell ends, which it does below 1, and what follows it.
        draw = torch.rand(len(self.holding), device=self.holding.device) * self.spell
        self.holding.copy_(torch.where(draw < 1, draw < self.share, self.holding))
        return self.holding * (self.longest - 1) + 1

    def _start_chance(self) -> Tensor:
        holding = (self.holding * (self.spell - 1) + self.share).unsqueeze(1) / self.spell
        return torch.lerp(self._start_rate(1), self._start_rate(self.longest), holding)

    def _may_be_best(self, q: Tensor, mask: Tensor | None) -> Tensor:
        q = only_legal(q, mask)
        return q == q.amax(-1, keepdim=True)

    def _best(self, q: Tensor, mask: Tensor | None) -> Tensor:
        # Until a reward is found all values are equal, and the first action must not win them all.
        return greedy(torch.rand_like(q), self._may_be_best(q, mask))
