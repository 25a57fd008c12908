"""Every later release must open these runs. The release of format 1 stored them in mid-run."""

import json
import re
import shutil
from pathlib import Path

import pytest
from harness import TINY
from run_tools import cli

import dqn
from dqn.runs.folder import RunFolder
from dqn.runs.storage import weights_sha256

FIXTURE = Path(__file__).resolve().parents[1] / "fixtures" / "format_1"


AGENTS = FIXTURE.with_name("format_1_agents")
# That release's own Q-values: as stored, and once it had finished each run.
VALUES = json.loads((AGENTS / "values.json").read_text())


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


@pytest.mark.parametrize("name", VALUES)
def test_an_agent_of_format_1_has_its_values_and_goes_on_as_it_would_have(name, tmp_path):
    run, known = shutil.copytree(AGENTS / name, tmp_path / "run"), VALUES[name]

    def values():
        policy = dqn.load(run / known["member"])
        policy.to_returns = None  # That release showed Munchausen's values with their bonus.
        return policy.q_values(known["observation"]).tolist()

    assert values() == pytest.approx(known["stored"], rel=1e-5, abs=1e-6)
    assert cli("resume", run) == 0
    # Another kind of CPU rounds otherwise.
    assert values() == pytest.approx(known["finished"], rel=1e-3, abs=1e-4)
    assert known["finished"] != pytest.approx(known["stored"], rel=1e-3, abs=1e-4)


def test_weights_of_format_1_start_a_new_run_with_the_overrides_that_the_refusal_names(
    tmp_path, capsys
):
    line = ("train", *TINY, "torso.hidden=[8]", f"init_from={FIXTURE}", f"run_dir={tmp_path}/run")
    assert cli(*line) == 2
    overrides = re.findall(r"[\w.]+=(?:true|false)", capsys.readouterr().err)
    assert cli(*line, *overrides) == 0
