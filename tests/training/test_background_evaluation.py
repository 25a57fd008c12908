"""Atari runs evaluate on a thread. Nothing that they store may show when that thread ran."""

import shutil
import threading
from unittest import mock

import pytest
import torch
from run_tools import at_step, go_on, outcome, stopped_at, tiny

import dqn
from dqn.api.running.launch import start
from dqn.common.errors import UserError
from dqn.envs import AtariEnv
from dqn.runs.folder import RunFolder
from dqn.training.evaluation.background import BackgroundEvaluator
from dqn.training.evaluation.scorer import Scorer
from dqn.training.loop import Loop

PERIOD, TOTAL = 80, 240
SMALL = [
    *("env=atari", "env.game=breakout", "env.screen_size=12", "env.max_episode_steps=45"),
    *("torso=mlp", "num_envs=1", "warmup_steps=20", "steps_per_update=2", f"total_steps={TOTAL}"),
    *(f"eval.every={PERIOD}", "eval.episodes=1", "eval.final_episodes=1", "eval.epsilon=0.5"),
]


def figures(path):
    scalars = dqn.Run(path).scalars
    return {tag: scalars[tag].tolist() for tag in scalars if tag.startswith(("eval/", "value/"))}


def stored(path):
    state = RunFolder(path).load_checkpoint()["callbacks"]["dqn.evaluator"]
    return outcome(path), repr(figures(path)), repr(state)


@pytest.fixture(scope="module")
def in_turn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("in_turn")
    with mock.patch.object(AtariEnv, "runs_on_a_thread", False):
        start(tiny(folder, *SMALL))
    return stored(folder)


@pytest.fixture
def threads():
    """The thread that played each evaluation."""
    names = []

    def measure(scorer, episodes, original=Scorer.measure):
        names.append(threading.current_thread().name)
        return original(scorer, episodes)

    with mock.patch.object(Scorer, "measure", measure):
        yield names


def held_until(event):
    def choose_best(scorer, *arguments, original=Scorer.choose_best):
        assert event.wait(60)
        return original(scorer, *arguments)

    return mock.patch.object(Scorer, "choose_best", choose_best)


@pytest.mark.slow
def test_an_evaluation_that_starts_late_gives_what_one_in_turn_does(tmp_path, in_turn, threads):
    trained_on = threading.Event()
    with held_until(trained_on), at_step(2 * PERIOD - 5, trained_on.set):
        start(tiny(tmp_path, *SMALL))
    assert stored(tmp_path) == in_turn
    assert len(threads) == 3 and "MainThread" not in threads


@pytest.mark.gpu
def test_a_gpu_gives_the_same_on_a_stream_of_its_own(tmp_path, threads):
    overrides = [*SMALL, "device=cuda", "deterministic=true"]
    start(tiny(tmp_path / "beside", *overrides))
    assert "MainThread" not in threads
    with mock.patch.object(AtariEnv, "runs_on_a_thread", False):
        start(tiny(tmp_path / "in_turn", *overrides))
    assert outcome(tmp_path / "beside") == outcome(tmp_path / "in_turn")


@pytest.mark.slow
def test_a_stop_keeps_the_evaluation_that_is_under_way(tmp_path, tmp_path_factory, in_turn):
    closing = threading.Event()

    def close(evaluator, original=BackgroundEvaluator.close):
        closing.set()
        original(evaluator)

    closes = mock.patch.object(BackgroundEvaluator, "close", close)
    with held_until(closing), closes, stopped_at(2 * PERIOD - 5):
        start(tiny(tmp_path, *SMALL))
    job = RunFolder(tmp_path).load_checkpoint()["callbacks"]["dqn.evaluator"]["under_way"]
    assert (job["step"], len(job["lengths"])) == (PERIOD, 2)
    shutil.copytree(tmp_path, other := tmp_path_factory.mktemp("copy") / "run")
    go_on(tmp_path)
    assert stored(tmp_path) == in_turn
    # That score is of earlier weights, so it cannot stop the run.
    assert go_on(other, trust=True, stop_at_return=0)[0]["env_steps"] == 2 * PERIOD


def test_a_run_that_diverges_meanwhile_keeps_those_weights_as_its_best(tmp_path):
    failed = threading.Event()

    def check_weights(loop, original=Loop.check_weights):
        if loop.clock.steps > PERIOD:
            next(loop.learner.network.parameters()).data.fill_(torch.nan)
            failed.set()
        original(loop)

    spoils = mock.patch.object(Loop, "check_weights", check_weights)
    with held_until(failed), spoils, pytest.raises(UserError, match="diverged"):
        start(tiny(tmp_path, *SMALL, "log_every=100"))
    assert RunFolder(tmp_path).load_policy(best=True)["step"] == PERIOD


def test_a_stop_at_a_score_keeps_the_weights_that_earned_it(tmp_path, threads):
    (summary,) = start(tiny(tmp_path, *SMALL, "stop_at_return=0"))
    assert summary["env_steps"] == PERIOD
    assert set(threads) == {"MainThread"}


class Drawing(torch.nn.Flatten):
    def forward(self, inputs):
        return super().forward(inputs) + torch.rand(())


def test_a_network_that_draws_is_evaluated_in_turn(tmp_path, threads):
    config = tiny(tmp_path, *SMALL, "total_steps=100")
    start(config.changed(torso={"_target_": f"{__name__}.Drawing"}))
    assert set(threads) == {"MainThread"}
