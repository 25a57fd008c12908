"""What the numbers of whole episodes show of time: a clock, a last payment, a change for good."""

import numpy as np

from dqn.envs.backend import Step

_MOST_NUMBERS = 2048  # More would fill the memory, and a clock among pixels is hard to find.
_LEAST_EPISODES = _LEAST_LENGTH = 5
# A number is no clock if this share of the earlier observations lie within its range at the end.
_LEAST_SHARE = 0.2
_LEAST_EARLY_NEIGHBOURS, _TIE = 0.5, 1e-4


def _arrays(step: Step) -> list[np.ndarray]:
    return [x[0].ravel() for x in (*step.obs, *([] if step.mask is None else [step.mask]))]


def numbers_of(step: Step) -> np.ndarray:
    """What the first env shows, as one vector, or an empty one if that is too much.

    It holds some totals too, since a clock may be the number of jobs that are left, and the reward.
    """
    arrays = _arrays(step)
    if sum(x.size for x in arrays) > _MOST_NUMBERS:
        return np.zeros(0, np.float32)
    totals = [(x.sum(dtype=np.float64), np.count_nonzero(x)) for x in arrays]
    return np.concatenate([*arrays, *totals, step.reward[:1]], dtype=np.float32)


def ends_unforeseen(episodes: list[list[np.ndarray]]) -> bool:
    """Whether nothing in episodes of one length shows that their end is near, or has come.

    Args:
        episodes: The `numbers_of` each observation, from an episode's first to its last.
    """
    if len(episodes) < _LEAST_EPISODES:
        return False
    numbers = np.array(episodes)  # [episodes, length + 1, numbers]
    if numbers.shape[1] <= _LEAST_LENGTH or not numbers.shape[2]:
        return False
    # The last observation is checked too, since its value would come to count.
    return not any(_has_a_clock(numbers, at) or _looks_late(numbers, at) for at in (-2, -1))


def pays_at_the_end(rewards: np.ndarray) -> bool:
    """Whether the last of the `rewards` [episodes, length] are unlike those before them."""
    return rewards.shape[1] > 2 and _has_a_clock(rewards[..., None], -1)


def has_a_ratchet(episodes: list[list[np.ndarray]], step: Step) -> bool:
    """Whether a number moves only one way, and unlike a clock, at a pace that differs by episode.

    Random play soon buys every upgrade, so changing its actions does not show that those last.

    Args:
        episodes: As for `ends_unforeseen`, but of any lengths.
        step: Any of the env's, to tell its numbers from the totals, which mix a clock with others.
    """
    shortest, own = min(map(len, episodes)), sum(x.size for x in _arrays(step))
    steps = np.diff([episode[:shortest] for episode in episodes], axis=1)[..., :own]
    one_way = (steps >= 0).all((0, 1)) | (steps <= 0).all((0, 1))
    return bool((one_way & (steps != steps[0]).any((0, 1))).any())


def _has_a_clock(numbers: np.ndarray, at: int) -> bool:
    """Whether one number alone sets the observations at step `at` apart from earlier ones."""
    late, earlier = numbers[:, at], numbers[:, :-2]
    within = (late.min(0) <= earlier) & (earlier <= late.max(0))
    return bool(within.mean((0, 1)).min() < _LEAST_SHARE)


def _looks_late(numbers: np.ndarray, at: int) -> bool:
    """Whether other episodes look most like step `at` at their ends, as where a ball falls."""
    scaled = (numbers - numbers.mean((0, 1))) / (numbers.std((0, 1)) + 1e-30)
    shares, squares = [], np.square(scaled).sum(2)
    for index, late in enumerate(scaled[:, at]):
        distances = np.delete(squares - 2 * scaled @ late + squares[index, at], index, 0)
        nearest = distances <= distances.min() + _TIE * (1 + squares[index, at])
        shares.append(nearest[:, :-2].sum() / nearest.sum())
    return bool(np.mean(shares) < _LEAST_EARLY_NEIGHBOURS)
