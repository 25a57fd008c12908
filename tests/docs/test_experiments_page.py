import importlib.util
from pathlib import Path

from PIL import Image
from small_mdps import EXAMPLES

ROOT = Path(__file__).parents[2]
spec = importlib.util.spec_from_file_location("experiments", ROOT / "scripts" / "experiments.py")
experiments = importlib.util.module_from_spec(spec)
spec.loader.exec_module(experiments)


def test_each_experiment_on_the_page_has_ten_seeds_a_plot_and_its_files():
    sections = list(experiments.SECTION.finditer((ROOT / experiments.PAGE).read_text("utf-8")))
    assert [section["name"] for section in sections] == list(experiments.LAYOUTS)
    for section in sections:
        assert (ROOT / "docs" / "images" / f"{section['name']}.png").exists()
        for overrides, _ in experiments.jobs(section["commands"]):
            given = dict(override.split("=") for override in overrides)
            assert given["seeds"] == "10"
            assert (ROOT / given.get("env.file", ".")).exists()


def test_the_script_runs_a_pages_command_and_renews_only_its_results(tmp_path):
    head = (
        f"Before.\n\n```\ndqn train -m env=mdp env.file={EXAMPLES}/chain.yaml lr=0 seeds=2 \\\n"
        "  network.initial=1,3 total_steps=10 eval.every=0\n```\n\n![](images/priorities.png)\n\n"
    )
    (tmp_path / "images").mkdir()
    (page := tmp_path / "page.md").write_text(f"{head}| old |\n\nAfter.\n")
    experiments.redraw(page, "priorities", tmp_path)
    q_star = [0.9**k for k in range(8)] + [0] * 8
    error = f"{(sum((3 - q) ** 2 for q in q_star) / 16) ** 0.5:.3g}"
    text = page.read_text()
    assert text.startswith(head) and "old" not in text.removeprefix(head)
    assert text.endswith(f"| `network.initial=3` | {error} [{error}, {error}] |\n\nAfter.\n")
    assert Image.open(tmp_path / "images" / "priorities.png").width == 600
