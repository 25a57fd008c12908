"""Run folders with made-up numbers."""

import json

import yaml
from tensorboard.compat.proto.summary_pb2 import Summary

from dqn.runs.logs import EventLog

CARTPOLE = {"_target_": "dqn.envs.GymEnv", "id": "CartPole-v1", "kwargs": {}}
ACROBOT = CARTPOLE | {"id": "Acrobot-v1"}
HEADS = {
    "scalar": {"_target_": "dqn.networks.heads.base.ScalarHead", "loss": "huber"},
    "categorical": {"_target_": "dqn.networks.heads.base.CategoricalHead", "atoms": 51},
}


def atari(game, protocol="sticky"):
    return {"_target_": "dqn.envs.AtariEnv", "game": game, "protocol": protocol}


def write_run(
    folder, final=100.0, best=None, *, finished=True, env=CARTPOLE, head="scalar", **settings
):
    cap, capped = settings.pop("cap", None), settings.pop("capped", 0)
    name = env.get("id") or f"ALE/{env['game']}"
    config = {
        "format_version": 1,
        "experiment": None,
        "seed": 0,
        "seeds": 1,
        "run_dir": str(folder),
        "total_steps": 200,
        "lr": 0.001,
        "n_step": 1,
        "env": env,
        "head": HEADS[head] | settings.pop("head_settings", {}),
        "choices": {"env": name.lower(), "head": head},
    } | settings
    summary = {
        "format_version": 1,
        "finished": finished,
        "env": name,
        "env_steps": 200,
        "wall_seconds": 4.0,
        "eval_return_mean": final if finished else None,
        "best_eval_return_mean": final if best is None else best,
    }
    if cap:
        config["format_version"] = summary["format_version"] = 2
        summary |= {"eval_cap": cap, "capped": capped}
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "summary.json").write_text(json.dumps(summary))
    (folder / "episodes.csv").write_text(f"step,env,return,length\n50,0,1,50\n200,0,{final},150\n")
    (folder / "evaluations.csv").write_text(
        "step,wall_seconds,return_mean,return_std,episodes,capped\n"
        f"100,2.0,{final / 2},0,10,0\n200,4.0,{final},0,10,{capped}\n"
    )
    return folder


def write_events(folder, rows, first_step=0):
    """One start's TensorBoard file. `rows` maps steps to values by tag."""
    log = EventLog(folder, first_step)
    for step, scalars in rows.items():
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        log.add(step, summary=Summary(value=values))
    log.close()
    return folder
