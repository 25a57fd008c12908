"""Whole runs on logged data."""

import signal

import pytest
import torch
from harness import settings
from logged_tasks import Corridor, cartpole, corridor, save

import dqn
from dqn.acting import QFunction
from dqn.config.building.build import build_loop
from dqn.envs import Envs, GymEnv
from dqn.envs.none import NoEnv
from dqn.report.grouping import group_runs
from dqn.report.runs import load_runs
from dqn.report.sections import compose

OFFLINE = ("experiment=offline", "data.source=log.csv")
SHOWN = ("experiment=demonstrations", "data.source=log.csv", "env=gym", "env.id=CartPole-v1")
SMALL = {"batch_size": 16, "steps_per_update": 4, "device": "cpu", "threads": 1}
BRIEF = {"every": 0, "final_episodes": 2, "max_steps": 20}


def loop_on(log, *overrides, env=None, **changes):
    config = settings(*overrides).changed(**SMALL | changes)
    seeds = range(config.seeds)
    envs = NoEnv().stand_in("", log.spaces, seeds)
    envs = Envs(GymEnv(env), config.num_envs, seeds) if env else envs
    return build_loop(config, envs, torch.device("cpu"), log=log)


def choices(log, *overrides):
    """The actions in the corridor's four states."""
    small = ("torso.hidden=[32]", "target_sync.period=16", "lr=0.01")
    (loop := loop_on(log, *OFFLINE, *small, *overrides, total_steps=800, batch_size=64)).run()
    q_function = QFunction(loop.learner.encoder, loop.learner.network.view(noisy=False))
    return q_function((torch.arange(4)[:, None],)).argmax(1).tolist()


@pytest.mark.parametrize("head", ["scalar", "categorical", "quantile"])
def test_an_offline_agent_betters_the_policy_that_made_its_data(head):
    assert choices(corridor(), f"head={head}") == [1] * 4


@pytest.mark.parametrize("option", ["cql", "bcq"])
def test_an_action_that_the_data_lacks_is_avoided_in_any_units(option):
    assert choices(corridor(unit=1e-4), f"offline={option}") == [1] * 4
    # Every logged action now costs, so one that is valued at about 0 would look best.
    assert 2 not in choices(corridor(unit=-1e4), f"offline={option}")


def test_cloning_follows_the_data_whatever_it_earns():
    assert choices(corridor((0.7, 0.3, 0), 600), "offline=cloning")[:3] == [0] * 3


@pytest.mark.parametrize(
    "overrides",
    [
        ("head=implicit", "replay=prioritized", "target=double", "n_step=3"),
        ("offline=bcq", "head=logistic", "replay=rank", "target_sync=soft"),
        ("target=sarsa", "replay=uniform", "exploration=noisy", "clip_rewards=true"),
    ],
)
def test_a_graph_and_a_resume_give_the_same_weights_for_several_seeds(overrides):
    def loop(graphs):
        return loop_on(cartpole(), *OFFLINE, *overrides, total_steps=96, seeds=2, cpu_graphs=graphs)

    (stopped := loop(False)).tick()
    state = stopped.state_dict()
    (resumed := loop(False)).load_state_dict(state)
    resumed.run()
    (whole := loop(True)).run()
    assert whole._update.captured and whole.learner.updates == 24
    assert state["learner"]["ring"] == {}
    torch.testing.assert_close(
        whole.learner.network.state_dict(), resumed.learner.network.state_dict(), rtol=0, atol=0
    )


def test_more_steps_do_not_turn_the_schedule_of_priorities_back():
    def loop(steps):
        rising = ("replay=prioritized", "replay.beta={start: 0.0, end: 1.0}")
        return loop_on(cartpole(), *OFFLINE, *rising, total_steps=steps, cpu_graphs=False)

    (first := loop(16)).run()
    (longer := loop(800)).load_state_dict(first.state_dict())
    longer.tick()
    assert longer.learner.schedules()["beta"] == 1


def test_demonstrations_come_first_and_then_keep_their_share_of_each_batch():
    log, batches = cartpole(), []
    log.reward[:] = 7
    keys = ("demonstrations.pretrain_steps=40", "replay.capacity=20", "num_envs=2", "n_step=1")
    changes = {"total_steps": 200, "seeds": 2, "warmup_steps": 20, "cpu_graphs": False}
    loop = loop_on(log, *SHOWN, *keys, env="CartPole-v1", **changes)
    learn = loop.learner.learn

    def watched(batch, weights):
        batches.append((loop.playing.steps, batch))
        return learn(batch, weights)

    loop.learner.learn = watched
    loop.run()
    assert [played for played, _ in batches[:10]] == [0] * 10
    assert loop.playing.steps == loop.clock.steps - 40
    for played, batch in batches:
        shown = 16 if played < 24 else 4
        assert batch.demonstrated.tolist() == ([True] * shown + [False] * (16 - shown)) * 2
        assert batch.reward.tolist() == (1 + 6 * batch.demonstrated).tolist()


@pytest.mark.parametrize("cpu_graphs", [False, True])
@pytest.mark.slow
def test_priorities_weigh_demonstrations_alike_when_batches_are_read_on_the_host(
    cpu_graphs, monkeypatch
):
    """As they are with hindsight, or from a compressed replay. Only mixed batches have weights."""

    def trained():
        keys = ("demonstrations.pretrain_steps=40", "replay=prioritized", "num_envs=2")
        changes = {"total_steps": 120, "warmup_steps": 20, "cpu_graphs": cpu_graphs}
        (loop := loop_on(cartpole(), *SHOWN, *keys, env="CartPole-v1", **changes)).run()
        return loop.learner.network.weights(0)

    plain = trained()
    monkeypatch.setattr("dqn.replay.Reader.on_host", True)
    torch.testing.assert_close(trained(), plain, rtol=0, atol=0)


class Interrupt(dqn.Callback):
    def __init__(self, step):
        self.step = step

    def on_tick(self, run):
        if run.step >= self.step:
            signal.raise_signal(signal.SIGINT)


@pytest.mark.slow
def test_demonstrations_resume_exactly_before_and_after_play_begins(tmp_path):
    keys = {"experiment": "demonstrations", "data": (log := cartpole()), "replay": "prioritized"}
    keys |= SMALL | {"total_steps": 140, "eval": BRIEF, "demonstrations": {"pretrain_steps": 80}}
    whole = dqn.train("CartPole-v1", run_dir=tmp_path / "a", **keys)
    with pytest.raises(KeyboardInterrupt):
        dqn.train("CartPole-v1", run_dir=tmp_path / "b", callbacks=[Interrupt(16)], **keys)
    with pytest.raises(KeyboardInterrupt):
        dqn.resume(tmp_path / "b", data=log, callbacks=[Interrupt(110)])
    resumed = dqn.resume(tmp_path / "b", data=log, callbacks=[])
    assert resumed.summary["weights_sha256"] == whole.summary["weights_sha256"]


def test_an_env_beside_the_data_is_evaluated_in_and_never_learnt_from(tmp_path):
    keys = SMALL | {"experiment": "offline", "data": corridor(), "total_steps": 40, "eval": BRIEF}
    plain = dqn.train(Corridor, run_dir=tmp_path / "a", **keys).summary
    other = dqn.train(lambda: Corridor(-3), run_dir=tmp_path / "b", **keys).summary
    assert plain["weights_sha256"] == other["weights_sha256"] and "estimate" not in plain
    assert other["eval_return_mean"] == -3 * plain["eval_return_mean"] != 0


def test_a_run_with_no_env_ends_with_an_estimate_that_is_nowhere_a_score(tmp_path, capsys):
    log, file, logged = cartpole(), tmp_path / "log.csv", {}
    save(file, log)

    class Watch(dqn.Callback):
        def on_log(self, run, step, scalars):
            logged.update(scalars)

    keys = SMALL | {"total_steps": 40, "callbacks": [Watch()], "run_dir": tmp_path / "run"}
    run = dqn.train(experiment="offline", data=file, **keys)
    shown, summary = capsys.readouterr().out, run.summary
    assert f"{log.transitions} transitions in 10 episodes" in shown and "tuning" not in shown
    assert "estimated and not measured" in shown and "Final return" not in shown
    assert summary["finished"] and summary["env"] == "log.csv"
    assert summary["eval_return_mean"] is summary["best_eval_return_mean"] is None
    assert logged["estimate/start_value"] == summary["estimate"]["start_value"]
    assert not [tag for tag in logged if tag.startswith(("eval/", "train/"))]

    report = compose(group_runs(load_runs([run.path])[0]), [])
    assert [section.title for section in report.sections] == ["Estimates", "Runs"]
    assert report.sections[0].table.rows[0][3].value == summary["estimate"]["start_value"]
    assert b"log.csv (no env)" in report.files()["estimates.csv"]

    dqn.resume(run)
    assert "This run is finished" in capsys.readouterr().out
    log.reward[1] = 2
    save(other := tmp_path / "other.csv", log)
    other.replace(file)
    with pytest.raises(dqn.UserError, match="the data has changed"):
        dqn.resume(run, total_steps=80)


def test_an_offline_run_inherits_no_tuning_from_an_env():
    config = settings(*OFFLINE, "env=cartpole")
    assert (config.gamma, config.n_step, config.total_steps) == (0.99, 1, 400_000)


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ((*OFFLINE, "learner=pqn"), "needs a replay"),
        ((*OFFLINE, "replay=none"), "needs a replay"),
        ((*OFFLINE, "cut_returns=true"), "which a log does not tell"),
        ((*OFFLINE, "exploration=ensemble"), "favours what the data lacks"),
        ((*OFFLINE, "num_envs=8"), "an offline run plays none"),
        ((*OFFLINE, "stop_at_return=1"), "needs an env"),
        (SHOWN[:2], "they need an env"),
        ((*SHOWN, "offline=bcq"), "offline only"),
        ((*OFFLINE, "hindsight=future"), "asks the env's compute_reward"),
        (("data=logged", "data.source=log.csv"), "goes with experiment=offline"),
        ((*SHOWN, "+holdout={choose:0.1,estimate:0.1}"), "the env is the judge"),
        (("offline=cql",), "no logged data"),
    ],
)
def test_pairs_with_no_meaning_are_refused_with_the_reason(overrides, reason):
    with pytest.raises(dqn.UserError, match=reason):
        settings(*overrides)


def test_an_offline_run_copies_its_target_as_often_as_its_horizon_needs():
    periods = [settings(*OFFLINE, *own).target_sync["period"] for own in ([], ["gamma=0.999"])]
    assert periods == [400_000 // 700, 8 * 24]
