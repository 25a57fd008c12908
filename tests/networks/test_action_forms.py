"""Factored, continuous, candidate and team actions, against exact values and with other parts."""

import action_envs
import numpy as np
import onnxruntime
import pytest
import torch
from action_envs import Aim, Crew, Crowd, Dials, Guessers, MaskedDials, Mixed, Offers
from gymnasium import spaces

import dqn
from dqn.api.policies.exported import NO_ACTION
from dqn.common.errors import UserError
from dqn.envs.actions import Actions
from dqn.networks.forms.factored import Factored
from dqn.networks.recurrent.memory import Context

GAMMA = 0.5


def trained(env, folder, steps, *overrides, **settings):
    keys = ["eval.every=0", "eval.final_episodes=2", "torso.hidden=[64,64]", *overrides]
    settings = {"gamma": GAMMA, "num_envs": 8, "steps_per_update": 8, "batch_size": 64} | settings
    settings["cpu_graphs"] = steps > 1000  # They cost more than they save in a short run.
    return dqn.train(env, total_steps=steps, run_dir=folder / "run", overrides=keys, **settings)


EXPLORING = "exploration=epsilon_greedy", "exploration.epsilon.end=0.5"


def test_factored_values_are_exact_where_the_dimensions_add_up(tmp_path):
    policy = trained(Dials, tmp_path, 8000, *EXPLORING).policy
    for time, best in enumerate(Dials.BEST):
        assert policy.act(time).tolist() == best.tolist()
        options = np.arange(10) + Dials.action_space.start[:, None]
        exact = 1 + GAMMA * (1 - time) - np.abs(options - best[:, None]) / 10
        exact[3:, 3:] = -np.inf
        np.testing.assert_allclose(policy.q_values(time), exact, atol=0.03)


def test_a_continuous_action_reaches_the_ends_and_a_value_between(tmp_path):
    # A damped curve takes longer to bend than 600 updates at the usual rate.
    policy = trained(Aim, tmp_path, 5000, *EXPLORING, lr=0.005).policy
    actions = policy.act_batch([0, 1])
    assert (actions[0, 0], actions[1, 1]) == (-1, 20)
    assert (np.abs(actions - Aim.BEST) <= np.array([2, 10]) / 64).all()


@pytest.mark.parametrize(
    ("dimensions", "curve"),
    [
        (1, lambda x: 3 + x + x**2),
        # x² is (1 + T₂) / 2, where T₂ = 2x² − 1 has the second degree.
        (2, lambda x: 3.5 + 2 / 3 * x + 4 / 9 * (x**2 - 0.5)),
    ],
)
def test_a_curve_is_damped_by_degree_only_among_several(dimensions, curve):
    form = Factored(Actions.of(spaces.Box(-1, 1, (dimensions,))))
    knots = torch.tensor([-1, -(0.5**0.5), 0, 0.5**0.5, 1]).repeat(dimensions)
    values = form((3 + knots + knots**2).view(1, -1, 1), None, None)
    expected = curve(torch.linspace(-1, 1, 65)).expand(dimensions, -1)
    torch.testing.assert_close(values[0, :, :, 0], expected)


def test_candidates_values_are_exact_in_any_order_and_more_rows_than_it_has_seen(tmp_path):
    policy, rng = trained(Offers, tmp_path, 6000, *EXPLORING).policy, np.random.default_rng(0)
    rows = Offers.drawn(rng, 5)
    q = policy.q_values({"candidates": rows, "time": 0})
    np.testing.assert_allclose(q, [Offers.worth(row) for row in rows], atol=0.06)
    reversed_q = policy.q_values({"candidates": rows[::-1], "time": 0})
    np.testing.assert_allclose(reversed_q[::-1], q, atol=1e-5)
    many = Offers.drawn(rng, 300)
    assert Offers.worth(many[policy.act({"candidates": many, "time": 0})]) > 1.9
    batch = [{"candidates": each, "time": 0} for each in (rows, many)]
    assert policy.act_batch(batch).tolist() == [policy.act(each) for each in batch]
    assert policy.act(batch[0], np.arange(5) == q.argmin()) == q.argmin()
    policy.act({"candidates": rows[:1] * 4096, "time": 0})
    for refused, message in ((rows[:1] * 4097, "the limit is 4,096"), ((), "no candidate")):
        with pytest.raises(UserError, match=message):
            policy.act({"candidates": refused, "time": 0})


@pytest.mark.slow
def test_a_set_is_pooled(tmp_path):
    run = trained(Crowd, tmp_path, 3000, "env.max_rows=4")
    assert dqn.evaluate(run.policy, Crowd, 50).mean() > 1.85


@pytest.mark.slow
@pytest.mark.parametrize("shared", ["false", "true"])
def test_a_team_learns_and_its_policy_serves_a_larger_one(tmp_path, shared):
    policy = trained(Guessers, tmp_path, 2500, f"+env.kwargs.shared={shared}").policy
    seen = {f"guesser_{at}": 1 + at % 3 for at in range(7)}
    assert policy.act(seen) == seen
    assert dqn.evaluate(policy, Guessers(7), 2) == pytest.approx([19 / 7] * 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "parts"),
    [
        (MaskedDials, "head=categorical replay=prioritized returns=retrace target=expected_sarsa"),
        (Aim, "head=implicit memory=gru target=munchausen"),
        (Mixed, "exploration=ensemble exploration.members=2"),
        (action_envs.PaddedOffers, "head=quantile memory=gru exploration=noisy"),
        (Crew, "head=implicit memory=gru"),
        (Guessers, "learner=pqn env.frame_stack=2"),
    ],
)
def test_each_form_works_with_graphs_seeds_and_resume(env, parts, capsys):
    dqn.check(env, overrides=[*parts.split(), "torso.hidden=[8]"])
    assert not capsys.readouterr().out  # It says so if it has left anything untried.


def test_a_team_s_memory_in_replay_is_what_it_was_in_play(tmp_path):
    policy = trained(Crew, tmp_path, 16, memory="gru").policy
    function, spaces, steps = policy.q_function, policy.spaces, 6
    rng = torch.Generator().manual_seed(0)
    frames = [torch.randint(1, 4, (2, steps, *f.shape), generator=rng) for f in spaces.fields]
    there = torch.rand(2, steps, 4, 1, generator=rng) > 0.3
    frames[0] = torch.eye(2)[[0, 1, 1, 1]] * there
    actions = torch.randint(3, (2, steps, 12), generator=rng)
    rewards, first = torch.rand(2, steps, generator=rng), torch.arange(steps).expand(2, -1) == 3
    state = start = function.start(spaces, 2, torch.device("cpu"), training=False)
    played = []
    for t in range(steps):
        stacks = tuple(x[:, t : t + 1] for x in frames)
        values, state = function.see(state, stacks, rewards[:, t], first[:, t])
        state = function.taking(state, actions[:, t])
        played.append(values.outputs)
    network = function.network.network
    inputs = function.encoder(tuple(x.flatten(0, 1).unsqueeze(1) for x in frames))
    scaled, features = network.unroll(
        inputs, Context(start.memory, rewards, ~first, first, actions, rewards * 0 + 1)
    )
    replayed = network.through_head(features, scaled)
    torch.testing.assert_close(replayed, torch.stack(played, 1).flatten(0, 1))


@pytest.mark.slow
@pytest.mark.parametrize("parts", [["memory=gru"], ["env.frame_stack=2"]], ids=str)
def test_a_team_s_policy_plays_as_its_evaluation_does(tmp_path, parts):
    policy, env = trained(Crew, tmp_path, 150, *parts).policy, Crew()

    def play(observations, action_mask):
        if play.steps % 3 == 0:
            policy.reset()
        play.steps += 1
        masks = {agent: mask for agent, mask in action_mask.items() if agent != "pilot"}
        actions = policy.act(observations, masks, reward=play.reward)
        env.seen = observations
        play.reward = sum(env.reward(*each) for each in actions.items()) / 4
        return actions

    play.steps, play.reward = 0, None
    assert dqn.evaluate(play, Crew, 4) == pytest.approx(dqn.evaluate(policy, Crew, 4))


def test_weights_for_a_continuous_action_do_not_start_a_discrete_one(tmp_path):
    class OneDial(Aim):
        action_space = spaces.Box(0, 1, (1,))

        def reward(self, action):
            return 0

    class FiveWays(OneDial):
        action_space = spaces.Discrete(5)  # as many outputs as a range has knots

    start = trained(OneDial, tmp_path, 16)
    with pytest.raises(UserError, match="another kind of action"):
        dqn.train(FiveWays, init_from=start, run_dir=tmp_path / "next")


def answers(policy, folder, **inputs):
    session = onnxruntime.InferenceSession(dqn.export(policy, folder / "model.onnx"))
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


@pytest.mark.slow
def test_an_exported_mixed_action_is_the_policy_s(tmp_path):
    policy = trained(Mixed, tmp_path, 200).policy
    masks = np.array([[1, 1, 0, 1, 1, 0, 1], [1, 1, 1, 1, 0, 1, 1], [0, 0, 0, 1, 1, 1, 1]], bool)
    given = answers(policy, tmp_path, observation=np.arange(3) % 2, action_mask=masks)
    actions = policy.act_batch([0, 1], masks[:2])
    assert given["action.gear"].tolist() == [*actions["gear"], NO_ACTION]
    for at in (0, 1):
        np.testing.assert_array_equal(given[f"action.pedals.{at}"][:2], actions["pedals"][at])
    np.testing.assert_allclose(given["q_values"][1], policy.q_values(1), atol=1e-4)


@pytest.mark.slow
def test_exported_candidates_take_any_number_of_rows(tmp_path):
    policy = trained(action_envs.Queue, tmp_path, 200).policy
    rows = np.random.default_rng(0).random((4, 40, 2), np.float32)
    rows[1, 3:] = rows[2] = rows[3, 0, 0] = np.nan
    expected = [policy.act(rows[0]), policy.act(rows[1, :3]), NO_ACTION, NO_ACTION]
    assert answers(policy, tmp_path, observation=rows)["action"].tolist() == expected


@pytest.mark.slow
@pytest.mark.parametrize("count", [0, 1, 5])
def test_an_exported_set_may_be_empty(count, tmp_path):
    policy, rows = trained(action_envs.Crowd, tmp_path, 200).policy, np.ones((count, 1), np.float32)
    given = answers(policy, tmp_path, observation=rows[None])
    np.testing.assert_allclose(given["q_values"][0], policy.q_values(rows), atol=1e-4)


@pytest.mark.slow
def test_an_exported_team_takes_a_batch_of_each_kind(tmp_path):
    policy, masks = trained(Crew, tmp_path, 200).policy, np.array([[1, 0, 0], [0, 1, 1]], bool)
    inputs = {"pilot.observation": np.array([2]), "guesser.observation": np.array([1, 3])}
    given = answers(policy, tmp_path, **inputs, **{"guesser.action_mask": masks})
    names = "guesser_0", "guesser_1"
    actions = policy.act(
        {"pilot": 2, names[0]: 1, names[1]: 3}, dict(zip(names, masks, strict=True))
    )
    np.testing.assert_array_equal(given["pilot.action"][0], actions["pilot"])
    assert given["guesser.action"].tolist() == [actions[name] for name in names]


@pytest.mark.slow
@pytest.mark.parametrize("env", [Mixed, Offers, Crew])
def test_each_form_is_filmed_and_resumes_from_its_folder(tmp_path, env):
    whole = trained(env, tmp_path, 160, "eval.clip_steps=3", lr_schedule=1.0)
    assert dqn.resume(whole.path, total_steps=200).episodes["step"].max() > 180
