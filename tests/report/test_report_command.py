import csv
import html
import re
import subprocess
import sys
from pathlib import Path

import pytest
from synthetic_runs import CARTPOLE, atari, write_events, write_run

from dqn.cli.report import main
from dqn.report.document import markdown_text


def table(name):
    with (Path("report") / name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_final_best_and_unfinished_stay_apart(capsys):
    pong = atari("pong")
    write_run(Path("runs/a"), final=-20.7, best=14.6, env=pong, seed=0)
    write_run(Path("runs/b"), final=14.6, best=14.6, env=pong, seed=1)
    write_run(Path("runs/c"), final=999, finished=False, env=pong, seed=2)
    main(["runs"])
    (scores,), (normalised,) = table("scores.csv"), table("atari.csv")
    assert (scores["runs"], scores["unfinished"]) == ("2", "1")
    columns = ["final_iqm", "final_iqm_low", "final_iqm_high", "best_iqm"]
    assert [float(scores[name]) for name in columns] == pytest.approx([-3.05, -20.7, 14.6, 14.6])
    assert [float(normalised[name]) for name in columns] == pytest.approx([0.5, 0, 1, 1])
    assert {row["runs"] for row in table("curves.csv")} == {"2"}
    assert "<mark>unfinished</mark>" in Path("report/index.html").read_text("utf-8")
    notes = capsys.readouterr().err
    assert "1 unfinished run" in notes
    assert "fewer than 5 runs" in notes
    assert "share a seed" not in notes


def test_users_text_stays_text_and_the_page_stands_alone():
    script, formula, maths = "<script>alert(1)</script>", "=1+1", r"$\nonsense{$ ${oc.env:HOME}$"
    env = CARTPOLE | {"id": f'@"{script}{maths}'}
    write_run(Path("=run<script>"), env=env, experiment=script + maths)
    write_run(Path("+run"), env=env, experiment=formula, final=-5)
    main(["=run<script>", "+run"])
    page, markdown = (Path("report", f).read_text("utf-8") for f in ("index.html", "report.md"))
    assert "<script" not in page + markdown
    assert script + maths in html.unescape(page)
    assert all(link.startswith(("data:", "#")) for link in re.findall('(?:src|href)="(.*?)"', page))
    images = re.findall(r"\]\((.*?\.png)\)", markdown)
    assert sorted(images) == sorted(path.name for path in Path("report").glob("*.png"))
    assert len(images) == page.count("<img") == 3
    assert "one run on a task" in page
    assert {row["run"]: row["final_score"] for row in table("runs.csv")} == {
        "'=run<script>": "100.0",
        "'+run": "-5",
    }
    assert f"'{formula}" in [row["value"] for row in table("settings.csv")]
    for file in Path("report").glob("*.csv"):
        cells = [cell for row in table(file.name) for cell in row.values()]
        assert not any(cell.startswith(("=", "+", "@")) for cell in cells)


@pytest.mark.slow
def test_a_run_with_only_a_config_is_listed_without_importing_torch():
    for file in write_run(Path("run")).iterdir():
        if file.name != "config.yaml":
            file.unlink()
    write_events(Path("run"), {1: {"q": 0}})
    code = "import sys, dqn.cli.report as r; r.main(sys.argv[1:]); exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "run", "--scalar=q", "--format=pdf"], check=True)
    assert [(row["status"], row["final_score"]) for row in table("runs.csv")] == [
        ("unfinished", "")
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n_step=3 [-1.5, 2.0]", "n_step=3 [-1.5, 2.0]"),
        ("a|b\n# c", "a&#124;b # c"),
        ("![x](y)", "!&#91;x](y)"),
        ("[1, 2](y)", "&#91;1, 2](y)"),
        ("_a_ *b*", "&#95;a&#95; &#42;b&#42;"),
    ],
)
def test_markdown_escapes(text, expected):
    assert markdown_text(text) == expected
