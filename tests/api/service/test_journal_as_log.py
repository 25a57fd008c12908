import csv

import numpy as np
import pytest
from served import SMALL, agent_in

import dqn
from dqn.report.runs import TRAINING, load_runs

pytest.importorskip("pyarrow")


def test_record_writes_every_whole_step_while_the_service_runs(tmp_path):
    with agent_in(tmp_path / "run") as agent:
        with pytest.raises(dqn.UserError, match="no whole step"):
            dqn.record(agent.path, tmp_path / "log.csv")
        taken = [agent.act([1, 0, 0], episode="open"), agent.act([2, 0, 0], episode="cut")]
        taken.append(agent.act([3, 0, 0], episode="ends", action_mask=[1, 1, 0]))
        agent.observe(30, episode="ends", terminated=True)
        agent.observe(10, episode="open")
        agent.observe(20, episode="cut", truncated=True, observation=[4, 0, 0])
        agent.act([5, 0, 0], episode="open")
        written = dqn.record(agent.path, tmp_path / "log.csv")
    assert written.returns.tolist() == [30, 20, 10]
    with written.path.open() as file:
        rows = list(csv.DictReader(file))
    column = {name: [float(row[name]) for row in rows] for name in rows[0]}
    assert column["obs_0"] == [3, 2, 1] and column["next_obs_0"][1:] == [4, 5]
    assert column["action"] == taken[::-1]
    assert column["action_probability"] == pytest.approx([1 / 2, 1 / 3, 1 / 3])
    assert column["action_mask_2"] == column["truncated"] == [0, 1, 1]
    with pytest.raises(dqn.UserError, match="whole journal"):
        dqn.record(agent.path, tmp_path / "other.csv", epsilon=0.5)


@pytest.mark.slow
def test_a_service_starts_from_the_log_of_another(tmp_path):
    rng = np.random.default_rng(0)

    def serve(agent, steps):
        for at in range(steps):
            action = agent.act(rng.uniform(0, 5, 3), episode=at)
            agent.observe(action == 1, episode=at, terminated=True)

    with agent_in(tmp_path / "first", exploration={"epsilon": 0.5}, lr=0.05) as agent:
        serve(agent, 200)
    [stored], problems = load_runs([tmp_path / "first"])
    assert stored.series[TRAINING].shape == (2, 200) and not problems
    log = dqn.record(agent.path, tmp_path / "log.csv")
    small = {key: value for key, value in SMALL.items() if key != "warmup_steps"}
    small |= {"total_steps": 300, "lr": 0.05}
    start = dqn.train(
        experiment="offline",
        data=log,
        holdout={"choose": 0, "estimate": 0},
        run_dir=tmp_path / "offline",
        **small,
    )
    shown = {"experiment": "demonstrations", "data": log, "total_steps": 3000, "lr": 0.05}
    for name, settings in {"weights": {"init_from": start}, "shown": shown}.items():
        with agent_in(tmp_path / name, **settings) as agent:
            assert agent.policy.act([2, 2, 2]) == 1
            serve(agent, 30)
        with agent_in(tmp_path / name, **settings) as agent:
            serve(agent, 10)
        assert len(dqn.Run(tmp_path / name).episodes["return"]) == 40
