"""Commands import only what they use, since importing is most of a short command's time."""

import json
import os
import subprocess
import sys
from importlib.metadata import version

import pytest
from harness import TINY

from dqn.cli.main import COMMANDS

WATCHED = """
import atexit, sys
from dqn.cli.main import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""


def output_and_imports(*arguments):
    line = [sys.executable, "-c", WATCHED, *arguments]
    done = subprocess.run(line, capture_output=True, text=True, check=True, timeout=300)
    modules = set(done.stderr.splitlines()[-1].split())
    assert "dqn.cli.main" in modules
    return done.stdout, modules


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_help_needs_no_torch(command):
    output, modules = output_and_imports(command, "--help")
    assert f"usage: dqn {command}" in output
    assert not modules & {"torch", "matplotlib"}


def test_showing_a_config_needs_no_torch():
    output, modules = output_and_imports("train", "n_step=7", "--cfg", "job", "--resolve")
    assert "n_step: 7" in output
    assert "torch" not in modules


@pytest.mark.slow
def test_training_on_cartpole_imports_nothing_that_draws_solves_or_compiles(tmp_path):
    output, modules = output_and_imports("train", *TINY, "device=cpu", f"run_dir={tmp_path}")
    assert "Final return" in output
    assert json.loads((tmp_path / "summary.json").read_text())["updates"]
    assert not modules & {"scipy", "matplotlib", "pygame", "PIL", "torch._dynamo", "sympy"}


def test_the_version_is_the_packages():
    output, modules = output_and_imports("--version")
    assert output == f"dqn {version('dqn')}\n" and "torch" not in modules


@pytest.mark.slow
def test_with_its_output_closed_a_run_trains_and_no_file_gets_the_text(tmp_path):
    code = (
        "import os; from dqn.cli.main import main; from dqn.training.loop import Loop;"
        "tick = Loop.tick; Loop.tick = lambda loop: os.write(1, b'stray text') and tick(loop);"
        "main()"
    )
    line = [sys.executable, "-c", code, "train", *TINY, "device=cpu", f"run_dir={tmp_path}"]
    done = subprocess.run(
        ["sh", "-c", '"$@" >&-', "sh", *line], stderr=subprocess.PIPE, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "policy.pt").exists()
    assert not any(b"stray text" in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize("lines", [1, 10_000])  # The first fails only in the flush at exit.
def test_a_command_finishes_quietly_when_its_reader_has_left(lines):
    code = (
        "import sys; from dqn.cli import export; from dqn.cli.main import main;"
        f"export.main = lambda _: [*map(print, range({lines})), sys.stderr.write('done')]; main()"
    )
    reader, writer = os.pipe()
    os.close(reader)
    line = [sys.executable, "-c", code, "export"]
    done = subprocess.run(line, stdout=writer, stderr=subprocess.PIPE, text=True, timeout=300)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "done")
