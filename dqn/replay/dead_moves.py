"""Dead moves: those that change nothing and earn nothing, such as a step into a wall.

The best that can follow one is the best move, a step late. So its value is γ times the best, which
is closer than a network can tell, and a greedy agent that takes it once takes it for ever.
"""

import torch
from torch import Tensor, nn

from dqn.acting import Timestep
from dqn.replay.reader import Transform
from dqn.replay.steps import Steps
from dqn.replay.storage.ring import Ring


class DeadMoves(Transform):
    """Values a dead move by its own reward alone, as if nothing followed it.

    Each seed stops doing so once its play shows that this is not safe.

    Attributes:
        refuted: Whether a move that seemed dead did something when it was repeated, [seeds]. The
            env then has chance in it, or a state that the observation does not show.
        has_costs: Whether a move that did something had a negative reward, [seeds]. Values can then
            lie below a dead move's penalty, so only dead moves with a reward of 0 count.
    """

    def attach(self, ring: Ring) -> None:
        super().attach(ring)
        self.refuted = nn.Buffer(torch.zeros(ring.members, dtype=torch.bool))
        self.has_costs = nn.Buffer(torch.zeros(ring.members, dtype=torch.bool))
        # The move that led to each env's newest row if it was dead, or else −1.
        self.dead_move = nn.Buffer(torch.full((ring.width,), -1))
        # Not read from the ring, where they may be compressed.
        for name, field in zip(ring.fields, ring.spaces.fields, strict=True):
            self.register_buffer(name, torch.from_numpy(field.blank(ring.width)))

    def note(self, step: Timestep) -> dict[str, Tensor]:
        ring = self.ring
        rows = (ring.next_rows() - ring.width) % ring.size
        move, mask = ring.take("action", rows), ring.mask(rows)
        reward, first, discount = (
            x.to(ring.device) for x in (step.reward, step.first, step.discount)
        )
        dead = (reward <= 0) & ~first & (discount != 0)
        for name, frames in zip(ring.fields, step.frames, strict=True):
            before, now = self.get_buffer(name), frames.to(ring.device)
            dead &= (before == now).reshape(ring.width, -1).all(1)
            before.copy_(now)
        if mask is not None and step.mask is not None:
            dead &= (mask == step.mask.to(ring.device)).all(1)
        did_something = ~dead & ~first
        for flags, seen in ((self.refuted, move == self.dead_move), (self.has_costs, reward < 0)):
            flags.logical_or_((did_something & seen).view(ring.members, -1).any(1))
        self.dead_move.copy_(torch.where(dead, move, -1))
        return {"dead": dead}

    def forward(self, steps: Steps) -> Steps:
        # Only a window's first move: one that comes later takes nothing from those before it.
        after, discount = steps.at(1), steps["discount"].clone()
        seed = after.rows % self.ring.width // self.ring.envs
        unsafe = self.refuted.take(seed) | (self.has_costs.take(seed) & (after["reward"] < 0))
        discount[:, 1].masked_fill_(after["dead"] & ~unsafe, 0)
        return steps.replace(discount=discount)
