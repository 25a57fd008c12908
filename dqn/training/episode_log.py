"""Counts episodes on the device, so that the host need only look now and then."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from dqn.training.sources import Episode

TICKS = 256  # the most between two calls of `take`
# For each seed. Thousands of envs end episodes faster than callbacks could hear of them.
WATCHED_ENVS = 64


class EpisodeLog(nn.Module):
    """Follows the first envs of each of `members`, with the numbers that they give under `keys`."""

    def __init__(self, members: int, envs: int, keys: Sequence[str]) -> None:
        super().__init__()
        self.keys, self._members, self._watched = keys, members, min(envs, WATCHED_ENVS)
        shape = members, self._watched
        self.totals = nn.Buffer(torch.zeros(2, *shape, dtype=torch.float64))  # return and length
        self.ticks = nn.Buffer(torch.zeros(1, dtype=torch.int64))
        self.ended = nn.Buffer(torch.zeros(TICKS, 2, *shape, dtype=torch.float64))
        # A resume may ask for other keys.
        self.infos = nn.Buffer(torch.full((len(keys), TICKS, *shape), torch.nan), persistent=False)

    def note(
        self, reward: Tensor, played: Tensor, ended: Tensor, info: Mapping[str, Tensor]
    ) -> None:
        """Add a tick. Each tensor is [envs]."""
        self.totals[0].add_(self._of_watched(reward))
        self.totals[1].add_(self._of_watched(played))
        finished = self.totals * self._of_watched(ended)
        self.ended.index_copy_(0, self.ticks, finished.unsqueeze(0))
        self.totals.sub_(finished)
        for key, column in zip(self.keys, self.infos, strict=True):
            if key in info:
                column.index_copy_(0, self.ticks, self._of_watched(info[key]).float().unsqueeze(0))
        self.ticks.add_(1)

    def take(self) -> list[Episode]:
        """The episodes that have ended since the last call. This waits for the device."""
        ticks = int(self.ticks)
        ended, infos = self.ended[:ticks].cpu().numpy(), self.infos[:, :ticks].cpu().numpy()
        episodes = []
        for tick, member, env in zip(*ended[:, 1].nonzero(), strict=True):
            total, length = ended[tick, :, member, env].tolist()
            pairs = zip(self.keys, infos[:, tick, member, env].tolist(), strict=True)
            info = {key: value for key, value in pairs if value == value}
            episodes.append(Episode(int(member), int(env), total, int(length), info))
        self.ticks.zero_()
        self.infos.fill_(torch.nan)
        return episodes

    def _of_watched(self, values: Tensor) -> Tensor:
        return values.reshape(self._members, -1)[:, : self._watched].to(self.totals.device)
