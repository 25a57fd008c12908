"""A run's text reaches the terminal as text, whatever it holds and whatever the terminal has."""

import io
import json
import sys
from pathlib import Path

import pytest
import yaml
from run_tools import cli, stopped_run, tiny

import dqn
from dqn.api.running.launch import start
from dqn.common.errors import UserError
from dqn.common.terminal import printable

CODES = "\x1b]0;title\x07\x9b2J\r\u202e"


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_control_characters_are_written_out_and_other_text_stays():
    assert printable(f"a{CODES}\udc9b") == r"a\x1b]0;title\x07\x9b2J\r\u202e\udc9b"
    assert printable(text := "Łukasz 日本\u3000語 ±\t👩\u200d🔬\nשלום") == text


def test_no_escape_code_of_a_run_is_printed_or_written_into_a_report(capsys, recwarn):
    run = stopped_run(tiny(f"run{CODES}", total_steps=100, experiment=CODES), 40)
    config = run.load_config()
    run.save_config(config | {"choices": {"head": CODES}})
    assert cli("resume", run.path) == 0
    run.summary.write_text(json.dumps(run.load_summary() | {"env": CODES, "stopped_by": CODES}))
    assert cli("resume", run.path) == cli("report", run.path) == 0
    run.config.write_text(yaml.safe_dump(config | {"torso": config["torso"] | {CODES: 1}}))
    assert cli("eval", run.path) == 2
    with pytest.raises(UserError) as refusal:
        dqn.load(run.path)
    sys.excepthook(ValueError, ValueError(CODES), None)
    texts = [*capsys.readouterr(), str(refusal.value), Path("report/report.md").read_text()]
    assert all(r"\x1b]0;title" in text or "x1b" in text for text in texts)
    texts += [Path("report/runs.csv").read_text(), *(str(each.message) for each in recwarn)]
    assert not set("".join(texts)) & set("\x1b\x07\x9b\r\u202e")


def test_output_that_lacks_a_letter_of_the_folders_name_still_gets_every_line(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    start(tiny("Łukasz é", total_steps=16))
    assert cli("record", "Łukasz é", "--episodes", 1, "--out", "Łukasz.csv") == 0
    sys.stdout.flush()
    lines = written.getvalue().decode("cp1252").splitlines()
    assert r"run     '\u0141ukasz é'" in lines and r"\u0141ukasz.csv" in lines
    assert any(line.startswith("Final return") for line in lines)
