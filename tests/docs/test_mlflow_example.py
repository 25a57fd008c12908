import runpy
from pathlib import Path

import numpy as np
import pytest
from harness import TINY

import dqn

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "to_mlflow.py"


@pytest.mark.slow
def test_mlflow_gets_every_figure_of_every_seed_across_a_resume(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")  # It is read on import.
    monkeypatch.setenv("MLFLOW_CONFIGURE_LOGGING", "false")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    mlflow = pytest.importorskip("mlflow")
    assert mlflow.telemetry.get_telemetry_client() is None
    callback = runpy.run_path(str(EXAMPLE))["ToMLflow"]

    run = dqn.train("cartpole", overrides=TINY, seeds=2, cpu_graphs=False, callbacks=[callback()])
    run = dqn.resume(run, total_steps=500, callbacks=[callback()])

    client = mlflow.MlflowClient()
    stored = client.search_runs([client.get_experiment_by_name("dqn").experiment_id])
    stored.sort(key=lambda each: each.data.params["seed"])
    for theirs, ours in zip(stored, run.seeds, strict=True):
        assert theirs.info.status == "FINISHED"
        assert {"learn/q", "eval/return"} < {*theirs.data.metrics} == {*ours.scalars} - {"step"}
        for tag in theirs.data.metrics:
            sent = {m.step: m.value for m in client.get_metric_history(theirs.info.run_id, tag)}
            values = [sent.get(step, np.nan) for step in ours.scalars["step"]]
            np.testing.assert_allclose(values, ours.scalars[tag], rtol=1e-6)
