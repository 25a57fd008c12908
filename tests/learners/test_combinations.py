import re

import pytest
import torch
import yaml
from harness import TINY, loop_of, settings
from parts import CONFIGS, brief, every, every_pair, label, options
from scripted import pictures
from torch.utils._python_dispatch import TorchDispatchMode

from dqn.config.building.instantiate import factory

aten = torch.ops.aten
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


@pytest.mark.slow
@pytest.mark.parametrize("choices", every("head", "target"), ids=label)
def test_every_head_and_rule_updates_with_every_dueling_replay_and_n_step(choices):
    # Each pair takes a third. So it meets every option, and each head and rule every combination.
    third = sum(options(group).index(option) for group, option in choices.items()) % 3
    for others in every("dueling", "replay", "n_step")[third::3]:
        assert_it_learns_something(loop_of(brief(**choices, **others)))


@pytest.mark.slow
@pytest.mark.parametrize("choices", every_pair(*GROUPS), ids=label)
def test_any_two_parts_work_together_on_stacked_masked_images(choices):
    assert_it_learns_something(loop_of(brief(**choices), pictures()))


class WritesInAnyOrder(TorchDispatchMode):
    """Of several writes to one place, a GPU keeps any, so they must all be the same."""

    checked = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        read = {aten.scatter_.src: torch.gather, aten.index_copy_.default: torch.index_select}
        if func in read:
            assert torch.equal(read[func](*args[:3]), args[3]), func
            self.checked += 1
        return result


@pytest.mark.slow
@pytest.mark.parametrize("replay", options("replay"))
@pytest.mark.parametrize(
    "agent",
    [
        "n_step=3",
        "env=frozen_lake target=double",
        "memory=gru sequence_length=2 burn_in=1 n_step=1",
    ],
)
def test_no_result_depends_on_the_order_of_writes(agent, replay):
    loop = loop_of(settings(*TINY, *agent.split(), f"replay={replay}", "total_steps=100"))
    with WritesInAnyOrder() as writes:
        loop.run()
    assert writes.checked
    assert loop.learner.updates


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
    assert {key for key in keys - {"format_version", "to_survey"} if f"`{key}" not in docs} == set()
