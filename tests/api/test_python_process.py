"""dqn as a guest in somebody's process."""

import inspect
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import jedi
import nbclient
import nbformat
import pytest

import dqn

ROOT = Path(__file__).parents[2]

APP = """
import dataclasses, gc, logging, os, random, signal, sys, warnings
import dqn

assert set(dqn.__all__) <= set(dir(dqn)) and dqn.__version__ and dqn.Callback
assert "torch" not in sys.modules

import hydra, numpy, torch
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig

@dataclasses.dataclass
class Config:
    steps: int = 200

ConfigStore.instance().store(name="config", node=Config)
ConfigStore.instance().store(group="optimizer", name="adam", node=Config)

class Torso(torch.nn.Tanh):
    pass

def state():
    root = logging.getLogger()
    return {
        "path": list(sys.path), "environment": dict(os.environ), "folder": os.getcwd(),
        "logging": (list(root.handlers), root.level, root.manager.disable),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "collector": gc.get_threshold(), "streams": (sys.stdout, sys.stderr),
        "torch": (torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()),
        "denormals": (torch.tensor(1e-40) * 2).item(),
        "draws": (torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist()),
        "python's draws": random.getstate(),
        "hydra": (HydraConfig.get().job.name, hydra.compose("config").steps),
    }

@hydra.main(version_base="1.3", config_name="config")
def app(config):
    torch.optim.SGD([torch.zeros(1)]).step()  # torch sets a variable of its own on first use
    torch.set_num_threads(2)
    before, hashes = state(), set()
    for _ in range(2):
        run = dqn.train("CartPole-v1", total_steps=config.steps, torso=Torso, threads=1,
                        device="cpu", deterministic=True)
        hashes.add(run.summary["weights_sha256"])
    run = dqn.resume(run.path, torso=Torso, total_steps=250)
    dqn.evaluate(dqn.load(run.path, torso=Torso), "cartpole", episodes=2)
    assert len(hashes) == 1
    assert not (changed := [key for key, value in state().items() if value != before[key]]), changed

app()
"""


@pytest.mark.slow
def test_runs_inside_a_hydra_app_leave_its_process_as_it_was(tmp_path):
    (script := tmp_path / "scripts/app.py").parent.mkdir()
    script.write_text(APP)
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr


def test_help_and_an_editor_show_the_api():
    public = [name for name in dqn.__all__ if not name.startswith("_")]
    page = pydoc.render_doc(dqn, renderer=pydoc.plaintext)
    script = jedi.Script("import dqn\ndqn.", project=jedi.Project(ROOT))
    offered = {completion.name: completion for completion in script.complete()}
    for name in public:
        summary = inspect.getdoc(getattr(dqn, name)).splitlines()[0]
        assert summary in page
        assert summary in offered[name].docstring()


@pytest.mark.slow
def test_the_example_notebook_runs_in_a_kernel(tmp_path):
    notebook = nbformat.read(ROOT / "docs/examples/notebook.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    checks = """
assert run.summary["env_steps"] < 2000 <= longer.summary["env_steps"]
assert returns.mean() > 60  # random play loses about 30
assert b"train/bought" in min(run.path.glob("events.*")).read_bytes()
"""
    notebook.cells.append(nbformat.v4.new_code_cell(checks))
    client = nbclient.NotebookClient(
        notebook, timeout=600, resources={"metadata": {"path": tmp_path}}
    )
    client.km = client.create_kernel_manager()
    client.km.kernel_spec.argv[0] = sys.executable
    client.execute(cleanup_kc=True)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 1


@pytest.mark.slow
def test_the_examples_of_the_python_page_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/python.md").read_text()
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    names = {"__name__": "__main__"}
    exec(re.sub(r"total_steps=(\d+)_000", r"total_steps=\g<1>0", code), names)
    assert names["run"].summary["env_steps"] >= 120
    assert Path("returns.png").exists() and Path("agent.pt2").exists()
