"""From raw observations to action values: all that acting needs of an agent."""

from torch import Tensor, nn

from dqn.networks.population import Population


class QFunction(nn.Module):
    def __init__(self, encoder: nn.Module, network: Population) -> None:
        super().__init__()
        self.encoder, self.network = encoder, network

    def forward(self, stacks: tuple[Tensor, ...]) -> Tensor:
        """Expected values [B, A], given each field of the observation as [B, stack, ...]."""
        return self.network.values(self.encoder(stacks)).q

    @property
    def state_size(self) -> int:
        """How many numbers S it carries from step to step. Unless that is 0, use `step`."""
        return getattr(self.network.network, "state_size", 0)

    def step(
        self, stacks: tuple[Tensor, ...], state: Tensor, reward: Tensor
    ) -> tuple[Tensor, Tensor]:
        """One step of an agent with a memory.

        Args:
            stacks: As for `forward`.
            state: [B, S]. Zeros at an episode's start, and then what `with_action` gave.
            reward: What came with the observations, [B], or NaN if that is not known.

        Returns:
            Expected values [B, A], and the cell's next state.
        """
        known = ~reward.isnan()
        arguments = self.encoder(stacks), state, reward.masked_fill(~known, 0), known
        recalled, cell_state = self.network.call("step", *arguments)
        return self.network.values(recalled).q, cell_state

    def with_action(self, cell_state: Tensor, action: Tensor) -> Tensor:
        """The state [B, S] for the next `step`, once `action` [B] has been taken."""
        return self.network.network.memory.with_action(cell_state, action)
