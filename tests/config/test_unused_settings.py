"""What the learner would not use is refused, wherever it was set. Mere defaults are not."""

import pytest

from dqn.common.errors import UserError
from dqn.config.composing.compose import compose


@pytest.fixture
def composed(tmp_path):
    def with_files(*overrides, **files):
        for name, text in files.items():
            file = tmp_path / f"{name.replace('__', '/')}.yaml"
            file.parent.mkdir(exist_ok=True)
            file.write_text(f"# @package _global_\n{text}\n")
        return compose(*overrides, folders=[tmp_path])

    return with_files


@pytest.mark.parametrize(
    ("learner", "text", "key"),
    [
        ("pqn", "defaults: [override /replay: uniform]", "replay"),
        ("pqn", "target_sync: {period: 10}", "target_sync"),
        ("pqn", "cut_returns: true", "cut_returns"),
        ("tabular", "dueling: mean", "dueling"),
        ("tabular", "bound_targets: true", "bound_targets"),
        ("tabular", "torso: {hidden: [8]}", "torso"),
    ],
)
def test_an_experiment_file_is_held_to_the_rule_of_the_command_line(composed, learner, text, key):
    message = f"learner={learner} has no use for {key}, which experiment/mine.yaml sets"
    with pytest.raises(UserError, match=message):
        composed("experiment=mine", f"learner={learner}", experiment__mine=text)


def test_so_are_inherited_files_files_of_other_groups_and_shipped_experiments(composed):
    files = {"experiment__mine": "defaults: [base]", "experiment__base": "max_grad_norm: 1"}
    with pytest.raises(UserError, match=r"experiment/base.yaml sets. Set max_grad_norm=null"):
        composed("experiment=mine", "env=taxi", **files)
    with pytest.raises(UserError, match=r"replay, which env/mine.yaml sets"):
        composed("env=mine", "learner=pqn", env__mine="defaults: [acrobot]\nreplay: {capacity: 9}")
    with pytest.raises(UserError, match=r"experiment/atari_cpu.yaml sets. Set replay=none"):
        composed("experiment=atari_cpu", "learner=pqn", "target=online")
    with pytest.raises(UserError, match="burn_in is for an agent with a memory"):
        composed("experiment=mine", experiment__mine="burn_in: 2")


def test_what_is_turned_off_or_only_a_default_is_accepted(composed):
    text = (
        "defaults: [dqn, override /hindsight: future, override /memory: gru]\n"
        "burn_in: 2\npreset: {capacity: 9}"
    )
    off = ("hindsight=none", "memory=none", "replay=none", "target=online")
    made = composed("experiment=mine", "learner=pqn", *off, experiment__mine=text)
    assert not {"replay", "target_sync"} & set(made.choices)
    assert composed("experiment=dqn", "learner=pqn", "target=online").choices["learner"] == "pqn"
