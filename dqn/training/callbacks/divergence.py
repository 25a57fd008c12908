"""The key `stop_if_diverged`."""

from dqn.common.errors import UserError
from dqn.learners import DeepLearner
from dqn.training.callbacks.base import Callback
from dqn.training.live_run import LiveRun

# How far values may stray, in multiples of the largest possible return. They often overshoot for a
# while and come back. Other rules and further loss terms move them on purpose.
_MARGIN, _MARGIN_OF_OTHERS = 2.0, 1000.0


class StopIfDiverged(Callback):
    """Ends a run whose values have left the range of possible returns, while it can be saved."""

    def __init__(self) -> None:
        self._first: dict[int, float] = {}

    def on_log(self, run: LiveRun, step: int, scalars: dict[str, float]) -> None:
        learner, member, q = run.learner, run.member or 0, scalars.get("learn/q")
        if q is None or not isinstance(learner, DeepLearner) or run.finished:
            return
        # Values that came with the weights prove nothing until they grow.
        if abs(q) <= 2 * self._first.setdefault(member, abs(q)):
            return
        possible = learner.return_range
        low, high = (float(edge[member]) for edge in possible.present())
        if not (possible.has_followed and (size := max(-low, high))):
            return
        if learner.network.network.head.return_scale is None:
            size = max(size, 1.0)  # Such a network's own noise does not shrink with the rewards.
        is_plain = possible.holds_targets and not learner.losses
        margin = size * (_MARGIN if is_plain else _MARGIN_OF_OTHERS)
        if not low - margin <= q <= high + margin:
            whose = f" of seed {run.seeds[member]}" if len(run.seeds) > 1 else ""
            raise UserError(
                f"training diverged: at step {step:,} the values{whose} average {q:.3g}, but the "
                f"rewards seen can only add up to between {low:.3g} and {high:.3g}. Errors are "
                "feeding on themselves, so the run was stopped. Train again with a lower lr, or "
                "with bound_targets=true. To go on all the same, resume with "
                "stop_if_diverged=false."
            )
