"""What differs on Microsoft Windows, as far as another system can show it."""

import os
import signal
import sys

import pytest
from omegaconf import OmegaConf

from dqn.common.errors import UserError
from dqn.envs import GymEnv
from dqn.runs.folder import RunFolder
from dqn.sweeps import job, sweep
from dqn.sweeps.supervisor import handling


@pytest.mark.parametrize(
    ("path", "typed"),
    [
        (r"runs\Łukasz\2027-01-02", r"runs\Łukasz\2027-01-02"),
        (r"C:\My Runs\it's", '"C:\\My Runs\\it\'s"'),
        ("a&b;c,(d)", '"a&b;c,(d)"'),
        (r"\\host\c$\50%", r'"\\host\c$\50%"'),
        ("it's $(x)", "'it''s $(x)'"),
        ("%PATH%", "'%PATH%'"),
    ],
)
def test_a_printed_command_has_the_quotes_of_windows(path, typed, monkeypatch):
    folder = RunFolder(path)
    monkeypatch.setattr(sys, "platform", "win32")
    assert folder.command("resume") == f"dqn resume {typed}"


def test_a_job_that_is_told_to_stop_gets_to_run_its_handler(monkeypatch):
    heard, (pipe, supervisor) = [], os.pipe()
    os.close(supervisor)
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(os, "kill", lambda *_: heard.append("killed"))  # as it does there
    with handling([signal.SIGTERM], heard.append):
        job._stop_when_closed(pipe)
    os.close(pipe)
    assert heard == [signal.SIGTERM]


def test_workers_that_are_asked_for_are_refused_with_the_mend(monkeypatch):
    spec = GymEnv("FrozenLake-v1", workers=2)
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(UserError, match=r"on Windows\. Set env\.workers=0"):
        spec.make(2)


def test_the_slurm_launcher_is_refused_with_the_mend(monkeypatch):
    launcher = {"_target_": "hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher"}
    config = OmegaConf.create({"hydra": {"launcher": launcher}})
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(UserError, match=r"on Windows\. Use hydra/launcher=joblib"):
        sweep._launch_for(config)
