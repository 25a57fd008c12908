"""Every later release must open these runs. The release of format 2 stored them in mid-run."""

import json
import shutil
from pathlib import Path

import pytest
from rank_tools import on_ranks, results
from run_tools import cli

import dqn

AGENTS = Path(__file__).resolve().parents[1] / "fixtures" / "format_2"
# That release's own Q-values: as stored, and once it had finished each run.
VALUES = json.loads((AGENTS / "values.json").read_text())


@pytest.mark.parametrize("name", VALUES)
def test_an_agent_of_format_2_has_its_values_and_goes_on_as_it_would_have(
    name, tmp_path, monkeypatch
):
    run, known = shutil.copytree(AGENTS / name, tmp_path / "run"), VALUES[name]
    monkeypatch.chdir(run)  # where the demonstrations are
    trust = name in ("two_players", "hindsight")  # whose envs are not shipped

    def values():
        policy = dqn.load(run / known["member"], trust=trust)
        policy.to_returns = None  # That release showed Munchausen's values with their bonus.
        return policy.q_values(known["observation"]).tolist()

    assert values() == pytest.approx(known["stored"], rel=1e-5, abs=1e-6)
    if name == "ranks":
        assert results(on_ranks(lambda rank: cli("resume", run))) == [0, 0]
    else:
        assert cli("resume", run, *(["--trust"] if trust else [])) == 0
    # Another kind of CPU rounds otherwise.
    assert values() == pytest.approx(known["finished"], rel=1e-3, abs=1e-4)
    assert known["finished"] != pytest.approx(known["stored"], rel=1e-3, abs=1e-4)
