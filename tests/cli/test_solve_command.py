import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

from dqn.cli.solve import main
from dqn.common.errors import UserError

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.fixture
def solve(capsys):
    def run(*arguments):
        main([str(argument) for argument in arguments])
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("arguments", "value"),
    [
        (["FrozenLake-v1"], 0.542026),
        (["CliffWalking-v1"], -12.247898),
        (["gymnasium.envs:FrozenLake-v1", "--gamma", 1], 14 / 17),
        (["cliff_walking", "--gamma", 1], -13),
        ([EXAMPLES / "weather.json"], 0.75 * 3.25 - 0.25 * 0.5),
        ([EXAMPLES / "weather.json", "--gamma", 0], 0.75 * 2 - 0.25),
    ],
)
def test_start_values(solve, arguments, value):
    assert json.loads(solve(*arguments, "--json"))["start_value"] == pytest.approx(value, abs=1e-6)


def test_json_marks_illegal_actions_as_null(solve):
    result = json.loads(solve(EXAMPLES / "robot.yaml", "--json"))
    assert [result["actions"][action] for action in result["policy"]] == ["search", "recharge"]
    assert result["advantage"][0] == [0, pytest.approx(-17 / 13), None]


def test_grid_worlds_get_arrows(solve):
    assert "←  ↑  ↑  ↑\n←  ·  ←  ·\n" in solve("frozen_lake")
    assert "→  ↓\n↑  ·  ·" in solve("cliff_walking")
    assert "→  →  ↓\n↑  #  ↓\n↑  →  ·\n" in solve(EXAMPLES / "bridge.yaml")


def test_arrows_survive_a_narrow_encoding(monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", pipe)
    main(["frozen_lake"])
    assert "←" in pipe.buffer.getvalue().decode()


def test_long_tables_are_cut(solve):
    lines = solve("taxi").splitlines()
    assert len(lines) < 80
    assert "436 more states; --json" in lines[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["frozenlake"], "Did you mean 'frozen_lake'"),
        (["CartPole-v1"], "has no model"),
        (["missing.yaml"], "cannot read missing.yaml"),
        (["no_such_module:Env-v0"], "No module named"),
        (["taxi", "--gamma", "nan"], "between 0 and 1"),
        ([EXAMPLES / "robot.yaml", "--gamma", 1], "from state 'high'"),
    ],
)
def test_mistakes_are_explained(solve, arguments, message):
    with pytest.raises(UserError, match=message):
        solve(*arguments)


def test_solving_does_not_import_torch():
    code = "import sys, dqn.cli.solve as s; s.main(['taxi']); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0
