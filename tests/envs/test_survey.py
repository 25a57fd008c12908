"""What random play tells about a task's horizon, its time limit and its dead moves."""

import numpy as np
import pytest
import surveyed_envs as tasks
import yaml
from harness import settings

import dqn
from dqn.api.running.assembly import assembled
from dqn.config.building.parts import build_env
from dqn.config.surveyed import as_surveyed_for, surveyed
from dqn.envs.stepping.hidden_limit import HiddenLimit
from dqn.envs.trials.clocks import ends_unforeseen
from dqn.runs.folder import RunFolder
from dqn.runs.incidental import was_begun_with
from dqn.sweeps.folders import job_folder

USUAL = {"gamma": 0.99, "n_step": 2, "dead_moves": False, "hidden_limit": None}
# Enough steps for a survey, and next to no learning.
BRIEF = [*tasks.QUICK, "total_steps=2000", "warmup_steps=1950"]


def asked_for(name, *overrides):
    name = name if "-" in name else f"surveyed_envs:{name}"
    return settings("env=gym", f"env.id={name}", *overrides)


def chosen(name, *overrides):
    """The settings that a survey changes, and its steps."""
    asked = asked_for(name, *overrides)
    spec = build_env(asked)
    assert not spec.is_factored  # This makes its trial, whose steps are no survey's.
    before, found = spec.trial_steps, surveyed(asked, spec)
    values = found.model_dump() | found.env
    assert set(found.to_survey) <= {"replay.capacity"}
    changed = {key: values[key] for key in USUAL if values[key] != USUAL[key]}
    return changed, spec.trial_steps - before


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("Guessing", {"gamma": 0, "n_step": 1}),
        ("Grudge", {"gamma": 0.92, "hidden_limit": 12}),
        ("LateBill", {"gamma": 0.999, "n_step": 7}),
        ("SlowGrudge", {"gamma": 0.92, "hidden_limit": 12}),
        ("Upgrade", {"gamma": 0.999, "n_step": 7}),
        ("Trading", {}),
        ("Harvest", {"gamma": 0.997}),
        ("Store", {"gamma": 0.997}),
        ("Approach", {"gamma": 0.98}),
        ("Gambling", {"gamma": 0.98}),
        ("Saving", {"gamma": 0.92, "hidden_limit": 12}),
        ("HonestSaving", {"gamma": 0.92}),
        ("TimedSaving", {}),
        ("Corridor", {"dead_moves": True, "n_step": 1}),
        ("LongCorridor", {"dead_moves": True, "n_step": 16}),
        ("SlipperyCorridor", {}),
        ("CartPole-v1", {}),
        ("MountainCar-v0", {}),
        ("FrozenLake-v1", {}),
    ],
)
def test_a_survey_changes_only_what_the_task_calls_for(name, changes):
    found, steps = chosen(name)
    assert found == changes
    assert 0 < steps <= 200_000 / 20


@pytest.mark.parametrize(
    ("name", "override", "changes"),
    [
        ("Guessing", "gamma=0.99", {}),
        ("Betting", "total_steps=20000", {"gamma": 0, "n_step": 1}),
        # Too short a survey to see a trade, but the last payment keeps the usual horizon.
        ("Harvest", "total_steps=20000", {}),
        ("LateBill", "n_step=2", {"gamma": 0.999}),
        ("Saving", "env.hidden_limit=null", {"gamma": 0.92}),
        ("Corridor", "dead_moves=false", {}),
    ],
)
def test_what_the_user_gives_is_kept(name, override, changes):
    assert chosen(name, override)[0] == changes


@pytest.mark.parametrize("override", ["extra_steps=false", "total_steps=1000", "memory=gru"])
def test_some_runs_make_no_survey(override):
    assert chosen("Guessing", override) == ({}, 0)


def test_choices_are_unrelated_only_if_they_are_so_to_the_end_of_an_episode():
    assert chosen("LateSeason", "total_steps=20000")[0]["gamma"] > 0


def test_a_run_that_goes_on_keeps_what_its_start_found():
    asked = asked_for("Guessing")
    stored = asked.changed(gamma=0.5, n_step=4, to_survey=[])
    again = as_surveyed_for(stored, asked)
    assert (again.gamma, again.n_step, again.to_survey) == (0.5, 4, [])
    assert again.suited(factored=True).n_step == 4


def test_a_sweep_tells_a_given_gamma_from_one_that_is_left_to_the_survey(tmp_path):
    asked = asked_for("Guessing")
    folder = RunFolder(job_folder(tmp_path, "job", asked))
    folder.path.mkdir()
    folder.save_config(surveyed(asked, build_env(asked)).model_dump())
    assert job_folder(tmp_path, "job", asked) == folder.path
    given = job_folder(tmp_path, "job", asked_for("Guessing", "gamma=0.99"))
    assert not given.name.startswith(folder.path.name)


@pytest.mark.slow
def test_seeds_that_run_in_turn_share_one_survey(tmp_path, capsys):
    keys = ["seeds=2", "env.instances=one", "num_envs=1", "eval.num_envs=1"]
    dqn.train(tasks.HonestSaving, run_dir=tmp_path, overrides=[*BRIEF, *keys])
    configs = [yaml.safe_load(file.read_text()) for file in tmp_path.rglob("config.yaml")]
    assert [config["gamma"] for config in configs] == [0.92] * 3
    assert capsys.readouterr().out.count("so gamma=0.92") == 1


def test_eval_env_has_the_limit_that_the_survey_found():
    asked = asked_for("Saving", *tasks.QUICK, "+eval.env.max_episode_steps=50")
    with assembled(asked, fresh=True) as parts:
        assert parts.evaluator.envs.spec.hidden_limit == 12


def test_a_run_says_if_its_first_weights_were_learnt_with_another_gamma(tmp_path, capsys):
    first = dqn.train(tasks.HonestSaving, run_dir=tmp_path / "a", overrides=BRIEF)
    for name, steps in (("b", 2000), ("c", 100)):  # The second is too short for a survey.
        keys = [*BRIEF, f"total_steps={steps}"]
        dqn.train(tasks.HonestSaving, run_dir=tmp_path / name, init_from=first, overrides=keys)
        assert ("Add gamma=0.92" in capsys.readouterr().out) == (steps == 100)


@pytest.mark.parametrize(
    ("shown", "unforeseen"),
    [
        (lambda time, rng: rng.normal(size=3), True),
        (lambda time, rng: [rng.normal(), 20 - time], False),
        (lambda time, rng: np.eye(21)[time], False),
        (lambda time, rng: [rng.normal(), time + rng.normal()], False),
    ],
)
def test_a_clock_is_found_in_any_form(shown, unforeseen):
    rng = np.random.default_rng(0)
    episodes = [[np.float32(shown(time, rng)) for time in range(21)] for _ in range(20)]
    assert ends_unforeseen(episodes) == unforeseen


def test_values_look_past_a_hidden_limit_and_the_run_stores_why(tmp_path, capsys):
    run = dqn.train(tasks.Saving, run_dir=tmp_path, overrides=tasks.QUICK)
    stored = yaml.safe_load((tmp_path / "config.yaml").read_text())
    assert (stored["env"]["hidden_limit"], stored["gamma"]) == (12, 0.92)
    assert "env.hidden_limit=null" in capsys.readouterr().out
    assert run.summary["eval_return_mean"] == 27
    assert run.policy.q_values(np.float32([3, 0])).max() == pytest.approx(3 / 0.08, rel=0.05)


def test_only_a_termination_at_the_limit_becomes_a_truncation():
    for limit, endings in [(3, (False, True)), (4, (True, False))]:
        env = HiddenLimit(tasks.Corridor(), limit)
        for _ in range(2):
            env.reset()
            assert [env.step(1)[2:4] for _ in range(3)] == [(False, False)] * 2 + [endings]


def test_a_team_gets_a_survey_and_the_defaults_of_factored_actions():
    asked = settings("env=team", "env.id=action_envs:Guessers", "total_steps=20000")
    with assembled(asked, fresh=True) as parts:
        assert (parts.settings.gamma, parts.settings.n_step) == (0, 1)
        assert parts.settings.exploration["epsilon"]["end"] == 0.05


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "overrides", "wanted"),
    [
        ("Switches", [], (0.99, 3, 0.05)),
        ("Pendulum-v1", [], (0.99, 4, 0.2)),
        ("LunarLanderContinuous-v3", ["gamma=0.99"], (0.99, 4, 0.05)),
        ("LoneSwitches", [], (0, 1, 0.05)),
        ("Lock", [], (0.98, 10, 0.2)),
        ("Lock", ["n_step=2", "exploration.epsilon.end=0.1"], (0.98, 2, 0.1)),
    ],
)
def test_factored_actions_get_the_returns_and_the_exploring_that_their_task_needs(
    name, overrides, wanted
):
    asked = asked_for(name, *overrides)
    with assembled(asked, fresh=True) as parts:
        run = parts.settings
    assert (run.gamma, run.n_step, run.exploration["epsilon"]["end"]) == wanted
    assert was_begun_with(run.model_dump(), asked.model_dump())


@pytest.mark.parametrize(
    ("name", "overrides", "wanted"),
    [
        ("Pump", [], (200_000, 1.0)),
        ("Pump", ["total_steps=1e6"], (500_000, 0.2)),
        ("Pump", ["replay.capacity=1000", "optimizer.weight_decay=0.3"], (1000, 0.3)),
        ("Store", [], (50_000, 0.0)),
        ("Switches", [], (50_000, 0.5)),
    ],
)
def test_a_trade_in_quantities_keeps_more_steps_and_forgets_more_noise(name, overrides, wanted):
    asked = asked_for(name, *overrides)
    with assembled(asked, fresh=True) as parts:
        run = parts.settings
    assert (run.replay["capacity"], run.optimizer["weight_decay"]) == wanted
    assert was_begun_with(run.model_dump(), asked.model_dump())


@pytest.mark.parametrize(
    ("name", "overrides", "wanted"),
    [
        ("Tank", [], (0.5, 0.2, False)),
        ("Tank", ["+env.kwargs.says_terminated=true"], (0.5, 0.2, False)),
        ("Tank", ["exploration.epsilon.start=0.1"], (0.5, 0.05, False)),
        ("Tank", ["+env.kwargs.above=costs"], (0.5, 0.05, True)),
        ("Tank", ["+env.kwargs.above=ends"], (0.5, 0.05, True)),
        ("Tank", ["+env.kwargs={above:ends,says_terminated:true}"], (0.5, 0.05, True)),
        ("Pump", [], (0, 0.05, False)),
        ("Lottery", ["+env.kwargs.period=400"], (0, 0.05, True)),
        ("Lottery", ["+env.kwargs.period=1000"], (0, 0.2, True)),
    ],
)
def test_exploring_suits_what_a_random_action_may_cost_or_find(name, overrides, wanted):
    with assembled(asked_for(name, *overrides), fresh=True) as parts:
        learner, end = parts.loop.learner, parts.settings.exploration["epsilon"]["end"]
        assert (learner.exploration.share, end, learner.replay.reader.cut_returns) == wanted


def test_a_trade_has_short_returns_whoever_chose_its_gamma():
    with assembled(asked_for("Pump", "gamma=0.997"), fresh=True) as parts:
        assert parts.settings.n_step == 2
