from synthetic_runs import write_run

from dqn.cli.report import main


def report(tmp_path, episodes):
    for seed, (first, final) in enumerate(episodes):
        file = write_run(tmp_path / "runs" / str(seed), 10.0, seed=seed) / "evaluations.csv"
        header, *_ = file.read_text().splitlines()
        file.write_text(f"{header}\n100,2.0,5,0,{first},0\n200,4.0,10,0,{final},0\n")
    main([str(tmp_path / "runs"), "--out", str(tmp_path / "out")])
    return (tmp_path / "out" / "report.md").read_text()


def test_points_that_rest_on_one_or_two_episodes_are_counted(tmp_path):
    text = report(tmp_path, [(1, 3), (2, 2), (3, 100)])
    assert "Only 1 or 2 episodes are behind 3 of the 6 evaluation points" in text
    assert "among them 1 final score." in text
