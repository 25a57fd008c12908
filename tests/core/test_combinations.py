import re

import pytest
import torch
import yaml
from harness import TINY, loop_of, settings
from parts import CONFIGS, brief, every, every_pair, label, options
from scripted import pictures

from dqn.config.instantiate import factory

GROUPS = (
    *("torso", "head", "dueling", "target", "target_sync", "replay", "n_step"),
    *("exploration", "optimizer", "augmentation", "seeds"),
)


def assert_it_learns_something(loop):
    before = [weight.clone() for weight in loop.learner.network.parameters()]
    loop.run()
    assert loop.learner.updates > 0
    after = list(loop.learner.network.parameters())
    assert all(weight.isfinite().all() for weight in after)
    assert not all(map(torch.equal, before, after))


@pytest.mark.parametrize("choices", every("head", "target"), ids=label)
def test_every_head_and_rule_updates_with_every_dueling_replay_and_n_step(choices):
    for others in every("dueling", "replay", "n_step"):
        assert_it_learns_something(loop_of(brief(**choices, **others)))


@pytest.mark.parametrize("choices", every_pair(*GROUPS), ids=label)
def test_any_two_parts_work_together_on_stacked_masked_images(choices):
    assert_it_learns_something(loop_of(brief(**choices), pictures()))


@pytest.mark.parametrize("experiment", options("experiment"))
def test_every_experiment_names_real_classes_and_arguments(experiment):
    needs = {
        "offline": ["data.source=log.csv"],
        "demonstrations": ["data.source=log.csv", "env=acrobot"],
    }
    config = settings(f"experiment={experiment}", *needs.get(experiment, ()))
    nodes = {key: node for key, node in config if isinstance(node, dict) and "_target_" in node}
    assert {"env", "learner", "head"} <= set(nodes)
    assert all(callable(factory(node, key)) for key, node in nodes.items())


@pytest.mark.parametrize("env", ["acrobot", "mountain_car", "lunar_lander"])
def test_the_classic_envs_train(env):
    assert_it_learns_something(loop_of(settings(*TINY, f"env={env}", "n_step=1")))


def test_every_preset_key_is_read_by_some_part():
    texts = [file.read_text(encoding="utf-8") for file in CONFIGS.rglob("*.yaml")]
    read = {key for text in texts for key in re.findall(r"preset\.(\w+)", text)}
    written = {key for text in texts for key in (yaml.safe_load(text) or {}).get("preset", {})}
    assert written
    assert written <= read


def test_every_key_of_every_part_is_in_the_docs():
    docs = "".join(page.read_text(encoding="utf-8") for page in CONFIGS.parent.glob("docs/*.md"))
    config = settings().model_dump()
    keys = {key for key, value in config.items() if not isinstance(value, dict)}
    keys |= {f"eval.{key}" for key in config["eval"]}
    for file in CONFIGS.glob("*/*.yaml"):
        content, group = yaml.safe_load(file.read_text(encoding="utf-8")) or {}, file.parent.name
        node = content.get(group, content) or {}
        if group in config and "_target_" in node:
            keys |= {f"{group}.{key}" for key in node if key not in ("_target_", "defaults")}
    assert len(keys) > 50
    assert {key for key in keys - {"format_version"} if f"`{key}" not in docs} == set()
