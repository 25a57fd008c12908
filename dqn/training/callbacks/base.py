"""The events of a run."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # so that defining a callback does not import torch
    from dqn.training.evaluation import Evaluation
    from dqn.training.live_run import LiveRun
    from dqn.training.loop import Episode


class Callback:
    """Define the methods that you need. Returning True stops the run, saved and evaluated.

    A callback that has `state_dict()` and `load_state_dict(state)` is saved in checkpoints, under
    its name. If a method raises, the run is saved before the error is passed on.

    While a method runs, the networks are in evaluation mode and without noise, and torch draws
    from a stream of the method's own. So whatever it measures, the run stays as it was.

    With `seeds=N`, one callback serves all of the seeds, and a stop stops them all. `on_episode`,
    `on_evaluation` and `on_log` are each about one seed, whose index is `run.member`.
    """

    def on_start(self, run: "LiveRun") -> bool | None:
        """Training starts, or goes on from a checkpoint, whose state has been loaded by now."""

    def on_update(self, run: "LiveRun") -> bool | None:
        """The learner has made one update. This is outside any graph, so weights may change."""

    def on_episode(self, run: "LiveRun", episode: "Episode") -> bool | None:
        """A training episode has ended.

        Args:
            run: The run.
            episode: Its `total_reward`, `length`, last `info`, `member` and `env`.
        """

    def on_tick(self, run: "LiveRun") -> bool | None:
        """Every env has made one step, and the updates that were due are done."""

    def on_evaluation(self, run: "LiveRun", evaluation: "Evaluation") -> bool | None:
        """The greedy policy has been evaluated.

        Args:
            run: The run.
            evaluation: Its `return_mean`, `step`, `returns` and more.
        """

    def on_log(self, run: "LiveRun", step: int, scalars: dict[str, float]) -> bool | None:
        """Figures are about to be logged: every `log_every` steps, and after each evaluation.

        Args:
            run: The run.
            step: The step that the figures belong to.
            scalars: Values by TensorBoard tag. Which tags are there varies from call to call.
        """

    def on_training_end(self, run: "LiveRun") -> bool | None:
        """The last step has been made. The final evaluation comes next."""

    def on_end(self, run: "LiveRun") -> bool | None:
        """The run is over and saved. If it was interrupted or it failed, `run.error` says how."""


EVENTS = tuple(name for name in vars(Callback) if name.startswith("on_"))
