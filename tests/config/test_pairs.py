"""One check refuses the pairs with no meaning, and the manual's table follows from it."""

import re
from collections.abc import Mapping
from pathlib import Path

import pytest
from harness import loop_of, settings

import dqn
from dqn.acting import Need
from dqn.config import combinations
from dqn.exploration import EpsilonGreedy
from dqn.targets import Online

PAGE = Path(__file__).parents[2] / "docs" / "combinations.md"


def test_the_page_is_current():
    mend = "run: python -m dqn.config.combinations > docs/combinations.md"
    assert PAGE.read_text(encoding="utf-8") == combinations.page(), mend


@pytest.mark.parametrize(
    ("overrides", "one", "other"),
    [
        ("learner=tabular memory=gru", "memory", "learner=tabular"),
        ("learner=tabular hindsight=future", "hindsight", "learner=tabular"),
        ("learner=tabular exploration=noisy", "exploration=noisy", "learner=tabular"),
        ("learner=pqn exploration=ensemble", "exploration=ensemble", "learner=pqn"),
        ("learner=pqn target=munchausen", "target=munchausen", "learner=pqn"),
        ("env=two_player env.id=small_games:Nim hindsight=future", "hindsight", "env=two_player"),
    ],
)
def test_a_pair_of_the_page_is_refused_with_the_pages_reason(overrides, one, other):
    with pytest.raises(dqn.UserError, match=f"^{one} cannot go with {other}: ") as refusal:
        loop_of(settings(*overrides.split()))
    reason = re.escape(str(refusal.value).partition(": ")[2].removesuffix("."))
    assert re.search(rf"`{one}`.* \| .*`{other}`.* \| {reason} \|", combinations.page())


class Curious(EpsilonGreedy):
    needs: Mapping[Need, str] = {Need.REPLAY: "it counts in the replay"}


def test_a_part_of_ones_own_is_held_to_what_it_declares(tmp_path):
    with pytest.raises(dqn.UserError, match="cannot go with learner=pqn: it counts in the replay"):
        dqn.train("CartPole-v1", learner="pqn", exploration=Curious, run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def lagging():
    rule = Online()
    rule.uses_target_network = True
    return rule


def test_so_is_one_that_a_function_makes(tmp_path):
    with pytest.raises(dqn.UserError, match="no target network"):
        dqn.train("CartPole-v1", learner="pqn", target=lagging, run_dir=tmp_path / "run")
