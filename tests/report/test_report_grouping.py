import itertools

import pytest
from synthetic_runs import ACROBOT, CARTPOLE, atari, write_run

from dqn.report.comparison import all_tasks, improvements, suites
from dqn.report.grouping import group_runs
from dqn.report.runs import load_runs


@pytest.fixture
def agents_of(tmp_path):
    def build(*runs):
        for index, settings in enumerate(runs):
            write_run(tmp_path / str(index), **settings)
        return group_runs(load_runs([tmp_path])[0])

    return build


def sizes(agents):
    return {agent.label: sum(map(len, agent.runs.values())) for agent in agents}


def finals(suite):
    return {agent.label: estimate.value for agent, estimate in suite.iqm["final"].items()}


def test_bookkeeping_does_not_split(agents_of):
    other = {"seed": 1, "device": "cuda", "threads": 2, "checkpoint_every": 5, "log_every": 5}
    assert sizes(agents_of({}, other, {"total_steps": 200.0})) == {"all runs": 3}


def test_per_env_tuning_does_not_split(agents_of):
    tunings = [{"env": CARTPOLE, "lr": 0.1}, {"env": ACROBOT, "lr": 0.2, "total_steps": 9}]
    runs = [tuning | {"head": head} for tuning in tunings for head in ("scalar", "categorical")]
    assert sizes(agents_of(*runs)) == {"head=categorical": 2, "head=scalar": 2}


def test_agents_tuned_apart_on_each_env_stay_whole(agents_of):
    grid = itertools.product([CARTPOLE, ACROBOT], ["scalar", "categorical"])
    runs = [
        {"env": env, "head": head, "lr": index, "experiment": f"tuned_{index}"}
        for index, (env, head) in enumerate(grid)
    ]
    assert sizes(agents_of(*runs)) == {"head=categorical": 2, "head=scalar": 2}


def test_other_algorithms_on_other_envs_are_other_agents(agents_of):
    other = {"env": ACROBOT, "head": "categorical", "dueling": "max", "lr": 0.5}
    assert list(sizes(agents_of({"dueling": "none"}, other))) == [
        "head=categorical, dueling=max",
        "head=scalar, dueling=none",
    ]


def test_experiments_name_their_algorithms_across_envs(agents_of):
    rainbow = {"env": ACROBOT, "head": "categorical", "experiment": "rainbow"}
    agents = agents_of({"experiment": "dqn"}, rainbow)
    assert list(sizes(agents)) == ["experiment=dqn", "experiment=rainbow"]


def test_a_learner_stands_for_its_own_defaults(agents_of):
    table = {"choices": {"learner": "tabular"}, "lr": 0.5, "n_step": 3}
    agents = agents_of({"choices": {"learner": "deep", "head": "scalar"}}, table)
    assert list(sizes(agents)) == ["learner=deep", "learner=tabular"]


def test_long_labels_keep_what_tells_agents_apart(agents_of):
    tiny = {"a": 1, "b": 1, "c": 1, "d": 1}
    other = dict.fromkeys(tiny, 2)
    runs = [tiny | {"lr": 0.00125206538149}, tiny | {"lr": 0.5}, other, other | {"n_step": 3}]
    assert list(sizes(agents_of(*runs))) == [
        "a=1, lr=0.001252 +3 more",
        "a=1, lr=0.5 +3 more",
        "a=2 +4 more",
        "a=2, n_step=3 +4 more",
    ]


def test_an_experiment_stands_for_what_it_sets(agents_of):
    rainbow = {"experiment": "rainbow", "head": "categorical", "n_step": 3}
    assert list(sizes(agents_of({"experiment": "dqn"}, rainbow))) == [
        "experiment=dqn",
        "experiment=rainbow",
    ]


def test_keys_changed_together_are_both_named(agents_of):
    agents = agents_of({}, {"lr": 0.5, "n_step": 3})
    assert list(sizes(agents)) == ["lr=0.001, n_step=1", "lr=0.5, n_step=3"]


def test_a_setting_within_a_component_splits(agents_of):
    agents = agents_of({}, {"head_settings": {"loss": "mse"}}, {"head": "categorical"})
    assert list(sizes(agents)) == [
        "head=categorical",
        "head=scalar, head.loss=huber",
        "head=scalar, head.loss=mse",
    ]


def test_an_ablation_names_what_changed(agents_of):
    agents = agents_of({"lr": 0.5}, {"n_step": 3}, {"head": "categorical"}, {})
    assert agents[0].label == "baseline"
    assert set(sizes(agents[1:])) == {"lr=0.5", "n_step=3", "head=categorical"}


def test_other_rules_make_another_task(agents_of):
    agents = agents_of({"env": atari("pong")}, {"env": atari("pong", "classic")})
    assert [task.name for task in all_tasks(agents)] == [
        "ALE/pong (protocol=classic)",
        "ALE/pong (protocol=sticky)",
    ]
    assert [suite.name for suite in suites(agents)[0]] == ["Atari (classic)", "Atari (sticky)"]


def test_atari_is_human_normalised_and_apart_from_the_rest(agents_of):
    agents = agents_of(
        {"env": atari("pong"), "final": 14.6},  # the human score
        {"env": atari("breakout"), "final": 16.1},  # halfway from 1.7 to 30.5
        {"final": 400},
    )
    games, cartpole = suites(agents)[0]
    assert finals(games) == pytest.approx({"all runs": 0.75})
    assert finals(cartpole) == {"all runs": 400}


def test_a_large_scale_does_not_outweigh_a_small_one(agents_of):
    agents = agents_of(
        {"lr": 1, "final": 5000},
        {"lr": 2, "final": 1000},
        {"lr": 1, "env": ACROBOT, "final": -2},
        {"lr": 2, "env": ACROBOT, "final": -1},
    )
    assert finals(suites(agents)[0][0]) == {"lr=1": 0.5, "lr=2": 0.5}


def test_agents_are_compared_on_shared_tasks_only(agents_of):
    agents = agents_of({"lr": 1, "final": 5}, {"lr": 2, "final": 3}, {"lr": 2, "env": ACROBOT})
    (suite,), (note,) = suites(agents)
    assert finals(suite) == {"lr=1": 5, "lr=2": 3}
    assert "Acrobot-v1" in note
    assert [(pair.tasks, pair.probability.value) for pair in improvements(agents)] == [(1, 1.0)]


def test_a_game_is_one_task_however_it_was_typed(tmp_path):
    for seed, typed in enumerate(["ms_pacman", "MsPacman", "ALE/MsPacman-v5"]):
        config = write_run(tmp_path / str(seed), env=atari("ms_pacman"), seed=seed) / "config.yaml"
        config.write_text(config.read_text().replace("game: ms_pacman", f"game: {typed}"))
    (suite,), _ = suites(group_runs(load_runs([tmp_path])[0]))
    assert (suite.name, len(suite.tasks)) == ("Atari (sticky)", 1)
    assert len(next(iter(suite.iqm["final"])).runs[suite.tasks[0]]) == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_edited_config_reads_as_it_does_for_a_resume(tmp_path, encoding):
    write_run(tmp_path / "plain")
    config = write_run(tmp_path / "edited", seed=1) / "config.yaml"
    config.write_text(config.read_text().replace("lr: 0.001", "lr: 1e-3"), encoding)
    assert sizes(group_runs(load_runs([tmp_path])[0])) == {"all runs": 2}
