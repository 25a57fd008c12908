import contextlib
import errno
import fcntl
import json
import resource
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from run_tools import (
    at_step,
    cli,
    die,
    files,
    forked,
    go_on,
    outcome,
    own_env,
    stopped_at,
    stopped_run,
    tiny,
)

import dqn
from dqn.api.running.launch import start
from dqn.common.errors import UserError
from dqn.runs import checkpoints
from dqn.runs.folder import RunFolder
from dqn.runs.storage import weights_sha256
from dqn.training import signals
from dqn.training.loop import Loop


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    start(tiny(folder / "whole"))
    stopped_run(tiny(folder / "stopped"))
    return folder


@pytest.fixture
def run(originals, tmp_path):
    """Stopped half way."""
    return RunFolder(shutil.copytree(originals / "stopped", tmp_path / "run"))


@contextlib.contextmanager
def disk_full_from(step, file_size=0, until=10**9):
    """Real writes fail, some part way, since no file may grow past `file_size`."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit(size):
        return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))

    try:
        with at_step(step, limit(file_size)), at_step(until, limit(before[0])):
            yield
    finally:
        limit(before[0])()


def test_training_outlasts_a_spell_of_full_disk(run, originals, capsys):
    with disk_full_from(220, until=340):
        go_on(run.path, checkpoint_every=50, log_every=20)
    assert capsys.readouterr().out.count("Could not save") == 2
    assert outcome(run.path) == outcome(originals / "whole")


def test_a_full_disk_at_a_stop_leaves_the_previous_checkpoint(run, originals, capsys):
    before = run.checkpoint.read_bytes()
    with disk_full_from(220, 100_000), at_step(300, lambda: signal.raise_signal(signal.SIGTERM)):
        assert cli("resume", run.path) == 2
    assert f"checkpoint stands. To go on: dqn resume {run.path}" in capsys.readouterr().err
    assert run.checkpoint.read_bytes() == before
    assert not list(run.path.glob("*.partial"))
    go_on(run.path)
    assert outcome(run.path) == outcome(originals / "whole")


def test_a_full_disk_at_the_end_still_saves_the_policy(run, originals, capsys):
    with disk_full_from(220, 100_000), pytest.raises(UserError, match="final policy is saved"):
        go_on(run.path)
    assert outcome(run.path) == outcome(originals / "whole")
    assert run.load_policy()["step"] >= 400


def test_a_disk_too_small_for_checkpoints_is_refused_at_the_start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: mock.Mock(free=1000))
    with pytest.raises(UserError, match=r"need .* of disk"):
        start(tiny(tmp_path).changed(run_dir=None))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("shades", [1, 256])
def test_the_disk_must_hold_a_compressed_replay_as_its_frames_really_shrink(
    tmp_path, monkeypatch, shades
):
    # Two checkpoints take 15 MB as the frames come.
    monkeypatch.setattr(shutil, "disk_usage", lambda path: mock.Mock(free=5 * 10**6))
    env = {"id": "fragile_envs:Screen", "kwargs": {"shades": shades}}
    config = own_env(tmp_path, env, compress_replay=True, total_steps=10**4, warmup_steps=10**3)
    config = config.changed(replay=config.replay | {"capacity": 10**4})
    refused = pytest.raises(UserError, match=r"need 1\d.* MB of disk")
    with stopped_at(100) if shades == 1 else refused, at_step(200, pytest.fail):
        start(config)


def test_by_default_a_save_waits_a_minute_or_100_times_what_the_last_took(tmp_path, monkeypatch):
    now, begun, save = [0.0], [], RunFolder.save_checkpoint

    def slow_save(folder, state):
        begun.append(now[0])
        now[0] += 3
        save(folder, state)

    def slow_tick(loop, tick=Loop.tick):
        now[0] += 5
        return tick(loop)

    monkeypatch.setattr(checkpoints, "time", mock.Mock(monotonic=lambda: now[0]))
    monkeypatch.setattr(Loop, "tick", slow_tick)
    monkeypatch.setattr(RunFolder, "save_checkpoint", slow_save)
    start(tiny(tmp_path))
    assert begun[:-1] == [60, 363]


def test_weights_that_diverged_are_never_saved(tmp_path):
    config = tiny(tmp_path, "eval.every=120", "cpu_graphs=true")
    config = config.changed(lr=1e30, warmup_steps=150, checkpoint_every=100)
    with pytest.raises(UserError, match="diverged"):
        start(config)
    assert RunFolder(tmp_path).load_policy()["step"] < 150
    assert 120 <= RunFolder(tmp_path).load_policy(best=True)["step"] < 150


def test_only_a_later_second_ctrl_c_interrupts(monkeypatch):
    before = signal.getsignal(signal.SIGINT)
    monkeypatch.setattr(signals, "time", mock.Mock(monotonic=iter([0, 0, 0.01, 2]).__next__))
    with signals.StopRequests().handled(when_stuck=print):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGTERM)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert signal.getsignal(signal.SIGINT) == before


def test_two_processes_cannot_hold_one_run(run, capsys):
    def intruder():
        with pytest.raises(UserError, match="in use"):
            go_on(run.path)

    statuses = []
    with at_step(300, lambda: statuses.append(forked(intruder))):
        [summary] = go_on(run.path)
    assert statuses == [0] and summary["finished"]


def test_training_overwrites_nothing(run, tmp_path):
    before = files(run.path)
    with pytest.raises(UserError, match=r"never overwrites.*dqn resume"):
        start(tiny(run.path))
    assert files(run.path) == before
    (tmp_path / "episodes.csv").write_text("mine")
    with pytest.raises(UserError, match=r"already holds episodes\.csv"):
        start(tiny(tmp_path))
    (tmp_path / "episodes.csv").rename(tmp_path / "download.partial")
    start(tiny(tmp_path, total_steps=8))
    assert (tmp_path / "download.partial").read_text() == "mine"


def test_eight_launches_in_one_second_get_eight_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(time, "strftime", lambda pattern: "noon")
    with ThreadPoolExecutor(8) as pool:
        folders = list(pool.map(RunFolder.timestamped, ["ALE/pong"] * 8))
    assert len({folder.path for folder in folders if folder.path.is_dir()}) == 8


def rewritten(change):
    return lambda file: file.write_bytes(change(file.read_bytes()))


def replaced(old, new):
    return rewritten(lambda data: data.replace(old, new))


def flip_a_stored_bit(file):
    content, data = torch.load(file), bytearray(file.read_bytes())
    weights = content.get("weights") or content["loop"]["learner"]["network"]
    data[data.index(next(iter(weights.values())).numpy().tobytes())] ^= 1
    file.write_bytes(data)


def with_entries(**entries):
    return lambda file: torch.save(torch.load(file) | entries, file)


def linked(file):
    file.symlink_to(file.rename(file.parent.parent / "elsewhere"))


TENSOR_FAULTS = [
    (rewritten(lambda data: b""), "is damaged"),
    (rewritten(lambda data: data[: len(data) // 2]), "is damaged"),
    (flip_a_stored_bit, "is damaged.*checksum"),
    (lambda file: torch.save([1], file), "is damaged"),
    (with_entries(format_version=4), "newer format_version 4.*Upgrade"),
    (lambda file: file.unlink(), "is missing"),
]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        *(("checkpoint.pt", *fault) for fault in TENSOR_FAULTS),
        ("checkpoint.pt", with_entries(loop={}), "does not fit"),
        ("config.yaml", rewritten(lambda data: b"\0" * len(data)), "is damaged"),
        (
            "config.yaml",
            rewritten(lambda data: data[: data.index(b"seeds")]),
            "seeds needs a value",
        ),
        ("config.yaml", replaced(b"format_version: 3", b"format_version: 4"), "newer"),
        ("config.yaml", replaced(b"num_envs: 4", b"num_envs: 5"), "was 4 at the checkpoint"),
        ("summary.json", replaced(b'version": 3', b'version": 4'), "newer"),
        ("episodes.csv", rewritten(lambda data: data[:30]), "cut short"),
        ("episodes.csv", replaced(b"\n", b"\r\n"), "was edited"),
        ("episodes.csv", linked, "is a link"),
    ],
)
def test_a_resume_names_a_damaged_file_and_changes_nothing(name, damage, message, run):
    damage(run.path / name)
    before = files(run.path)
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        go_on(run.path, total_steps=500)
    assert files(run.path) == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [*TENSOR_FAULTS, (with_entries(weights=3), "damaged"), (with_entries(spaces={}), "damaged")],
)
def test_loading_names_a_damaged_policy(damage, message, run):
    damage(run.policy())
    with pytest.raises(UserError, match=f"policy.pt.*{message}"):
        dqn.load(run.path)


def test_a_resume_rebuilds_what_the_checkpoint_can_give(run, originals):
    run.summary.write_text(json.dumps({"format_version": 1}))
    run.policy().write_bytes(b"")
    for events in run.path.glob("events*"):
        events.unlink()
    go_on(run.path)
    assert outcome(run.path) == outcome(originals / "whole")
    assert run.load_policy()["step"] >= 400


def test_a_run_goes_on_without_a_table_that_was_taken_away(run, originals):
    step = run.load_summary()["env_steps"]
    (run.path / "episodes.csv").unlink()
    go_on(run.path)
    header, *rows = (originals / "whole/episodes.csv").read_text().split()
    later = [row for row in rows if int(row.split(",")[0]) > step]
    assert later and (run.path / "episodes.csv").read_text().split() == [header, *later]


def test_a_new_run_starts_from_the_weights_of_another(run, originals, tmp_path):
    source, idle = run.load_summary()["weights_sha256"], {"warmup_steps": 50, "total_steps": 40}
    summaries = start(tiny(tmp_path / "a", init_from=str(run.path), seeds=2, **idle))
    assert [summary["weights_sha256"] for summary in summaries] == [source, source]
    best = RunFolder(originals / "whole")
    [summary] = start(tiny(tmp_path / "b", init_from=str(best.policy(best=True)), **idle))
    assert summary["weights_sha256"] == best.load_summary()["weights_sha256"] != source
    with pytest.raises(UserError, match="do not fit this network"):
        start(tiny(tmp_path / "c", init_from=str(run.path), dueling="none"))
    assert not (tmp_path / "c").exists()


def test_a_run_does_not_depend_on_the_one_it_started_from(run, tmp_path):
    def killed():
        with at_step(20, die):
            start(tiny(tmp_path / "broken", init_from=str(run.path)))

    start(tiny(tmp_path / "whole", init_from=str(run.path)))
    assert forked(killed) == -signal.SIGKILL
    shutil.rmtree(run.path)
    go_on(tmp_path / "broken")
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


@pytest.mark.parametrize("seeds", [1, 2])
def test_a_run_that_is_moved_as_it_trains_leaves_its_successor_alone(seeds, tmp_path, capsys):
    old, new, successor = tmp_path / "old", tmp_path / "new", {}

    def move():
        old.rename(new)
        assert forked(lambda: start(tiny(old, seed=7, seeds=seeds, total_steps=40))) == 0
        successor.update(files(old))

    with at_step(100, move):
        stopped_run(tiny(old, seeds=seeds, checkpoint_every=150), 300)
    assert capsys.readouterr().out.endswith(f"To go on: dqn resume {new}\n")
    assert files(old) == successor
    go_on(new)
    start(tiny(tmp_path / "whole", seeds=seeds))
    assert outcome(new) == outcome(tmp_path / "whole")


@pytest.mark.parametrize("run_dir", ["run", None])
def test_an_env_that_changes_the_working_folder_does_not_displace_its_run(
    run_dir, tmp_path, monkeypatch, capsys
):
    (home := tmp_path / "home").mkdir()
    config = own_env("run", {"id": "fragile_envs:Homely", "kwargs": {"home": str(home)}})
    monkeypatch.chdir(tmp_path)
    with stopped_at(200):
        start(config.changed(run_dir=run_dir))
    [file] = tmp_path.rglob("config.yaml")
    assert capsys.readouterr().out.endswith(f"dqn resume {file.parent}\n")
    monkeypatch.chdir(tmp_path)
    go_on(file.parent.relative_to(tmp_path))
    assert "400 steps, from step 20" in capsys.readouterr().out and not list(home.iterdir())


def test_a_run_that_is_moved_while_its_envs_start_does_not_begin_again(run, tmp_path, capsys):
    def moving(loop, *arguments, build=Loop.__init__, **keywords):
        run.path.rename(tmp_path / "new")
        build(loop, *arguments, **keywords)

    with mock.patch.object(Loop, "__init__", moving):
        go_on(run.path)
    assert "400 steps, from step 20" in capsys.readouterr().out and not run.path.exists()


def test_a_run_whose_folder_is_deleted_is_saved_beside_it(tmp_path, originals, capsys):
    with at_step(100, lambda: shutil.rmtree(tmp_path / "run")):
        stopped_run(tiny(tmp_path / "run"))
    assert capsys.readouterr().out.endswith(f"dqn resume {tmp_path / 'run_recovered'}\n")
    [summary] = go_on(tmp_path / "run_recovered")
    assert summary["weights_sha256"] == outcome(originals / "whole")[0][0]["weights_sha256"]


@pytest.mark.parametrize("best", [False, True])
def test_a_finished_runs_damaged_policy_is_written_again(best, originals, tmp_path):
    run = RunFolder(shutil.copytree(originals / "whole", tmp_path / "run"))
    whole, checkpoint = run.policy(best).read_bytes(), run.checkpoint.stat()
    run.policy(best).write_bytes(whole[:100])
    assert cli("resume", run.path) == 0
    assert weights_sha256(run.load_policy(best)["weights"]) == run.load_summary()["weights_sha256"]
    assert outcome(run.path) == outcome(originals / "whole")
    assert run.checkpoint.stat().st_mtime_ns == checkpoint.st_mtime_ns


def test_the_replay_is_saved_once_and_before_the_final_evaluation(tmp_path, originals):
    saves, save = [], RunFolder.save_checkpoint

    def counted(folder, state):
        saves.append(len((tmp_path / "evaluations.csv").read_text().split()))
        save(folder, state)

    with mock.patch.object(RunFolder, "save_checkpoint", counted):
        start(tiny(tmp_path))
    run = RunFolder(tmp_path)
    assert saves == [1] and "learner" not in torch.load(run.checkpoint_end)["loop"]
    # Without the small file that the evaluation added, the evaluation is made again.
    run.checkpoint_end.write_bytes(b"")
    run.summary.unlink()
    go_on(tmp_path)
    assert outcome(tmp_path) == outcome(originals / "whole")


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_trains_with_a_line(number, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(fcntl, "flock", mock.Mock(side_effect=OSError(number, "no locks")))
    [summary] = start(tiny(tmp_path, total_steps=8))
    assert summary["finished"] and "has no locks" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "best"), [("", False), ("policy.pt", False), ("best.pt", True)])
def test_a_policys_file_stands_for_its_run(tmp_path, name, best):
    folder, is_best = RunFolder.of_policy(tmp_path / name)
    assert (folder.path, is_best) == (tmp_path, best)
