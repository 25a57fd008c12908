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
