"""The loop of `dqn.train`, fed from the journal, with the logs and checkpoints of any run."""

import contextlib
import dataclasses
from typing import Any

from dqn.api.policies.policy import Policy
from dqn.api.running.assembly import own_callbacks, source_of
from dqn.api.running.init_from import StoredPolicy, weights_for
from dqn.api.service.deciding import Decider
from dqn.api.service.feed import Feed
from dqn.api.service.journal import Journal
from dqn.api.service.ledger import Ledger
from dqn.api.service.settings import MAY_DIFFER
from dqn.api.stored import policy_of
from dqn.config.building.build import build_learner
from dqn.config.building.logged import pretraining
from dqn.config.building.parts import part
from dqn.config.settings import Settings
from dqn.data import Log
from dqn.envs import Spaces
from dqn.envs.none import NoEnv
from dqn.envs.service import Service
from dqn.learners import Learner
from dqn.runs.checkpoints import Checkpoints
from dqn.runs.folder import RunFolder
from dqn.runs.recorder import Recorder
from dqn.training.callbacks.divergence import StopIfDiverged
from dqn.training.callbacks.metrics import Metrics
from dqn.training.console import say
from dqn.training.device import choose_device
from dqn.training.live_run import LiveRun
from dqn.training.loop import Episode, Loop

_STEPS_PER_LATE_EPISODE = 1000


def learner_for(settings: Settings, spaces: Spaces, fresh: bool) -> tuple[Learner, Log | None]:
    """The learner and any demonstrations. Both have masks, since any call may bring one."""
    sources = [StoredPolicy.read(source_of(settings, 0))] if fresh and settings.init_from else []
    weights = [weights_for(settings, spaces, source) for source in sources]
    masked, log = dataclasses.replace(spaces, masked=True), None
    if settings.data:
        log = part(settings, "data").load(spaces)
        mask = spaces.actions.all_legal(len(log)) if log.mask is None else log.mask
        log = dataclasses.replace(log, spaces=masked, mask=mask)
    return build_learner(settings, masked, choose_device(settings.device, say), weights, log), log


class EndlessLoop(Loop):
    """Its `total_steps` only sets the pace of schedules."""

    @property
    def finished(self) -> bool:
        return False


class NoScores:
    """Stands in for an evaluator, where there is no env to play."""

    done = False

    def __init__(self) -> None:
        self.best: list[dict[str, Any] | None] = [None]

    def summary(self, member: int, finished: bool) -> dict[str, Any]:
        return dict.fromkeys(("eval_return_mean", "best_eval_return_mean", "eval_cap"))


class SparseRecorder(Recorder):
    """Beyond `all_until` steps it lists only a sample of the episodes, to spare the disk."""

    def __init__(self, folder: RunFolder, config: dict[str, Any], all_until: int) -> None:
        super().__init__([folder], [config])
        self._all_until, self._next = all_until, 0

    def on_episode(self, run: LiveRun, episode: Episode) -> None:
        if run.step < self._all_until or run.step >= self._next:
            self._next = run.step + _STEPS_PER_LATE_EPISODE
            super().on_episode(run, episode)


class Learning:
    """Follows the journal, from where the folder's checkpoint left it. For one thread at a time.

    Attributes:
        decider: Gets the weights after each tick.
        saved: How many of the journal's events the checkpoint holds.
    """

    _next_save: int

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        learner: Learner,
        log: Log | None,
        folder: RunFolder,
        journal: Journal,
        ledger: Ledger,
    ) -> None:
        self._settings, self._spaces, self._folder, self._ledger = settings, spaces, folder, ledger
        self.feed = Feed(journal, learner.replay.spaces, settings.clip_rewards)
        self._reading = [pretraining(settings, log)] if log else []
        self._loop = EndlessLoop(
            NoEnv().stand_in(Service.name, spaces, [settings.seed]),
            learner,
            settings.total_steps,
            cuda_graphs=settings.cuda_graphs and not settings.deterministic,
            cpu_graphs=settings.cpu_graphs,
            say=say,
            sources=[*self._reading, self.feed],
        )
        self._checkpoints = Checkpoints(
            folder,
            [folder],
            NoScores(),
            None if settings.checkpoint_every == "auto" else settings.checkpoint_every,
            settings.model_dump(mode="json", exclude={*MAY_DIFFER}),
            lambda folder: "open it again with dqn.Agent",
        )
        callbacks = {
            "dqn.metrics": Metrics(settings.log_every),
            **own_callbacks(settings),
            "dqn.recorder": SparseRecorder(folder, settings.model_dump(), ledger.kept),
            "dqn.checkpoints": self._checkpoints,
            **({"dqn.divergence": StopIfDiverged()} if settings.stop_if_diverged else {}),
        }
        self.run = run = LiveRun(self._loop, callbacks, folder.follow)
        if run.listens_to("on_update"):
            self._loop.after_update = lambda: run.emit("on_update")
        if folder.checkpoint.exists():
            self._checkpoints.restore(run)
        self._note_a_checkpoint()
        self._note_masks()
        learner.follow_schedules(self._loop.clock)
        self.decider = Decider(learner, spaces, settings.seed, settings.cpu_graphs)
        self._policy: Policy | None = None

    def start(self) -> None:
        """Open the logs, learn from any demonstrations, and make sure of a first checkpoint."""
        self.run.emit("on_start")
        self.run.check()
        while not all(source.used_up for source in self._reading):
            self._tick()
        if self._checkpoints.latest is None or not self._folder.policy().exists():
            self.save()

    def catch_up(self) -> None:
        """Learn from all that the journal holds by now."""
        ledger, feed, events = self._ledger, self.feed, self._ledger.events
        while feed.events < events:
            # Calls never wait for learning, so if they outrun it, it has to make fewer updates.
            feed.hurried = ledger.decisions - feed.decisions > ledger.kept // 2
            self._tick()
            if feed.decisions >= self._next_save:  # or the journal could not forget
                self._next_save = feed.decisions + ledger.kept // 2
                with contextlib.suppress(OSError):  # The regular saves report a full disk.
                    self.save()

    def _tick(self) -> None:
        run, loop, ledger = self.run, self._loop, self._ledger
        step, updates = run.step, run.updates
        for episode in loop.tick():
            run.emit("on_episode", episode)
        self._note_masks()
        run.member = 0
        run.log("service/backlog", ledger.decisions - self.feed.decisions)
        run.log("service/open_episodes", len(ledger.open))
        run.member = None
        run.emit("on_tick")
        run.stopped_by = None  # Only its caller ends a service.
        run.check()
        if self._checkpoints.latest != self._checkpoint:
            self._note_a_checkpoint()
        if run.updates != updates:
            loop.check_weights()  # Callers must never meet weights that have diverged.
        if (run.step, run.updates) != (step, updates):
            loop.learner.follow_schedules(loop.clock)
            self.decider.refresh()
            self._policy = None

    def _note_masks(self) -> None:
        """Once an action has been illegal, the saved policy must ask for masks."""
        envs = self._loop.envs
        if self.feed.has_met_a_mask and not envs.spaces.takes_masks:
            envs.spaces = dataclasses.replace(self._spaces, masked=True)

    def _note_a_checkpoint(self) -> None:
        self._checkpoint, self.saved = self._checkpoints.latest, self.feed.events
        self._next_save = self.feed.decisions + self._ledger.kept // 2

    def save(self) -> None:
        self._checkpoints.save(self.run)
        self._note_a_checkpoint()

    def policy(self) -> Policy:
        """Greedy, on the weights that are acting."""
        if self._policy is None:
            weights = self.decider.q_function.network.weights(0)
            stored = {"weights": weights, "spaces": self._loop.envs.spaces.describe()}
            self._policy = policy_of(self._settings, stored, self._folder.policy())
        return self._policy

    def end(self, error: BaseException | None) -> None:
        """Close the logs. Save too, unless an `error` may have left an update half made."""
        self.feed.can_be_saved = error is None
        if error is not None:
            self.run.fail(error)
        self.run.emit("on_end")
        self.run.check()
