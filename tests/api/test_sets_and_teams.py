"""Sets, candidates and teams, as a user meets them around training."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from action_envs import Aim, Crew, Crowd, Guessers, Offers, PaddedOffers, TupleGuessers
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from harness import TINY, settings

import dqn
from dqn.augmentation import RandomShift
from dqn.cli import resume
from dqn.common.errors import UserError
from dqn.envs import Spaces, TeamEnv
from dqn.envs.spec import as_spec
from dqn.replay.storage.compressed import picture_bytes
from dqn.runs.incidental import was_begun_with
from dqn.video.camera import _dimensions


def trained(env, folder, *overrides, steps=80, **keys):
    keys |= {"total_steps": steps, "run_dir": folder, "cpu_graphs": False}
    return dqn.train(env, overrides=[*TINY[1:], *overrides], **keys)


def spaces_of(env):
    backend = as_spec(env).make(1)
    backend.close()
    return backend.spaces


class RareCrowd(Crowd):
    """A rare observation has nine rows, which the trial does not meet."""

    def look(self):
        count = 9 if self.np_random.random() > 0.997 else 2
        self.rows = np.float32(self.np_random.random((count, 1)))
        return self.rows, {}


class RareOffers(Offers):
    def look(self):
        self.rows = self.drawn(self.np_random, 9 if self.np_random.random() > 0.997 else 2)
        return {"candidates": self.rows, "time": self.time % 2}, {}


@pytest.mark.slow
@pytest.mark.parametrize("env", [RareCrowd, RareOffers])
def test_a_run_that_outgrows_its_room_goes_on_with_more(env, tmp_path, capsys):
    with pytest.raises(UserError, match=r"room for \d\..*`dqn resume RUN env.max_rows=18`"):
        trained(env, tmp_path, "env.max_rows=3", steps=600)
    before = dqn.Run(tmp_path)
    assert before.summary["updates"] and not before.summary["finished"]
    if env is RareCrowd:
        with pytest.raises(UserError, match=r"room for 3 rows, so env\.max_rows cannot be less"):
            dqn.resume(tmp_path, env={"max_rows": 2})
    resume.main([str(tmp_path), "env.max_rows=18"])
    after = dqn.Run(tmp_path)
    assert after.summary["finished"] and "truncated" not in capsys.readouterr().out
    assert len(after.episodes["step"]) == after.summary["env_steps"] // 2


def test_values_that_are_stored_for_each_candidate_get_more_room_too(tmp_path):
    keys = {"num_envs": 4, "eval": {"episodes": 2, "every": 0}}
    keys["overrides"] = ["learner=pqn", "learner.rollout_steps=16"]
    run = dqn.train(Offers, total_steps=40, run_dir=tmp_path, cpu_graphs=False, **keys)
    with pytest.raises(UserError, match=r"env\.max_rows=0 is impossible"):
        dqn.resume(run, total_steps=200, env={"max_rows": 0})
    assert (
        dqn.resume(run, total_steps=200, env={"max_rows": 21}).summary["updates"]
        > run.summary["updates"]
    )


def test_the_manual_s_jobs_are_candidates(tmp_path):
    page, names = (Path(__file__).parents[2] / "docs" / "actions.md").read_text("utf-8"), {}
    exec(page.split("```python\n")[1].split("```")[0], names)
    policy = trained(names["Jobs"], tmp_path).policy
    assert policy.q_values({"candidates": np.ones((300, 2))}).shape == (300,)


def test_eval_env_may_have_more_rows_than_training_has_room_for(tmp_path):
    run = trained(Crowd, tmp_path, "+eval.env.kwargs.most=200")
    assert dqn.resume(run, total_steps=96).summary["finished"]


def test_a_sweep_knows_its_run_after_the_trial_has_settled_the_rows():
    asked = settings("env=gym", "env.id=action_envs:Offers").model_dump()
    stored = asked | {"env": asked["env"] | {"candidates": "candidates", "max_rows": 64}}
    assert was_begun_with(stored, asked)
    assert not was_begun_with(stored, asked | {"env": asked["env"] | {"candidates": False}})


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_vector_env_gives_padded_candidates(mode, tmp_path):
    run = trained(SyncVectorEnv([PaddedOffers] * 4, autoreset_mode=mode), tmp_path)
    assert run.policy.spaces.describe() == spaces_of(PaddedOffers).describe()
    assert np.isfinite(dqn.evaluate(run.policy, SyncVectorEnv([PaddedOffers] * 2), 2)).all()


class TwoKeys(Aim):
    def __init__(self, keys="ab"):
        super().__init__()
        self.observation_space = spaces.Dict([(key, spaces.Box(0, 1, (1,))) for key in keys])

    def look(self):
        return {key: self.np_random.random(1, np.float32) for key in "ab"}, {}


def test_init_from_matches_keys_by_name_with_continuous_actions(tmp_path):
    first = trained(TwoKeys, tmp_path / "a")
    then = trained(TwoKeys("ba"), tmp_path / "b", steps=8, init_from=first)
    seen = {"a": [0.1], "b": [0.9]}
    np.testing.assert_allclose(then.policy.q_values(seen), first.policy.q_values(seen), atol=1e-4)


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    return trained(Guessers, tmp_path_factory.mktemp("team"), steps=640, memory="gru").policy


def test_each_thread_and_each_copy_of_a_team_has_its_own_episode(team):
    seen = {"guesser_0": 1}

    def values(policy):
        return policy.q_values(seen)["guesser_0"].tolist()

    team.reset()
    at_first = values(team)
    team.act(seen)
    later = values(team)
    assert later != at_first
    assert values(copy.copy(team)) == values(team.episode()) == at_first
    with ThreadPoolExecutor(1) as other:
        with pytest.raises(UserError, match="another thread uses it too"):
            other.submit(values, team).result()
        other.submit(team.reset).result()
        assert other.submit(values, team).result() == at_first
        assert other.submit(values, pickle.loads(pickle.dumps(team))).result() == later
    assert values(team) == later


def test_evaluating_a_team_s_act_leaves_its_episode_alone(team):
    team.reset()
    before = team.q_values({"guesser_0": 1})["guesser_0"]
    dqn.evaluate(team.act, Guessers, 2)
    np.testing.assert_array_equal(team.q_values({"guesser_0": 1})["guesser_0"], before)


def test_a_team_says_whose_observation_is_wrong(team, tmp_path):
    for policy in (team.episode(), trained(Guessers, tmp_path).policy):
        with pytest.raises(UserError, match=r"guesser_1: observation is .*outside its space"):
            policy.act({"guesser_0": 1, "guesser_1": 7})
        with pytest.raises(UserError, match="all that the env returned"):
            policy.act(Guessers().reset(seed=0))


def test_each_agent_s_image_is_shifted_and_its_set_is_not():
    inputs = {"camera": torch.rand(1, 1, 1, 9, 9).expand(4, 3, -1, -1, -1)}
    inputs["rows"] = torch.rand(4, 3, 9, 9)
    changed = RandomShift({"camera": (1, 9, 9), "rows": (9, 9)}, pad=2)(inputs)
    assert changed["camera"].shape == inputs["camera"].shape
    assert not torch.equal(changed["camera"][:, 0], changed["camera"][:, 1])
    assert torch.equal(changed["rows"], inputs["rows"])


class Wide(Guessers):
    def observation_space(self, agent):
        return spaces.Box(0, 1, (10,))

    def look(self, agents):
        infos = super().look(agents)[1]
        return dict.fromkeys(agents, np.zeros(10, np.float32)), infos


def test_the_vectors_of_a_large_team_are_not_compressed_as_a_picture():
    assert picture_bytes(spaces_of(Wide(10))) == 0


def test_a_film_shows_each_agent_s_own_dimensions():
    described = Spaces.from_description(spaces_of(Crew()).describe())
    names = {row: name for row, (name, _) in _dimensions(described).items()}
    assert names == {0: "pilot[0]", 1: "pilot[1]", 5: "guesser_0", 8: "guesser_1", 11: "guesser_2"}


class MaskedTuple(TupleGuessers):
    def step(self, action):
        assert action == (0, 1)
        *result, _ = super().step(action)
        return *result, self.look()[1]

    def look(self):
        return super().look()[0], {"action_mask": ([1, 0], [0, 1])}


def test_a_tuple_over_agents_may_have_a_mask_for_each():
    assert spaces_of(TeamEnv(MaskedTuple)).team.kinds[0].masked


class Hunted(Guessers):
    def __init__(self):
        super().__init__()
        self.possible_agents = ["adversary_0", *self.possible_agents]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (TeamEnv(Hunted), "has opponents, such as adversary_0"),
        (TeamEnv("classic/rps_v2"), "rewards add up to 0"),
        (TeamEnv("classic/tictactoe_v3"), "take turns"),
        (TeamEnv("CartPole-v1"), "not CartPoleEnv"),
        (TupleGuessers, "one for each agent of a team, use env=team"),
    ],
)
def test_what_is_no_team_gets_a_true_message(env, message):
    with pytest.raises(UserError, match=message):
        spaces_of(env)
