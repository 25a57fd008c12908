"""Runs the loop to its end, and tells the callbacks what happens."""

import threading

from dqn.training.live_run import LiveRun


def train(run: LiveRun) -> None:
    """Train until `run` is finished. However it ends, `on_end` is called once, and so it is saved.

    Raises:
        KeyboardInterrupt: After Ctrl-C.
        SystemExit: After SIGTERM or SIGHUP.
    """
    once = threading.Lock()

    def end(error: BaseException | None) -> None:
        if error is not None:
            run.fail(error)
        if once.acquire(blocking=False):
            run.member = None
            run.emit("on_end")

    if run.listens_to("on_update"):
        run.loop.after_update = lambda: run.emit("on_update")
    run.loop.check = run.check
    with run.signals.handled(when_stuck=end):
        try:
            _train(run)
        except BaseException as error:
            end(error)
        else:
            end(None)
        run.check()  # A signal that came during the last save must still end a sweep.


def _train(run: LiveRun) -> None:
    run.emit("on_start")
    while not run.finished:
        run.check()
        for episode in run.loop.tick():
            run.member = episode.member
            run.emit("on_episode", episode)
        run.member = None
        run.emit("on_tick")
    run.check()
    run.emit("on_training_end")
