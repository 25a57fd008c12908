import pytest
from synthetic_runs import atari, write_run

from dqn.common.errors import UserError
from dqn.report.comparison import all_tasks
from dqn.report.grouping import group_runs
from dqn.report.output import MANIFEST, write_files
from dqn.report.runs import TRAINING, load_runs


def test_nested_groups_are_found_and_each_run_counts_once(tmp_path):
    group = tmp_path / "sweep" / "0"
    seeds = [write_run(group / f"seed_{seed}", seed=seed) for seed in range(2)]
    (group / "config.yaml").write_text("format_version: 1\nseeds: 3\n")
    (group.parent / "loop").symlink_to(tmp_path)
    runs, problems = load_runs([seeds[0], tmp_path, group / ".." / "0"])
    assert [run.name for run in runs] == list(map(str, seeds))
    assert problems == [f"{group} holds only 2 of its 3 seeds."]


def test_a_killed_run_is_read_up_to_its_last_whole_row(tmp_path):
    folder = write_run(tmp_path / "run", env=atari("pong"))
    (folder / "summary.json").unlink()
    (folder / "evaluations.csv").unlink()
    (folder / "episodes.csv").write_text("step,env,return,length\n5,0,7,5\n19,0,1")
    (run,), problems = load_runs([folder])
    assert (run.finished, run.series[TRAINING][1].tolist(), problems) == (False, [7], [])
    assert all_tasks(group_runs([run]))[0].name == "ALE/pong"


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("config.yaml", b"format_version: 99", "upgrade dqn"),
        ("config.yaml", b"a: !!python/name:os.getcwd", "config.yaml is damaged"),
        ("config.yaml", b"", "does not hold a mapping"),
        ("config.yaml", b"lr: 1", "no env section"),
        ("summary.json", b'{"fini', "summary.json is damaged"),
        ("summary.json", b'{"finished": true, "eval_return_mean": NaN}', "not a finite number"),
        ("episodes.csv", b"step,return\n1,x\n2,3\n", "episodes.csv is damaged at line 2"),
        ("episodes.csv", b"\xff\n", "episodes.csv is damaged at line 1"),
        ("evaluations.csv", b"step\n1\n", "needs step, wall_seconds, return_mean"),
    ],
)
def test_a_damaged_run_is_named_and_the_rest_go_on(tmp_path, file, content, cause):
    write_run(tmp_path / "good")
    (write_run(tmp_path / "bad") / file).write_bytes(content)
    (run,), (problem,) = load_runs([tmp_path])
    assert run.name == str(tmp_path / "good")
    assert str(tmp_path / "bad") in problem
    with pytest.raises(UserError, match=cause):
        load_runs([tmp_path / "bad"])


def test_paths_without_runs_are_refused(tmp_path):
    with pytest.raises(UserError, match="no readable run"):
        load_runs([tmp_path])
    with pytest.raises(UserError, match="does not exist"):
        load_runs([tmp_path / "typo"])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != MANIFEST}


def test_a_new_report_replaces_only_the_old_one(tmp_path):
    write_files(tmp_path, {"page": b"1", "stale": b"1", "edited": b"1"})
    (tmp_path / "edited").write_bytes(b"mine")
    (tmp_path / "notes").write_bytes(b"mine")
    write_files(tmp_path, {"page": b"2"})
    assert contents(tmp_path) == {"page": b"2", "edited": b"mine", "notes": b"mine"}


@pytest.mark.parametrize("name", ["old", "new", MANIFEST])
def test_nothing_is_written_if_a_users_file_is_in_the_way(tmp_path, name):
    write_files(tmp_path, {"old": b"1"})
    (tmp_path / name).write_bytes(b"mine")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=f"will not overwrite {name}"):
        write_files(tmp_path, {"first": b"2", "old": b"2", "new": b"2"})
    assert contents(tmp_path) == before


def test_a_file_is_no_place_for_a_report(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="cannot write the report"):
        write_files(tmp_path / "file", {"page": b""})
