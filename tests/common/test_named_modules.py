"""The working folder gives the modules that the user names or imports, and none to a library."""

import multiprocessing
import subprocess
import sys
from pathlib import Path

import pytest
from harness import TINY
from run_tools import cli

import dqn
from dqn.common.import_path import allow_imports_from, keeping_import_path, resolve

STRAY = "open(__file__ + '.ran', 'w').close()\n"
LIBRARY = """
import importlib

def colour():
    for load in (lambda: exec("import optional", {}), lambda: importlib.import_module("optional")):
        try:
            load()
        except ImportError:
            pass
"""
OWN = """
import gymnasium
import library
import early

gymnasium.register("Beside-v0", "registered:Env")

def make():
    library.colour()
    from folder import late
    return gymnasium.make("Beside-v0", max_episode_steps=late.LIMIT)
"""
FILES = {
    "own.py": OWN,
    "early.py": "",
    "folder/late.py": "from importlib import import_module\nLIMIT = import_module('last').LIMIT",
    "last.py": "LIMIT = 5",
    "registered.py": "from gymnasium.envs.toy_text import FrozenLakeEnv as Env",
    "pickled.py": "class Model: pass",
    "reads.py": "import pickle\ndef model(): return pickle.loads(b'cpickled\\nModel\\n.')",
    ".venv/site-packages/library.py": LIBRARY,
    **dict.fromkeys(["optional.py", "library.py", "colorama.py", "difflib.py", "org.py"], STRAY),
    "hydra_plugins/stray.py": STRAY,
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    installed = str(tmp_path / ".venv/site-packages")
    monkeypatch.setattr(sys, "path", [*filter(None, sys.path), installed])
    yield
    for name in ("own", "early", "folder", "folder.late", "last", "registered", "library"):
        sys.modules.pop(name, None)
    sys.modules["gymnasium"].registry.pop("Beside-v0", None)
    assert not list(tmp_path.rglob("*.ran"))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_named_module_imports_its_siblings_and_a_library_does_not(workers):
    env = ("env=gym", "env.id=own:make", f"env.workers={workers}")
    assert cli("train", *TINY, *env, "total_steps=100", "run_dir=run") == 0
    assert dqn.Run("run").episodes["length"].max() == 5


def test_a_module_that_an_earlier_call_imported_still_finds_its_siblings():
    for call in (lambda make: None, lambda make: make()):
        with keeping_import_path():
            allow_imports_from(Path.cwd())
            made = call(resolve("own:make"))
    assert made.spec.max_episode_steps == 5


def test_an_env_that_a_named_module_registers_is_solved():
    assert cli("solve", "own:Beside-v0") == 0


@pytest.mark.parametrize(
    "code",
    [
        "import runpy; runpy.run_path('folder/plugin.py')",
        "import sys; sys.path.append('folder'); import plugin; del sys.modules['plugin']",
        "exec('import early', {})",
    ],
)
def test_the_users_code_finds_its_siblings_however_it_is_run(code):
    Path("folder/plugin.py").write_text("import early")
    Path("loads.py").write_text(code)
    allow_imports_from(Path.cwd())
    resolve("loads")
    del sys.modules["loads"]
    assert "early" in sys.modules


def test_a_named_module_unpickles_a_siblings_class():
    allow_imports_from(Path.cwd())
    assert resolve("reads:model")().__module__ == "pickled"
    del sys.modules["reads"], sys.modules["pickled"]


def test_a_named_module_can_be_used_in_a_spawned_process(monkeypatch):
    Path("spawned.py").write_text("def work(): open('worked', 'w').close()")
    for stray in ("difflib.py", "org.py"):  # The user's `multiprocessing` is theirs to guard.
        Path(stray).unlink()
    monkeypatch.setitem(sys.modules, "__main__", type(sys)("__main__"))
    allow_imports_from(Path.cwd())
    process = multiprocessing.get_context("spawn").Process(target=resolve("spawned:work"))
    process.start()
    process.join()
    del sys.modules["spawned"]
    assert Path("worked").exists()


@pytest.mark.parametrize("start", [["-m", "dqn"], ["-umdqn"]])
def test_python_dash_m_takes_no_library_from_the_working_folder(start):
    subprocess.run([sys.executable, *start, "--help"], check=True, capture_output=True)


def test_a_prompt_inside_a_run_gives_its_modules_to_the_user_alone():
    for name in ("config.yaml", "policy.pt"):
        Path(name).touch()
    code = "import dqn, tqdm.auto, pickle, last; from hydra.core.plugins import *; Plugins()"
    subprocess.run([sys.executable, "-c", code], check=True)
