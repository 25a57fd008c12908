"""Sends all that TensorBoard gets to MLflow too, with one MLflow run for each seed.

It needs `pip install mlflow`. MLFLOW_TRACKING_URI says where the figures go.
"""

import time

import mlflow
import yaml
from mlflow.entities import Metric, Param

import dqn


class ToMLflow(dqn.Callback):
    def __init__(self, experiment="dqn"):
        self.experiment, self.ids = experiment, []

    def on_start(self, run):
        self.client = mlflow.MlflowClient()
        if run.step and self.ids:  # A resume goes on in the same MLflow runs.
            return
        experiment = mlflow.set_experiment(self.experiment).experiment_id
        config = yaml.safe_load((run.path / "config.yaml").read_bytes())
        self.ids = []
        for seed in run.seeds:
            created = self.client.create_run(experiment, run_name=f"{run.path.name}, seed {seed}")
            params = [Param(key, str(value)) for key, value in (config | {"seed": seed}).items()]
            self.client.log_batch(created.info.run_id, params=params)
            self.ids.append(created.info.run_id)

    def on_log(self, run, step, scalars):
        now = int(1000 * time.time())
        metrics = [Metric(tag, value, now, step) for tag, value in scalars.items()]
        self.client.log_batch(self.ids[run.member], metrics)

    def on_end(self, run):
        for run_id in self.ids:
            self.client.set_terminated(run_id, "FAILED" if run.error else "FINISHED")

    def state_dict(self):
        return {"ids": self.ids}

    def load_state_dict(self, state):
        self.ids = state["ids"]


if __name__ == "__main__":
    dqn.train("CartPole-v1", total_steps=20_000, seeds=3, callbacks=[ToMLflow()])
