import collections
import io
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from run_tools import at_step, cli, go_on, outcome, own_env, stopped_at, stopped_run, tiny
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dqn.api.running import assembly
from dqn.api.running.launch import start
from dqn.common.errors import UserError
from dqn.runs.folder import RunFolder
from dqn.training.callbacks import Callback
from dqn.training.callbacks.stop import StopAtReturn

PERIODIC = ("eval.every=130", "log_every=100")


@pytest.fixture
def using(monkeypatch):
    """Gives the runs that follow these callbacks."""
    return lambda **named: monkeypatch.setattr(assembly, "build_callbacks", lambda _: dict(named))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    start(tiny(folder, *PERIODIC))
    return outcome(folder)


def curve(folder, tag):
    return {e.step: e.value for e in EventAccumulator(str(folder)).Reload().Scalars(tag)}


class Listener(Callback):
    def __init__(self):
        self.heard = collections.defaultdict(list)

    def on_start(self, run):
        self.heard["start"].append(run.step)

    def on_update(self, run):
        self.heard["update"].append(run.updates)
        run.log("mine/each", torch.tensor([1.0, 2.0]))

    def on_episode(self, run, episode):
        self.heard[f"episode {run.member}"].append(episode.total_reward)
        run.log("mine/member", episode.member)

    def on_evaluation(self, run, evaluation):
        self.heard[f"evaluation {evaluation.member}"].append(evaluation)
        run.log("mine/twice", 2 * evaluation.return_mean)

    def on_log(self, run, step, scalars):
        self.heard[f"log {run.member}"] += scalars
        run.log("mine/step", step)

    def on_end(self, run):
        self.heard["end"].append(RunFolder(run.path).member(1).load_summary()["finished"])


def test_a_callback_hears_what_each_seed_logs_and_adds_to_it(tmp_path, using):
    using(listener=(listener := Listener()))
    summaries, heard = start(tiny(tmp_path, *PERIODIC, seeds=2, cpu_graphs=True)), listener.heard
    assert (heard["start"], heard["end"]) == ([0], [True])
    assert heard["update"] == list(range(1, summaries[0]["updates"] + 1))
    for member, summary in enumerate(summaries):
        folder, evaluations = tmp_path / f"seed_{member}", heard[f"evaluation {member}"]
        rows = (folder / "episodes.csv").read_text().split()[1:]
        assert heard[f"episode {member}"] == [float(row.split(",")[2]) for row in rows]
        assert [evaluation.final for evaluation in evaluations] == [False, False, False, True]
        assert evaluations[-1].return_mean == summary["eval_return_mean"]
        assert {"train/return", "eval/return", "mine/member"} <= set(heard[f"log {member}"])
        assert set(curve(folder, "mine/each").values()) == {member + 1}
        assert set(curve(folder, "mine/member").values()) == {member}
        assert curve(folder, "mine/twice") == {e.step: 2 * e.return_mean for e in evaluations}
        assert all(step == value for step, value in curve(folder, "mine/step").items())


@pytest.mark.slow
@pytest.mark.parametrize("event", ["on_update", "on_episode", "on_evaluation", "on_log"])
def test_a_stop_finishes_the_run_and_without_it_the_run_goes_on(event, tmp_path, using, unbroken):
    using(enough=type("Enough", (), {event: lambda self, run, *more: run.step >= 150})())
    [summary] = start(tiny(tmp_path, *PERIODIC))
    assert summary["finished"] and summary["stopped_by"] == "enough"
    assert 150 <= summary["env_steps"] < 270 and summary["eval_return_mean"] > 0
    steps = [row.split(",")[0] for row in (tmp_path / "evaluations.csv").read_text().split()[1:]]
    assert len(steps) == 2 + (event == "on_evaluation") and steps[-1] == str(summary["env_steps"])
    assert go_on(tmp_path)[0]["env_steps"] == summary["env_steps"]
    using()
    [summary] = go_on(tmp_path)
    assert summary["stopped_by"] is None
    assert summary["weights_sha256"] == unbroken[0][0]["weights_sha256"]


def test_stop_at_return_holds_until_the_goal_or_the_plan_changes(tmp_path, capsys):
    [summary] = start(tiny(tmp_path, *PERIODIC, stop_at_return=5))
    assert 130 <= summary["env_steps"] < 135 and summary["eval_return_mean"] >= 5
    assert cli("resume", tmp_path) == 0
    assert "stopped by stop_at_return=5" in capsys.readouterr().out
    assert 240 <= go_on(tmp_path, total_steps=300)[0]["env_steps"] < 300
    assert cli("resume", tmp_path, "stop_at_return=null") == 0
    assert RunFolder(tmp_path).load_summary()["env_steps"] >= 300


def test_stop_at_return_waits_for_every_seed_at_once():
    stop, run = StopAtReturn(5), type("Run", (), {"seeds": [0, 1]})
    result = collections.namedtuple("Result", "member return_mean")
    means = [(0, 1), (1, 9), (0, 9), (1, 1), (0, 5), (1, 6)]
    assert [stop.on_evaluation(run, result(*mean)) for mean in means] == [False] * 5 + [True]


class Shrink(Callback):
    """Its state, and torch's generator, decide what it does to the weights."""

    def __init__(self):
        self.counts = np.zeros(2, np.int64)

    @torch.no_grad()
    def on_update(self, run):
        self.counts += 1
        if self.counts[0] % 7 == 0:
            next(run.learner.network.parameters()).mul_(torch.rand(()))

    def state_dict(self):
        return {"counts": self.counts, "sum": self.counts.sum()}

    def load_state_dict(self, state):
        self.counts = state["counts"]


def test_a_callback_named_in_a_config_resumes_exactly(tmp_path, unbroken):
    named = {"callbacks": {"shrink": {"_target_": f"{__name__}.Shrink"}}}
    start(tiny(tmp_path / "whole", *PERIODIC, **named))
    stopped_run(tiny(tmp_path / "broken", *PERIODIC, **named), 190)
    go_on(tmp_path / "broken")
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole") != unbroken


@pytest.mark.slow
@pytest.mark.parametrize("event", ["on_update", "on_episode", "on_evaluation", "on_log"])
def test_a_callback_that_raises_costs_nothing(event, tmp_path, using, unbroken):
    using(bad=type("Bad", (), {event: lambda self, run, *more: run.step >= 150 and 1 / 0})())
    with pytest.raises(ZeroDivisionError):
        start(tiny(tmp_path, *PERIODIC))
    assert RunFolder(tmp_path).load_summary()["env_steps"] >= 150
    using()
    go_on(tmp_path)
    assert outcome(tmp_path) == unbroken


def test_a_state_that_cannot_be_stored_does_not_spoil_the_checkpoint(tmp_path, using, capsys):
    using(shrink=(shrink := Shrink()))
    with at_step(100, lambda: setattr(shrink, "state_dict", lambda: {"path": Path()})):
        stopped_run(tiny(tmp_path))
    assert "'shrink' keeps its earlier state" in capsys.readouterr().out
    assert RunFolder(tmp_path).load_checkpoint()["loop"]["ticks"] >= 50


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"on_epsiode": print}, "Did you mean 'on_episode'"),
        ({}, "none of the methods"),
        ({"on_log": print, "state_dict": dict}, "needs both"),
        ({"on_log": print, "state_dict": object, "load_state_dict": print}, "Use numbers"),
    ],
)
def test_a_callback_that_cannot_work_is_refused_before_any_file(members, message, tmp_path, using):
    using(mine=type("Mine", (), members)())
    with pytest.raises(UserError, match=f"'mine'.*{message}"):
        start(tiny(tmp_path / "run"))
    assert not (tmp_path / "run").exists()


def test_success_and_chosen_info_are_logged_for_training_and_evaluation(tmp_path, capsys):
    config = own_env(tmp_path, {"id": "fragile_envs:Guess"}, log_info=["count", "cuont", "note"])
    start(config.changed(eval=config.eval.model_dump() | {"env": {"kwargs": {"prize": 2}}}))
    tags = ("train/is_success", "eval/is_success", "train/count", "eval/count")
    assert [list(curve(tmp_path, tag).values()) for tag in tags] == [[0], [1], [7], [7]]
    shown = capsys.readouterr().out
    assert "info['cuont'] so far. Did you mean 'count'?" in shown and "info['note']" in shown


def test_an_interrupt_in_a_notebook_saves_raises_and_leaves_no_handler(tmp_path, monkeypatch):
    output = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    monkeypatch.setattr(sys, "stdout", output)
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = list(map(signal.getsignal, numbers))
    with stopped_at(100, signal.SIGINT):
        start(tiny(tmp_path))
    assert list(map(signal.getsignal, numbers)) == before and signal.set_wakeup_fd(-1) == -1
    assert re.search(r"\r +2\d%\|.*Saved at step 1\d\d", output.getvalue(), re.DOTALL)
    with at_step(200, lambda: signal.raise_signal(signal.SIGINT)):
        assert cli("resume", tmp_path) == 128 + signal.SIGINT


def test_a_run_trains_off_the_main_thread(tmp_path, unbroken):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(start, tiny(tmp_path, *PERIODIC)).result()
    assert outcome(tmp_path) == unbroken
