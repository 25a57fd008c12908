"""How the actions' outputs come from a head's."""

from torch import Tensor, nn

from dqn.networks.encoder import Inputs


class ActionForm(nn.Module):
    """A head gives outputs for some anchors, and each action's are a mix of those.

    The weights of a mix sum to 1. So every head works with every form: its units, its priors and
    its quantiles' levels all pass through. Without a form, each action is an anchor.
    """

    def forward(self, outputs: Tensor, features: Tensor, inputs: Inputs) -> Tensor:
        """The actions' outputs, from the head's [B, anchors, K].

        Args:
            outputs: The head's.
            features: What the head got, [B, F].
            inputs: What the torso got.
        """
        raise NotImplementedError
