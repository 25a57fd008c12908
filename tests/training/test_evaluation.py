"""Every caller plays episodes to their end, and everyone who is compared meets the same ones."""

import functools
import json
import shutil

import gymnasium
import numpy as np
import pytest
import torch
from run_tools import cli, go_on, outcome, own_env
from uneven_envs import Lots, Nested, Wait, forbidden, last_legal

import dqn
from dqn.api.running.launch import start
from dqn.envs import Envs, GymEnv
from dqn.envs.fit import require_fit
from dqn.training.evaluation import Cap, Player, Rule, cap, evaluate

QUICK = {"total_steps": 200, "num_envs": 4, "batch_size": 8, "warmup_steps": 50, "device": "cpu"}
QUICK |= {"steps_per_update": 25, "cpu_graphs": False, "threads": 1}


@pytest.fixture(autouse=True)
def short_caps(monkeypatch, tmp_path):
    """The rule's lengths, at a twentieth."""
    for name in ("FIRST_CAP", "LEAST_REACH", "MOST_REACH", "LONG_WAIT"):
        monkeypatch.setattr(cap, name, getattr(cap, name) // 20)
    monkeypatch.chdir(tmp_path)


class Seen(dqn.Callback):
    def __init__(self):
        self.evaluations, self.tags = [], set()

    def on_evaluation(self, run, evaluation):
        self.evaluations.append(evaluation)

    def on_log(self, run, step, scalars):
        self.tags |= set(scalars)


def waiting(length, **keys):
    env = {"id": "uneven_envs:Wait", "kwargs": {"length": length}}
    return env, dqn.train(env, run_dir="run", callbacks=[seen := Seen()], **QUICK | keys), seen


def test_every_caller_plays_an_episode_that_ends_by_itself_to_its_end(capsys):
    env, run, seen = waiting(110, eval={"every": 100})
    assert set(run.evaluations["return_mean"]) == {100} and len(seen.evaluations) > 1
    assert "Final return: 100 ± 0. Best: 100. Random play: 100." in capsys.readouterr().out
    assert dqn.evaluate(run.policy, env, 3).tolist() == [100] * 3
    (run.path / "summary.json").unlink()  # It would tell the others how long to wait.
    assert cli("eval", "run", "--json", "--episodes", 2) == 0
    assert json.loads(capsys.readouterr().out)["returns"] == [100] * 2
    recorded = dqn.record(run, "log.csv", 2)
    assert (recorded.returns.tolist(), recorded.lengths.tolist()) == ([100] * 2, [110] * 2)
    assert len(recorded.path.read_text().split()) - 1 in (2 * 110, 2 * 111)
    assert dqn.evaluate(lambda observation: 0, lambda: Wait(490), 1).tolist() == [100]


def test_an_endless_episode_is_cut_cheaply_and_says_so_everywhere(capsys):
    Wait.steps = 0
    env, run, seen = waiting(-1)
    # Training, the env's trial, two long waits, and a few episodes of 50 steps.
    assert Wait.steps < 200 + 250 + (125 + 250) + 8 * 50
    shown, summary = capsys.readouterr().out, run.summary
    assert "Final return: 0 ± 0 (cut). Best: 0 (cut). Random play: 0 (cut)." in shown
    assert summary["capped"] == summary["best_capped"] == summary["random_capped"] == 2
    assert summary["verdict"] is None and repr(run).endswith("0 (cut)>")
    assert (run.evaluations["capped"] == run.evaluations["episodes"]).all()
    assert "eval/return_cut" in seen.tags and "eval/return" not in seen.tags
    with pytest.warns(UserWarning, match="2 of 2 episodes were stopped at max_steps=50"):
        dqn.evaluate(lambda observation: 0, env, 2)


@pytest.mark.parametrize(("changing", "steps"), [(False, 50 + 501), (True, 50 + 2500)])
def test_an_episode_is_followed_further_while_it_shows_something_new(changing, steps):
    def env():
        space, wait = gymnasium.spaces.Discrete(3000), Wait(-1)
        return gymnasium.wrappers.TransformObservation(wait, lambda _: changing * wait.count, space)

    envs = Envs(spec := GymEnv(env), 1)
    Wait.steps = 0
    assert evaluate(Player(), envs, (0,), 1, Cap.of("auto", spec))[0].lengths == [50]
    assert Wait.steps == steps


def test_a_baseline_that_goes_round_in_circles_gets_few_episodes(capsys):
    class Exit(Wait):
        def step(self, action):
            return 0, -1.0, bool(action), False, {}

    summary = dqn.train(Exit, eval={"baseline": lambda _: 0}, **QUICK | {"lr": 0.01}).summary
    assert summary["baseline_capped"] == summary["baseline_episodes"] == 2
    assert summary["eval_episodes"] > 10
    assert "Baseline: -50 (cut) (the first 2 episodes)." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("limit", "total", "shows_progress", "length"),
    [(400, 30, False, 400), (600, 30, False, 501), (400, 30, True, 301), (400, 1200, True, 400)],
)
def test_only_a_short_run_cuts_what_stands_still_under_a_time_limit(
    limit, total, shows_progress, length
):
    spec = GymEnv(lambda: Wait(-1), max_episode_steps=limit)
    spec.shows_progress = shows_progress
    [scores] = evaluate(Player(), Envs(spec, 1), (0,), 1, Cap.of("auto", spec, total))
    assert (scores.lengths, scores.capped) == ([length], length < limit)


def test_a_resume_within_an_evaluation_that_raised_the_cap_changes_nothing(tmp_path, monkeypatch):
    def config(name):
        settings = own_env(tmp_path / name, {"id": "uneven_envs:Wait", "kwargs": {"length": 110}})
        protocol = {"every": "25%", "episodes": "auto", "max_steps": "auto"}
        return settings.changed(eval=settings.eval.model_dump() | protocol, total_steps=600)

    start(config("straight").changed(steps_per_update=100))
    allow = Cap.allow

    def interrupted(self, length):
        allow(self, length)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Cap, "allow", interrupted)
        start(config("stopped").changed(steps_per_update=100))
    go_on(tmp_path / "stopped")
    assert outcome(tmp_path / "stopped") == outcome(tmp_path / "straight")


def prizes(evaluation):
    return [info["prize"] for info in evaluation.infos]


@pytest.mark.parametrize("baseline", ["uneven_envs:last_legal", lambda observation: 1])
def test_checkpoints_share_instances_and_the_end_pairs_everyone_on_fresh_ones(baseline, capsys):
    protocol = {"every": "25%", "episodes": 6, "final_episodes": 40, "baseline": baseline}
    run = dqn.train(Lots, eval=protocol, callbacks=[seen := Seen()], seeds=2, **QUICK)
    for member, seed in enumerate(run.seeds):
        *during, final = [each for each in seen.evaluations if each.member == member]
        assert len(during) == 3 and len({tuple(prizes(each)) for each in during}) == 1
        assert not set(prizes(during[0])) & set(prizes(final))
        summary, luck = seed.summary, np.mean(prizes(final))
        assert summary["baseline_return_mean"] == luck + 1
        assert 0.2 < summary["random_return_mean"] - luck < 0.8
        assert summary["eval_return_mean"] <= summary["best_eval_return_mean"] <= luck + 1
        assert summary["eval_return_se"] == pytest.approx(np.std(final.returns, ddof=1) / 40**0.5)
        assert summary["gain_over_baseline"] == pytest.approx(final.return_mean - luck - 1)
        assert summary["gain_over_baseline_se"] == 0 and summary["gain_over_random_se"] < 0.1
    assert "Gain over baseline: " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("actions", "best_step"),
    [((1, 1, 1, 1), 200), ((0, 1, 0, 1), 200), ((1, 1, 0, 0), 100), ((1, 0, 0, 0), 52)],
)
def test_the_best_weights_are_the_latest_of_those_that_play_best(actions, best_step):
    class Scripted(dqn.Callback):
        def on_tick(self, run):
            table = run.learner.network.network.table
            table.zero_()
            table[..., actions[max(0, run.step // 50 - 1)]] = 1

    def env():
        space = gymnasium.spaces.Discrete(1)
        return gymnasium.wrappers.TransformObservation(Lots(), lambda observation: 0, space)

    protocol = {"every": 50, "episodes": 3, "final_episodes": 3}
    keys = {"total_steps": 200, "num_envs": 4, "learner": "tabular", "device": "cpu"}
    run = dqn.train(env, eval=protocol, callbacks=[Scripted()], **keys)
    assert run.summary["best_step"] == best_step
    assert dqn.load(run, best=True).act(0, [1, 1, 0]) == 1


def test_a_baseline_is_tried_before_training_and_needs_trust_in_a_stored_run(tmp_path):
    for baseline, words in [(forbidden, "mask forbids"), ("no_rules:x", "cannot be imported")]:
        with pytest.raises(dqn.UserError, match=words):
            dqn.train(Lots, eval={"baseline": baseline}, run_dir="bad", **QUICK)
    assert not (tmp_path / "bad").exists()
    sent = dqn.train("cartpole", run_dir="sent", eval={"max_steps": 5}, **QUICK).path
    config = shutil.copytree(sent, tmp_path / "got") / "config.yaml"
    config.write_text(
        config.read_text().replace("baseline: null", "baseline: uneven_envs:forbidden")
    )
    with pytest.raises(dqn.UserError, match=r"uneven_envs:forbidden.*--trust"):
        dqn.resume("got", total_steps=300)


@pytest.mark.parametrize("epsilon", [0, 0.5])
def test_one_seed_gives_the_same_episodes_on_any_number_of_envs(epsilon):
    def returns(count, seed=0):
        envs = Envs(GymEnv(Lots), count, [seed])
        return evaluate(Rule(last_legal, "it"), envs, (2,), 9, Cap(5), epsilon)[0].returns

    assert returns(1) == returns(4) == returns(20) != returns(4, seed=1)


def test_a_function_and_a_policy_meet_the_same_instances():
    policy = dqn.train(Lots, **QUICK).policy
    ours, theirs = (dqn.evaluate(each, Lots, episodes=30, seed=4) for each in (policy, last_legal))
    assert set(theirs - ours) <= {0, 1} and len(set(theirs)) > 25
    as_function = functools.partial(policy.act)
    assert dqn.evaluate(as_function, Lots, episodes=30, seed=4).tolist() == ours.tolist()


def test_a_function_that_remembers_is_told_when_an_episode_starts():
    told = []

    def rule(observation, first):
        told.append(first)
        return 0

    dqn.evaluate(rule, lambda: Wait(3), 2)
    assert told == [True, False, False] * 2


def test_act_of_a_policy_that_remembers_starts_each_episode_afresh():
    env = {"id": "CartPole-v1", "frame_stack": 4}
    policy = dqn.train(env, **QUICK).policy
    whole, by_act = (dqn.evaluate(each, "CartPole-v1", 20) for each in (policy, policy.act))
    assert by_act.tolist() == whole.tolist()


@pytest.mark.parametrize("vector", [False, True])
def test_a_function_gets_the_envs_own_observations_and_gives_its_own_actions(vector):
    def rule(observation):
        assert observation in Nested.observation_space
        assert vector or observation["clock"][0] == 0.1
        return [observation["pair"][0], observation["pair"][1][1]]

    env = gymnasium.vector.SyncVectorEnv([Nested] * 2) if vector else Nested
    assert dqn.evaluate(rule, env, 3).tolist() == [9] * 3


@pytest.mark.parametrize("action", [None, "left", 3, -1, 0.5, [0, 1], torch.ones(2)])
def test_a_function_that_gives_no_action_is_named(action):
    with pytest.raises(dqn.UserError, match=r"the function chose .*, which is no action"):
        evaluate(Rule(lambda _: action, "the function"), Envs(GymEnv(Lots), 1), (0,), 1, Cap(5))


def test_every_caller_refuses_a_policy_on_a_lake_of_another_size(capsys):
    small = {"id": "FrozenLake-v1", "kwargs": {"map_name": "4x4"}}
    large, words = small | {"kwargs": {"map_name": "8x8"}}, "0 to 15 .* 0 to 63"
    run = dqn.train(small, run_dir="run", **QUICK)
    with pytest.raises(dqn.UserError, match=words):
        dqn.evaluate(run.policy, large)
    with pytest.raises(dqn.UserError, match=words):
        dqn.train(small, eval={"env": large}, **QUICK)
    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace("4x4", "8x8"))
    with pytest.raises(dqn.UserError, match=words):
        dqn.record(run, "log.csv")
    for more in ((), ("--video", "film.gif")):
        assert cli("eval", "run", *more) not in (0, None)
        assert "0 to 63" in "".join(capsys.readouterr())


def test_other_bounds_of_a_quantity_are_no_other_space():
    class Wider(Lots):
        observation_space = gymnasium.spaces.Box(-5, 5, (1,), np.float64)

    ours, theirs = (GymEnv(env).make(1).spaces for env in (Lots, Wider))
    require_fit(ours, theirs, "Wider")
    with pytest.raises(dqn.UserError, match="3 actions, and Wait has"):
        require_fit(ours, GymEnv(Wait).make(1).spaces, "Wait")
