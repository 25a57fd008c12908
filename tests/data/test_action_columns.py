"""Logs with factored, continuous and mixed actions: read, written, learnt from and judged."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from action_envs import Aim, Crowd, Dials, Guessers, MaskedDials, Mixed, Offers, TwoSteps
from gymnasium import spaces as gym
from harness import log_of
from logged_tasks import spaces_of

import dqn
from dqn import UserError
from dqn.data import DataSet, LoggedEpisode, write
from dqn.envs import Envs, GymEnv
from dqn.envs.dimensions import dimensions_of

GAMMA = 0.5
BRIEF = ("eval.every=0", "eval.final_episodes=2")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def trained(data, steps, *overrides, env=None, name="run", **settings):
    small = ("torso.hidden=[32,32]", "target_sync.period=16", "lr=0.01", *(BRIEF if env else ()))
    settings = {"experiment": "offline", "batch_size": 64, "steps_per_update": 4} | settings
    overrides = [*small, *overrides]
    return dqn.train(
        env,
        data=data,
        total_steps=steps,
        gamma=GAMMA,
        run_dir=name,
        overrides=overrides,
        **settings,
    )


def table(actions, rewards):
    """Of episodes of `TwoSteps`, from `actions` [N, D]."""
    time = np.arange(len(actions)) % 2
    columns = {f"action_{at}": column for at, column in enumerate(actions.T)}
    return pd.DataFrame({"obs": time, **columns, "reward": rewards, "terminated": time})


def dials(rows, seed=0, good=0.5):
    """Each dial is at its best with the chance `good`, and else anywhere. Rewards are noisy."""
    rng, space = np.random.default_rng(seed), Dials.action_space
    best = Dials.BEST[np.arange(rows) % 2]
    actions = np.where(
        rng.random(best.shape) < good, best, rng.integers(space.nvec, size=best.shape) + space.start
    )
    return table(actions, 1 - np.abs(actions - best).sum(1) / 10 + rng.normal(0, 0.1, rows))


def aims(rows, centre=None):
    rng, space = np.random.default_rng(0), Aim.action_space
    actions = rng.uniform(space.low, space.high, (rows, 2))
    if centre is not None:
        actions = (centre + rng.normal(size=(rows, 2)) * [0.2, 1]).clip(space.low, space.high)
    env, rewards = Aim(), []
    for row, action in enumerate(np.float32(actions)):
        env.time = row % 2
        rewards.append(env.reward(action))
    return table(actions, rewards)


def shop(rows=400):
    """A call pays, unless it is forbidden, and the best price is 12."""
    rng = np.random.default_rng(0)
    may_call, price = rng.random(rows) < 0.7, rng.uniform(10, 20, rows)
    contact = np.where(may_call & (rng.random(rows) < 0.5), "call", "wait")
    masks = {"action_mask_contact_wait": True, "action_mask_contact_call": may_call}
    reward = (contact == "call") - ((price - 12) / 4) ** 2
    columns = {"visits": rng.random(rows), "contact": contact, "price": price, "reward": reward}
    frame = pd.DataFrame(columns | masks | {"terminated": True})
    return {"source": frame, "columns": {"action": ["contact", "price"]}}


class Switches(TwoSteps):
    action_space = gym.Dict(fan=gym.Discrete(2), heat=gym.Discrete(3, start=1))

    def reward(self, action):
        return action["heat"]


class Narrow(TwoSteps):
    """Its steps carry masks, although the env gives none."""

    action_space = gym.Tuple((gym.Discrete(2), gym.Box(0, 1, ())))

    def reward(self, action):
        return action[1]


@pytest.mark.slow
@pytest.mark.parametrize("out", ["log.csv", "log.parquet", "tests/log-v0"])
@pytest.mark.parametrize("env", [MaskedDials, Aim, Mixed, Switches, Narrow])
def test_episodes_come_back_without_loss(env, out):
    spaces, rng, episodes = Envs(GymEnv(env), 1, [0]).spaces, np.random.default_rng(0), []
    actions = spaces.actions
    for _ in range(40):
        draws = rng.random((3, *actions.options)) * actions.existing
        masks = actions.all_legal(3)
        if spaces.masked:
            masks[:2] &= ~actions.maskable | (draws[:2] > draws[:2].max(-1, keepdims=True) / 2)
        episodes.append(
            LoggedEpisode([np.arange(3) % 2], draws[:2].argmax(-1), [0, 1], True, masks)
        )
    write(out, spaces, episodes)
    expected, own = log_of(spaces, episodes), DataSet(out).load()
    assert DataSet(out).load(spaces).fingerprint == expected.fingerprint
    if actions.index_shape:  # With no env, a CSV's ranges are its own, so its levels differ.
        pairs = zip(dimensions_of(actions), dimensions_of(own.spaces.actions), strict=True)
        for at, (real, read) in enumerate(pairs):
            assert (real.name, real.ordered) == (read.name, read.ordered)
            np.testing.assert_allclose(
                np.take(read.options, own.action[:, at]),
                np.take(real.options, expected.action[:, at]),
                atol=np.ptp(real.options) / 128,
            )
        np.testing.assert_array_equal(own.mask, expected.mask)


@pytest.mark.parametrize(("values", "continuous"), [(100, False), (101, True)])
def test_one_column_is_continuous_only_if_it_has_too_many_values_for_a_list(values, continuous):
    amounts = np.arange(200) % values / 8
    frame = {"x": np.arange(200) % 7, "action": amounts, "reward": np.arange(200) % 3}
    log = DataSet(frame | {"terminated": [True] * 200}).load()
    assert log.spaces.actions.ordered == (continuous,)
    found = log.spaces.actions.decode_batch(log.action[log.first])
    np.testing.assert_allclose(found, amounts, atol=continuous * amounts.max() / 128 + 1e-9)


def test_columns_fill_an_envs_keys_by_name():
    frame = {"obs": [0], "heat": [3], "fan": [0], "reward": [0], "terminated": [1]}
    spaces = spaces_of(Switches())
    log = DataSet(frame, columns={"action": ["heat", "fan"]}).load(spaces)
    assert spaces.actions.decode(log.action[0]) == {"fan": 0, "heat": 3}
    with pytest.raises(UserError, match="a column for each"):
        DataSet(frame, columns={"action": ["heat"]}, ignore="fan").load(spaces)


def test_an_action_outside_the_envs_range_or_its_mask_is_refused():
    with pytest.raises(
        UserError, match=r"row 1 .*'action_1'.*outside the range of 1 from 10 to 20"
    ):
        DataSet(table(np.array([[0, 10], [0, 20.5]]), 0)).load(spaces_of(Aim()))
    (data := shop())["source"]["action_mask_contact_call"] = False
    with pytest.raises(UserError, match="mask forbids"):
        DataSet(**data).load()


@pytest.mark.slow
def test_a_policy_and_its_export_answer_as_the_columns_do():
    run = trained(shop(), 600)
    row = {"visits": 0.5, "action_mask_contact_wait": 1, "action_mask_contact_call": 1}
    answer = json.loads(json.dumps(run.policy.act(row)))  # plain text and numbers
    assert answer == {"contact": "call", "price": pytest.approx(12, abs=0.8)}
    assert run.policy.act(row | {"action_mask_contact_call": 0})["contact"] == "wait"
    assert run.policy.act_batch(pd.DataFrame([row] * 2))["contact"].tolist() == ["call"] * 2
    assert run.policy.q_values(row).max() == pytest.approx(1, abs=0.15)
    assert run.summary["estimate"] is None and "continuous" in run.summary["no_estimate"]
    with pytest.raises(UserError, match="no estimate: this policy has continuous"):
        dqn.estimate(run, shop())
    model = onnxruntime.InferenceSession(dqn.export(run, "shop.onnx"))
    _, contact, price = model.run(
        None, {"observation": np.float32([[0.5]]), "action_mask": np.ones((1, 2), bool)}
    )
    options = json.loads(model.get_modelmeta().custom_metadata_map["dqn.encoding"])["actions"]
    assert options["contact"][contact[0]] == "call" and price[0] == pytest.approx(answer["price"])

    more = trained(shop(300), 4, "lr=1e-9", name="more", init_from=run.path)
    assert more.policy.act(row) == answer | {"price": pytest.approx(answer["price"], abs=0.2)}
    (wider := shop())["source"]["price"] *= 2
    with pytest.raises(UserError, match=r"price from 10\S* to 19.*price from 20"):
        trained(wider, 4, name="wider", init_from=run.path)


def test_the_policy_is_the_best_and_the_interval_holds_its_value():
    run = trained(dials(3000), 1000)
    assert run.policy.act_batch([[0], [1]]).tolist() == Dials.BEST.tolist()
    found = run.summary["estimate"]
    assert found["low"] < 1 + GAMMA < found["high"] < found["low"] + 0.3
    assert run.policy.q_values([0]).max() == pytest.approx(1 + GAMMA, abs=0.1)
    with pytest.raises(UserError, match="no estimate: only 0 of the 400 steps"):
        dqn.estimate(run, dials(400, seed=1, good=0))


@pytest.mark.slow
@pytest.mark.parametrize("offline", ["cql", "bcq"])
def test_a_continuous_policy_betters_a_random_log(offline):
    run = trained(aims(1000), 1000, f"offline={offline}", "holdout.choose=0", env=Aim)
    assert (np.abs(run.policy.act_batch([0, 1]) - Aim.BEST) <= [0.2, 1]).all()


def test_a_tables_policy_plays_an_env_only_if_their_ranges_agree():
    policy = trained(aims(1000), 4).policy
    played, called = (dqn.evaluate(x, Aim(), episodes=1) for x in (policy, policy.act))
    assert played == pytest.approx(called, abs=0.05)
    narrow = trained(aims(100, centre=[0, 15]), 4, name="narrow").policy
    with pytest.raises(UserError, match="now they are 0 from -1 to 1, 1 from 10 to 20"):
        dqn.evaluate(narrow, Aim(), episodes=1)


def test_cloning_takes_each_dimensions_commonest_option():
    frame = dials(600).assign(reward=lambda frame: -frame["reward"])
    frame["action_3"] = np.random.default_rng(0).choice(3, 600, p=[0.6, 0.3, 0.1])
    policy = trained(frame, 300, "offline=cloning", "holdout.choose=0", env=Dials).policy
    assert policy.act(0).tolist() == [10, 0, 4, 0, 1]


def test_demonstrations_teach_a_continuous_action_by_the_margin_alone():
    noise = np.random.default_rng(1).normal(size=200)
    data = aims(200, centre=[0.4, 13]).assign(reward=noise, terminated=1)
    run = trained(
        data, 600, "demonstrations.pretrain_steps=590", env=Aim, experiment="demonstrations"
    )
    assert (np.abs(run.policy.act(0) - [0.4, 13]) <= [0.2, 1]).all()


def test_a_recorded_run_is_read_back_with_no_keys():
    run = dqn.train(Mixed, total_steps=64, run_dir="played", overrides=BRIEF, cpu_graphs=False)
    frame = pd.read_csv(dqn.record(run, "play.csv", 30, epsilon=1))
    earned = frame["action_gear"] + frame["action_pedals_0_0"] - frame["action_pedals_1_1"]
    np.testing.assert_allclose(frame["reward"], earned, atol=1e-6)
    log = DataSet("play.csv").load()
    assert log.mask[log.first, 0, :3].tolist() == [[True, True, False]] * 30


@pytest.mark.parametrize(
    ("env", "name"), [(Offers, "candidates"), (Crowd, "sets"), (Guessers, "env=team")]
)
def test_what_no_log_can_hold_is_refused_before_any_work(env, name, tmp_path):
    with pytest.raises(UserError, match=f"^experiment=offline cannot go with {name}: a log"):
        trained(dials(10), 4, env=env)
    with pytest.raises(UserError, match=f"^learner=tabular cannot go with {name}: a table"):
        dqn.train(env, learner="tabular", run_dir="run")
    assert not list(tmp_path.iterdir())
    run = dqn.train(env, total_steps=16, run_dir="run", overrides=BRIEF, cpu_graphs=False)
    with pytest.raises(UserError, match=f"^dqn record cannot go with {name}: a log"):
        dqn.record(run, "play.csv")
    with pytest.raises(UserError, match=f"^dqn estimate cannot go with {name}: a log"):
        dqn.estimate(run, dials(10))
