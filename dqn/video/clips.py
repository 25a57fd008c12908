"""Short films of the agents in training, for TensorBoard.

What draws them is imported on use, because it brings Pillow.
"""

import io
from collections.abc import Callable

from dqn.acting import QFunction
from dqn.envs import EnvSpec
from dqn.envs.batch import Purpose
from dqn.training.callbacks import Callback
from dqn.training.console import say
from dqn.training.evaluation import Cap, Evaluation, Greedy
from dqn.training.live_run import LiveRun


class Clips(Callback):
    """Every clip of a seed starts from the same state, on an env and random streams of its own.

    Attributes:
        show: Takes the member, the step and the GIF.
    """

    show: Callable[[int, int, bytes], None]
    watches = True  # It films the weights that have just been scored.

    def __init__(self, spec: EnvSpec, q_function: QFunction, steps: int, epsilon: float) -> None:
        from dqn.video.camera import Camera

        self._camera = Camera(spec)  # now, so that an env with no pictures is refused now
        self._q, self._steps, self._epsilon = q_function, steps, epsilon
        self._broken = False

    def on_evaluation(self, run: LiveRun, evaluation: Evaluation) -> None:
        from dqn.video.writers import gif_writer

        if self._broken or run.error:
            return
        file, member = io.BytesIO(), evaluation.member
        play = (Purpose.REVIEW,), 1, Cap(self._steps), self._epsilon
        try:
            with run.loop.paused(), gif_writer(file, self._camera.fps) as write:
                player = Greedy(self._q.of_seed(member), run.learner.device)
                self._camera.film(player, write, run.seeds[member], *play, run.check)
        except Exception as error:  # A fault in drawing must not cost the run.
            self._broken = True
            say(f"No more clips, because making one failed: {error!r}. Training goes on.")
        else:
            self.show(member, evaluation.step, file.getvalue())

    def close(self) -> None:
        self._camera.close()
