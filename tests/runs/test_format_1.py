"""Every later release must open this run.

Until format 1 is released, make it again by running this file with PYTHONPATH=tests.
"""

import contextlib
import json
import shutil
from pathlib import Path

from run_tools import cli, stopped_run, tiny

import dqn
from dqn.runs.folder import RunFolder
from dqn.runs.storage import weights_sha256

FIXTURE = Path(__file__).resolve().parents[1] / "fixtures" / "format_1"


def make_fixture():
    shutil.rmtree(FIXTURE, ignore_errors=True)
    small = ("replay=prioritized", "replay.capacity=100", "torso.hidden=[8]", "eval.every=100")
    with contextlib.chdir(FIXTURE.parent):
        stopped_run(tiny(FIXTURE.name, *small))
    for file in (FIXTURE / ".lock", *FIXTURE.glob("events.*")):
        file.unlink()


def test_a_run_of_format_1_opens_evaluates_and_resumes(tmp_path, capsys):
    run = RunFolder(shutil.copytree(FIXTURE, tmp_path / "run"))
    before = run.load_summary()
    assert (before["format_version"], before["finished"]) == (1, False)
    assert weights_sha256(run.load_policy()["weights"]) == before["weights_sha256"]
    for best in (False, True):
        policy, observation = dqn.load(run.path, best=best), [0, 0, 0.1, 0]
        assert policy.act(observation) == policy.q_values(observation).argmax()

    assert cli("eval", run.path, "--json", "--episodes", 3) == 0
    returns = json.loads(capsys.readouterr().out)["returns"]
    assert len(returns) == 3 and min(returns) >= 8

    assert cli("resume", run.path) == 0
    shown, after = capsys.readouterr().out, run.load_summary()
    assert f"from step {before['env_steps']}" in shown and "did not repeat" not in shown
    assert after["finished"] and after["updates"] > before["updates"] > 0
    earlier = (FIXTURE / "episodes.csv").read_text()
    assert (run.path / "episodes.csv").read_text().startswith(earlier)


if __name__ == "__main__":
    make_fixture()
