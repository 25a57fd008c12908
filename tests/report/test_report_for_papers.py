import csv
import html
import math
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pytest
from synthetic_runs import ACROBOT, write_events, write_run

from dqn.cli.report import main
from dqn.common.errors import UserError
from dqn.report.grouping import group_runs
from dqn.report.runs import load_runs
from dqn.report.sections import compose


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(2):
        rows = {100: {"learn/q": seed, "learn/loss": 1}, 200: {"learn/q": 4 + 2 * seed}}
        write_events(write_run(Path(f"runs/a/{seed}"), seed=seed), rows)
    write_events(write_run(Path("runs/b"), head="categorical"), {100: {"learn/q": 7}})


def table(name):
    with Path("report", name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_logged_figure_is_drawn_as_svg_with_labels_that_stay_text():
    maths, markup = r"_$\nonsense{$ 100% \$", "=<script>&amp;"
    labels = ["--label", "runs/a", maths, "--label", "head=categorical", markup]
    with matplotlib.rc_context({"text.usetex": True, "text.parse_math": False}):
        main(["runs", "--scalar", "learn/q", "--format", "svg", *labels])
    points = [row for row in table("curves.csv") if row["measure"] == "learn/q"]
    assert [(row["agent"], row["x"], row["iqm"], row["iqm_high"]) for row in points] == [
        (maths, "100.0", "0.5", "1.0"),
        (maths, "200.0", "5.0", "6.0"),
        (f"'{markup}", "100.0", "7.0", ""),
    ]
    texts = set(ElementTree.parse("report/scalar-1-learn-q.svg").getroot().itertext())
    assert {f"{maths} (n=2)", f"{markup} (n=1)", "learn/q"} <= texts
    page = Path("report/index.html").read_text("utf-8")
    assert "<script" not in page and markup in html.unescape(page)


def test_a_pdf_is_vector_art_of_a_columns_width_and_repeats():
    runs, _ = load_runs([Path("runs/b")], ["learn/q"])
    files, again = (compose(group_runs(runs), [], ["learn/q"]).files("pdf") for _ in range(2))
    pdfs = {name: content for name, content in files.items() if name.endswith(".pdf")}
    assert len(pdfs) == sum(name.endswith(".png") for name in files) == 3
    assert not any(b"/Type3" in pdf or b"/Subtype /Image" in pdf for pdf in pdfs.values())
    assert b"/MediaBox [ 0 0 234 " in pdfs["scalar-1-learn-q.pdf"]
    assert files == again


def test_a_misspelt_tag_is_refused_with_the_nearest():
    with pytest.raises(UserError, match=r"logged 'lern/Q'\. The nearest tags are learn/q"):
        main(["runs", "--scalar", "lern/Q"])
    assert not Path("report").exists()


def test_values_that_are_missing_or_not_finite_are_noted():
    write_events(Path("runs/a/0"), {300: {"learn/loss": math.inf}}, 201)
    runs, _ = load_runs([Path("runs")], ["learn/loss"])
    document = compose(group_runs(runs), [], ["learn/loss"])
    assert "1 run did not log learn/loss." in document.notes
    assert "1 run logged a NaN or infinite learn/loss, which is not drawn." in document.notes
    assert [row[-1].value for row in document.curves.rows if "learn/loss" in row] == [1]


def agents(*labels):
    found = group_runs(load_runs([Path("runs")])[0], labels)
    return [(agent.label, sum(map(len, agent.runs.values()))) for agent in found]


def test_labels_set_the_order_and_may_divide_an_agent():
    assert agents(("head=scalar", "DQN")) == [("DQN", 2), ("head=categorical", 1)]
    assert agents(("runs/a/1", "new")) == [("new", 1), ("head=categorical", 1), ("head=scalar", 1)]
    write_run(Path("runs/c"), env=ACROBOT)
    assert agents(("runs/a", "DQN"), ("runs/c", "DQN"), ("runs/b", "C51")) == [
        ("DQN", 3),
        ("C51", 1),
    ]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([("head=scaler", "x")], "nor one of: head=categorical; head=scalar"),
        ([("runs", "x")], "'x' would label several agents"),
        ([("runs/a", "head=categorical")], "would label several agents"),
    ],
)
def test_a_label_needs_exactly_one_agent(labels, cause):
    with pytest.raises(UserError, match=cause):
        agents(*labels)
