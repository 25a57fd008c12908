"""A run that starts from another's weights has its policy, whatever the order of their names."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from harness import settings
from scripted import valuing
from test_policy_masks import policy_for, policy_with, random_weights

import dqn
from dqn.api.running.assembly import assembled
from dqn.api.running.init_from import StoredPolicy, weights_for
from dqn.common.errors import UserError
from dqn.data import DataSet
from dqn.envs.actions import Actions
from dqn.envs.fields import fields_of
from dqn.envs.spaces import Spaces
from dqn.runs.folder import RunFolder

ACTIONS = ["call", "discount", "wait"]
SMALL = ("torso.hidden=[8]", "replay.capacity=2000", "learner=deep")


def table(seed, features, segments="abc", actions=ACTIONS):
    rng, rows = np.random.default_rng(seed), 60
    columns = {
        "price": rng.uniform(1, 9 + 5 * seed, rows),
        "stock": rng.uniform(100 * seed, 500, rows),
        "segment": rng.choice(list(segments), rows),
        "plan": rng.choice(["basic", "premium"], rows),
    }
    roles = {"action": rng.choice(actions, rows), "reward": rng.normal(size=rows), "terminated": 1}
    return pd.DataFrame({name: columns[name] for name in features} | roles)


def of_table(frame, **keys):
    return DataSet(frame, **keys).load().spaces


def of_env(observations, frames=1):
    return Spaces(tuple(fields_of(observations)), Actions.of(Discrete(3)), frames)


def before_and_after(old, new, *overrides, old_names=(), new_names=(), **changes):
    """A policy with random weights on the spaces `old`, and the one that starts from it."""
    config = settings(*SMALL, *overrides).changed(**changes)
    weights, with_data = random_weights(config, old), config.changed(data={"actions": [*new_names]})
    moved = weights_for(with_data, new, StoredPolicy(weights, old, list(old_names), 0.99))
    return policy_with(config, old, weights), policy_with(config, new, moved)


def assert_same_values(first, second):
    """To within a hundredth of what tells rows, or actions, apart."""
    gap = min(np.ptp(first, 0).max(), np.ptp(first, 1).max())
    assert gap > 0
    np.testing.assert_allclose(second, first, rtol=0, atol=gap / 100)


@pytest.mark.parametrize(
    "agent",
    [
        (),
        ("scale_inputs=false", "head=quantile", "dueling=none"),
        ("exploration=noisy", "head=categorical", "stream_hidden=4"),
        ("exploration=ensemble",),
    ],
)
def test_columns_categories_and_actions_are_matched_by_name(agent):
    old = table(0, ["price", "segment", "stock", "plan"], segments="bcd")
    new = table(1, ["plan", "stock", "price", "segment"], segments="abce")
    spaces = of_table(old), of_table(new, actions=["wait", "call", "discount"])
    before, after = before_and_after(*spaces, *agent)
    rows = new[new.segment.isin(["b", "c"])].to_dict("records")
    assert_same_values(
        [before.q_values(row)[[2, 0, 1]] for row in rows], [after.q_values(row) for row in rows]
    )


def test_a_table_and_an_env_are_matched_by_name_or_else_in_order():
    frame = table(0, ["stock", "price"])
    rows, logged = frame.to_dict("records"), of_table(frame, actions=ACTIONS[::-1])
    keyed = of_env(Dict(price=Box(0, 20, ()), stock=Box(-np.inf, np.inf, (1,))))
    shown = {
        keyed: lambda row: {"price": row["price"], "stock": [row["stock"]]},
        of_env(Box(0, 999, (2,))): lambda row: [row["stock"], row["price"]],
    }
    for env, show in shown.items():
        offline, online = before_and_after(logged, env, old_names=ACTIONS[::-1])
        assert_same_values(
            *([offline.q_values(r) for r in rows], [online.q_values(show(r)) for r in rows])
        )
        online, offline = before_and_after(env, logged, old_names=ACTIONS, new_names=ACTIONS[::-1])
        assert_same_values(
            [online.q_values(show(r))[::-1] for r in rows], [offline.q_values(r) for r in rows]
        )


def test_the_keys_of_two_envs_are_matched_by_name():
    parts = [("x", Box(0, 1, (2,))), ("label", Discrete(3, start=1)), ("y", Box(-5, 5, (2,)))]
    spaces = of_env(Dict(parts), frames=2), of_env(Dict(parts[::-1]), frames=2)
    policies, space = before_and_after(*spaces, "memory=gru"), Dict(parts, seed=0)
    episode = [space.sample() for _ in range(5)]
    values = [[(p.q_values(obs), p.act(obs))[0] for obs in episode] for p in policies]
    assert_same_values(*values)


class Products(torch.nn.Linear):
    """A torso that treats its inputs by their places."""

    def __init__(self, input_shape):
        super().__init__(input_shape[0], 4)

    def forward(self, inputs):
        return super().forward(inputs) * inputs[:, :1]


def test_what_cannot_be_matched_is_refused():
    frame = table(0, ["price", "stock"])
    old, swapped = of_table(frame), of_table(table(1, ["stock", "price"]))
    for new, message in [
        (of_table(frame.rename(columns={"price": "cost"})), "price, stock, and now .* cost, stock"),
        (of_table(table(0, ["price", "stock"], actions=["call", "go", "wait"])), "call, go, wait"),
        (of_env(Dict(cost=Box(0, 1, ()), stock=Box(0, 1, ()))), "now there are cost, stock"),
        (of_env(Dict(price=Discrete(9), stock=Box(0, 1, ()))), "price held numbers"),
        (of_env(Box(0, 1, (2,))), "data.actions=.*in the env's order"),
    ]:
        with pytest.raises(UserError, match=message):
            before_and_after(old, new)
    torso = {"_target_": f"{__name__}.Products"}
    with pytest.raises(UserError, match=r"cannot be rearranged.*price, stock"):
        before_and_after(old, swapped, torso=torso)
    before, after = before_and_after(old, of_table(table(1, ["price", "stock"])), torso=torso)
    rows = frame.to_dict("records")
    assert_same_values(*([policy.q_values(row) for row in rows] for policy in (before, after)))


def test_a_run_on_a_reordered_table_starts_with_the_same_policy(tmp_path):
    frame = table(0, ["price", "segment", "stock"])
    frame[frame.columns[::-1]].to_csv(tmp_path / "new.csv", index=False)
    keys = f"data.source={tmp_path}/new.csv", "data.actions=[wait,discount,call]"
    config = settings("experiment=offline", "torso.hidden=[8]", *keys)
    old, source = of_table(frame), RunFolder(tmp_path)
    weights = random_weights(config.changed(data=None, losses={}), old)
    source.save_config(config.changed(data=config.data | {"actions": None}).model_dump())
    source.save_policy(weights, old, 0)
    with assembled(config.changed(init_from=str(tmp_path)), fresh=True) as parts:
        new = policy_with(config, parts.loop.envs.spaces, parts.loop.learner.network.weights(0))
    rows, before = frame.to_dict("records"), policy_with(config, old, weights)
    assert_same_values([before.q_values(r)[::-1] for r in rows], [new.q_values(r) for r in rows])


class Shop(gymnasium.Env):
    """Episodes of one step. It notes what it showed and what was done."""

    action_space = Discrete(3)

    def __init__(self, keyed, seen):
        self.keyed, self.seen = keyed, seen
        parts = Dict(price=Box(0, 9, (1,)), stock=Box(0, 500, (1,)))
        self.observation_space = parts if keyed else Box(0, 500, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = self.np_random.uniform(0, [9, 500]).astype(np.float32)
        return {"price": self.row[:1], "stock": self.row[1:]} if self.keyed else self.row, {}

    def step(self, action):
        self.seen.append((*self.row, action))
        return self.reset()[0], 0.0, True, False, {}


@pytest.mark.parametrize("names", [("price", "stock"), ("obs_0", "obs_1")])
def test_a_tables_policy_is_evaluated_by_name(names):
    frame = table(0, ["stock", "price"], actions=[0, 1, 2])
    frame = frame.rename(columns=dict(zip(["price", "stock"], names, strict=True)))
    policy, seen = policy_for(of_table(frame, actions=[2, 0, 1])), []
    # The first action if the first column is high, and else the second.
    agent = valuing(lambda stacks: torch.eye(3)[(stacks[0][:, 0, 0] < 250).long()])
    policy.q_function.values = agent.values
    dqn.evaluate(policy, lambda: Shop(names[0] == "price", seen), 12)
    assert {(stock >= 250, action) for _, stock, action in seen[-12:]} == {(True, 2), (False, 0)}
    with pytest.raises(UserError, match=r"data\.actions=.*in the env's order"):
        dqn.evaluate(policy_for(of_table(table(0, ["stock", "price"]))), lambda: Shop(True, []))
