"""A step of the envs, as tensors."""

from typing import NamedTuple

from torch import Tensor


class Timestep(NamedTuple):
    """One tick of B envs: what they show, and what came with it.

    Attributes:
        frames: Each field of the observations, [B, ...].
        reward: What the last action earned, [B]. In a game, it is that of the player who moved.
        discount: What the value of this observation counts for, seen from the last one, [B]. It is
            1 as a rule, 0 after a termination or a lost life, and −1 once the turn has passed to
            an opponent. It does not hold γ.
        first: An episode starts here, [B].
        last: An episode ends here, so that no transition starts here, [B].
        mask: Which of the A actions are legal, [B, A], or None if the env has no masks.
        final: Only from envs that reset within an episode's last step. There, `first` comes with
            the old episode's reward and discount, and this is the `view` on which it ended.
        truncated: From those envs too: the old episode met its time limit, [B].
    """

    frames: tuple[Tensor, ...]
    reward: Tensor
    discount: Tensor
    first: Tensor
    last: Tensor
    mask: Tensor | None = None
    final: tuple[Tensor, ...] | None = None
    truncated: Tensor | None = None

    @property
    def view(self) -> tuple[Tensor, ...]:
        """The frames, and then the mask if there is one."""
        return self.frames if self.mask is None else (*self.frames, self.mask)
