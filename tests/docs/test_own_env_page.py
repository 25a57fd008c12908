import re
import shlex
import sys
from pathlib import Path

import pytest

from dqn.api.running import launch
from dqn.cli.main import main

PAGE = Path(__file__).parents[2] / "docs" / "own-env.md"


@pytest.mark.slow
def test_the_example_runs_as_written(tmp_path, monkeypatch):
    def dqn(line):
        monkeypatch.setattr(sys, "argv", shlex.split(line))
        main()

    blocks = re.findall(r"```\w+\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.S)
    module, commands, use, experiment = blocks
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("stairs.py").write_text(module)
    for line in commands.splitlines():
        dqn(line)
    names = {}
    exec(use, names)
    assert len(names["strides"]) == (3 if names["env"].broken == 3 else 2)

    started = []
    monkeypatch.setattr(launch, "start", started.append)
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/stairs.yaml").write_text(experiment)
    dqn("dqn train --config-dir conf experiment=stairs")
    assert (started[0].env["kwargs"], started[0].total_steps) == ({"height": 6}, 100_000)
    for key in started[0].env.keys() - {"_target_"}:
        assert f"| `env.{key}` |" in PAGE.read_text(encoding="utf-8")
