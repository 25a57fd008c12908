"""The one rule for when an episode is cut, whoever plays it. Only counts decide, never time."""

from dataclasses import dataclass

from dqn.envs import EnvSpec

FIRST_CAP = 1000
LEAST_REACH, MOST_REACH = 5000, 50_000
LONG_WAIT = 10_000  # No clock is expected to run for longer with nothing new to show.
_SHORT_WAIT = 300


@dataclass
class Cap:
    """Where episodes are cut. It rises whenever one is seen to end by itself near or beyond it.

    Attributes:
        steps: The length at which an episode is cut.
        reach: How far one episode that was cut is followed, to see whether it ends.
        patience: An episode is also cut once it has shown no new observation for so many steps.
        rises: Whether `steps` may rise. A number that the user gave may not.
        scouts: Whether to follow a cut episode. One that did not end turns this off, so that a
            policy that goes round in circles costs that long episode only once.
    """

    steps: int
    reach: int = 0
    patience: int | None = None
    rises: bool = False
    scouts: bool = True

    @classmethod
    def of(cls, max_steps: int | str, spec: EnvSpec, total_steps: int | None = None) -> "Cap":
        """The cap to start with.

        Args:
            max_steps: `eval.max_steps`, a number or "auto".
            spec: The env. Its `max_episode_steps`, if it has one, says that its episodes end.
            total_steps: The length of the run, if there is one. A short run waits less long.
        """
        if isinstance(max_steps, int):
            return cls(max_steps)
        limit = spec.max_episode_steps
        if limit and limit <= max(MOST_REACH, total_steps or limit):
            if total_steps is None or total_steps >= 3 * limit:
                return cls(limit)
            stuck = max(_SHORT_WAIT, total_steps // 20)
            wait = stuck if spec.shows_progress else LONG_WAIT
            return cls(limit, patience=wait if wait < limit else None)
        reach = min(MOST_REACH, max(LEAST_REACH, total_steps or MOST_REACH))
        return cls(FIRST_CAP, reach, rises=True)

    @classmethod
    def after_run(cls, max_steps: int | str, spec: EnvSpec, total: int, steps: int | None) -> "Cap":
        """For the policy of a run of `total` steps, whose own cap had come to `steps`."""
        cap = cls.of(max_steps, spec, total)
        cap.restore(steps)
        cap.reach = cap.reach and MOST_REACH  # There is no training left for it to hold up.
        return cap

    @property
    def further(self) -> "Cap":
        """The cap of the episode that is followed."""
        return Cap(self.reach, patience=LONG_WAIT)

    def allow(self, length: int) -> None:
        """Leave room for episodes twice as long as one that has ended by itself."""
        while self.rises and self.steps < 2 * length:
            self.steps *= 2

    def restore(self, steps: int | None) -> None:
        """Take up what a run has learnt of its env's episodes."""
        if self.rises and steps:
            self.steps = max(self.steps, steps)
