import contextlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import types
from pathlib import Path

import psutil
import pytest
import submitit
import torch
import yaml
from harness import SUPPORT, TINY, settings
from hydra.core.override_parser.overrides_parser import OverridesParser
from submitit.core.utils import UncompletedJobError

from dqn.cli.train import main
from dqn.common.errors import UserError
from dqn.common.hardware import usable_cores
from dqn.common.ranks import Place
from dqn.envs.builtin.atari import rom_name
from dqn.report.atari import BASELINES
from dqn.runs.folder import RunFolder
from dqn.sweeps import job, launchers, slurm
from dqn.sweeps.folders import job_folder
from dqn.sweeps.supervisor import STOPPED, handling

CONFIGS = Path(__file__).parents[2] / "configs"
QUICK = ("cpu_graphs=false", "torso=linear")
TROUBLED = ("env=gym", "env.id=sweep_envs:Troubled", "env.workers=0")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    shutil.copy(SUPPORT / "sweep_envs.py", tmp_path)
    monkeypatch.chdir(tmp_path)


def sweep(*overrides):
    main(["--multirun", *TINY, "device=cpu", "threads=1", *QUICK, *TROUBLED, *overrides])


def summaries(root="runs/sweep"):
    """By the label of each job's folder."""
    files = Path(root).glob("*/summary.json")
    return {file.parent.name.rpartition("_")[0]: json.loads(file.read_text()) for file in files}


def test_failures_are_listed_at_the_end_and_finished_jobs_are_skipped():
    root = "my runs/a=b,c"
    with pytest.raises(UserError, match="3 of 4 jobs failed") as failure:
        sweep("gamma=2,0.5", "+env.kwargs.kind=raises,plain", f"run_dir={root}")
    assert "kind=raises: RuntimeError: the env broke" in str(failure.value)
    assert "gamma=2 is impossible" in str(failure.value)
    before = summaries(root)
    assert [summary["finished"] for summary in before.values()] == [True]
    assert not Path("runs").exists()

    Path("cores_plain").unlink()
    sweep("+env.kwargs.kind=plain", "gamma=5e-1", "log_every=7", f"run_dir={root}")
    assert summaries(root) == before
    assert not Path("cores_plain").exists()


def test_ctrl_c_saves_and_stops_and_the_same_command_goes_on():
    Path("signal").write_text(f"{os.getpid()} {signal.SIGINT:d}")
    with pytest.raises(KeyboardInterrupt):
        sweep("+env.kwargs.kind=signals,plain")
    (stopped,) = summaries().values()
    assert 0 < stopped["env_steps"] < 400
    sweep("+env.kwargs.kind=signals,plain")
    resumed, undisturbed = summaries().values()
    assert resumed["finished"]
    assert resumed["weights_sha256"] == undisturbed["weights_sha256"]


@pytest.mark.slow
def test_a_sweep_on_an_env_that_exists_only_once_skips_and_resumes(capsys):
    once = ("env.instances=one", "+env.kwargs.kind=plain,signals", "total_steps=100")
    Path("signal").write_text(f"{os.getpid()} {signal.SIGINT:d}")
    with pytest.raises(KeyboardInterrupt):
        sweep(*once)
    assert "Training with num_envs=1" in capsys.readouterr().out
    sweep(*once)
    printed = capsys.readouterr().out
    assert "kind=plain: it is finished" in printed and "Loading the checkpoint" in printed
    assert len(list(Path("runs/sweep").glob("*/config.yaml"))) == 2


@pytest.mark.slow
def test_joblib_shares_the_cores_outlives_a_killed_job_and_saves_on_a_signal(monkeypatch):
    monkeypatch.setenv("DQN_CORES", "7")
    assert usable_cores() == 7
    joblib = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    with pytest.raises(UserError, match=r"1 of 2 jobs failed:\n.*dies: ended by a signal"):
        sweep(*joblib, "+env.kwargs.kind=dies,plain")
    assert summaries()["env.kwargs.kind-plain"]["finished"]
    assert Path("cores_plain").read_text() == "3"

    Path("signal").write_text(f"{os.getpid()} {signal.SIGTERM:d}")
    with pytest.raises(SystemExit, match="143"):
        sweep(joblib[0], "hydra.launcher.n_jobs=1", "+env.kwargs.kind=signals,later", "run_dir=b")
    (stopped,) = summaries("b").values()
    assert 0 < stopped["env_steps"] < 400
    assert not Path("cores_later").exists()


@pytest.mark.slow
def test_jobs_save_and_nothing_stays_behind_when_the_sweep_is_killed():
    arguments = ["-m", "hydra/launcher=joblib", "+env.kwargs.kind=signals", *TINY, *TROUBLED]
    command = [sys.executable, "-m", "dqn", "train", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)
    Path("signal").write_text(f"{process.pid} {signal.SIGKILL:d}")
    assert process.wait() == -signal.SIGKILL

    def left_behind():
        found = []
        for other in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if os.getsid(other.pid) == process.pid and other.status() != psutil.STATUS_ZOMBIE:
                    found.append(other)
        return found

    deadline = time.monotonic() + 120
    while left_behind() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not left_behind()
    (stopped,) = summaries().values()
    assert 0 < stopped["env_steps"] < 400


@pytest.mark.slow
def test_submitit_runs_a_job_with_its_share_of_cores_and_no_stray_module():
    Path("cloudpickle.py").write_text("raise SystemExit('a stray module ran')")
    sweep("hydra/launcher=submitit_local", "hydra.launcher.cpus_per_task=3", "total_steps=8")
    assert [summary["finished"] for summary in summaries().values()] == [True]
    assert Path("cores_plain").read_text() == "3"


def test_slurm_gets_the_launchers_settings_and_a_lost_job_fails_alone(monkeypatch):
    asked = {}

    class Lost:
        job_id, paths = "7", types.SimpleNamespace(stderr="7.err")

        def results(self):
            raise UncompletedJobError("lost")

    def map_array(executor, function, configs):
        asked.update(executor._executor.parameters, retries=executor._executor.max_num_timeout)
        return [Lost() for _ in configs]

    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(UserError, match="needs Slurm"):
        sweep("hydra/launcher=submitit_slurm")
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(submitit.AutoExecutor, "map_array", map_array)
    with pytest.raises(UserError, match=r"2 of 2 jobs failed:\n.*ended early. Its log is 7.err"):
        sweep("hydra/launcher=submitit_slurm", "hydra.launcher.partition=gpu", "seed=0,1")
    wanted = {"partition": "gpu", "time": 720, "cpus_per_task": 4, "retries": 100}
    assert {key: asked[key] for key in wanted} == wanted


@pytest.mark.parametrize(
    ("number", "expected"),
    [(signal.SIGUSR2, ["saved", "requeued"]), (signal.SIGTERM, ["saved", "waited", "finished"])],
)
def test_a_preempted_job_saves_first_and_never_ends_by_itself(monkeypatch, number, expected):
    events = []

    def supervise(config, cores, stop, variables):
        if not events:
            signal.raise_signal(number)
        events.append("saved" if stop() else "finished")
        return STOPPED if stop() else None

    def requeue(*_):
        events.append("requeued")
        sys.exit(-1)

    def sleep(seconds):
        events.append("waited")
        monkeypatch.setattr(time, "monotonic", lambda: float("inf"))

    monkeypatch.setattr(slurm, "supervise", supervise)
    monkeypatch.setattr(time, "sleep", sleep)
    with handling([signal.SIGUSR2], requeue), contextlib.suppress(SystemExit):
        slurm.Allocation(cores=1)({})
    assert events == expected


def test_each_task_of_a_slurm_job_is_a_rank_of_one_run(monkeypatch):
    allocations, started = [], []

    def map_array(executor, allocation, configs):
        allocations.append((executor._executor.parameters, allocation, configs[0]))
        return []

    class Ended:
        returncode = 0

        def __init__(self, command, stdin, stdout, stderr, env):
            self.stdin, self.poll = io.BytesIO(), lambda: 0
            self.kill = self.wait = lambda: None
            started.append((env, Path(stdout.name).name))

    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(submitit.AutoExecutor, "map_array", map_array)
    with pytest.raises(ValueError, match="shorter"):  # The mock has given no result.
        tasks = "hydra.launcher.nodes=2", "hydra.launcher.tasks_per_node=4"
        sweep("hydra/launcher=submitit_slurm", *tasks)
    ((asked, allocation, config),) = allocations
    assert (asked["nodes"], asked["ntasks_per_node"]) == (2, 4)

    monkeypatch.setattr(subprocess, "Popen", Ended)
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    task = {"JOB_ID": 7, "NTASKS": 8, "JOB_NUM_NODES": 2, "JOB_NODELIST": "node[3-4]"}
    for rank in (0, 6):
        for name, value in (task | {"PROCID": rank, "LOCALID": rank % 4}).items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        assert allocation(config) is None
    (first, log), (other, other_log) = started
    assert (log, other_log) == ("train.log", "errors_rank6.log")
    assert (first["MASTER_ADDR"], first["MASTER_PORT"]) == ("node3", other["MASTER_PORT"])
    for name, value in {"JOB_NUM_NODES": 1, "JOB_NODELIST": "node3", "LOCALID": 6}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "ib0")
    allocation(config)
    alone = started[-1][0]
    assert (alone["MASTER_ADDR"], alone["NCCL_SOCKET_IFNAME"]) == ("127.0.0.1", "lo")
    monkeypatch.setattr(os, "environ", other)
    assert (Place.here(), usable_cores()) == (Place(6, 8, 2, 4), 4)
    with pytest.raises(UserError, match="leave torchrun out"):
        sweep("seed=0,1")


def test_local_jobs_are_spread_over_the_gpus_unless_they_name_their_device(monkeypatch):
    given, together = [], threading.Barrier(4)

    def supervise(config, cores, stop, abandon=None, variables=None):
        given.append(variables.get("CUDA_VISIBLE_DEVICES"))
        if abandon:
            together.wait(120)
        return "not trained"

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(launchers, "supervise", supervise)
    for device, expected in (("auto", ["2", "2", "5", "5"]), ("cuda:1", [None] * 4)):
        given.clear()
        joblib = "hydra/launcher=joblib", "hydra.launcher.n_jobs=4"
        with pytest.raises(UserError, match="4 of 4 jobs failed"):
            sweep(*joblib, "seed=0,1,2,3", f"device={device}")
        assert sorted(given, key=str) == expected

    given.clear()
    monkeypatch.setattr(slurm, "supervise", supervise)
    for folder in "abc":
        slurm.Allocation(1, turns={"a": 0, "b": 1, "c": 2})({"run_dir": folder, "device": "cuda"})
    assert given == ["5", "2", "5"]


@pytest.mark.slow
def test_optuna_maximises_survives_failed_trials_and_repeats_without_training():
    search = ("hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "gamma=interval(0.5,1.5)")
    search += ("+env.kwargs.pay=interval(0,1)", "total_steps=8")
    found = []
    for _ in range(2):
        with pytest.raises(UserError, match="of 4 jobs failed"):
            sweep(*search)
        found.append(summaries())
    scores = [summary["eval_return_mean"] for summary in found[0].values()]
    results = yaml.safe_load(Path("runs/sweep/optimization_results.yaml").read_text())
    assert results["best_value"] == max(scores) > min(scores)
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-m", "run_dir=sweep_envs.py"], "a run_dir of its own"),
        (["-m", "run_dir=${seed}"], "one plain folder"),
        (["-m", "hydra.sweep.subdir=x"], "names its own folders"),
        (["hydra/launcher=joblib"], "Add --multirun"),
        (["seed=0,1"], "add --multirun"),
        (["-m", "hydra/launcher=joblib", "hydra.launcher.timeout=5"], "timeout has no effect"),
        (["-m", "hydra.job.chdir=true"], "chdir has no effect"),
        (["-m", "seed"], "cannot read 'seed' as KEY=VALUE"),
        (["hydra.run.dir=out"], "Set run_dir"),
    ],
)
def test_what_a_sweep_cannot_honour_is_refused(arguments, cause):
    with pytest.raises(UserError, match=cause):
        main(arguments)


@pytest.mark.parametrize("label", ["../../x", "a=/etc b=*", "-" * 9, "é" * 500, "k=" + "9" * 500])
def test_any_label_gives_a_plain_name_within_the_sweep(tmp_path, label):
    folder = job_folder(tmp_path, label, settings())
    assert folder.parent == tmp_path
    assert folder.name[0].isalnum() and folder.name.isascii() and len(folder.name) < 100


def test_a_folder_is_reused_only_for_the_same_settings(tmp_path):
    base = settings()
    folder = RunFolder(job_folder(tmp_path, "a", base))
    folder.path.mkdir()
    folder.save_config(base.model_dump())
    assert job_folder(tmp_path, "b", base.changed(threads=2, device="cuda")) == folder.path
    assert job_folder(tmp_path, "a", base.changed(threads=2), {"threads"}) != folder.path
    for change in ({"lr": 0.5}, {"seed": 1}, {"seeds": 2}, {"head": base.head | {"delta": 3}}):
        assert job_folder(tmp_path, "a", base.changed(**change)) != folder.path
    folder.save_config(base.changed(total_steps=10**9).model_dump())  # as an extension does
    assert job_folder(tmp_path, "a", base).name == f"{folder.path.name}-2"


@pytest.mark.parametrize(("name", "count"), [("atari_57", 57), ("atari_100k", 26), ("atari_5", 5)])
def test_game_lists_name_playable_games_with_human_scores(name, count):
    config = yaml.safe_load((CONFIGS / "games" / f"{name}.yaml").read_text())
    text = config["hydra"]["sweeper"]["params"]["env.game"]
    games = set(OverridesParser.create().parse_override(f"g={text}").sweep_string_iterator())
    assert len(games) == count
    assert games == set(map(rom_name, games)) <= BASELINES.keys()


def test_a_game_list_sweeps_without_being_told_to(monkeypatch):
    played = []
    monkeypatch.setattr(job, "train", lambda config: played.append(config["env"]["game"]))
    with pytest.raises(UserError, match="left no result"):
        main(["games=atari_5"])
    assert played == ["battle_zone", "double_dunk", "name_this_game", "phoenix", "qbert"]


def test_a_fixed_key_may_belong_to_swept_options_but_not_be_misspelt(monkeypatch):
    played = []
    monkeypatch.setattr(job, "train", lambda config: played.append(config["env"]["game"]))
    for key, message in (("game", "left no result"), ("gane", "Did you mean 'env.game'")):
        with pytest.raises(UserError, match=message):
            main(["-m", "env=atari,minatar", f"env.{key}=breakout"])
    assert played == ["breakout", "breakout"]


def test_each_ablation_takes_one_ingredient_away():
    def of(name):
        return settings("experiment=rainbow_ablation", f"without={name}").model_dump()

    configs = {file.stem: of(file.stem) for file in (CONFIGS / "without").glob("*.yaml")}
    changed = {
        name: [key for key in config if key != "choices" and config[key] != configs["nothing"][key]]
        for name, config in configs.items()
    }
    assert changed == {
        "nothing": [],
        "double": ["target"],
        "dueling": ["dueling"],
        "priorities": ["replay"],
        "multi_step": ["n_step"],
        "distribution": ["head"],
        "noise": ["exploration"],
    }
