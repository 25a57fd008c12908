"""An env of tensors as a NumPy `Backend`, for evaluation. Training uses its `handover`."""

import numpy as np
import torch
from torch import Tensor

from dqn.envs.backend import IDLE, Step
from dqn.envs.stepping.serial import require_an_action
from dqn.envs.stepping.vector import NEVER
from dqn.envs.tensors.handover import Handover, Stepped
from dqn.envs.tensors.trial import Endings


class TensorBackend:
    """Shows as many of the envs as it is sent actions for. The others take any legal action.

    A seed for any env resets them all. Only their first episodes are then shown whole.

    Args:
        handover: The env.
        endings: How its episodes end.
        owned: Whether the env is ours to close.
    """

    reseed_after = NEVER
    _step: Step  # the newest

    def __init__(self, handover: Handover, endings: Endings, owned: bool) -> None:
        self.handover, self.endings, self._owned = handover, endings, owned
        self.spaces, self.count, self.closed = handover.spaces, handover.count, False

    def send(self, actions: np.ndarray, seeds: dict[int, int]) -> None:
        self._orders = actions.copy(), seeds

    @torch.no_grad()
    def recv(self) -> Step:
        actions, seeds = self._orders
        if seeds:
            self._outcome = self.handover.reset(seeds[min(seeds)])
            first, playing = np.ones(len(actions), bool), np.zeros(len(actions), bool)
        else:
            first = self._step.ended
            playing = ~first & (actions != IDLE).reshape(len(actions), -1).any(1)
            self._outcome = self.handover.step(self._for_all(actions, playing))
        self._step = self._on_host(self._outcome, first, playing)
        return self._step

    def close(self) -> None:
        if self._owned and not self.closed:
            self.handover.env.close()
        self.closed = True

    def _for_all(self, actions: np.ndarray, playing: np.ndarray) -> Tensor:
        device = self.handover.device
        if self.spaces.has_masks:
            every = self._outcome.view[-1].byte().argmax(-1)
        else:
            every = torch.zeros(self.count, *actions.shape[1:], dtype=torch.int64, device=device)
        every[np.flatnonzero(playing)] = torch.from_numpy(actions[playing]).to(device)
        return every

    def _on_host(self, outcome: Stepped, first: np.ndarray, playing: np.ndarray) -> Step:
        def host(tensor: Tensor) -> np.ndarray:
            return tensor[: len(first)].cpu().numpy().copy()

        terminated, truncated = (
            host(outcome.terminated) & playing,
            host(outcome.truncated) & playing,
        )
        view, ended, infos = list(map(host, outcome.view)), terminated | truncated, None
        if ended.any():
            if self.endings.same_step:  # With no last observation, the one before must do.
                finals = self._view if outcome.final is None else list(map(host, outcome.final))
                for shown, final in zip(view, finals, strict=True):
                    shown[ended] = final[ended]
            numbers = {key: host(x) for key, x in outcome.numbers(outcome.info).items()}
            infos = {
                env: {key: values[env] for key, values in numbers.items()}
                for env in np.flatnonzero(ended).tolist()
            }
        self._view: list[np.ndarray] = view
        frames, mask = (view[:-1], view[-1]) if self.spaces.has_masks else (view, None)
        reward, no = np.where(playing, host(outcome.reward), 0.0), np.zeros_like(first)
        step = Step(frames, reward, terminated, truncated, first, no, mask, infos)
        if mask is not None:
            mask[~(playing | first)] = self.spaces.actions.existing
            require_an_action(step, self.spaces)
        return step
