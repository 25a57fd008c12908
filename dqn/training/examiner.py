"""The evaluations that go with training: when they are due, what they measure, who did best."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dqn.common.duration import Duration
from dqn.envs import Envs
from dqn.envs.batch import Purpose
from dqn.networks import QFunction
from dqn.training.calibration import Calibration
from dqn.training.evaluation import Move, Scores, evaluate
from dqn.training.loop import Loop
from dqn.video.clips import Clips

Figures = dict[str, list[float]]  # TensorBoard tags, with one value per member
Gauge = Callable[[QFunction], Figures]

_LEAST_CAP = 1000


@dataclass(frozen=True)
class Protocol:
    every: float | str  # 0 for the final evaluation only
    episodes: int
    final_episodes: int
    num_envs: int
    epsilon: float
    max_steps: int
    clip_steps: int  # the longest film to go with each evaluation


class Examiner:
    def __init__(
        self,
        loop: Loop,
        protocol: Protocol,
        gamma: float,
        clip_rewards: bool = False,
        gauges: Sequence[Gauge] = (),
    ) -> None:
        self._loop, self._protocol, self._gauges = loop, protocol, gauges
        self._gamma, self._clip_rewards = gamma, clip_rewards
        learner = loop.learner
        self._q = QFunction(learner.encoder, learner.network.view(noisy=False))
        self._period = Duration(protocol.every).steps(loop.clock.total_steps)
        self._evaluated_at = 0
        self.latest: list[float] = []
        self.best: list[dict[str, Any] | None] = [None] * learner.network.size
        self._clips = None
        if protocol.clip_steps:
            self._clips = Clips(loop.envs, self._q, protocol.clip_steps, protocol.epsilon)

    @property
    def due(self) -> bool:
        steps, last = self._loop.clock.steps, self._evaluated_at
        if self._loop.finished:
            return steps > last
        return self._period > 0 and steps // self._period > last // self._period

    @property
    def cap(self) -> int:
        """The longest episode. It grows with the run, so that a trial run ends quickly."""
        return min(self._protocol.max_steps, max(_LEAST_CAP, self._loop.clock.steps // 3))

    @cached_property
    def _envs(self) -> Envs:
        protocol, training = self._protocol, self._loop.envs
        count = min(protocol.num_envs, max(protocol.episodes, protocol.final_episodes))
        return Envs(training.spec, count, training.seeds)

    def examine(self, on_tick: Callable[[], None] = lambda: None) -> tuple[list[Scores], Figures]:
        """Evaluate the present weights. If `on_tick` raises, the evaluation stays due."""
        loop, protocol = self._loop, self._protocol
        steps, network = loop.clock.steps, loop.learner.network
        calibration = Calibration(network.size, self._envs.count, self._gamma, self._clip_rewards)

        def watch(move: Move) -> None:
            on_tick()
            calibration(move)

        scores = evaluate(
            self._q,
            self._envs,
            (Purpose.EVALUATION, steps),
            protocol.final_episodes if loop.finished else protocol.episodes,
            self.cap,
            protocol.epsilon,
            loop.learner.device,
            watch,
        )
        self._evaluated_at, self.latest = steps, [score.mean for score in scores]
        for member, (mean, best) in enumerate(zip(self.latest, self.best, strict=True)):
            # A tie goes to the weights that have trained longer.
            if best is None or mean >= best["return_mean"]:
                weights = network.weights(member)
                self.best[member] = {"return_mean": mean, "step": steps, "weights": weights}
        figures = {
            "eval/return": self.latest,
            "eval/length": [sum(score.lengths) / len(score.lengths) for score in scores],
        }
        for gauge in self._gauges:
            figures |= gauge(self._q)
        return scores, figures | calibration.figures()

    def clips(self, on_tick: Callable[[], None]) -> Iterable[bytes]:
        """A GIF of each member at play, if the protocol asks for them."""
        return self._clips.gifs(self._loop.learner.device, on_tick) if self._clips else ()

    def close(self) -> None:
        if self._clips:
            self._clips.close()
        if "_envs" in vars(self):
            self._envs.close()

    def state_dict(self) -> dict[str, Any]:
        return {"evaluated_at": self._evaluated_at, "latest": self.latest, "best": self.best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._evaluated_at, self.latest = state["evaluated_at"], state["latest"]
        # Copies, since the checkpoint's own tensors would keep its file open.
        self.best = [
            best and best | {"weights": {k: v.clone() for k, v in best["weights"].items()}}
            for best in state["best"]
        ]
