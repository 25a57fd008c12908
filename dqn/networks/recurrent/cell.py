"""The base of `memory=` options."""

import torch
from torch import Tensor, nn


class Cell(nn.Module):
    """A recurrent cell between the torso and the head. A subclass gives `forward`.

    The constructor gets `inputs`, the number D of inputs at each step, if it names that. They are
    a summary of the torso's features, the last action, the last reward, whether that is known, and
    last of all whether an episode starts. B is the number of rows.

    Args:
        state_size: How many numbers S it carries from step to step. All are 0 when an episode
            starts. A cell with several states, such as an LSTM, joins them into one.
    """

    def __init__(self, state_size: int) -> None:
        super().__init__()
        self.state_size = state_size

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step.

        Args:
            inputs: [B, D].
            state: [B, S].

        Returns:
            The outputs [B, H], of any width H, and the next state [B, S].
        """
        raise NotImplementedError

    def unroll(self, inputs: Tensor, state: Tensor, keep: Tensor) -> Tensor:
        """T steps, as learning takes them. A subclass may give a faster way to the same result.

        Args:
            inputs: [T, B, D].
            state: That before the first step, [B, S]. It needs no gradient.
            keep: [T, B, 1]. It is 0 where an episode starts, and otherwise 1.

        Returns:
            The outputs [T, B, H].
        """
        outputs = []
        for step, kept in zip(inputs, keep, strict=True):
            output, state = self(step, state * kept)
            outputs.append(output)
        return torch.stack(outputs)
